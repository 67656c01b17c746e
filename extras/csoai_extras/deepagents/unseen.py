"""Recognise tools that run out of the gate's sight: at the model's provider, or on another server."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from langchain_core.runnables import Runnable
from pydantic import BaseModel

from csoai_extras.gate import Gate, GovernanceDenied
from csoai_extras.governance.ruling import Ruling

T = TypeVar("T")

# DeepAgents' tools that set a remote subagent to work. Its other three only read or cancel.
REMOTE_TOOLS = frozenset({"start_async_task", "update_async_task"})

# Model settings that switch on a provider's tools without naming them in `tools`.
PROVIDER_SETTINGS = ("mcp_servers", "web_search_options", "search_parameters")
_SETTINGS = frozenset({*PROVIDER_SETTINGS, "tools", "model_kwargs", "extra_body"})

# We list the shapes whose calls come back to the agent. Any other shape is taken to run at the provider.
_LOCAL_TYPES = re.compile(
    r"function|custom|object|(bash|computer|memory|text_editor|wait|browser_toolset|computer_toolset)_\d{8}"
)
_LOCAL_MEMBERS = frozenset({"function_declarations", "functionDeclarations", "toolSpec", "cachePoint"})

# OpenAI's tools that the application carries out itself. They have no name, so they go by their type.
_APPLICATION_TYPES = frozenset({"apply_patch", "local_shell", "computer", "computer_use_preview"})

# A search of the request's own tools. It only shows the model their definitions, and their calls come back as usual.
_TOOL_SEARCH = re.compile(r"tool_search(_tool_(bm25|regex)(_\d{8})?)?")

log = logging.getLogger("csoai_min.deepagents")


def without_provider_tools(tools: Iterable[T], gates: Sequence[Gate]) -> list[T]:
    """The tools that may be offered to a model: local ones, and those that every gate exempts by name."""
    kept = []
    for tool in tools:
        if (names := provider_names(tool)) and (refused := refusals(names, gates)):
            _warn_once(refused[0][0])
        else:
            kept.append(tool)
    return kept


def without_provider_settings(model: Any, settings: dict[str, Any], gates: Sequence[Gate]) -> dict[str, Any]:
    """The settings of one request to a model, less the provider's tools. Raises GovernanceDenied if that cannot be."""
    for name, ruling in refusals(provider_settings(model, settings), gates):
        raise GovernanceDenied(ruling, name)
    if not (tools := settings.get("tools")):
        return settings
    if kept := without_provider_tools(tools, gates):
        return settings if len(kept) == len(tools) else {**settings, "tools": kept}
    return {key: value for key, value in settings.items() if key not in ("tools", "tool_choice")}


def is_tool_search(tool: Any) -> bool:
    return isinstance(tool, dict) and _TOOL_SEARCH.fullmatch(str(tool.get("type"))) is not None


def is_run_by_application(tool: Mapping[str, Any]) -> bool:
    if tool.get("type") == "shell":  # It may also run in a container at the provider.
        environment = tool.get("environment")
        return isinstance(environment, Mapping) and environment.get("type") == "local"
    return str(tool.get("type")) in _APPLICATION_TYPES


def refusals(names: Iterable[str], gates: Sequence[Gate]) -> list[tuple[str, Ruling]]:
    return [(name, ruling) for name in names for gate in gates if not (ruling := gate.decide_unseen(name))]


def provider_names(tool: Any) -> list[str]:
    """The names of the provider-side tools in one entry of `tools`. Empty for a tool that runs here."""
    if not isinstance(tool, dict):
        if isinstance(tool, Runnable) or not isinstance(tool, Mapping | BaseModel):
            return []  # A tool, a function or a schema.
        tool = dict(tool)  # Some providers' SDKs describe their tools with pydantic objects.
    kind = tool.get("type")
    if kind is not None:
        if kind == "namespace":
            return [name for member in tool.get("tools", ()) for name in provider_names(member)]
        if kind == "function" or _LOCAL_TYPES.fullmatch(str(kind)) or is_tool_search(tool):
            return []
        if is_run_by_application(tool):
            return []
        return [str(tool.get("name") or tool.get("server_label") or tool.get("mcp_server_name") or kind)]
    if tool.get("name") or tool.get("title"):
        return []  # A function's schema.
    return [str(key) for key, value in tool.items() if value is not None and key not in _LOCAL_MEMBERS]


def provider_settings(model: Any, call_settings: Mapping[str, Any]) -> list[str]:
    """The names of provider-side tools that a model would get by some other way than its bound `tools`."""
    names: list[str] = []
    places = [vars(model), call_settings]
    for place in places:
        for key in place.keys() & _SETTINGS:
            value = place[key]
            if key in PROVIDER_SETTINGS:
                names += [key] if value not in (None, []) else []
            elif key != "tools":
                places += [value] if isinstance(value, Mapping) else []
            elif place is not call_settings and isinstance(value, list):
                names += [name for tool in value for name in provider_names(tool)]
    return names


@lru_cache(maxsize=256)
def _warn_once(name: str) -> None:
    log.warning("%r is withheld from the model, since it would run at the provider; see ungoverned_tools", name)
