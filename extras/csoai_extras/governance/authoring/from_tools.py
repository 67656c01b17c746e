"""Draft a policy from the tools that a server lists."""

from collections.abc import Sequence

from ..document import excerpt
from .draft import Draft, comment, mark
from .tools import Tool


def draft_from_tools(tools: Sequence[Tool]) -> Draft:
    draft = Draft("a list of tools")
    draft.note(
        mark("Tools that call themselves read-only are allowed, and the rest ask a human. Nothing has checked that."),
        mark("Delete the tools that the agent does not need, and add rules on the arguments of the others."),
    )
    for tool in tools:
        comments = [comment(excerpt(tool.description, 110))] if tool.description.strip() else []
        if arguments := tool.arguments():
            comments.append(comment("Arguments: " + ", ".join(_argument(tool, *item) for item in arguments.items())))
        draft.add(tool.name, "allow" if tool.read_only else "ask", *comments)
    return draft


def _argument(tool: Tool, name: str, schema: object) -> str:
    kind = schema.get("type") if isinstance(schema, dict) else None
    facts = ([kind] if isinstance(kind, str) else []) + ["optional"] * tool.may_omit(name)
    return f"{name} ({', '.join(facts)})" if facts else name
