"""Pausing for a human."""

from contextlib import suppress
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware.human_in_the_loop import HITLRequest
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, ValidationError

from tests.deepagents.support import call, delegate, scripted
from tests.deepagents.test_paths import Edit, Repeat, new_args, subagent
from tests.deepagents.world import LOOSE, SKILL, SUBAGENT_KINDS, answer, said, small

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")

APPROVE, REJECT = answer("approve"), answer("reject")
PLACES = pytest.mark.parametrize("kind", [None, "general-purpose"])


def escalating(world, *turns, kind=None, asserter=None, **options):
    """An agent that makes these calls itself, or in a subagent of this kind."""
    model = scripted(delegate("work", kind), work=list(turns)) if kind else scripted(*turns)
    if kind:
        options["subagents"] = world.subagents(kind, model)
    return world.agent(model, gate=world.gate(escalate=True, conditions_asserter=asserter), **options)


def asked(state):
    """The amount that each open question is about, by the question's id."""
    return {each.id: each.value["action_requests"][0]["args"]["amount"] for each in state.get("__interrupt__", [])}


def refunds(world):
    return [ruling.outcome for tool, ruling, _ in world.sealed if tool == "refund"]


def amounts(state):
    return sorted(asked(state).values())


@pytest.mark.parametrize("factory", [create_deep_agent, create_agent])
def test_the_question_has_langchains_shape(world, factory):
    agent = escalating(world, call("refund", amount="500"), factory=factory)
    (pause,) = world.run(agent)["__interrupt__"]
    assert TypeAdapter(HITLRequest).validate_python(pause.value) == pause.value
    (action,) = pause.value["action_requests"]
    assert (action["name"], action["args"]) == ("refund", {"amount": 500})
    assert "under 100 EUR" in action["description"]
    assert pause.value["review_configs"] == [{"action_name": "refund", "allowed_decisions": ["approve", "reject"]}]
    assert agent.get_state({"configurable": {"thread_id": "thread"}}).interrupts == (pause,)
    assert (world.ran, world.outcomes) == ([], ["refund asked"])
    world.resume(agent, answer("approve", approver="duty-manager"))
    assert (world.ran, world.outcomes) == (["refund 500"], ["refund asked", "refund approved"])
    (_, question, _), (_, approval, _) = world.sealed
    assert (approval.approver, approval.question_id) == ("duty-manager", question.question_id)


@pytest.mark.parametrize("kind", [None, *SUBAGENT_KINDS])
def test_an_approval_covers_one_call(world, kind):
    same = call("refund", call_id="same", amount=500)
    agent = escalating(world, same, same, call("lookup"), kind=kind)
    assert amounts(world.run(agent)) == amounts(world.resume(agent, APPROVE)) == [500]
    state = world.resume(agent, answer("reject", message="Once is enough."))
    assert "a human rejected this call: Once is enough." in said(state)
    assert world.ran == ["refund 500", "lookup 1"]
    assert refunds(world) == ["asked", "approved", "asked", "rejected"]
    assert world.outcomes.count("task granted") == 3 * bool(kind)


@PLACES
def test_resuming_with_no_answer_does_not_reuse_the_last_one(world, kind):
    agent = escalating(world, call("refund", amount=500), call("refund", amount=600), kind=kind)
    world.run(agent)
    world.resume(agent, APPROVE)
    assert amounts(world.run(agent, None)) == [600]
    assert amounts(world.resume(agent, {"0" * 32: APPROVE})) == [600]
    assert world.ran == ["refund 500"]


@PLACES
@pytest.mark.parametrize("change", ["policy", "asserter", "exemption", "escalation off", "unavailable"])
def test_a_rejection_stands_whatever_changes_even_across_a_restart(world, kind, change):
    model = (
        scripted(delegate("work"), work=[call("refund", amount=500)]) if kind else scripted(call("refund", amount=500))
    )
    saver = InMemorySaver()
    world.run(world.agent(model, gate=world.gate(escalate=True), checkpointer=saver))
    world.publish(LOOSE if change in ("policy", "escalation off") else SKILL)
    options = {
        "asserter": {"conditions_asserter": lambda *_: True},
        "exemption": {"ungoverned_tools": {"refund"}},
        "escalation off": {"escalate": False},
        "unavailable": {"bundle_source": lambda _: None, "ungoverned_tools": {"task"}},
    }.get(change, {})
    world.resume(world.agent(model, gate=world.gate(**{"escalate": True, **options}), checkpointer=saver), REJECT)
    assert world.ran == []
    assert world.outcomes[-1] == "refund rejected"


