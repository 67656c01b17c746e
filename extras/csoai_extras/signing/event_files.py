"""Read the file that `sign` is given: JSON Lines, or one JSON array of events."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from csoai_min import MAX_SMALL, MIB, InputError, Refusal, parse_json

MAX_ARRAY = 128 * MIB  # An array is parsed whole, which takes several times its size. Lines are read one by one.


class Line(NamedTuple):
    """An event that is still text. It is parsed where it is encoded, which may be another process."""

    text: str


def read_events(path: str) -> Iterator[tuple[str, Any]]:
    """Each event with its place in the file: a `Line`, or an item of the array."""
    found = False
    with open(path, encoding="utf-8", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_SMALL + 2), ""), 1):
            place = f"{path} line {number}"
            text = _utf8(line, place).removeprefix("\ufeff").strip()  # On any line, since files get joined.
            if not found and (text.startswith("[") or text == "{"):
                events = _whole_file(path, "\n" * (number - 1) + line.removeprefix("\ufeff"), file)
                found = bool(events)
                yield from ((f"{path} event {index}", event) for index, event in enumerate(events, 1))
            elif len(line) > MAX_SMALL + 1:
                raise InputError(f"{place} is larger than the limit of {MAX_SMALL // MIB} MiB")
            elif text:
                found = True
                yield place, Line(text)
    if not found:
        raise InputError(f"{path} holds no events")


def _whole_file(path: str, start: str, file: TextIO) -> list[Any]:
    """An array of events, or one event that is laid out over several lines."""
    text = start + _utf8(file.read(MAX_ARRAY), path)
    if len(text) > MAX_ARRAY:
        raise InputError(f"{path} is larger than an array's limit of {MAX_ARRAY // MIB} MiB; write one event a line")
    try:
        value = parse_json(text, path)
    except Refusal as refusal:
        raise InputError(f"{refusal}. Give one JSON array, or one JSON object on each line") from None
    return value if isinstance(value, list) else [value]


def _utf8(text: str, place: str) -> str:
    try:
        text.encode()
    except UnicodeError:
        raise InputError(f"{place} is not UTF-8; save the file as UTF-8") from None
    return text
