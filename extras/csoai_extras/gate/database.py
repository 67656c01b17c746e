"""The database that holds a gate's state: an SQLite file, or PostgreSQL for replicas."""

import os
import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from csoai_extras import require_extra
from csoai_min import InputError, StrPath

from .claims import StateError

with require_extra("governance"):
    import sqlalchemy as sql
    from platformdirs import user_state_path

PATIENCE = 10  # Seconds to wait for a lock, a connection or a silent server.


class Database:
    """One connection, which threads take in turn. Raises InputError if `place` names no database."""

    def __init__(self, place: StrPath | None) -> None:
        if not isinstance(place, str | os.PathLike | None):
            raise TypeError(f"state must be a path or a PostgreSQL URL, got a {type(place).__name__}")
        if isinstance(place, str) and "://" in place:
            self.name, self._engine = _postgresql(place)
        else:
            path = user_state_path("csoai-min") / "gate.sqlite" if place is None else Path(place).expanduser()
            self.name, self._engine = _sqlite(path.absolute())
        self._turn = threading.Lock()
        with _forking:
            _open.add(self)
        weakref.finalize(self, self._engine.dispose)

    @contextmanager
    def transaction(self, lock: str | None = None, sync: bool = True) -> Iterator[sql.Connection]:
        """Commit on leaving, or raise StateError. In all processes, one transaction at a time holds a named lock.

        Whatever writes takes a lock. Without `sync`, SQLite's commit outlasts a killed process but not a power cut.
        """
        if not self._turn.acquire(timeout=PATIENCE):
            raise StateError(f"it was busy for {PATIENCE} seconds")
        try:
            with self._engine.begin() as connection:
                if lock is not None and self._engine.name == "sqlite":
                    connection.exec_driver_sql(f"PRAGMA synchronous={'FULL' if sync else 'NORMAL'}")
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                elif lock is not None:
                    connection.execute(_ADVISORY_LOCK, {"number": zlib.crc32(lock.encode())})
                yield connection
        except sql.exc.SQLAlchemyError as error:
            raise StateError(" ".join(str(getattr(error, "orig", None) or error).split())) from None
        finally:
            self._turn.release()


_ADVISORY_LOCK = sql.text(f"SET LOCAL lock_timeout = '{PATIENCE}s'; SELECT pg_advisory_xact_lock(:number)")


def _sqlite(path: Path) -> tuple[str, sql.Engine]:
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise unusable(str(path), error.strerror) from None
    engine = sql.create_engine(sql.URL.create("sqlite", database=str(path)), connect_args={"timeout": PATIENCE})
    sql.event.listen(engine, "connect", _use_wal)
    return str(path), engine


def _use_wal(connection: sqlite3.Connection, _: Any) -> None:
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            connection.executescript("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            # SQLite does not wait for its lock when several processes turn a new file to WAL at once.
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _postgresql(address: str) -> tuple[str, sql.Engine]:
    try:
        url = sql.make_url(address)
        # An unescaped "@" in a password leaves the rest of it in the host, which errors would then show.
        if url.get_backend_name() not in ("postgresql", "postgres") or "@" in f"{url.host} {url.database}":
            raise ValueError
    except (sql.exc.ArgumentError, ValueError):
        raise InputError(
            "state must be a file's path, or a URL such as postgresql://user:password@host/database "
            "with the password percent-encoded"
        ) from None
    options = {"connect_timeout": PATIENCE, "tcp_user_timeout": PATIENCE * 1000}
    engine = sql.create_engine(
        url.set(drivername="postgresql+psycopg2"),
        connect_args={name: value for name, value in options.items() if name not in url.query},
        isolation_level="READ COMMITTED",  # So that what is read after taking a lock is what its last holder wrote.
        pool_pre_ping=True,
    )
    return f"the PostgreSQL database {url.database or ''} on {url.host or 'this machine'}", engine


def unusable(name: str, cause: object) -> InputError:
    return InputError(
        f"cannot keep the gate's state in {name}: {cause}. Give `state` a file that can be written, or a PostgreSQL URL"
    )


# Neither SQLite nor PostgreSQL lets a connection cross a fork. So a fork waits for any transaction to end and closes
# the connection, and each side opens its own when it next needs one.
_open: "weakref.WeakSet[Database]" = weakref.WeakSet()
_forking = threading.Lock()
_waiting: list[Database] = []


def _before_fork() -> None:
    _forking.acquire()
    for database in list(_open):
        database._turn.acquire()
        _waiting.append(database)
        database._engine.dispose()


def _after_fork() -> None:
    while _waiting:
        _waiting.pop()._turn.release()
    _forking.release()


def _after_fork_in_child() -> None:
    global _forking
    while _waiting:
        _waiting.pop()._turn = threading.Lock()
    _forking = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
