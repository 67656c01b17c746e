"""Serve one client on stdin and stdout, in front of a command."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from .child import Child, started
from .connection import LISTEN, Connection, Proxy
from .messages import (
    INVALID_REQUEST,
    Message,
    RpcError,
    ServerError,
    encode,
    guess_id,
    read_client,
    read_server,
    too_large,
)
from .pipes import Line, Pipes, StandardStreams

FINISH_SECONDS = 5.0  # How long the requests in hand may take once the client has closed its output.
FLUSH_SECONDS = 0.5

log = logging.getLogger("csoai_min.mcp")


async def serve(proxy: Proxy, streams: StandardStreams, command: Sequence[str], limit: int, stop: asyncio.Event) -> int:
    """Relay until the client leaves or `stop` is set, which gives 0, or the server ends, which gives 1."""
    client = await Pipes.open(streams.incoming, streams.outgoing, limit)
    async with started(command, limit) as child:
        try:
            status = await _Relay(proxy, client, child, limit).run(stop)
        finally:
            await proxy.close()
    client.end_output()
    await asyncio.wait([asyncio.create_task(client.output_ended())], timeout=FLUSH_SECONDS if stop.is_set() else 5)
    client.close()
    return status


class _Relay:
    """The two pairs of pipes. It is the `Exchange` of every message, since they all share them."""

    credentials: tuple[str, ...] = ()

    def __init__(self, proxy: Proxy, client: Pipes, child: Child, limit: int) -> None:
        self._proxy, self._client, self._child, self._limit = proxy, client, child, limit
        self._connection = Connection(proxy, proxy.new_scope())
        self._delivering: set[asyncio.Task[None]] = set()
        self._ended: ServerError | None = None

    async def to_server(self, message: Message) -> None:
        if self._ended is not None:
            raise self._ended
        self._child.pipes.write(encode(message))

    async def to_client(self, message: Message) -> None:
        if message.get("id", True) is not None:  # A notification gets no answer, not even an error.
            self._client.write(encode(message))

    def check_arguments(self, schema: Message, args: Message) -> None:
        """Nothing but the message carries them."""

    async def run(self, stop: asyncio.Event) -> int:
        async def stopped() -> None:
            await stop.wait()

        spawn = self._proxy.spawn
        spawn(self._connection.announce(self.to_client))
        serving, reading = spawn(self._read_client()), spawn(self._read_server())
        ends: list[asyncio.Future[Any]] = [serving, reading, self._child.status]
        await asyncio.wait([*ends, spawn(stopped()), spawn(self._client.output_ended())], return_when="FIRST_COMPLETED")
        if not (reading.done() or self._child.status.done()):
            return 0
        serving.cancel()
        await asyncio.wait([reading], timeout=FLUSH_SECONDS)  # What the server wrote last may be an answer.
        await self._settle()
        self._ended = ServerError(await self._child.ending())
        log.error("%s", self._ended)
        if telling := self._connection.end(self._ended):
            await asyncio.wait(telling, timeout=FINISH_SECONDS)
        return 1

    async def _read_client(self) -> None:
        async for line in self._client.lines():
            try:
                if line.oversized:
                    raise RpcError(INVALID_REQUEST, too_large("client", self._limit))
                self._proxy.spawn(self._connection.from_client(read_client(line.data), self))
            except RpcError as error:
                log.warning("a message from the client was refused: %s", error)
                self._client.write(encode(error.reply(guess_id(line.data))))
                await self._client.drain()
            await self._child.pipes.drain()
        await asyncio.sleep(0)  # The last message's task takes its first step.
        self._connection.pending.end_questions()
        if busy := [e.task for e in self._connection.pending.entries() if e.task and e.method != LISTEN]:
            await asyncio.wait(busy, timeout=FINISH_SECONDS)
        await self._settle()

    async def _read_server(self) -> None:
        async for line in self._child.pipes.lines():
            try:
                if line.oversized:
                    raise ServerError(too_large("server", self._limit))
                # In a task, since a list may wait for governance. Tasks start in order, so the rest keep theirs.
                task = self._proxy.spawn(self._deliver(read_server(line.data), line.data))
                self._delivering.add(task)
                task.add_done_callback(self._delivering.discard)
            except ServerError as error:
                await asyncio.sleep(0)  # The answers that came before this line are not its victims.
                self._unreadable(line, error)
            await self._client.drain()

    async def _deliver(self, message: Message, data: bytes) -> None:
        if (passed := await self._connection.from_server(message, data)) is not None:
            self._client.write(data if passed is message else encode(passed))

    def _unreadable(self, line: Line, error: ServerError) -> None:
        """Fail the request that this line would have answered. If that is not known, it could be any of them."""
        pending, request_id = self._connection.pending, guess_id(line.data)
        if not line.oversized and b'"jsonrpc"' not in line.data:  # Such as a banner, or a log in the wrong place.
            log.warning("the server printed a line that is not protocol: %.200r", line.data.decode(errors="replace"))
            return
        log.error("%s", error)
        for entry in pending.entries():
            if entry.answer is not None and entry.method != LISTEN and request_id in (None, entry.id):
                entry.stop(error)

    async def _settle(self) -> None:
        if self._delivering:
            await asyncio.wait(self._delivering, timeout=FINISH_SECONDS)
