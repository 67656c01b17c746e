"""HTTP headers: who may reach the proxy, which headers pass through it, and that they agree with the body."""

from base64 import b64decode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from multidict import CIMultiDictProxy

from csoai_extras.http_client import is_loopback

from .calls import GOVERNED
from .messages import HEADER_MISMATCH, VERSION, Message, RpcError, member

Headers = CIMultiDictProxy[str]

SESSION = "Mcp-Session-Id"

# Those that describe one connection or one encoding of the body, and those that the proxy sets itself.
_NOT_PASSED = frozenset(
    {
        *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "te", "trailer", "upgrade"),
        *("accept-encoding", "content-encoding", "content-length", "content-type", "expect", "transfer-encoding"),
        *("alt-svc", "date", "host", "location", "server", "mcp-session-id"),
    }
)


@dataclass(frozen=True)
class Callers:
    """Without these checks, any web page could reach a proxy on loopback, by a name that it points there."""

    hosts: frozenset[str]
    origins: frozenset[str]

    def allow_host(self, headers: Headers) -> bool:
        host = _host_in(f"//{headers.get('Host', '')}")
        return is_loopback(host) or host in self.hosts

    def allow_origin(self, headers: Headers) -> bool:
        return all(o.lower() in self.origins or is_loopback(_host_in(o)) for o in headers.getall("Origin", ()))


def passed_on(headers: Headers) -> list[tuple[str, str]]:
    """The headers that go through the proxy, in either direction."""
    named = {name.strip() for name in headers.get("Connection", "").lower().split(",")}
    return [
        (name, value)
        for name, value in headers.items()
        if (lower := name.lower()) not in _NOT_PASSED and lower not in named and not lower.startswith("access-control-")
    ]


def for_own_request(headers: list[tuple[str, str]], method: str) -> list[tuple[str, str]]:
    """A client's headers, for a request that the proxy makes on its behalf."""
    kept = [(name, value) for name, value in headers if not name.lower().startswith(("mcp-name", "mcp-param-"))]
    return [(name, method if name.lower() == "mcp-method" else value) for name, value in kept]


def credentials_in(headers: Headers) -> tuple[str, ...]:
    return tuple(headers.get(name, "") for name in ("Authorization", "Cookie", "X-Api-Key"))


def check_routing(headers: Headers, message: Message) -> None:
    """A gateway may route by these headers alone. So each that is present must say what the judged body says."""
    method, params = message.get("method"), member(message, "params")
    _require(headers, "Mcp-Method", method)
    if method in GOVERNED:
        _require(headers, "Mcp-Name", params.get(GOVERNED[method][1]))
    if VERSION in (meta := member(params, "_meta")):
        _require(headers, "MCP-Protocol-Version", meta[VERSION])


def check_arguments(headers: Headers, schema: Message, args: Message) -> None:
    """The same, for the arguments that a tool's schema mirrors in `Mcp-Param-` headers."""
    for name, value in _mirrored(schema, args):
        _require(headers, f"Mcp-Param-{name}", value)


def _mirrored(schema: Message, args: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    for name, described in member(schema, "properties").items():
        value = args.get(name)
        if isinstance(described, dict):
            if "x-mcp-header" in described:
                yield described["x-mcp-header"], value
            if "properties" in described:
                yield from _mirrored(described, value if isinstance(value, dict) else {})


def _require(headers: Headers, name: str, value: object) -> None:
    if sent := headers.getall(name, ()):
        texts = [str(value).lower() if isinstance(value, bool) else str(value)]
        if isinstance(value, float) and value.is_integer():
            texts.append(str(int(value)))
        if len(sent) > 1 or value is None or _decoded(sent[0]) not in texts:
            raise RpcError(HEADER_MISMATCH, f"the {name} header does not match the request's body")


def _decoded(text: str) -> str | None:
    if not (text.startswith("=?base64?") and text.endswith("?=")):
        return text
    try:
        return b64decode(text.removeprefix("=?base64?").removesuffix("?="), validate=True).decode()
    except ValueError:
        return None


def _host_in(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return "" if "@" in parts.netloc else parts.hostname or ""
