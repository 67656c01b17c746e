"""Each start of a tool has a judgement, a record and a result of its own, and belongs to a run."""

import asyncio
import os
import signal
from contextlib import suppress

import pytest
from blockbuster import blockbuster_ctx
from langchain.agents import create_agent
from langchain.agents.middleware import ToolCallLimitMiddleware, ToolRetryMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool, ToolException
from langchain_quickjs import CodeInterpreterMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

from csoai_extras.sealing import BatchSealer, audit
from tests.deepagents.support import call, delegate, scripted
from tests.deepagents.test_escalation import APPROVE, amounts, description, refunds
from tests.deepagents.test_paths import Edit, new_args, subagent
from tests.deepagents.world import LOOSE, SKILL, SUBAGENT_KINDS, World, answer, said
from tests.support.evidence import KEY, KEYS

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")

PLACES = pytest.mark.parametrize("place", ["before", "after"])
REFUND = call("refund", amount=900)
THREAD = {"configurable": {"thread_id": "thread"}}


def lose_replies(world, count):
    """The refund is paid, but its first few replies are lost."""

    def refund(amount: int):
        world.ran.append(amount)
        if len(world.ran) <= count:
            raise TimeoutError

    world.tools[1] = world.refund = world.tool(refund)


def agent_for(world, *turns, **options):
    return world.agent(scripted(*turns), factory=create_agent, **options)


def retry(place):
    return {place: [ToolRetryMiddleware(initial_delay=0, jitter=False)]}


# ---- Retries, reruns and replays


@PLACES
def test_each_retry_is_in_the_signed_trail(world, place, tmp_path):
    world.publish(LOOSE)
    lose_replies(world, 2)
    with BatchSealer(tmp_path, key=KEY) as sealer:
        world.run(agent_for(world, REFUND, gate=world.gate(sealer=sealer), **retry(place)))
    calls = list(audit(tmp_path, KEYS).calls())
    assert [(each.outcome, each.ending.status) for each in calls] == [("granted", "raised")] * 2 + [
        ("granted", "returned")
    ]
    assert len(world.ran) == 3


@PLACES
def test_each_retry_is_asserted_once_and_keeps_the_calls_id(world, place):
    lose_replies(world, 9)
    answers = [False, True, True]
    world.run(agent_for(world, REFUND, gate=world.gate(conditions_asserter=lambda *_: answers.pop()), **retry(place)))
    assert (world.ran, refunds(world)) == ([900, 900], ["asserted", "asserted", "denied"])
    assert len({ruling.call_id for _, ruling, _ in world.sealed}) == 1


@PLACES
def test_a_revocation_stops_the_retries(world, place):
    def refund(amount: int):
        world.ran.append(amount)
        world.publish("- lookup\n")
        raise TimeoutError

    world.publish(LOOSE)
    world.tools[1] = world.tool(refund)
    world.run(agent_for(world, REFUND, **retry(place)))
    assert (world.ran, refunds(world)) == ([900], ["granted", "denied"])


@PLACES
def test_an_approval_does_not_cover_a_retry(world, place):
    lose_replies(world, 1)
    agent = agent_for(world, REFUND, gate=world.gate(escalate=True), **retry(place))
    world.run(agent)
    assert (amounts(world.resume(agent, APPROVE)), world.ran) == ([900], [900])
    assert (amounts(world.resume(agent, APPROVE)), world.ran) == ([], [900, 900])
    assert refunds(world) == ["asked", "approved", "asked", "approved"]


@pytest.mark.parametrize("again", [None, Command(resume=APPROVE)])
def test_an_approval_does_not_cover_a_rerun_after_a_restart(world, again):
    lose_replies(world, 2)
    saver = InMemorySaver()
    for step in "go", Command(resume=APPROVE), again:
        with suppress(TimeoutError):
            world.run(agent_for(world, REFUND, gate=world.gate(escalate=True), checkpointer=saver), step)
    assert (world.ran, refunds(world)) == ([900], ["asked", "approved", "asked"])


@pytest.mark.parametrize("by_id", [False, True])
def test_an_answer_sent_twice_to_one_checkpoint_pays_once(world, by_id):
    agent = agent_for(world, REFUND, gate=world.gate(escalate=True))
    (pause,) = world.run(agent)["__interrupt__"]
    paused = agent.get_state(THREAD).config
    for given in [Command(resume={pause.id: APPROVE} if by_id else APPROVE)] * 2 + [None]:
        world.run(agent, given, config=paused)
    assert world.ran == ["refund 900"]


