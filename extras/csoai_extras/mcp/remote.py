"""A server at a URL: requests to it, and the messages and server-sent events that it answers with."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from csoai_extras import require_extra
from csoai_extras.http_client import Endpoint
from csoai_min import InputError

from .messages import ServerError, member, read_server, too_large

with require_extra("mcp"):
    import aiohttp
    from multidict import CIMultiDict
    from yarl import URL

CONNECT_SECONDS = 30.0
IDLE_SECONDS = 4.0  # Common servers close an idle connection after five, and a POST that meets that cannot be retried.


class Event(NamedTuple):
    """A server-sent event. One without data gives the client an id to resume from."""

    data: bytes
    fields: tuple[bytes, ...] = ()
    """Its other lines, as they came."""

    @property
    def has_id(self) -> bool:
        return any(field.startswith(b"id:") for field in self.fields)

    def encode(self) -> bytes:
        lines = self.data.split(b"\n")
        return b"\n".join([*self.fields, *(b"data: " + line for line in lines), b"", b""])


class Remote:
    def __init__(self, endpoint: Endpoint, limit: int) -> None:
        if endpoint.proxy and endpoint.proxy.startswith("socks"):
            raise InputError(f"{endpoint.name} would go through a SOCKS proxy: use an HTTP proxy, or set NO_PROXY")
        self._endpoint, self._url, self.limit = endpoint, URL(endpoint.url, encoded=True), limit
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),  # One client's cookie must not go with another's request.
        )

    async def send(
        self, method: str, headers: Iterable[tuple[str, str]], body: bytes | None = None
    ) -> aiohttp.ClientResponse:
        """Raises ServerError. No redirect is followed, since that could carry a header to another host."""
        sent = CIMultiDict(list(headers))
        sent.update(self._endpoint.headers)
        sent["Accept-Encoding"] = "identity"
        if body is not None:
            sent["Content-Type"] = "application/json"
        with self._translating_errors():
            return await self._session.request(
                method, self._url, headers=sent, data=body, proxy=self._endpoint.proxy, allow_redirects=False
            )

    async def read(self, reply: aiohttp.ClientResponse) -> bytes:
        with self._translating_errors():
            body = await read_limited(reply.content, self.limit)
        if body is None:
            raise ServerError(too_large("server", self.limit))
        return body.removeprefix(BOM_UTF8)

    async def events(self, reply: aiohttp.ClientResponse) -> AsyncIterator[Event]:
        """The events of a stream, by the HTML standard's section 9.2.6. Comments are left out."""
        data: list[bytes] = []
        fields: list[bytes] = []
        unfinished: list[bytes] = []
        size, after_cr = 0, False
        with self._translating_errors():
            async for chunk in reply.content.iter_any():
                pieces = (chunk.removeprefix(b"\n") if after_cr else chunk).splitlines(keepends=True)
                after_cr = chunk.endswith(b"\r")
                for piece in pieces:
                    unfinished.append(piece)
                    size += len(piece)
                    if size > self.limit:
                        raise ServerError(too_large("server", self.limit))
                    if not piece.endswith((b"\n", b"\r")):
                        continue
                    line, unfinished = b"".join(unfinished).rstrip(b"\r\n").removeprefix(BOM_UTF8), []
                    if line.startswith(b"data:"):
                        data.append(line.removeprefix(b"data:").removeprefix(b" "))
                    elif line.startswith((b"id:", b"event:", b"retry:")):
                        fields.append(line)
                    elif not line:
                        if data or fields:
                            yield Event(b"\n".join(data), tuple(fields))
                        data, fields, size = [], [], 0

    async def refusal(self, reply: aiohttp.ClientResponse) -> ServerError:
        """What a status other than success means: the JSON-RPC error in its body, if there is one."""
        try:
            error = member(read_server(await self.read(reply)), "error")
        except ServerError:
            error = {}
        if type(error.get("code")) is int and isinstance(error.get("message"), str):
            return ServerError(error["message"], error["code"], error.get("data"))
        hint = ", and redirects are not followed" if 300 <= reply.status < 400 else ""
        return ServerError(f"{self._endpoint.name} answered with HTTP status {reply.status}{hint}")

    async def close(self) -> None:
        await self._session.close()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError, asyncio.TimeoutError, ValueError) as error:
            # The error's own text may quote the URL's query or a header.
            cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            raise ServerError(f"the connection to {self._endpoint.name} failed: {cause}") from None


def is_stream(reply: aiohttp.ClientResponse) -> bool:
    return reply.headers.get("Content-Type", "").lower().startswith("text/event-stream")


async def read_limited(content: aiohttp.StreamReader, limit: int) -> bytes | None:
    """The whole body, or None as soon as it passes the limit."""
    chunks, size = [], 0
    while chunk := await content.readany():
        chunks.append(chunk)
        size += len(chunk)
        if size > limit:
            return None
    return b"".join(chunks)
