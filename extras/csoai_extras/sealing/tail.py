"""The files of a journal, and what waits in them. Nothing here changes them, so `audit` may use it on any system."""

import os
import re
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from csoai_min import InputError

from . import first_format

FORMAT = 2
BUNDLE = "bundle"  # In place of a state word, for an entry that is a governance bundle.
_FILE = re.compile(r"entries-([0-9]+)\.(?:([0-9]{1,19})-([0-9a-f]{32})\.sqlite)?.*")
_GRACE_SECONDS = 30.0


class JournalFile(NamedTuple):
    path: Path
    segment: str  # The id by which its batch names it.
    opened: float


class Waiting(NamedTuple):
    segment: str
    records: int
    in_time: bool = False  # A sealer is running, and these are not yet due to be signed.
    lost: int = 0


def new_file(folder: Path) -> JournalFile:
    now, segment = time.time_ns(), os.urandom(16).hex()
    return JournalFile(folder / f"entries-{FORMAT}.{now:019}-{segment}.sqlite", segment, now / 1e9)


def journal_files(folder: Path) -> list[JournalFile]:
    """Oldest first. Raises InputError for a file that a later release wrote."""
    files = []
    for match in filter(None, map(_FILE.fullmatch, sorted(os.listdir(folder)) if folder.is_dir() else [])):
        if int(match[1]) != FORMAT:
            raise InputError(f"{folder / match[0]} has journal format {match[1]}, which this release cannot read")
        if match[3] and match[0].endswith(".sqlite") and (folder / match[0]).is_file():
            files.append(JournalFile(folder / match[0], match[3], int(match[2]) / 1e9))
    return files


def log_of(path: Path) -> str:
    """SQLite's write-ahead log, which holds a file's newest entries until the file is closed."""
    return f"{path}-wal"


def read_tail(folder: Path) -> list[Waiting]:
    """What a journal holds that no batch may hold yet. None of it is signed."""
    running, found = _has_sealer(folder), []
    for file in journal_files(folder):
        with suppress(FileNotFoundError):  # It has been signed meanwhile.
            found.append((file.segment, *_count(file)))
    running = running or _has_sealer(folder)
    tail = [Waiting(name, records, running and time.time() < due + _GRACE_SECONDS) for name, records, due in found]
    tail += [Waiting(log.id, len(log.lines)) for log in first_format.logs(folder)]
    return tail + [Waiting(gap.id, 0, lost=gap.lost) for gap in first_format.gaps(folder)]


def _count(file: JournalFile) -> tuple[int, float]:
    """How many records a file holds, and when they are due. SQLite writes to what it opens, so it gets a copy."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "copy")
        with suppress(FileNotFoundError):
            shutil.copyfile(log_of(file.path), log_of(copy))
        shutil.copyfile(file.path, copy)
        try:
            with closing(sqlite3.connect(copy)) as database:
                query = "SELECT count(*), (SELECT total(due) FROM header) FROM entries WHERE state != ?"
                records, due = database.execute(query, (BUNDLE,)).fetchone()
                return int(records), float(due)
        except sqlite3.Error as error:  # Not yet begun, damaged, or changed while it was copied.
            return int("no such table" not in str(error)), os.stat(file.path).st_mtime


def _has_sealer(folder: Path) -> bool:
    """A sealer that has journalled anything holds a shared lock on the folder until it closes or dies."""
    try:
        from .locks import Lock

        Lock(folder, wait=False).release()
    except (ImportError, OSError) as error:
        return isinstance(error, BlockingIOError)
    return False
