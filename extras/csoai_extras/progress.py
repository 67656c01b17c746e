"""A progress line for commands that verify a lot of evidence."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from csoai_min import MIB


@contextmanager
def terminal_progress() -> Iterator[Callable[[int], None] | None]:
    """A `progress` callback that keeps one line up to date on a terminal, once a run has lasted half a second."""
    total, due = 0, time.monotonic() + 0.5

    def advance(size: int) -> None:
        nonlocal total, due
        total += size
        if time.monotonic() >= due:
            due = time.monotonic() + 0.1
            print(f"\rchecked {total // MIB:,} MiB", end="", file=sys.stderr, flush=True)

    try:
        yield advance if sys.stderr and sys.stderr.isatty() else None
    finally:
        if total:
            print("\r" + " " * 24 + "\r", end="", file=sys.stderr, flush=True)
