"""What lies in a trail's folder, before anything is verified. It orders the audit's work, and proves nothing."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from csoai_min import BATCH_FILES, MAX_LOADED, Keys, verify_dir

from .gaps import marked_gaps
from .segments import OPEN, closed_segments, read_header
from .trail import Head, UnknownVersion, batch_name, read_link


class Folder(NamedTuple):
    name: str
    place: int | None  # The sequence number that it claims, or else the one in its name.
    trail: str | None
    sha256: str | None
    size: int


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
        sequence = self._noted.link.sequence + 1 if self._noted else 1
        while self._add(batch_name(sequence)):  # A listing may show a new folder and miss the one made just before.
            sequence += 1

    def _add(self, name: str) -> bool:
        if self._table.execute("SELECT 1 FROM folders WHERE name = ?", (os.fsencode(name),)).fetchone():
            return True
        folder, link, digest, size = f"{self._directory}{os.sep}{name}{os.sep}", None, None, 0
        with suppress(OSError, UnknownVersion):
            if os.path.isfile(path := folder + "batch.json") and os.path.getsize(path) <= MAX_LOADED:
                with open(path, "rb", buffering=0) as file:
                    record = file.read()
                digest = sha256(record).hexdigest()
                link = read_link(record)
                size = os.path.getsize(folder + "events.jsonl")
        numbered = int(name) if re.fullmatch("[0-9]{8}", name) else None
        closed = numbered and os.path.isdir(folder) and not os.access(folder, os.X_OK)
        if not (digest or closed or any(os.path.lexists(folder + file_name) for file_name in BATCH_FILES)):
            return False
        place = link.sequence if link else numbered
        row = (os.fsencode(name), place, link and link.id, digest, size, place == numbered)
        self._table.execute("INSERT INTO folders VALUES (?, ?, ?, ?, ?, ?)", row)
        return True

    def folders(self) -> Iterator[Folder]:
        """In the order of the trail, whatever their names. Of two for one place, the one named for it comes first."""
        query = "SELECT name, place, trail, sha256, size FROM folders ORDER BY place IS NULL, place, usual DESC, name"
        return (Folder(os.fsdecode(name), *rest) for name, *rest in self._table.execute(query))

    def size(self) -> tuple[int, int]:
        """The number of folders, and the bytes of their events."""
        count, size = self._table.execute("SELECT count(*), total(size) FROM folders").fetchone()
        return count, int(size)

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
