"""Confine paths that come from a dataset or a client to folders that the operator listed."""

import os
from collections.abc import Iterable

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


def _as_prefix(path: StrPath) -> str:
    return os.path.join(os.path.normcase(os.path.realpath(path)), "")
