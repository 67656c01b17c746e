"""Verification in a child process, so that it never holds the server's GIL and can be stopped at once.

The server writes a pickled Task to the child's stdin. The child answers on stdout with pieces of its rows as bytes,
then one Done. Both ends are this file; evidence never passes through pickle except as plain strings.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, NamedTuple, cast

from csoai_min import InputError

from .task import Task, perform

_RETIRE_ROWS = 200_000  # A child that has held this many rows is replaced, which gives its memory back.


class Done(NamedTuple):
    summary: dict[str, Any]
    error: str | None


class WorkerError(Exception):
    """The task has no result. The message is for the client."""


class Worker:
    """The server's handle on one child. It runs one task at a time."""

    def __init__(self) -> None:
        # -P keeps the working folder, where the evidence lies, off the import path.
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        # In a process group of its own, with any helpers that the core starts for a large task.
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)
        self._killed = False
        self._tasks = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)

    @property
    def alive(self) -> bool:
        return not self._killed and self._process.poll() is None

    def run(self, task: Task, keep: Callable[[bytes], None]) -> dict[str, Any]:
        """`perform` in the child."""
        try:
            _send(task, self._tasks)
            while isinstance(answer := pickle.load(self._answers), bytes):
                keep(answer)
        except BaseException as error:
            self.kill()  # It may be in the middle of an answer.
            if isinstance(error, (EOFError, BrokenPipeError, pickle.UnpicklingError)):
                raise WorkerError("the verifying process was killed, perhaps for lack of memory") from None
            raise
        done: Done = answer
        if done.error:
            raise WorkerError(done.error)
        if sum(done.summary["state_counts"].values()) > _RETIRE_ROWS:
            self.kill()
        return done.summary

    def kill(self) -> None:
        """Safe from any thread."""
        if not self._killed:
            self._killed = True
            with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._answers.close()
        with suppress(BrokenPipeError):
            self._tasks.close()


def serve() -> None:
    """The child's main loop. It ends when the server does."""
    os.register_at_fork(after_in_child=lambda: os.dup2(2, 1))  # Or a helper would hide our death from the server.
    gc.disable()  # Collecting in the middle of a task would only walk its events again and again.
    gc.freeze()
    server = os.getppid()

    def end_if_orphaned(*_: object) -> None:
        if os.getppid() != server:
            os.killpg(0, signal.SIGKILL)

    # A timer and not a thread, because the core starts its helpers only in a process with one thread.
    signal.signal(signal.SIGALRM, end_if_orphaned)
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
    # Not sys.stdout: under PYTHONUNBUFFERED, its writes stop short when the timer interrupts them.
    with suppress(EOFError, BrokenPipeError), open(sys.stdout.fileno(), "wb") as answers:
        while True:
            _send(_answer(pickle.load(sys.stdin.buffer), answers), answers)
            gc.collect()
    os._exit(0)  # There is nobody to flush to.


def _answer(task: Task, answers: IO[bytes]) -> Done:
    try:
        return Done(perform(task, lambda piece: _send(piece, answers)), None)
    except InputError as error:
        return Done({}, str(error))


def _send(message: Task | Done | bytes, stream: IO[bytes]) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()
