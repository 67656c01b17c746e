"""One server's job queue: bounded, cancellable from any replica, and honest after a crash.

It runs on threads, not on the event loop: the stack builds its providers in a loop that it then throws away.
"""

import json
import logging
import os
import re
import threading
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from .config import CsoaiConfig
from .store import CANCELLED, COMPLETED, FAILED, UNFINISHED, JobStore, Record
from .task import Task
from .worker import Worker, WorkerError

HEARTBEAT_SECONDS = 1
LEASE_SECONDS = 15  # A job whose server has been silent for this long has failed.
_SWEEP_SECONDS = 60
_DRAIN_SECONDS = 3  # The stack gives a provider five seconds to shut down.
_CUT_OFF = "the server that ran it stopped"

log = logging.getLogger(__name__)


class QueueFull(Exception):
    """As many jobs are running and waiting as the configuration allows."""


@dataclass
class _Run:
    """A job that this server has accepted and not yet finished."""

    future: "Future[None]" = field(default_factory=Future)
    worker: Worker | None = None
    deadline: float = float("inf")
    stored: bool = False
    stopped: bool = False


class Jobs:
    """Every method but `finished` blocks, and may be called from any thread."""

    def __init__(self, store: JobStore, config: CsoaiConfig) -> None:
        self.store = store
        self._config = config
        self._machine = _process_space()
        self._lock = threading.Lock()  # Guards _runs, their fields, and _idle.
        self._joining = threading.Lock()  # So that equal requests that arrive together still make one job.
        self._runs: dict[str, _Run] = {}
        self._idle = [Worker()]
        self._closed = threading.Event()
        self._threads = ThreadPoolExecutor(config.max_concurrent_jobs, "csoai-job")
        threading.Thread(target=self._maintain, name="csoai-maintenance", daemon=True).start()

    def submit(self, benchmark: str, task: Task) -> str:
        """Store a job and queue it. Returns its id."""
        job, run = uuid.uuid4().hex, _Run()
        run.future.set_running_or_notify_cancel()  # So that a waiter who gives up cannot cancel it.
        with self._lock:
            if len(self._runs) >= self._config.max_concurrent_jobs + self._config.max_queued_jobs:
                raise QueueFull
            self._runs[job] = run
        try:
            self.store.add(job, benchmark, f"{self._machine} {os.getpid()}")
            run.stored = True
            self._threads.submit(self._perform, job, run, task)
        except BaseException:
            self._forget(job)
            raise
        return job

    def join_or_submit(self, benchmark: str, task: Task) -> str:
        """The id of an unfinished job, on any server, that was made for the same request, or else of a new one.

        A job that has ended is never joined, since the files may have changed. Call `store.leave` when done with it.
        """
        asked = [benchmark, task.did_json, task.roots, task.sources, task.expectations]
        digest = sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
        with self._joining:
            for job in self.store.offered(digest):
                record = self.get(job, benchmark)
                if record and record.status in UNFINISHED and self.store.join(job):
                    return job
            job = self.submit(benchmark, task)
            self.store.offer(job, digest)
            return job

    def finished(self, job: str) -> "Future[None] | None":
        """Resolves when the job ends. None unless this server is still working on it."""
        run = self._runs.get(job)
        return run.future if run else None

    def get(self, job: str, benchmark: str) -> Record | None:
        """None for a job that is unknown, of another benchmark, or expired."""
        record = self.store.get(job, benchmark) if re.fullmatch("[0-9a-f]{32}", job) else None
        if record is None:
            return None
        if record.status not in UNFINISHED:
            return record if record.age <= self._config.job_ttl_seconds else None
        if job not in self._runs and (record.age > LEASE_SECONDS or self._is_dead(record.owner)):
            self.store.end(job, FAILED, reason=_CUT_OFF)
            return self.store.get(job, benchmark)
        return record

    def cancel(self, job: str) -> None:
        """If another replica runs the job, that one stops it at its next heartbeat."""
        if self.store.end(job, CANCELLED):
            self._stop(job)

    def close(self) -> None:
        """Let short jobs finish, and fail the rest."""
        with self._lock:
            runs = dict(self._runs)
        wait([run.future for run in runs.values()], _DRAIN_SECONDS)
        self._closed.set()
        for job in runs:
            self._fail(job, _CUT_OFF)
        self._threads.shutdown(cancel_futures=True)
        for worker in self._idle:
            worker.close()
        self.store.close()

    def _perform(self, job: str, run: _Run, task: Task) -> None:
        sizes: list[int] = []

        def keep(piece: bytes) -> None:
            self.store.add_piece(job, len(sizes), piece)
            sizes.append(len(piece))

        try:
            if self.store.start(job) and (worker := self._acquire(run)):
                counts = worker.run(task, keep)
                self.store.end(job, COMPLETED, counts=counts, bytes=sum(sizes))
        except WorkerError as error:
            self._fail(job, str(error))
        except Exception as error:
            log.exception("job %s failed", job)
            self._fail(job, f"the server met an error ({type(error).__name__}); its log has the details")
        finally:
            self._release(job, run)

    def _acquire(self, run: _Run) -> Worker | None:
        with self._lock:
            if run.stopped:
                return None
            while self._idle and not self._idle[-1].alive:
                self._idle.pop().close()
            run.worker = self._idle.pop() if self._idle else Worker()
            run.deadline = time.monotonic() + self._config.job_timeout_seconds
            return run.worker

    def _release(self, job: str, run: _Run) -> None:
        with self._lock:
            worker, run.worker = run.worker, None
            if worker and worker.alive and not run.stopped:
                self._idle.append(worker)
                worker = None
        self._forget(job)
        if worker:
            worker.close()
            with self._lock:
                if not self._idle and not self._closed.is_set():
                    self._idle.append(Worker())  # Started now, so that the next job does not wait for Python to load.

    def _forget(self, job: str) -> None:
        with self._lock:
            run = self._runs.pop(job, None)
        if run:
            run.future.set_result(None)

    def _stop(self, job: str) -> None:
        """Stop working on a job that has ended, if it is ours."""
        with self._lock:
            run = self._runs.get(job)
            if run is None:
                return
            run.stopped = True
            worker = run.worker
        if worker:
            worker.kill()
        else:
            self._forget(job)  # It was waiting. Its place in the queue is free at once.

    def _fail(self, job: str, reason: str) -> None:
        try:
            self.store.end(job, FAILED, reason=reason)
        except Exception:  # Its lease runs out instead.
            log.exception("could not record that job %s failed", job)
        self._stop(job)

    def _is_dead(self, owner: str) -> bool:
        """Whether a job's server is known to be gone. Where we cannot see its process, only the lease tells."""
        machine, _, pid = owner.rpartition(" ")
        if not machine or machine != self._machine:
            return False
        try:
            os.kill(int(pid), 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False

    def _maintain(self) -> None:
        next_sweep = 0.0
        while not self._closed.wait(HEARTBEAT_SECONDS):
            try:
                self._heartbeat()
                if time.monotonic() >= next_sweep:
                    next_sweep = time.monotonic() + min(_SWEEP_SECONDS, self._config.job_ttl_seconds)
                    for job in self.store.silent(LEASE_SECONDS):
                        self._fail(job, _CUT_OFF)
                    self.store.sweep(self._config.job_ttl_seconds)
            except Exception:
                log.exception("could not reach the job store; will try again")

    def _heartbeat(self) -> None:
        with self._lock:
            runs = {job: run for job, run in self._runs.items() if run.stored}
        unfinished = self.store.renew(list(runs)) if runs else set()
        for job, run in runs.items():
            if job not in unfinished:
                self._stop(job)
            elif time.monotonic() > run.deadline:
                self._fail(job, f"it ran for longer than job_timeout_seconds ({self._config.job_timeout_seconds:g})")


def _process_space() -> str:
    """Equal for two servers only if a process id means the same to both. Empty where Linux does not tell us."""
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}/{os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""
