"""The four lists that a server keeps, and how to read one across its pages."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from csoai_extras.governance.decision import Kind

from .messages import CAPABILITIES, CLIENT_INFO, METHOD_NOT_FOUND, VERSION, Message, ServerError, member

Ask = Callable[[str, Message], Awaitable[Message]]
"""Sends a method and its params to the server, and gives the response."""

MAX_PAGES = 1000


class List(NamedTuple):
    method: str
    kind: Kind
    naming: str
    """The member that names each item."""


LISTS = {
    "tools": List("tools/list", "tool", "name"),
    "resources": List("resources/list", "resource", "uri"),
    "resourceTemplates": List("resources/templates/list", "resource", "uriTemplate"),
    "prompts": List("prompts/list", "prompt", "name"),
}
"""By the member of the result that holds the list."""


def items_on(page: Message, name: str) -> list[Message]:
    """Those items of one page that have a name."""
    items = page[name] if isinstance(page.get(name), list) else []
    return [item for item in items if isinstance(item, dict) and isinstance(item.get(LISTS[name].naming), str)]


async def all_pages(ask: Ask, meta: Message, name: str = "tools") -> list[Message]:
    """One of `LISTS`, whole. `meta` is the `_meta` of a request by the same client. Raises ServerError."""
    envelope = {key: meta[key] for key in (VERSION, CAPABILITIES, CLIENT_INFO) if key in meta}
    params: Message = {"_meta": envelope} if VERSION in envelope else {}
    items: list[Message] = []
    for _ in range(MAX_PAGES):
        reply = await ask(LISTS[name].method, params)
        result, error = member(reply, "result"), member(reply, "error")
        if error.get("code") == METHOD_NOT_FOUND:
            return []
        if not isinstance(result.get(name), list):
            raise ServerError(f"the server did not list its {name}: {error.get('message', 'its answer has no list')}")
        items += items_on(result, name)
        if not result.get("nextCursor"):
            return items
        params = {**params, "cursor": result["nextCursor"]}
    raise ServerError(f"the server's list of {name} has more than {MAX_PAGES:,} pages")
