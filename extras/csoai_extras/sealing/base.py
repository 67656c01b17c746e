"""What both sealers do: make a decision durable on the caller's thread, and pass it on from a thread of their own."""

import atexit
import logging
import math
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from csoai_extras.files import sync_folder
from csoai_extras.governance import Decision
from csoai_min import InputError, printable

from . import disk
from .arguments import clip
from .gaps import Gap, Gaps
from .journal import Journal
from .records import Recorder
from .segments import OPEN, Entry, Segment, closed_segments, header_of

log = logging.getLogger("csoai_min.sealing")
_Self = TypeVar("_Self", bound="JournalledSealer")
_RETRY_SECONDS = 5.0
_JOIN_SECONDS = 0.5  # A thread that takes longer is waiting on the network, and ends by itself.


def require_positive(**numbers: float) -> None:
    for name, number in numbers.items():
        if isinstance(number, bool) or not isinstance(number, (int, float)) or not 0 < number < math.inf:
            raise InputError(f"{name} must be a number above zero, and is {number!r}")


class JournalledSealer(ABC):
    _thread: threading.Thread | None
    _starting: threading.Lock

    def __init__(self, journal: Journal, recorder: Recorder) -> None:
        self._journal = journal
        self._recorder = recorder
        self._gaps = Gaps(journal.folder)
        self._reading = disk.FileLock(journal.folder / "read.lock")  # Held by whoever passes entries on.
        self._closed = self._stopped = False
        self._reset_thread()
        with _forking:
            _sealers.add(self)
        self._check_folder()

    def __call__(self, tool_name: str, decision: Decision, args: Any) -> None:
        """Record a decision, and return once it is durable. If the disk refuses it, log and count that instead."""
        try:
            self._append(self._recorder.decision(tool_name, decision, args))
        except (OSError, InputError) as error:
            self._gaps.add()
            log.error("the decision on %s was not recorded, and stands: %s", printable(clip(tool_name, 80)), error)
        except Exception:  # A fault in the caller's code or in ours. The tool may run all the same.
            self._gaps.add()
            raise
        else:
            if self._gaps.open:
                with self._logging_errors():
                    self._report_gaps()
        if self._closed:  # A late call still leaves its record.
            self.close()
        elif self._thread is None:  # In a forked child.
            self._start()

    @property
    def lost(self) -> int:
        """How many decisions this sealer could not record."""
        return self._gaps.total

    def close(self) -> None:
        """Pass on what the journal holds, and stop. A failure is logged, and the next start takes up the rest."""
        self._closed = True
        atexit.unregister(self.close)
        with self._starting:
            with self._logging_errors():
                self._report_gaps()
            with self._logging_errors():
                self._finish()
            self._stopped = True
            self._wake.set()
            if self._thread:
                self._thread.join(_JOIN_SECONDS)
            if self._reading.threads.acquire(blocking=False):
                self._reading.close()
                self._reading.threads.release()
            with self._journal.lock.threads:
                self._journal.forget()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @abstractmethod
    def _work(self) -> float:
        """Pass on what is due. Returns the seconds until more may be."""

    @abstractmethod
    def _finish(self) -> None:
        """Do what `close` promises. The thread is still running."""

    def _append(self, entry: Entry) -> None:
        if self._journal.append(entry):
            self._wake.set()

    def _report_gaps(self) -> None:
        self._gaps.report(lambda gap: self._append(self._recorder.gap(gap)))

    def _entries(self, segment: Segment) -> list[Entry]:
        """A segment's entries, and a gap in place of its damaged lines."""
        if not segment.damaged:
            return segment.entries
        gap = Gap(segment.header.id, segment.damaged, *[int(segment.header.opened * 1000)] * 2)
        return [*segment.entries, self._recorder.gap(gap, damaged=True)]

    def _retire(self, path: Path, segment: Segment) -> None:
        """Remove a closed segment that has been passed on."""
        if segment.damaged:
            kept = path.with_name(f"{segment.header.id}.damaged")
            log.error("%d journal lines were damaged, and are recorded as a gap. See %s", segment.damaged, kept)
            path.rename(kept)
        else:
            path.unlink()
        sync_folder(path.parent)

    def _check_folder(self) -> None:
        """A folder that cannot be used is the user's to mend at once. A full disk must not stop the agent."""
        try:
            with self._journal.lock:
                for path in [*closed_segments(self._journal.folder), *self._journal.folder.glob(OPEN)]:
                    with suppress(FileNotFoundError):
                        header_of(path)  # Refuses an unknown format.
        except OSError as error:
            if error.errno not in disk.NO_ROOM:
                raise InputError(f"cannot keep a journal in {self._journal.folder}: {error}") from None
            log.error("there is no room in %s: %s", self._journal.folder, error)

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, InputError) as error:
            log.error("what %s holds cannot be passed on yet, and is kept: %s", self._journal.folder, error)

    def _start(self) -> None:
        with self._starting:
            if self._thread is None and not self._closed:
                thread = threading.Thread(target=self._run, name=f"csoai-{type(self).__name__}", daemon=True)
                thread.start()
                self._thread = thread
                atexit.register(self.close)

    def _run(self) -> None:
        while not self._stopped:
            self._wake.clear()
            delay = _RETRY_SECONDS
            try:
                with self._logging_errors():
                    delay = self._work()
            except Exception:
                log.exception("passing on what %s holds failed, and will be tried again", self._journal.folder)
            if not self._stopped:
                self._wake.wait(min(delay, threading.TIMEOUT_MAX))

    def _reset_thread(self) -> None:
        self._thread = None
        self._starting = threading.Lock()
        self._wake = threading.Event()

    def _after_fork(self) -> None:
        """A child has none of the parent's threads, and must share none of its open files."""
        atexit.unregister(self.close)
        self._journal.forget()
        self._journal.lock.after_fork()
        self._reading.after_fork()
        self._gaps = Gaps(self._journal.folder)
        self._reset_thread()


class Sealers:
    """Several sealers as one. Each gets every decision, even if another fails."""

    def __init__(self, *sealers: Callable[[str, Decision, Any], object]) -> None:
        self._sealers = sealers

    def __call__(self, tool_name: str, decision: Decision, args: Any) -> None:
        for sealer in self._sealers:
            try:
                sealer(tool_name, decision, args)
            except Exception:
                log.exception("a sealer failed on %s, and the decision stands", printable(clip(tool_name, 80)))

    def close(self) -> None:
        with ExitStack() as stack:
            for sealer in reversed(self._sealers):
                if close := getattr(sealer, "close", None):
                    stack.callback(close)

    def __enter__(self) -> "Sealers":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


_sealers: weakref.WeakSet[JournalledSealer] = weakref.WeakSet()
_forking = threading.Lock()
_held: list[JournalledSealer] = []


def _before_fork() -> None:
    """Wait until no thread is inside a journal, so that the child inherits no half-done SQLite transaction."""
    _forking.acquire()
    for sealer in list(_sealers):
        sealer._journal.lock.threads.acquire()
        _held.append(sealer)


def _after_fork_in_parent() -> None:
    while _held:
        _held.pop()._journal.lock.threads.release()
    _forking.release()


def _after_fork_in_child() -> None:
    while _held:
        _held.pop()._after_fork()
    _forking.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
