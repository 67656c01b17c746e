"""What both sealers do: make a record durable on the caller's thread, and pass it on from a thread of their own."""

import atexit
import inspect
import math
import os
import queue
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from csoai_extras.governance.decision import Decision
from csoai_extras.governance.ruling import CallResult
from csoai_min import InputError

from . import first_format
from .journal import Journal, Segment, log
from .locks import Lock, make_folder
from .recorder import Recorder
from .tail import journal_files

_Self = TypeVar("_Self", bound="JournalledSealer")
_LOOK_SECONDS = 5.0  # How often to try again after a failure, and to look for what a dead process left.
_JOIN_SECONDS = 0.5  # A thread that takes longer is waiting on the network, and ends by itself.
_this_thread = threading.local()


def require_positive(**numbers: float) -> None:
    for name, number in numbers.items():
        if isinstance(number, bool) or not isinstance(number, (int, float)) or not 0 < number < math.inf:
            raise InputError(f"{name} must be a number above zero, and is {number!r}")


class JournalledSealer(ABC):
    _recorder: Recorder

    def __init__(self, directory: Path, journal: Journal, old_folder: Path) -> None:
        """`old_folder` is where release 0.1 kept its logs."""
        self.lost = 0
        """How many records this sealer could not write. The gate refuses a call whose decision is among them."""
        self._directory, self._journal = directory, journal
        self._old_folder: Path | None = old_folder  # Until what it holds has been passed on.
        self._turn = threading.RLock()
        self._closed = self._stopped = False
        self._thread: threading.Thread | None = None
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()  # Unlike an Event, it is safe in a signal handler.
        try:
            if not all(os.access(make_folder(folder), os.W_OK) for folder in (directory, journal.folder)):
                raise PermissionError("it is read-only")
            journal_files(journal.folder)  # This and the next line refuse a later format.
            list(first_format.logs(old_folder))
        except OSError as error:
            raise InputError(f"cannot keep a journal in {journal.folder}: {error}") from None
        with _forking:
            _sealers.add(self)

    def __call__(self, tool_name: str, decision: Decision, args: Any) -> None:
        """Record a ruling, and return once it is durable. If it is not, this raises, and the next call tries again."""
        with self._recording():
            event = self._recorder.decision(tool_name, decision, args)
            if self._journal.append(event, self._bundle_of(decision), decision=True):
                self._wake.put(None)

    def result(self, result: CallResult) -> None:
        """Record how a call ended. This outlives the process at once, and reaches the disk with the next decision."""
        with self._recording():
            if self._journal.append(self._recorder.result(result), None, decision=False):
                self._wake.put(None)

    @contextmanager
    def _recording(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.lost += 1
            raise
        if self._closed:  # A late record is still passed on.
            self.close()
        elif self._thread is None:  # In a forked child.
            self._start()

    def close(self) -> None:
        """Pass on what the journal holds, and stop. A failure is logged, and the next start takes up the rest."""
        self._closed = True
        if getattr(_this_thread, "has_turn", False):  # A signal handler cannot wait for the code that it interrupted.
            _this_thread.closes.append(self.close)
            return
        with self._logging_errors():
            self._finish()
        self._stopped = True
        self._wake.put(None)
        self._journal.close()
        if self._thread and self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(_JOIN_SECONDS)
        atexit.unregister(self.close)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @abstractmethod
    def _take(self, segments: Iterator[Segment]) -> None:
        """Make each segment durable elsewhere, unless that has been done, before going on to the next."""

    @abstractmethod
    def _work(self) -> float:
        """Pass on what is due. Returns the seconds until more may be."""

    @abstractmethod
    def _finish(self) -> None:
        """Do what `close` promises. The thread is still running."""

    def _bundle_of(self, decision: Decision) -> bytes | None:
        """The governance bundle to keep with a decision."""
        return None

    @contextmanager
    def _taking_turn(self, wait: bool = True) -> Iterator[None]:
        """Exclude all other threads and processes from the folder, except for their own journal files."""
        if getattr(_this_thread, "has_turn", False):
            raise OSError("a signal handler may close a sealer, but may not wait for the code that it interrupted")
        _this_thread.closes, lock = [], None
        try:
            _this_thread.has_turn = True
            with self._turn:
                lock = Lock(make_folder(self._directory), wait=wait)
                yield
                lock.release()
        finally:
            if lock:  # Also when a signal handler raises, so that the closes below do not wait for us.
                lock.release()
            _this_thread.has_turn = False
            # An exit from a handler can leave this to run as Python shuts down, when a lock can no longer be given
            # up. The next start signs what the journal holds.
            for close in () if sys.is_finalizing() else _this_thread.closes:
                close()

    def _drain(self, wait: bool = True) -> None:
        if self._old_folder or self._journal.other_files():
            with self._taking_turn(wait), closing(self._journal.drain(self._old_folder)) as segments:
                self._take(segments)
            self._old_folder = None

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, InputError) as error:
            log.error("what %s holds cannot be passed on yet, and is kept: %s", self._journal.folder, error)

    def _start(self) -> None:
        with self._journal.lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name=f"csoai-{type(self).__name__}", daemon=True)
                atexit.register(self.close)
                with suppress(RuntimeError):  # No thread can be started, as at exit. `close` does the work then.
                    self._thread.start()

    def _run(self) -> None:
        while not self._stopped:
            delay = _LOOK_SECONDS
            try:
                with self._logging_errors():
                    delay = min(delay, self._work())
            except Exception:
                log.exception("passing on what %s holds failed, and will be tried again", self._journal.folder)
            with suppress(queue.Empty):
                self._wake.get(timeout=delay)
                while True:
                    self._wake.get_nowait()

    def _after_fork(self) -> None:
        """A child has none of its parent's threads."""
        atexit.unregister(self.close)
        self._thread, self._wake = None, queue.SimpleQueue()
        self._turn, self._journal.lock = threading.RLock(), threading.RLock()


