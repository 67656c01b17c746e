"""Llama Stack's Eval protocol, translated to the job queue. The candidate model in a request is never looked at."""

import asyncio
import logging
import os
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from llama_stack_api import (
    Api,
    Benchmark,
    EvaluateResponse,
    EvaluateRowsRequest,
    Job,
    JobCancelRequest,
    JobResultRequest,
    JobStatus,
    JobStatusRequest,
    RunEvalRequest,
)
from sqlalchemy.exc import OperationalError

import csoai_min
from csoai_extras.roots import Roots

from . import benchmarks, inputs, web
from .config import CsoaiConfig
from .database import open_database
from .errors import DATABASE_DOWN, HttpError
from .jobs import Jobs, QueueFull
from .response import respond
from .store import CANCELLED, COMPLETED, UNFINISHED, JobStore, Record, StoreError
from .task import Source, Task

_GRACE_SECONDS = 0.25  # A job that ends this soon is already `completed` in the answer to its POST.
_POLL_SECONDS = 0.1  # How often to look at a job that another replica runs.

T = TypeVar("T")
log = logging.getLogger(__name__)


class CsoaiEval:
    def __init__(self, config: CsoaiConfig, jobs: Jobs) -> None:
        self._config = config
        self._jobs = jobs
        self._table: Any = None

    @classmethod
    async def create(cls, config: CsoaiConfig, deps: dict[Any, Any]) -> "CsoaiEval":
        """Raises if the configuration is unusable, so that the server does not start."""
        try:
            csoai_min.load_keys(*config.did_json)
        except csoai_min.InputError as error:
            raise csoai_min.InputError(f"did_json is unusable: {error}") from None
        for root in config.bundle_roots:
            if not os.path.isdir(root):
                raise csoai_min.InputError(f"bundle_roots names {root}, which is not a folder")
        stack = deps[Api.inspect].stack_config
        store = JobStore(open_database(stack.storage))
        for name in await benchmarks.apply_declared(stack, Roots(config.bundle_roots)):
            store.delete_benchmark(name)
        # A stack that serves other APIs too may need larger requests for those, such as to upload files.
        web.install(config.max_request_bytes, "/" if stack.apis == ["eval"] else web.EVAL_ROUTES, store.answers)
        return cls(config, Jobs(store, config))

    async def shutdown(self) -> None:
        await asyncio.to_thread(self._jobs.close)

    @property
    def benchmark_store(self) -> Any:
        """The stack's routing table for benchmarks. The stack sets it before it registers any."""
        return self._table

    @benchmark_store.setter
    def benchmark_store(self, table: Any) -> None:
        benchmarks.share(table)
        self._table = table

    async def register_benchmark(self, benchmark: Benchmark) -> None:
        """Only checks. The stack may yet refuse the benchmark, so nothing may change here."""
        await _call(lambda: inputs.check_benchmark(benchmark.identifier, benchmark.metadata, self._roots()))

    async def unregister_benchmark(self, benchmark_id: str) -> None:
        """Its jobs go too, or whoever next registered that id could read them."""
        await _call(lambda: self._jobs.store.delete_benchmark(benchmark_id))

    async def run_eval(self, request: RunEvalRequest) -> Job:
        benchmark = self._benchmark(request.benchmark_id)
        job = await _call(
            lambda: self._jobs.submit(
                benchmark.identifier, self._task(benchmark, inputs.job_sources(benchmark.metadata))
            )
        )
        await self._pause(job, _GRACE_SECONDS)
        return _job(await self._record(job, request.benchmark_id))

    async def evaluate_rows(self, request: EvaluateRowsRequest) -> EvaluateResponse:
        """Runs as a job, within the same bounds. Equal requests share it, and it is deleted once all are answered."""
        benchmark = self._benchmark(request.benchmark_id)
        task = await _call(lambda: self._task(benchmark, inputs.row_sources(request.input_rows, self._roots())))
        job = await _call(lambda: self._jobs.join_or_submit(benchmark.identifier, task))
        leave = partial(self._jobs.store.leave, job)
        try:
            record = await self._completed(job, request.benchmark_id)
        except HttpError:
            await _call(leave)
            raise
        return await _call(lambda: respond(self._jobs.store, record, leave))

    async def job_status(self, request: JobStatusRequest) -> Job:
        self._benchmark(request.benchmark_id)
        return _job(await self._record(request.job_id, request.benchmark_id))

    async def job_cancel(self, request: JobCancelRequest) -> None:
        self._benchmark(request.benchmark_id)
        record = await self._record(request.job_id, request.benchmark_id)
        await _call(lambda: self._jobs.cancel(record.id))

    async def job_result(self, request: JobResultRequest) -> EvaluateResponse:
        """Waits for a job that has not ended."""
        self._benchmark(request.benchmark_id)
        record = await self._completed(request.job_id, request.benchmark_id)
        return await _call(lambda: respond(self._jobs.store, record))

    def _roots(self) -> Roots:
        return Roots(self._config.bundle_roots)

    def _task(self, benchmark: Benchmark, sources: list[Source]) -> Task:
        config, expectations = self._config, inputs.expectations_of(benchmark.metadata)
        return Task(config.did_json, config.bundle_roots, config.processes_per_job, sources, expectations)

    def _benchmark(self, name: str) -> Benchmark:
        """Also the access check, so every request begins here."""
        benchmark = benchmarks.routed(self._table, name)
        if benchmark is None:
            raise HttpError(HTTPStatus.NOT_FOUND, f"benchmark {name!r} was not found")
        return benchmark

    async def _record(self, job: str, benchmark: str) -> Record:
        record = await _call(lambda: self._jobs.get(job, benchmark))
        if record is None:
            raise HttpError(HTTPStatus.NOT_FOUND, f"benchmark {benchmark!r} has no job {job!r}, or it has expired")
        return record

    async def _completed(self, job: str, benchmark: str) -> Record:
        while (record := await self._record(job, benchmark)).status in UNFINISHED:
            if not await self._pause(job, None):
                await asyncio.sleep(_POLL_SECONDS)
        if record.status != COMPLETED:
            why = "it was cancelled" if record.status == CANCELLED else f"it failed: {record.outcome['reason']}"
            raise HttpError(HTTPStatus.CONFLICT, f"job {job} has no result, because {why}")
        return record

    async def _pause(self, job: str, seconds: float | None) -> bool:
        """Wait for a job to end, if this server is working on it. Returns whether it was."""
        finished = self._jobs.finished(job)
        if finished is not None:
            await asyncio.wait([asyncio.wrap_future(finished)], timeout=seconds)
        return finished is not None


async def _call(function: Callable[[], T]) -> T:
    """Run blocking work off the event loop, and give its errors their status."""
    try:
        return await asyncio.to_thread(function)
    except QueueFull:
        message = "too many jobs are running or waiting (max_concurrent_jobs, max_queued_jobs); try again later"
        raise HttpError(HTTPStatus.TOO_MANY_REQUESTS, message) from None
    except OperationalError as error:
        log.error("the job store failed: %s", error.orig)
        raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, DATABASE_DOWN) from None
    except StoreError as error:
        raise HttpError(HTTPStatus.INTERNAL_SERVER_ERROR, str(error)) from None


def _job(record: Record) -> Job:
    return Job(job_id=record.id, status=JobStatus(record.status))
