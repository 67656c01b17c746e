"""What governance says of a call, before any human, budget or sealer has a part in it.

The checks run in this order, the first that applies decides, and the code carries the same numbers:

 1. Without governance, a call is refused unless its tool is exempt.
 2. So is a call that would run out of the gate's sight.
 3. A signed deny refuses a tool, whatever `capability_map` and `ungoverned_tools` say.
 4. A tool in `ungoverned_tools` is exempt.
 5. Arguments that do not fit the tool's schema are refused before a rule sees them.
 6. The policy decides.
"""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from csoai_extras.governance.decision import Decision, Kind, ProposedAction
from csoai_extras.governance.policy import Policy
from csoai_extras.governance.ruling import Cause, Outcome

from .arguments import UnfitArguments, as_received, private_copy
from .calls import Args, Call
from .refresh import Fetched, InForce, Unavailable

Assertion = Callable[[str, Args], object]
Asserter = Assertion | Mapping[str, Assertion]

_EXEMPT = Decision(True, "the tool is exempt from governance", ("ungoverned_tools",))
_UNSEEN = Decision(
    False,
    "it would run where the gate cannot see, so it is refused unless named in ungoverned_tools",
    ("ungoverned_tools",),
)

log = logging.getLogger("csoai_min.governance")


@dataclass(slots=True)
class Judgement:
    """A ruling in the making. Later steps of the call's life amend it."""

    capability: str
    in_force: InForce | None
    decision: Decision
    outcome: Outcome
    cause: Cause | None = None
    at: float | None = None
    args: Args | None = None
    """As the tool will receive them, if anything needed them."""
    run_tools: frozenset[str] | None = None
    detail: str = ""
    reason: str | None = None
    """In place of the decision's own."""

    def amend(self, outcome: Outcome, reason: str, cause: Cause | None = None) -> None:
        self.outcome, self.reason, self.cause = outcome, reason, cause

    def refuse(self, reason: str, cause: Cause) -> None:
        """Deny the call, or under `mode: observe`, note that it would be denied."""
        observing = self.in_force is not None and self.in_force.governance.policy.observe
        self.amend("observed" if observing else "denied", reason, cause)

    def assert_conditions(self, call: Call) -> None:
        """Ask the policy again, with its conditions asserted. That changes nothing for a policy.yaml."""
        action = ProposedAction(self.capability, True, arguments=self.args, kind=call.kind)
        if self.in_force is None or self.decision.needs_approval:
            return
        if decision := self.in_force.governance.policy.decide(action):
            self.decision = decision
            self.amend("asserted", decision.reason)

    @property
    def by_name_alone(self) -> bool:
        """Every call to this name gets the same judgement from this governance, at any time."""
        timeless = self.in_force is not None and self.in_force.governance.policy.expires is None
        return timeless and self.args is None and self.run_tools is None and self.cause != "arguments"

    @property
    def conditional(self) -> bool:
        """Only an assertion or a human stands between the call and its tool."""
        return self.outcome == "denied" and self.cause == "policy" and _is_conditional(self.decision)


