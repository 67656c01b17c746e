"""The real `nat eval`, from config to exit status."""

import csv
import json
import re
import shutil
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from csoai_extras.cli import main
from csoai_extras.signing.keys import generate_key
from tests.nat.support import fixture_answers, nat_eval, rows_of, run_nat, write_config
from tests.support.docs import run_page
from tests.support.evidence import DID_JSON, FIVE_RESULTS, FIXTURES, ROOT, bundle_of, event, forge_files

FIVE = fixture_answers()
GOOD = {name: FIVE[name] for name in ("CONSISTENT", "UNMEASURED")}


def failures(run):
    """What the release check printed. It must have failed the command, and without a traceback of its own."""
    assert run.returncode == 1, run.log
    _, found, lines = run.log.partition("Error: the release check failed\n")
    assert found, run.log
    assert "Traceback" not in lines
    return [line.strip() for line in lines.splitlines()]


def test_our_five_items(tmp_path):
    run = nat_eval(tmp_path, FIXTURES / "dataset.json")
    assert run.returncode == 0, run.log
    assert run.states == FIVE_RESULTS
    assert run.output["average_score"] is None
    assert [item["score"] for item in run.output["eval_output_items"]] == [None] * 5
    assert run.output["state_counts"] == dict.fromkeys(FIVE_RESULTS, 1)
    assert run.output["verification_counts"] == {"VALID": 3, "INVALID": 1, "UNVERIFIABLE_KEY": 1}
    assert ", ".join(f"1 {word}" for word in FIVE_RESULTS) in run.log
    assert "Evaluating evidence: 100%" in run.log
    divergent = run.reasoning["divergent"]
    assert divergent["signer"] == "did:web:fixtures.invalid#test-key"
    assert divergent["subject"] == "https://payments.example.org/mcp"
    assert divergent["otel"]["gen_ai.evaluation.score.label"] == "DIVERGENT"
    assert "gen_ai.evaluation.score.value" not in run.reasoning["unmeasured"]["otel"]


def test_a_config_and_dataset_written_for_nat_csoai_evidence(tmp_path, public):
    folder = public / "csoai" / "nat-fixtures"
    run = nat_eval(tmp_path, folder / "dataset.json", did_json=folder / "test-did.json")
    assert run.returncode == 0, run.log
    expected = {row["id"]: row["answer"] for row in json.loads((folder / "dataset.json").read_bytes())}
    assert {name: row["state"] for name, row in run.reasoning.items()} == expected
    assert all({"verification", "state", "reason", "otel"} <= row.keys() for row in run.reasoning.values())


