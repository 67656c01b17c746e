"""Run cases against a policy, and find the rules that none of them reaches."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from ..decision import ProposedAction
from ..document import Budget, Entry, Line, Rule
from ..policy import Policy
from .cases import Answer, Case, Step
from .describe import label, one_line


class Outcome(NamedTuple):
    cases: int
    failures: list[Line]
    """At most one for each case, by its line in the cases' file."""
    unreached: list[Line]
    """By their lines in the policy."""
    observe: bool

    def lines(self) -> Iterator[str]:
        for heading, found in (("Failed", self.failures), ("Rules that no case reached", self.unreached)):
            if found:
                yield heading
                yield from (f"  line {line}: {text}" for line, text in found)
        if self.observe:
            yield "The policy's mode is observe, so an agent's calls all run. The cases were judged as if enforced."
        count = f"{self.cases:,} {'case' if self.cases == 1 else 'cases'}"
        yield f"{count}: {self.cases - len(self.failures):,} passed, {len(self.failures):,} failed"


def run_cases(policy: Policy, cases: Sequence[Case]) -> Outcome:
    enforced = Policy(policy.document._replace(observe=False), accept_prose=True)
    reached: set[Entry | Rule | Budget] = set()
    failures = [failure for case in cases if (failure := _Run(enforced, case, reached).first_failure())]
    unreached = []
    for entry in policy.document.entries:
        name, parts = label(entry.kind, entry.name), _parts(entry)
        unreached += [Line(part.line, f"{name}: {one_line(part.text)}") for part in parts if part not in reached]
        if not parts and entry not in reached:
            unreached.append(Line(entry.line, f"{name}: {entry.effect}"))
    return Outcome(len(cases), failures, unreached, policy.observe)


def _parts(entry: Entry) -> list[Rule | Budget]:
    return [*entry.require, *entry.ask_if, *entry.budgets]


class _Run:
    """One case. All its calls are made in one run and at one moment, so a budget of any period simply adds them up."""

    def __init__(self, policy: Policy, case: Case, reached: set[Entry | Rule | Budget]) -> None:
        self._policy, self._case, self._reached = policy, case, reached
        self._tools = set(case.after)
        self._spent: dict[str, Decimal] = {}

    def first_failure(self) -> Line | None:
        for step in self._case.steps:
            for turn in range(1, step.times + 1):
                answer, reason = self._call(step)
                if answer != step.expect or step.because not in reason:
                    name = self._case.name or label(step.kind, step.name)
                    name += f" (call {turn} of {step.times})" if step.times > 1 else ""
                    expected = step.expect + (f' because of "{step.because}"' if step.because else "")
                    return Line(step.line, f"{name}: expected {expected}, and got {answer}: {one_line(reason)}")
        return None

    def _call(self, step: Step) -> tuple[Answer, str]:
        consulted: list[Rule | Budget] = []
        action = ProposedAction(step.name, step.asserted, None, step.arguments, self._tools, step.kind, self._case.at)
        decision = self._policy.decide(action, consulted)
        self._reached.update(consulted, self._policy.entries(step.name, step.kind))
        if not decision.allowed and not decision.needs_approval:
            return "deny", decision.reason
        totals = {charge.budget: self._spent.get(charge.budget, 0) + charge.amount for charge in decision.charges}
        for charge in decision.charges:
            if totals[charge.budget] > charge.limit:
                return "deny", f"the call does not fit in what is left of its budget: {charge.rule}"
        if decision.allowed or step.approved:
            self._spent |= totals
            if step.kind == "tool":
                self._tools.add(step.name)
        return "allow" if decision.allowed else "ask", decision.reason
