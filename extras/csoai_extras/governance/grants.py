"""What a reading of SKILL.md yields. Lines count from 1."""

from typing import NamedTuple


class Condition(NamedTuple):
    text: str
    line: int


class Grant(NamedTuple):
    """A capability, the conditions it is granted on, and the line that first grants it."""

    capability: str
    conditions: tuple[Condition, ...]
    line: int


class Note(NamedTuple):
    """Something in SKILL.md that granted nothing, and why."""

    line: int
    text: str
    why: str


class Skill(NamedTuple):
    """The reading of one SKILL.md. When `problem` is set, nothing is granted and it says why."""

    grants: tuple[Grant, ...] = ()
    withheld: tuple[Note, ...] = ()  # Declared, but put in doubt by the line given. `text` is the capability.
    passed_over: tuple[Note, ...] = ()
    problem: str | None = None
