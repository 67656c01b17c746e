"""Take what an allowed call needs from the gate's state, going to the database only when that is needed."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Set
from contextlib import ExitStack
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from .calls import Run
from .claims import Claim, Overtaken
from .threads import ResetAfterFork

if TYPE_CHECKING:
    from .state import State

REMEMBERED = 16_384  # How many tools of durable runs are known to be stored already.


class Ledger(ResetAfterFork):
    """The tools of a run that cannot outlive this process are kept here, and all else in the state."""

    def __init__(self, state: "State") -> None:
        super().__init__()
        self.state = state
        self._tools: WeakKeyDictionary[Run, dict[str, Set[str]]] = WeakKeyDictionary()  # By the claim that added them.
        self._settled: WeakKeyDictionary[Run, set[str]] = WeakKeyDictionary()
        self._stored: OrderedDict[tuple[str, str, str], None] = OrderedDict()

    def _reset(self) -> None:
        self._lock = threading.Lock()

    def tools_of(self, account: str, run: Run) -> frozenset[str]:
        if run.durable:
            return self.state.tools_of(account, run.id)
        with self._lock:
            return self._in_memory(run)

    def unlisted(self, account: str, run: Run, tools: set[str]) -> set[str]:
        """Those of these tools that may not be among the run's yet."""
        if run.durable:
            return {tool for tool in tools if (account, run.id, tool) not in self._stored}
        return tools.difference(self._settled.get(run, ()))

    def take(self, claim: Claim, run: Run, record: Callable[[], None]) -> None:
        """Take the claim and call `record`. If that raises, give the claim back.

        Raises Overtaken, OverBudget or StateError if the claim cannot be taken.
        """
        if claim.empty:
            record()
            return
        with ExitStack() as undo:
            stored = claim
            if not run.durable:
                self._add_in_memory(claim, run)
                undo.callback(self._remove_from_memory, claim, run)
                stored = claim._replace(tools=frozenset(), tools_seen=None)
            if not stored.empty:
                self.state.take(stored)
                undo.callback(self.state.give_back, stored)
            record()
            undo.pop_all()
        self._settle(claim, run)

    def _in_memory(self, run: Run) -> frozenset[str]:
        return frozenset().union(*self._tools.get(run, {}).values())

    def _add_in_memory(self, claim: Claim, run: Run) -> None:
        with self._lock:
            if claim.tools_seen is not None and claim.tools_seen != self._in_memory(run):
                raise Overtaken
            if claim.tools:
                self._tools.setdefault(run, {})[claim.id] = claim.tools

    def _remove_from_memory(self, claim: Claim, run: Run) -> None:
        with self._lock:
            self._tools.get(run, {}).pop(claim.id, None)

    def _settle(self, claim: Claim, run: Run) -> None:
        """These tools can no longer be given back, so a later call need not add them again."""
        with self._lock:
            if not run.durable:
                self._settled.setdefault(run, set()).update(claim.tools)
                return
            for tool in claim.tools:
                self._stored[claim.account, run.id, tool] = None
            while len(self._stored) > REMEMBERED:
                self._stored.popitem(last=False)
