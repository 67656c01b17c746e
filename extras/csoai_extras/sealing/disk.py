"""Locks and durable writes, on POSIX."""

import errno
import os
import threading
from pathlib import Path

from csoai_extras.files import sync_folder

try:
    import fcntl
except ImportError:
    raise ImportError("the sealers need POSIX file locks, which Windows lacks. Run the agent under WSL") from None

NO_ROOM = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EFBIG})


def sync(descriptor: int) -> None:
    """Return once what was written has reached the disk."""
    getattr(os, "fdatasync", os.fsync)(descriptor)


def make_folder(folder: Path) -> None:
    """Create a folder and its parents, durably."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def append_whole(descriptor: int, size: int, content: bytes) -> None:
    """Append to a file of this size. If only a part fits, take it back, so that it cannot spoil the next line."""
    try:
        while content:
            content = content[os.write(descriptor, content) :]
    except OSError:
        os.ftruncate(descriptor, size)
        raise


class FileLock:
    """Excludes other threads and other processes. The kernel releases it when its holder dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self.threads = threading.Lock()

    def acquire(self, *, wait: bool = True) -> bool:
        if not self.threads.acquire(wait):
            return False
        try:
            if self._descriptor is None:
                make_folder(self._path.parent)
                self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BaseException as error:
            self.close()
            self.threads.release()
            if isinstance(error, BlockingIOError):
                return False
            raise
        return True

    def release(self) -> None:
        try:
            if self._descriptor is not None:
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        finally:
            self.threads.release()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *exc_info: object) -> None:
        self.release()

    def close(self) -> None:
        """Close the file, which the next `acquire` opens again. The caller holds `threads`."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    __del__ = close

    def after_fork(self) -> None:
        """In a child: an inherited descriptor shares its lock with the parent, so it would exclude nobody."""
        self.close()
        self.threads = threading.Lock()
