"""A job's life: waiting, bounds, cancelling, crashes and expiry."""

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest
from llama_stack_client import APITimeoutError, ConflictError, LlamaStackClient

from csoai_extras.llamastack.task import Task
from csoai_extras.llamastack.worker import Worker
from tests.llamastack.gate import gone, workers
from tests.llamastack.support import BENCHMARK_CONFIG, Server, refusal, shipped_config, states, wait_for
from tests.support.evidence import DID_JSON, FIVE_RESULTS, event, forge_batch


def stored(server, table):
    with closing(sqlite3.connect(server.home / "kvstore-csoai-jobs.db")) as database:
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_a_result_asked_for_at_once_is_waited_for_while_the_server_answers_others(server, gate):
    with ThreadPoolExecutor(1) as threads:
        with gate:
            job = server.job(server.benchmark(["batches"]))
            result = threads.submit(server.result, job)
            gate.holding(server)
            assert server.http.get("/v1/health").is_success
            assert server.status(job) == "in_progress"
            assert not result.done()
        assert states(result.result()) == FIVE_RESULTS


def test_cancel_stops_a_running_job(server, gate):
    name = server.benchmark(["batches"])
    with gate:
        job = server.job(name)
        [worker] = gate.holding(server)
        assert server.http.delete(job).is_success
        gone(worker)
    assert states(server.result(server.job(name))) == FIVE_RESULTS
    assert server.status(job) == "cancelled"
    assert "cancelled" in refusal(server.result(job), 409)


def test_cancel_leaves_a_finished_job_alone(server):
    job = server.job(server.benchmark(["batches"]))
    before = server.result(job).content
    assert server.http.delete(job).is_success
    assert (server.status(job), server.result(job).content) == ("completed", before)


def test_a_killed_verifier_fails_its_job_and_no_other(server, gate):
    name = server.benchmark(["batches"])
    with gate:
        job = server.job(name)
        gate.holding(server)[0].kill()
        assert "killed" in refusal(server.result(job), 409)
    assert server.status(job) == "failed"
    for idle in workers(server):
        idle.kill()
        gone(idle)
    assert states(server.result(server.job(name))) == FIVE_RESULTS


def test_a_change_to_the_pinned_document_needs_no_restart(server, gate):
    name, original = server.benchmark(["batches/1-valid"]), gate.path.read_bytes()
    revoked = json.loads(original)
    revoked["verificationMethod"][0]["revoked"] = "2020-01-01T00:00:00Z"
    try:
        gate.path.write_text(json.dumps(revoked))
        assert states(server.result(server.job(name))) == ["UNVERIFIABLE_KEY"]
        gate.path.write_text("<html>")
        assert "did_json is unusable" in refusal(server.result(server.job(name)), 409)
    finally:
        gate.path.write_bytes(original)


def test_evaluate_rows_stores_nothing(server, large):
    name, before = server.benchmark([]), stored(server, "csoai_jobs")
    for path in ("batches", large):
        assert server.evaluate(name, [{"bundle": path}]).is_success
    wait_for(lambda: stored(server, "csoai_jobs") == before, "the jobs to be deleted")


def waiting(server, count):
    wait_for(lambda: stored(server, f"csoai_job_requests WHERE waiting = {count}"), f"{count} requests to share a job")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_client_that_times_out_and_retries_joins_the_work_in_hand(server, gate, large):
    name, before = server.benchmark([]), stored(server, "csoai_jobs")
    request = {"input_rows": [{"bundle": large}], "scoring_functions": ["x"], "benchmark_config": BENCHMARK_CONFIG}
    with ThreadPoolExecutor(1) as threads:
        with gate:
            with LlamaStackClient(base_url=server.url, timeout=0.5) as client, pytest.raises(APITimeoutError):
                client.alpha.eval.evaluate_rows(name, **request)
            patient = threads.submit(server.evaluate, name, request["input_rows"])
            waiting(server, 4)
            assert stored(server, "csoai_jobs") == before + 1
        assert len(states(patient.result())) == 8000
    wait_for(lambda: stored(server, "csoai_jobs") == before, "the shared job to be deleted")


