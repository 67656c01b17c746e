"""Remember decisions that could not be journalled, on a disk that has no room for a single byte.

The record is the name of an empty file, `gap-1.ID.COUNT.FIRST.LAST`, with times in milliseconds. Each further loss
renames it. Whoever journals the gap first renames it to `….claimed`, so that its count cannot change meanwhile.
"""

import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_MARKER = re.compile(r"gap-1\.([0-9a-f]{32})\.([0-9]{1,15})\.([0-9]{1,13})\.([0-9]{1,13})(\.claimed)?")


class Gap(NamedTuple):
    id: str
    lost: int
    first: int
    last: int

    @property
    def marker(self) -> str:
        return "gap-1.{}.{}.{}.{}".format(*self)


def marked_gaps(folder: Path) -> list[tuple[str, Gap]]:
    """The gaps that are not yet in the journal, each with its file's name."""
    found = filter(None, map(_MARKER.fullmatch, sorted(os.listdir(folder))))
    return [(match[0], Gap(match[1], int(match[2]), int(match[3]), int(match[4]))) for match in found]


class Gaps:
    def __init__(self, folder: Path) -> None:
        self.total = 0
        self.open = False  # Whether this process has lost a decision that the journal does not yet tell of.
        self._folder = folder
        self._lock = threading.Lock()
        self._marked: Gap | None = None
        self._unmarked: list[int] = []  # The times of losses for which not even a name could be stored.

    def add(self) -> None:
        with self._lock:
            self.total += 1
            self.open = True
            self._unmarked.append(time.time_ns() // 10**6)
            with suppress(OSError):
                self._mark()

    def _mark(self) -> None:
        if not self._unmarked:
            return
        gap = Gap(os.urandom(16).hex(), len(self._unmarked), self._unmarked[0], self._unmarked[-1])
        if old := self._marked:
            longer = old._replace(lost=old.lost + gap.lost, last=gap.last)
            with suppress(FileNotFoundError):  # Another process has claimed it, so a new gap begins.
                os.rename(self._folder / old.marker, self._folder / longer.marker)
                self._marked, self._unmarked = longer, []
                return
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / gap.marker).touch()
        self._marked, self._unmarked = gap, []

    def report(self, journal: Callable[[Gap], None]) -> None:
        """Hand over each gap, this process's or another's. One that `journal` fails to take is kept."""
        with self._lock:
            self._mark()
            for name, gap in marked_gaps(self._folder):
                claimed = self._folder / f"{gap.marker}.claimed"
                try:
                    os.rename(self._folder / name, claimed)
                except FileNotFoundError:
                    continue
                journal(gap)  # The journal drops a repeat, should we die here or race with another process.
                claimed.unlink(missing_ok=True)
            self.open = False
