"""Draft a policy from the tools that a server lists."""

import re

from ..document import excerpt
from .draft import Draft, comment, mark
from .tools import Offer, Tool


def draft_from_offer(offer: Offer) -> Draft:
    draft = Draft("a list of tools")
    draft.note(
        mark("Tools that call themselves read-only are allowed, and the rest ask a human. Nothing has checked that."),
        mark("Delete the tools that the agent does not need, and add rules on the arguments of the others."),
    )
    for tool in offer.tools:
        comments = [comment(excerpt(tool.description, 110))] if tool.description.strip() else []
        if arguments := tool.arguments():
            comments.append(comment("Arguments: " + ", ".join(_argument(tool, *item) for item in arguments.items())))
        draft.add(tool.name, "allow" if tool.read_only else "ask", *comments)
    for uri in offer.resources:  # These are only suggested. What a template leaves open becomes a star.
        draft.add(re.sub(r"\{[^{}]*\}", "*", uri), None, kind="resource", pattern="*" not in uri)
    for name in offer.prompts:
        draft.add(name, None, kind="prompt")
    return draft


def _argument(tool: Tool, name: str, schema: object) -> str:
    kind = schema.get("type") if isinstance(schema, dict) else None
    facts = ([kind] if isinstance(kind, str) else []) + ["optional"] * tool.may_omit(name)
    return f"{name} ({', '.join(facts)})" if facts else name
