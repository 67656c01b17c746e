"""Show a client only what the policy could allow, and notice when a new policy changes that."""

import asyncio
from collections.abc import AsyncIterator, Collection

from csoai_extras.gate import Gate
from csoai_extras.governance import GovernanceError
from csoai_extras.governance.decision import Kind

from .lists import LISTS, items_on
from .messages import REFUSED, Message, RpcError, member

KINDS: tuple[Kind, ...] = ("tool", "resource", "prompt")
WATCH_SECONDS = 0.5
MAX_WATCHED = 20_000  # Names of each kind. A server's resources may have no end.


class Offers:
    """All the connections of one proxy share this."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._shown: dict[Kind, dict[str, bool]] = {kind: {} for kind in KINDS}
        self._changes = dict.fromkeys(KINDS, 0)
        self._changed = asyncio.Event()
        self._governed = False

    async def offered(self, names: Collection[str], kind: Kind) -> set[str]:
        """Those that the policy could allow. In an outage the last policy answers. Raises RpcError if there is none."""
        if not self._governed:
            try:
                await self._gate.agovernance()
            except GovernanceError as error:
                raise RpcError(REFUSED, f"governance is unavailable: {error}") from None
            self._governed = True
        return await self._gate.aoffered(names, kind)

    async def filter_lists(self, result: Message) -> Message:
        """A page without what cannot be allowed. It keeps its cursor, even if nothing is left on it."""
        for list_name, (_, kind, naming) in LISTS.items():
            if list_name in result:
                items = items_on(result, list_name)
                offered = await self._note([item[naming] for item in items], kind)
                result = {**result, list_name: [item for item in items if item[naming] in offered]}
                if "ttlMs" in result:  # The policy may change at any time, and another proxy's may differ.
                    result |= {"ttlMs": 0, "cacheScope": "private"}
        return result

    async def filter_completion(self, params: Message, result: Message) -> Message:
        """Leave out each suggestion that would complete the URI of a resource which cannot be allowed."""
        template, values = member(params, "ref").get("uri"), member(result, "completion").get("values")
        if not isinstance(template, str) or not isinstance(values, list):
            return result
        for name, value in member(params, "context", "arguments").items():
            if name != member(params, "argument").get("name"):
                template = _fill(template, name, value)
        uris = [_fill(template, member(params, "argument").get("name"), value) for value in values]
        offered = await self.offered(uris, "resource")
        kept = [value for value, uri in zip(values, uris, strict=True) if uri in offered]
        return result if kept == values else {**result, "completion": {"values": kept}}

    async def watch(self) -> None:
        """Look, for ever, whether the policy now shows or hides something that a server has listed."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            try:
                for kind in KINDS:
                    if self._shown[kind]:
                        await self._note(list(self._shown[kind]), kind)
            except RpcError:
                continue

    def position(self) -> dict[Kind, int]:
        """Where a client that lists everything now would stand, for `changes`."""
        return dict(self._changes)

    async def changes(self, position: dict[Kind, int]) -> AsyncIterator[Kind]:
        """Each kind whose list changes after `position`, which is kept up to date."""
        while True:
            changed = self._changed
            for kind in KINDS:
                if position[kind] != (count := self._changes[kind]):
                    yield kind
                    position[kind] = count
            await changed.wait()

    async def _note(self, names: list[str], kind: Kind) -> set[str]:
        try:
            offered = await self.offered(names, kind)
        except RpcError:
            self._remember(names, set(), kind)  # So the client is told when governance arrives.
            raise
        self._remember(names, offered, kind)
        return offered

    def _remember(self, names: list[str], offered: set[str], kind: Kind) -> None:
        shown = self._shown[kind]
        if any(name in shown and shown[name] != (name in offered) for name in names):
            self._changes[kind] += 1
            self._changed.set()
            self._changed = asyncio.Event()
        for name in names:
            if name in shown or len(shown) < MAX_WATCHED:
                shown[name] = name in offered


def _fill(template: str, name: object, value: object) -> str:
    for expression in (f"{{{name}}}", f"{{+{name}}}", f"{{{name}*}}"):
        template = template.replace(expression, str(value))
    return template
