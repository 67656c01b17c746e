"""Follow a governed run into the places that middleware does not reach.

A middleware sees only its own agent's calls, and sees them before other middleware has had its say. Subagents do not
inherit it, and the hooks of other middleware may run tools, or whole agents, of their own. So the first `build` wraps
the methods that `install` lists. Outside a governed run, they change nothing.

A callback handler is not enough. It is not shown the tool, and so not its schema; remote graphs never call it; and a
middleware can install one only while its own hook runs.
"""

import threading
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing
from functools import wraps
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.pregel.remote import RemoteGraph

from .attempt import Attempt
from .guard import GovernanceDenied, aguard, guard
from .scope import IN_FORCE, Scope, current_scope, scope_of_graph
from .unseen import provider_settings, refusals, without_provider_tools

Method = Callable[..., Any]

_END = object()
_lock = threading.Lock()
_installed = False


def install() -> None:
    """Wrap the methods, once. If one is missing, this raises before any is touched, and no agent is built."""
    global _installed
    with _lock:
        if not _installed:
            wrapped = [(owner, name, wrap(getattr(owner, name))) for owner, name, wrap in WRAPPED]
            for owner, name, method in wrapped:
                setattr(owner, name, wraps(getattr(owner, name))(method))
            _installed = True


# A graph: its scope is in force whenever it takes a step, and never while the caller holds a chunk.


def _graph(stream: Method, scoped: Method) -> Method:
    def wrapper(self: Any, input: Any, config: RunnableConfig | None = None, *args: Any, **kwargs: Any) -> Any:
        scope, chunks = scope_of_graph(self, input, config), stream(self, input, config, *args, **kwargs)
        return chunks if scope is None else scoped(scope, chunks)

    return wrapper


def _steps(scope: Scope, chunks: Generator[Any, None, None]) -> Generator[Any, None, None]:
    try:
        while True:
            token = IN_FORCE.set((scope, None))
            try:
                chunk = next(chunks, _END)
            finally:
                IN_FORCE.reset(token)
            if chunk is _END:
                return
            yield chunk
    finally:
        chunks.close()


