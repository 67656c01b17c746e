"""The evaluator under NAT's Python API: its two lanes, the event loop and its options."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from datetime import datetime, timezone

import pytest
from nat.data_models.evaluate_runtime import EvaluationRunConfig
from nat.plugins.eval.runtime.evaluate import EvaluationRun
from nat.plugins.eval.utils.tqdm_position_registry import TqdmPositionRegistry
from pydantic import ValidationError

from csoai_extras.nat import verifying
from csoai_extras.nat.evaluator import Evaluator
from csoai_extras.nat.register import EvidenceConfig
from csoai_extras.roots import Roots
from csoai_min import load_keys
from tests.nat.support import (
    atif_sample,
    batch_bundles,
    eval_input,
    fixture_answers,
    in_atif_harness,
    rows_of,
    write_config,
)
from tests.support.evidence import DID_JSON, FIVE_RESULTS, FIXTURES, KEYS, bundle_of, event, forge_files

FIVE = fixture_answers()


def states(output):
    return [item.reasoning["state"] for item in output.eval_output_items]


def evaluate(evaluator, *answers):
    return states(asyncio.run(evaluator.evaluate(eval_input(answers))))


def test_the_atif_harness():
    output = in_atif_harness([atif_sample(name, answer) for name, answer in FIVE.items()])
    assert states(output) == [item.id for item in output.eval_output_items] == FIVE_RESULTS
    assert {output.average_score, *(item.score for item in output.eval_output_items)} == {None}


def test_an_atif_sample_with_no_output_is_answered_by_the_agents_last_step():
    bundle = FIVE["DIVERGENT"]
    samples = [
        atif_sample("text", steps=[("user", "Find it."), ("agent", bundle)]),
        atif_sample("parts", steps=[("agent", [{"type": "text", "text": f"```json\n{bundle}\n```"}])]),
        atif_sample("output first", FIVE["UNMEASURED"], [("agent", bundle)]),
        atif_sample("only the user spoke", steps=[("user", bundle)]),
        atif_sample("no steps"),
    ]
    assert states(in_atif_harness(samples)) == ["DIVERGENT", "DIVERGENT", "UNMEASURED", "UNCHECKABLE", "UNCHECKABLE"]


def test_valid_does_not_outlive_the_key(tmp_path, monkeypatch):
    document = json.loads(DID_JSON.read_bytes())
    document["verificationMethod"][0]["expires"] = "2100-01-01T00:00:00Z"
    (tmp_path / "did.json").write_text(json.dumps(document))
    evaluator = Evaluator(load_keys(tmp_path / "did.json"), Roots([]))
    assert evaluate(evaluator, FIVE["CONSISTENT"]) == ["CONSISTENT"]
    monkeypatch.setattr(time, "time", lambda: 4102444800.0)
    assert evaluate(evaluator, FIVE["CONSISTENT"]) == ["UNVERIFIABLE_KEY"]


def test_valid_does_not_outlive_an_edit_that_keeps_size_and_time(tmp_path):
    folder = shutil.copytree(FIXTURES / "batches" / "1-valid", tmp_path / "batch")
    answer = {"folder": str(folder), "event_id": json.loads(FIVE["CONSISTENT"])["event_id"]}
    evaluator, file = Evaluator(KEYS, Roots([tmp_path])), folder / "events.jsonl"
    assert evaluate(evaluator, answer) == ["CONSISTENT"]
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(b"payments", b"pavments"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert evaluate(evaluator, answer) == ["INVALID"]


def test_the_loop_runs_during_verification_and_can_cancel_it(monkeypatch):
    started, resumed, calls, real = threading.Event(), threading.Event(), [], verifying.verify_bytes

    def verify_bytes(*arguments):
        started.set()
        calls.append(resumed.wait(30))  # Only the event loop can end this wait.
        return real(*arguments)

    async def cancel_midway():
        answers = [batch_bundles(1, seed=seed)[0] for seed in range(5)]
        task = asyncio.create_task(Evaluator(KEYS, Roots([])).evaluate(eval_input(answers)))
        await asyncio.to_thread(started.wait, 30)
        task.cancel()
        await asyncio.wait([task])
        resumed.set()

    monkeypatch.setattr(verifying, "verify_bytes", verify_bytes)
    monkeypatch.setattr(verifying, "_TASK", 1)
    asyncio.run(cancel_midway())
    assert calls == [True]
    assert TqdmPositionRegistry.claim() == 0
    TqdmPositionRegistry.release(0)


def run_by_api(folder, dataset, **config):
    run = EvaluationRun(EvaluationRunConfig(config_file=write_config(folder, dataset, **config), skip_workflow=True))
    [(_, output)] = asyncio.run(run.run_and_evaluate()).evaluation_results
    return output


ROW = {"id": "a", "question": "verify", "generated_answer": FIVE["CONSISTENT"]}
DROPS = {
    "none": ([ROW, ROW | {"id": "b"}], {}, []),
    "a repeated id": ([ROW, ROW], {}, ["row 2 (a) of the dataset: its id repeats"]),
    "ids that pandas reads as one": ([ROW | {"id": "1"}, ROW | {"id": "01"}], {}, ["row 2 (1)"]),
    "no question": ([ROW, {"id": "b"}, {"id": "c", "question": " "}], {}, ["(b) of the dataset: its question", "(c)"]),
    "no id column": (
        [{"question": q, "generated_answer": FIVE["CONSISTENT"]} for q in ("", "v", "v")],
        {},
        ["row 1 of"],
    ),
    "an empty row": ([ROW, {}, {}], {}, []),
    "filtered on purpose": ([ROW, {"id": "b"}], {"filter": {"denylist": {"field": {"id": ["b"]}}}}, []),
    "other column names": (
        [{"n": 1, "q": "verify", "out": FIVE["CONSISTENT"]}] * 2,
        {"id_key": "n", "structure": {"question_key": "q", "generated_answer_key": "out"}},
        ["row 2 (1) of the dataset: its n repeats"],
    ),
}


@pytest.mark.parametrize(("rows", "options", "failures"), DROPS.values(), ids=DROPS)
def test_the_release_check_names_each_dropped_row(tmp_path, rows, options, failures):
    check = run_by_api(tmp_path, rows, dataset_options=options, release_check=True).release_check
    assert check.passed == (not failures)
    for found, expected in zip(check.failures, failures, strict=True):
        assert expected in found


def test_the_release_check_counts_rows_dropped_for_a_cause_that_it_does_not_know(tmp_path, monkeypatch):
    from nat.plugins.eval.dataset_handler.dataset_handler import DatasetHandler

    monkeypatch.setattr(DatasetHandler, "_preprocess_dataframe", lambda self, rows: rows.head(1))
    output = run_by_api(tmp_path, [ROW, ROW | {"id": "b"}], gate=True)
    assert output.gate.failures == ["NAT dropped 1 of the dataset's rows"]


def test_the_release_check_fails_when_it_cannot_count_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("csoai_extras.nat.run.EvalRun._read_again", lambda *_: 1 / 0)
    [failure] = run_by_api(tmp_path, [ROW], gate=True).gate.failures
    assert "cannot tell whether NAT dropped rows" in failure


def test_the_release_check_keeps_evidence_text_off_the_terminals_controls(tmp_path):
    failures = run_by_api(tmp_path, rows_of({"a\x1b[2J\n": "prose"}) * 2, gate=True).gate.failures
    assert sum("[2J" in failure for failure in failures) == 2
    assert all(map(str.isprintable, failures))


OLD, KEPT = event(state="DIVERGENT"), event(subject={"kind": "site", "locator": "https://kept.example.org"})
NEW = event(supersedes={"event_id": OLD["event_id"], "sha256": "0" * 64})
TODAY = datetime.now(timezone.utc).isoformat()
FRESH = event(claim={"text": "It is up.", "read_at": TODAY})
STALE = event(claim={"text": "It was up.", "read_at": "2020-01-01T00:00:00Z"})
EXPECTATIONS = {
    "DIVERGENT fails by default": ([OLD], {"release_check": True}, "item 0: https://tools.example.org/mcp"),
    "unless no state is listed": ([OLD], {"release_check": True, "fail_on": []}, None),
    "or only the older switch is given": ([OLD], {"gate": True}, None),
    "a correction that no item cites": ([OLD, NEW], {"release_check": True}, None),
    "another subject": ([KEPT], {"subject": "https://tools.*"}, "no verified event"),
    "the subject": ([KEPT], {"subject": "https://kept.*"}, None),
    "an event that is in the batch but not cited": ([FRESH, KEPT], {"require": "https://kept.example.org"}, "required"),
    "fresh": ([FRESH], {"max_age": "30d"}, None),
    "stale": ([STALE], {"max_age": "30d"}, "older than 30d"),
    "another signer": ([KEPT], {"signer": "did:web:other.invalid"}, "and not by did:web:other.invalid"),
    "the signer": ([KEPT], {"signer": "did:web:fixtures.invalid"}, None),
}


@pytest.mark.parametrize(("events", "options", "failure"), EXPECTATIONS.values(), ids=EXPECTATIONS)
def test_the_release_check_takes_the_expectations_of_check(tmp_path, events, options, failure):
    answer = json.dumps(bundle_of(forge_files(events, as_of=TODAY), events[0]["event_id"]))
    check = run_by_api(tmp_path, rows_of({0: answer}), **options).release_check
    assert check.passed == (failure is None), check.failures
    assert failure is None or failure in check.failures[0]


def test_a_run_by_the_api_that_fails_leaves_no_earlier_output(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "evidence_output.json").write_text("{}")
    monkeypatch.setattr(EvaluationRun, "run_evaluators", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_by_api(tmp_path, [ROW])
    assert not list((tmp_path / "out").iterdir())


BAD_OPTIONS = {
    "the option did_json is required": {},
    "no option 'didjson'": {"didjson": "a"},
    "did_json: ": {"did_json": []},
    "roots: ": {"did_json": "a", "roots": [""]},
    "gate: ": {"did_json": "a", "gate": None},
    "fail_on: 'DIVERGANT' is not one of": {"did_json": "a", "fail_on": ["DIVERGANT"]},
    "max_age: 30 is not": {"did_json": "a", "max_age": 30},
    "max_age: it is empty": {"did_json": "a", "max_age": None},
    "signer: ": {"did_json": "a", "signer": None},
    "but not both": {"did_json": "a", "gate": True, "release_check": False},
}


@pytest.mark.parametrize(("message", "options"), BAD_OPTIONS.items())
def test_a_bad_option_is_named(message, options):
    with pytest.raises(ValidationError, match=message):
        EvidenceConfig(**options)


def test_the_defaults_and_what_fail_on_implies():
    config = EvidenceConfig(did_json="absent.json")  # `nat run` and `nat serve` must not need the file.
    assert (config.did_json, config.roots, config.gate) == (["absent.json"], [], False)
    assert config.expectations() is None
    assert EvidenceConfig(did_json="a", fail_on=["PARTIAL", "INVALID"]).expectations()
    for off in ({"fail_on": "PARTIAL", "gate": False}, {"max_age": "1d", "release_check": False}, {"fail_on": []}):
        assert EvidenceConfig(did_json="a", **off).expectations() is None
    with pytest.raises(ValueError, match="roots: absent is not a folder"):
        EvidenceConfig(did_json=DID_JSON, roots="absent").load()


@pytest.mark.parametrize("options", [{}, {"gate": True}, {"release_check": True}, {"max_age": "1d"}])
def test_a_config_that_nat_saved_means_the_same(options):
    config = EvidenceConfig(did_json="a", **options)
    saved = config.model_dump(mode="json", by_alias=True, round_trip=True)
    assert EvidenceConfig(**saved).expectations() == config.expectations()


def test_the_plugin_loads_without_the_extra():
    """NAT logs a warning, in every command, for a plugin whose import fails."""
    hidden = ["nat.plugins.eval", "nat.plugin_api", "tqdm", "langchain_core", "csoai_extras.gate", "msgspec"]
    program = f"import sys; sys.modules.update(dict.fromkeys({hidden})); import csoai_extras.nat.register"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "csoai" not in done.stderr
