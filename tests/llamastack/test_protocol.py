"""What a client sees of the shipped server."""

import json
import os
import shutil
import socket
import subprocess
import sys
from urllib.parse import quote

import psutil
import pytest
from llama_stack_client import LlamaStackClient, NotFoundError

from tests.llamastack.support import BENCHMARK_CONFIG, BENCHMARKS, DEADLINE, refusal, scores, states
from tests.support.evidence import DID_JSON, FIVE_RESULTS, FIXTURES, event, forge_batch

VALID, TAMPERED, UNKNOWN_KEY = BATCHES = ["batches/1-valid", "batches/2-tampered", "batches/3-unknown-key"]
THREE_STATES = FIVE_RESULTS[:3]


def words(rows):
    return [row["state"] for row in rows]


def command_rows(home, *paths):
    command = [sys.executable, "-m", "csoai_min", "verify", "--json", "--did", DID_JSON, *paths]
    return list(map(json.loads, subprocess.run(command, cwd=home, capture_output=True).stdout.splitlines()))


def test_the_fixture_job_over_plain_http(server, home):
    body = server.result(server.job(server.benchmark(BATCHES))).json()
    rows = command_rows(home, *BATCHES)
    assert words(rows) == FIVE_RESULTS
    counts = {
        "state_counts": dict.fromkeys(FIVE_RESULTS, 1),
        "verification_counts": {"VALID": 1, "INVALID": 1, "UNVERIFIABLE_KEY": 1},
    }
    assert body == {"generations": rows, "scores": {"csoai::state": {"score_rows": rows, "aggregated_results": counts}}}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_fixture_job_through_llama_stack_client(server, large):
    with LlamaStackClient(base_url=server.url, max_retries=0, timeout=180) as client:
        api = client.alpha
        for name, bundles in (("client", BATCHES), ("client-large", [large])):
            api.benchmarks.register(
                benchmark_id=name, dataset_id=name, scoring_functions=["csoai::state"], metadata={"bundles": bundles}
            )
        job = api.eval.run_eval("client", benchmark_config=BENCHMARK_CONFIG).job_id
        assert (
            words(api.eval.jobs.retrieve(job, benchmark_id="client").scores["csoai::state"].score_rows) == FIVE_RESULTS
        )
        api.eval.jobs.cancel(job, benchmark_id="client")
        assert api.eval.jobs.status(job, benchmark_id="client").status == "completed"
        with pytest.raises(NotFoundError):
            api.eval.jobs.status(job, benchmark_id="client-large")

        job = api.eval.run_eval("client-large", benchmark_config=BENCHMARK_CONFIG).job_id
        assert len(api.eval.jobs.retrieve(job, benchmark_id="client-large").generations) == 8000

        answer = api.eval.evaluate_rows(
            "client", input_rows=[{"bundle": TAMPERED}], scoring_functions=["x"], benchmark_config=BENCHMARK_CONFIG
        )
        assert words(answer.generations) == ["INVALID"]


def test_a_result_of_many_pieces_is_the_commands(server, home, large):
    response = server.result(server.job(server.benchmark([TAMPERED, large])))
    assert scores(response)["score_rows"] == response.json()["generations"] == command_rows(home, TAMPERED, large)
    assert sum(scores(response)["aggregated_results"]["state_counts"].values()) == 8001


def test_the_server_listens_on_loopback_only(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN] == ["127.0.0.1"]


def test_a_tree_is_searched_and_a_folder_counts_once(server, home, scratch):
    (scratch / "alias").symlink_to(home / VALID)
    assert words(server.rows([VALID, f"./{VALID}/", home / VALID, scratch / "alias", "batches"])) == FIVE_RESULTS


def test_what_cannot_be_read_is_a_row_and_the_job_goes_on(server, home, scratch):
    (scratch / "empty").mkdir()
    for name in ("garbled", "partial", "piped"):
        shutil.copytree(home / VALID, scratch / name)
    (scratch / "garbled/batch.signed.json").write_bytes(b"[\xff")
    (scratch / "partial/events.jsonl").unlink()
    (scratch / "piped/events.jsonl").unlink()
    os.mkfifo(scratch / "piped/events.jsonl")
    rows = server.rows(["missing", *(scratch / name for name in ("empty", "garbled", "partial", "piped")), VALID])
    assert words(rows) == ["UNCHECKABLE", "UNCHECKABLE", "INVALID", "UNCHECKABLE", "UNCHECKABLE", *THREE_STATES]
    assert "missing" in rows[0]["reason"]


