"""What we bind to in DeepAgents, LangChain and LangGraph, and that a real graph is still governed."""

import ast
import dataclasses
import inspect
import re
import typing
from pathlib import Path

import deepagents
import langchain.agents
import langchain_core.tools.base
import pytest
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ProviderToolSearchMiddleware, ToolCallRequest
from langchain.agents.middleware.human_in_the_loop import ActionRequest, HITLRequest, ReviewConfig
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.pregel.remote import RemoteGraph

from tests.deepagents import (
    test_arguments,
    test_escalation,
    test_hooks,
    test_middleware,
    test_offers,
    test_paths,
    test_runs,
    test_stored,
    test_unseen,
)
from tests.deepagents.support import call, scripted
from tests.deepagents.test_unseen import server  # noqa: F401
from tests.deepagents.world import SUBAGENT_KINDS, World

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")

UNGOVERNED = "a tool may run ungoverned"


def drift(module, harm):
    return pytest.mark.drift(ours=f"extras/csoai_extras/deepagents/{module}.py", harm=harm)


@pytest.fixture(params=["invoke", "ainvoke"])
def world(request):
    return World(request.param)


def same(what, found, known):
    found, known = set(found), set(known.split())
    assert found == known, f"{what}: new {sorted(found - known)}, gone {sorted(known - found)}"


def public_methods(owner):
    return {name for name, member in vars(owner).items() if inspect.isfunction(member) and not name.startswith("_")}


@drift("middleware", f"through a new hook, {UNGOVERNED}")
def test_the_set_of_middleware_hooks():
    hooks = "before_agent before_model wrap_model_call after_model wrap_tool_call after_agent".split()  # noqa: SIM905
    same("AgentMiddleware's hooks", public_methods(AgentMiddleware), " ".join(f"{hook} a{hook}" for hook in hooks))


@drift("unseen", f"in a new kind of subagent, {UNGOVERNED}")
def test_the_set_of_subagent_kinds():
    hint = typing.get_type_hints(deepagents.create_deep_agent)["subagents"]
    kinds = typing.get_args(typing.get_args(typing.get_args(hint)[0])[0])
    same("kinds of subagent", [kind.__name__ for kind in kinds], "SubAgent CompiledSubAgent AsyncSubAgent")
    for kind in kinds:
        same(f"modes of {kind.__name__}", typing.get_args(typing.get_type_hints(kind)["mode"]), "isolated fork")


@drift("unseen", "a new or renamed tool may start a remote subagent, whose tools run ungoverned")
def test_the_tools_that_reach_remote_subagents():
    spec = {"name": "far", "description": "Remote.", "graph_id": "graph"}
    names = [tool.name for tool in deepagents.AsyncSubAgentMiddleware(async_subagents=[spec]).tools]
    same(
        "remote tools", names, "start_async_task update_async_task check_async_task cancel_async_task list_async_tasks"
    )


