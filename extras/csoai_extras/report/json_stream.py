"""Write a JSON array item by item, so that a large report is never held whole."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.json import encode


def json_items(values: Iterable[Any]) -> Iterator[bytes]:
    """What stands between an array's brackets."""
    separator = b""
    for value in values:
        yield separator + encode(value)
        separator = b","