def test_only_an_equal_request_joins_and_only_while_the_work_lasts(server, gate, scratch):
    folder = forge_batch(scratch / "batch", [event()])
    first, second, rows = server.benchmark([]), server.benchmark([]), [{"bundle": str(folder)}]
    with ThreadPoolExecutor(3) as threads, gate:
        for name, asked in [(first, rows), (second, rows), (first, rows * 2)]:
            threads.submit(server.evaluate, name, asked)
        wait_for(lambda: stored(server, "csoai_job_requests") == 3, "three jobs")
        gate.holding(server, 2)
    assert states(server.evaluate(first, rows)) == ["CONSISTENT"]
    (folder / "events.jsonl").write_text("{}")
    assert states(server.evaluate(first, rows)) == ["INVALID"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_client_does_not_repeat_an_evaluation_that_failed(server, gate):
    name, original = server.benchmark([]), gate.path.read_bytes()
    request = {"input_rows": [{"bundle": "batches"}], "scoring_functions": ["x"], "benchmark_config": BENCHMARK_CONFIG}
    try:
        gate.path.write_text("<html>")
        with LlamaStackClient(base_url=server.url, timeout=180) as client, pytest.raises(ConflictError) as caught:
            client.alpha.eval.evaluate_rows(name, **request)
    finally:
        gate.path.write_bytes(original)
    assert caught.value.request.headers["x-stainless-retry-count"] == "0"
    assert stored(server, "csoai_job_requests") == 0


@pytest.fixture(scope="module")
def narrow(home, gate):
    config = shipped_config(max_concurrent_jobs=1, max_queued_jobs=1, processes_per_job=2)
    with Server(home, gate.path, config) as running:
        yield running


def test_jobs_are_bounded(narrow, gate):
    name = narrow.benchmark(["batches"])
    with gate:
        first = narrow.job(name)
        gate.holding(narrow)
        second = narrow.job(name)
        assert [narrow.status(first), narrow.status(second)] == ["in_progress", "scheduled"]
        assert "max_queued_jobs" in refusal(narrow.post_job(name), 429)
        assert narrow.evaluate(name, [{"bundle": "batches"}]).status_code == 429
        narrow.http.delete(second)
        third = narrow.job(name)
        assert len(workers(narrow)) == 1
    assert states(narrow.result(first)) == states(narrow.result(third)) == FIVE_RESULTS
    assert narrow.status(second) == "cancelled"


def busy(worker):
    with suppress(psutil.Error):
        return worker.children()


@pytest.mark.parametrize("ending", ["cancelled", "verifier killed", "server killed"])
def test_no_helper_process_outlives_its_job(narrow, scratch, home, large, ending):
    for number in range(200):  # Far more work than the test waits for.
        (scratch / str(number)).mkdir()
        for file in (home / large).iterdir():
            (scratch / str(number) / file.name).hardlink_to(file)
    job = narrow.job(narrow.benchmark([scratch]))
    [worker] = wait_for(lambda: list(filter(busy, workers(narrow))), "the job to use several processes")
    helpers = worker.children()
    if ending == "cancelled":
        narrow.http.delete(job)
    elif ending == "verifier killed":
        worker.kill()
    else:
        narrow.kill()
        narrow.start()
    for process in [worker, *helpers]:
        gone(process)
    assert narrow.result(job).status_code == 409


def test_what_survives_kill_9(narrow, gate, large):
    name = narrow.benchmark(["batches", large])
    finished = narrow.job(name)
    before = narrow.result(finished).raise_for_status().content
    with gate:
        running = narrow.job(name)
        [worker] = gate.holding(narrow)
        waiting = narrow.job(name)
        narrow.kill()
    gone(worker)
    narrow.start()
    assert narrow.result(finished).content == before
    assert [narrow.status(running), narrow.status(waiting)] == ["failed", "failed"]
    assert "stopped" in refusal(narrow.result(running), 409)
    assert narrow.result(narrow.job(name)).content == before


def test_a_stopping_server_fails_its_jobs_and_leaves_no_process(narrow, gate):
    with gate:
        job = narrow.job(narrow.benchmark(["batches"]))
        gate.holding(narrow)
        children = psutil.Process(narrow.process.pid).children()
        narrow.stop()
        assert not any(child.is_running() for child in children)
    assert stored(narrow, "csoai_jobs WHERE status IN ('scheduled', 'in_progress')") == 0
    assert narrow.start().status(job) == "failed"


def test_jobs_time_out_and_expire(home, gate):
    with Server(home, gate.path, shipped_config(job_timeout_seconds=6, job_ttl_seconds=6)) as server:
        name = server.benchmark(["batches"])
        finished = server.job(name)
        assert states(server.result(finished)) == FIVE_RESULTS
        with gate:
            assert "job_timeout_seconds" in refusal(server.result(server.job(name)), 409)
        wait_for(lambda: stored(server, "csoai_jobs") == stored(server, "csoai_job_pieces") == 0, "the jobs to expire")
        assert "expired" in refusal(server.result(finished), 404)


def test_a_slow_reader_loses_nothing_when_python_is_unbuffered(home, large, monkeypatch):
    """The image sets PYTHONUNBUFFERED, and an unbuffered write stops short when the child's timer interrupts it."""
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    pieces = []

    def keep(piece):
        time.sleep(0 if pieces else 1.5)
        pieces.append(piece)

    with closing(Worker()) as worker:
        worker.run(Task([str(DID_JSON)], [str(home)], 1, [[str(home / large)]], None), keep)
    assert len(json.loads(b"[" + b"".join(pieces) + b"]")) == 8000
