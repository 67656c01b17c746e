"""An append-only journal that threads and processes share. segments.py describes its files.

Writers take turns under one lock, and sync outside it, so that one sync covers every entry written meanwhile.
Every step leaves the files in a state that any other process can continue from.
"""

import os
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path

from csoai_extras.files import sync_folder

from . import disk
from .seen import Seen
from .segments import END, OPEN, Entry, Tagger, closed_segments, read_header

MAX_SEGMENT_BYTES = 16 * 2**20


class _OpenSegment:
    """This process's view of `open.log`. Only `sync` may be called without the journal's lock."""

    def __init__(self, path: Path, tagger: Tagger) -> None:
        self._descriptor = descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        weakref.finalize(self, os.close, descriptor).atexit = False  # A thread may sync it after it is closed.
        with open(descriptor, "rb", closefd=False) as file:
            header = file.readline()
        if not header.endswith(b"\n"):
            header = tagger.header()
            os.ftruncate(descriptor, 0)
            disk.append_whole(descriptor, 0, header)
        sync_folder(path.parent)  # Even if another process made the file: it may have died before this.
        self.header = read_header(header, path)
        self.inode = os.fstat(descriptor).st_ino
        self.size = len(header)
        self.names: set[bytes] = set()
        self.lines = 0
        self._tagger = tagger
        self._syncing = threading.Lock()
        self._synced = self._failed = 0

    def catch_up(self, size: int) -> bool:
        """Read what other processes have added. Returns whether one died at work, and drops the half line it left."""
        *lines, torn = os.pread(self._descriptor, size - self.size, self.size).split(b"\n")
        if torn:
            os.ftruncate(self._descriptor, size - len(torn))
        self.names.update(entry.name for entry in self._tagger.entries(lines))
        self.lines += len(lines)
        self.size = size - len(torn)
        return bool(torn)

    def begin_closing(self) -> None:
        """Leave half a line, so that the others notice if this process dies or fails before the rename."""
        os.write(self._descriptor, END)

    def write(self, name: bytes, line: bytes) -> None:
        disk.append_whole(self._descriptor, self.size, line)
        self.names.add(name)
        self.lines += 1
        self.size += len(line)

    def sync(self, size: int, *, again: bool = False) -> None:
        """Return once the first `size` bytes are durable."""
        with self._syncing:
            if size <= self._failed and not again:  # The kernel reports a failure once: a second sync proves nothing.
                raise OSError("the disk failed to sync the journal")
            if size > self._synced or again:
                written = self.size
                try:
                    disk.sync(self._descriptor)
                except OSError:
                    self._failed = written
                    raise
                self._synced = written


class Journal:
    def __init__(self, folder: Path, secret: bytes, max_entries: int) -> None:
        self.folder = folder
        self.tagger = Tagger(secret)
        self.lock = disk.FileLock(folder / "write.lock")
        self._path = os.fspath(folder / OPEN)
        self._max_entries = max_entries
        self._seen = Seen(folder)
        self._segment: _OpenSegment | None = None

    def append(self, entry: Entry) -> bool:
        """Make an entry durable, unless one of its name already is. Returns whether a closed segment may be waiting.

        Raises OSError if the entry is not durable.
        """
        line = self.tagger.line(entry)
        with self:
            segment = self._current()
            closed = segment.header.owner != self.tagger.owner
            if closed:  # A segment holds the entries of one key.
                self._close(segment)
                segment = self._current()
            if entry.name not in segment.names and entry.name not in self._seen:
                segment.write(entry.name, line)
            size = segment.size
            if segment.lines >= self._max_entries or size >= MAX_SEGMENT_BYTES:
                closed = True
                with suppress(OSError):  # The entry is not lost, and `close_segment` will meet this error too.
                    self._close(segment)
        segment.sync(size)
        return closed

    def close_segment(self, older_than: float = 0.0) -> float:
        """Close the open segment if it is full or this many seconds old. Returns the time until it is next due."""
        with self:
            if not os.path.exists(self._path):
                return older_than
            segment = self._current()
            left = older_than - abs(time.time() - segment.header.opened)  # The clock may have been set back.
            if left > 0 and segment.lines < self._max_entries and segment.size < MAX_SEGMENT_BYTES:
                return left
            self._close(segment)
            return older_than

    def __enter__(self) -> None:
        self.lock.acquire()

    def __exit__(self, kind: object, *details: object) -> None:
        try:
            if kind:  # Whatever went wrong, such as a removed folder, the next call starts afresh.
                self.forget()
        finally:
            self.lock.release()

    def _current(self) -> _OpenSegment:
        segment = self._segment
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            status = None
        # The old file is still open here, so no new one can have its inode.
        if segment is None or status is None or status.st_ino != segment.inode or status.st_size < segment.size:
            self._seen.close()
            self._segment = segment = _OpenSegment(self.folder / OPEN, self.tagger)
            status = os.stat(self._path)
        if status.st_size > segment.size and segment.catch_up(status.st_size):
            self._seen.close()
        return segment

    def _close(self, segment: _OpenSegment) -> None:
        if segment.lines:
            segment.begin_closing()
            self._seen.add(segment.names)  # Before the rename, so that a name is always in one place or the other.
            with suppress(OSError):  # Each writer learns of its own failure. What can be read is still worth sealing.
                segment.sync(segment.size, again=True)
            last = max((int(path.stem) for path in closed_segments(self.folder)), default=0)
            os.rename(self._path, self.folder / f"{last + 1:08}.log")
            sync_folder(self.folder)
        else:
            os.unlink(self._path)
        self._segment = None

    def forget(self) -> None:
        """Close the files, which are opened again on demand. The caller holds `lock.threads`."""
        self._segment = None
        self._seen.close()
        self.lock.close()