@dataclass(frozen=True)
class Judge:
    """The operator's settings that bear on a judgement."""

    capabilities: Mapping[str, str]
    exempt: frozenset[str]
    asserter: Asserter | None
    escalate: bool

    def capability_for(self, name: str, kind: Kind = "tool") -> str:
        return self.capabilities.get(name, name) if kind == "tool" else name

    def is_exempt(self, name: str, kind: Kind = "tool") -> bool:
        return kind == "tool" and name in self.exempt

    def judge(self, call: Call, fetched: Fetched, run_tools: Callable[[InForce], frozenset[str]]) -> Judgement:
        """Judge a call. `run_tools` is called only if a rule reads them."""
        capability = self.capability_for(call.tool, call.kind)
        exempt, at = self.is_exempt(call.tool, call.kind), time.time()
        if isinstance(fetched, Unavailable):
            if exempt:
                return Judgement(capability, None, _EXEMPT, "exempt", at=at)
            failure = Decision(False, f"governance is unavailable: {fetched.reason}", ("unavailable",))
            return Judgement(capability, None, failure, "unavailable", fetched.cause)  # 1
        if call.unseen and not exempt:  # 2. Even `observe` refuses this, since it could not record what then ran.
            return Judgement(capability, fetched, _UNSEEN, "denied", "unseen")
        policy = fetched.governance.policy
        for name in (call.tool, capability) if exempt or capability != call.tool else ():
            if policy.denies(name, call.kind):  # 3
                denial = policy.decide(ProposedAction(name, kind=call.kind, at=at))
                return Judgement(name, fetched, denial, _outcome(denial), "policy", at)
        if exempt:  # 4
            return Judgement(capability, fetched, _EXEMPT, "exempt", at=at)
        return self._by_policy(call, capability, fetched, run_tools, at)

    def _by_policy(
        self, call: Call, capability: str, in_force: InForce, run_tools: Callable[[InForce], frozenset[str]], at: float
    ) -> Judgement:
        policy = in_force.governance.policy
        tools = run_tools(in_force) if policy.reads_run_tools(capability, call.kind) else None
        args, unfit = None, None
        if call.always_validate or policy.reads_arguments(capability, call.kind):
            args, unfit = _read(call)
        action = ProposedAction(capability, None, None, args or {}, tools or frozenset(), call.kind, at)
        decision = policy.decide(action)  # 6
        cause: Cause | None = None
        if decision.observed or not decision.allowed:
            cause = "arguments" if decision.unfit_arguments else "policy"
        judgement = Judgement(capability, in_force, decision, _outcome(decision), cause, at, args, tools)
        if args is None and unfit is None and judgement.conditional and self.may_assert_or_ask(decision):
            judgement.args, unfit = _read(call)
        # 5. Where the policy refuses the name itself, that is the better reason.
        if unfit is not None and (decision.allowed or policy.could_allow(capability, call.kind)):
            judgement.decision = Decision(False, unfit.reason, decision.governing_clause_refs)
            judgement.detail = unfit.detail
            judgement.refuse(unfit.reason, "arguments")
        return judgement

    def may_ask(self, decision: Decision) -> bool:
        """policy.yaml says itself when to ask. For the conditions of a SKILL.md, the operator does."""
        return decision.needs_approval or self.escalate

    def may_assert_or_ask(self, decision: Decision) -> bool:
        return self.asserter is not None or self.may_ask(decision)

    def try_asserter(self, call: Call, judgement: Judgement) -> None:
        """Allow a conditional call if the asserter says that its conditions hold."""
        conditions = judgement.decision.required_conditions
        if self.asserter is None or judgement.decision.needs_approval:
            return
        assertions: list[Any] = [self.asserter]
        if isinstance(self.asserter, Mapping):
            assertions = [self.asserter.get(condition) for condition in conditions]
        try:
            if None in assertions or not all(
                a(call.tool, private_copy(judgement.args or {})) is True for a in assertions
            ):
                return
        except Exception as error:
            log.exception("the conditions asserter failed on %r, so the call is denied", call.tool)
            judgement.amend("denied", f"the conditions asserter raised {type(error).__name__}", "asserter")
            return
        judgement.assert_conditions(call)

    def offered(self, names: frozenset[str], kind: Kind, policy: Policy) -> frozenset[str]:
        """Those of these names for which some call could be allowed. That changes only when the policy expires."""
        return frozenset(name for name in names if self._could_allow(name, kind, policy))

    def _could_allow(self, name: str, kind: Kind, policy: Policy) -> bool:
        capability, exempt = self.capability_for(name, kind), self.is_exempt(name, kind)
        if (exempt or capability != name) and (policy.denies(name, kind) or policy.denies(capability, kind)):
            return policy.observe
        if exempt:
            return True
        if not policy.could_allow(capability, kind):
            return False
        if self.asserter is not None or self.escalate or policy.reads_arguments(capability, kind):
            return True
        decision = policy.decide(ProposedAction(capability, arguments={}, kind=kind))
        return decision.needs_approval or not _is_conditional(decision)


def _read(call: Call) -> tuple[Args | None, UnfitArguments | None]:
    try:
        return as_received(call), None
    except UnfitArguments as unfit:
        return None, unfit


def _outcome(decision: Decision) -> Outcome:
    return "observed" if decision.observed else "granted" if decision.allowed else "denied"


def _is_conditional(decision: Decision) -> bool:
    return not decision.allowed and (decision.needs_approval or bool(decision.required_conditions))
