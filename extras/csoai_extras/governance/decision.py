"""The question put to a policy, and its answer."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ProposedAction:
    """A capability that an agent wants to use.

    Only `conditions_met=True` asserts a capability's conditions. `context` is for the caller: no decision reads it.
    """

    capability: str
    conditions_met: bool | None = None
    context: dict[str, Any] | None = None


@dataclass(frozen=True)
class Decision:
    """Whether an action may go ahead, why, and on which conditions. It is truthy only when allowed."""

    allowed: bool
    reason: str
    governing_clause_refs: tuple[str, ...] = ()
    required_conditions: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.allowed
