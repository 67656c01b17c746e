"""The question put to a policy, and its answer."""

from collections.abc import Set
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, NamedTuple

Kind = Literal["tool", "resource", "prompt"]
Period = Literal["run", "hour", "day"]


@dataclass(frozen=True)
class ProposedAction:
    """A capability that an agent wants to use.

    Only `conditions_met=True` asserts a capability's conditions. `context` is for the caller: no decision reads it.
    """

    capability: str
    conditions_met: bool | None = None
    context: dict[str, Any] | None = None
    arguments: dict[str, Any] | None = None
    """What the rules see as `args`: JSON values, as the tool will receive them."""
    run_tools: Set[str] = frozenset()
    """What the rules see as `run.tools`."""
    kind: Kind = "tool"
    at: float | None = None
    """When the call is made, in seconds since 1970, for `expires`. None means now."""


class Charge(NamedTuple):
    """What one call would take from one budget. A policy keeps no accounts, so the gate checks that it fits."""

    budget: str
    """Names the budget. It stays the same when a later version of the policy only changes the limit."""
    amount: Decimal
    limit: Decimal
    per: Period
    rule: str
    """The budget in words, for a refusal. It holds no argument's value."""


@dataclass(frozen=True)
class Decision:
    """Whether an action may go ahead, why, and on which conditions. It is truthy only when allowed.

    `reason` goes into the trail, so it never holds an argument's value.
    """

    allowed: bool
    reason: str
    governing_clause_refs: tuple[str, ...] = ()
    required_conditions: tuple[str, ...] = ()
    """The conditions of a SKILL.md, or with `needs_approval`, the rules that call for a human."""
    needs_approval: bool = False
    """Every `require` held, and only a human can allow the call. No assertion does."""
    charges: tuple[Charge, ...] = ()
    """What the call costs if it runs. A decision that needs approval has them too."""
    observed: bool = False
    """The policy would refuse the call or ask about it, but its mode is `observe`. So `allowed` is true."""
    unfit_arguments: bool = False
    """No rule was evaluated, since some argument is one that CEL cannot hold exactly. It need not be a recorded one."""

    def __bool__(self) -> bool:
        return self.allowed
