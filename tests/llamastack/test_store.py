"""The stored format, and the rules that servers on one database rely on."""

import shutil
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llama_stack.core.storage.datatypes import StorageConfig

from csoai_extras.llamastack.database import open_database, sqlite
from csoai_extras.llamastack.store import CANCELLED, COMPLETED, FAILED, JobStore, StoreError
from csoai_min import InputError
from tests.llamastack.support import BENCHMARKS, Server, refusal, scores, shipped_config, states
from tests.support.evidence import DID_JSON, FIVE_RESULTS, FIXTURES

SAMPLE = Path(__file__).with_name("stored") / "jobs-format-1.sql"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(JobStore(sqlite(tmp_path_factory.mktemp("store") / "jobs.db"))) as opened:
        yield opened


def new_job(store, *pieces):
    store.add(job := uuid.uuid4().hex, "b", "owner")
    for number, piece in enumerate(pieces):
        store.add_piece(job, number, piece)
    return job


def test_a_server_opens_format_1_and_leaves_a_later_one_alone(tmp_path):
    server = Server(tmp_path, DID_JSON, shipped_config(job_ttl_seconds=1e10))
    path, job = server.home / "kvstore-csoai-jobs.db", f"{BENCHMARKS}/sample/jobs/{{}}".format
    with closing(sqlite3.connect(path)) as database:
        database.executescript(SAMPLE.read_text(encoding="utf-8"))
        database.executescript(
            f"INSERT INTO csoai_jobs VALUES ('{'e' * 32}', 2, 'sample', 'in_progress', '', 0, 'not JSON');"
            f"INSERT INTO csoai_jobs VALUES ('{'f' * 32}', 2, 'sample', 'failed', '', 0, 'not JSON')"
        )
    with server:
        server.register("sample", {"bundles": []}).raise_for_status()
        result = scores(server.result(job("a" * 32)))
        assert [row["state"] for row in result["score_rows"]] == FIVE_RESULTS
        assert result["aggregated_results"]["state_counts"] == dict.fromkeys(FIVE_RESULTS, 1)
        assert [server.status(job(letter * 32)) for letter in "abcd"] == ["completed", "failed", "cancelled", "failed"]
        assert "lack of memory" in refusal(server.result(job("b" * 32)), 409)

        with closing(JobStore(sqlite(path))) as opened:
            opened.sweep(0)
            assert not opened.end("e" * 32, FAILED)
        assert server.result(job("a" * 32)).status_code == 404
        for letter in "ef":
            assert "format 2" in refusal(server.result(job(letter * 32)), 500)


def test_a_server_opens_stored_benchmarks_and_knows_which_were_declared(tmp_path):
    shutil.copytree(FIXTURES / "batches", tmp_path / "batches")
    kept = {"benchmark_id": "kept", "dataset_id": "kept", "provider_id": "csoai", "scoring_functions": []}
    declared = {"benchmarks": [kept | {"metadata": {"bundles": ["batches/2-tampered"]}}]}
    server = Server(tmp_path, DID_JSON, shipped_config() | {"registered_resources": declared})
    with closing(sqlite3.connect(server.home / "kvstore.db")) as database:
        database.executescript(SAMPLE.with_name("declared-benchmarks-v1.sql").read_text(encoding="utf-8"))
        assert "benchmark:removed" in str(database.execute("SELECT key FROM kvstore").fetchall())
    with server:
        assert {b["identifier"] for b in server.http.get(BENCHMARKS).json()["data"]} == {"kept", "posted"}
        assert states(server.result(server.job("kept"))) == ["INVALID"]
        posted = server.result(server.job("posted"))
        assert states(posted) == FIVE_RESULTS
        assert scores(posted)["aggregated_results"]["expectations"]["hold"] is False


def test_a_shared_job_lasts_until_its_last_request_is_answered(store):
    job = new_job(store, b"1")
    store.offer(job, "digest")
    assert store.offered("digest") == [job]
    assert store.join(job)
    store.end(job, COMPLETED, bytes=1)
    store.leave(job)
    assert list(store.pieces(store.get(job, "b"))) == [b"1"]
    store.leave(job)
    assert (store.get(job, "b"), store.offered("digest"), store.join(job)) == (None, [], False)


@settings(max_examples=40)
@given(st.lists(st.sampled_from(["start", "renew", COMPLETED, FAILED, CANCELLED]), min_size=1, max_size=6))
def test_the_first_ending_is_final(store, steps):
    job, ended = new_job(store), None
    for number, step in enumerate(steps):
        if step == "start":
            accepted = store.start(job)
        elif step == "renew":
            accepted = job in store.renew([job])
        else:
            accepted = store.end(job, step, number=number)
        assert accepted == (ended is None)
        if accepted and step not in ("start", "renew"):
            ended = (step, {"number": number})
        if ended:
            record = store.get(job, "b")
            assert (record.status, record.outcome) == ended


@settings(max_examples=40)
@given(st.lists(st.binary(min_size=1), max_size=4), st.integers(-1, 1))
def test_a_result_comes_back_whole_or_not_at_all(store, pieces, lost):
    job, whole = new_job(store, *pieces), b"".join(pieces)
    store.end(job, COMPLETED, bytes=len(whole) + lost)
    try:
        found = b"".join(store.pieces(store.get(job, "b")))
    except StoreError:
        assert lost
    else:
        assert found == whole[: len(whole) + lost]
        assert len(found) == len(whole) + lost


def test_a_sweep_takes_only_what_no_result_will_use(store):
    running, completed, cancelled = (new_job(store, b"1") for _ in range(3))
    store.end(completed, COMPLETED, bytes=1)
    store.end(cancelled, CANCELLED, bytes=1)
    store.sweep(3600)
    assert list(store.pieces(store.get(completed, "b"))) == [b"1"]
    with pytest.raises(StoreError):
        list(store.pieces(store.get(cancelled, "b")))
    store.sweep(-1)
    assert store.get(completed, "b") is None
    assert store.end(running, COMPLETED, bytes=1)
    assert list(store.pieces(store.get(running, "b"))) == [b"1"]


def test_where_jobs_are_kept(tmp_path):
    def url(benchmarks, conversations):
        return open_database(StorageConfig(backends={"kv_default": benchmarks, "sql_default": conversations})).url

    file = {"type": "sql_sqlite", "db_path": str(tmp_path / "sql.db")}
    postgres = url({"type": "kv_postgres", "user": "u", "password": "p@ss/", "db": "shared"}, file)
    assert (postgres.database, postgres.password) == ("shared", "p@ss/")
    assert url({"type": "kv_redis"}, file).database == str(tmp_path / "sql-csoai-jobs.db")
    with pytest.raises(InputError, match="SQLite file or a PostgreSQL"):
        url({"type": "kv_sqlite", "db_path": ":memory:"}, file | {"db_path": ":memory:"})
