"""Pausing for a human."""

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware.human_in_the_loop import HITLRequest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import TypeAdapter, ValidationError

from tests.deepagents.support import call, delegate, scripted
from tests.deepagents.test_paths import Edit, new_args, subagent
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
    assert world.ran == world.sealed == []
    world.resume(agent, answer("approve", approver="duty-manager"))
    assert (world.ran, world.outcomes) == (["refund 500"], ["refund approved"])
    assert world.sealed[0][1].approver == "duty-manager"


@pytest.mark.parametrize("kind", [None, *SUBAGENT_KINDS])
def test_an_approval_covers_one_call(world, kind):
    same = call("refund", call_id="same", amount=500)
    agent = escalating(world, same, same, call("lookup"), kind=kind)
    assert amounts(world.run(agent)) == amounts(world.resume(agent, APPROVE)) == [500]
    state = world.resume(agent, answer("reject", message="Once is enough."))
    assert "a human rejected this call: Once is enough." in said(state)
    assert world.ran == ["refund 500", "lookup 1"]
    assert world.outcomes == ["task granted"] * bool(kind) + ["refund approved", "refund rejected", "lookup granted"]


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
    assert world.outcomes == ["task granted", "task granted", "refund approved"]
    assert world.sealed[0][1].decision_id == world.sealed[1][1].decision_id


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
    assert world.sealed[0][1].required_conditions == ("the goods came back",)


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
    assert len(world.sealed) == 41 + bool(kind)


@pytest.mark.parametrize("by_id", [False, True])
def test_of_calls_that_share_a_task_one_is_asked_about_and_it_runs_once(world, by_id):
    agent = escalating(world, [call("refund", amount=n) for n in range(6)], kind="hand-built")
    ((key, amount),) = asked(world.run(agent)).items()
    state = world.resume(agent, {key: APPROVE} if by_id else APPROVE)
    assert said(state).count("only if the call is made on its own") == 5
    assert world.ran == [f"refund {amount}"]
    assert len(world.sealed) == 7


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
    assert (world.ran, world.outcomes) == ([], ["refund approved", "refund rejected"])


def test_a_humans_edit_is_escalated_as_edited(world):
    agent = escalating(world, call("refund", amount=5), asserter=small, interrupt_on={"refund": True})
    world.run(agent)
    state = world.resume(agent, answer("edit", edited_action={"name": "refund", "args": {"amount": 500}}))
    assert amounts(state) == [500]
    world.resume(agent, APPROVE)
    assert (world.ran, world.outcomes) == (["refund 500"], ["refund approved"])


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
    assert world.resume(agent, APPROVE)["__interrupt__"][0].value == "Why?"
    world.resume(agent, "Because.")
    assert world.ran == ["Because."]


def test_a_tool_that_makes_the_same_call_twice_runs_it_once(world):
    def twice():
        """Refunds twice."""
        for _ in range(2):
            world.refund.invoke({"amount": 500})

    world.publish(SKILL + "- twice\n")
    agent = escalating(world, call("twice"), tools=[twice])
    assert amounts(world.run(agent)) == [500]
    assert amounts(world.resume(agent, APPROVE)) == []
    assert (world.ran, world.outcomes) == (["refund 500"], ["twice granted", "refund approved", "refund denied"])


def test_each_of_two_gates_asks_for_itself(world):
    model = scripted(delegate("work", "helper"), work=[call("refund", amount=500)])
    inner = create_agent(model, world.tools, middleware=[world.gate(escalate=True)])
    agent = world.agent(model, gate=world.gate(escalate=True), subagents=subagent(inner))
    assert amounts(world.run(agent)) == amounts(world.resume(agent, APPROVE)) == [500]
    world.resume(agent, APPROVE)
    assert (world.ran, world.outcomes) == (["refund 500"], ["task granted", "refund approved", "refund approved"])


def test_as_a_node_of_an_ungoverned_graph(world):
    graph = StateGraph(MessagesState).add_node(
        "agent", escalating(world, call("refund", amount=500), checkpointer=None)
    )
    agent = graph.add_edge(START, "agent").compile(InMemorySaver())
    assert amounts(world.run(agent)) == [500]
    world.resume(agent, APPROVE)
    assert world.ran == ["refund 500"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_question(world, version):
    saver = InMemorySaver()
    agent = escalating(world, call("refund", amount=500), checkpointer=saver)
    world.run(agent)
    paused = saver.get_tuple({"configurable": {"thread_id": "thread"}})
    ((task, (entry,)),) = [(task, value) for task, channel, value in paused.pending_writes if channel == "__resume__"]
    stored = {
        "csoai_question": version,
        "call_id": entry["call_id"],
        "conditions": ["under 100 EUR"],
        "request": {"action_requests": [], "review_configs": []},
    }
    saver.put_writes(paused.config, [("__resume__", [stored])], task)
    if version == 1:
        world.resume(agent, APPROVE)
    else:
        with pytest.raises(ValueError, match="later release"):
            world.resume(agent, APPROVE)
    assert world.ran == (["refund 500"] if version == 1 else [])
