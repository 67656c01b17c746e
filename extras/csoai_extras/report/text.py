"""Make text from evidence safe to show. Every format starts from this, and then adds the escaping of its own syntax."""

import json
import re
import unicodedata
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import msgspec

from csoai_min import MAX_SMALL, parse_time

_NOT_PLAIN_ASCII = re.compile(r"[^ -~]")
_YEARS_1_TO_9999 = range(-62_135_596_799, 253_402_300_799)
_EPOCH = datetime(1970, 1, 1)
_JOINERS = "\u200c\u200d"


def visible(text: str) -> str:
    """Write control, direction and other unprintable characters as JSON escapes, such as \\n and \\u202e.

    That covers all that XML forbids. Unlike the core's `printable`, it keeps what ordinary prose needs: no-break and
    wide spaces, and the joiners inside Persian words and emoji.
    """
    return text if text.isprintable() else _NOT_PLAIN_ASCII.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    character, before = match[0], match.string[match.start() - 1 : match.start()]
    joins = character in _JOINERS and not before.isascii() and before.isprintable()
    if character.isprintable() or joins or unicodedata.category(character) == "Zs":
        return character
    return json.dumps(character)[1:-1]


def cut(text: str, limit: int) -> str:
    """At most `limit` characters of the text, with a note if there were more."""
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text) - limit:,} more characters)"


def json_text(value: Any, limit: int = MAX_SMALL) -> str:
    """A value from an event, as compact JSON that is safe to show. It is cut first, to save looking at the rest."""
    try:
        text = msgspec.json.encode(value).decode()
    except UnicodeError:  # Half a surrogate pair, which UTF-8 cannot hold.
        text = json.dumps(value, separators=(",", ":"))
    return visible(cut(text, limit))


@lru_cache(maxsize=256)
def moment_of(text: str | None) -> float | None:
    """A signed date in seconds since 1970, or None if it is no date that we can write."""
    seconds = parse_time(text) if text else None
    return seconds if seconds is not None and int(seconds) in _YEARS_1_TO_9999 else None


@lru_cache(maxsize=256)  # The events of a batch often share one time.
def utc(seconds: float) -> str:
    """A time as 2027-01-31T09:30:00Z."""
    return (_EPOCH + timedelta(0, seconds // 1)).isoformat() + "Z"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