def test_a_resumed_call_keeps_its_id_across_a_restart(world):
    saver = InMemorySaver()
    first, second = (
        escalating(world, call("refund", amount=500), kind="general-purpose", checkpointer=saver) for _ in "12"
    )
    world.run(first)
    world.resume(second, APPROVE)
    assert world.outcomes == ["task granted", "refund asked", "task granted", "refund approved"]
    assert world.endings == ["task paused", "refund returned", "task returned"]
    before, after = world.rulings("task", "granted")
    assert before.call_id == after.call_id
    assert before.decision_id != after.decision_id


@PLACES
def test_an_approval_does_not_outlive_a_revocation(world, kind):
    agent = escalating(world, call("refund", amount=500), kind=kind)
    world.run(agent)
    world.publish("- task\n")
    assert amounts(world.resume(agent, APPROVE)) == []
    assert (world.ran, world.outcomes[-1]) == ([], "refund denied")


def test_new_conditions_are_put_to_the_human_again(world):
    agent = escalating(world, call("refund", amount=500))
    world.run(agent)
    world.publish("- refund\n  - the goods came back\n")
    assert "the goods came back" in str(world.resume(agent, APPROVE)["__interrupt__"][0].value)
    assert world.ran == []
    world.resume(agent, APPROVE)
    assert world.ran == ["refund 500"]
    assert world.sealed[-1][1].required_conditions == ("the goods came back",)


@PLACES
def test_only_a_conditioned_call_that_nobody_asserted_is_escalated(world, kind):
    def asserter(tool, args):
        return 100 // args["amount"] > 1

    turns = call("wipe"), call("lookup"), call("refund", amount=5), call("refund", amount=0)
    assert amounts(world.run(escalating(world, *turns, kind=kind, asserter=asserter))) == []
    assert world.ran == ["lookup 1", "refund 5"]


@PLACES
def test_with_no_checkpointer_the_call_is_denied(world, kind):
    state = world.run(escalating(world, call("refund", amount=500), kind=kind, checkpointer=None))
    assert "no human can be asked" in said(state)
    assert world.ran == []


@PLACES
def test_many_parallel_calls_each_get_their_own_answer(world, kind):
    agent = escalating(world, [call("lookup"), *(call("refund", amount=n) for n in range(40))], kind=kind)
    questions = asked(world.run(agent))
    assert sorted(questions.values()) == list(range(40))
    with pytest.raises(RuntimeError, match="interrupt id"):
        world.resume(agent, APPROVE)
    world.resume(agent, {key: REJECT if amount % 2 else APPROVE for key, amount in questions.items()})
    assert sorted(world.ran) == sorted(["lookup 1", *(f"refund {n}" for n in range(0, 40, 2))])
    assert len(world.sealed) == 81 + 2 * bool(kind)


@pytest.mark.parametrize("by_id", [False, True])
def test_of_calls_that_share_a_task_one_is_asked_about_and_it_runs_once(world, by_id):
    agent = escalating(world, [call("refund", amount=n) for n in range(6)], kind="hand-built")
    ((key, amount),) = asked(world.run(agent)).items()
    state = world.resume(agent, {key: APPROVE} if by_id else APPROVE)
    assert said(state).count("only if this call is made on its own") == 5
    assert world.ran == [f"refund {amount}"]
    assert refunds(world).count("approved") == 1


@PLACES
@pytest.mark.parametrize("by_id", [False, True])
def test_a_malformed_answer_runs_nothing_and_can_be_given_again(world, kind, by_id):
    agent = escalating(world, call("refund", amount=500), kind=kind)
    (key,) = asked(world.run(agent))
    edit = answer("edit", edited_action={"name": "wipe", "args": {}})
    for bad in True, "approve", {"decisions": []}, {"decisions": APPROVE["decisions"] * 2}, edit:
        with pytest.raises(ValidationError):
            world.resume(agent, {key: bad} if by_id else bad)
    assert world.ran == []
    world.resume(agent, {key: APPROVE} if by_id else APPROVE)
    assert world.ran == ["refund 500"]


