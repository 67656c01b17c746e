"""The evaluator under NAT's Python API: its two lanes, the event loop and its options."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
import time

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
from tests.support.evidence import DID_JSON, FIVE_RESULTS, FIXTURES, KEYS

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
def test_the_gate_names_each_dropped_row(tmp_path, rows, options, failures):
    gate = run_by_api(tmp_path, rows, dataset_options=options, gate=True).gate
    assert gate.passed == (not failures)
    for found, expected in zip(gate.failures, failures, strict=True):
        assert expected in found


def test_the_gate_counts_rows_dropped_for_a_cause_that_it_does_not_know(tmp_path, monkeypatch):
    from nat.plugins.eval.dataset_handler.dataset_handler import DatasetHandler

    monkeypatch.setattr(DatasetHandler, "_preprocess_dataframe", lambda self, rows: rows.head(1))
    output = run_by_api(tmp_path, [ROW, ROW | {"id": "b"}], gate=True)
    assert output.gate.failures == ["NAT dropped 1 of the dataset's rows"]


def test_the_gate_fails_when_it_cannot_count_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("csoai_extras.nat.run.Run._read_again", lambda *_: 1 / 0)
    [failure] = run_by_api(tmp_path, [ROW], gate=True).gate.failures
    assert "cannot tell whether NAT dropped rows" in failure


def test_the_gate_keeps_evidence_text_off_the_terminals_controls(tmp_path):
    [failure] = run_by_api(tmp_path, rows_of({"a\x1b[2J\n": "prose"}), gate=True).gate.failures
    assert failure.isprintable()


BAD_OPTIONS = {
    "the option did_json is required": {},
    "no option 'didjson'": {"didjson": "a"},
    "did_json: ": {"did_json": []},
    "roots: ": {"did_json": "a", "roots": [""]},
    "gate: ": {"did_json": "a", "gate": None},
    "fail_on: 'DIVERGANT' is not one of": {"did_json": "a", "fail_on": ["DIVERGANT"]},
}


@pytest.mark.parametrize(("message", "options"), BAD_OPTIONS.items())
def test_a_bad_option_is_named(message, options):
    with pytest.raises(ValidationError, match=message):
        EvidenceConfig(**options)


def test_the_defaults_and_what_fail_on_implies():
    config = EvidenceConfig(did_json="absent.json")  # `nat run` and `nat serve` must not need the file.
    assert (config.did_json, config.roots, config.gate) == (["absent.json"], [], False)
    assert EvidenceConfig(did_json="a", fail_on=["PARTIAL", "INVALID"]).gate
    assert not EvidenceConfig(did_json="a", fail_on="PARTIAL", gate=False).gate
    with pytest.raises(ValueError, match="roots: absent is not a folder"):
        EvidenceConfig(did_json=DID_JSON, roots="absent").load()


def test_the_plugin_loads_without_the_extra():
    """NAT logs a warning, in every command, for a plugin whose import fails."""
    hidden = ["nat.plugins.eval", "nat.plugin_api", "tqdm", "langchain_core"]
    program = f"import sys; sys.modules.update(dict.fromkeys({hidden})); import csoai_extras.nat.register"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "csoai" not in done.stderr
