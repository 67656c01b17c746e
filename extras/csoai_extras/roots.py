"""Confine paths that come from a dataset or a client to folders that the operator listed."""

import os
import stat
from collections.abc import Callable, Iterable

from csoai_min import StrPath


class Roots:
    """`path in roots` holds when the path, with every symlink resolved, lies in one of the folders."""

    def __init__(self, folders: Iterable[StrPath]) -> None:
        self._prefixes = tuple(map(_as_prefix, folders))

    def allows(self, path: StrPath) -> bool:
        try:
            return _as_prefix(path).startswith(self._prefixes)
        except (OSError, ValueError):
            return False

    __contains__ = allows

    def for_one_search(self) -> Callable[[StrPath], bool]:
        """`allows`, but each folder is resolved only once. Links can change, so do not keep it for a later search."""
        resolved: dict[str, str] = {}

        def allows(path: StrPath) -> bool:
            folder, name = os.path.split(path := os.fspath(path))
            try:
                plain = name not in ("", ".", "..") and not stat.S_ISLNK(os.lstat(path).st_mode)
            except (OSError, ValueError):
                plain = False
            if not plain or os.name == "nt":  # Windows has junctions too.
                return self.allows(path)
            if folder not in resolved:
                resolved[folder] = _as_prefix(folder)
            resolved[path] = resolved[folder] + name + os.sep
            return resolved[path].startswith(self._prefixes)

        return allows


def _as_prefix(path: StrPath) -> str:
    return os.path.join(os.path.normcase(os.path.realpath(path)), "")
