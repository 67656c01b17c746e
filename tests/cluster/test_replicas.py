"""Two servers on one PostgreSQL: either answers for any benchmark and any job."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from csoai_extras.llamastack.jobs import LEASE_SECONDS
from tests.cluster.programs import LOOPBACK
from tests.llamastack.gate import Gate, gone
from tests.llamastack.support import BENCHMARKS, Server, refusal, shipped_config, states, wait_for
from tests.support.evidence import DID_JSON, FIVE_RESULTS, FIXTURES, bulk_events, forge_batch


@pytest.fixture(scope="module")
def pair(postgres, tmp_path_factory):
    home = tmp_path_factory.mktemp("served")
    shutil.copytree(FIXTURES / "batches", home / "batches")
    forge_batch(home / "large", bulk_events(8000))
    database, config, gate = postgres.database(), shipped_config(), Gate(home / "did.json", DID_JSON)
    backend = {"type": "kv_postgres", "host": LOOPBACK, "port": postgres.port, "db": database, "user": postgres.user}
    config["storage"]["backends"]["kv_default"] = backend | {"password": postgres.password}
    with Server(home, gate.path, config) as first, Server(home, gate.path, config) as second:
        yield SimpleNamespace(first=first, second=second, gate=gate, query=lambda sql: postgres.query(database, sql))


def test_each_step_of_a_job_may_go_to_another_replica(pair):
    job = pair.second.job(pair.first.benchmark(["batches", "large"]))
    result = pair.first.result(job)
    assert states(result)[:5] == FIVE_RESULTS
    assert len(states(result)) == 8005
    assert pair.second.result(job).content == result.content
    assert pair.first.status(job) == "completed"


def test_a_replica_answers_for_a_job_of_a_benchmark_it_has_never_seen(pair):
    assert states(pair.second.result(pair.first.job(pair.first.benchmark(["batches"])))) == FIVE_RESULTS


def test_a_replaced_benchmark_is_replaced_everywhere(pair):
    name = pair.first.benchmark(["batches/2-tampered"])
    assert states(pair.second.result(pair.second.job(name))) == ["INVALID"]
    pair.first.http.delete(f"{BENCHMARKS}/{name}").raise_for_status()
    assert name not in pair.second.http.get(BENCHMARKS).text
    pair.first.register(name, {"bundles": ["batches/3-unknown-key"]}).raise_for_status()
    assert states(pair.second.result(pair.second.job(name))) == ["UNVERIFIABLE_KEY"]


def test_a_replica_waits_for_a_job_that_outlasts_the_lease_on_another(pair):
    with ThreadPoolExecutor(1) as threads:
        with pair.gate:
            job = pair.first.job(pair.first.benchmark(["batches"]))
            pair.gate.holding(pair.first)
            result = threads.submit(pair.second.result, job)
            touched = "SELECT touched FROM csoai_jobs WHERE status = 'in_progress'"
            [[began]] = pair.query(touched)
            wait_for(lambda: pair.query(touched)[0][0] > began + LEASE_SECONDS, "the lease to be renewed")
            assert pair.second.status(job) == "in_progress"
        assert states(result.result()) == FIVE_RESULTS


def test_cancel_stops_a_job_on_another_replica(pair):
    with pair.gate:
        job = pair.first.job(pair.first.benchmark(["batches"]))
        [worker] = pair.gate.holding(pair.first)
        pair.second.http.delete(job).raise_for_status()
        gone(worker)
    assert pair.first.status(job) == pair.second.status(job) == "cancelled"


def test_a_silent_replicas_job_fails_and_stays_failed_when_it_wakes(pair):
    """A frozen process stands for a lost node: nothing but its silence shows that it is gone."""
    process = psutil.Process(pair.first.process.pid)
    try:
        with pair.gate:
            job = pair.first.job(pair.first.benchmark(["batches"]))
            pair.gate.holding(pair.first)
            process.suspend()
        assert "stopped" in refusal(pair.second.result(job), 409)
    finally:
        process.resume()
    assert pair.first.result(job).status_code == 409
    assert pair.first.status(job) == pair.second.status(job) == "failed"


def test_both_carry_on_after_the_database_restarts(pair, postgres):
    name = pair.first.benchmark(["batches"])
    job = pair.first.job(name)
    assert pair.first.result(job).is_success
    postgres.stop()
    assert pair.first.http.get(job, headers={"connection": "close"}).is_server_error
    postgres.start()
    assert states(pair.first.result(job)) == states(pair.second.result(pair.second.job(name))) == FIVE_RESULTS


def test_a_killed_replicas_finished_jobs_remain(pair):
    name = pair.first.benchmark(["batches"])
    finished = pair.first.job(name)
    assert pair.first.result(finished).is_success
    with pair.gate:
        running = pair.first.job(name)
        pair.gate.holding(pair.first)
        pair.first.kill()
    try:
        assert states(pair.second.result(finished)) == FIVE_RESULTS
        assert pair.second.result(running).status_code == 409
    finally:
        pair.first.start()