def test_jsonl_with_objects_and_several_did_documents(tmp_path):
    key = generate_key("did:web:second.invalid", tmp_path / "key.json", tmp_path / "did.json")
    second = bundle_of(forge_files([cited := event(state="PARTIAL")], key=key), cited["event_id"])
    rows = rows_of({1: json.loads(FIVE["DIVERGENT"]), 2: second, 3: None, 4: "No idea."})
    (tmp_path / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run = nat_eval(tmp_path, tmp_path / "data.jsonl", did_json=[DID_JSON, "did.json"])
    assert run.states == ["DIVERGENT", "PARTIAL", "UNCHECKABLE", "UNCHECKABLE"]
    assert "no answer" in run.reasoning[3]["reason"]
    assert "prose" in run.reasoning[4]["reason"]


def test_csv_as_a_spreadsheet_saves_it(tmp_path):
    rows = rows_of(FIVE | {"fenced": f"```json\r\n{FIVE['DIVERGENT']}\r\n```", "empty": ""})
    with open(tmp_path / "data.csv", "w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows), ["", "", ""]])
    run = nat_eval(tmp_path, tmp_path / "data.csv", gate=True)
    assert run.states == [*FIVE_RESULTS, "DIVERGENT", "UNCHECKABLE"]
    assert [line.split(":")[0] for line in failures(run)] == [
        "item INVALID is INVALID",
        "item UNVERIFIABLE_KEY is UNVERIFIABLE_KEY",
        "item empty is UNCHECKABLE",
    ]
    assert run.output["release_check"] == run.output["gate"] == {"passed": False, "failures": failures(run)}


@pytest.mark.parametrize(("name", "options"), [("d.csv", []), ("d.jsonl", ["--by-folder"])])
def test_a_dataset_made_by_the_command(tmp_path, name, options):
    assert main(["dataset", str(FIXTURES / "batches"), "--out", str(tmp_path / name), *options]) == 0
    run = nat_eval(tmp_path, tmp_path / name, roots=[FIXTURES] if options else None)
    assert run.states == FIVE_RESULTS[:3] + ["INVALID"] * 3 + ["UNVERIFIABLE_KEY"] * 3


def test_a_real_workflows_answers_and_their_replay(tmp_path):
    questions = {
        "text": f"say {FIVE['CONSISTENT']}",
        "object": f"object {FIVE['DIVERGENT']}",
        "fenced": f"say Here it is:\n```json\n{FIVE['UNMEASURED']}\n```",
        "cut": f"say {FIVE['CONSISTENT'][:900]}",
        "prose": "say I found nothing.",
        "silent": "say",
        "corrected": f"say ```json\n{FIVE['CONSISTENT']}\n```\nCorrection: {FIVE['INVALID']}",
    }
    rows = [{"id": name, "question": question} for name, question in questions.items()]
    run = nat_eval(tmp_path, rows, workflow="replay")
    assert run.states == [*FIVE_RESULTS[:4], *["UNCHECKABLE"] * 3]
    assert "prose" in run.reasoning["prose"]["reason"]
    assert "no answer" in run.reasoning["silent"]["reason"]
    assert nat_eval(tmp_path, tmp_path / "out" / "workflow_output.json").output == run.output


CRASHES = [
    {"id": "stale", "question": "crash", "generated_answer": FIVE["CONSISTENT"]},
    {"id": "blank", "question": "crash"},
]


def test_a_crashed_workflow_is_not_credited_with_the_datasets_answer(tmp_path):
    output = {"dir": tmp_path / "out", "custom_pre_eval_process_function": "replay_workflow.pad_answer"}
    rows = [{"id": "fine", "question": f"say {FIVE['UNMEASURED']}"}, *CRASHES]
    run = nat_eval(tmp_path, rows, workflow="replay", gate=True, general={"output": output, "max_concurrency": 1})
    assert run.states == ["UNMEASURED", "UNCHECKABLE", "UNCHECKABLE"]
    assert ["workflow crashed" in line for line in failures(run)] == [True, True]


def test_completed_entries_keep_their_answers_beside_a_crash(tmp_path):
    run = nat_eval(tmp_path, CRASHES, "--skip_completed_entries", workflow="replay")
    assert run.states == ["CONSISTENT", "UNCHECKABLE"]
    assert "workflow crashed" in run.reasoning["blank"]["reason"]


def test_a_remote_workflow(tmp_path):
    class Workflow(BaseHTTPRequestHandler):
        def do_POST(self):
            crash = b"crash" in self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(422 if crash else 200)
            self.end_headers()
            self.wfile.write(b"" if crash else f"data: {json.dumps({'value': FIVE['DIVERGENT']})}\n".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Workflow) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rows = [{"id": "fine", "question": "verify"}, CRASHES[0]]
        run = nat_eval(tmp_path, rows, "--endpoint", f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    assert run.states == ["DIVERGENT", "UNCHECKABLE"]
    assert "remote workflow" in run.reasoning["stale"]["reason"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"did_json": None}, "the option did_json is required"),
        ({"did_json": [DID_JSON, "absent.json"]}, "did_json: cannot use absent.json"),
        ({"did_json": "dataset.json"}, "did_json: cannot use dataset.json"),
        ({"fail_in": ["DIVERGENT"]}, "there is no option 'fail_in'"),
    ],
)
def test_a_bad_option_stops_the_run_before_it_touches_anything(tmp_path, options, message):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "earlier.json").touch()
    run = nat_eval(tmp_path, CRASHES, workflow="replay", general={"output": {"dir": tmp_path / "out"}}, **options)
    assert run.returncode == 2
    assert f"Error: csoai_evidence: {message}" in run.log
    assert "Traceback" not in run.log
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["earlier.json"]


def test_the_release_check_passes_a_good_run_and_never_on_its_stale_output(tmp_path):
    good = nat_eval(tmp_path, rows_of(GOOD), fail_on=["DIVERGENT"])
    assert (good.returncode, good.output["gate"]) == (0, {"passed": True, "failures": []})

    empty = nat_eval(tmp_path, [], gate=True)
    assert empty.output is None
    assert "nothing was evaluated" in failures(empty)[0]

    (tmp_path / "out" / "workflow_output.json").unlink()
    (tmp_path / "out" / "workflow_output.json").mkdir()  # NAT logs the error, and writes no more files.
    assert "wrote no output file" in failures(nat_eval(tmp_path, rows_of(GOOD), gate=True))[0]