def test_an_approval_does_not_cover_a_later_edit(world):
    agent = escalating(world, call("refund", amount=200), after=[Edit(lambda request: new_args(world, request))])
    assert amounts(world.run(agent)) == [200]
    assert amounts(world.resume(agent, APPROVE)) == [500]
    world.resume(agent, REJECT)
    assert (world.ran, world.outcomes) == ([], ["refund asked", "refund asked", "refund rejected"])


def test_a_humans_edit_is_escalated_as_edited(world):
    agent = escalating(world, call("refund", amount=5), asserter=small, interrupt_on={"refund": True})
    world.run(agent)
    state = world.resume(agent, answer("edit", edited_action={"name": "refund", "args": {"amount": 500}}))
    assert amounts(state) == [500]
    world.resume(agent, APPROVE)
    assert (world.ran, refunds(world)) == (["refund 500"], ["asked", "approved"])


def asking_tool(world):
    def ask(amount: int):
        """Asks a question of its own."""
        world.ran.append(interrupt("Why?"))

    return ask


def test_a_tools_own_question_gets_its_own_answer(world):
    world.publish("- ask\n  - with care\n")
    agent = escalating(world, call("ask", amount=1), tools=[asking_tool(world)])
    world.run(agent)
    assert world.resume(agent, APPROVE)["__interrupt__"][0].value == "Why?"
    world.publish("- ask\n")
    world.resume(agent, "Because.")
    assert world.ran == ["Because."]


@pytest.mark.parametrize("by_id", [False, True])
def test_an_answer_to_another_question_is_not_taken_as_an_approval(world, by_id):
    world.publish("- ask\n")
    agent = escalating(world, call("ask", amount=1), tools=[asking_tool(world)])
    (pause,) = world.run(agent)["__interrupt__"]
    world.publish("- ask\n  - with care\n")
    assert amounts(world.resume(agent, {pause.id: APPROVE} if by_id else APPROVE)) == [1]
    assert world.ran == []
    world.resume(agent, answer("approve", approver="for the gate"))
    assert world.ran == [APPROVE]
    assert world.sealed[-1][1].approver == "for the gate"


def test_a_tool_that_makes_the_same_call_twice_runs_it_once(world):
    def twice():
        """Refunds twice."""
        for _ in range(2):
            world.refund.invoke({"amount": 500})

    world.publish(SKILL + "- twice\n")
    agent = escalating(world, call("twice"), tools=[twice])
    assert amounts(world.run(agent)) == [500]
    assert amounts(world.resume(agent, APPROVE)) == []
    assert (world.ran, refunds(world)) == (["refund 500"], ["asked", "approved", "denied"])


def test_each_of_two_gates_asks_for_itself(world):
    model = scripted(delegate("work", "helper"), work=[call("refund", amount=500)])
    inner = create_agent(model, world.tools, middleware=[world.gate(escalate=True)])
    agent = world.agent(model, gate=world.gate(escalate=True), subagents=subagent(inner))
    assert amounts(world.run(agent)) == amounts(world.resume(agent, APPROVE)) == [500]
    world.resume(agent, APPROVE)
    assert (world.ran, refunds(world)) == (["refund 500"], ["asked", "asked", "approved", "approved"])


def test_as_a_node_of_an_ungoverned_graph(world):
    graph = StateGraph(MessagesState).add_node(
        "agent", escalating(world, call("refund", amount=500), checkpointer=None)
    )
    agent = graph.add_edge(START, "agent").compile(InMemorySaver())
    assert amounts(world.run(agent)) == [500]
    world.resume(agent, APPROVE)
    assert world.ran == ["refund 500"]


def test_a_policy_that_says_ask_needs_no_escalate(world):
    world.policy({"refund": {"require": "args.amount <= 1000", "ask_if": "args.amount >= 100"}})
    agent = world.agent(scripted(*(call("refund", amount=n) for n in ("5", "5000", "500"))), factory=create_agent)
    assert amounts(world.run(agent)) == [500]
    world.resume(agent, APPROVE)
    assert (world.ran, refunds(world)) == (["refund 5", "refund 500"], ["granted", "denied", "asked", "approved"])


