"""The life of one call, from its first judgement to the ruling that lets its tool start or refuses it.

The steps run in this order, and the code carries the same numbers:

 1. Governance judges the call; see `judge`.
 2. A human's rejection stands, whatever the governance has become.
 3. An approval that cannot be used during an outage is kept.
 4. A conditional call needs an unspent approval of these conditions, or an assertion. Otherwise a human is asked.
 5. An allowed call spends its approval, pays its budgets and joins `run.tools`, in one transaction.
 6. The ruling is recorded. If that fails, step 5 is undone and the call is refused.

A case never waits for the source or for a human. It says what it needs, and the gate does that in a thread or a task.
"""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from time import monotonic
from typing import NamedTuple

from csoai_extras.governance.ruling import Ruling

from .arguments import call_digest, private_copy
from .calls import Answer, Call, Question, Run
from .claims import Claim, OverBudget, Overtaken, StateError
from .judge import Judge, Judgement
from .ledger import Ledger
from .recording import Recorder, Unrecorded
from .refresh import Fetched, InForce, Unavailable

OUTAGE_SECONDS = 5.0  # How long an approved call tries again by itself, before its reviewer is asked to pause.

_ALLOWING = frozenset({"granted", "asserted", "approved", "exempt", "observed"})
_STATE_FAILED = Unavailable("the gate's state cannot be used", "state")

log = logging.getLogger("csoai_min.governance")


class Outage(NamedTuple):
    """A human approved the call, but it cannot be judged just now."""

    reason: str
    brief: bool
    """It is worth trying again shortly. Otherwise the reviewer may pause the run."""


@dataclass(frozen=True)
class Setting:
    """What all the calls of one gate share."""

    environment: str
    accept_prose: bool
    judge: Judge
    ledger: Ledger
    recorder: Recorder
    run: Run
    account: str
    """For an exempt tool that runs before any governance has been seen. It still joins `run.tools`."""


