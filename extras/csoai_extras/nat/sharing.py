"""Share work between this thread and some helper processes.

`multiprocessing` does not fit inside someone else's program: to fork beside threads can deadlock, and to spawn runs the
program's main module again. A helper here is a bare interpreter that takes a task only once it is ready. So a helper
that starts slowly costs no time, and one that fails costs no result.
"""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

_Task = TypeVar("_Task")
_Outcome = TypeVar("_Outcome")

# A helper imports from our absolute paths alone, and so not from the working folder, which may hold anyone's files.
_HELPER = ["-I", "-S", "-c", f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"]


def spare_cores() -> int:
    if getattr(sys, "frozen", False) or not sys.executable:  # There is no interpreter to start.
        return 0
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1) - 1


def share(
    function: Callable[[_Task], _Outcome], tasks: Sequence[_Task], helpers: int
) -> Generator[_Outcome, None, None]:
    """The outcome of each task, in any order. The helpers end when the generator does."""
    waiting = deque(tasks)
    taken: SimpleQueue[Callable[[], _Outcome]] = (
        SimpleQueue()
    )  # For each task that a helper took, its outcome's source.

    def feed(helper: subprocess.Popen[bytes]) -> None:
        with suppress(Exception):  # The tasks ran out, or the helper is gone.
            _ask(helper, function)
            while True:
                task = waiting.pop()
                try:
                    taken.put(partial(lambda outcome: outcome, _ask(helper, task)))
                except BaseException:
                    taken.put(partial(function, task))
                    raise

    with ExitStack() as stack:
        for _ in range(helpers):
            with suppress(OSError, RuntimeError):  # No more processes or threads are to be had.
                words = [sys.executable, *_HELPER, *filter(os.path.isabs, map(str, sys.path))]
                helper = subprocess.Popen(
                    words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
                )
                stack.callback(_end, helper)
                Thread(target=feed, args=[helper], daemon=True).start()
        for _ in tasks:
            step = None
            if taken.empty():
                with suppress(IndexError):
                    step = partial(function, waiting.popleft())
            yield (step or taken.get())()


def _ask(helper: Any, question: object) -> Any:
    helper.stdin.write(pickle.dumps(question))
    helper.stdin.flush()
    return pickle.load(helper.stdout)


def _end(helper: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), helper:
        helper.kill()


def _serve() -> None:
    """A helper's life. It ends with an error when its parent closes the pipe, or dies."""
    function, outcome = pickle.load(sys.stdin.buffer), None
    while True:
        sys.stdout.buffer.write(pickle.dumps(outcome))
        sys.stdout.buffer.flush()
        outcome = function(pickle.load(sys.stdin.buffer))
