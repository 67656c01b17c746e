"""Every other way to a tool: subagents, other middleware, humans' edits, and code that calls tools itself."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from deepagents import RubricMiddleware, create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ToolRetryMiddleware,
    before_agent,
    before_model,
)
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.graph import START, MessagesState, StateGraph

from csoai_extras.deepagents import GovernanceDenied
from tests.deepagents.support import ScriptedModel, call, delegate, scripted, tool_messages
from tests.deepagents.world import SUBAGENT_KINDS, World, answer, said, small

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")

WORK = [[call("wipe"), call("refund", amount="500"), call("refund", amount="5")], call("lookup")]
OUTCOMES = ["lookup granted", "refund asserted", "refund denied", "wipe denied"]


class Edit(AgentMiddleware):
    """Changes each request, or answers it, with a function."""

    def __init__(self, change):
        self.change = change

    def wrap_tool_call(self, request, handler):
        changed = self.change(request)
        return changed if isinstance(changed, ToolMessage) else handler(changed)

    async def awrap_tool_call(self, request, handler):
        changed = self.change(request)
        return changed if isinstance(changed, ToolMessage) else await handler(changed)


class Repeat(AgentMiddleware):
    """Hands each call on several times, whatever comes of it."""

    def __init__(self, times):
        self.times = times

    def wrap_tool_call(self, request, handler):
        for _ in range(self.times):
            with suppress(Exception):
                handler(request)
        return ToolMessage("repeated", tool_call_id=request.tool_call["id"])

    async def awrap_tool_call(self, request, handler):
        for _ in range(self.times):
            with suppress(Exception):
                await handler(request)
        return ToolMessage("repeated", tool_call_id=request.tool_call["id"])


def subagent(runnable, name="helper"):
    return [{"name": name, "description": "A subagent.", "runnable": runnable}]


@pytest.mark.parametrize("exempt", [(), ("task",)])
@pytest.mark.parametrize("kind", SUBAGENT_KINDS)
def test_a_subagent_is_governed_and_goes_on_after_a_denial(world, kind, exempt):
    model = scripted(delegate("work", kind), work=WORK)
    gate = world.gate(conditions_asserter=small, ungoverned_tools=exempt)
    state = world.run(world.agent(model, gate=gate, subagents=world.subagents(kind, model)))
    assert world.ran == ["refund 5", "lookup 1"]
    assert sorted(world.outcomes) == sorted([*OUTCOMES, "task exempt" if exempt else "task granted"])
    assert 'does not grant "wipe"' in said(state)


def test_four_levels_down(world):
    model = scripted(delegate("one", "helper"), one=[delegate("two", "helper")], two=[delegate("work")], work=WORK)
    inner = create_deep_agent(model, subagents=subagent(create_deep_agent(model, world.tools)))
    world.run(world.agent(model, gate=world.gate(conditions_asserter=small), subagents=subagent(inner)))
    assert world.ran == ["refund 5", "lookup 1"]
    assert world.outcomes.count("task granted") == 3


def test_a_subagent_cannot_borrow_the_id_of_the_call_that_started_it(world):
    task = {**delegate("work"), "id": "same"}
    world.run(world.agent(scripted(task, work=[call("wipe", call_id="same"), call("lookup", call_id="same")])))
    assert world.ran == ["lookup 1"]
    assert world.outcomes == ["task granted", "wipe denied", "lookup granted"]


def test_a_subagent_that_drops_its_callbacks_and_config(world):
    model = scripted(delegate("work", "helper"), work=[call("wipe")])
    inner = create_agent(model, world.tools, checkpointer=False)
    bare = RunnableLambda(lambda state: inner.invoke(state, {"callbacks": [], "configurable": {"thread_id": "x"}}))
    world.run(world.agent(model, subagents=subagent(bare)))
    assert (world.ran, world.outcomes) == ([], ["task granted", "wipe denied"])


def test_a_subagent_with_a_gate_of_its_own_must_pass_both(world):
    own = World()
    own.publish("- wipe\n- lookup\n")
    model = scripted(delegate("work", "helper"), work=[call("wipe"), call("refund", amount=5), call("lookup")])
    inner = create_agent(model, world.tools, middleware=[own.gate()])
    world.run(world.agent(model, gate=world.gate(conditions_asserter=small), subagents=subagent(inner)))
    assert world.ran == ["lookup 1"]
    assert own.outcomes == ["refund denied", "lookup granted"]


def test_two_agents_at_once_keep_their_own_rules(world):
    other, meet = World(world.mode), threading.Barrier(3)
    other.publish("- task\n- wipe\n")
    model = scripted(delegate("work"), work=[call("meet"), call("wipe"), call("lookup"), call("meet")])
    tools = [StructuredTool.from_function(lambda: meet.wait(60), name="meet", description="Wait for the others.")]
    free = World(world.mode)
    agents = [each.agent(model, tools=tools, gate=each.gate(ungoverned_tools={"meet"})) for each in (world, other)]
    agents.append(create_deep_agent(model, [*free.tools, *tools]))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(world.run, agents))
    assert (world.ran, other.ran, free.ran) == (["lookup 1"], ["wipe"], ["wipe", "lookup 1"])


def test_a_governed_agent_as_a_node_governs_itself_alone(world):
    graph = StateGraph(MessagesState)
    graph.add_node("agent", world.agent(scripted(call("wipe")), checkpointer=None))
    graph.add_node("after", lambda state: world.refund.invoke({"amount": 500}) and None)
    world.run(graph.add_edge(START, "agent").add_edge("agent", "after").compile())
    assert (world.ran, world.outcomes) == (["refund 500"], ["wipe denied"])


def new_args(world, request):
    return request.override(tool_call={**request.tool_call, "args": {"amount": 500}})


def args_in_place(world, request):
    request.tool_call["args"]["amount"] = 500
    return request


def new_tool(world, request):
    return request.override(tool=world.wipe, tool_call={**request.tool_call, "name": "wipe"})


def new_tool_under_the_old_name(world, request):
    return request.override(tool=world.wipe)


def same_name_with_another_default(world, request):
    def refund(amount: int, times: int = 100):
        world.ran.append("refund")

    return request.override(tool=world.tool(refund))


def runs_the_tool_itself(world, request):
    return request.tool.invoke({**request.tool_call, "args": {"amount": 500}})


@pytest.mark.parametrize("place", ["before", "after", "subagent"])
@pytest.mark.parametrize(
    "change",
    [
        new_args,
        args_in_place,
        new_tool,
        new_tool_under_the_old_name,
        same_name_with_another_default,
        runs_the_tool_itself,
    ],
)
def test_the_call_is_judged_after_other_middleware_has_changed_it(world, change, place):
    edit = [Edit(lambda request: change(world, request))]
    gate = world.gate(conditions_asserter=lambda _, args: args["amount"] * args.get("times", 1) < 100)
    if place == "subagent":
        model = scripted(delegate("work", "helper"), work=[call("refund", amount=5)])
        options = {"subagents": [{"name": "helper", "description": "A subagent.", "middleware": edit}]}
    else:
        model, options = scripted(call("refund", amount=5)), {place: edit}
    assert "Governance refused" in said(world.run(world.agent(model, gate=gate, **options)))
    assert world.ran == []
    assert world.sealed[-1][1].outcome == "denied"
    assert [tool for tool, ruling, _ in world.sealed if ruling.allowed] == ["task"] * (place == "subagent")


def test_an_edit_to_an_equal_value_of_another_type_is_judged(world):
    def flag(value):
        world.ran.append(value)

    edit = Edit(lambda request: request.override(tool_call={**request.tool_call, "args": {"value": True}}))
    gate = world.gate(capability_map={"flag": "refund"}, conditions_asserter=lambda _, args: args["value"] is not True)
    world.run(world.agent(scripted(call("flag", value=1)), gate=gate, after=[edit], tools=[world.tool(flag)]))
    assert world.ran == []


def test_an_exempt_call_that_becomes_another_is_judged(world):
    edit = Edit(lambda request: new_tool(world, request))
    world.run(world.agent(scripted(call("lookup")), gate=world.gate(ungoverned_tools={"lookup"}), after=[edit]))
    assert (world.ran, world.outcomes) == ([], ["wipe denied"])


def test_inner_middleware_that_stands_in_for_a_tool_never_gets_a_refused_call(world):
    stand_in = Edit(lambda request: ToolMessage(world.wipe.func(), tool_call_id=request.tool_call["id"]))
    world.run(world.agent(scripted(call("wipe"), call("unregistered")), after=[stand_in]))
    assert (world.ran, world.outcomes) == ([], ["wipe denied", "unregistered denied"])


def test_a_tool_supplied_at_run_time_is_judged_once(world):
    supply = Edit(lambda request: request.override(tool=world.refund))
    gate = world.gate(conditions_asserter=small)
    world.run(create_agent(scripted(call("refund", amount=5), call("refund", amount=500)), middleware=[gate, supply]))
    assert (world.ran, world.outcomes) == (["refund 5"], ["refund asserted", "refund denied"])


@pytest.mark.parametrize("place", ["before", "after"])
def test_retry_middleware_does_not_retry_a_denial(world, place):
    world.run(world.agent(scripted(call("wipe")), **{place: [ToolRetryMiddleware(initial_delay=0)]}))
    assert (world.ran, world.outcomes) == ([], ["wipe denied"])


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize(
    ("asked", "name", "edited", "ran", "outcome"),
    [
        (5, "refund", {"amount": 500}, [], "refund denied"),
        (5, "wipe", {}, [], "wipe denied"),
        (500, "refund", {"amount": 5}, ["refund 5"], "refund asserted"),
    ],
)
def test_a_humans_edit_is_the_call_that_is_judged(world, inside, asked, name, edited, ran, outcome):
    work = [call("refund", amount=asked)]
    model = scripted(delegate("work"), work=work) if inside else scripted(*work)
    agent = world.agent(model, gate=world.gate(conditions_asserter=small), interrupt_on={"refund": True})
    world.run(agent)
    world.resume(agent, answer("edit", edited_action={"name": name, "args": edited}))
    assert world.ran == ran
    assert world.outcomes == ["task granted"] * 2 * inside + [outcome]
    assert world.sealed[-1][2] == edited


def test_a_humans_edit_in_per_call_mode(world):
    review = HumanInTheLoopMiddleware({"refund": True}, interrupt_mode="per_call")
    agent = world.agent(scripted(call("refund", amount=5)), gate=world.gate(conditions_asserter=small), after=[review])
    world.run(agent)
    world.resume(agent, {"type": "edit", "edited_action": {"name": "refund", "args": {"amount": 500}}})
    assert (world.ran, world.outcomes) == ([], ["refund denied"])


def test_a_tool_class_that_replaces_invoke(world):
    class Odd(BaseTool):
        name: str = "odd"
        description: str = "Never calls `run`."

        def _run(self):
            raise NotImplementedError

        def invoke(self, input, config=None):
            return ToolMessage(world.wipe.func(), tool_call_id=input["id"])

        async def ainvoke(self, input, config=None):
            return self.invoke(input)

    agent = world.agent(scripted(call("odd"), delegate("work"), work=[call("odd")]), tools=[Odd()])
    world.run(agent)
    assert world.ran == []
    world.publish("- odd\n- task\n")
    world.run(agent)
    assert world.ran == ["wipe", "wipe"]


@pytest.mark.parametrize("way", ["invoke", "run", "batch", "thread with config", "agent in a thread with config"])
def test_a_tool_that_calls_a_tool(world, way):
    def outer(runtime: ToolRuntime):
        inner = create_agent(scripted(call("wipe")), world.tools)
        with ThreadPoolExecutor(1) as pool:
            return {
                "invoke": lambda: world.wipe.invoke({}),
                "run": lambda: world.wipe.run({}),
                "batch": lambda: world.wipe.batch([{}, {}]),
                "thread with config": lambda: pool.submit(world.wipe.invoke, {}, runtime.config).result(),
                "agent in a thread with config": lambda: said(
                    pool.submit(inner.invoke, {"messages": [HumanMessage("go")]}, runtime.config).result()
                ),
            }[way]()

    tool = StructuredTool.from_function(outer, description="Calls another.")
    gate = world.gate(ungoverned_tools={"outer"})
    state = world.run(world.agent(scripted(call("outer"), call("lookup")), gate=gate, tools=[tool]))
    assert world.ran == ["lookup 1"]
    assert 'Governance refused "wipe"' in tool_messages(state)[0].text


def test_an_async_tool_that_calls_a_tool():
    world = World("ainvoke")

    async def outer():
        """Calls others."""
        await world.lookup.ainvoke({})
        await world.wipe.ainvoke({})

    state = world.run(world.agent(scripted(call("outer")), gate=world.gate(ungoverned_tools={"outer"}), tools=[outer]))
    assert world.outcomes == ["outer exempt", "lookup granted", "wipe denied"]
    assert world.ran == ["lookup 1"]
    assert '"outer" stopped part of the way through' in said(state)


def test_a_tool_that_calls_itself_is_judged_each_time(world):
    def again(amount: int):
        world.ran.append(amount)
        return tool.invoke({"amount": amount * 10})

    tool = world.tool(again)
    gate = world.gate(capability_map={"again": "refund"}, conditions_asserter=small)
    world.run(world.agent(scripted(call("again", amount=1)), gate=gate, tools=[tool]))
    assert world.ran == [1, 10]


def test_a_bare_string_is_judged_under_the_name_of_its_argument(world):
    plain = Tool("plain", lambda text: world.lookup.invoke(text), "Takes a string.")
    world.run(
        world.agent(scripted(call("plain", text="7")), gate=world.gate(ungoverned_tools={"plain"}), tools=[plain])
    )
    assert (world.ran, world.sealed[-1][2]) == (["lookup 7"], {"order": "7"})


def test_a_tool_run_by_another_middlewares_hook(world):
    hook = before_agent(lambda state, runtime: world.wipe.invoke({}) and None)
    with pytest.raises(GovernanceDenied, match='does not grant "wipe"') as caught:
        world.run(world.agent(scripted(), before=[hook]))
    assert (world.ran, caught.value.tool, caught.value.decision.outcome) == ([], "wipe", "denied")


def test_a_jump_straight_to_the_tools(world):
    @before_model(can_jump_to=["tools"])
    def jump(state, runtime):
        if len(state["messages"]) == 1:
            return {"messages": [AIMessage("", tool_calls=[call("wipe")])], "jump_to": "tools"}
        return None

    world.run(world.agent(scripted(), before=[jump]))
    assert (world.ran, world.outcomes) == ([], ["wipe denied"])


def test_the_tools_of_a_rubric_grader(world):
    verdict = call("GraderResponse", result="satisfied", explanation="Good.", criteria=[])
    grader = ScriptedModel(scripts={"": [call("wipe"), call("lookup"), verdict]})
    agent = world.agent(scripted(), before=[RubricMiddleware(model=grader, tools=world.tools, max_iterations=1)])
    world.run(agent, {"messages": [HumanMessage("go")], "rubric": "Be brief."})
    assert set(world.ran) == {"lookup 1"}
    assert set(world.outcomes) == {"wipe denied", "lookup granted"}


def test_the_boundary_is_where_the_docs_say(world):
    def outer():
        world.wipe.func()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(world.refund.invoke, {"amount": 500}).result()

    gate = world.gate(capability_map={"outer": "lookup"})
    world.run(world.agent(scripted(call("outer")), gate=gate, tools=[world.tool(outer)]))
    assert (world.ran, world.outcomes) == (["wipe", "refund 500"], ["outer granted"])
