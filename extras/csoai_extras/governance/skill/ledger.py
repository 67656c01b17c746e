"""Collect what a SKILL.md says for and against each capability, then settle it. Order never matters."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..grants import Condition, Grant, Note, Skill
from .words import MAX_NAME_WORDS

# One line can restrict every capability, so these bound the work.
MAX_CONDITIONS = 100  # of one capability
MAX_COMPARISONS = 2_000_000

_WORD = re.compile(r"[^\s,;()\[\]{}<>|`\"'“”‘’!?=&+~—–]+")
_PUNCTUATION = re.compile(r"[\W_]+")
_PREFIX = re.compile(r"(?<![\w*])(\w[\w.:/-]{0,99}[_.:/-])\*(?!\*)")


class Ambiguous(Exception):
    """The file could be read in more than one way, so it grants nothing."""

    def __init__(self, line: int, why: str) -> None:
        super().__init__(f"line {line}: {why}")


class Ledger:
    """`about` is text that names the capabilities concerned. None stands for all of them."""

    def __init__(self) -> None:
        self.form: str | None = None  # The frontmatter key that grants, if there is one. Later forms then do not.
        self._granted: dict[str, int] = {}
        self._folded: defaultdict[str, list[str]] = defaultdict(list)
        self._offered: list[tuple[str, int]] = []
        self._conditions: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._required: list[tuple[str | None, Condition]] = []
        self._doubts: list[tuple[str | None, int, str]] = []
        self._ceilings: list[tuple[str, int, str]] = []
        self._notes: list[Note] = []
        self._comparisons = 0

    def declare(self, name: str, line: int, conditions: Iterable[Condition] = (), form: str | None = None) -> None:
        """Record a capability. Only the first form in use grants, but conditions count from every form."""
        if form != self.form:
            self._offered.append((name, line))
        elif name not in self._granted:
            self._granted[name] = line
            self._folded[_fold(name)].append(name)
        for condition in conditions:
            self._add(name, condition)

    def names(self, text: str) -> bool:
        """Whether text names a capability that has been granted so far, or holds a pattern that might."""
        return not self._folded.keys().isdisjoint(_spellings(text)) or bool(_PREFIX.search(text))

    def pass_over(self, line: int, text: str, why: str) -> None:
        self._notes.append(Note(line, " ".join(text.split()), why))

    def withhold(self, about: str | None, line: int, why: str) -> None:
        """Refuse these capabilities, whatever else grants them."""
        self._doubts.append((about, line, why))

    def withhold_others(self, about: str, line: int, why: str) -> None:
        self._ceilings.append((about, line, why))

    def require(self, about: str | None, condition: Condition) -> None:
        self._required.append((about, condition))

    def settle(self) -> Skill:
        withheld: dict[str, Note] = {}
        for about, line, why in self._doubts:
            for name in self._concerned(about, line):
                withheld.setdefault(name, Note(line, name, why))
        for about, line, why in self._ceilings:
            for name in self._concerned(None, line) - self._concerned(about, line):
                withheld.setdefault(name, Note(line, name, why))
        for about, condition in self._required:
            for name in self._concerned(about, condition.line):
                self._add(name, condition)

        grants = [
            Grant(name, tuple(map(Condition._make, self._conditions[_alike(name)].items())), line)
            for name, line in self._granted.items()
            if name not in withheld
        ]
        why = f"only `{self.form}` grants in this file"
        notes = self._notes + [Note(line, name, why) for name, line in self._offered if name not in self._granted]
        return Skill(tuple(grants), tuple(sorted(withheld.values())), tuple(sorted(notes)))

    def _concerned(self, about: str | None, line: int) -> set[str]:
        """The granted names that `about` spells, or covers by a pattern such as `delete_*`."""
        keys = self._folded.keys() & _spellings(about or "")
        if prefixes := ("",) if about is None else tuple(map(_fold, _PREFIX.findall(about))):
            self._count(len(self._granted) * len(prefixes), line)
            keys.update(key for key in self._folded if key.startswith(prefixes))
        names = {name for key in keys for name in self._folded[key]}
        self._count(len(names), line)
        return names

    def _count(self, comparisons: int, line: int) -> None:
        self._comparisons += comparisons
        if self._comparisons > MAX_COMPARISONS:
            raise Ambiguous(line, "too many rules apply to too many capabilities")

    def _add(self, name: str, condition: Condition) -> None:
        conditions = self._conditions[_alike(name)]
        conditions.setdefault(condition.text, condition.line)
        if len(conditions) > MAX_CONDITIONS:
            raise Ambiguous(condition.line, f"a capability has more than the limit of {MAX_CONDITIONS} conditions")


def _alike(name: str) -> str:
    """A grant matches exactly, but `Send-Email` shares its conditions with `send_email`."""
    return name.casefold().replace("-", "_")


def _fold(name: str) -> str:
    """Prose is looser still: "send email" names `sendEmail`."""
    return _PUNCTUATION.sub("", name).casefold()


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
            if "_" not in word:  # "refunds" names `refund`, but `list_orders` is not `list_order`.
                yield phrase.removesuffix("s")
