"""List what a server offers, without a proxy, for writing and checking a policy."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress

from csoai_min import InputError, __version__

from .child import started
from .lists import LISTS, all_pages
from .messages import (
    CAPABILITIES,
    CLIENT_INFO,
    MAX_MESSAGE,
    METHOD_NOT_FOUND,
    VERSION,
    Message,
    RpcError,
    ServerError,
    encode,
    is_request,
    member,
    notification,
    read_server,
    request,
    too_large,
)

HANDSHAKE_VERSION, STATELESS_VERSION = "2025-11-25", "2026-07-28"

Send = Callable[[Message], Awaitable[Message]]
"""Sends a message. For a request it gives the response, and otherwise an empty object."""


def list_server(
    server: str | Sequence[str], headers: Mapping[str, str] | None = None, timeout: float = 60
) -> dict[str, list[Message]]:
    """The `tools`, `resources`, `resourceTemplates` and `prompts` of a server, as it lists them. Raises InputError.

    `server` is a URL, or the words of a command.
    """

    async def survey() -> dict[str, list[Message]]:
        async with _at_url(server, headers) if isinstance(server, str) else _from_command(server) as send:
            return await asyncio.wait_for(_list(send), timeout)

    if not server:
        raise InputError("give the server's command or its URL")
    try:
        return asyncio.run(survey())
    except asyncio.TimeoutError:
        raise InputError(f"the server did not list its tools within {timeout:g} seconds") from None
    except ServerError as error:
        raise InputError(str(error)) from None


async def _list(send: Send) -> dict[str, list[Message]]:
    async def ask(method: str, params: Message) -> Message:
        return await send(request(method, params))

    client = {"name": "csoai-min", "version": __version__}
    meta: Message = {}
    try:
        opened = await ask(
            "initialize", {"protocolVersion": HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": client}
        )
    except ServerError:  # It may speak only the stateless era. If it has failed, it will fail again.
        opened = {}
    if "result" in opened:
        await send(notification("notifications/initialized"))
    else:
        meta = {VERSION: STATELESS_VERSION, CAPABILITIES: {}, CLIENT_INFO: client}
        opened = await ask("server/discover", {"_meta": meta})
    if "result" not in opened:
        raise ServerError(f"the server refused to connect: {member(opened, 'error').get('message')}")
    has = member(opened, "result", "capabilities")
    return {name: await all_pages(ask, meta, name) if f"{each.kind}s" in has else [] for name, each in LISTS.items()}


@asynccontextmanager
async def _from_command(command: Sequence[str]) -> AsyncIterator[Send]:
    async with started(command, MAX_MESSAGE) as child:
        lines = child.pipes.lines()

        async def send(message: Message) -> Message:
            child.pipes.write(encode(message))
            if not is_request(message):
                return {}
            async for line in lines:
                if line.oversized:
                    raise ServerError(too_large("server", MAX_MESSAGE))
                with suppress(ServerError):  # A banner, say.
                    if reply := await _answer_to(message, read_server(line.data), send):
                        return reply
            raise ServerError(await child.ending())

        yield send


@asynccontextmanager
async def _at_url(url: str, headers: Mapping[str, str] | None) -> AsyncIterator[Send]:
    from csoai_extras.http_client import endpoint

    from .remote import Remote, is_stream

    remote = Remote(endpoint(url, headers=headers, allow_query=True), MAX_MESSAGE)
    session = {"Accept": "application/json, text/event-stream"}

    async def send(message: Message) -> Message:
        sent = dict(session)
        if version := member(message, "params", "_meta").get(VERSION):
            sent |= {"MCP-Protocol-Version": version, "Mcp-Method": message["method"]}
        with closing(await remote.send("POST", sent.items(), encode(message))) as upstream:
            if not 200 <= upstream.status < 300:
                if (error := await remote.refusal(upstream)).code != METHOD_NOT_FOUND:
                    raise error
                return error.reply(message.get("id"))
            if not is_request(message):
                return {}
            if session_id := upstream.headers.get("Mcp-Session-Id"):
                session["Mcp-Session-Id"] = session_id
            reply = None
            if is_stream(upstream):
                async for event in remote.events(upstream):
                    if event.data.strip() and (reply := await _answer_to(message, read_server(event.data), send)):
                        break
            else:
                reply = read_server(await remote.read(upstream))
        if reply is None:
            raise ServerError("the server ended its stream without an answer")
        if isinstance(version := member(reply, "result").get("protocolVersion"), str):
            session["MCP-Protocol-Version"] = version
        return reply

    try:
        yield send
        if "Mcp-Session-Id" in session:
            with suppress(ServerError, asyncio.TimeoutError):
                (await asyncio.wait_for(remote.send("DELETE", session.items()), 2)).close()
    finally:
        await remote.close()


async def _answer_to(sent: Message, received: Message, send: Send) -> Message | None:
    """`received`, if it answers `sent`. A request from the server is declined, so that it does not wait."""
    if is_request(received):
        await send(RpcError(METHOD_NOT_FOUND, "this client only lists tools").reply(received["id"]))
    return received if "method" not in received and received.get("id") in (sent["id"], None) else None
