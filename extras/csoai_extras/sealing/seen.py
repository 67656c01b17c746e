"""The names of all entries in closed segments, so that a graph resumed months later repeats no decision.

It is a SQLite file, read and written only under the journal's lock. It holds no evidence: when in doubt it answers
"not seen", since a decision recorded twice is better than one not recorded.
"""

import logging
import sqlite3
from collections.abc import Iterable
from pathlib import Path

log = logging.getLogger("csoai_min.sealing")


class Seen:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "seen-1.sqlite"
        self._connection: sqlite3.Connection | None = None

    def __contains__(self, name: bytes) -> bool:
        try:
            if self._connection is None and not self._path.exists():
                return False
            return bool(self._connect().execute("SELECT 1 FROM seen WHERE name = ?", (name,)).fetchall())
        except sqlite3.Error:
            self.close()
            return False

    def add(self, names: Iterable[bytes]) -> None:
        """Raises OSError if the names could not be stored."""
        rows = [(name,) for name in sorted(names)]
        try:
            try:
                self._insert(rows)
            except sqlite3.DatabaseError as error:
                if type(error) is not sqlite3.DatabaseError:  # The bare class means a corrupt file.
                    raise
                log.error(
                    "%s is damaged (%s). Starting it afresh: a resumed call may be sealed again", self._path, error
                )
                self._path.unlink()
                self._insert(rows)
        except sqlite3.Error as error:
            raise OSError(f"cannot write {self._path}: {error}") from error

    def _insert(self, rows: list[tuple[bytes]]) -> None:
        self.close()
        try:
            with self._connect() as connection:
                connection.execute("BEGIN")
                connection.execute("CREATE TABLE IF NOT EXISTS seen (name BLOB PRIMARY KEY) WITHOUT ROWID")
                connection.executemany("INSERT OR IGNORE INTO seen VALUES (?)", rows)
        finally:
            self.close()

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            # SQLite's own locks are lost when any code in the process, such as an agent's tool, opens the file.
            uri = f"{self._path.as_uri()}?nolock=1"
            self._connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
            self._connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # Trust the cache, until `close`.
        return self._connection

    def close(self) -> None:
        """Call this whenever another process may have added names."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()
