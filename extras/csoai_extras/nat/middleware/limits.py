"""Which of NAT's functions cannot be governed, and why."""

from inspect import getattr_static
from typing import Any

from nat.builder.function import Function

# Callers use these, and NAT's own versions all lead to the two methods that `functions.py` replaces.
_WAYS_IN = ("ainvoke", "astream", "acall_invoke", "acall_stream", "configure_middleware")


def way_around(function: object) -> str | None:
    """How a call could reach this function without passing the gate."""
    if not isinstance(function, Function):
        return "it is not a NAT Function"
    for name in _WAYS_IN:
        if getattr_static(function, name) is not getattr_static(Function, name):
            return f"it replaces NAT's method {name}, so a call might not pass the gate"
    return None


def unseen_work(config: Any) -> str | None:
    """What a function with this config would run that is no NAT function, and so is out of the gate's sight."""
    kinds = {kind.__name__ for kind in type(config).__mro__}  # By name, since their package may not be installed.
    if "LanggraphWrapperConfig" in kinds:
        return "it runs a LangGraph graph, whose own tools are not NAT functions"
    if "ResponsesAPIAgentWorkflowConfig" in kinds and (config.builtin_tools or config.mcp_tools):
        return "its builtin_tools and mcp_tools run at the model's provider"
    return None
