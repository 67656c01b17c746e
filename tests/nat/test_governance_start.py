"""A workflow does not start if a function cannot be governed, or if the entry would govern nothing."""

import asyncio
import importlib

import pytest

from csoai_min import InputError
from tests.nat.workflows import governance, run_script, scripted, story, tools, write_workflow

importlib.import_module("odd_components")

GRAPH = """
from langgraph.graph import START, MessagesState, StateGraph
graph = StateGraph(MessagesState).add_node("act", lambda state: {}).add_edge(START, "act").compile()
"""


def start(folder, options=(), calls=(), **sections):
    entry = governance(folder, {"*": "allow"}, **dict(options))
    return run_script(write_workflow(folder, entry, **{"functions": tools("fail")} | sections), calls)


def langgraph(folder):
    (folder / "graph.py").write_text(GRAPH)
    return {"_type": "langgraph_wrapper", "graph": f"{folder / 'graph.py'}:graph"}


def test_a_function_that_replaces_nats_way_in(tmp_path):
    with pytest.raises(InputError, match="cannot govern quick: it replaces NAT's method ainvoke"):
        start(tmp_path, {"ungoverned_tools": ["quick"]}, functions={"quick": {"_type": "echo", "shortcut": True}})


def test_one_function_under_two_names(tmp_path):
    with pytest.raises(InputError, match="cannot govern other: it is the same object as fail"):
        start(tmp_path, functions=tools("fail") | {"other": {"_type": "alias", "of": "fail"}})


def test_an_entry_function_that_is_one_of_the_functions_is_judged(tmp_path):
    start(tmp_path, functions={"helper": {"_type": "script"}}, workflow={"_type": "alias", "of": "helper"})
    assert story(tmp_path) == [("helper", "granted", "returned")]


def test_a_graph_with_tools_of_its_own(tmp_path):
    with pytest.raises(InputError, match=r'cannot govern planner: it runs a LangGraph.*list "planner" in ungoverned'):
        start(tmp_path, functions={"planner": langgraph(tmp_path)})
    with pytest.raises(InputError, match="cannot govern <workflow>: it runs a LangGraph"):
        start(tmp_path, workflow=langgraph(tmp_path))


def test_an_exempt_graph_runs_and_is_recorded(tmp_path):
    calls = [["helper", '[["planner", "hello"]]']]
    functions = {"planner": langgraph(tmp_path), "helper": {"_type": "script"}}
    start(tmp_path, {"ungoverned_tools": ["planner"]}, calls, functions=functions)
    assert story(tmp_path)[1] == ("planner", "exempt", "returned")


def test_an_agent_with_tools_at_the_provider():
    from nat.plugins.langchain.agent.responses_api_agent.register import ResponsesAPIAgentWorkflowConfig as Config

    from csoai_extras.nat.middleware.limits import unseen_work

    assert unseen_work(Config(llm_name="a", nat_tools=["b"])) is None
    assert "provider" in unseen_work(Config(llm_name="a", builtin_tools=[{"type": "web_search"}]))
    server = {"server_label": "a", "server_url": "http://127.0.0.1"}
    assert "provider" in unseen_work(Config(llm_name="a", mcp_tools=[server]))


@pytest.mark.parametrize("workflow", [{"_type": "tool", "tool": "fail"}, {"_type": "per_user_script"}])
def test_an_entry_that_would_govern_nothing(tmp_path, workflow):
    with pytest.raises(InputError, match="it would govern nothing"):
        start(tmp_path, functions={}, function_groups={"empty": {"_type": "tools", "tools": []}}, workflow=workflow)
    assert scripted.RAN == []


def test_an_entry_whose_workflow_never_starts_says_so(tmp_path, caplog):
    from nat.builder.workflow_builder import WorkflowBuilder
    from nat.runtime.loader import load_config

    async def main():
        async with WorkflowBuilder.from_config(load_config(tmp_path / "workflow.yml")):
            pass

    start(tmp_path)
    assert "saw no workflow start" not in caplog.text
    asyncio.run(main())
    assert "saw no workflow start" in caplog.text


def test_two_entries(tmp_path):
    second = {"_type": "csoai_governance", **governance(tmp_path, {"*": "allow"}, trail=None, key=None)}
    with pytest.raises(InputError, match="declared twice"):
        start(tmp_path, middleware={"second": second})


def test_a_function_that_the_hooks_missed(tmp_path):
    from nat.builder.workflow_builder import WorkflowBuilder

    from csoai_extras.nat.register import GovernanceConfig

    async def main():
        async with WorkflowBuilder() as builder:
            await builder.add_middleware("governance", GovernanceConfig(**governance(tmp_path, {"*": "allow"})))
            await WorkflowBuilder.add_function(builder, "missed", scripted.ToolConfig(tool="fail"))
            await builder.set_workflow(scripted.ScriptConfig())
            await builder.build()

    with pytest.raises(InputError, match="cannot govern missed"):
        asyncio.run(main())


@pytest.mark.parametrize("method", ["ainvoke", "astream"])
def test_a_nat_that_calls_functions_in_another_way(tmp_path, monkeypatch, method):
    from nat.builder.function import Function

    monkeypatch.setattr(Function, method, lambda self, value: getattr(type(self), f"_{method}")(self, value))
    with pytest.raises(InputError, match="would not pass the gate"):
        start(tmp_path)


BAD_OPTIONS = {
    "the option environment is required": {"environment": None},
    "no option 'enabled'": {"enabled": False},
    "trail and key go together": {"key": None},
    "need a trail": {"key": None, "trail": None, "keep_arguments": True},
    "state: ": {"state": ""},
    "approval_seconds: ": {"approval_seconds": 0},
    "absent.json": {"did_json": "absent.json"},
    "absent-key.json": {"key": "absent-key.json"},
}


@pytest.mark.parametrize(("message", "options"), BAD_OPTIONS.items())
def test_a_bad_option_is_named(tmp_path, message, options):
    with pytest.raises(ValueError, match=message):
        start(tmp_path, options)


def test_an_unset_variable_does_not_turn_the_trail_off(tmp_path):
    from csoai_extras.nat.register import GovernanceConfig

    with pytest.raises(ValueError, match="trail: "):
        GovernanceConfig(**governance(tmp_path, {}) | {"trail": None, "key": None})


def test_a_password_is_not_logged_when_the_start_fails(tmp_path, caplog):
    with pytest.raises(InputError) as error:
        start(tmp_path, {"state": f"postgresql://user:hunter2@/gate?host={tmp_path}"})
    assert "governance" in caplog.text and "hunter2" not in f"{caplog.text} {error.value}"


def test_a_missing_bundle_is_logged_and_refuses_calls(tmp_path, caplog):
    [result] = start(tmp_path, {"bundle": tmp_path / "absent.json"}, [["fail", "x"]])
    assert "absent.json" in caplog.text and "unavailable" in result
    assert scripted.RAN == []
