"""What each side is told that the other can do."""

from .messages import Message, member

# These bring methods that the proxy refuses. A task would also hide a call's result, and a skill is a resource.
_WITHHELD_EXTENSIONS = ("io.modelcontextprotocol/tasks", "io.modelcontextprotocol/skills")


def withhold(capabilities: Message) -> None:
    """Take out, in place, what cannot work through the proxy, so that neither side tries it."""
    capabilities.pop("tasks", None)
    for name in _WITHHELD_EXTENSIONS:
        member(capabilities, "extensions").pop(name, None)


def adjust_servers(capabilities: Message) -> None:
    """A new policy can change any list, even of a server whose own lists never change."""
    withhold(capabilities)
    for name in ("tools", "resources", "prompts"):
        if isinstance(capabilities.get(name), dict):
            capabilities[name]["listChanged"] = True
