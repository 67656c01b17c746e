"""Writes that survive a crash: a reader finds the old content or the new, and never a part."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from csoai_min import StrPath


def write_new(path: StrPath, chunks: Iterable[bytes], mode: int = 0o666) -> None:
    """Create a file that must not exist yet, and sync it. If that fails, no file is left."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        try:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        except BaseException:
            try:
                file.close()  # Windows cannot remove an open file.
            finally:
                os.unlink(path)
            raise


def write_atomically(path: StrPath, chunks: Iterable[bytes]) -> None:
    """Create or replace a file in one step. An existing file keeps its permissions, and a symlink its target."""
    target = Path(os.path.realpath(path))
    staged = staging_path(target)
    try:
        write_new(staged, chunks)
        if target.exists():
            shutil.copymode(target, staged)
        staged.replace(target)
    except OSError as error:
        if error.filename == os.fspath(staged):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        if staged.exists():
            staged.unlink()
    sync_folder(target.parent)


def staging_path(path: Path) -> Path:
    """An unused hidden name beside `path`, so on the same file system."""
    return path.with_name(f".partial-{os.urandom(8).hex()}")


def sync_folder(folder: StrPath) -> None:
    """Make a folder's new or renamed entries durable. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
