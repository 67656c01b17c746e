"""Judge the calls to one name, by all the entries that apply to it.

The steps run in this order, the first refusal decides, and the code carries the same numbers:

 1. Some entry matches, and none denies.
 2. If any rule is to be evaluated, CEL can hold the arguments exactly.
 3. Every `require` is true.
 4. Every `ask_if` is true or false.
 5. Each budget's charge is a number from 0 to the budget's limit. The gate checks it against what is already spent.
 6. `ask`, or a true `ask_if`, leaves the call to a human. The conditions of a SKILL.md leave it to an assertion.
"""

import json
from collections.abc import Sequence
from decimal import Decimal
from hashlib import sha256
from typing import Any

from .decision import Charge, Decision, Kind, ProposedAction
from .document import POLICY_FILE, SECTIONS, Budget, Entry, Rule
from .values import flaw, object_flaw

_NO_ANSWER = "gave no answer, so an argument may be missing or of the wrong type"


class Judge:
    """What applies to one name, gathered once. It never changes, so threads may share it."""

    def __init__(self, file: str, kind: Kind, name: str, entries: Sequence[Entry]) -> None:
        self.entries = entries = sorted(entries, key=lambda entry: (entry.line, entry.name))
        self._file = file
        shown = name if len(name) <= 200 else name[:197] + "..."
        self._subject = f'"{shown}"' if kind == "tool" else f'the {kind} "{shown}"'
        self._clauses = tuple(dict.fromkeys(_clause(file, entry) for entry in entries))
        self.record = tuple(dict.fromkeys(name for entry in entries for name in entry.record))
        self.denied = any(entry.effect == "deny" for entry in entries)
        self.refusal = self._refusal_by_name()  # 1

        if self.refusal is not None:
            entries = []
        self.rules = [rule for entry in entries for rule in entry.rules]
        self.reads_run_tools = any(rule.expression.reads_run_tools for rule in self.rules)
        self._require = [
            (rule, self._refuse(f"line {rule.line} requires {rule.text}")) for e in entries for rule in e.require
        ]
        self._ask_if = [rule for entry in entries for rule in entry.ask_if]
        self._always_ask = tuple(f"{entry.name}: ask" for entry in entries if entry.effect == "ask")
        self._budgets = [(budget, _charge(entry, budget)) for entry in entries for budget in entry.budgets]
        self._conditions = tuple(dict.fromkeys(line.text for entry in entries for line in entry.conditions))

        self._grants = f"{file} grants {self._subject}"
        how = ", and the call met every rule" if self.rules else "" if self._budgets else " with no conditions"
        self._allowed = Decision(True, self._grants + how, self._clauses)
        self._unasserted = None
        if self._conditions:
            reason = f"{self._grants} only on conditions, and nobody asserted them"
            self._unasserted = Decision(False, reason, self._clauses, self._conditions)
            reason = f"{self._grants} on conditions, which were asserted"
            self._allowed = Decision(True, reason, self._clauses, self._conditions)

    def decide(self, action: ProposedAction, reached: list[Rule | Budget] | None = None) -> Decision:
        """Steps 2 to 6. Each rule and budget that is consulted is added to `reached`."""
        if self.refusal is not None:
            return self.refusal

        variables: dict[str, Any] = {}
        if self.rules:  # 2
            variables["args"] = arguments = {} if action.arguments is None else action.arguments
            found = object_flaw(arguments) if isinstance(arguments, dict) else "no JSON object"
            if self.reads_run_tools:
                variables["run.tools"] = sorted(action.run_tools)
                found = found or flaw(variables["run.tools"])
            if found:
                return self._refuse(f"its rules cannot judge a call that holds {found}", unfit_arguments=True)

        for rule, refusal in self._require:  # 3
            if reached is not None:
                reached.append(rule)
            answer = rule.expression.evaluate(variables)
            if answer is not True:
                return refusal if answer is False else self._unanswered(rule)

        questions = self._always_ask
        for rule in self._ask_if:  # 4
            if reached is not None:
                reached.append(rule)
            answer = rule.expression.evaluate(variables)
            if answer is True:
                questions += (rule.text,)
            elif answer is not False:
                return self._unanswered(rule)

        charges: tuple[Charge, ...] = ()
        for budget, charge in self._budgets:  # 5
            if reached is not None:
                reached.append(budget)
            if budget.sum:
                amount = budget.sum.expression.evaluate(variables)
                if type(amount) not in (int, float) or not Decimal(str(amount)).is_finite():
                    return self._unanswered(budget.sum)
                charge = charge._replace(amount=Decimal(str(amount)))  # By its digits, so 0.1 is exactly a tenth.
            if charge.amount < 0:
                return self._refuse(f"the charge to the budget on line {budget.line} is negative: {budget.text}")
            if charge.amount > charge.limit:
                return self._refuse(f"this call alone is over the budget on line {budget.line}: {budget.text}")
            charges += (charge,)

        if questions:  # 6
            reason = f"{self._grants} only if a human approves this call: {'; '.join(questions)}"
            return Decision(False, reason, self._clauses, questions, needs_approval=True, charges=charges)
        if self._unasserted is not None and action.conditions_met is not True:
            return self._unasserted
        return Decision(True, self._allowed.reason, self._clauses, charges=charges) if charges else self._allowed

    def _refusal_by_name(self) -> Decision | None:
        refused = f"{self._file} does not grant {self._subject}"
        against = next((entry for entry in self.entries if not entry.grants), None)
        if against is None:
            return None if self.entries else Decision(False, refused, (self._file,))
        if self._file == POLICY_FILE:
            return Decision(False, f"{refused}: line {against.line} denies it", (_clause(self._file, against),))
        if against.effect == "withhold":
            refused += f": line {against.line} has a note beside its name"
        elif any(entry.grants for entry in self.entries):
            refused += f": line {against.line} forbids it"
        return Decision(False, refused, (self._file,))

    def _unanswered(self, rule: Rule) -> Decision:
        return self._refuse(f"the rule on line {rule.line} {_NO_ANSWER}: {rule.text}")

    def _refuse(self, why: str, unfit_arguments: bool = False) -> Decision:
        reason = f"{self._file} refuses this call to {self._subject}: {why}"
        return Decision(False, reason, self._clauses, unfit_arguments=unfit_arguments)


def _clause(file: str, entry: Entry) -> str:
    return f"{file}#{'' if entry.kind == 'tool' else SECTIONS[entry.kind] + '/'}{entry.name}"


def _charge(entry: Entry, budget: Budget) -> Charge:
    """The charge for one call. It is named after the entry, so all the names that match a pattern share it."""
    account = sha256(json.dumps([entry.kind, entry.name, *budget.account]).encode()).hexdigest()
    return Charge(account, Decimal(1), budget.limit, budget.per, f"{budget.text} ({entry.name}, line {budget.line})")
