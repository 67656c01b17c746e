"""The wrappers on LangChain's methods: that they stay in place, and that they change nothing else."""

import asyncio
import inspect
import re
from functools import wraps

import pytest
from langchain.agents import create_agent
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from csoai_extras.deepagents.intercept import FUNCTIONS, METHODS
from tests.deepagents.support import call, scripted
from tests.deepagents.world import World
from tests.support.evidence import ROOT


def nesting(world):
    """An agent whose granted tool calls a granted one and then one that is not."""

    def outer():
        world.lookup.invoke({})
        world.wipe.invoke({})

    async def aouter():
        await world.lookup.ainvoke({})
        await world.wipe.ainvoke({})

    world.publish("- outer\n- lookup\n")
    tool = StructuredTool.from_function(outer, aouter, description="Calls others.")
    return world.agent(scripted(call("outer")), factory=create_agent, tools=[tool])


def assert_governed_once(world):
    assert (world.ran, world.outcomes) == (["lookup 1"], ["outer granted", "lookup granted", "wipe denied"])


def original(owner, name):
    method = getattr(owner, name)
    hook = next(hook for hook in METHODS + FUNCTIONS if (hook.owner, hook.name) == (owner, name))
    return hook.outermost().__wrapped__ if hook.outermost() else method


@pytest.mark.parametrize("when", ["before build", "after build"])
def test_a_hook_that_other_code_removed_is_put_back(world, monkeypatch, when):
    agent = nesting(world)
    for name in "run", "arun":
        monkeypatch.setattr(BaseTool, name, original(BaseTool, name))
    world.run(nesting(world) if when == "before build" else agent)
    assert_governed_once(world)


def test_a_run_does_not_start_without_the_hook_on_graphs(world, monkeypatch):
    agent = nesting(world)
    for name in "stream", "astream":
        monkeypatch.setattr(Pregel, name, original(Pregel, name))
    with pytest.raises(RuntimeError, match="start the run again"):
        world.run(agent)
    assert world.ran == []
    world.run(agent)
    assert_governed_once(world)


@pytest.mark.parametrize("polite", [False, True])
def test_under_a_tracers_wrapper_each_call_is_judged_once(world, monkeypatch, polite):
    agent = nesting(world)

    def traced(method):
        def call(*args, **kwargs):
            return method(*args, **kwargs)

        return wraps(method)(call) if polite else call

    for hook in METHODS:
        monkeypatch.setattr(hook.owner, hook.name, traced(getattr(hook.owner, hook.name)))
    world.run(agent)
    assert_governed_once(world)


@pytest.mark.parametrize("name", ["run", "arun", "_execute_tool_sync", "_execute_tool_async"])
def test_the_canary_stops_a_build_in_which_a_refused_tool_would_run(monkeypatch, name):
    World().gate()
    if name.endswith("run"):
        monkeypatch.setattr(StructuredTool, name, original(BaseTool, name), raising=False)
    else:  # It claims to wrap ours, but goes round it.
        bypass = original(ToolNode, name)
        monkeypatch.setattr(ToolNode, name, wraps(getattr(ToolNode, name))(lambda *args: bypass(*args)))
    with pytest.raises(RuntimeError, match="would still run"):
        World().gate()


def test_the_canary_leaves_no_record_and_works_inside_an_event_loop():
    async def main(world):
        world.gate()
        return world.sealed

    assert asyncio.run(main(World())) == []


def test_each_wrapper_keeps_its_methods_kind_and_signature():
    World().gate()
    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction, inspect.signature
    for hook in METHODS + FUNCTIONS:
        ours = hook.outermost()
        assert [kind(ours) for kind in kinds] == [kind(ours.__wrapped__) for kind in kinds], hook.name


def test_the_docs_say_how_much_is_wrapped():
    page = (ROOT / "docs/deepagents.md").read_text(encoding="utf-8")
    assert re.findall(r"(\d+)\s+methods", page) == [str(len(METHODS))]
    assert re.search(r"one\s+helper\s+function", page)
    assert len(FUNCTIONS) == 1


@pytest.mark.parametrize("governed", [False, True])
def test_a_stream_that_is_left_unfinished_closes_quietly(caplog, governed):
    world, kept = World("ainvoke"), []
    gate = world.gate()
    agent = create_agent(scripted(call("lookup")), world.tools, middleware=[gate] * governed)

    async def main():
        kept.append(agent.astream({"messages": "go"}))
        await anext(kept[0])

    asyncio.run(main())
    assert caplog.records == []
