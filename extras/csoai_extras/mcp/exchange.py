"""One HTTP request from a client: what goes on to the server for it, and the reply that goes back."""

import asyncio
import logging
from contextlib import suppress

from aiohttp import ClientResponse, web

from . import headers
from .messages import (
    HEADER_MISMATCH,
    METHOD_NOT_FOUND,
    Message,
    ServerError,
    encode,
    is_own,
    is_request,
    is_stateless,
    member,
    read_server,
)
from .remote import Event, Remote, is_stream
from .sessions import Session, Sessions

LINGER_SECONDS = 1.0  # A stream that ends this soon after its response leaves a connection that can be used again.

log = logging.getLogger("csoai_min.mcp")


class Reply:
    """The response to a client. It is one body if it can be, and becomes a stream when something must go first."""

    def __init__(self, request: web.BaseRequest) -> None:
        self._request, self._stream = request, web.StreamResponse()
        self._writing = asyncio.Lock()
        self.status, self.headers = 200, list[tuple[str, str]]()
        self.as_events = False
        self.finished: asyncio.Future[web.StreamResponse] = asyncio.get_running_loop().create_future()

    async def write(self, data: bytes) -> None:
        """Add to the stream, and start it if need be."""
        async with self._writing:
            if self.finished.done():
                return
            with suppress(ConnectionError):
                if not self._stream.prepared:
                    self.as_events = True
                    self._stream.headers.extend(self.headers)
                    self._stream.headers.update({"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
                    await self._stream.prepare(self._request)
                await self._stream.write(data)

    async def finish(self, last: Event | None = None) -> None:
        async with self._writing:
            if self.finished.done():
                return
            response, data = self._stream, b"" if last is None else last.encode() if self.as_events else last.data
            if not response.prepared:
                content_type = "text/event-stream" if self.as_events else "application/json" if last else None
                response = web.Response(body=data, status=self.status, headers=self.headers, content_type=content_type)
                data = b""
            try:
                with suppress(ConnectionError):
                    await response.prepare(self._request)
                    await response.write_eof(data)
            finally:
                if not self.finished.done():
                    self.finished.set_result(response)


class HttpExchange:
    def __init__(self, request: web.BaseRequest, remote: Remote, sessions: Sessions, session: Session) -> None:
        self._request, self._remote, self._sessions, self._session = request, remote, sessions, session
        self.credentials = headers.credentials_in(request.headers)
        self.reply = Reply(request)
        self._stateless = False
        self.outlasts_client = False
        """In a server's session, hanging up cancels nothing. The tool runs on, so its result must still be read."""

    def check_arguments(self, schema: Message, args: Message) -> None:
        headers.check_arguments(self._request.headers, schema, args)

    async def post(self, message: Message) -> None:
        """Deal with a posted message, and finish the reply whatever happens."""
        self._stateless = is_stateless(message)
        try:
            await self._session.connection.from_client(message, self)
        except asyncio.CancelledError:
            await self.to_client(ServerError("the request was cancelled").reply(message.get("id")))
            raise
        if not self.reply.finished.done():
            self.reply.status = 202
            await self.reply.finish()

    async def to_client(self, message: Message) -> None:
        event = Event(encode(message))
        if "method" in message:
            await self.reply.write(event.encode())
            return
        if self.reply.status == 200:
            code = member(message, "error").get("code")
            if message["id"] is None or code == HEADER_MISMATCH:
                self.reply.status = 400
            elif code == METHOD_NOT_FOUND and self._stateless:  # To the other era, 404 says that the session is over.
                self.reply.status = 404
        await self.reply.finish(event)

    async def to_server(self, message: Message) -> None:
        own = is_own(message.get("id"))
        self.outlasts_client = not (own or self._stateless or self._session.servers_id is None)
        upstream = await self.send("POST", message)
        try:
            await self.require_success(upstream)
            if message.get("method") == "initialize":
                self._sessions.start(self._session, upstream.headers.get(headers.SESSION))
            if not own:
                self.adopt(upstream)
            entry = self._session.connection.pending.find(message["id"]) if is_request(message) else None
            if entry is not None and entry.answer is not None:
                entry.answer.add_done_callback(lambda _: _close_soon(upstream))  # It may come on another stream.
                await self._relay_answer(upstream, entry.id, own)
                await asyncio.sleep(0)  # The reply leaves before the result is recorded.
            else:
                _close_soon(upstream)
        except BaseException:
            upstream.close()
            raise

    async def send(self, method: str, message: Message | None = None) -> ClientResponse:
        sent = headers.passed_on(self._request.headers)
        if message is not None and is_own(message.get("id")):
            sent = headers.for_own_request(sent, message["method"])
        if self._session.servers_id is not None:
            sent.append((headers.SESSION, self._session.servers_id))
        try:
            return await self._remote.send(method, sent, None if message is None else encode(message))
        except ServerError:
            self.reply.status = 502
            raise

    async def require_success(self, upstream: ClientResponse) -> None:
        """Otherwise the client gets the same status and headers, such as a challenge to log in."""
        if 200 <= upstream.status < 300:
            return
        self.adopt(upstream)
        self.reply.status = upstream.status if upstream.status >= 400 else 502
        error = await self._remote.refusal(upstream)
        if upstream.status == 404 and self._session.servers_id is not None and not self._stateless:
            asyncio.get_running_loop().call_soon(
                self._sessions.end, self._session, ServerError("the session has ended")
            )
        raise error

    def adopt(self, upstream: ClientResponse) -> None:
        self.reply.headers = headers.passed_on(upstream.headers)
        if self._session.id is not None:
            self.reply.headers.append((headers.SESSION, self._session.id))
        self.reply.as_events |= upstream.status == 200 and is_stream(upstream)

    async def relay_stream(self, upstream: ClientResponse) -> None:
        """Pass on the stream that a GET opens, until the server ends it."""
        replayed = "Last-Event-ID" in self._request.headers
        try:
            async for event in self._remote.events(upstream):
                if event.data.strip():
                    message = read_server(event.data)
                    passed = await self._session.connection.from_server(message, event.data, replayed=replayed)
                    if passed is None:
                        continue
                    event = _carrying(event, message, passed)
                await self.reply.write(event.encode())
        except ServerError as error:
            log.warning("a stream was closed: %s", error)

    async def _relay_answer(self, upstream: ClientResponse, request_id: object, own: bool) -> None:
        """Pass on what the server sends until it answers, or leaves the client to resume the stream."""
        if not is_stream(upstream):
            if await self._relay(Event((await self._remote.read(upstream)).replace(b"\r", b"")), request_id, own):
                return
            raise ServerError("the server's reply does not answer the request")
        resumable = False
        async for event in self._remote.events(upstream):
            resumable |= event.has_id
            if await self._relay(Event(event.data) if own else event, request_id, own):
                return
        if own or not resumable or self._session.id is None:
            raise ServerError("the server ended its stream without an answer")
        await self.reply.finish()

    async def _relay(self, event: Event, request_id: object, own: bool) -> bool:
        """Pass on one event, and say whether it was the answer."""
        if not event.data.strip():
            if event.fields:
                await self.reply.write(event.encode())
            return False
        message = read_server(event.data)
        if "method" not in message and message.get("id") is None and "error" in message:
            message, event = {**message, "id": request_id}, event._replace(data=encode({**message, "id": request_id}))
        passed = await self._session.connection.from_server(message, event.data)
        answers = "method" not in message and str(message.get("id")) == str(request_id)
        if passed is not None:
            event = _carrying(event, message, passed)
            await (self.reply.finish(event) if answers else self.reply.write(event.encode()))
        return answers


def _close_soon(upstream: ClientResponse) -> None:
    if not upstream.closed:
        asyncio.get_running_loop().call_later(LINGER_SECONDS, upstream.close)


def _carrying(event: Event, message: Message, passed: Message) -> Event:
    """The event with what the client is to get in place of the server's message."""
    return event if passed is message else event._replace(data=encode(passed))
