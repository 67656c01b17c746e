"""The journal, where a record is durable until it is signed or sent.

Each sealer writes to an SQLite file of its own, and holds a lock on it. A file that nobody holds is finished, whether
its sealer closed it or died, and any sealer with the same key passes it on. So there is one path for both cases, and
no database is ever shared between processes.

Each entry has a tag, a keyed digest of its content and its place. An entry whose tag is wrong is never signed.
"""

import hmac
import logging
import os
import sqlite3
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from csoai_extras.files import sync_folder
from csoai_extras.signing.events import EncodedEvent, encode_event

from . import first_format
from .locks import Lock, make_folder
from .recorder import bundle_digest, gap
from .tail import BUNDLE, JournalFile, journal_files, log_of, new_file
from .trail import read_head

MAX_FILE_BYTES = 16 * 2**20
# Outside Linux, SQLite's own kind of lock would collide with ours on the same file.
_OPEN = "mode=rw" if sys.platform == "linux" else "mode=rw&vfs=unix-none"

log = logging.getLogger("csoai_min.sealing")


class Segment(NamedTuple):
    """What one finished file holds. It becomes one batch."""

    id: str
    events: dict[str, EncodedEvent]  # By a name that stays the same if the file is read again.
    bundles: tuple[bytes, ...] = ()
    after: int = 0  # The trail's last batch when the file was begun. If the file has been signed, it was after that.


def _connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(f"{path.as_uri()}?{_OPEN}", uri=True, isolation_level=None, check_same_thread=False)
    database.execute("PRAGMA locking_mode = EXCLUSIVE")  # So SQLite needs no shared-memory file.
    return database


def _tag(secret: bytes, place: str, content: bytes) -> bytes:
    return hmac.digest(secret, place.encode(errors="replace") + b"\n" + content, "sha256")


class _OpenFile:
    def __init__(self, folder: Path, secret: bytes, max_age: float) -> None:
        head = read_head(make_folder(folder))
        self.path, self._segment, _ = new_file(folder)
        self._secret, self._after = secret, head.link.sequence if head else 0
        self.due, self.decisions, self.size = time.monotonic() + max_age, 0, 0
        self._position, self._syncing, self._names = 0, False, (str(self.path), log_of(self.path))
        self.bundles: set[bytes] = set()
        with ExitStack() as undo:
            staged = folder / f".new-{self._segment}"  # Under its real name, it would pass for finished.
            staged.touch(exist_ok=False)
            self._lock = Lock(staged)
            undo.callback(self._lock.release)
            undo.callback(_remove, staged.rename(self.path))
            self._database = undo.enter_context(closing(_connect(self.path)))
            self._database.executescript("""
                PRAGMA journal_mode = MEMORY;
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                PRAGMA wal_autocheckpoint = 100;
                BEGIN;
                CREATE TABLE header (owner BLOB, after INTEGER, due REAL);
                CREATE TABLE entries (position INTEGER PRIMARY KEY, id TEXT, state TEXT, content BLOB, tag BLOB)""")
            header = (_tag(secret, "owner", b""), self._after, time.time() + max_age)
            self._database.execute("INSERT INTO header VALUES (?, ?, ?)", header)
            self._database.execute("COMMIT")
            undo.pop_all()

    def add(self, name: str, state: str, content: bytes, sync: bool) -> None:
        """One transaction. Syncing it also syncs all that came before."""
        if sync != self._syncing:
            self._database.execute("PRAGMA synchronous = FULL" if sync else "PRAGMA synchronous = NORMAL")
            self._syncing = sync
        self._position, self.size = self._position + 1, self.size + len(content)
        tag = _tag(self._secret, f"{self._segment} {self._after} {self._position} {name} {state}", content)
        self._database.execute(
            "INSERT INTO entries VALUES (?, ?, ?, ?, ?)", (self._position, name, state, content, tag)
        )

    def in_place(self) -> bool:
        return all(os.access(name, os.F_OK) for name in self._names)

    def close(self) -> None:
        """Closing moves the log into the file. A file that someone has removed is first written anew."""
        with self._lock, closing(self._database), suppress(OSError, sqlite3.Error):
            if not self.path.exists():
                _remove(self.path)
                staged = make_folder(self.path.parent) / f".restored-{self._segment}"
                with closing(sqlite3.connect(staged)) as copy:
                    self._database.backup(copy)
                staged.rename(self.path)
                sync_folder(self.path.parent)


