"""Threads that were paused in each stored format still resume. The samples must never be made again."""

import sqlite3
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.sqlite import SqliteSaver

from tests.deepagents.support import scripted
from tests.deepagents.test_escalation import APPROVE, REJECT, amounts, asked, refunds
from tests.deepagents.world import LOOSE, World, answer

FORMATS = pytest.mark.parametrize("version", [1, 2])


def restored(world, version, thread):
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.executescript((Path(__file__).parent / "stored" / f"questions-{version}.sql").read_text(encoding="utf-8"))
    options = {} if thread == "subagent" else {"factory": create_agent}
    return world.agent(scripted(), gate=world.gate(escalate=True), checkpointer=SqliteSaver(database), **options)


@FORMATS
@pytest.mark.parametrize("thread", ["paused", "subagent"])
@pytest.mark.parametrize("by_id", [False, True])
def test_an_approval_runs_the_call_once_even_from_two_copies_of_the_thread(version, thread, by_id):
    world, approval = World(), answer("approve", approver="Ana")
    for questions in [], [500]:
        agent = restored(world, version, thread)
        (pause,) = agent.get_state({"configurable": {"thread_id": thread}}).interrupts
        assert amounts(world.resume(agent, {pause.id: approval} if by_id else approval, thread=thread)) == questions
    assert (world.ran, refunds(world)) == (["refund 500"], ["approved", "asked"])
    assert world.rulings("refund", "approved")[0].approver == "Ana"


@FORMATS
def test_a_rejection_stands_though_the_policy_has_loosened(version):
    world = World()
    world.publish(LOOSE)
    world.resume(restored(world, version, "paused"), REJECT, thread="paused")
    assert (world.ran, refunds(world)) == ([], ["rejected"])


@FORMATS
def test_parallel_questions_keep_their_own_answers(version):
    world = World()
    agent = restored(world, version, "parallel")
    questions = asked(world.run(agent, None, thread="parallel"))
    world.resume(agent, {key: APPROVE if n == 600 else REJECT for key, n in questions.items()}, thread="parallel")
    assert (world.ran, sorted(refunds(world))) == (["refund 600"], ["approved", "rejected"])


def test_an_approval_that_format_1_had_already_used_is_not_used_again():
    world = World()
    agent = restored(world, 1, "failed")
    assert (amounts(world.run(agent, None, thread="failed")), world.ran) == ([500], [])
    world.resume(agent, APPROVE, thread="failed")
    assert world.ran == ["refund 500"]


def test_a_question_from_a_later_release_runs_nothing():
    world = World()
    agent = restored(world, 2, "paused")
    paused = agent.checkpointer.get_tuple({"configurable": {"thread_id": "paused"}})
    ((task, (entry,)),) = [(task, value) for task, channel, value in paused.pending_writes if channel == "__resume__"]
    agent.checkpointer.put_writes(paused.config, [("__resume__", [{**entry, "csoai_question": 3}])], task)
    with pytest.raises(ValueError, match="later release"):
        world.resume(agent, APPROVE, thread="paused")
    assert world.ran == []
