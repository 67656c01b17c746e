"""What lies in a folder, before anything is verified. It finds trails and orders the work, and proves nothing."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from csoai_min import BATCH_FILES, MAX_LOADED, Keys, StrPath, verify_dir

from .calls import temporary_database
from .trail import BATCH_NAME, JOURNAL, Head, UnknownVersion, batch_name, read_link

_JOURNAL_FILE = re.compile(r"head\.json|(open|[0-9]{8})\.log|entries-[0-9]+\..+")


class Folder(NamedTuple):
    """A folder that holds some of a batch's files."""

    name: str
    place: int | None  # The sequence number that it claims, or else the one in its name.
    trail: str | None
    previous: str | None
    sha256: str | None  # Of its batch.json.
    unreadable: bool  # We may not, or cannot, read it. So it might be any batch.
    in_a_trail: bool  # Its batch.json names a trail's format, even if it is damaged or from a later release.
    size: int  # Of its batch.json, which grows with the work of verifying it.


def look_at(directory: StrPath, name: str) -> Folder | None:
    folder, files, record, link, unreadable = os.path.join(directory, name), [], b"", None, False
    try:
        with os.scandir(folder) as entries:
            files = [entry for entry in entries if entry.name in BATCH_FILES and entry.is_file()]
        for entry in files:
            if entry.name == "batch.json" and entry.stat().st_size <= MAX_LOADED:
                with open(entry, "rb") as file:
                    record = file.read()
    except OSError as error:
        unreadable = error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
    with suppress(UnknownVersion):
        link = read_link(record)
    numbered = BATCH_NAME.fullmatch(name)
    if not files and not (unreadable and numbered):
        return None
    digest = sha256(record).hexdigest() if record else None
    in_a_trail = b'"csoai-min.trail/' in record
    if link:
        return Folder(name, link.sequence, link.id, link.previous, digest, unreadable, in_a_trail, len(record))
    return Folder(name, int(numbered[1]) if numbered else None, None, None, digest, unreadable, in_a_trail, len(record))


def find_trails(path: StrPath) -> list[Path]:
    """The trails at or under a path, in order of name: the folders that hold a sealer's journal or a trail's batch."""
    trails: list[Path] = []
    visited = set()

    def unreadable(error: OSError) -> None:
        """It might be a trail, and its audit will say that it could not be read. A trail's own subfolder is none."""
        if isinstance(error, PermissionError) and Path(error.filename).parent not in trails:
            trails.append(Path(error.filename))

    for folder, names, _ in os.walk(path, onerror=unreadable, followlinks=True):
        if (real_path := os.path.realpath(folder)) in visited:
            names.clear()
            continue
        visited.add(real_path)
        is_trail, others = False, []
        with suppress(OSError):
            is_trail = any(map(_JOURNAL_FILE.fullmatch, os.listdir(os.path.join(folder, JOURNAL))))
        for name in sorted(names):
            if name.startswith(".") or (is_trail and BATCH_NAME.fullmatch(name)):
                continue
            if batch := look_at(folder, name):
                is_trail = is_trail or batch.in_a_trail
            else:
                others.append(name)
        names[:] = others
        if is_trail:
            trails.append(Path(folder))
    return trails


class Survey:
    """The batch folders of one trail, in a temporary table, so that a long trail costs no more memory."""

    def __init__(self, directory: Path, noted: Head | None) -> None:
        self._directory, self._noted = directory, noted
        self._table = temporary_database("""
            CREATE TABLE folders (
                name PRIMARY KEY, place, trail, previous, sha256, unreadable, in_a_trail, size, usual);
            CREATE TABLE segments (id PRIMARY KEY, sequence)""")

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
        if folder := look_at(self._directory, name):
            row = (os.fsencode(name), *folder[1:], name == batch_name(folder.place or 0))
            self._table.execute("INSERT OR IGNORE INTO folders VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        return folder is not None

    def folders(self) -> Iterator[Folder]:
        """In the order of the trail, whatever their names. Of two for one place, the one named for it comes first."""
        rows = self._table.execute("SELECT * FROM folders ORDER BY place IS NULL, place, usual DESC, name")
        return (Folder(os.fsdecode(name), *rest) for name, *rest, _ in rows)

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
