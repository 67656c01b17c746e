"""What must happen before the stack reads a request: the limit on its size, and a health check that can fail."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus

from llama_stack.core.server.server import StackApp
from llama_stack_api.common.errors import OpenAIErrorResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .errors import DATABASE_DOWN

EVAL_ROUTES = "/v1alpha/eval/"
_HEALTH_SECONDS = 2  # Less than the three that the chart's readiness probe waits.


def install(max_bytes: int, routes: str, database_answers: Callable[[], bool]) -> None:
    """The stack gives a provider no way to its web application, so we join in when that builds its middleware."""
    build = StackApp.build_middleware_stack

    def build_with_ours(app: StackApp) -> ASGIApp:
        app.add_exception_handler(_TooLarge, lambda _, error: _error(413, error.detail))
        app.add_middleware(_SizeLimit, max_bytes, routes)
        app.add_middleware(_Health, database_answers)
        app.add_middleware(_NoRetryOfFailedJobs)
        return build(app)

    StackApp.build_middleware_stack = build_with_ours  # type: ignore[method-assign, assignment]


def _error(status: int, message: str) -> JSONResponse:
    return JSONResponse(OpenAIErrorResponse.from_message(message).to_dict(), status)


class _TooLarge(HTTPException):
    """FastAPI lets only an HTTPException out of its reading of a body."""


class _SizeLimit:
    """Parsed JSON takes up to 30 times its size, and parsing it stalls every other request.

    Starlette's own limit is not in every version that the stack allows, and its answer does not name the limit.
    """

    def __init__(self, app: ASGIApp, max_bytes: int, routes: str) -> None:
        self._app, self._max_bytes, self._routes = app, max_bytes, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            self._check(int(Headers(scope=scope).get("content-length", 0)))
            message = await receive()
            received += len(message.get("body", b""))  # A chunked request declares no length.
            self._check(received)
            return message

        limited = scope["type"] == "http" and scope["method"] != "GET" and scope["path"].startswith(self._routes)
        await self._app(scope, receive_within_limit if limited else receive, send)

    def _check(self, size: int) -> None:
        if size > self._max_bytes:
            raise _TooLarge(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"the request is larger than max_request_bytes ({self._max_bytes:,}); "
                "send fewer rows at a time, or name folders on the server",
            )


class _Health:
    """The stack's /v1/health always says OK. Without the database, no benchmark or job can be served."""

    def __init__(self, app: ASGIApp, database_answers: Callable[[], bool]) -> None:
        self._app, self._database_answers = app, database_answers
        self._asking: asyncio.Future[bool] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") == "/v1/health" and not await self._healthy():
            await _error(HTTPStatus.SERVICE_UNAVAILABLE, DATABASE_DOWN)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _healthy(self) -> bool:
        # Probes share one question, so that a database that hangs cannot use up the server's threads.
        if self._asking is None or self._asking.done():
            self._asking = asyncio.ensure_future(asyncio.to_thread(self._database_answers))
        done, _ = await asyncio.wait([self._asking], timeout=_HEALTH_SECONDS)
        return any(asked.result() for asked in done)


class _NoRetryOfFailedJobs:
    """llama-stack-client repeats a request that got 409, so an `evaluate_rows` that failed would run three times."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_marked(message: Message) -> None:
            if message.get("status") == HTTPStatus.CONFLICT:
                MutableHeaders(scope=message)["x-should-retry"] = "false"
            await send(message)

        await self._app(scope, receive, send_marked if scope.get("path", "").startswith(EVAL_ROUTES) else send)
