"""A decision beside getvda-evaluator's, and what the gate adds to a step of a real graph."""

import asyncio
import gc
import json
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from uuid import uuid4

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import HumanMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.harness import Figure, peer_path, side_by_side
from csoai_extras.deepagents import build
from csoai_extras.sealing import BatchSealer
from tests.deepagents.support import call, delegate, scripted
from tests.governance.support import DID_JSON, ENVIRONMENT, signed_bundle
from tests.support.evidence import KEY


class Idle(AgentMiddleware):
    """What LangChain charges for any middleware that binds the tool hooks."""

    def wrap_tool_call(self, request, handler):
        return handler(request)

    async def awrap_tool_call(self, request, handler):
        return await handler(request)


def skill(capabilities):
    return "".join(f"- tool_{n}\n" for n in range(capabilities - 2)) + "- task\n- lookup\n"


def policy(rule, others="*"):
    """By default every tool is granted. Leaving tools out of the request would more than pay for the gate."""
    tools = {f"tool_{n}": {"require": f"args.n < {n}"} for n in range(48)} | {others: "allow", "lookup": rule}
    return {"policy.yaml": json.dumps({"schema": "csoai-min.policy/1", "tools": tools})}


def gate(work, files, **options):
    bundle, state = signed_bundle(files), work / f"{uuid4().hex}.sqlite"
    return build(environment=ENVIRONMENT, did_json=DID_JSON, bundle_source=lambda _: bundle, state=state, **options)


def decisions(work):
    sys.path.append(str(peer_path("getvda-evaluator")))
    from getvda_evaluator.middleware import GovernanceMiddleware

    def repeated(middleware, tool, times):
        assert middleware.decide(tool, {}).allowed is (tool == "lookup")
        return lambda: [middleware.decide(tool, {}).allowed for _ in range(times)]

    for size in 5, 50, 500, 5000:
        files = {"SKILL.md": skill(size)}
        ours, peer = (
            gate(work, files),
            GovernanceMiddleware(environment=ENVIRONMENT, bundle_source=lambda _, f=files: f),
        )
        for tool, word in [("lookup", "granted"), ("wipe", "refused")][: 2 if size == 50 else 1]:
            times = 20_000 // size
            mine, theirs = side_by_side(repeated(ours, tool, 20_000), repeated(peer, tool, times))
            label = f"{size:,} capabilities, {word}"
            yield Figure("a decision", label, mine / 20_000, "getvda-evaluator", theirs / times)


def step_times(agents, mode, steps, thread, seconds):
    """The time of a step for each agent: a model turn and the tool call that it asks for.

    The agents take turns. Each is compared with the first, round by round, and the median ratio is kept.
    """
    rounds, deadline = [], time.monotonic() + seconds
    gc.freeze()  # Or a full collection of the frameworks' modules falls on one agent or another, by chance.
    with asyncio.Runner() as runner:
        while len(rounds) < 6 or time.monotonic() < deadline:
            times = [0.0] * len(agents)
            for turn in range(len(agents)):
                index = (turn + len(rounds)) % len(agents)
                given = (
                    {"messages": [HumanMessage("go")]},
                    {"configurable": {"thread_id": uuid4().hex} if thread else {}},
                )
                gc.collect()
                start = time.perf_counter()
                state = agents[index].invoke(*given) if mode == "invoke" else runner.run(agents[index].ainvoke(*given))
                times[index] = (time.perf_counter() - start) / steps
                assert state["messages"][-1].text.count("found") == steps
            rounds.append(times)
    base = statistics.median(times[0] for times in rounds[1:])
    return [base * statistics.median(times[n] / times[0] for times in rounds[1:]) for n in range(len(agents))]


def graph(
    work, factory, mode, steps, *, inside=False, order="1", rule=False, few=False, thread=False, sealer=None, seconds=3
):
    def lookup(order: str):
        return "found"

    async def alookup(order: str):
        return "found"

    tools = [StructuredTool.from_function(lookup, alookup, description="Finds an order.")]
    calls = [call("lookup", order=order) for _ in range(steps)]
    model = scripted(delegate("work"), work=calls) if inside else scripted(*calls)
    ours = gate(
        work, policy({"require": 'args.order != ""'} if rule else "allow", "task" if few else "*"), sealer=sealer
    )
    agents = [
        factory(model, tools, middleware=middleware, checkpointer=InMemorySaver() if thread else None)
        for middleware in ([], [Idle()], [ours])
    ]
    bare, idle, governed = step_times(agents, mode, steps, thread, seconds)
    details = [f"{steps} call{'s' * (steps > 1)}"] + ["in a subagent"] * inside + ["a rule on arguments"] * rule
    details += ["a new thread with a checkpointer"] * thread + ["`BatchSealer`"] * bool(sealer)
    details += ["the file tools not granted"] * few
    details += [f"{len(order):,} characters of arguments"] * (len(order) > 1)
    goal = " (goal: 5%)" if factory is create_deep_agent and not sealer else ""
    note = f"adds {governed / bare - 1:.1%}{goal}; a middleware that does nothing adds {idle / bare - 1:.1%}"
    return Figure(f"a step of `{factory.__name__}`, `{mode}`", ", ".join(details), governed, "no gate", bare, note=note)


def run(work: Path) -> Iterator[Figure]:
    for mode in "invoke", "ainvoke":
        for steps in 1, 10, 100:
            yield graph(work, create_deep_agent, mode, steps)
        for option in "few", "inside", "rule", "thread":
            yield graph(work, create_deep_agent, mode, 10, **{option: True})
        yield graph(work, create_agent, mode, 10)
        with BatchSealer(work / f"trail-{mode}", key=KEY) as sealer:
            yield graph(work, create_deep_agent, mode, 10, sealer=sealer)
    yield graph(work, create_deep_agent, "invoke", 3, order="ж" * 15_000)
    yield from decisions(work)