class Sealers:
    """Several sealers as one. Each gets every record even if another fails, and then the failure is raised."""

    def __init__(self, *sealers: Callable[..., object]) -> None:
        calls = [*sealers, *(type(sealer).__call__ for sealer in sealers)]
        if not sealers or not all(map(callable, sealers)) or any(map(inspect.iscoroutinefunction, calls)):
            raise TypeError("Sealers takes one or more sealers, and none of them may be async")
        self._sealers = sealers

    def __call__(self, tool_name: str, decision: Decision, args: Any) -> None:
        self._each("__call__", tool_name, decision, args)

    def result(self, result: CallResult) -> None:
        self._each("result", result)

    def close(self) -> None:
        self._each("close")

    def _each(self, name: str, *arguments: object) -> None:
        with ExitStack() as stack:  # It runs all its callbacks, last first, and raises if any did.
            for sealer in reversed(self._sealers):
                if method := getattr(sealer, name, None):
                    stack.callback(method, *arguments)

    def __enter__(self) -> "Sealers":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


_sealers: weakref.WeakSet[JournalledSealer] = weakref.WeakSet()
_forking = threading.RLock()
_paused: list[JournalledSealer] = []


def _before_fork() -> None:
    """An SQLite connection must not cross a fork. So close them all, and let no thread open one meanwhile."""
    _forking.acquire()
    for sealer in list(_sealers):
        sealer._journal.lock.acquire()
        sealer._turn.acquire()
        _paused.append(sealer)
        sealer._journal.finish_file()


def _after_fork_in_parent() -> None:
    while _paused:
        sealer = _paused.pop()
        sealer._turn.release()
        sealer._journal.lock.release()
    _forking.release()


def _after_fork_in_child() -> None:
    while _paused:
        _paused.pop()._after_fork()
    _forking.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
