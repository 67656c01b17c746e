"""Decide a tool call, and have the decision sealed. An adapter brings the call and carries out the ruling."""

import asyncio
import contextvars
import copy
import inspect
import logging
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol
from uuid import uuid4

import csoai_min

from .bundle import Governance, GovernanceError
from .decision import ProposedAction
from .refresh import BundleSource, Refresher
from .ruling import NegativeControl, Outcome, Ruling

Args = dict[str, Any]
Sealer = Callable[[str, Ruling, Args], object]
Asserter = Callable[[str, Args], object]
DidJson = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

WORKERS = 64  # How many async calls can wait at once on the source, the asserter or the sealer.
REMEMBERED = 16_384  # The size of the caches of rulings, and of the decisions already sealed.

_UNSEEN = "it would run where the gate cannot see, so it is refused unless named in ungoverned_tools"

log = logging.getLogger("csoai_min.governance")


class Answer(NamedTuple):
    """What a human said about a call, having been shown these conditions."""

    approved: bool
    conditions: tuple[str, ...]
    approver: str | None = None
    message: str | None = None


class Reviewer(Protocol):
    """A way to reach a human about one call. Either method may raise in order to pause the run."""

    def answers(self) -> Sequence[Answer]:
        """Every answer already given about this call."""

    def ask(self, ruling: Ruling, args: Args) -> Answer | None:
        """Put the call to a human. None if that cannot be done."""


class Call(NamedTuple):
    """A tool call that is about to run."""

    tool: str
    args: Args
    call_id: str = ""
    """See `Ruling`. Without one, the call counts as new."""
    tool_call_id: str | None = None
    parse: Callable[[Args], Args] | None = None
    """Gives the arguments as the tool will receive them, or raises ValueError if they do not fit."""
    unseen: bool = False
    """The call hands work to something that the gate cannot watch."""
    reviewer: Reviewer | None = None


