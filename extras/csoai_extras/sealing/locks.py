"""Locks between processes. They are taken on the folders and files that they guard, so there are no lock files."""

import os
import weakref
from pathlib import Path

from csoai_extras.files import sync_folder

try:
    import fcntl
except ImportError:
    raise ImportError("the sealers need POSIX file locks, which Windows lacks. Run the agent under WSL") from None


class Lock:
    """Held from its making until `release`, or until the process dies. Without `wait` it may raise BlockingIOError."""

    def __init__(self, path: Path, *, shared: bool = False, wait: bool = True) -> None:
        self._descriptor = descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._close = weakref.finalize(self, os.close, descriptor)
        self._close.atexit = False  # A sealer that closes at exit still needs its locks.
        _held.add(self)
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        except BaseException:
            self._close()
            raise

    def release(self) -> None:
        if self._close.alive:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # Closing is not enough while a subprocess is starting.
            self._close()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exc_info: object) -> None:
        self.release()


def make_folder(folder: Path) -> Path:
    """Create a folder and its parents, durably."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)
    return folder


def _drop_inherited() -> None:
    """A forked child must not keep its parent's locks alive."""
    for lock in list(_held):
        lock._close()


_held: weakref.WeakSet[Lock] = weakref.WeakSet()
os.register_at_fork(after_in_child=_drop_inherited)
