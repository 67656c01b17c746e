"""Say where an event's `observed` differs from its `declared`."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice, zip_longest
from typing import Any

_MOST = 5
_LONGEST_TEXT = 200
_ABSENT = object()


def what_differs(data: Mapping[str, Any]) -> str:
    """Such as "tools declared 4, observed 6", or "" if the two cannot be compared. The text is not yet printable."""
    found = list(islice(_compare("", data.get("declared", _ABSENT), data.get("observed", _ABSENT)), _MOST + 1))
    return "; ".join(found[:_MOST]) + ("; and more" if len(found) > _MOST else "")


def shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "..."


def _compare(path: str, declared: Any, observed: Any) -> Iterator[str]:
    if isinstance(declared, dict) and isinstance(observed, dict):
        # At the top, signers add notes to either side, so a member that only one has is no difference there.
        for name in {**declared, **observed}:
            if path or (name in declared and name in observed):
                inner = f"{path}.{name}" if path else name
                yield from _compare(inner, declared.get(name, _ABSENT), observed.get(name, _ABSENT))
    elif _is_names(declared) and _is_names(observed) and set(declared) != set(observed):
        for names, others, verb in ((declared, set(observed), "lacks"), (observed, set(declared), "adds")):
            if only := [name for name in names if name not in others]:
                yield f"{shorten(path) or 'observed'} {verb} {_shown(only)}"
    elif isinstance(declared, list) and isinstance(observed, list):
        for index, pair in enumerate(zip_longest(declared, observed, fillvalue=_ABSENT)):
            yield from _compare(f"{path}[{index}]", *pair)
    elif declared != observed or isinstance(declared, bool) != isinstance(observed, bool):
        yield f"{shorten(path)} declared {_shown(declared)}, observed {_shown(observed)}".lstrip()


def _is_names(value: Any) -> bool:
    """One name added to such a list would otherwise make every later place differ."""
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _shown(value: Any) -> str:
    return "nothing" if value is _ABSENT else shorten(json.dumps(value, ensure_ascii=False))