class Case:
    def __init__(self, setting: Setting, call: Call, *, final: bool = True, admitted: Ruling | None = None) -> None:
        """A case that is not final leaves out steps 5 and 6 for a call that it would allow."""
        self._setting, self.call, self.final = setting, call, final
        self._asserted = admitted.required_conditions if admitted and admitted.outcome == "asserted" else None
        self._run = call.run or setting.run
        self._call_id = call.call_id or _new_id()
        self.answers: list[Answer] = []
        self._unanswered: str | None = None  # The id of a question to which no answer will come.
        self._outage_ends: float | None = None
        self._postponed = False

    def hear(self, question: Question, answer: Answer | None) -> None:
        if not isinstance(answer, Answer | None):
            raise TypeError(f"a reviewer must return question.answer(...) or None, got a {type(answer).__name__}")
        if answer is not None and answer == question.answer(answer.approved, answer.approver, answer.message):
            self.answers.append(answer)
        else:
            self._unanswered = question.id

    def reads_database(self, fetched: Fetched) -> bool:
        """Whether `judge` will read the gate's state."""
        if not (self._run.durable and isinstance(fetched, InForce)):
            return False
        capability = self._setting.judge.capability_for(self.call.tool, self.call.kind)
        return fetched.governance.policy.reads_run_tools(capability, self.call.kind)

    def may_block(self, judgement: Judgement) -> bool:
        """Whether `advance` might use the gate's state, the asserter or the sealer."""
        if self.answers or judgement.conditional or judgement.decision.charges:
            return True
        if not self.final and judgement.outcome in _ALLOWING:
            return False
        if self._setting.recorder.needs_worker or (self._run.durable and judgement.run_tools is not None):
            return True
        return self._run.durable and bool(self._new_tools(judgement))

    def judge(self, fetched: Fetched) -> Judgement:
        """Step 1."""
        ledger = self._setting.ledger
        try:
            return self._setting.judge.judge(self.call, fetched, lambda f: ledger.tools_of(f.account, self._run))
        except StateError as error:
            return self._state_failed(error)

    def advance(self, fetched: Fetched, judgement: Judgement | None = None) -> Ruling | Question | Outage:
        """Take the call as far as it can go without waiting. A ruling is final, and has been recorded."""
        while True:
            judgement, approval = judgement or self.judge(fetched), None
            for answer in self.answers:
                if answer.approved is not True:  # 2. Only True approves, since even the text "no" is truthy.
                    judgement.amend("rejected", _said("rejected", answer), "human")
                    return self.refuse(judgement, answer)
            try:
                approval = self._unspent_approval()
                return self._conclude(judgement, approval)
            except Overtaken:
                judgement = None
            except StateError as error:
                judgement = self._state_failed(error)
                if approval is None and self.answers:  # The state could not say whether it is spent, so keep it.
                    approval = self.answers[-1]
                if approval and (outage := self._outage(judgement)):  # 3
                    return outage
                return self.refuse(judgement, approval)

    def _conclude(self, judgement: Judgement, approval: Answer | None) -> Ruling | Question | Outage:
        if judgement.outcome == "unavailable" and approval and (outage := self._outage(judgement)):  # 3
            return outage
        if judgement.conditional:  # 4
            if approval and approval.conditions == judgement.decision.required_conditions:
                judgement.amend("approved", _said("approved", approval))
            elif self._asserted == judgement.decision.required_conditions:
                judgement.assert_conditions(self.call)
            else:
                self._setting.judge.try_asserter(self.call, judgement)
        if judgement.conditional and self._setting.judge.may_ask(judgement.decision):
            if approval:
                self._retire(approval, judgement)
            return self._ask(judgement)
        if judgement.outcome not in _ALLOWING:
            return self.refuse(judgement, approval)
        return self._admit(judgement, approval)

    def _unspent_approval(self) -> Answer | None:
        """The newest one, if it is for this tool and these arguments."""
        for answer in reversed(self.answers):
            if answer.call_digest == self._digest and not self._setting.ledger.state.is_spent(answer.question_id):
                return answer
        return None

    def _outage(self, judgement: Judgement) -> Outage | None:
        if self._postponed:
            return None
        self._outage_ends = self._outage_ends or monotonic() + OUTAGE_SECONDS
        self._postponed = monotonic() >= self._outage_ends
        return Outage(judgement.decision.reason, brief=not self._postponed)

    def _retire(self, approval: Answer, judgement: Judgement) -> None:
        """An approval does not cover conditions that the human never saw. Spend it, and record who gave it."""
        self._setting.ledger.state.take(Claim(_new_id(), "", "", approval.question_id))
        reason = "the conditions have changed since a human approved this call, so it needs a new approval"
        self.refuse(replace(judgement, reason=reason), approval)

    def _ask(self, judgement: Judgement) -> Ruling | Question:
        decision = judgement.decision
        if self.call.reviewer is None or self._unanswered is not None:
            why = "no human can be asked" if self.call.reviewer is None else "no human answered"
            judgement.amend("denied", f"{decision.reason}; {why}", "no_approver")
            return self.refuse(judgement, question_id=self._unanswered)
        try:
            if decision.charges:  # Do not trouble a human with a call that cannot be paid for.
                self._setting.ledger.state.check_budgets(self._claim("", judgement, None))
        except OverBudget as over:
            judgement.refuse(_over(over), "budget")
            return self.refuse(judgement)
        question = self._question(judgement)
        judgement.amend("asked", decision.reason)
        try:
            self._setting.recorder.ruling(self.call, self.ruling(judgement, question_id=question.id))
        except Unrecorded as error:
            return self._unrecorded(judgement, None, error)
        return question

    def _question(self, judgement: Judgement) -> Question:
        decision = judgement.decision
        opening = f'Governance grants "{judgement.capability}" only on these conditions:'
        if decision.needs_approval:
            opening = f'Governance needs a human to approve this call of "{judgement.capability}":'
        description = "\n".join([opening, *(f"- {condition}" for condition in decision.required_conditions)])
        args = private_copy(judgement.args or {})
        return Question(_new_id(), self.call.tool, args, self._digest, decision.required_conditions, description)

    def _admit(self, judgement: Judgement, approval: Answer | None) -> Ruling:
        ruling = self.ruling(judgement, approval)
        claim = self._claim(ruling.decision_id, judgement, approval)
        try:
            if self.final:
                record = partial(self._setting.recorder.ruling, self.call, ruling)
                self._setting.ledger.take(claim, self._run, record)  # 5 and 6
            elif claim.charges:
                self._setting.ledger.state.check_budgets(claim)
        except OverBudget as over:
            judgement.refuse(_over(over), "budget")
            if judgement.outcome != "observed":
                return self.refuse(judgement, approval)
            judgement.decision = replace(judgement.decision, charges=())
            return self._admit(judgement, approval)
        except Unrecorded as error:
            return self._unrecorded(judgement, approval, error)
        return ruling

    def _claim(self, claim_id: str, judgement: Judgement, approval: Answer | None) -> Claim:
        spends, charges = approval.question_id if approval else None, judgement.decision.charges
        account, tools = self._account(judgement), self._new_tools(judgement)
        # The run's tools are synced to disk only if a rule may read them.
        sync_tools = judgement.in_force is None or judgement.in_force.governance.policy.has_rule_on_run_tools
        return Claim(claim_id, account, self._run.id, spends, charges, tools, judgement.run_tools, sync_tools)

    def _account(self, judgement: Judgement) -> str:
        return judgement.in_force.account if judgement.in_force else self._setting.account

    def _new_tools(self, judgement: Judgement) -> set[str]:
        """A mapped tool joins `run.tools` under both its names, so that the mapping cannot hide it from a rule."""
        names = {self.call.tool, judgement.capability} if self.call.kind == "tool" else set()
        return self._setting.ledger.unlisted(self._account(judgement), self._run, names)

    def refuse(self, judgement: Judgement, answer: Answer | None = None, question_id: str | None = None) -> Ruling:
        """Record a refusal. It stands even if it cannot be recorded."""
        ruling = self.ruling(judgement, answer, question_id)
        log.info("%r was refused: %r", self.call.tool, ruling.reason)
        with suppress(Unrecorded):
            self._setting.recorder.ruling(self.call, ruling)
        return ruling

    def _unrecorded(self, judgement: Judgement, approval: Answer | None, error: Unrecorded) -> Ruling:
        judgement.amend("unrecorded", f"the call could not be recorded, since {error}", "sealer")
        return self.ruling(judgement, approval)

    def _state_failed(self, error: StateError) -> Judgement:
        state = self._setting.ledger.state
        log.error("a call is denied, since the gate's state in %s cannot be used: %s", state.name, error)
        judge = replace(self._setting.judge, exempt=frozenset())
        return judge.judge(self.call, _STATE_FAILED, lambda _: frozenset())

    def ruling(self, judgement: Judgement, answer: Answer | None = None, question_id: str | None = None) -> Ruling:
        call, decision, in_force = self.call, judgement.decision, judgement.in_force
        governance = in_force.governance if in_force else None
        recorded = governance.policy.recorded(judgement.capability, call.kind) if governance else ()
        kept, rejected = None, judgement.outcome == "rejected"
        if recorded and judgement.args is not None:
            kept = private_copy({name: judgement.args[name] for name in recorded if name in judgement.args})
        return Ruling(
            allowed=judgement.outcome in _ALLOWING,
            reason=judgement.reason or decision.reason,
            governing_clause_refs=decision.governing_clause_refs,
            required_conditions=answer.conditions if answer and rejected else decision.required_conditions,
            needs_approval=decision.needs_approval,
            charges=decision.charges,
            observed=judgement.outcome == "observed",
            unfit_arguments=decision.unfit_arguments,
            outcome=judgement.outcome,
            capability=judgement.capability,
            environment=self._setting.environment,
            version=governance.version if governance else None,
            content_hash=governance.content_hash if governance else None,
            signer=governance.signer if governance else None,
            control=in_force.control if in_force else None,
            approver=answer.approver if answer else None,
            tool_call_id=call.tool_call_id,
            call_id=self._call_id,
            decision_id=_new_id(),
            question_id=answer.question_id if answer else question_id,
            run_id=self._run.id,
            subagent=call.subagent,
            kind=call.kind,
            cause=judgement.cause,
            at=judgement.at,
            fetched_at=in_force.fetched_at if in_force else None,
            recorded_arguments=kept,
            run_tools=None if judgement.run_tools is None else tuple(sorted(judgement.run_tools)),
            prose_accepted=self._setting.accept_prose,
            bundle=governance.bundle if governance else None,
            detail=judgement.detail,
        )

    @cached_property
    def _digest(self) -> str:
        return call_digest(self.call.tool, self.call.args)


def _said(verb: str, answer: Answer) -> str:
    return f"a human {verb} this call" + (f": {answer.message}" if answer.message else "")


def _over(over: OverBudget) -> str:
    return f"the call does not fit in what is left of its budget: {over.charge.rule}"


def _new_id() -> str:
    return os.urandom(16).hex()
