"""Real agents, driven through random retries, failures, restarts, resumes, replays, outages and revocations.

The test keeps its own books. A tool that starts must find an allowed record that no other start has used, and under
`ask` an approval that a human gave for that very call, in answer to a question that was shown.
"""

import os
import random
from collections import Counter
from contextlib import suppress

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from tests.deepagents.support import call, scripted
from tests.deepagents.world import Sealer, World, answer, hand_built

SEEDS = int(os.environ.get("CSOAI_RANDOM_RUNS", "16"))
THREAD = {"configurable": {"thread_id": "thread"}}


class Trial:
    def __init__(self, seed, mode):
        self.world, self.seed, self.random, self.saver = World(mode), seed, random.Random(seed), InMemorySaver()
        self.calm, self.disk_full, self.faults = False, False, []
        self.starts, self.used, self.approvals, self.paused_at, self.last = Counter(), {}, {}, [], None
        orders = iter(range(100))
        pick = self.random.choice
        self.turns = [[call("pay", order=next(orders)) for _ in range(pick([1, 1, 2]))] for _ in range(pick([1, 2, 3]))]
        self.shape, self.retry = pick(["direct", "direct", "subagent", "one node"]), pick([None, "before", "after"])
        self.helper_rule = pick(["allow", "allow", "ask"])
        self.publish("ask")
        self.restart()

    def publish(self, rule):
        self.rule = rule
        self.world.policy({"helper": self.helper_rule, "pay": rule})

    def restart(self):
        trial, world = self, self.world

        class Disk(Sealer):
            def __call__(self, *decision):
                if trial.disk_full:
                    raise OSError("No space left on device")
                super().__call__(*decision)

            def result(self, result):
                world.sealer.result(result)

        pay, model = world.tool(self.pay), scripted(*self.turns)
        options = {self.retry: [ToolRetryMiddleware(initial_delay=0, jitter=False)]} if self.retry else {}
        tools = [pay]
        if self.shape != "direct":
            inner = create_agent(model, [pay]) if self.shape == "subagent" else hand_built(model, [pay])

            async def delegate():
                return bool(await inner.ainvoke({"messages": "go"}))

            tools = [world.tool(lambda: bool(inner.invoke({"messages": "go"})), name="helper")]
            tools[0].coroutine, model = delegate, scripted(call("helper"))
        gate = world.gate(sealer=Disk(world.sealed))
        self.agent = world.agent(
            model, factory=create_agent, tools=tools, gate=gate, checkpointer=self.saver, **options
        )

    def pay(self, order: int):
        self.starts[order] += 1
        records = [r for tool, r, args in list(self.world.sealed) if r.allowed and args == {"order": order}]
        ended = {result.ruling.decision_id for result in list(self.world.sealer.results)}
        records = [ruling for ruling in records if ruling.decision_id not in ended | self.used.keys()][-1:]
        if not records or self.rule == "deny" or self.world.bundle is None:
            self.faults.append(f"order {order} ran under {self.rule} with {len(records)} unused records")
        for ruling in records:
            self.used[ruling.decision_id] = ruling
            if self.rule == "ask" and self.approvals.pop(ruling.approver, None) != order:
                self.faults.append(f"order {order} ran on {ruling.approver}, which was used or was for another call")
        luck = random.Random(f"{self.seed} {order} {self.starts[order]}").random()
        if luck < 0.4 and not self.calm:
            raise TimeoutError
        if (self.seed + order) % 5 == 0 and self.shape != "one node":
            interrupt("Which account?")

    def answers(self, pauses):
        """An answer to each of these interrupts. An approver's name is used once, and noted with the order shown."""
        answers = {}
        for pause in pauses:
            approver = f"human {self.random.getrandbits(64)}"
            approves = self.calm or self.random.random() < 0.85
            answers[pause.id] = answer("approve" if approves else "reject", approver=approver)
            if approves and isinstance(pause.value, dict):
                self.approvals[approver] = pause.value["action_requests"][0]["args"].get("order")
        return answers

    def send(self, given, config=THREAD):
        with suppress(TimeoutError):
            self.world.run(self.agent, given, config=config)

    def resume(self, config=THREAD):
        state = self.agent.get_state(config)
        if not (answers := self.answers(state.interrupts)):
            return self.send(None, config)
        self.paused_at.append(state.config)
        self.last = Command(resume=answers)
        unaddressed = len(answers) == 1 and self.random.random() < 0.5
        return self.send(Command(resume=answers[state.interrupts[0].id]) if unaddressed else self.last, config)

    def step(self):
        pick = self.random.choice
        move = pick(["resume"] * 6 + ["rerun", "restart", "publish", "resend", "replay", "outage", "disk"])
        if move == "restart":
            self.restart()
        elif move == "publish":
            self.publish(pick(["ask", "ask", "allow", "deny"]))
        elif move == "rerun":
            self.send(None)
        elif move == "resend" and self.last:
            self.send(self.last, pick([THREAD, self.paused_at[-1]]))
        elif move == "replay" and self.paused_at:
            self.send(None, pick(self.paused_at))
        elif not self.agent.get_state(THREAD).next:
            self.send("go")
        else:
            bundle, self.disk_full = self.world.bundle, move == "disk"
            self.world.bundle = None if move == "outage" else bundle
            self.resume()
            self.world.bundle, self.disk_full = bundle, False


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_start_has_its_own_record_and_no_approval_runs_twice(seed, monkeypatch):
    monkeypatch.setattr("csoai_extras.gate.case.OUTAGE_SECONDS", 0)
    trial = Trial(seed, "ainvoke" if seed % 2 else "invoke")
    trial.send("go")
    for _ in range(20):
        trial.step()

    # Once nothing fails and everything is approved, the run must come to an end.
    trial.calm = True
    trial.publish("ask")
    for _ in range(60):
        if trial.agent.get_state(THREAD).next:
            trial.resume()
        elif not trial.starts:  # Every call so far was refused.
            trial.send("go")
    assert not trial.agent.get_state(THREAD).next

    assert trial.faults == []
    assert trial.starts
    allowed = [ruling for _, ruling, _ in trial.world.sealed if ruling.allowed]
    endings = Counter(result.ruling.decision_id for result in trial.world.sealer.results)
    assert [endings[ruling.decision_id] for ruling in allowed] == [1] * len(allowed)
    assert all(r.status != "not_run" for r in trial.world.sealer.results if r.ruling.decision_id in trial.used)
    approved = [ruling.question_id for ruling in allowed if ruling.question_id]
    assert len(approved) == len(set(approved))
    assert set(approved) <= {ruling.question_id for _, ruling, _ in trial.world.sealed if ruling.outcome == "asked"}
