"""What becomes of each message between one client and its server, whatever carries it.

A transport runs `from_client` in a task of its own for each message, so that no request holds up another.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from csoai_extras.gate import Call, Gate, Run, refusal_text
from csoai_extras.governance.decision import Kind

from .calls import GOVERNED, Calls, Scope, only_params
from .capabilities import adjust_servers, withhold
from .lists import LISTS
from .messages import (
    CAPABILITIES,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    REFUSED,
    SUBSCRIPTION,
    Message,
    RpcError,
    ServerError,
    is_own,
    is_stateless,
    member,
    notification,
)
from .offers import KINDS, Offers
from .pending import Entry, Exchange, Pending

LISTEN, ACKNOWLEDGED = "subscriptions/listen", "notifications/subscriptions/acknowledged"
LISTINGS = frozenset(each.method for each in LISTS.values())
OPENINGS = frozenset({"initialize", "server/discover"})
# These run nothing, and show nothing that a policy governs.
HARMLESS = frozenset({"ping", "logging/setLevel", "resources/unsubscribe"})
REQUESTS = frozenset({*GOVERNED, *LISTINGS, *OPENINGS, *HARMLESS, LISTEN, "resources/subscribe", "completion/complete"})
NOTIFICATIONS = frozenset(
    f"notifications/{name}" for name in ("initialized", "cancelled", "progress", "roots/list_changed")
)

log = logging.getLogger("csoai_min.mcp")


class Proxy:
    """What all connections share: the gate, the lists, and the tasks that must end before the trail is closed."""

    def __init__(self, gate: Gate, run_name: str | None = None) -> None:
        self.gate, self.offers, self._run_name = gate, Offers(gate), run_name
        self._tasks: set[asyncio.Task[None]] = set()
        self.spawn(self.offers.watch())

    def new_scope(self) -> Scope:
        return Scope(Run(self._run_name))

    def spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        """Cancel what is under way. Each call that was running is recorded as cancelled."""
        while tasks := list(self._tasks):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)


class Connection:
    def __init__(self, proxy: Proxy, scope: Scope) -> None:
        self.pending = Pending()
        self._proxy, self._offers, self._scope = proxy, proxy.offers, scope
        self._calls = Calls(proxy.gate, scope, self.pending)
        self._position = proxy.offers.position()
        self._initialised = False

    # ---- From the client

    async def from_client(self, message: Message, exchange: Exchange) -> None:
        """Deal with one message that `read_client` has accepted."""
        method, entry, reply = message.get("method"), None, None
        try:
            if method is None:
                await self._client_response(message, exchange)
            elif "id" not in message:
                await self._client_notification(message, exchange)
            else:
                entry = self.pending.open(message)
                reply = await self._request(message, entry, exchange)
        except RpcError as error:
            reply = error.reply(message.get("id") if method else None)
        except asyncio.CancelledError:
            if entry is None or entry.failure is None:
                raise
            reply = entry.failure.reply(entry.id)
        except Exception as error:
            log.exception("the proxy failed on %r", method)
            reply = RpcError(INTERNAL_ERROR, f"the proxy failed ({type(error).__name__})").reply(message.get("id"))
        finally:
            if entry is not None:
                self.pending.release(entry)
        if reply is not None:
            await exchange.to_client(reply)

    async def _client_response(self, message: Message, exchange: Exchange) -> None:
        if is_own(message["id"]):
            self.pending.hear_client(message)
        else:
            await exchange.to_server(message)

    async def _client_notification(self, message: Message, exchange: Exchange) -> None:
        method = message["method"]
        if method not in NOTIFICATIONS:  # Some servers would run a `tools/call` that has no id.
            log.warning("the notification %.80r was refused", method)
            raise RpcError(METHOD_NOT_FOUND, f"the proxy does not pass the notification {method!r:.80}")
        if method == "notifications/cancelled":
            entry = self.pending.find(member(message, "params").get("requestId"))
            if entry is None or entry.task is None or is_own(entry.id):
                return
            entry.stop()
            if entry.answer is None:
                return
        await exchange.to_server(message)

    async def _request(self, request: Message, entry: Entry, exchange: Exchange) -> Message | None:
        method, params = entry.method, entry.params
        if method not in REQUESTS or (method == "resources/subscribe" and is_stateless(request)):
            raise RpcError(METHOD_NOT_FOUND, f"the proxy does not pass the method {method!r:.80}")
        withhold(member(params, "_meta", CAPABILITIES))
        if method in GOVERNED:
            return await self._calls.serve(request, entry, exchange)
        if method == LISTEN:
            await self._listen(request, entry, exchange)
            return None
        if method == "initialize":
            withhold(member(params, "capabilities"))
            self._calls.client_capabilities, self._initialised = member(params, "capabilities"), True
        elif method == "resources/subscribe":
            only_params(params, "uri")
            await self._require_offered(params.get("uri"), "resource")
        elif method == "completion/complete":
            only_params(params, "ref", "argument", "context")
            await self._require_reference(member(params, "ref"))
        reply = await entry.forward(request, exchange)
        if method == "tools/list":
            self._scope.schemas(exchange.credentials).compare(member(reply, "result"))
        return None

    async def _require_reference(self, reference: Message) -> None:
        kind: Kind = "prompt" if reference.get("type") == "ref/prompt" else "resource"
        naming = "name" if kind == "prompt" else "uri"
        only_params(reference, "type", naming, "title")
        await self._require_offered(reference.get(naming), kind)

    async def _require_offered(self, name: object, kind: Kind) -> None:
        """For a request that tells of a resource or a prompt without using it. A refusal is recorded."""
        if not isinstance(name, str):
            raise RpcError(INVALID_PARAMS, f"the request names no {kind}")
        if not await self._offers.offered([name], kind):
            ruling = await self._proxy.gate.aadmit(Call(name, {}, run=self._scope.run, kind=kind))
            if not ruling:
                raise RpcError(REFUSED, refusal_text(name, ruling))

    async def _listen(self, request: Message, entry: Entry, exchange: Exchange) -> None:
        """The stateless era's stream of changes. It carries the server's and the policy's."""
        only_params(entry.params, "notifications")
        wanted, tag = member(entry.params, "notifications"), {"_meta": {SUBSCRIPTION: entry.id}}
        only_params(wanted, "resourceSubscriptions", *(f"{kind}sListChanged" for kind in KINDS))
        position, acknowledged = self._offers.position(), asyncio.Event()
        if uris := wanted.get("resourceSubscriptions"):
            if not isinstance(uris, list) or not all(isinstance(uri, str) for uri in uris):
                raise RpcError(INVALID_PARAMS, "resourceSubscriptions must be a list of URIs")
            offered = await self._offers.offered(uris, "resource")
            wanted["resourceSubscriptions"] = [uri for uri in uris if uri in offered]

        async def announce() -> None:
            await acknowledged.wait()
            async for kind in self._offers.changes(position):
                if wanted.get(f"{kind}sListChanged") is True:
                    await exchange.to_client(notification(f"notifications/{kind}s/list_changed", tag))

        entry.acknowledged, announcing = acknowledged, self._proxy.spawn(announce())
        try:
            await entry.forward(request, exchange)
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            await exchange.to_client(self._acknowledge(notification(ACKNOWLEDGED, tag)))
            await announcing
        finally:
            announcing.cancel()

    # ---- From the server

    async def from_server(self, message: Message, data: bytes, *, replayed: bool = False) -> Message | None:
        """What the client gets: the same object if nothing has changed, or None for nothing.

        `data` is the message as it came. `replayed` is for a stream that the client has resumed, which may
        repeat a response that was seen before.
        """
        if "method" not in message:
            return await self._server_response(message, data, replayed)
        method, params = message["method"], member(message, "params")
        if is_own(message.get("id")) or is_own(params.get("requestId")):
            return None
        if method == "notifications/tools/list_changed":
            self._scope.forget_schemas()
        elif method == ACKNOWLEDGED:
            return self._acknowledge(message)
        elif method == "notifications/resources/updated":
            try:
                return message if await self._offers.offered([str(params.get("uri"))], "resource") else None
            except RpcError:
                return None
        return message

    async def _server_response(self, message: Message, data: bytes, replayed: bool) -> Message | None:
        entry = self.pending.find(message.get("id"))
        if entry is None or entry.answer is None:  # The server cannot answer a request that it was never sent.
            if message.get("id") is None and "error" in message:
                return message
            repeats = replayed and not is_own(message.get("id")) and "completion" not in member(message, "result")
            return await self._filtered(message, None, {}) if repeats else None
        answer, params = entry.answer, entry.params
        if entry.method == LISTEN and member(message, "error").get("code") == METHOD_NOT_FOUND and not answer.done():
            answer.set_exception(ServerError("the server sends no changes", METHOD_NOT_FOUND))
            return None
        self.pending.remove(entry)
        if answer.done():
            return None
        entry.response, entry.response_data = message, data
        answer.set_result(message)
        if is_own(entry.id):
            return None
        return message if entry.method in GOVERNED else await self._filtered(message, entry.method, params)

    async def _filtered(self, message: Message, method: str | None, params: Message) -> Message:
        """The method of a repeated response is not known, so this goes by what the result holds."""
        result = message.get("result")
        if not isinstance(result, dict):
            return message
        try:
            adjust_servers(member(result, "capabilities"))
            if method == "completion/complete":
                result = await self._offers.filter_completion(params, result)
            return {**message, "result": await self._offers.filter_lists(result)}
        except RpcError as error:
            return error.reply(message["id"])

    def _acknowledge(self, message: Message) -> Message:
        """The proxy reports changes to the lists that the client asked about, even if the server will not."""
        params = member(message, "params")
        entry = self.pending.find(member(params, "_meta").get(SUBSCRIPTION))
        if entry is None or entry.acknowledged is None:
            return message
        entry.acknowledged.set()
        lists = {name: True for name, on in member(entry.params, "notifications").items() if on is True}
        return {**message, "params": {**params, "notifications": member(params, "notifications") | lists}}

    # ---- From the transport

    async def announce(self, to_client: Callable[[Message], Awaitable[None]]) -> None:
        """Tell a client of the handshake era, for ever, when a new policy changes a list."""
        async for kind in self._offers.changes(self._position):
            if self._initialised:
                await to_client(notification(f"notifications/{kind}s/list_changed"))

    def end(self, failure: ServerError | None) -> "list[asyncio.Task[object]]":
        """The server has gone, or without a failure, the client. Gives the tasks that are now ending."""
        entries = self.pending.entries()
        for entry in entries:
            entry.stop(failure)
        return [entry.task for entry in entries if entry.task is not None]
