"""What the NAT adapter needs of NeMo Agent Toolkit. Each test imports for itself, so one change fails one test."""

import importlib
import inspect
import json
import os
import re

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
        "command",
        "`nat eval` fails to start, or an interrupted run leaves an earlier pass in place",
        {
            "cli.cli_utils.config_override:LayeredConfig": "set_override get_effective_config",
            "utils.io.yaml_tools:yaml_load": "config_path",
            "data_models.evaluate_config:EvalOutputConfig": "dir job_management",
            "data_models.evaluate_config:JobManagementConfig": "append_job_id_to_output_dir",
        },
    ),
    *pins(
        "middleware/builders",
        "a governed workflow does not start",
        {
            "builder.workflow_builder:WorkflowBuilder": "add_function add_function_group set_workflow build",
            "builder.per_user_workflow_builder:PerUserWorkflowBuilder": "__aenter__ add_function shared_builder",
            "builder.function:FunctionGroup": "SEPARATOR get_accessible_functions get_all_functions",
            "builder.workflow:Workflow": "functions function_groups",
        },
    ),
    *pins(
        "middleware/functions",
        "a governed workflow does not start, or all its calls fail",
        {
            "builder.function:Function": "_ainvoke _astream middleware configure_middleware input_schema input_class",
            "builder.context:ContextState": "event_stream",
            "builder.context:Context": "active_function user_id user_interaction_manager",
            "builder.user_interaction_manager:UserInteractionManager": "prompt_user_input default_callback_handler",
            "data_models.interactive:HumanPromptText": "text placeholder timeout",
        },
    ),
    *pins(
        "register",
        "every NAT command warns that the plugin failed to load",
        {
            "builder.evaluator:EvaluatorInfo": "config evaluate_fn description",
            "cli.register_workflow:register_evaluator": "config_type",
            "cli.register_workflow:register_middleware": "config_type",
            "data_models.middleware:MiddlewareBaseConfig": "type",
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
        "a crashed workflow or a dropped row is misreported, or the release check fails a good run",
        {
            "plugins.eval.runtime.evaluate:EvaluationRun": "run_and_evaluate",
            "data_models.evaluate_runtime:EvaluationRunConfig": (
                "dataset endpoint reps skip_completed_entries write_output"
            ),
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
def test_the_release_check_fails_the_command(tmp_path, rows, finding):
    run = nat_eval(tmp_path, rows, gate=True)
    assert run.returncode == 1, "an error raised as click's `eval` context closes no longer makes `nat` exit 1"
    assert finding in run.log, f"the release check failed for another cause: {run.log[-500:]}"


@drift("release_check", "the release check fails every pipeline")
def test_the_release_check_passes_a_good_run(tmp_path):
    run = nat_eval(tmp_path, rows_of({"a": json.loads(FIVE["CONSISTENT"])}), gate=True)
    assert run.returncode == 0, f"NAT no longer shows us its run or the files that it wrote: {run.log[-500:]}"


@drift("evaluator", "the evaluator gives nothing in the ATIF harness")
def test_the_atif_harness_calls_the_evaluator():
    output = in_atif_harness([atif_sample(name, steps=[("agent", answer)]) for name, answer in FIVE.items()])
    assert list(output.state_counts) == FIVE_RESULTS, "the harness no longer passes samples to evaluate_atif_fn as is"


def behaviour(module, test):
    """A test of tests/nat, which runs a real governed workflow."""
    return getattr(importlib.import_module(f"tests.nat.{module}"), test)


def public_methods(module, name):
    kind = getattr(importlib.import_module(f"nat.builder.{module}"), name)
    return {name for name, _ in inspect.getmembers(kind, inspect.isfunction) if not name.startswith("_")}


@drift("middleware/limits", "a function can be called in a new way, which may not pass the gate")
def test_there_is_no_new_way_to_call_a_function():
    known = {"ainvoke", "astream", "acall_invoke", "acall_stream", "configure_middleware", "convert", "try_convert"}
    assert public_methods("function", "Function") == known


@drift("middleware/builders", "a function can be made or handed out in a new way, and may run ungoverned")
def test_there_is_no_new_way_to_get_a_function():
    getters = {name for name in public_methods("function", "FunctionGroup") if name.startswith("get_")}
    assert getters == {
        "get_config",
        *(f"get_{which}_functions" for which in ("accessible", "all", "excluded", "included")),
    }
    for module, name in (
        ("workflow_builder", "WorkflowBuilder"),
        ("per_user_workflow_builder", "PerUserWorkflowBuilder"),
    ):
        makers = {
            method for method in public_methods(module, name) if re.fullmatch("(add|set)_.*(func|tool|flow).*", method)
        }
        assert makers == {"add_function", "add_function_group", "set_workflow"}


@drift("middleware/builders", "a member of a group, or a user's own function, runs ungoverned")
@pytest.mark.parametrize("kind", ["no include", "include", "per user", "added later"])
def test_a_member_of_a_group_is_governed(tmp_path, kind):
    group = behaviour("test_governed_functions", "GROUPS")[kind]
    behaviour("test_governed_functions", "test_a_member_of_a_group")(tmp_path, group)


@drift("middleware/functions", "a function runs with arguments that were not judged")
def test_the_gate_comes_after_all_other_middleware(tmp_path):
    test = behaviour("test_governed_functions", "test_the_call_is_judged_as_other_middleware_changed_it")
    test(tmp_path, ["governance", "inflate"])


@drift("middleware/functions", "a streamed call runs ungoverned, or has no result")
def test_a_stream_is_governed(tmp_path):
    behaviour("test_governed_functions", "test_streams")(tmp_path)


@drift("middleware/functions", "two runs share a budget, or one run can spend its budget twice")
def test_each_run_is_told_from_the_others(tmp_path):
    behaviour("test_governed_functions", "test_a_budget_counts_within_one_run_and_its_nested_functions")(tmp_path)


@drift("middleware/arguments", "an MCP server is called ungoverned, or with other arguments than were judged")
def test_the_mcp_client_is_governed(tmp_path):
    test = behaviour("test_governed_functions", "test_nats_mcp_client_reaches_a_real_server_only_as_allowed")
    test(tmp_path, "mcp_client", "script")


@drift("middleware/functions", "an agent's tool runs ungoverned, or a refusal ends the agent's run")
def test_an_agent_is_governed(tmp_path):
    behaviour("test_governed_functions", "test_a_real_agent_and_its_subagent_read_their_refusals")(tmp_path, False)


@drift("middleware/limits", "a workflow starts although some of its tools are out of the gate's sight")
def test_work_out_of_sight_is_recognised(tmp_path):
    behaviour("test_governance_start", "test_a_graph_with_tools_of_its_own")(tmp_path)
    behaviour("test_governance_start", "test_an_agent_with_tools_at_the_provider")()


@drift("middleware/approval", "`nat run` is not governed, or its user cannot approve a call")
def test_nat_run_is_governed_and_asks(tmp_path):
    behaviour("test_governed_commands", "test_nat_run_is_refused_functions_and_nat_eval_judges_its_trail")(tmp_path)
