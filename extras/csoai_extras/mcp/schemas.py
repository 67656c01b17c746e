"""The schemas of a server's tools. The proxy lists them itself, since a client may call a tool without listing any."""

import asyncio
import math
from time import monotonic

from .lists import Ask, all_pages, items_on
from .messages import Message, ServerError, member

FRESH_SECONDS = 10.0  # A server need not say that its tools have changed, and without a stream open it cannot.
LIST_SECONDS = 60.0


class Schemas:
    """What one caller's server lists."""

    def __init__(self) -> None:
        self._schemas: dict[str, Message] = {}
        self._listed_at = self._changed_at = -math.inf
        self._listing = asyncio.Lock()

    async def find(self, name: str, ask: Ask, meta: Message) -> Message | None:
        """A tool's schema, or None if the server has no such tool. Raises ServerError."""
        wanted_at = monotonic()
        if not self._has(name, wanted_at):
            async with self._listing:
                if not self._has(name, wanted_at) and self._listed_at <= wanted_at:
                    await self._list(ask, meta)
        return self._schemas.get(name)

    def forget(self) -> None:
        self._changed_at = monotonic()

    def compare(self, page: Message) -> None:
        """The client has been shown this page. Its calls must not be judged by anything older."""
        if any(self._schemas.get(tool["name"]) != _schema(tool) for tool in items_on(page, "tools")):
            self.forget()

    def _has(self, name: str, now: float) -> bool:
        return name in self._schemas and self._listed_at > max(self._changed_at, now - FRESH_SECONDS)

    async def _list(self, ask: Ask, meta: Message) -> None:
        started = monotonic()
        try:
            tools = await asyncio.wait_for(all_pages(ask, meta), LIST_SECONDS)
        except asyncio.TimeoutError:
            raise ServerError(f"the server did not list its tools within {LIST_SECONDS:g} seconds") from None
        self._schemas, self._listed_at = {}, started
        for tool in tools:
            schema = _schema(tool)
            if (earlier := self._schemas.setdefault(tool["name"], schema)) != schema:
                self._schemas[tool["name"]] = {"allOf": [earlier, schema]}  # Either of the two might run.


def _schema(tool: Message) -> Message:
    return member(tool, "inputSchema")