async def _asteps(scope: Scope, chunks: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
    async with aclosing(chunks):
        while True:
            token = IN_FORCE.set((scope, None))
            try:
                chunk = await anext(chunks, _END)
            finally:
                IN_FORCE.reset(token)
            if chunk is _END:
                return
            yield chunk


# A tool node, after all middleware. This also catches a tool whose class replaces `invoke` or `run`.


def _node(execute: Method) -> Method:
    def wrapper(self: ToolNode, request: Any, *args: Any, **kwargs: Any) -> Any:
        scope = current_scope(getattr(request.runtime, "config", None))
        if scope is None:
            return execute(self, request, *args, **kwargs)
        return guard(scope, Attempt.of(request, final=True), lambda: execute(self, request, *args, **kwargs))

    return wrapper


def _anode(execute: Method) -> Method:
    async def wrapper(self: ToolNode, request: Any, *args: Any, **kwargs: Any) -> Any:
        scope = current_scope(getattr(request.runtime, "config", None))
        if scope is None:
            return await execute(self, request, *args, **kwargs)
        return await aguard(scope, Attempt.of(request, final=True), lambda: execute(self, request, *args, **kwargs))

    return wrapper


# A tool, whoever calls it.


def _direct_call(tool: BaseTool, given: Any, kwargs: dict[str, Any]) -> tuple[Scope | None, Attempt | None]:
    """The scope, and the call to judge. There is no call if a tool node has just cleared it."""
    scope, cleared = current_scope(kwargs.get("config")), IN_FORCE.get()[1]
    if scope is None or (cleared is not None and cleared.final and cleared.tool is tool):
        return scope, None
    return scope, Attempt.direct(tool, given, kwargs.get("tool_call_id"), kwargs.get("config"))


def _tool(run: Method) -> Method:
    def wrapper(self: BaseTool, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        scope, attempt = _direct_call(self, tool_input, kwargs)

        def proceed() -> Any:
            token = IN_FORCE.set((scope, None))  # The clearance is spent: what the tool calls is judged in its turn.
            try:
                return run(self, tool_input, *args, **kwargs)
            finally:
                IN_FORCE.reset(token)

        return proceed() if scope is None or attempt is None else guard(scope, attempt, proceed)

    return wrapper


def _atool(run: Method) -> Method:
    async def wrapper(self: BaseTool, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        scope, attempt = _direct_call(self, tool_input, kwargs)

        async def proceed() -> Any:
            token = IN_FORCE.set((scope, None))
            try:
                return await run(self, tool_input, *args, **kwargs)
            finally:
                IN_FORCE.reset(token)

        return await (proceed() if scope is None or attempt is None else aguard(scope, attempt, proceed))

    return wrapper


# A graph on another server. As a subagent, it goes by the subagent's name.


def _remote_call(graph: RemoteGraph, config: RunnableConfig | None) -> Attempt:
    name = (graph.config or {}).get("run_name") or graph.get_name()
    return Attempt(name, {}, None, None, var_child_runnable_config.get() or config, unseen=True, final=True)


def _remote(start: Method) -> Method:
    def wrapper(self: RemoteGraph, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if (scope := current_scope(config)) is None:
            return start(self, input, config, **kwargs)
        return guard(scope, _remote_call(self, config), lambda: start(self, input, config, **kwargs))

    return wrapper


def _aremote(start: Method) -> Method:
    async def wrapper(self: RemoteGraph, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if (scope := current_scope(config)) is None:
            return await start(self, input, config, **kwargs)
        return await aguard(scope, _remote_call(self, config), lambda: start(self, input, config, **kwargs))

    return wrapper


def _aremote_stream(stream: Method) -> Method:
    @_aremote
    async def start(*args: Any, **kwargs: Any) -> Any:
        return stream(*args, **kwargs)

    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        async with aclosing(await start(*args, **kwargs)) as chunks:
            async for chunk in chunks:
                yield chunk

    return wrapper


# A request to a model: as an agent or its middleware makes it, since some models keep the tools that they are bound
# to out of sight, and again as it leaves for the provider, since not every request comes from an agent.


def _request(init: Method) -> Method:
    def wrapper(self: ModelRequest[Any], **members: Any) -> None:
        init(self, **members)
        if (scope := current_scope()) is not None and dict in map(type, self.tools):
            object.__setattr__(self, "tools", without_provider_tools(self.tools, scope.gates))

    return wrapper


def _screened(model: BaseChatModel, settings: dict[str, Any]) -> dict[str, Any]:
    if (scope := current_scope()) is None:
        return settings
    for name, ruling in refusals(provider_settings(model, settings), scope.gates):
        raise GovernanceDenied(ruling, name)  # These cannot be taken out of one request.
    if not (tools := settings.get("tools")):
        return settings
    if kept := without_provider_tools(tools, scope.gates):
        return settings if len(kept) == len(tools) else {**settings, "tools": kept}
    return {key: value for key, value in settings.items() if key not in ("tools", "tool_choice")}


def _model(send: Method) -> Method:
    def wrapper(self: BaseChatModel, *args: Any, **kwargs: Any) -> Any:
        return send(self, *args, **_screened(self, kwargs))

    return wrapper


WRAPPED: list[tuple[type, str, Callable[[Method], Method]]] = [
    (Pregel, "stream", lambda stream: _graph(stream, _steps)),
    (Pregel, "astream", lambda stream: _graph(stream, _asteps)),
    (ToolNode, "_execute_tool_sync", _node),
    (ToolNode, "_execute_tool_async", _anode),
    (BaseTool, "run", _tool),
    (BaseTool, "arun", _atool),
    (RemoteGraph, "stream", _remote),
    (RemoteGraph, "stream_events", _remote),
    (RemoteGraph, "astream", _aremote_stream),
    (RemoteGraph, "astream_events", _aremote),
    (ModelRequest, "__init__", _request),
    *(
        (BaseChatModel, name, _model)
        for name in ("generate", "agenerate", "stream", "astream", "stream_events", "astream_events")
    ),
]