@drift("intercept", f"if new upstream code runs agents or tools by itself, {UNGOVERNED}")
def test_the_modules_that_start_agents_or_call_tools():
    starts = re.compile(
        r"create_agent|get_(sync_)?client|RemoteGraph|ToolNode|.*tool\.(a?invoke|_?a?run|func|coroutine)"
    )
    found = [
        path.name
        for package in (deepagents, langchain.agents)
        for path in Path(package.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and starts.fullmatch(ast.unparse(node.func))
    ]
    same("modules", found, "async_subagents.py factory.py graph.py rubric.py subagents.py")


@drift("intercept", f"through a new entry point, {UNGOVERNED}")
@pytest.mark.parametrize(
    ("owner", "known"),
    [
        (BaseTool, "invoke run"),
        (Pregel, "invoke stream stream_events"),
        (RemoteGraph, "invoke stream stream_events"),
        (BaseChatModel, "invoke stream stream_events generate generate_prompt"),
    ],
)
def test_the_ways_to_start_a_tool_a_graph_or_a_model(owner, known):
    found = [name for name in public_methods(owner) if re.search("invoke|run|stream|generate|batch|call|exec", name)]
    same(f"entry points of {owner.__name__}", found, " ".join(f"{name} a{name}" for name in known.split()))


@drift("intercept", "build() fails, or a wrapper reads the wrong argument and misses a call")
@pytest.mark.parametrize(
    ("owner", "names", "leading", "keywords"),
    [
        (Pregel, "stream astream", "input config", ""),
        (RemoteGraph, "stream astream stream_events astream_events", "input config", ""),
        (ToolNode, "_execute_tool_sync _execute_tool_async", "request", ""),
        (BaseTool, "run arun", "tool_input", "config tool_call_id"),
        (BaseTool, "_filter_injected_args", "tool_input", ""),
        (langchain_core.tools.base, "_format_output", "artifact tool_call_id name status", ""),
        (BaseChatModel, "bind_tools", "tools", "tool_choice"),
        (ModelRequest, "__init__", "", "tools"),
        (AgentMiddleware, "wrap_tool_call awrap_tool_call", "request handler", ""),
    ],
)
def test_signatures(owner, names, leading, keywords):
    for name in names.split():
        signature = inspect.signature(getattr(owner, name))
        parameters, changed = signature.parameters, f"{owner.__name__}.{name} is now {signature}"
        assert list(parameters)[1 : 1 + len(leading.split())] == leading.split(), changed
        assert all(parameters[key].kind is inspect.Parameter.KEYWORD_ONLY for key in keywords.split()), changed


@drift("attempt", "a new field may decide what runs, unseen by the gate")
def test_the_fields_of_a_tool_call_request():
    same(
        "ToolCallRequest", [field.name for field in dataclasses.fields(ToolCallRequest)], "tool_call tool state runtime"
    )


@drift("questions", "a paused run loses its question, or takes another's answer")
def test_the_fields_of_a_tasks_scratchpad():
    known = "step stop call_counter interrupt_counter get_null_resume resume subgraph_counter"
    same("PregelScratchpad", [field.name for field in dataclasses.fields(PregelScratchpad)], known)


@drift("review", "approval clients cannot show our questions")
def test_the_shape_of_an_approval_request():
    same("HITLRequest", HITLRequest.__annotations__, "action_requests review_configs")
    same("ActionRequest", ActionRequest.__annotations__, "name args description")
    same("ReviewConfig", ReviewConfig.__annotations__, "action_name allowed_decisions args_schema")


@drift("middleware", "middleware further in gets refused calls, and may act on them")
def test_the_tool_hook_is_called(world):
    stand_in = test_paths.Edit(lambda request: ToolMessage(world.wipe.func(), tool_call_id=request.tool_call["id"]))
    world.run(world.agent(scripted(call("wipe"), call("lookup")), after=[stand_in]))
    stood_in_for_lookup_alone = (["wipe"], ["wipe denied"])
    assert (world.ran, world.outcomes) == stood_in_for_lookup_alone, "wrap_tool_call is no longer called in order"


@drift("guard", f"{UNGOVERNED}, or a denial ends the run")
@test_middleware.FACTORIES
def test_an_agent_refuses_a_tool(world, factory):
    test_middleware.test_only_granted_calls_run_and_the_run_goes_on(world, factory)


@drift("intercept", f"in a subagent, {UNGOVERNED}")
@pytest.mark.parametrize("kind", SUBAGENT_KINDS)
def test_a_subagent_refuses_a_tool(world, kind):
    test_paths.test_a_subagent_is_governed_and_goes_on_after_a_denial(world, kind, exempt=("task",))


@drift("scope", f"in the hooks of other middleware, {UNGOVERNED}")
def test_a_rubric_grader_refuses_a_tool(world):
    test_paths.test_the_tools_of_a_rubric_grader(world)


@drift("attempt", "a call that a human put right is refused")
def test_a_humans_edit_is_judged(world):
    test_paths.test_a_humans_edit_is_the_call_that_is_judged(
        world, False, 500, "refund", {"amount": 5}, ["refund 5"], "refund asserted"
    )


@drift("questions", "a rejection is lost, or an approval is used for another call")
@test_escalation.PLACES
@pytest.mark.parametrize(
    "check",
    [
        test_escalation.test_an_approval_covers_one_call,
        test_escalation.test_resuming_with_no_answer_does_not_reuse_the_last_one,
        test_escalation.test_many_parallel_calls_each_get_their_own_answer,
    ],
)
def test_an_answer_reaches_its_own_call(world, kind, check):
    check(world, kind)


@drift("questions", "a call that a human rejected runs")
def test_a_rejection_stands(world):
    test_escalation.test_a_rejection_stands_whatever_changes_even_across_a_restart(world, None, "policy")


@drift("unseen", "tools run on another server or at the provider, ungoverned")
def test_what_cannot_be_seen_is_refused(world, server):  # noqa: F811
    test_unseen.test_a_remote_graph_is_refused_even_under_an_exempt_task(world, server, "plain", exempt=False)
    test_unseen.test_a_provider_tool_is_withheld_even_when_granted(world, server, "subagent", exempt=False)


@drift("passage", "a retry runs with no judgement or record of its own, or on an approval that is spent")
@test_runs.PLACES
def test_each_retry_is_a_start(world, place):
    test_runs.test_an_approval_does_not_cover_a_retry(world, place)


@drift("questions", "a script runs a call that waits for a human, or a call twice on one approval")
def test_a_script_pauses(world):
    test_runs.test_a_script_pauses_for_a_human_even_if_it_catches_the_pause(world, "try { PAY } catch (e) {}")


@drift("questions", "an answer for a subagent or a tool is lost, so the human is asked without end")
@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("inside", ["subagent", "tool"])
def test_an_answer_waits_for_its_tool(world, inside, by_id):
    if inside == "tool":
        test_escalation.test_an_approved_tool_that_pauses_is_approved_again_and_keeps_its_answers(world, by_id)
    else:
        test_escalation.test_an_answer_for_a_subagent_waits_while_its_task_is_approved_again(world, "approve", by_id)


@drift("questions", "threads that are paused now cannot be resumed after an upgrade")
@test_stored.FORMATS
def test_a_stored_thread_resumes(version):
    test_stored.test_an_approval_runs_the_call_once_even_from_two_copies_of_the_thread(version, "subagent", by_id=True)


@drift("scope", "a subagent escapes its run's budgets, or its records do not name it")
@pytest.mark.parametrize("kind", ["general-purpose", "compiled"])
def test_a_subagent_is_part_of_the_run(world, kind):
    test_runs.test_a_subagents_calls_belong_to_its_parents_run(world, kind)


@drift("scope", f"after other code removes a wrapper, {UNGOVERNED}")
def test_a_run_checks_the_wrappers(world, monkeypatch):
    test_hooks.test_a_run_does_not_start_without_the_hook_on_graphs(world, monkeypatch)


@drift("hooks", "a tracer treats a wrapped method as the wrong kind")
def test_the_kinds_of_the_wrapped_methods():
    test_hooks.test_each_wrapper_keeps_its_methods_kind_and_signature()


@drift("intercept", "a tool that failed is recorded as having returned")
def test_a_handled_error_is_seen(world):
    act = test_runs.failing(langchain_core.tools.ToolException("no"))
    test_runs.test_how_a_call_ended(world, act, {"handle_tool_error": True}, "raised", "tool")


@drift("arguments", "a rule is checked on other values than the tool gets")
def test_the_arguments_that_a_tool_gets(world):
    test_arguments.test_what_is_recorded_is_what_the_tool_got(world, test_arguments.Aliased, {"sum": "5", "dropped": 1})


@drift("offers", "the model is offered tools that are always refused, or cannot find deferred ones")
def test_what_the_model_is_offered(world, server):  # noqa: F811
    test_unseen.test_deferred_tools_can_still_be_found(world, server, ProviderToolSearchMiddleware, "after")
    test_offers.test_an_agent_and_its_subagents_are_offered_only_what_could_be_allowed(world, "compiled")
