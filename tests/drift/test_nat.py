"""What the NAT evaluator needs of NeMo Agent Toolkit. Each test imports for itself, so one change fails one test."""

import importlib
import inspect
import json
import os

import pytest

from tests.nat.support import QUIET, atif_sample, fixture_answers, in_atif_harness, nat_eval, rows_of
from tests.support.evidence import FIVE_RESULTS, FIXTURES

os.environ.update(QUIET)
FIVE = fixture_answers()


def drift(file, harm):
    return pytest.mark.drift(ours=f"extras/csoai_extras/nat/{file}.py", harm=harm)


def pins(file, harm, surface):
    return [pytest.param(name, members.split(), id=name, marks=drift(file, harm)) for name, members in surface.items()]


# A class or function, and the fields, attributes or parameters of it that we use.
SURFACE = [
    *pins(
        "register",
        "every NAT command warns that the plugin failed to load",
        {
            "builder.evaluator:EvaluatorInfo": "config evaluate_fn description",
            "cli.register_workflow:register_evaluator": "config_type",
            "data_models.evaluator:EvaluatorBaseConfig": "type",
        },
    ),
    *pins(
        "evaluator",
        "the evaluator fails, and the run gives no results",
        {
            "data_models.evaluator:EvalInput": "eval_input_items",
            "data_models.evaluator:EvalInputItem": "id input_obj output_obj trajectory full_dataset_entry",
            "plugins.eval.data_models.evaluator_io:EvalOutput": "average_score eval_output_items",
            "plugins.eval.data_models.evaluator_io:EvalOutputItem": "id score reasoning",
            "plugins.eval.evaluator.atif_evaluator:AtifEvalSample": "item_id output_obj trajectory",
            "plugins.eval.utils.tqdm_position_registry:TqdmPositionRegistry": "claim release",
            "atif.step:Step": "source message",
        },
    ),
    *pins(
        "run",
        "a crashed workflow or a dropped row is misreported, or the gate fails a good run",
        {
            "plugins.eval.runtime.evaluate:EvaluationRun": "run_and_evaluate",
            "data_models.evaluate_runtime:EvaluationRunConfig": "dataset endpoint reps skip_completed_entries",
            "data_models.evaluate_config:EvalConfig": "general evaluators",
            "data_models.evaluate_config:EvalGeneralConfig": "dataset output_dir",
            "data_models.dataset_handler:EvalDatasetJsonConfig": "parser file_path filter id_key structure",
            "data_models.dataset_handler:EvalDatasetCustomConfig": "parser",
            "data_models.dataset_handler:EvalDatasetStructureConfig": "disable question_key",
            "plugins.eval.dataset_handler.dataset_filter:DatasetFilter": "filter_config apply_filters",
        },
    ),
]


@pytest.mark.parametrize(("name", "members"), SURFACE)
def test_surface(name, members):
    module, _, attribute = name.partition(":")
    found = getattr(importlib.import_module(f"nat.{module}"), attribute)
    present = {*dir(found), *getattr(found, "model_fields", ()), *inspect.signature(found).parameters}
    assert not set(members) - present, f"nat.{name} no longer has {sorted(set(members) - present)}"


@drift("evaluator", "`nat eval` gives wrong states, a score, or no counts")
def test_a_real_run_reports_states_and_no_score(tmp_path):
    run = nat_eval(tmp_path, FIXTURES / "dataset.json")
    assert run.output, f"`nat eval` wrote no results: {run.log[-500:]}"
    assert run.states == FIVE_RESULTS, "the five items no longer reach the evaluator as they are"
    scores = {run.output["average_score"], *(item["score"] for item in run.output["eval_output_items"])}
    assert scores == {None}, "NAT now fills in a score"
    assert "state_counts" in run.output, "NAT no longer writes the extra fields of an EvalOutput"


@drift("run", "a crashed workflow is credited with the answer that the dataset already held")
def test_a_crashed_workflow_is_told_from_a_finished_one(tmp_path):
    rows = [
        {"id": "fine", "question": f"object {FIVE['DIVERGENT']}"},
        {"id": "crashed", "question": "crash", "generated_answer": FIVE["CONSISTENT"]},
    ]
    run = nat_eval(tmp_path, rows, workflow="replay", general={"max_concurrency": 1})
    assert run.states == ["DIVERGENT", "UNCHECKABLE"], "NAT no longer marks an interrupted run and its finished items"


@drift("command", "a pipeline passes on tampered evidence, dropped rows or an empty dataset")
@pytest.mark.parametrize(
    ("rows", "finding"),
    [(rows_of(FIVE), "is INVALID"), (rows_of({"a": FIVE["CONSISTENT"]}) * 2, "dropped row 2"), ([], "nothing was")],
    ids=["tampered", "dropped", "empty"],
)
def test_the_gate_fails_the_command(tmp_path, rows, finding):
    run = nat_eval(tmp_path, rows, gate=True)
    assert run.returncode == 1, "an error raised as click's `eval` context closes no longer makes `nat` exit 1"
    assert finding in run.log, f"the gate failed for another cause: {run.log[-500:]}"


@drift("gate", "the gate fails every pipeline")
def test_the_gate_passes_a_good_run(tmp_path):
    run = nat_eval(tmp_path, rows_of({"a": json.loads(FIVE["CONSISTENT"])}), gate=True)
    assert run.returncode == 0, f"NAT no longer shows us its run or the files that it wrote: {run.log[-500:]}"


@drift("evaluator", "the evaluator gives nothing in the ATIF harness")
def test_the_atif_harness_calls_the_evaluator():
    output = in_atif_harness([atif_sample(name, steps=[("agent", answer)]) for name, answer in FIVE.items()])
    assert list(output.state_counts) == FIVE_RESULTS, "the harness no longer passes samples to evaluate_atif_fn as is"
