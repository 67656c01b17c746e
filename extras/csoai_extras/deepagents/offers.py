"""Leave out of a model's request the tools that the policy could never allow. This saves turns; it guards nothing."""

from collections.abc import Awaitable, Callable, Set
from typing import Any, TypeVar

from langchain.agents.middleware import ModelRequest
from langchain_core.tools import BaseTool

from .scope import Scope, governing
from .unseen import REMOTE_TOOLS, is_run_by_application, is_tool_search, provider_names, refusals

T = TypeVar("T")
Request = ModelRequest[Any]


def offer(request: Request, handler: Callable[[Request], T]) -> T:
    if (scope := governing()) is not None and (asked := _names(request)):
        allowed = asked
        for gate in scope.gates:
            allowed = gate.offered(allowed)
        request = _without(request, scope, asked, allowed)
    return handler(request)


async def aoffer(request: Request, handler: Callable[[Request], Awaitable[T]]) -> T:
    if (scope := governing()) is not None and (asked := _names(request)):
        allowed = asked
        for gate in scope.gates:
            allowed = await gate.aoffered(allowed)
        request = _without(request, scope, asked, allowed)
    return await handler(request)


def _names(request: Request) -> set[str]:
    return {name for tool in request.tools for member in _members(tool) if (name := _name(member))}


def _members(tool: Any) -> list[Any]:
    return list(tool.get("tools", ())) if _is_namespace(tool) else [tool]


def _is_namespace(tool: Any) -> bool:
    return isinstance(tool, dict) and tool.get("type") == "namespace"


def _name(tool: Any) -> str | None:
    """The name that a call of this tool will have. None for a provider's tool, or a set that does not list its own."""
    if not isinstance(tool, dict):
        return tool.name if isinstance(tool, BaseTool) else None
    if is_tool_search(tool) or provider_names(tool):
        return None
    if is_run_by_application(tool):
        return str(tool["type"])
    function = tool.get("function")
    name = (function if isinstance(function, dict) else tool).get("name")
    return name if isinstance(name, str) else None


def _without(request: Request, scope: Scope, asked: Set[str], allowed: Set[str]) -> Request:
    withheld = {*(asked - allowed), *(name for name, _ in refusals(asked & REMOTE_TOOLS, scope.gates))}
    # A provider refuses a request that demands a tool which it lacks. The call is refused in its turn.
    withheld.discard(request.tool_choice if isinstance(request.tool_choice, str) else _name(request.tool_choice))
    if not withheld:
        return request
    tools: list[Any] = []
    for tool in request.tools:
        if kept := [member for member in _members(tool) if _name(member) not in withheld]:
            tools.append({**tool, "tools": kept} if isinstance(tool, dict) and _is_namespace(tool) else tool)
    if not any(_is_deferred(member) for tool in tools for member in _members(tool)):
        tools = [tool for tool in tools if not is_tool_search(tool)]  # It would have nothing to find.
    return request.override(tools=tools)


def _is_deferred(tool: Any) -> bool:
    settings = (tool.extras or {}) if isinstance(tool, BaseTool) else tool
    return isinstance(settings, dict) and bool(settings.get("defer_loading") or settings.get("default_config"))
