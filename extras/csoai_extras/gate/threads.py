"""Worker threads for async callers, and locks and threads that start afresh in a forked child."""

import contextvars
import os
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

WORKERS = 64  # How many async calls of one gate can wait at once on its state, asserter or sealer.


class ResetAfterFork:
    """A child has none of its parent's threads. `_reset` makes whatever those may have held or been doing."""

    def __init__(self) -> None:
        self._reset()
        _living.add(self)

    def _reset(self) -> None:
        raise NotImplementedError


class Workers(ResetAfterFork):
    """Not the event loop's own pool: that has few threads, and the agent's tools may occupy them all."""

    def _reset(self) -> None:
        self._pool = ThreadPoolExecutor(WORKERS, "csoai-gate")

    def submit(self, function: Callable[..., T], *arguments: Any) -> "Future[T]":
        return self._pool.submit(contextvars.copy_context().run, function, *arguments)

    def finish(self) -> None:
        """Wait for all that has been submitted."""
        pool = self._pool
        self._reset()
        pool.shutdown()


def _reset_all() -> None:
    for each in list(_living):
        each._reset()


_living: "weakref.WeakSet[ResetAfterFork]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