class Journal:
    """`drain` never takes `lock`, so a signal handler can drain while the call that it interrupted holds that."""

    def __init__(self, folder: Path, secret: bytes, max_decisions: int, max_age: float) -> None:
        self.folder, self.lock = folder, threading.RLock()
        self._secret, self._max_decisions, self._max_age = secret, max_decisions, max_age
        self._open: _OpenFile | None = None
        self._presence: Lock | None = None  # Tells `audit` that a sealer is running.
        self._left_alone: set[Path] = set()

    def append(self, event: EncodedEvent, bundle: bytes | None, decision: bool) -> bool:
        """Add an event, or raise OSError. A decision is synced. Returns whether a file was begun or finished."""
        with self.lock:
            try:
                try:
                    return self._append(event, bundle, decision)
                except sqlite3.ProgrammingError:  # A signal handler closed the file before the event was in it.
                    return self._append(event, bundle, decision)
            except BaseException as error:
                self.finish_file()  # Whatever went wrong, the next call starts afresh.
                if isinstance(error, sqlite3.Error):
                    raise OSError(f"cannot write the journal in {self.folder}: {error}") from error
                raise

    def _append(self, event: EncodedEvent, bundle: bytes | None, decision: bool) -> bool:
        file = before = self._open
        if file is None or not file.in_place():
            self.finish_file()
            self._presence = Lock(make_folder(self.folder), shared=True)
            self._open = file = _OpenFile(self.folder, self._secret, self._max_age)
        if bundle and bundle not in file.bundles:
            file.add(bundle_digest(bundle), BUNDLE, bundle, sync=False)
            file.bundles.add(bundle)
        file.add(event.event_id, event.state, event.line, sync=decision)
        file.decisions += decision
        if file.decisions >= self._max_decisions or file.size >= MAX_FILE_BYTES:
            self.finish_file()
        return self._open is not before or before is None

    def finish_file(self) -> None:
        with self.lock:
            file, self._open = self._open, None
            if file:
                file.close()

    def finish_if_due(self) -> float:
        """Returns the seconds until it is next worth asking."""
        file = self._open
        left = file.due - time.monotonic() if file else self._max_age
        if file and (left <= 0 or not file.in_place()):
            self.finish_file()
        return max(left, 0.0)

    def close(self) -> None:
        self._presence = None

    def other_files(self) -> list[JournalFile]:
        """All but the one that is being written here."""
        return [file for file in journal_files(self.folder) if (own := self._open) is None or file.path != own.path]

    def drain(self, old_folder: Path | None = None) -> Generator[Segment, None, None]:
        """Each finished file, oldest first. It is removed when the next is asked for. The caller has the turn."""
        if old_folder:
            yield from self._drain_first_format(old_folder)
        for file in self.other_files():
            try:
                lock = Lock(file.path, wait=False)
            except (BlockingIOError, FileNotFoundError):
                continue
            with lock:
                if found := self._read(file):
                    yield from _pass_on(file.path, *found, file.opened)

    def _read(self, file: JournalFile) -> tuple[Segment, int | None] | None:
        """A file's good entries, and how many are damaged or missing. None if the file is another key's."""
        events, bundles, after = {}, [], 0
        damaged: int | None = 0
        try:
            with closing(_connect(file.path)) as database:
                database.text_factory = lambda text: text.decode(errors="replace")
                if database.execute("PRAGMA page_count").fetchone()[0] <= 1:  # Its sealer died before any entry.
                    return Segment(file.segment, {}), 0
                owner, after = database.execute("SELECT owner, after FROM header").fetchone() or (None, 0)
                if owner != _tag(self._secret, "owner", b""):
                    self._leave_alone(file.path)
                    return None
                rows = database.execute("SELECT position, id, state, CAST(content AS BLOB), tag FROM entries")
                for count, (position, name, state, content, tag) in enumerate(rows, 1):
                    right = _tag(self._secret, f"{file.segment} {after} {position} {name} {state}", content or b"")
                    if isinstance(tag, bytes) and hmac.compare_digest(tag, right):
                        if state == BUNDLE:
                            bundles.append(content)
                        else:
                            events[right.hex()[:32]] = EncodedEvent(name, state, content)
                    damaged = max(count, position) - len(events) - len(bundles)
        except sqlite3.DatabaseError as error:
            if isinstance(error, sqlite3.OperationalError) and not str(error).startswith(("no such", "unsupported")):
                raise OSError(f"cannot read {file.path}: {error}") from error
            damaged = None
        return Segment(file.segment, events, tuple(bundles), after if events else 0), damaged

    def _drain_first_format(self, folder: Path) -> Iterator[Segment]:
        """Release 0.1's locks are taken too, in case one of its sealers is still running."""
        with ExitStack() as locks:
            for path in filter(Path.is_file, [folder / "read.lock", folder / "write.lock"]):
                locks.enter_context(Lock(path))
            for old in first_format.logs(folder):
                if (entries := old.entries(self._secret)) is None:
                    self._leave_alone(old.path)
                    continue
                segment = Segment(old.id, {name: encode_event(event) for name, event in entries.items()})
                yield from _pass_on(old.path, segment, len(old.lines) - len(entries), old.opened)
            for marked in first_format.gaps(folder):
                event = gap(marked.lost, "the journal could not be written", marked.first, marked.last)
                yield from _pass_on(marked.path, Segment(marked.id, {marked.id: event}), 0, marked.first)

    def _leave_alone(self, path: Path) -> None:
        if path not in self._left_alone:
            log.warning("%s was journalled with another key, and waits for a sealer that has it", path)
        self._left_alone.add(path)


def _pass_on(path: Path, segment: Segment, damaged: int | None, opened: float) -> Iterator[Segment]:
    if damaged != 0:
        segment.events[segment.id] = gap(damaged, "their journal entries were damaged", opened)
    if segment.events:
        yield segment
    if damaged != 0:
        kept = path.rename(path.with_name(f"{segment.id}.damaged"))
        log.error("journal entries were damaged, and are recorded as a gap. See %s", kept)
    _remove(path)


def _remove(path: Path) -> None:
    """The file goes before its log, since the file alone would pass for all that was journalled."""
    path.unlink(missing_ok=True)
    Path(log_of(path)).unlink(missing_ok=True)