def test_nothing_to_show_is_not_counted_as_a_state(server, scratch):
    result = scores(server.result(server.job(server.benchmark([forge_batch(scratch / "none")]))))
    assert words(result["score_rows"]) == [None]
    assert result["aggregated_results"] == {"state_counts": {}, "verification_counts": {"VALID": 1}}


def test_a_job_over_no_evidence_is_refused(server):
    name = server.benchmark([])
    assert "would verify nothing" in refusal(server.post_job(name), 400)
    assert "input_rows[1].bundles is empty" in refusal(server.evaluate(name, [{"bundle": VALID}, {"bundles": []}]), 400)
    assert server.evaluate(name, []).status_code == 400


@pytest.mark.parametrize("name", ["", "x" * 256, "x" * 4000, "team/nightly", "/", ".", "..", "a\0b", "a\nb"])
def test_an_id_that_could_never_run_is_refused(server, name):
    before = server.http.get(BENCHMARKS).json()
    assert "benchmark_id" in refusal(server.register(name, {"bundles": [VALID]}), 400)
    assert server.http.get(BENCHMARKS).json() == before


@pytest.mark.parametrize("name", ["x" * 255, "nightly run", "夜間", "a?b#c%2Fd", "csoai::v1.2", "a\\b", "..."])
def test_an_id_that_is_accepted_can_run(server, name):
    server.register(name, {"bundles": [VALID]}).raise_for_status()
    assert states(server.result(server.job(quote(name, safe="")))) == THREE_STATES


def test_a_correction_in_another_batch_is_linked(server, scratch):
    old = event()
    new = event(state="DIVERGENT", supersedes={"event_id": old["event_id"], "sha256": "0" * 64})
    rows = server.rows([forge_batch(scratch / "old", [old]), forge_batch(scratch / "new", [new])])
    assert [row.get("superseded_by") for row in rows] == [new["event_id"], None]


def test_odd_text_numbers_and_file_names_arrive_unchanged(server, home, scratch):
    subject = {"kind": "x", "locator": '東京 🙂 \u2028 \0 "],' + "é" * 700_000}
    forge_batch(scratch / os.fsdecode(b"latin-\xe9"), [event(subject=subject, value=10**30), event(value=1e-7)])
    rows = server.rows([scratch])
    assert rows == command_rows(home, scratch)
    assert [(row["subject"][:2], row["value"]) for row in rows] == [("東京", 10**30), ("ht", 1e-7)]


@pytest.mark.parametrize(
    "metadata",
    [None, {}, {"bundle": [VALID]}]
    + [{"bundles": bad} for bad in (None, VALID, 7, {"a": 1}, [7], [None], [[VALID]], [""], ["a\0b"], ["x" * 5000])],
)
def test_unusable_bundles_is_a_400_that_names_it(server, metadata):
    assert "metadata.bundles" in refusal(server.register("unusable", metadata), 400)
    assert "unusable" not in server.http.get(BENCHMARKS).text


def test_a_refusal_leaves_the_connection_open(server):
    name = server.benchmark([VALID])
    refused = [server.register("unusable", {}), server.register(name, {"bundles": []}), server.post_job("unknown")]
    assert [response.status_code for response in refused] == [400] * 3
    assert len({response.extensions["network_stream"] for response in [*refused, server.post_job(name)]}) == 1


def test_a_refused_registration_changes_nothing(server):
    name = server.benchmark([VALID])
    assert server.register(name, {"bundles": [VALID]}).is_success
    assert server.register(name, {"bundles": [TAMPERED]}).status_code == 400
    assert states(server.result(server.job(name))) == THREE_STATES


def test_an_unknown_job_and_a_job_of_another_benchmark_are_404(server):
    name, other = server.benchmark([VALID]), server.benchmark([VALID])
    job = server.job(name)
    for path in [job.replace(name, other)] + [f"{BENCHMARKS}/{name}/jobs/{bad}" for bad in ("0" * 32, "x", "%00")]:
        for response in (server.http.get(path), server.result(path), server.http.delete(path)):
            assert "has no job" in refusal(response, 404)
    assert states(server.result(job)) == THREE_STATES


def test_a_benchmark_that_takes_an_old_id_does_not_get_its_jobs(server):
    name = server.benchmark([VALID])
    job = server.job(name)
    assert server.http.delete(f"{BENCHMARKS}/{name}").is_success
    assert server.register(name, {"bundles": [TAMPERED]}).is_success
    assert server.result(job).status_code == 404
    assert states(server.result(server.job(name))) == ["INVALID"]


