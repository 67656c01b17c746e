"""What a reading of SKILL.md yields."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Grant:
    """A capability, the conditions it is granted on, and the line that first names it."""

    capability: str
    conditions: tuple[str, ...]
    line: int


@dataclass(frozen=True)
class Note:
    """Something in SKILL.md that granted nothing, and why."""

    line: int
    text: str
    why: str


@dataclass(frozen=True)
class Skill:
    """The grants of one SKILL.md. When `problem` is set there are none, and it says why."""

    grants: tuple[Grant, ...] = ()
    passed_over: tuple[Note, ...] = ()
    problem: str | None = None