def test_a_node_that_langgraph_retries_is_judged_again(world):
    lose_replies(world, 1)
    graph = StateGraph(MessagesState)
    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=TimeoutError)
    graph.add_node("pay", lambda state: world.refund.invoke({"amount": 900}), retry_policy=policy)
    inner = graph.add_edge(START, "pay").compile()
    agent = world.agent(scripted(delegate("work", "helper")), gate=world.gate(escalate=True), subagents=subagent(inner))
    world.run(agent)
    assert (amounts(world.resume(agent, APPROVE)), world.ran) == ([900], [900])


def test_a_tool_class_that_repeats_run_is_judged_each_time(world):
    class Twice(StructuredTool):
        def invoke(self, input, config=None):
            return super().invoke(input, config) and super().invoke(input, config)

    world.policy({"refund": {"budgets": [{"max": 1, "per": "run"}]}})
    world.tools[1] = Twice.from_function(world.refund.func, description="Pays twice.")
    world.run(agent_for(world, REFUND))
    assert (world.ran, refunds(world)) == (["refund 900"], ["granted", "denied"])


def test_the_approver_is_recorded_even_if_the_asserter_has_changed_its_mind(world):
    saver = InMemorySaver()
    for step, holds in ("go", False), (Command(resume=answer("approve", approver="Ana")), True):
        gate = world.gate(escalate=True, conditions_asserter=lambda *_, holds=holds: holds)
        world.run(agent_for(world, REFUND, gate=gate, checkpointer=saver), step)
    assert [ruling.approver for _, ruling, _ in world.sealed if ruling.allowed] == ["Ana"]


# ---- Calls that do not run


@pytest.mark.parametrize("way", ["answered", "raised", "limited", "no such tool", "changed"])
def test_a_call_that_middleware_stops_or_changes_is_not_shown_as_having_run(world, way):
    world.policy({"refund": {"budgets": [{"sum": "args.amount", "max": 1000, "per": "run"}]}})
    inner = {
        "answered": Edit(lambda request: ToolMessage("No.", tool_call_id=request.tool_call["id"])),
        "raised": Edit(lambda request: 1 / 0),
        "limited": ToolCallLimitMiddleware(run_limit=0),
        "no such tool": Edit(lambda request: request.override(tool=None, tool_call={**REFUND, "name": "gone"})),
        "changed": Edit(lambda request: new_args(world, request)),
    }[way]
    with suppress(ZeroDivisionError):
        world.run(agent_for(world, REFUND, after=[inner]))
    assert world.ran == ["refund 500"] * (way == "changed")
    assert [args for _, ruling, args in world.sealed if ruling.allowed] == [{"amount": 500}] * len(world.ran)


def test_a_call_that_has_no_tool_is_checked_before_middleware_carries_it_out(world):
    world.policy({"bash": {"budgets": [{"max": 1, "per": "run"}]}})
    stand_in = Edit(lambda request: ToolMessage(world.wipe.func(), tool_call_id=request.tool_call["id"]))
    world.run(agent_for(world, call("bash"), call("bash"), after=[stand_in]))
    assert (world.ran, world.outcomes, world.endings) == (["wipe"], ["bash granted", "bash denied"], ["bash returned"])


def test_a_granted_name_that_nothing_carries_out_did_not_run(world):
    world.policy({"crm_*": "allow"})
    assert "not a valid tool" in said(world.run(agent_for(world, call("crm_invented"))))
    assert world.endings == ["crm_invented not_run"]


@pytest.mark.parametrize("schema", [None, {"type": "object", "properties": {"amount": {"type": "integer"}}}])
def test_a_tool_supplied_further_in_is_judged_by_its_own_schema(world, schema):
    world.policy({"pay": {"require": "args.amount != 900"}})
    pay = world.tool(world.refund.func, name="pay", args_schema=schema)
    world.run(agent_for(world, call("pay", amount="900"), after=[Edit(lambda request: request.override(tool=pay))]))
    assert (world.ran, world.outcomes, world.endings) == ([], ["pay granted", "pay denied"], ["pay not_run"])


def test_under_two_gates_a_refusal_by_the_second_costs_nothing_at_the_first(world):
    own = World()
    own.publish("- lookup\n")
    world.publish(LOOSE)
    model = scripted(delegate("work", "helper"), work=[REFUND, call("lookup")])

    def unrecorded(tool, ruling, args):
        raise OSError

    inner = create_agent(model, world.tools, middleware=[own.gate(sealer=unrecorded)])
    world.run(world.agent(model, subagents=subagent(inner)))
    assert (world.ran, world.outcomes) == ([], ["task granted", "lookup granted"])
    assert world.endings == ["lookup not_run", "task returned"]


