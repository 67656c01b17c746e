"""What a call takes from the gate's state, and why it may not get it."""

from collections.abc import Set
from typing import NamedTuple

from csoai_extras.governance.decision import Charge


class Claim(NamedTuple):
    """What one call takes from the state. It gets all of this, or none."""

    id: str
    account: str
    run: str
    question_id: str | None = None
    """The approval that it spends."""
    charges: tuple[Charge, ...] = ()
    tools: Set[str] = frozenset()
    """The names that it adds to the run's tools."""
    tools_seen: Set[str] | None = None
    """The run's tools as the rules saw them, if a rule read them."""
    tools_matter: bool = True
    """Some rule in force reads `run.tools`, or may."""

    @property
    def needs_sync(self) -> bool:
        """Whether it must outlast a power cut. Tools that no rule reads are kept only for a later version's rules."""
        return bool(self.question_id or self.charges or self.tools_matter)

    @property
    def empty(self) -> bool:
        return not (self.question_id or self.charges or self.tools) and self.tools_seen is None


class StateError(Exception):
    """The gate's state cannot be read or written just now."""


class OverBudget(Exception):
    """The call does not fit in what is left of a budget."""

    def __init__(self, charge: Charge) -> None:
        super().__init__(charge.rule)
        self.charge = charge


class Overtaken(Exception):
    """Since the call was judged, another has spent its approval or added to `run.tools`. It must be judged again."""
