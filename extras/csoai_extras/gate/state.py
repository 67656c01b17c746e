"""What a gate must remember across restarts: the highest version, spent approvals, budgets and each run's tools.

Governance is told apart by its environment and its pinned public keys, and not by DID, which anyone can choose. Keys
that are pinned together share one highest version and one account for budgets. So both outlast a key's rotation, while
an agent with unrelated keys has its own.
"""

import time
from collections.abc import Iterable, Set
from typing import Any
from uuid import uuid4

from csoai_extras import require_extra
from csoai_extras.governance.bundle import Governance, GovernanceError
from csoai_extras.governance.versions import version_key
from csoai_min import Keys, StrPath

from . import budgets, tables
from .claims import Claim, Overtaken, StateError
from .database import Database, unusable
from .tables import row_key

with require_extra("governance"):
    import sqlalchemy as sql


class State:
    """Threads and processes may share one. Every method raises StateError if the database fails."""

    def __init__(self, place: StrPath | None = None) -> None:
        """Open the state, and create it if it is new. Raises InputError if it cannot be used."""
        self._database = Database(place)
        self.name = self._database.name
        try:
            with self._database.transaction(lock="set-up") as connection:
                tables.prepare(connection)
        except StateError as error:
            raise unusable(self.name, error) from None

    def account_of(self, environment: str, pinned: Set[bytes]) -> str:
        """The account of a gate that has seen no governance yet. Raises InputError, since the gate is starting."""
        try:
            with self._database.transaction(lock="versions") as connection:
                return str(min(row.account for row in _enrol(connection, row_key(environment), pinned).values()))
        except StateError as error:
            raise unusable(self.name, error) from None

    def accept(self, governance: Governance, signer: bytes, pinned: Set[bytes]) -> str:
        """Remember a verified bundle, and return its account. Raises GovernanceError if it is a step back."""
        environment = row_key(governance.environment)
        with self._database.transaction(lock="versions") as connection:
            rows = _enrol(connection, environment, pinned)
            for row in rows.values():
                if row.version is not None:
                    _check_not_older(governance, row.version, row.content_hash)
            if any(row.version != governance.version for row in rows.values()):
                newest = {"version": governance.version, "content_hash": governance.content_hash}
                connection.execute(tables.versions.update().where(_of(environment, pinned)).values(newest))
        return str(rows[signer.hex()].account)

    def forget(self, environment: str, keys: Keys) -> str | None:
        """Forget the highest version, and return it if there was one. Budgets and spent approvals are kept."""
        table = tables.versions
        with self._database.transaction(lock="versions") as connection:
            # Keys that are no longer pinned count too, since a running gate still asks about those.
            accounts = sql.select(table.c.account).where(_of(row_key(environment), keys.pinned().values()))
            rows = table.c.account.in_(connection.scalars(accounts).all())
            versions = list(filter(None, connection.scalars(sql.select(table.c.version).where(rows))))
            connection.execute(table.update().where(rows).values(version=None, content_hash=None))
        return max(versions, key=version_key, default=None)

    def is_spent(self, question_id: str) -> bool:
        with self._database.transaction() as connection:
            return connection.execute(_SPENT, {"question": row_key(question_id)}).first() is not None

    def tools_of(self, account: str, run: str) -> frozenset[str]:
        with self._database.transaction() as connection:
            return _tools_of(connection, account, run)

    def check_budgets(self, claim: Claim) -> None:
        """Raise OverBudget if the claim would not fit now. This takes nothing."""
        with self._database.transaction(lock=claim.account) as connection:
            budgets.take(connection, claim)
            connection.rollback()

    def take(self, claim: Claim) -> None:
        """Take all that a call claims, durably. Raises Overtaken or OverBudget, and then takes nothing."""
        run = row_key(claim.account, claim.run)
        with self._database.transaction(lock=claim.account, sync=claim.needs_sync) as connection:
            if claim.tools_seen is not None and claim.tools_seen != _tools_of(connection, claim.account, claim.run):
                raise Overtaken
            if claim.question_id is not None:
                try:
                    connection.execute(_SPEND, {"question": row_key(claim.question_id), "at": time.time()})
                except sql.exc.IntegrityError:
                    raise Overtaken from None
            budgets.take(connection, claim)
            if claim.tools:
                rows = [{"run": run, "claim": claim.id, "tool": _storable(tool)} for tool in claim.tools]
                connection.execute(_ADD_TOOL, rows)

    def give_back(self, claim: Claim) -> None:
        """Undo `take`, for a call that was refused after all."""
        run, approvals, tools = row_key(claim.account, claim.run), tables.approvals, tables.run_tools
        with self._database.transaction(lock=claim.account) as connection:
            if claim.question_id is not None:
                connection.execute(approvals.delete().where(approvals.c.question == row_key(claim.question_id)))
            budgets.give_back(connection, claim)
            connection.execute(tools.delete().where(tools.c.run == run, tools.c.claim == claim.id))


_SPEND, _ADD_TOOL = tables.approvals.insert(), tables.run_tools.insert()
_SPENT = tables.approvals.select().where(tables.approvals.c.question == sql.bindparam("question"))
_TOOLS = sql.select(tables.run_tools.c.tool).where(tables.run_tools.c.run == sql.bindparam("run"))


def _tools_of(connection: sql.Connection, account: str, run: str) -> frozenset[str]:
    stored = connection.scalars(_TOOLS, {"run": row_key(account, run)})
    return frozenset(bytes(tool).decode(errors="surrogatepass") for tool in stored)


def _enrol(connection: sql.Connection, environment: str, pinned: Set[bytes]) -> dict[str, Any]:
    """The row of each pinned key. A new key joins the account of the keys that it is pinned with."""
    query = tables.versions.select().where(_of(environment, pinned))
    rows = {row.public_key: row for row in connection.execute(query)}
    if new := [key.hex() for key in pinned if key.hex() not in rows]:
        account = min((row.account for row in rows.values()), default=uuid4().hex)
        shared = {"environment": environment, "account": account}
        connection.execute(tables.versions.insert(), [{"public_key": key, **shared} for key in new])
        rows = {row.public_key: row for row in connection.execute(query)}
    return rows


def _of(environment: str, keys: Iterable[bytes]) -> sql.ColumnElement[bool]:
    columns = tables.versions.c
    return (columns.environment == environment) & columns.public_key.in_([key.hex() for key in keys])


def _check_not_older(new: Governance, version: str, content_hash: str) -> None:
    if new.version_key < version_key(version):
        raise GovernanceError(
            f"version {new.version!r} is older than version {version!r}, which was already seen. "
            "To go back, sign the old files with a higher version, or run `csoai-min governance forget`"
        )
    if new.version_key == version_key(version) and new.content_hash != content_hash:
        raise GovernanceError(f"version {new.version!r} was already seen with other files; sign a higher version")


def _storable(name: str) -> bytes:
    return name.encode(errors="surrogatepass")
