"""The core's verify functions, with msgspec as the short cut's parser and encoder where `[fast]` has installed it."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

import csoai_min
from csoai_min import JsonPair, Keys, Result, StrPath

PAIR = JsonPair()
_parse: Callable[[bytes], Any] = json.loads

with suppress(ImportError):
    import msgspec

    _parse = msgspec.json.Decoder().decode
    _parse_float = msgspec.json.Decoder(float).decode  # The same answers as `float`, in a third of the time.

    def _read_float(text: str) -> float | Decimal:
        """The float itself where msgspec writes it as RFC 8785 does, or else an int or a Decimal that it writes so."""
        number = _parse_float(text)
        if not number.is_integer():
            return Decimal(repr(number)) if 1e-6 <= abs(number) < 1e-5 else number
        if abs(number) < 2**53:
            return int(number)
        raise ValueError("msgspec and RFC 8785 may write this number differently")

    class MsgspecPair(JsonPair):
        name = f"msgspec {msgspec.__version__}"
        parse: Any = staticmethod(msgspec.json.Decoder(float_hook=_read_float).decode)
        encode: Any = staticmethod(msgspec.json.Encoder(order="sorted", decimal_format="number").encode)

    PAIR = MsgspecPair()

verify_bundle = partial(csoai_min.verify_bundle, pair=PAIR)
verify_bytes = partial(csoai_min.verify_bytes, pair=PAIR)
verify_dir = partial(csoai_min.verify_dir, pair=PAIR)
verify_file = partial(csoai_min.verify_file, pair=PAIR)


def verify_each(
    paths: Iterable[StrPath], keys: Keys, *, progress: Callable[[int], None] | None = None, **options: Any
) -> Iterator[Result]:
    """As the core's. After each result, `progress` is told the size of its events, or 0 if it is not a batch."""
    for result in csoai_min.verify_each(paths, keys, pair=PAIR, **options):
        if progress:
            size = 0
            with suppress(OSError):
                size = os.path.getsize(os.path.join(result.bundle, "events.jsonl")) if result else 0
            progress(size)
        yield result


def loads(line: bytes) -> Any:
    """Parse `Event.line` to the same value as `Event.data`."""
    try:
        return _parse(line)
    except ValueError:  # msgspec takes no byte order mark, no half of a surrogate pair and no number past a float.
        return json.loads(line)
