"""Verification in a child process, so that it never holds the server's GIL and can be stopped at once.

The server writes a pickled Task to the child's stdin. The child answers on stdout with pieces of its rows as bytes,
then one Done. Both ends are this file; evidence never passes through pickle except as plain strings.
"""

import gc
import json
import os
import pickle
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from operator import itemgetter
from typing import IO, Any, NamedTuple, cast

import orjson

import csoai_min
from csoai_extras.roots import Roots

PIECE_BYTES = 1 << 20
_ROWS_AT_ONCE = 2500
_RETIRE_BYTES = 16 << 20  # A child that has read this much in one task is replaced, which gives its memory back.


class Inline(NamedTuple):
    """A bundle that came in the request, and what its rows call it."""

    name: str
    bundle: dict[str, str] | str


class Task(NamedTuple):
    did_json: list[str]
    roots: list[str]
    processes: int
    sources: list[list[str] | Inline]


class Done(NamedTuple):
    counts: dict[str, dict[str, int]]
    error: str | None
    retired: bool


class WorkerError(Exception):
    """The task has no result. The message is for the client."""


class Worker:
    """The server's handle on one child. It runs one task at a time."""

    def __init__(self) -> None:
        # -P keeps the working folder, where the evidence lies, off the import path.
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        # In a process group of its own, with any helpers that the core starts for a large task.
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self._killed = False
        self._tasks = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)

    @property
    def alive(self) -> bool:
        return not self._killed and self._process.poll() is None

    def run(self, task: Task, keep: Callable[[bytes], None]) -> dict[str, dict[str, int]]:
        """Pass `keep` each piece of the rows, which are comma-separated JSON objects. Return the counts."""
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
        if done.retired:
            self.kill()
        if done.error:
            raise WorkerError(done.error)
        return done.counts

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
    with suppress(EOFError, BrokenPipeError):
        while True:
            for answer in _answers(pickle.load(sys.stdin.buffer), server):
                _send(answer, sys.stdout.buffer)
            gc.collect()
    os._exit(0)  # There is nobody to flush to.


def _answers(task: Task, server: int) -> Iterator[bytes | Done]:
    read = sum(len(str(source.bundle)) for source in task.sources if isinstance(source, Inline))

    def progress(n_bytes: int) -> None:
        nonlocal read
        read += n_bytes
        if os.getppid() != server:
            os.killpg(0, signal.SIGKILL)

    try:
        keys = csoai_min.load_keys(*task.did_json)  # Read for each task, so that a revocation needs no restart.
    except csoai_min.InputError as error:
        yield Done({}, f"did_json is unusable: {error}", retired=False)
        return
    results = csoai_min.link_corrections(_verify(task, keys, progress))

    states: Counter[str] = Counter()
    rows = chain.from_iterable(map(csoai_min.Result.rows, results))
    comma = b""
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        states.update(filter(None, map(itemgetter("state"), some)))
        text = comma + _json(some)[1:-1]
        yield from (text[start : start + PIECE_BYTES] for start in range(0, len(text), PIECE_BYTES))
        comma = b","
    verifications: Counter[str] = Counter(result.verification for result in results)
    yield Done({"state_counts": states, "verification_counts": verifications}, None, retired=read > _RETIRE_BYTES)


def _json(rows: list[dict[str, Any]]) -> bytes:
    try:
        return orjson.dumps(rows)
    except orjson.JSONEncodeError:  # It takes no integer past 64 bits, and no file name that is not UTF-8.
        return json.dumps(rows, separators=(",", ":")).encode()


def _verify(task: Task, keys: csoai_min.Keys, progress: Callable[[int], None]) -> Iterator[csoai_min.Result]:
    allow = Roots(task.roots).allows
    for source in task.sources:
        if isinstance(source, Inline):
            yield csoai_min.verify_bundle(source.bundle, keys)._replace(bundle=source.name)
        else:
            yield from csoai_min.verify_each(
                source, keys, workers=task.processes, keep_events=False, progress=progress, allow=allow
            )


def _send(message: Task | Done | bytes, stream: IO[bytes]) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()
