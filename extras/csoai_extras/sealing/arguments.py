"""Record a call's arguments, whatever they are: as a keyed digest, and as they stand if the user opts in."""

import hashlib
import json
from collections.abc import Iterator

from csoai_min import canonical_json

_MAX_KEPT = 2**20  # Characters.
_MAX_KEPT_DEPTH = 32
_MAX_EXACT = 2**53  # Past this, JSON readers disagree on a number, and so on an event's id.


class Digester:
    def __init__(self, secret: bytes) -> None:
        self._keyed = hashlib.blake2b(key=secret, digest_size=32)

    def digest(self, salt: str, spelt: str) -> str:
        """The salt keeps equal arguments from showing as equal, to a reader who can also prompt the agent."""
        return self.of_text(f"{len(salt)}:{salt}{spelt}")

    def of_text(self, text: str) -> str:
        digest = self._keyed.copy()
        digest.update(text.encode(errors="surrogatepass"))
        return digest.hexdigest()


def keep(arguments: object, spelt: str) -> str:
    """As canonical JSON: the arguments themselves if it can hold them exactly, or else a string that shows them."""
    try:
        if len(spelt) <= _MAX_KEPT and _is_plain(arguments, _MAX_KEPT_DEPTH):
            return canonical_json(arguments).decode()
    except ValueError:  # Half a surrogate pair.
        pass
    return canonical_json(clip(spelt, _MAX_KEPT // 4)).decode()


def clip(value: object, limit: int) -> str:
    """Text of a bounded length that UTF-8 can hold."""
    text = value if isinstance(value, str) else _describe(value)
    if len(text) > limit:
        text = f"{text[:limit]}... ({len(text)} characters)"
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def spell(value: object) -> str:
    """One spelling for each value, whatever the order of its keys. Never raises."""
    try:
        return "".join(_encode(value, 0))
    except Exception:  # Nested too deeply, circular, keys that JSON lacks or cannot sort, or an integer too long.
        return " ".join(_tokens(value))


def _describe(value: object) -> str:
    try:
        return hex(value) if isinstance(value, int) and value.bit_length() > 1000 else repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


# `json.dumps(sort_keys=True, ensure_ascii=False)` in its compact form, without building an encoder for each call.
_encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, lambda value: {"$python": _describe(value)}, json.encoder.encode_basestring, None, ":", ",", True, False, True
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
