"""Two servers on one PostgreSQL: either answers for any benchmark and any job. They run the config in the docs."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
import yaml

from csoai_extras.llamastack.inputs import MAX_ID
from csoai_extras.llamastack.jobs import LEASE_SECONDS
from tests.cluster.programs import LOOPBACK
from tests.llamastack.gate import Gate, gone
from tests.llamastack.support import BENCHMARKS, Server, refusal, states, wait_for
from tests.support.docs import blocks
from tests.support.evidence import DID_JSON, FIVE_RESULTS, FIXTURES, bulk_events, forge_batch


@pytest.fixture(scope="module")
def pair(postgres, tmp_path_factory):
    home = tmp_path_factory.mktemp("served")
    shutil.copytree(FIXTURES / "batches", home / "batches")
    forge_batch(home / "large", bulk_events(8000))
    database, gate = postgres.database(), Gate(home / "did.json", DID_JSON)
    [text] = [text for _, options, text in blocks("docs/llamastack.md") if options.get("file") == "postgres.yaml"]
    config = yaml.safe_load(text)
    config["storage"]["backends"]["kv_default"] |= {"host": LOOPBACK, "port": postgres.port, "db": database}
    env = {"PGPASSWORD": postgres.password, "PGSSLROOTCERT": str(postgres.certificate), "CSOAI_BUNDLE_ROOT": str(home)}
    with Server(home, gate.path, config, env=env) as first, Server(home, gate.path, config, env=env) as second:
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


def test_a_repeated_request_joins_the_work_on_another_replica(pair):
    name, rows = pair.first.benchmark([]), [{"bundle": "batches"}]
    with ThreadPoolExecutor(2) as threads:
        with pair.gate:
            answers = [threads.submit(pair.first.evaluate, name, rows)]
            pair.gate.holding(pair.first)
            answers.append(threads.submit(pair.second.evaluate, name, rows))
            wait_for(lambda: pair.query("SELECT waiting FROM csoai_job_requests") == [(2,)], "the second to join")
        assert [states(answer.result()) for answer in answers] == [FIVE_RESULTS] * 2
    assert pair.query(f"SELECT id FROM csoai_jobs WHERE benchmark = '{name}'") == []


def test_the_longest_id_fits_the_databases_index(pair):
    chance = random.Random(0)  # The index compresses what it holds, so a repeated character would prove nothing.
    name = "".join(chr(chance.randrange(0x20000, 0x2A000)) for _ in range(MAX_ID))
    pair.first.register(name, {"bundles": ["batches"]}).raise_for_status()
    assert states(pair.second.result(pair.first.job(name))) == FIVE_RESULTS
    assert "benchmark_id" in refusal(pair.first.register(name * 16, {"bundles": ["batches"]}), 400)


def test_a_database_that_does_not_answer_is_not_waited_for(pair, postgres):
    database = psutil.Process(postgres.process.pid)
    processes = [database, *database.children()]
    try:
        for process in processes:
            process.suspend()
        assert pair.first.http.get("/v1/health").status_code == 503
    finally:
        for process in processes:
            process.resume()
    wait_for(lambda: pair.first.http.get("/v1/health").is_success, "the server to be ready again")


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


def test_both_are_unready_while_the_database_is_down_and_then_carry_on(pair, postgres):
    name = pair.first.benchmark(["batches"])
    job = pair.first.job(name)
    assert pair.first.result(job).is_success
    postgres.stop()
    try:
        for server in (pair.first, pair.second):
            assert "database" in refusal(server.http.get("/v1/health"), 503)
            assert "database" in refusal(server.http.get(job), 503)
            assert server.http.get("/v1/version").is_success, "the liveness probe would restart the pod"
    finally:
        postgres.start()
    assert pair.first.http.get("/v1/health").is_success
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
