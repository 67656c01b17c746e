"""What lies in a trail's folder, before anything is verified. It orders the audit's work, and proves nothing."""

import os
import re
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from csoai_min import BATCH_FILES, MAX_LOADED, Keys, verify_dir

from .gaps import marked_gaps
from .segments import OPEN, closed_segments, read_header
from .trail import JOURNAL, Head, UnknownVersion, batch_name, read_link

_EVENTS_PER_RECORD_BYTE = 15  # An event is about this many times as long as its id in batch.json.


class Folder(NamedTuple):
    name: str
    place: int | None  # The sequence number that it claims, or else the one in its name.
    trail: str | None
    sha256: str | None
    size: int  # Roughly the work of verifying it, in bytes of events.


class Survey:
    """The batch folders, in a temporary table. SQLite spills it to disk, so a long trail costs no more memory."""

    def __init__(self, directory: Path, noted: Head | None) -> None:
        self._directory = directory
        self._noted = noted
        self._table = sqlite3.connect("")
        self._table.execute("PRAGMA cache_size = -512")
        self._table.execute("CREATE TABLE folders (name PRIMARY KEY, place, trail, sha256, size, usual)")
        self._table.execute("CREATE TABLE segments (id PRIMARY KEY, sequence) WITHOUT ROWID")

    def scan(self) -> None:
        with os.scandir(self._directory) as entries:
            for entry in entries:
                if not entry.name.startswith("."):  # A batch that is still being written has a hidden name.
                    self._add(entry.name)
        if (self._directory / JOURNAL).is_dir():
            # While a sealer runs, a listing may show a new folder and miss the one made just before.
            sequence = self._noted.link.sequence + 1 if self._noted else 1
            while self._add(batch_name(sequence)):
                sequence += 1

    def _add(self, name: str) -> bool:
        folder, link, digest, size = f"{self._directory}{os.sep}{name}{os.sep}", None, None, 0
        with suppress(OSError, UnknownVersion):
            status = os.stat(folder + "batch.json")
            if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_LOADED:
                with open(folder + "batch.json", "rb", buffering=0) as file:
                    record = file.read()
                digest, size = sha256(record).hexdigest(), len(record) * _EVENTS_PER_RECORD_BYTE
                link = read_link(record)
        numbered = int(name) if re.fullmatch("[0-9]{8}", name) else None
        closed = not digest and numbered and os.path.isdir(folder) and not os.access(folder, os.X_OK)
        if not (digest or closed or any(os.path.lexists(folder + file_name) for file_name in BATCH_FILES)):
            return False
        place = link.sequence if link else numbered
        row = (os.fsencode(name), place, link and link.id, digest, size, place == numbered)
        self._table.execute("INSERT OR IGNORE INTO folders VALUES (?, ?, ?, ?, ?, ?)", row)
        return True

    def folders(self) -> Iterator[Folder]:
        """In the order of the trail, whatever their names. Of two for one place, the one named for it comes first."""
        query = "SELECT name, place, trail, sha256, size FROM folders ORDER BY place IS NULL, place, usual DESC, name"
        return (Folder(os.fsdecode(name), *rest) for name, *rest in self._table.execute(query))

    def size(self) -> float:
        return float(self._table.execute("SELECT total(size) FROM folders").fetchone()[0])

    def main_trail(self, keys: Keys, head: str | None) -> str | None:
        """Where several trails are mixed, the one to which the rest is foreign."""
        query = """
            SELECT trail, min(name) FROM folders WHERE trail IS NOT NULL GROUP BY trail
            ORDER BY max(sha256 IS ?) DESC, sum(usual) DESC, trail IS ? DESC, count(*) DESC, min(place) LIMIT 20"""
        trails = self._table.execute(query, (head, self._noted and self._noted.link.id)).fetchall()
        for trail, name in trails:
            if len(trails) == 1 or verify_dir(self._directory / os.fsdecode(name), keys, keep_events=False):
                return str(trail)
        return str(trails[0][0]) if trails else None

    def sealed_in(self, segment: str) -> int | None:
        """The verified batch, if any, that was made from this journal segment."""
        row = self._table.execute("SELECT sequence FROM segments WHERE id = ?", (segment,)).fetchone()
        return int(row[0]) if row else None

    def note_sealed(self, segment: str, sequence: int) -> None:
        self._table.execute("INSERT OR IGNORE INTO segments VALUES (?, ?)", (segment, sequence))

    def close(self) -> None:
        self._table.close()


class Tail(NamedTuple):
    """What a journal holds that no batch may hold yet."""

    lines: dict[str, int]  # By segment id.
    lost: int


def read_tail(journal: Path) -> Tail:
    if not journal.is_dir():
        return Tail({}, 0)
    lines: dict[str, int] = {}

    def count(path: Path) -> None:
        if path.is_file():
            with suppress(FileNotFoundError), open(path, "rb") as file:
                header = read_header(file.readline(4096), path)
                lines[header.id] = sum(chunk.count(b"\n") for chunk in iter(lambda: file.read(2**20), b""))

    count(journal / OPEN)  # First, so that it is not missed if a live sealer closes it meanwhile.
    for path in closed_segments(journal):
        count(path)
    return Tail(lines, sum(gap.lost for _, gap in marked_gaps(journal)))
