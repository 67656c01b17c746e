"""Leave out of a model's request the tools that the policy could never allow. This saves turns; it guards nothing.

They go after all middleware, since some looks for its tools by name and fails without them. The only place left by then
is the model's `bind_tools`, which each class of model has its own of. So it is wrapped when an agent first uses one.
"""

import inspect
import operator
from collections.abc import Sequence
from contextvars import ContextVar
from functools import wraps
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.runnables import RunnableBinding
from langchain_core.tools import BaseTool

from .guard import on_event_loop
from .hooks import Method
from .scope import Scope, governing
from .unseen import REMOTE_TOOLS, is_run_by_application, is_tool_search, provider_names, refusals

# The agent's latest request. What else a model is bound to, such as a schema for its answer, never runs.
_REQUEST: ContextVar[ModelRequest[Any] | None] = ContextVar("csoai_request", default=None)

_ABOUT_TOOLS = ("tool_choice", "parallel_tool_calls", "strict")


def expect(request: ModelRequest[Any]) -> None:
    """Note a request that a governed agent may send."""
    earlier, model = _REQUEST.get(), request.model
    _REQUEST.set(request)
    if earlier is not None and earlier.model is model:  # Each middleware makes a copy of the request.
        return
    owner: Any = type(model.bound if isinstance(model, RunnableBinding) else model)
    bind = getattr(owner, "bind_tools", None)
    if inspect.isfunction(bind) and not hasattr(bind, "governed_by_csoai"):
        owner.bind_tools = _binding(bind)


async def refresh(scope: Scope) -> None:
    """`bind_tools` cannot wait for governance on an event loop, so it is fetched beforehand if it is due."""
    for gate in scope.gates:
        await gate.aoffered(())


def _binding(bind: Method) -> Method:
    @wraps(bind)
    def wrapper(self: Any, tools: Any, *args: Any, **settings: Any) -> Any:
        scope, request = governing(), _REQUEST.get()
        requested = request.tools if request is not None else []
        if scope is None or not requested or not _starts_with(tools, requested):
            return bind(self, tools, *args, **settings)
        kept = [*_offered(requested, settings.get("tool_choice"), scope), *tools[len(requested) :]]
        # LangChain calls it with no tools only for the sake of `response_format`, and so do we.
        if kept or "response_format" in settings:
            return bind(self, kept, *args, **settings)
        return self.bind(**{key: value for key, value in settings.items() if key not in _ABOUT_TOOLS})

    vars(wrapper)["governed_by_csoai"] = True
    return wrapper


def _starts_with(tools: Any, requested: Sequence[Any]) -> bool:
    return isinstance(tools, list) and len(tools) >= len(requested) and all(map(operator.is_, tools, requested))


def _offered(tools: Sequence[Any], tool_choice: Any, scope: Scope) -> list[Any]:
    names = {name for tool in tools for member in _members(tool) if (name := _name(member))}
    withheld = {name for name, _ in refusals(names & REMOTE_TOOLS, scope.gates)}
    for gate in scope.gates:
        withheld |= names - gate.offered(names, wait=not on_event_loop())
    # A provider refuses a request that demands a tool which it lacks. The call is refused in its turn.
    withheld.discard(tool_choice if isinstance(tool_choice, str) else _name(tool_choice))
    if not withheld:
        return list(tools)
    offered: list[Any] = []
    for tool in tools:
        if kept := [member for member in _members(tool) if _name(member) not in withheld]:
            offered.append({**tool, "tools": kept} if _is_namespace(tool) else tool)
    if any(_is_deferred(member) for tool in offered for member in _members(tool)):
        return offered
    return [tool for tool in offered if not is_tool_search(tool)]  # It would have nothing to find.


def _members(tool: Any) -> list[Any]:
    return list(tool.get("tools", ())) if _is_namespace(tool) else [tool]


def _is_namespace(tool: Any) -> bool:
    return isinstance(tool, dict) and tool.get("type") == "namespace"


def _name(tool: Any) -> str | None:
    """The name that a call of this tool will have. None for a provider's tool, or a set that does not list its own."""
    if not isinstance(tool, dict):
        return getattr(tool, "name", None)
    if is_tool_search(tool) or provider_names(tool):
        return None
    if is_run_by_application(tool):
        return str(tool["type"])
    function = tool.get("function")
    name = (function if isinstance(function, dict) else tool).get("name")
    return name if isinstance(name, str) else None


def _is_deferred(tool: Any) -> bool:
    settings = (tool.extras or {}) if isinstance(tool, BaseTool) else tool
    return isinstance(settings, dict) and bool(settings.get("defer_loading") or settings.get("default_config"))