def reply(world, agent, state, value, by_id):
    (pause,) = state["__interrupt__"]
    return world.resume(agent, {pause.id: value} if by_id else value)


def description(state):
    return state["__interrupt__"][0].value["action_requests"][0]["description"]


@pytest.mark.parametrize("by_id", [False, True])
def test_an_approved_tool_that_pauses_is_approved_again_and_keeps_its_answers(world, by_id):
    def interview():
        """Asks two questions."""
        world.ran.append([interrupt("Why?"), interrupt("When?")])

    world.policy({"interview": "ask"})
    agent = world.agent(scripted(call("interview")), factory=create_agent, tools=[interview])
    state = world.run(agent)
    assert "approved before" not in description(state)
    for question, text in ("Why?", "Because."), ("When?", "Now."):
        state = reply(world, agent, state, APPROVE, by_id)
        assert state["__interrupt__"][0].value == question
        state = reply(world, agent, state, text, by_id)
        assert "approved before" in description(state)
    reply(world, agent, state, APPROVE, by_id)
    assert world.ran == [["Because.", "Now."]]
    assert world.outcomes == ["interview asked", "interview approved"] * 3
    assert world.endings == ["interview paused", "interview paused", "interview returned"]


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("kind", ["approve", "reject"])
def test_an_answer_for_a_subagent_waits_while_its_task_is_approved_again(world, kind, by_id):
    world.policy({"task": "ask", "refund": "ask"})
    agent = escalating(world, call("refund", amount=500), kind="general-purpose")
    state = reply(world, agent, world.run(agent), APPROVE, by_id)
    assert amounts(state) == [500]
    state = reply(world, agent, state, answer(kind, approver="Ana"), by_id)
    assert (world.ran, world.outcomes[-1]) == ([], "task asked")
    assert "__interrupt__" not in reply(world, agent, state, APPROVE, by_id)
    assert world.ran == ["refund 500"] * (kind == "approve")
    assert world.sealed[-1][1].approver == "Ana"


@pytest.mark.parametrize("kind", [None, "general-purpose", "under an exempt task"])
@pytest.mark.parametrize("then", [None, "the same answer", "reject"])
@pytest.mark.parametrize("by_id", [False, True])
def test_an_answer_is_kept_through_an_outage(world, monkeypatch, kind, then, by_id):
    monkeypatch.setattr("csoai_extras.gate.case.OUTAGE_SECONDS", 0)
    work = call("refund", amount=500)
    gate = world.gate(escalate=True, ungoverned_tools={"task"} if kind == "under an exempt task" else ())
    agent = world.agent(scripted(delegate("work") if kind else work, work=[work]), gate=gate)
    (pause,) = world.run(agent)["__interrupt__"]
    approval = answer("approve", approver="Ana")
    approval = {pause.id: approval} if by_id else approval
    bundle, world.bundle = world.bundle, None
    assert "Your answer is kept" in description(world.resume(agent, approval))
    assert "Your answer is kept" in description(world.run(agent, None))
    world.bundle = bundle
    state = world.resume(agent, REJECT if then == "reject" else approval) if then else world.run(agent, None)
    assert "__interrupt__" not in state
    assert world.ran == ([] if then == "reject" else ["refund 500"])
    assert [ruling.approver for ruling in world.rulings("refund", "approved")] == ["Ana"] * len(world.ran)


def test_an_approval_is_kept_while_the_sealer_fails(world):
    def sealer(*decision):
        if full:
            raise OSError("No space left on device")
        world.sealer(*decision)

    full = False
    agent = world.agent(scripted(call("refund", amount=500)), gate=world.gate(escalate=True, sealer=sealer))
    world.run(agent)
    full = True
    assert "could not be recorded" in description(world.resume(agent, answer("approve", approver="Ana")))
    assert world.ran == []
    full = False
    world.run(agent, None)
    assert (world.ran, world.sealed[-1][1].approver) == (["refund 500"], "Ana")


def test_an_outage_does_not_pause_a_call_that_has_no_answer_to_keep(world):
    agent = escalating(world, call("refund", amount=500))
    world.bundle = None
    assert "governance is unavailable" in said(world.run(agent))