# ---- Results


def failing(error):
    def act():
        raise error

    return act


ERROR_MESSAGE = ToolMessage("No such file.", tool_call_id="1", status="error")


@pytest.mark.parametrize(
    ("act", "options", "status"),
    [
        (lambda: "done", {}, "returned"),
        (lambda: Command(update={"messages": [ToolMessage("done", tool_call_id="1")]}), {}, "returned"),
        (failing(OSError()), {}, "raised"),
        (failing(ToolException("no")), {"handle_tool_error": True}, "raised"),
        (lambda: ERROR_MESSAGE, {}, "raised"),
        (lambda: Command(update={"messages": [ERROR_MESSAGE]}), {}, "raised"),
        (lambda: interrupt("Why?"), {}, "paused"),
    ],
)
@pytest.mark.parametrize("caller", ["model", "tool"])
def test_how_a_call_ended(world, act, options, status, caller):
    tool = world.tool(act, name="act", **options)
    outer = world.tool(lambda: tool.invoke({}) and "done", name="outer")
    world.policy({"*": "allow"})
    with suppress(OSError):
        world.run(agent_for(world, call("act" if caller == "model" else "outer", call_id="1"), tools=[tool, outer]))
    assert world.endings[0] == f"act {status}"
    assert len(world.endings) == len(world.sealed)


def test_a_call_that_the_tools_schema_refuses_has_failed(world):
    world.publish(LOOSE)
    world.run(agent_for(world, call("refund", amount="much")))
    assert world.endings == ["refund raised"]


def test_a_cancelled_call():
    world = World("ainvoke")
    world.policy({"wait": "allow"})

    async def main():
        async def wait():
            """Never ends."""
            running.cancel()
            await asyncio.Event().wait()

        running = asyncio.create_task(agent_for(world, call("wait"), tools=[wait]).ainvoke({"messages": "go"}, THREAD))
        with suppress(asyncio.CancelledError):
            await running

    asyncio.run(main())
    assert world.endings == ["wait cancelled"]


# ---- Runs and subagents


@pytest.mark.parametrize("kind", SUBAGENT_KINDS)
def test_a_subagents_calls_belong_to_its_parents_run(world, kind):
    world.policy({"task": "allow", "lookup": "allow", "refund": {"require": '!("lookup" in run.tools)'}})
    model = scripted(REFUND, delegate("work", kind), REFUND, work=[call("lookup")])
    world.run(world.agent(model, subagents=world.subagents(kind, model), name="main"), thread=17)
    assert world.ran == ["refund 900", "lookup 1"]
    assert [(ruling.run_id, ruling.subagent) for _, ruling, _ in world.sealed] == [
        ("17", name) for name in (None, None, kind, None)
    ]


@pytest.mark.parametrize(
    ("configs", "paid"),
    [
        ([THREAD, THREAD], 1),
        ([THREAD, {"thread_id": "thread"}], 1),
        ([THREAD, {"thread_id": "2"}], 2),
        ([{"tags": []}] * 2, 2),
    ],
)
def test_a_budget_lasts_for_a_thread_or_with_none_for_one_invocation(world, configs, paid):
    world.policy({"task": "allow", "refund": {"budgets": [{"max": 1, "per": "run"}]}})
    for config in configs:
        model = scripted([REFUND, delegate("work")], work=[REFUND])
        world.run(world.agent(model, checkpointer=None), config=config)
    assert len(world.ran) == len({ruling.run_id for _, ruling, _ in world.sealed}) == paid


def test_a_subagent_cannot_leave_the_run_by_taking_a_thread_of_its_own(world):
    world.policy({"helper": "allow", "refund": {"budgets": [{"max": 1, "per": "run"}]}})
    inner = agent_for(world, REFUND, gate=(gate := world.gate()), name="payer")
    helper = world.tool(lambda: said(inner.invoke({"messages": "go"}, {"thread_id": "other"})), name="helper")
    world.run(agent_for(world, REFUND, call("helper"), gate=gate, tools=[helper]))
    assert world.ran == ["refund 900"]
    assert (world.sealed[-1][1].run_id, world.sealed[-1][1].subagent) == ("thread", "payer")


# ---- Scripts


def scripting(world, *scripts, **options):
    interpreter = CodeInterpreterMiddleware(ptc=["lookup", "refund", "wipe"], timeout=600)
    return agent_for(world, *(call("eval", code=code) for code in scripts), after=[interpreter], **options)


