"""Collect what a SKILL.md says for and against each capability, then settle it. Order never matters."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..grants import Condition, Grant, Note, Skill
from .words import MAX_NAME_WORDS

MAX_CONDITIONS = 100  # A capability's. Shared conditions multiply, so this bounds the work.

_WORD = re.compile(r"[^\s,;()\[\]{}<>|`\"'“”‘’!?=&+~—–]+")
_PUNCTUATION = re.compile(r"[\W_]+")
_PREFIX = re.compile(r"(?<![\w*])(\w[\w.:/-]{0,99}[_.:/-])\*(?!\*)")


class Ambiguous(Exception):
    """The file could be read in more than one way, so it grants nothing."""

    def __init__(self, line: int, why: str) -> None:
        super().__init__(f"line {line}: {why}")


class _Restriction(NamedTuple):
    about: str | None  # Text that names the capabilities concerned. None is all of them.
    line: int
    text: str
    withholds: bool  # Then `text` says why. Otherwise it is a condition.


class Ledger:
    def __init__(self) -> None:
        self.form: str | None = None  # The frontmatter key that grants, if there is one. Later forms then do not.
        self._granted: dict[str, int] = {}
        self._folded: set[str] = set()
        self._offered: list[tuple[str, int]] = []
        self._conditions: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._restrictions: list[_Restriction] = []
        self._ceilings: list[tuple[str, int, str]] = []
        self._notes: list[Note] = []

    def declare(self, name: str, line: int, conditions: Iterable[Condition] = (), form: str | None = None) -> None:
        """Record a capability. Only the first form in use grants, but conditions count from every form."""
        if form == self.form:
            self._granted.setdefault(name, line)
            self._folded.add(_fold(name))
        else:
            self._offered.append((name, line))
        for condition in conditions:
            self._add(_fold(name), condition.text, condition.line)

    def names(self, text: str) -> bool:
        """Whether text names a capability that has been granted so far."""
        return bool(_named(text, self._folded))

    def pass_over(self, line: int, text: str, why: str) -> None:
        self._notes.append(Note(line, " ".join(text.split()), why))

    def withhold(self, about: str | None, line: int, why: str) -> None:
        """Refuse each capability that the text `about` names, or all if it is None, whatever else grants it."""
        self._restrictions.append(_Restriction(about, line, why, withholds=True))

    def withhold_others(self, listed: str, line: int, why: str) -> None:
        """Refuse each capability that the text `listed` does not name."""
        self._ceilings.append((listed, line, why))

    def require(self, about: str | None, condition: Condition) -> None:
        """Put a condition on each capability that the text `about` names, or on all if it is None."""
        self._restrictions.append(_Restriction(about, condition.line, condition.text, withholds=False))

    def settle(self) -> Skill:
        standing = set(self._folded)
        withheld: dict[str, tuple[int, str]] = {}
        for about, line, text, withholds in dict.fromkeys(self._restrictions):
            concerned = set(standing) if about is None else _named(about, standing)
            if withholds:
                withheld.update(dict.fromkeys(concerned, (line, text)))
                standing -= concerned
            else:
                for key in concerned:
                    self._add(key, text, line)
        for listed, line, why in self._ceilings:
            named = _named(listed, standing)
            withheld.update(dict.fromkeys(standing - named, (line, why)))
            standing = named

        grants, refusals = [], []
        for name, line in self._granted.items():
            key = _fold(name)
            if key in withheld:
                refusals.append(Note(withheld[key][0], name, withheld[key][1]))
            else:
                grants.append(Grant(name, tuple(map(Condition._make, self._conditions[key].items())), line))
        why = f"only `{self.form}` grants in this file"
        notes = self._notes + [Note(line, name, why) for name, line in self._offered if name not in self._granted]
        return Skill(tuple(grants), tuple(sorted(refusals)), tuple(sorted(notes)))

    def _add(self, key: str, text: str, line: int) -> None:
        conditions = self._conditions[key]
        conditions.setdefault(text, line)
        if len(conditions) > MAX_CONDITIONS:
            raise Ambiguous(line, f"a capability has more than the limit of {MAX_CONDITIONS} conditions")


def _fold(name: str) -> str:
    """Grants match exactly, but a restriction on `Send-Email` or "send email" also holds for `send_email`."""
    return _PUNCTUATION.sub("", name).casefold()


def _named(text: str, keys: set[str]) -> set[str]:
    """Those of the folded names `keys` that `text` names, in the plural too, or covers by a pattern like `delete_*`."""
    named = keys.intersection(_spellings(text))
    if prefixes := tuple(map(_fold, _PREFIX.findall(text))):
        named.update(key for key in keys if key.startswith(prefixes))
    return named


def _spellings(text: str) -> Iterator[str]:
    yield _fold(text)
    words = _WORD.findall(text)
    folded = [_fold(word) for word in words]
    for start, word in enumerate(words):
        if "/" in word or ":" in word:
            yield from map(_fold, re.split("[/:]", word))
        phrase = ""
        for part in folded[start : start + MAX_NAME_WORDS]:
            phrase += part
            yield phrase
            yield phrase.removesuffix("s")