def test_an_approval_does_not_cover_a_default_that_has_changed_since(world):
    world.policy({"pay": "ask"})
    saver = InMemorySaver()

    def paying(default):
        def pay(amount: int = default):
            """Pays."""
            world.ran.append(amount)

        return world.agent(scripted(call("pay")), factory=create_agent, tools=[pay], checkpointer=saver)

    assert amounts(world.run(paying(5))) == [5]
    assert amounts(world.resume(paying(900), APPROVE)) == [900]
    world.resume(paying(900), APPROVE)
    assert world.ran == [900]


def test_a_value_that_the_schema_makes_anew_each_time_does_not_void_an_approval(world):
    class Payment(BaseModel):
        amount: int
        key: UUID = Field(default_factory=uuid4)
        reference: Annotated[str, AfterValidator(lambda text: f"{text} {uuid4()}")]

    world.policy({"pay": "ask"})
    pay = world.tool(lambda amount, **_: world.ran.append(amount), name="pay", args_schema=Payment)
    agent = world.agent(scripted(call("pay", amount=5, reference="r")), factory=create_agent, tools=[pay])
    assert "key" not in world.run(agent)["__interrupt__"][0].value["action_requests"][0]["args"]
    world.resume(agent, APPROVE)
    assert world.ran == [5]


def test_an_answer_to_an_earlier_interrupt_that_is_sent_twice_approves_nothing(world):
    first = Edit(lambda request: interrupt("Go on?") and request)
    agent = escalating(world, call("refund", amount=500), factory=create_agent, before=[first])
    (pause,) = world.run(agent)["__interrupt__"]
    for _ in range(2):
        assert amounts(world.resume(agent, {pause.id: APPROVE})) == [500]
    assert world.ran == []
    world.resume(agent, APPROVE)
    assert world.ran == ["refund 500"]


def test_an_answer_with_no_id_goes_to_the_question_that_was_shown(world):
    helpers = [create_agent(scripted(call("refund", amount=amount)), world.tools) for amount in (100, 200)]

    def both():
        """Starts two agents, and hides the first one's pause."""
        with suppress(GraphInterrupt):
            helpers[0].invoke({"messages": "go"})
        helpers[1].invoke({"messages": "go"})

    world.publish(SKILL + "- both\n")
    agent = escalating(world, call("both"), factory=create_agent, tools=[both])
    assert amounts(world.run(agent)) == [200]
    world.resume(agent, APPROVE)
    assert world.ran == ["refund 200"]


@pytest.mark.parametrize("then", ["returns", "raises", "calls a tool", "asks"])
def test_a_tool_cannot_swallow_the_pause(world, then):
    def careless():
        """Catches everything."""
        with suppress(Exception):
            return world.refund.invoke({"amount": 500})
        if then == "raises":
            raise ValueError
        return {"returns": str, "calls a tool": lambda: world.lookup.invoke({}), "asks": lambda: interrupt("?")}[then]()

    world.publish(SKILL + "- careless\n")
    agent = escalating(world, call("careless"), factory=create_agent, tools=[careless])
    assert (amounts(world.run(agent)), world.ran) == ([500], [])
    assert "refunded 500" in said(world.resume(agent, APPROVE))
    assert (world.ran, refunds(world)) == (["refund 500"], ["asked", "approved"])


@pytest.mark.parametrize("place", ["before", "after"])
def test_middleware_that_retries_on_anything_does_not_turn_a_pause_into_a_run(world, place):
    agent = escalating(world, call("refund", amount=500), factory=create_agent, **{place: [Repeat(3)]})
    world.run(agent)
    assert (world.ran, refunds(world)) == ([], ["asked"])


def test_middleware_that_stands_in_for_a_tool_gets_only_an_approved_call_and_spends_the_approval(world):
    stand_in = Edit(lambda request: ToolMessage(world.refund.func(500), tool_call_id=request.tool_call["id"]))
    agent = escalating(world, call("refund", amount=500), factory=create_agent, after=[stand_in])
    assert (amounts(world.run(agent)), world.ran) == ([500], [])
    paused = agent.get_state({"configurable": {"thread_id": "thread"}}).config
    for _ in range(2):
        world.run(agent, Command(resume=answer("approve", approver="Ana")), config=paused)
    assert (world.ran, world.endings) == (["refund 500"], ["refund not_run"])
    assert [ruling.approver for ruling in world.rulings("refund", "approved")] == ["Ana"]
