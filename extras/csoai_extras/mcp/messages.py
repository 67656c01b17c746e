"""JSON-RPC messages: read them, write them, and name what is wrong with one.

MCP has two eras. Up to 2025-11-25 a connection opens with `initialize`, and a server may send requests of its own:
the handshake era. From 2026-07-28 each request names its version and capabilities in `_meta`: the stateless era.
"""

import json
import re
import secrets
from contextlib import suppress
from typing import Any

from csoai_extras import require_extra

with require_extra("mcp"):
    import msgspec

Message = dict[str, Any]
RequestId = str | int

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32601, -32602, -32603
HEADER_MISMATCH = -32020
REFUSED = -31403  # Ours, and so outside the range that JSON-RPC reserves.

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"

MAX_MESSAGE = 16 * 2**20
OWN = "csoai-min:"  # Starts each id and each `requestState` that the proxy makes.

_ID = rb'"id":\s*(-?[1-9]\d{0,14}|0|"[\w.:-]{1,100}")'
_JSONRPC = rb'"jsonrpc":\s*"2\.0"'
_FIRST_ID = re.compile(rb"\{\s*(?:%s,\s*)?%s\s*," % (_JSONRPC, _ID))
_LAST_ID = re.compile(rb",\s*%s(?:,\s*%s)?\s*\}\s*$" % (_ID, _JSONRPC))


class RpcError(Exception):
    """Ends a request with a JSON-RPC error."""

    def __init__(self, code: int, text: str, data: object = None) -> None:
        super().__init__(text)
        self.code, self.data = code, data

    def reply(self, request_id: RequestId | None) -> Message:
        error = {"code": self.code, "message": str(self)} | ({} if self.data is None else {"data": self.data})
        return {"jsonrpc": "2.0", "id": request_id, "error": error}


class ServerError(RpcError):
    """The server gave no answer that can be passed on."""

    def __init__(self, text: str, code: int = INTERNAL_ERROR, data: object = None) -> None:
        super().__init__(code, text, data)


def request(method: str, params: Message) -> Message:
    """A request of the proxy's own. Neither the client nor the server can guess its id."""
    return {"jsonrpc": "2.0", "id": own_id(), "method": method, "params": params}


def notification(method: str, params: Message | None = None) -> Message:
    return {"jsonrpc": "2.0", "method": method} | ({} if params is None else {"params": params})


def response(request_id: RequestId, result: Message) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def own_id() -> str:
    return OWN + secrets.token_hex(16)


def is_own(value: object) -> bool:
    return isinstance(value, str) and value.startswith(OWN)


def is_request(message: Message) -> bool:
    return "method" in message and "id" in message


def member(parent: Message, *path: str) -> Message:
    """The object at this path, or an empty one."""
    for name in path:
        child = parent.get(name)
        parent = child if isinstance(child, dict) else {}
    return parent


def is_stateless(message: Message) -> bool:
    return VERSION in member(message, "params", "_meta")


def encode(message: Message) -> bytes:
    """One line of ASCII, which reads the same whatever the other side's locale."""
    return _ENCODER.encode(message).encode()


def read_client(data: bytes) -> Message:
    """A client's message, if every server would read it as we do. Raises RpcError."""
    try:
        message = _STRICT_DECODER.decode(data.decode("utf-8-sig"))
        _STRICT_ENCODER.encode(message).encode()  # Fails on NaN, infinity and half a surrogate pair.
    except UnicodeError:
        raise RpcError(PARSE_ERROR, "the message is not valid UTF-8 text") from None
    except RecursionError:
        raise RpcError(PARSE_ERROR, "the message is nested too deeply") from None
    except ValueError as error:
        raise RpcError(PARSE_ERROR, f"the message is not valid JSON: {error}") from None
    if isinstance(message, list):
        raise RpcError(INVALID_REQUEST, "batches are refused: send one message at a time")
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        raise RpcError(INVALID_REQUEST, 'the message is not an object with "jsonrpc": "2.0"')
    if "method" in message:
        params = message.get("params")
        fits = message.keys() <= {"jsonrpc", "id", "method", "params"} and isinstance(params, dict | None)
        if not (fits and isinstance(message["method"], str)):
            raise RpcError(INVALID_REQUEST, "a request has only jsonrpc, id, a method's name and an object of params")
    elif message.keys() not in ({"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"}):
        raise RpcError(INVALID_REQUEST, "the message is neither a request, a notification nor a response")
    if is_request(message) and not _is_id(message["id"]):
        raise RpcError(INVALID_REQUEST, "a request's id must be a string, or a whole number below 2^53")
    return message


def read_server(data: bytes) -> Message:
    """A server's message. It is read as leniently as a client would read it. Raises ServerError."""
    try:
        try:
            message = msgspec.json.decode(data)
        except (msgspec.DecodeError, ValueError):
            # It refuses half a surrogate pair, which JavaScript writes when it cuts text short.
            message = json.loads(data.decode())
    except (ValueError, RecursionError):
        raise ServerError("the server sent a message that is not valid JSON in UTF-8") from None
    if isinstance(message, dict) and message.get("jsonrpc") == "2.0":
        answers = isinstance(message.get("result"), dict) or isinstance(message.get("error"), dict)
        if isinstance(message.get("method"), str) or (answers and "method" not in message):
            return message
    raise ServerError("the server sent something that is not a JSON-RPC message")


def guess_id(data: bytes) -> RequestId | None:
    """The id of a message that was refused, so that the error can name it. Nothing else may rest on this guess.

    Of an oversized message there are only the two ends, which is where the SDKs write the id.
    """
    if found := _FIRST_ID.match(data) or _LAST_ID.search(data, max(0, len(data) - 200)):
        guess: RequestId = json.loads(found[1])
        return guess
    with suppress(ValueError, RecursionError, TypeError, KeyError):
        guess = json.loads(data)["id"]
        return guess if _is_id(guess) else None
    return None


def too_large(who: str, limit: int) -> str:
    return f"the {who} sent a message larger than the proxy's limit of {limit / 2**20:g} MiB (--max-message-mib)"


def _is_id(value: object) -> bool:
    # A server in JavaScript would round a larger number, and answer under the id of another request.
    return isinstance(value, str) or (type(value) is int and abs(value) < 2**53)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Message:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("an object repeats a key")
    return members


_ENCODER = json.JSONEncoder(separators=(",", ":"))
_STRICT_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)
_STRICT_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
