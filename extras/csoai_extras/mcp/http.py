"""Serve streamable HTTP in front of a URL."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import closing
from typing import Any

from csoai_extras import require_extra
from csoai_extras.http_client import Endpoint
from csoai_min import InputError

with require_extra("mcp"):
    from aiohttp import web

from .connection import Proxy
from .exchange import HttpExchange, Reply
from .headers import SESSION, Callers, check_routing
from .messages import INVALID_REQUEST, RequestId, RpcError, ServerError, encode, guess_id, read_client, too_large
from .remote import Remote, is_stream, read_limited
from .sessions import Session, Sessions

PATH = "/mcp"
PING_SECONDS = 15.0  # Clients and load balancers give up on a stream that stays silent.
MAX_HEADER = 2**16  # A bearer token can be long.

log = logging.getLogger("csoai_min.mcp")


async def serve(
    proxy: Proxy, server: Endpoint, address: tuple[str, int], callers: Callers, limit: int, stop: asyncio.Event
) -> int:
    """Relay until `stop` is set."""
    remote = Remote(server, limit)
    front, application = _Front(proxy, remote, callers), web.Application()
    application.router.add_route("*", PATH, front.handle)
    application.router.add_route("*", PATH + "/", front.handle)
    application.on_response_prepare.append(front.allow_browser)
    # aiohttp's log quotes a request that it cannot parse, and that may be a line with a token in it.
    silent = logging.Logger("aiohttp", logging.CRITICAL + 1)
    runner = web.AppRunner(
        application,
        access_log=None,
        logger=silent,
        handler_cancellation=True,
        max_field_size=MAX_HEADER,
        shutdown_timeout=0.5,
    )
    try:
        await runner.setup()
        site = web.TCPSite(runner, *address)
        try:
            await site.start()
        except OSError as error:
            raise InputError(f"cannot listen on port {address[1]} of {address[0]}: {error.strerror}") from None
        host, port, *_ = runner.addresses[0]
        log.info("serving http://%s:%d%s in front of %s", f"[{host}]" if ":" in host else host, port, PATH, server.name)
        proxy.spawn(front.keep_streams_open())
        await stop.wait()
        front.stopping = True
        await site.stop()
    finally:
        await proxy.close()
        await runner.cleanup()
        await remote.close()
    return 0


class _Refusal(Exception):
    def __init__(self, status: int, error: RpcError | str, request_id: RequestId | None = None) -> None:
        error = RpcError(INVALID_REQUEST, error) if isinstance(error, str) else error
        self.response = web.Response(
            status=status, body=encode(error.reply(request_id)), content_type="application/json"
        )


class _Front:
    def __init__(self, proxy: Proxy, remote: Remote, callers: Callers) -> None:
        self._proxy, self._remote, self._callers = proxy, remote, callers
        self._sessions = Sessions(proxy)
        self._replies: set[Reply] = set()
        self.stopping = False

    async def handle(self, request: web.Request) -> web.StreamResponse:
        try:
            if not self._callers.allow_host(request.headers):
                raise _Refusal(421, "the proxy does not answer to this Host (--allow-host)")
            if not self._callers.allow_origin(request.headers):
                raise _Refusal(403, "the proxy does not answer to this Origin (--allow-origin)")
            if request.method == "POST":
                return await self._post(request)
            if request.method in ("GET", "DELETE"):
                session = self._session(request)
                exchange = HttpExchange(request, self._remote, self._sessions, session)
                work = self._get if request.method == "GET" else self._delete
                return await self._answer(exchange, work(exchange, session))
            return web.Response(
                status=204 if request.method == "OPTIONS" else 405, headers={"Allow": "GET, POST, DELETE"}
            )
        except _Refusal as refusal:
            return refusal.response
        except Exception:
            log.exception("the proxy failed on an HTTP request")
            raise

    async def allow_browser(self, request: web.Request, response: web.StreamResponse) -> None:
        """Let a page read the reply, if the operator has named its origin."""
        if (origin := request.headers.get("Origin", "")).lower() in self._callers.origins:
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Allow-Methods"] = "GET, POST, DELETE"
            response.headers["Access-Control-Allow-Headers"] = request.headers.get("Access-Control-Request-Headers", "")
            response.headers["Access-Control-Expose-Headers"] = f"{SESSION}, WWW-Authenticate"
            response.headers.add("Vary", "Origin")

    async def keep_streams_open(self) -> None:
        while True:
            await asyncio.sleep(PING_SECONDS)
            for reply in self._replies:
                if reply.as_events:
                    self._proxy.spawn(reply.write(b": ping\n\n"))

    async def _post(self, request: web.Request) -> web.StreamResponse:
        if request.content_type != "application/json":
            raise _Refusal(415, "the Content-Type must be application/json")
        limit = self._remote.limit
        try:
            body = None if (request.content_length or 0) > limit else await read_limited(request.content, limit)
        except (web.RequestPayloadError, ConnectionError):
            raise _Refusal(400, "the request's body cannot be read") from None
        if body is None:
            raise _Refusal(413, too_large("client", limit))
        try:
            message = read_client(body)
            check_routing(request.headers, message)
        except RpcError as error:
            raise _Refusal(400, error, guess_id(body)) from None
        session = self._session(request, initialising=message.get("method") == "initialize")
        exchange = HttpExchange(request, self._remote, self._sessions, session)
        return await self._answer(exchange, exchange.post(message))

    def _session(self, request: web.Request, *, initialising: bool = False) -> Session:
        if self.stopping:
            raise _Refusal(503, "the proxy is stopping")
        session = self._sessions.find(request.headers.get(SESSION), initialising=initialising)
        if session is None:
            raise _Refusal(404, "the proxy knows no such session: initialize a new one")
        return session

    async def _answer(self, exchange: HttpExchange, work: Coroutine[Any, Any, None]) -> web.StreamResponse:
        """The work has a task of its own, since it may outlast the reply."""
        task = self._proxy.spawn(work)
        self._replies.add(exchange.reply)
        try:
            return await exchange.reply.finished
        except asyncio.CancelledError:  # The client has hung up.
            if not exchange.outlasts_client:
                task.cancel()
            raise
        finally:
            self._replies.discard(exchange.reply)

    async def _get(self, exchange: HttpExchange, session: Session) -> None:
        """The stream of what belongs to no request. If the server has none, it still carries the policy's changes."""
        helpers: list[asyncio.Task[None]] = []
        try:
            upstream = await exchange.send("GET")
            with closing(upstream):
                if upstream.status != 405 or session.id is None:
                    await exchange.require_success(upstream)
                    if not is_stream(upstream):
                        exchange.reply.status = 502
                        raise ServerError("the server did not answer with a stream")
                    exchange.adopt(upstream)
                await exchange.reply.write(b": open\n\n")
                helpers.append(self._proxy.spawn(session.ended()))
                if upstream.status != 405:
                    helpers.append(self._proxy.spawn(exchange.relay_stream(upstream)))
                helpers.append(self._proxy.spawn(session.connection.announce(exchange.to_client)))
                await asyncio.wait(helpers, return_when=asyncio.FIRST_COMPLETED)
        except ServerError as error:
            await exchange.to_client(error.reply(None))
        finally:
            for helper in helpers:
                helper.cancel()
            await exchange.reply.finish()

    async def _delete(self, exchange: HttpExchange, session: Session) -> None:
        try:
            if session.id is None or session.servers_id is not None:
                with closing(await exchange.send("DELETE")) as upstream:
                    await exchange.require_success(upstream)
            self._sessions.end(session)
        except ServerError as error:
            await exchange.to_client(error.reply(None))
        finally:
            await exchange.reply.finish()
