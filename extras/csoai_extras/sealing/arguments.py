"""Record a call's arguments and its result, whatever they are: as a keyed digest, or in clear where that is wanted."""

import hashlib
import hmac
import json
from collections.abc import Iterator, Mapping
from typing import Any

from csoai_extras.signing.keys import SigningKey, load_key
from csoai_min import StrPath

ARGUMENTS_LABEL = "sealing/arguments/1"
_MAX_KEPT = 2**20  # Characters.
_MAX_KEPT_DEPTH = 32
_MAX_EXACT = 2**53  # Past this, JSON readers disagree on a number, and so on an event's id.


def as_key(key: SigningKey | StrPath) -> SigningKey:
    return key if isinstance(key, SigningKey) else load_key(key)


def keyed_digest(secret: bytes, salt: str, text: str) -> str:
    """The salt keeps equal arguments from showing as equal, to a reader who can also prompt the agent."""
    content = f"{len(salt)}:{salt}{text}".encode(errors="surrogatepass")
    return hashlib.blake2b(content, key=secret, digest_size=32).hexdigest()


def result_digest(secret: bytes, decision_id: str, value: object) -> str:
    """A result may be large. So text and bytes are hashed as they are, and with SHA-256, which processors speed up."""
    if type(value) is bytes:
        kind, content = "bytes", value
    else:
        kind, text = ("text", value) if type(value) is str else ("value", serialise(value))
        content = text.encode(errors="surrogatepass")
    return keyed_digest(secret, f"result {decision_id} {kind}", hashlib.sha256(content).hexdigest())


def arguments_match(event: Mapping[str, Any], arguments: object, key: SigningKey | StrPath) -> bool:
    """Whether a decision's call had these arguments. It takes the private key that the sealer had."""
    observed, secret = event["observed"], as_key(key).derive(ARGUMENTS_LABEL)
    digest = keyed_digest(secret, f"{observed['decision_id']} {observed['tool']}", serialise(arguments))
    return hmac.compare_digest(digest, observed["arguments_digest"])


def result_matches(event: Mapping[str, Any], value: object, key: SigningKey | StrPath) -> bool:
    """Whether a result's event is of this value. It takes the private key that the sealer had."""
    digest = result_digest(as_key(key).derive(ARGUMENTS_LABEL), event["observed"]["decision_id"], value)
    return hmac.compare_digest(digest, event["observed"]["result_digest"])


def keep(arguments: object) -> object:
    """The arguments themselves if JSON can hold them exactly, or else text that shows them."""
    text = serialise(arguments)
    exact = len(text) <= _MAX_KEPT and clip(text, _MAX_KEPT) == text and _is_plain(arguments, _MAX_KEPT_DEPTH)
    return arguments if exact else clip(text, _MAX_KEPT // 4)


def clip(value: object, limit: int) -> str:
    """Text of a bounded length that UTF-8 can hold."""
    text = value if isinstance(value, str) else _describe(value)
    if len(text) > limit:
        text = f"{text[:limit]}... ({len(text)} characters)"
    return text if type(text) is str and text.isascii() else text.encode(errors="backslashreplace").decode()


def serialise(value: object) -> str:
    """One text for each value, whatever the order of its keys. Never raises. Stored digests depend on it."""
    try:
        return _ENCODER.encode(value)
    except Exception:  # Nested too deeply, circular, keys that JSON lacks or cannot sort, or an integer too long.
        try:
            return " ".join(_tokens(value))
        except Exception:  # A container whose own methods fail.
            return _describe(value)


def _describe(value: object) -> str:
    try:
        return hex(value) if isinstance(value, int) and value.bit_length() > 1000 else repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


_ENCODER = json.JSONEncoder(
    ensure_ascii=False, sort_keys=True, separators=(",", ":"), default=lambda value: {"$python": _describe(value)}
)


def _tokens(value: object) -> Iterator[str]:
    """Prefix notation, without recursion."""
    stack = [value]
    visited: dict[int, int] = {}
    while stack:
        item = stack.pop()
        if not isinstance(item, (dict, list, tuple)):
            yield _describe(item)
        elif id(item) in visited:
            yield f"again({visited[id(item)]})"
        else:
            visited[id(item)] = len(visited)
            yield f"{'object' if isinstance(item, dict) else 'array'}({len(item)})"
            if isinstance(item, dict):
                item = [part for pair in sorted(item.items(), key=lambda pair: _describe(pair[0])) for part in pair]
            stack += reversed(item)


def _is_plain(value: object, depth: int) -> bool:
    if type(value) is dict:
        return depth > 0 and all(type(name) is str and _is_plain(item, depth - 1) for name, item in value.items())
    if type(value) is list:
        return depth > 0 and all(_is_plain(item, depth - 1) for item in value)
    if type(value) is int or type(value) is float:
        return abs(value) <= _MAX_EXACT
    return value is None or type(value) in (str, bool)
