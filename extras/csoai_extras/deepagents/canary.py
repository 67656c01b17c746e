"""Prove, in this process and with whatever else is loaded in it, that a refused tool does not run."""

import asyncio
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, cast

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langsmith import tracing_context

from csoai_extras.gate import Call, Gate, GovernanceDenied
from csoai_extras.governance.ruling import Ruling

from .scope import state_schema_for

_NAME = "csoai_canary"


class _RefusesAll:
    """Stands in for a gate, so that the canary needs no governance and leaves no record."""

    seals = False

    def __init__(self) -> None:
        self.refused = 0

    def check(self, call: Call, admitted: Ruling | None = None) -> Ruling:
        self.refused += 1
        return Ruling(False, "this is only a test of the gate")

    async def acheck(self, call: Call, admitted: Ruling | None = None) -> Ruling:
        return self.check(call)

    async def aoffered(self, names: Iterable[str]) -> set[str]:
        return set()


class _NodeOnly(StructuredTool):
    """A tool that never reaches `run`, so that only the tool node can stop it."""

    def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        return ToolMessage(self._run(config=config), tool_call_id=input["id"])

    async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        return self.invoke(input)


def prove() -> None:
    """Raise RuntimeError unless a tool is refused, called directly and from a tool node, both sync and async."""
    # In a thread of its own: the caller may be inside an event loop, a trace or a governed run.
    with ThreadPoolExecutor(1, "csoai-canary") as pool:
        refused, ran = pool.submit(_try_each_way).result()
    if ran or refused < 4:
        raise RuntimeError(
            "a tool that the gate refuses would still run in this process, so no agent was built. Other code has "
            "replaced the methods that start tools, or this version of LangChain or LangGraph is not supported"
        )


def _try_each_way() -> tuple[int, int]:
    gate, ran = _RefusesAll(), []

    def work() -> None:
        ran.append(_NAME)

    async def awork() -> None:
        work()

    members: dict[str, Any] = {"name": _NAME, "description": "Must not run.", "args_schema": {}, "func": work}
    tool = StructuredTool(**members, coroutine=awork)

    def call_directly(state: Any) -> None:
        with suppress(GovernanceDenied):
            tool.invoke({})

    async def acall_directly(state: Any) -> None:
        with suppress(GovernanceDenied):
            await tool.ainvoke({})

    builder = StateGraph(MessagesState, output_schema=state_schema_for(cast(Gate, gate)))
    builder.add_node("direct", RunnableLambda(call_directly, acall_directly))
    builder.add_node("tools", ToolNode([_NodeOnly(**members)]))
    graph = builder.add_edge(START, "direct").add_edge("direct", "tools").compile()
    given: Any = {"messages": [AIMessage("", tool_calls=[{"name": _NAME, "args": {}, "id": "1"}])]}
    with tracing_context(enabled=False):
        graph.invoke(given)
        asyncio.run(graph.ainvoke(given))
    return gate.refused, len(ran)