class Gate:
    """Rules on tool calls by signed governance. Threads and async tasks may share it.

    Args:
        environment: Only a bundle signed for this environment counts.
        bundle_source: Given the environment, returns a signed bundle. It may block.
        did_json: The DID document that pins the signing keys, or several. It is read once, here.
        capability_map: The capability that governs each tool. A tool that is not listed goes by its own name.
        sealer: Called with `(tool_name, ruling, args)` once for each decision, before the tool runs.
        conditions_asserter: Called with `(tool_name, args)` for a conditioned capability. Only True asserts.
        ungoverned_tools: The names that are exempt.
        escalate: Put a conditioned call that nobody asserted to a human, rather than deny it.
        refresh_seconds: No call is judged by a bundle that was fetched longer ago than this.
    """

    def __init__(
        self,
        *,
        environment: str,
        bundle_source: BundleSource,
        did_json: DidJson,
        capability_map: Mapping[str, str] | None = None,
        sealer: Sealer | None = None,
        conditions_asserter: Asserter | None = None,
        ungoverned_tools: Iterable[str] = frozenset(),
        escalate: bool = False,
        refresh_seconds: float = 60.0,
    ) -> None:
        from . import skill  # noqa: F401  A missing extra should fail here, and not as a denial of every call.

        _check_callback("bundle_source", bundle_source)
        for name, callback in ("sealer", sealer), ("conditions_asserter", conditions_asserter):
            if callback is not None:
                _check_callback(name, callback)
        self.environment, self.escalate, self.seals = environment, escalate, sealer is not None
        self._capabilities = dict(capability_map or {})
        self._exempt = frozenset(ungoverned_tools)
        if isinstance(ungoverned_tools, str):
            raise TypeError(f"ungoverned_tools must be a collection of names, such as {{{ungoverned_tools!r}}}")
        for name in (environment, *self._exempt, *self._capabilities, *self._capabilities.values()):
            if not isinstance(name, str):
                raise TypeError(f"the environment, tools and capabilities go by name, got a {type(name).__name__}")
        paths = [did_json] if isinstance(did_json, str | os.PathLike) else did_json
        if not isinstance(paths, Sequence) or not paths:
            raise TypeError("did_json must be the path of a DID document, or a list of such paths")
        self._refresher = Refresher(bundle_source, csoai_min.load_keys(*paths), environment, refresh_seconds)
        self._sealer, self._asserter = sealer, conditions_asserter
        self._rulings: tuple[Governance, Callable[[str, bool], Ruling]] | None = None
        self._sealed: OrderedDict[str, None] = OrderedDict()
        self._lock = threading.Lock()
        # Not the loop's default pool: that has few threads, and the agent's own tools may occupy them all.
        self._workers = ThreadPoolExecutor(WORKERS, "csoai-gate")

    def capability_for(self, tool_name: str) -> str:
        """The capability that governs a tool."""
        return self._capabilities.get(tool_name, tool_name)

    def decide_unseen(self, name: str) -> Ruling:
        """Whether something may run where no gate can watch it. No grant allows that. This never blocks."""
        if name in self._exempt:
            return self._by_name(name, "exempt", "the tool is exempt from governance")
        return self._by_name(name, "denied", _UNSEEN)

    def decide(self, tool_name: str, args: Args) -> Ruling:
        """What the governance and the asserter say of a call. This asks no human and seals nothing."""
        governance = self._refresher.fresh()
        if governance is not None and tool_name not in self._exempt:
            ruling = self._lookup(governance, tool_name, False)
            if ruling.allowed or not ruling.required_conditions:
                return ruling
        return self._rule(Call(tool_name, args), governance)

    def check(self, call: Call) -> Ruling:
        """Rule on a call and seal the ruling. The tool may run only if the result is truthy."""
        return self._check(call, self._refresher.fresh())

    async def acheck(self, call: Call) -> Ruling:
        """`check`, with whatever may block moved off the event loop."""
        governance = self._refresher.fresh()
        if self._sealer is None and (
            call.tool in self._exempt
            or (governance is not None and not self._lookup(governance, call.tool, False).required_conditions)
        ):
            return self._check(call, governance)
        context = contextvars.copy_context()
        return await asyncio.get_running_loop().run_in_executor(self._workers, context.run, self.check, call)

    def _check(self, call: Call, governance: Governance | None) -> Ruling:
        ruling = self._rule(call, governance)
        if not ruling.allowed:
            log.info("%r was refused: %r", call.tool, ruling.reason)
        if self._sealer is None:
            return ruling
        ruling = replace(ruling, call_id=call.call_id or uuid4().hex, tool_call_id=call.tool_call_id)
        ruling = replace(ruling, decision_id=f"{ruling.call_id}-{ruling.outcome}")
        if self._first_time(ruling.decision_id):
            try:
                self._sealer(call.tool, ruling, _private_copy(call.args))
            except Exception:
                log.exception("the sealer failed on %r; the decision stands", call.tool)
        return ruling

    def _rule(self, call: Call, governance: Governance | None) -> Ruling:
        # Read before anything else: a rejection must be found whatever the governance has become since.
        answers = call.reviewer.answers() if call.reviewer is not None else ()
        if call.tool in self._exempt:
            ruling = self.decide_unseen(call.tool)
        else:
            try:
                governance = governance or self._refresher.current()
                ruling = self._lookup(governance, call.tool, False)
            except GovernanceError as error:
                ruling = self._by_name(call.tool, "unavailable", f"governance is unavailable: {error}")
        for answer in answers:
            if not answer.approved:
                return _answered(ruling, answer)
        if governance is None or ruling.outcome == "exempt":
            return ruling
        if call.unseen:
            return replace(ruling, allowed=False, outcome="denied", reason=_UNSEEN, required_conditions=())
        if ruling.allowed or not ruling.required_conditions:
            return ruling
        return self._rule_on_conditions(call, governance, ruling, answers)

    def _rule_on_conditions(
        self, call: Call, governance: Governance, denial: Ruling, answers: Sequence[Answer]
    ) -> Ruling:
        if self._asserter is None and not self.escalate:
            return denial
        try:
            args = call.args if call.parse is None else call.parse(call.args)
        except ValueError as error:
            return replace(denial, reason=f"the conditions cannot be checked, since {error}")
        try:
            if self._asserter is not None and self._asserter(call.tool, _private_copy(args)) is True:
                return self._lookup(governance, call.tool, True)
        except Exception as error:
            log.exception("the conditions asserter failed on %r; the call is denied", call.tool)
            return replace(denial, reason=f"the conditions asserter raised {type(error).__name__}")
        if not self.escalate:
            return denial
        if call.reviewer is None:
            return replace(denial, reason=f"{denial.reason}; no human can be asked, since this run cannot be resumed")
        # An approval does not cover conditions that the human never saw.
        answer = next((answer for answer in answers if answer.conditions == denial.required_conditions), None)
        if answer := answer or call.reviewer.ask(denial, args):
            return _answered(denial, answer)
        return replace(denial, reason=f"{denial.reason}; a human can be asked only if the call is made on its own")

    def _lookup(self, governance: Governance, tool: str, asserted: bool) -> Ruling:
        rulings = self._rulings
        if rulings is None or rulings[0] is not governance:
            # No SKILL.md can name this capability, since it would have to contain its own digest.
            probe = f"negative-control-{governance.content_hash[-16:]}"
            control = NegativeControl(probe, not governance.policy.decide(ProposedAction(probe, True)).allowed)
            rulings = self._rulings = governance, lru_cache(REMEMBERED)(partial(_by_policy, governance, control))
        return rulings[1](self._capabilities.get(tool, tool), asserted)

    def _by_name(self, tool: str, outcome: Outcome, reason: str) -> Ruling:
        """A ruling that rests on no governance."""
        clauses = ("unavailable" if outcome == "unavailable" else "ungoverned_tools",)
        return Ruling(outcome == "exempt", reason, clauses, (), outcome, self.capability_for(tool), self.environment)

    def _first_time(self, decision_id: str) -> bool:
        with self._lock:
            if decision_id in self._sealed:
                return False
            self._sealed[decision_id] = None
            if len(self._sealed) > REMEMBERED:
                self._sealed.popitem(last=False)
            return True