def test_a_config_with_no_dataset_says_that_it_evaluated_nothing(tmp_path):
    evaluators = {"evidence": {"_type": "csoai_evidence", "did_json": str(DID_JSON)}}
    (tmp_path / "eval.yml").write_text(json.dumps({"eval": {"evaluators": evaluators}}))
    run = run_nat(tmp_path, "eval", "--config_file", "eval.yml", "--skip_workflow")
    assert run.returncode == 0 and "Warning: nothing was evaluated: there is no dataset" in run.log


def test_the_release_check_counts_the_rows_of_the_dataset_that_was_used(tmp_path):
    (tmp_path / "other.json").write_text(json.dumps(rows_of(GOOD) + rows_of({"CONSISTENT": FIVE["INVALID"]})))
    run = nat_eval(tmp_path, rows_of(GOOD), "--dataset", "other.json", gate=True)
    assert run.states == list(GOOD)
    assert failures(run) == ["NAT dropped row 3 (CONSISTENT) of the dataset: its id repeats an earlier row's"]


def test_the_release_check_counts_the_rows_of_a_custom_dataset(tmp_path):
    (tmp_path / "pairs.json").write_text(json.dumps([["a", FIVE["CONSISTENT"]], ["a", FIVE["INVALID"]]]))
    options = {"_type": "custom", "function": "replay_workflow.load_pairs"}
    [line] = failures(nat_eval(tmp_path, tmp_path / "pairs.json", dataset_options=options, gate=True))
    assert "dropped row 2 (a)" in line


def test_the_release_check_passes_repetitions_written_to_a_job_folder(tmp_path):
    output = {"dir": tmp_path / "out", "job_management": {"append_job_id_to_output_dir": True}}
    rows = [{"id": "a", "question": f"say {FIVE['CONSISTENT']}"}]
    run = nat_eval(tmp_path, rows, "--reps", "2", workflow="replay", general={"output": output}, gate=True)
    assert run.returncode == 0, run.log
    assert "2 CONSISTENT" in run.log


def test_an_override_turns_the_release_check_off(tmp_path):
    run = nat_eval(tmp_path, rows_of(FIVE), "--override", "eval.evaluators.evidence.gate", "false", gate=True)
    assert (run.returncode, run.output["gate"]) == (0, None)


def earlier_pass(folder):
    folder.mkdir()
    for name in ("evidence_output.json", "other_output.json"):
        (folder / name).write_text(json.dumps({"gate": {"passed": True}}))


def test_a_killed_run_leaves_no_earlier_output(tmp_path):
    """It is killed while NAT reads the dataset, which is before any evaluator is built."""
    earlier_pass(tmp_path / "moved")
    options = {"_type": "custom", "function": "replay_workflow.die"}
    override = "--override", "eval.general.output_dir", "moved"
    run = nat_eval(tmp_path, rows_of(GOOD), *override, dataset_options=options)
    assert run.returncode == -signal.SIGKILL
    assert [path.name for path in (tmp_path / "moved").iterdir()] == ["other_output.json"]


def test_the_release_check_does_not_hide_nats_own_error(tmp_path):
    earlier_pass(tmp_path / "out")
    run = nat_eval(tmp_path, tmp_path / "absent.json", gate=True)
    assert (run.returncode, run.output) == (1, None)
    assert "absent.json does not exist" in run.log
    assert "release check failed" not in run.log


def test_a_workflow_that_exits_with_status_0_does_not_pass_the_release_check(tmp_path):
    run = nat_eval(tmp_path, [{"id": "a", "question": "exit"}], workflow="replay", gate=True)
    assert run.returncode == 1
    assert "the evaluator did not finish" in run.log


def test_other_commands_need_neither_the_did_document_nor_a_run(tmp_path):
    config = write_config(tmp_path, [], workflow="replay", did_json="absent.json", gate=True)
    run = run_nat(tmp_path, "run", "--config_file", config, "--input", "say hello there")
    assert run.returncode == 0, run.log
    assert "hello there" in run.log


def test_the_docs_page(tmp_path):
    run_page("docs/nat.md", tmp_path)


def test_the_example_config(tmp_path):
    shutil.copytree(FIXTURES, tmp_path / "fixtures")
    run = run_nat(tmp_path, "eval", "--config_file", ROOT / "examples" / "nat" / "eval.yml", "--skip_workflow")
    assert [re.search(r" is (\w+)", line)[1] for line in failures(run)] == ["INVALID", "UNVERIFIABLE_KEY", "DIVERGENT"]
