"""What a policy file says. policy.yaml and SKILL.md are both read into these types. Lines count from 1."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import TYPE_CHECKING, Literal, NamedTuple

from .decision import Kind, Period

if TYPE_CHECKING:
    from .expressions import Expression

POLICY_FILE = "policy.yaml"
POLICY_SCHEMA = "csoai-min.policy/1"
SKILL_FILE = "SKILL.md"
SECTIONS: dict[Kind, str] = {"tool": "tools", "resource": "resources", "prompt": "prompts"}
MAX_CHARACTERS = 2_000_000
MAX_LINES = 100_000

Effect = Literal["allow", "ask", "deny", "withhold"]

# Editors and parsers disagree on where these end a line or how they order it, so a reviewer may not see what we read.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202d\u202e\ud800-\udfff]")


class Unusable(Exception):
    """A fault that makes a whole file unusable."""

    def __init__(self, line: int, why: str) -> None:
        super().__init__(f"line {line}: {why}")


class Line(NamedTuple):
    number: int
    text: str


class Rule(NamedTuple):
    """A CEL expression, at its place in the file."""

    line: int
    expression: Expression

    @property
    def text(self) -> str:
        return self.expression.text


class Budget(NamedTuple):
    line: int
    limit: Decimal
    per: Period
    sum: Rule | None
    """What a call adds. Without it, each call adds one."""

    @property
    def account(self) -> tuple[Period, str]:
        """What tells this budget from the entry's others. Neither a new limit nor new spacing changes it."""
        return self.per, "".join(self.sum.text.split()) if self.sum else ""

    @property
    def text(self) -> str:
        period = "in a run" if self.per == "run" else f"in the last {self.per}"
        if self.sum:
            return f"{self.sum.text} adds up to at most {self.limit} {period}"
        return f"at most {self.limit} {'call' if self.limit == 1 else 'calls'} {period}"


class Entry(NamedTuple):
    """What a file says about one name, or about all that match a pattern."""

    kind: Kind
    name: str
    line: int
    effect: Effect = "allow"
    require: tuple[Rule, ...] = ()
    ask_if: tuple[Rule, ...] = ()
    budgets: tuple[Budget, ...] = ()
    record: tuple[str, ...] = ()
    conditions: tuple[Line, ...] = ()
    """The conditions of a SKILL.md. They are text, which the caller asserts and nothing here evaluates."""

    @property
    def grants(self) -> bool:
        return self.effect in ("allow", "ask")

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (*self.require, *self.ask_if, *(budget.sum for budget in self.budgets if budget.sum))


class Document(NamedTuple):
    file: str
    entries: tuple[Entry, ...] = ()
    expires: float | None = None
    """The last moment at which a call may be allowed, in seconds since 1970."""
    observe: bool = False
    prose: tuple[Line, ...] = ()
    """The lines of a SKILL.md that are outside its grammar."""
    problem: str | None = None
    """Why the file could not be read."""


def plain_text(text: str) -> str:
    """The text with LF line ends and no byte order mark. Raises Unusable for one that a reviewer could misread."""
    if len(text) > MAX_CHARACTERS:
        raise Unusable(1, f"the file is longer than the limit of {MAX_CHARACTERS:,} characters")
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") > MAX_LINES:
        raise Unusable(1, f"the file is longer than the limit of {MAX_LINES:,} lines")
    if unseen := _UNSEEN.search(text):
        line = text.count("\n", 0, unseen.start()) + 1
        raise Unusable(line, f"remove the control character U+{ord(unseen[0]):04X}")
    return text


def excerpt(text: str, limit: int = 70) -> str:
    """Text on one line, cut to a length that suits a message."""
    text = " ".join(text[: limit * 10].split())
    return text if len(text) <= limit else text[: limit - 3] + "..."
