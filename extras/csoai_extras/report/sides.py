"""An event's `declared` beside its `observed`, member by member."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from csoai_extras.report.text import cut, json_text, visible

_ABSENT: Any = object()
_SHORT_LIST = 200  # Characters. Longer lists that differ are compared item by item, so the difference is not cut off.


class Pair(NamedTuple):
    """One member. A side that lacks it is empty."""

    name: str
    declared: str
    observed: str
    differs: bool


def side_by_side(declared: Any, observed: Any, room: int) -> tuple[list[Pair], int]:
    """As many members as fit in `room` characters, those that differ first, and how many were left out."""
    if type(declared) is dict and observed is None:  # Nothing was observed. List what was declared all the same.
        observed = _ABSENT
    pairs = list(_pairs("", declared, observed))
    if observed is not _ABSENT and not any(pair.differs or (pair.declared and pair.observed) for pair in pairs):
        # The two sides have no member in common, so each is a list of its own.
        left = [f"{pair.name}: {pair.declared}" for pair in pairs if pair.declared]
        right = [f"{pair.name}: {pair.observed}" for pair in pairs if pair.observed]
        pairs = [Pair("", one, other, False) for one, other in zip_longest(left, right, fillvalue="")]
    pairs.sort(key=lambda pair: (not pair.differs, not pair.observed))
    shown: list[Pair] = []
    for pair in pairs:
        if room <= 0:
            break
        if len(pair.name) + len(pair.declared) + len(pair.observed) > room:
            each = max(room // 2, 60)
            pair = Pair(cut(pair.name, each), cut(pair.declared, each), cut(pair.observed, each), pair.differs)
        shown.append(pair)
        room -= len(pair.name) + len(pair.declared) + len(pair.observed) + 10
    return shown, len(pairs) - len(shown)


def _pairs(path: str, declared: Any, observed: Any) -> Iterator[Pair]:
    sides = [side for side in (declared, observed) if side is not _ABSENT]
    if all(type(side) is dict for side in sides) and any(sides):
        left = {} if declared is _ABSENT else declared
        right = {} if observed is _ABSENT else observed
        for name in left | right:
            inner = f"{path}.{visible(name)}" if path else visible(name)
            found = _pairs(inner, left.get(name, _ABSENT), right.get(name, _ABSENT))
            # At the top, signers add notes to either side. Further in, a member that one side lacks is a difference.
            unmatched = path and len(sides) == 2 and not (name in left and name in right)
            yield from (pair._replace(differs=True) for pair in found) if unmatched else found
        return
    # Text stands without quotes, unless it could be taken for the number or other value beside it.
    write = visible if all(type(side) is str and side for side in sides) else json_text
    texts = ["" if side is _ABSENT else write(side) for side in (declared, observed)]
    differs = len(sides) == 2 and not _same(declared, observed)
    if differs and type(declared) is type(observed) is list and max(map(len, texts)) > _SHORT_LIST:
        for index, items in enumerate(zip_longest(declared, observed, fillvalue=_ABSENT)):
            unmatched = index >= min(len(declared), len(observed))
            for pair in _pairs(f"{path}[{index}]", *items):
                yield pair._replace(differs=True) if unmatched else pair
    else:
        yield Pair(path or "(whole value)", texts[0], texts[1], differs)


def _same(one: Any, other: Any) -> bool:
    """Equal as JSON. Python alone would take `true` for 1."""
    if one != other or (type(one) is bool) != (type(other) is bool):
        return False
    if type(one) is dict:
        return all(_same(one[name], other[name]) for name in one)
    return type(one) is not list or all(map(_same, one, other))
