"""Follow a governed run into the places that middleware does not reach.

A middleware sees only its own agent's calls, and sees them before other middleware has had its say. Subagents do not
inherit it, and the hooks of other middleware may run tools, or whole agents, of their own. So we wrap what `METHODS`
and `FUNCTIONS` list, and `offers` wraps `bind_tools`. Outside a governed run, the wrappers change nothing.

A callback handler is not enough. It is not shown the tool, and so not its schema; remote graphs never call it; and a
middleware can install one only while its own hook runs.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing, suppress
from functools import partial
from typing import Any

import langchain_core.tools.base
from langchain.agents.middleware import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.pregel.remote import RemoteGraph

from . import offers
from .attempt import Attempt, config_of
from .guard import aguard, ending, guard, off_loop
from .hooks import Hook, Method, Owned
from .passage import Passage, Place
from .scope import PASSAGE, Graph, Scope, governing, in_force, is_unaddressed, scope_of_graph
from .unseen import without_provider_settings, without_provider_tools

_END = object()


# A graph: its scope is in force whenever it takes a step, and never while the caller holds a chunk.


def _graph(stream: Method) -> Method:
    def wrapper(self: Graph, input: Any, config: RunnableConfig | None = None, *args: Any, **kwargs: Any) -> Any:
        scope, chunks = scope_of_graph(self, input, config), stream(self, input, config, *args, **kwargs)
        if scope is not None and scope.gates and is_unaddressed(input):
            with in_force(scope), suppress(ValueError):  # It has no checkpointer, which LangGraph will report.
                scope.shown = [each.id for each in self.get_state(config or {}).interrupts]
        return chunks if scope is None else _steps(scope, chunks)

    return wrapper


def _agraph(stream: Method) -> Method:
    def wrapper(self: Graph, input: Any, config: RunnableConfig | None = None, *args: Any, **kwargs: Any) -> Any:
        scope, chunks = scope_of_graph(self, input, config), stream(self, input, config, *args, **kwargs)
        if scope is None:
            return chunks
        resumed = partial(self.aget_state, config or {}) if scope.gates and is_unaddressed(input) else None
        return _asteps(scope, Owned(chunks), resumed)

    return wrapper


def _steps(scope: Scope, chunks: Any) -> Iterator[Any]:
    with closing(chunks):
        while True:
            with in_force(scope):
                chunk = next(chunks, _END)
            if chunk is _END:
                return
            yield chunk


async def _asteps(scope: Scope, chunks: Owned, get_state: Method | None) -> AsyncIterator[Any]:
    async with aclosing(chunks):
        if get_state is not None:
            with in_force(scope), suppress(ValueError):
                scope.shown = [each.id for each in (await get_state()).interrupts]
        await offers.refresh(scope)
        while True:
            with in_force(scope):
                chunk = await anext(chunks, _END)
            if chunk is _END:
                return
            yield chunk


# A tool node, after all middleware. This also catches a tool whose class replaces `invoke` or `run`.


def _node(execute: Method) -> Method:
    def wrapper(self: ToolNode, request: Any, *args: Any, **kwargs: Any) -> Any:
        proceed, scope = partial(execute, self, request, *args, **kwargs), governing(config_of(request))
        return proceed() if scope is None else guard(scope, Attempt.of(request), Place.NODE, proceed)

    return wrapper


def _anode(execute: Method) -> Method:
    async def wrapper(self: ToolNode, request: Any, *args: Any, **kwargs: Any) -> Any:
        proceed, scope = partial(execute, self, request, *args, **kwargs), governing(config_of(request))
        if scope is None:
            return await proceed()
        result = await aguard(scope, Attempt.of(request), Place.NODE, proceed)
        await offers.refresh(scope)
        return result

    return wrapper


# A tool, whoever calls it. `guarded` is `guard` or `aguard`.


def _tool(guarded: Method, run: Method) -> Method:
    def wrapper(self: BaseTool, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        scope, outer = governing(kwargs.get("config")), PASSAGE.get()
        if scope is None or (outer and outer.place == Place.NODE and outer.attempt.tool is self and outer.hand_over()):
            return run(self, tool_input, *args, **kwargs)
        attempt = Attempt.direct(self, tool_input, kwargs.get("tool_call_id"), kwargs.get("config"))
        return guarded(scope, attempt, Place.TOOL, partial(run, self, tool_input, *args, **kwargs))

    return wrapper


def _tool_output(format_output: Method) -> Method:
    """With `handle_tool_error`, and no tool call to answer, a failure comes back as text like any other."""

    def wrapper(content: Any, artifact: Any, tool_call_id: str | None, name: str, status: str) -> Any:
        if status == "error" and governing() and (passage := PASSAGE.get()) is not None:
            passage.failed = True
        return format_output(content, artifact, tool_call_id, name, status)

    return wrapper


# A graph on another server. As a subagent, it goes by the subagent's name.


def _remote_call(graph: RemoteGraph, config: RunnableConfig | None) -> Attempt:
    name = (graph.config or {}).get("run_name") or graph.get_name()
    return Attempt(name, {}, None, None, var_child_runnable_config.get() or config, unseen=True)


def _remote(guarded: Method, start: Method) -> Method:
    def wrapper(self: RemoteGraph, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        proceed, scope = partial(start, self, input, config, **kwargs), governing(config)
        return proceed() if scope is None else guarded(scope, _remote_call(self, config), Place.TOOL, proceed)

    return wrapper


def _remote_stream(stream: Method) -> Method:
    def wrapper(self: RemoteGraph, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if (scope := governing(config)) is None:
            return (yield from stream(self, input, config, **kwargs))
        passage = Passage(scope, _remote_call(self, config), Place.TOOL)
        try:
            off_loop(passage.clear)
            yield from stream(self, input, config, **kwargs)
        except BaseException as error:
            off_loop(passage.finish, *ending(error))
            raise
        off_loop(passage.finish, "returned", None)

    return wrapper


def _aremote_stream(stream: Method) -> Method:
    async def governed(passage: Passage, start: Method) -> AsyncIterator[Any]:
        try:
            await passage.aclear()
            async with aclosing(Owned(start())) as chunks:
                async for chunk in chunks:
                    yield chunk
        except BaseException as error:
            await passage.afinish(*ending(error))
            raise
        await passage.afinish("returned", None)

    def wrapper(self: RemoteGraph, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        start, scope = partial(stream, self, input, config, **kwargs), governing(config)
        return start() if scope is None else governed(Passage(scope, _remote_call(self, config), Place.TOOL), start)

    return wrapper


# A request to a model. A provider's tools are taken out as an agent or its middleware makes the request, since some
# models keep the tools that they are bound to out of sight, and again as it leaves for the provider, since not every
# request comes from an agent.


def _request(init: Method) -> Method:
    def wrapper(self: ModelRequest[Any], **members: Any) -> None:
        init(self, **members)
        if (scope := governing()) is None:
            return
        if dict in map(type, self.tools):
            object.__setattr__(self, "tools", without_provider_tools(self.tools, scope.gates))
        offers.expect(self)

    return wrapper


def _model(send: Method) -> Method:
    def wrapper(self: BaseChatModel, *args: Any, **kwargs: Any) -> Any:
        if (scope := governing()) is not None:
            kwargs = without_provider_settings(self, kwargs, scope.gates)
        return send(self, *args, **kwargs)

    return wrapper


TOOL_NODE = [Hook(ToolNode, "_execute_tool_sync", _node), Hook(ToolNode, "_execute_tool_async", _anode)]

METHODS = [
    Hook(Pregel, "stream", _graph),
    Hook(Pregel, "astream", _agraph),
    *TOOL_NODE,
    Hook(BaseTool, "run", partial(_tool, guard)),
    Hook(BaseTool, "arun", partial(_tool, aguard)),
    Hook(RemoteGraph, "stream", _remote_stream),
    Hook(RemoteGraph, "astream", _aremote_stream),
    Hook(RemoteGraph, "stream_events", partial(_remote, guard)),
    Hook(RemoteGraph, "astream_events", partial(_remote, aguard)),
    Hook(ModelRequest, "__init__", _request),
    *(
        Hook(BaseChatModel, name, _model)
        for name in ("generate", "agenerate", "stream", "astream", "stream_events", "astream_events")
    ),
]

FUNCTIONS = [Hook(langchain_core.tools.base, "_format_output", _tool_output)]
