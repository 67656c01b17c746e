"""Find arguments that CEL cannot hold exactly, before it sees them.

The library cuts a string at NUL, raises on half a surrogate pair, lets -inf be under any limit, and crashes the
process on very deep nesting.
"""

from collections.abc import Iterable
from math import isfinite
from typing import Any

MAX_DEPTH = 64


def flaw(values: Iterable[Any], depth: int = 0) -> str | None:
    """What is wrong with these JSON values, in words that quote none of them, or None."""
    if depth > MAX_DEPTH:
        return f"more than {MAX_DEPTH} levels of nesting"
    for value in values:
        kind = type(value)
        if kind is str:
            if "\0" in value or not (value.isascii() or _is_unicode(value)):
                return "a NUL character or half a surrogate pair"
        elif kind is int:
            if not -(2**63) <= value < 2**63:
                return "an integer that does not fit in 64 bits"
        elif kind is float:
            if not isfinite(value):
                return "a number that is not finite"
        elif kind is dict:
            if found := object_flaw(value, depth + 1):
                return found
        elif kind is list:
            if found := flaw(value, depth + 1):
                return found
        elif kind is not bool and value is not None:
            return "a value that is not JSON"
    return None


def object_flaw(members: dict[Any, Any], depth: int = 0) -> str | None:
    """`flaw`, for the keys and values of a JSON object."""
    for key in members:
        if type(key) is not str or "\0" in key or not (key.isascii() or _is_unicode(key)):
            return "a key that is not plain text"
    return flaw(members.values(), depth)


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