def test_each_call_of_a_script_is_judged_in_its_own_run(world):
    world.policy({"eval": "allow", "refund": {"budgets": [{"max": 2, "per": "run"}]}})
    code = "for (let i = 0; i < 3; i++) try { await tools.refund({amount: 1}) } catch (e) {}"
    agent = scripting(world, code, "await tools.wipe({})")
    for thread in "ab":
        world.run(agent, thread=thread)
    assert world.ran == ["refund 1"] * 4
    assert [ruling.run_id for ruling in world.rulings("refund", "granted")] == list("aabb")
    assert len(world.rulings("refund", "denied")) == len(world.rulings("wipe", "denied")) == 2


@pytest.mark.parametrize(
    "code", ["PAY", "try { PAY } catch (e) {}", "for (;;) try { PAY; break } catch (e) { throw e }"]
)
def test_a_script_pauses_for_a_human_even_if_it_catches_the_pause(world, code):
    world.publish(SKILL + "- eval\n")
    code = "await tools.lookup({}); " + code.replace("PAY", "await tools.refund({amount: 900})")
    agent = scripting(world, code, gate=world.gate(escalate=True))
    assert (amounts(world.run(agent)), world.ran, refunds(world)) == ([900], ["lookup 1"], ["asked"])
    world.resume(agent, APPROVE)
    assert world.ran == ["lookup 1", "lookup 1", "refund 900"]
    assert len(world.rulings("lookup", "granted")) == len(world.rulings("eval", "granted")) == 2


def test_an_answer_for_a_call_in_a_script_is_kept_through_an_outage(world):
    world.publish(SKILL + "- eval\n")
    agent = scripting(world, "await tools.refund({amount: 900})", gate=world.gate(escalate=True))
    world.run(agent)
    bundle, world.bundle = world.bundle, None
    assert "Your answer is kept" in description(world.resume(agent, APPROVE))
    world.bundle = bundle
    assert (amounts(world.run(agent, None)), world.ran) == ([], ["refund 900"])


def test_an_outage_after_the_approved_call_does_not_pause_the_script_again(world):
    def refund(amount: int):
        world.ran.append(amount)
        world.bundle = None

    world.publish(SKILL + "- eval\n")
    world.tools[1] = world.tool(refund)
    agent = scripting(world, "await tools.refund({amount: 9}); await tools.lookup({})", gate=world.gate(escalate=True))
    world.run(agent)
    assert (amounts(world.resume(agent, APPROVE)), world.ran) == ([], [9])


def test_one_approval_pays_one_of_a_scripts_parallel_calls(world):
    world.publish(SKILL + "- eval\n")
    code = "await Promise.allSettled([1, 2, 3].map(() => tools.refund({amount: 900})))"
    agent = scripting(world, code, gate=world.gate(escalate=True))
    assert amounts(world.run(agent)) == [900]
    assert (amounts(world.resume(agent, APPROVE)), world.ran) == ([], ["refund 900"])


# ---- Servers


def test_nothing_blocks_the_event_loop_even_for_a_sync_call_in_an_async_tool(tmp_path):
    world = World("ainvoke")

    async def outer():
        """Calls a tool the sync way."""
        return world.lookup.invoke({})

    budget = {"budgets": [{"max": 5, "per": "day"}], "require": "run.tools.size() < 9"}
    world.policy({"outer": "allow", "lookup": budget, "refund": "ask"})

    async def main(agent):
        with blockbuster_ctx():
            for given in {"messages": "go"}, Command(resume=APPROVE):
                await agent.ainvoke(given, THREAD)

    with BatchSealer(tmp_path, key=KEY) as sealer:
        gate = world.gate(sealer=sealer)
        asyncio.run(main(agent_for(world, call("outer"), call("wipe"), REFUND, gate=gate, tools=[outer])))
    assert world.ran == ["lookup 1", "refund 900"]
    trail = [(each.tool, each.outcome, each.ending and each.ending.status) for each in audit(tmp_path, KEYS).calls()]
    assert trail == [
        ("outer", "granted", "returned"),
        ("lookup", "granted", "returned"),
        ("wipe", "denied", None),
        ("refund", "asked", None),
        ("refund", "approved", "returned"),
    ]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_worker_forked_after_a_warm_up_answers(tmp_path):
    world = World("ainvoke")
    with BatchSealer(tmp_path, key=KEY) as sealer:
        agent = agent_for(world, call("lookup"), gate=world.gate(sealer=sealer))
        world.run(agent)
        if (child := os.fork()) == 0:
            try:
                signal.alarm(60)
                world.run(agent, thread="child")
            finally:
                os._exit(len(world.ran) != 2)
        assert os.waitpid(child, 0)[1] == 0