def _by_policy(governance: Governance, control: NegativeControl, capability: str, asserted: bool) -> Ruling:
    decision = governance.policy.decide(ProposedAction(capability, asserted))
    return Ruling(
        decision.allowed,
        decision.reason,
        decision.governing_clause_refs,
        decision.required_conditions,
        outcome="denied" if not decision.allowed else "asserted" if decision.required_conditions else "granted",
        capability=capability,
        environment=governance.environment,
        version=governance.version,
        content_hash=governance.content_hash,
        signer=governance.signer,
        control=control,
    )


def _answered(ruling: Ruling, answer: Answer) -> Ruling:
    outcome: Outcome = "approved" if answer.approved else "rejected"
    return replace(
        ruling,
        allowed=answer.approved,
        outcome=outcome,
        reason=f"a human {outcome} this call" + (f": {answer.message}" if answer.message else ""),
        required_conditions=answer.conditions,
        approver=answer.approver,
    )


def _private_copy(args: Args) -> Args:
    """A copy for a callback, so that it cannot change the call that runs."""
    try:
        return copy.deepcopy(args)
    except Exception:  # An object that cannot be copied, or nesting past the recursion limit.
        return dict(args)


def _check_callback(name: str, callback: object) -> None:
    if not callable(callback):
        raise TypeError(f"{name} must be callable, got a {type(callback).__name__}")
    if inspect.iscoroutinefunction(callback) or inspect.iscoroutinefunction(type(callback).__call__):
        raise TypeError(f"{name} must not be async. It may block: under ainvoke it is called in a worker thread")
