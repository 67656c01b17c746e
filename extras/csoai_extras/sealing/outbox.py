"""The outbox: an SQLite database of what waits for Witness, what Witness answered, and when requests were made.

It is open only during one transaction, by the sealer that has the turn on the folder.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from csoai_extras.files import staging_path, sync_folder, write_new
from csoai_min import InputError

from . import first_format

FORMAT = 2
WINDOW_SECONDS = 60.0
_TABLES = (
    # `state` is pending, sealed or refused. A sealed record keeps Witness's answer, and no longer its request.
    """CREATE TABLE records (
        number INTEGER PRIMARY KEY, id TEXT UNIQUE, state TEXT, request TEXT, result TEXT,
        failures INTEGER DEFAULT 0, not_before REAL DEFAULT 0)""",
    "CREATE INDEX by_state ON records (state)",
    "CREATE TABLE requests (time REAL)",
    f"PRAGMA user_version = {FORMAT}",
)


class Pending(NamedTuple):
    request: dict[str, Any]
    failures: int


class Outbox:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._execute = database.execute

    def add(self, request: dict[str, Any]) -> None:
        """A request whose id is here already was added by a sealer that then died."""
        row = (request["decisionId"], json.dumps(request))
        self._execute("INSERT OR IGNORE INTO records (id, state, request) VALUES (?, 'pending', ?)", row)

    def next_request(self, per_minute: int, longest_wait: float) -> Pending | float | None:
        """The oldest record that is due, if any, or the seconds for which the rate limit holds it back."""
        now = time.time()  # The clock may have been set back, so times too far ahead do not count.
        query = "SELECT request, failures FROM records WHERE state = 'pending' AND not_before NOT BETWEEN ? AND ?"
        due = self._execute(f"{query} ORDER BY number LIMIT 1", (now, now + longest_wait)).fetchone()
        if due is None:
            return None
        query = "SELECT time FROM requests WHERE abs(time - ?) < ? ORDER BY time DESC LIMIT 1 OFFSET ?"
        if limiting := self._execute(query, (now, WINDOW_SECONDS, per_minute - 1)).fetchone():
            return float(limiting[0] + WINDOW_SECONDS - now)
        return Pending(json.loads(due[0]), due[1])

    def count_request(self) -> None:
        """Call this when a request has ended, since the server saw it no later than that."""
        self._execute("DELETE FROM requests WHERE abs(time - ?) >= ?", (time.time(), WINDOW_SECONDS))
        self._execute("INSERT INTO requests VALUES (?)", (time.time(),))

    def settle(self, result: dict[str, Any]) -> None:
        request = json.dumps(result["request"]) if "request" in result else None
        self._execute(
            """INSERT INTO records (id, state, request, result) VALUES (?, ?, ?, ?) ON CONFLICT (id)
            DO UPDATE SET state = excluded.state, request = excluded.request, result = excluded.result""",
            (result["decisionId"], result["result"], request, json.dumps(result)),
        )

    def put_off(self, record_id: str, seconds: float) -> None:
        row = (time.time() + seconds if seconds else 0, record_id)
        self._execute("UPDATE records SET failures = failures + 1, not_before = ? WHERE id = ?", row)

    def reopen_refused(self) -> int:
        change = "state = 'pending', result = NULL, failures = 0, not_before = 0"
        return self._execute(f"UPDATE records SET {change} WHERE state = 'refused'").rowcount

    def count(self, state: str) -> int:
        return int(self._execute("SELECT count(*) FROM records WHERE state = ?", (state,)).fetchone()[0])

    def results(self, after: int) -> list[tuple[int, str]]:
        query = "SELECT number, result FROM records WHERE number > ? AND result IS NOT NULL ORDER BY number LIMIT 500"
        return self._execute(query, (after,)).fetchall()


@contextmanager
def open_outbox(folder: Path) -> Iterator[Outbox]:
    """One transaction. The first takes in the answers that release 0.1 kept."""
    path = folder / "outbox.sqlite"
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as database, database:
            database.execute("BEGIN")
            outbox, [version] = Outbox(database), database.execute("PRAGMA user_version").fetchone()
            if version == 0:
                for statement in _TABLES:
                    database.execute(statement)
                for result in first_format.witness_results(folder):
                    outbox.settle(result)
            elif version != FORMAT:
                raise InputError(f"{path} has outbox format {version}, which this release cannot read")
            yield outbox
    except sqlite3.Error as error:
        raise OSError(f"cannot use {path}: {error}") from error


def own_secret(folder: Path) -> bytes:
    """The outbox's key for digests, made on first use."""
    path = folder / "secret-1"
    if not path.exists():
        staged = staging_path(path)
        write_new(staged, [os.urandom(32)], mode=0o600)
        staged.rename(path)
        sync_folder(folder)
    if len(secret := path.read_bytes()) != 32:
        raise InputError(f"{path} is damaged. Restore it, or remove it to have a new one made")
    return secret