class TestRequestSize:
    LIMIT = 8 << 20

    def post(self, server, path, content):
        return server.http.post(path, content=content, headers={"content-type": "application/json"})

    def test_a_request_at_the_limit_is_read_and_one_byte_more_is_not(self, server):
        path = f"{BENCHMARKS}/{server.benchmark([VALID])}/jobs"
        body = json.dumps({"benchmark_config": BENCHMARK_CONFIG}).encode().ljust(self.LIMIT)
        assert self.post(server, path, body).is_success
        assert "max_request_bytes (8,388,608)" in refusal(self.post(server, path, body + b" "), 413)

    @pytest.mark.parametrize("path", [BENCHMARKS, f"{BENCHMARKS}/any/evaluations", "/v1/prompts"])
    def test_a_request_that_declares_no_length_is_refused_unparsed(self, server, path):
        chunks = (b"not JSON" * 8192 for _ in range(200))
        assert "max_request_bytes" in refusal(self.post(server, path, chunks), 413)

    def test_a_declared_length_is_refused_before_the_body_is_sent(self, server):
        with socket.create_connection(("127.0.0.1", server.port), DEADLINE) as connection:
            connection.sendall(f"POST {BENCHMARKS} HTTP/1.1\r\nhost: x\r\ncontent-length: {1 << 30}\r\n\r\n".encode())
            assert connection.recv(100).startswith(b"HTTP/1.1 413")


class TestConfinement:
    def test_a_path_outside_is_refused_alike_whether_or_not_it_exists(self, server, home, scratch, tmp_path):
        outside = forge_batch(tmp_path / "secret", [event()])
        (scratch / "link").symlink_to(outside)
        name = server.benchmark([])
        paths = [outside, tmp_path / "absent", os.path.relpath(outside, home), scratch / "link", f"{home}-sibling"]
        for path in map(str, paths):
            assert "bundle_roots" in refusal(server.register("outside", {"bundles": [VALID, path]}), 400)
            assert "bundle_roots" in refusal(server.evaluate(name, [{"bundle": path}]), 400)

    @pytest.mark.parametrize("linked", ["folder", "subfolder", "batch.json", "batch.signed.json", "events.jsonl"])
    def test_a_link_made_after_registration_is_not_followed_out(self, server, scratch, tmp_path, linked):
        outside, listed = forge_batch(tmp_path / "secret", [event()]), scratch / "listed"
        name = server.benchmark([listed])
        if linked == "folder":
            listed.symlink_to(outside)
        elif linked == "subfolder":
            listed.mkdir()
            (listed / "sub").symlink_to(outside)
        else:
            shutil.copytree(outside, listed)
            (listed / linked).unlink()
            (listed / linked).symlink_to(outside / linked)
        [row] = scores(server.result(server.job(name)))["score_rows"]
        assert row["state"] == "UNCHECKABLE"
        assert "outside" in row["reason"]


class TestEvaluateRows:
    def test_it_evaluates_its_rows_and_not_the_benchmarks(self, server, large):
        name = server.benchmark([UNKNOWN_KEY])
        rows = [{"bundle": TAMPERED, "note": "other members are ignored"}, {"bundles": [VALID, "missing"]}]
        assert states(server.evaluate(name, rows)) == ["INVALID", *THREE_STATES, "UNCHECKABLE"]
        assert len(states(server.evaluate(name, [{"bundle": large}]))) == 8000

    @pytest.mark.parametrize(
        "form", [json.loads, lambda text: {"bundle": text}, lambda text: {"bundle": json.loads(text)}]
    )
    def test_a_row_may_carry_a_bundle(self, server, form):
        items = json.loads((FIXTURES / "dataset.json").read_bytes())
        rows = [form(item["generated_answer"]) for item in items] + [form('{"batch": ' + "[" * 600 + "]" * 600 + "}")]
        result = scores(server.evaluate(server.benchmark([]), rows))["score_rows"]
        assert words(result) == [*FIVE_RESULTS, "UNCHECKABLE"]
        assert [row["bundle"] for row in result] == [f"input_rows[{number}]" for number in range(6)]

    @pytest.mark.parametrize(
        "row", [{}, {"bundle": None}, {"bundles": VALID}, {"bundle": VALID, "bundles": [TAMPERED]}]
    )
    def test_an_unusable_row_is_a_400_that_names_it(self, server, row):
        assert "input_rows[1]" in refusal(server.evaluate(server.benchmark([]), [{"bundle": VALID}, row]), 400)
