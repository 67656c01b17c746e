"""Decide each call of a trail again, by the governance bundles that the trail keeps.

A call is decided again only if its record holds all that the rules read. Nothing is guessed, since a difference is an
accusation. Whether an assertion or a human's answer was right cannot be checked, only that the policy called for one.
"""

from collections import Counter
from fractions import Fraction
from functools import lru_cache
from typing import cast

from csoai_extras.governance.bundle import Governance, GovernanceError, verify_governance
from csoai_extras.governance.decision import Decision, Kind, ProposedAction
from csoai_extras.governance.versions import VersionKey
from csoai_min import INVALID, UNCHECKABLE, Keys, Verification, parse_time

from . import findings
from .arguments import clip
from .calls import temporary_database
from .findings import Audit, count
from .record import MAX_NAME, Record

_MOST_SHOWN = 20  # Findings of one kind.
_SECONDS = {"hour": 3600, "day": 86400}
_CLOCK_SLACK = 60.0  # A budget is charged between judging and recording, and perhaps by another machine's clock.


class _Skip(Exception):
    """Why a call cannot be decided again."""


def decide_again(report: Audit, keys: Keys) -> None:
    replay = _Replay(report, keys)
    report.decided_again = 0
    try:
        for call in report.calls():
            try:
                replay.check(call)
                report.decided_again += 1
            except _Skip as skip:
                report.not_decided_again[str(skip)] += 1
    finally:
        replay.close()


class _Replay:
    def __init__(self, report: Audit, keys: Keys) -> None:
        self._audit, self._keys = report, keys
        self._found: Counter[tuple[findings.Kind, Verification]] = Counter()
        self._said: set[str] = set()
        self._governance = lru_cache(maxsize=16)(self._verify)
        self._highest: dict[object, VersionKey] = {}
        self._first_used: dict[object, dict[VersionKey, tuple[str, str]]] = {}  # Each version's text, and a time.
        self._accounts = temporary_database("""
            CREATE TABLE totals (budget PRIMARY KEY, spent);
            CREATE TABLE charges (budget, lapses, amount);
            CREATE INDEX by_budget ON charges (budget, lapses)""")

    def check(self, call: Record) -> None:
        if call.bundle_sha256 is None:
            if call.outcome in ("unavailable", "exempt"):
                raise _Skip("no governance was consulted")
            if call.allowed:
                self._report("policy", UNCHECKABLE, "the trail allows calls without naming a governance bundle")
            raise _Skip("the trail does not keep their governance")
        governance = self._governance(call.bundle_sha256, call.environment or "", call.prose_accepted is True)
        if governance is None:
            raise _Skip("their governance could not be verified")
        signed = [clip(name, MAX_NAME) for name in (governance.signer, governance.content_hash, governance.version)]
        if [call.signer, call.content_hash, call.version] != signed:
            self._report("differs", INVALID, f"{_which(call)} names other governance than the bundle that it cites")
        self._check_version(call, governance)
        self._check_decision(call, governance)

    def _verify(self, digest: str, environment: str, accept_prose: bool) -> Governance | None:
        if (bundle := self._audit.store.bundle(digest)) is None:
            self._report("policy", UNCHECKABLE, f"no verified batch keeps the governance bundle {digest[:16]}")
            return None
        try:
            return verify_governance(bundle, self._keys, environment, accept_prose)
        except GovernanceError as error:
            message = f"the governance bundle {digest[:16]} is {error.verification} under --policy-did: {error.reason}"
            self._report("policy", error.verification, message)
            return None

    def _check_version(self, call: Record, governance: Governance) -> None:
        """A gate may keep a version until its next refresh. It may not fetch one that has been replaced."""
        line = (call.agent, governance.environment, governance.signer.partition("#")[0])
        used = self._first_used.setdefault(line, {})
        used.setdefault(governance.version_key, (governance.version, call.time))
        if governance.version_key < self._highest.setdefault(line, governance.version_key):
            fetched = call.fetched_at or call.judged_at or call.time
            if newer := [text for key, (text, time) in used.items() if key > governance.version_key and time < fetched]:
                message = f"version {governance.version} was taken up after version {newer[-1]} had been used"
                self._report("rollback", UNCHECKABLE, f"{message}. That is right only if an operator went back to it")
        else:
            self._highest[line] = governance.version_key

    def _check_decision(self, call: Record, governance: Governance) -> None:
        policy, name, kind = governance.policy, call.capability or "", cast(Kind, call.kind)
        if kind not in ("tool", "resource", "prompt") or any(
            len(n) > MAX_NAME or "\\ud" in n for n in (name, call.tool)
        ):
            raise _Skip("their names were not recorded whole")
        enforced = not (call.outcome == "observed" and policy.observe)
        if call.allowed and enforced and call.outcome == "observed":
            return self._differs(call, "the policy's mode is not observe")
        if call.allowed and enforced and any(policy.denies(n, kind) for n in (name, call.tool)):
            return self._differs(call, "the policy denies that name")
        if call.outcome == "exempt":
            raise _Skip("they were exempt")
        if not (call.allowed and enforced) and call.cause not in (None, "policy", "budget", "no_approver", "asserter"):
            raise _Skip("something other than the policy's rules refused them")
        at = _seconds(call.judged_at or call.time)
        if policy.expired(at) != policy.expired(at + 0.001):
            raise _Skip("they were judged just as the policy expired")
        if not (policy.problem or policy.expired(at) or policy.denies(name, kind)):
            whole = isinstance(call.arguments, dict) and call.recorded is not None
            if not policy.follows_from_record(name, kind) or (policy.arguments_read(name, kind) and not whole):
                raise _Skip("their rules read arguments that were not recorded")
            if policy.reads_run_tools(name, kind) and call.run_tools is None:
                raise _Skip("their rules read a run.tools that was not recorded")
        kept = call.arguments if isinstance(call.arguments, dict) else {}
        arguments = {argument: value for argument, value in kept.items() if argument in (call.recorded or ())}
        tools, asserted = frozenset(map(str, call.run_tools or ())), call.outcome == "asserted" or None
        decision = policy.decide(ProposedAction(name, asserted, None, arguments, tools, kind, at))
        if not _agrees(call, decision):
            return self._differs(call, f"the policy says: {decision.reason}")
        if call.allowed and enforced and not (call.ending and call.ending.status == "not_run"):
            self._charge(call, decision, governance, at)
        return None

    def _charge(self, call: Record, decision: Decision, governance: Governance, at: float) -> None:
        """Add up the calls under each limit. The gate charged at least these, so an excess is certain."""
        execute, budgets = self._accounts.execute, {}
        for charge in decision.charges:  # Two rules may state one budget, and it is charged once.
            run = call.run_id if charge.per == "run" else "all runs"
            if run and len(run) <= MAX_NAME:
                account = (call.agent, governance.environment, governance.signer)
                budgets[repr((account, charge.budget, charge.per, charge.limit, run))] = charge
        for key, charge in budgets.items():
            [stored] = execute("SELECT spent FROM totals WHERE budget = ?", (key,)).fetchone() or [0]
            spent = Fraction(stored) + Fraction(charge.amount)
            if charge.per != "run":
                now, lapses = _seconds(call.time), at + _SECONDS[charge.per] - _CLOCK_SLACK
                lapsed = execute("SELECT amount FROM charges WHERE budget = ? AND lapses <= ?", (key, now))
                spent -= sum(Fraction(amount) for [amount] in lapsed)
                execute("DELETE FROM charges WHERE budget = ? AND lapses <= ?", (key, now))
                execute("INSERT INTO charges VALUES (?, ?, ?)", (key, lapses, str(charge.amount)))
            execute("INSERT OR REPLACE INTO totals VALUES (?, ?)", (key, str(spent)))
            if spent > Fraction(charge.limit):
                self._report("overspent", INVALID, f"{_which(call)} was allowed past its budget: {charge.rule}")

    def _differs(self, call: Record, why: str) -> None:
        self._report("differs", INVALID, f"{_which(call)} is recorded as {call.outcome}, but {why}")

    def _report(self, kind: findings.Kind, verification: Verification, message: str) -> None:
        if message not in self._said:
            self._found[kind, verification] += 1
            if self._found[kind, verification] <= _MOST_SHOWN:
                self._said.add(message)
                self._audit.report(kind, verification, message)

    def close(self) -> None:
        self._accounts.close()
        for (kind, verification), number in self._found.items():
            if number > _MOST_SHOWN:
                self._audit.report(kind, verification, f"and {count(number - _MOST_SHOWN, 'more case')} like these")


def _agrees(call: Record, decision: Decision) -> bool:
    conditional = not decision.allowed and (decision.needs_approval or bool(decision.required_conditions))
    if call.outcome in ("granted", "asserted"):
        return decision.allowed and not decision.observed
    if call.outcome in ("approved", "asked"):
        return conditional
    if call.cause == "budget":  # Other processes may have spent it, so the trail need not show that it was used up.
        return bool(decision.charges)
    return decision.observed if call.outcome == "observed" else not decision.allowed


def _seconds(time: str) -> float:
    if (seconds := parse_time(time)) is None:
        raise _Skip("their time cannot be read")
    return seconds


def _which(call: Record) -> str:
    return f"the call of {call.tool[:80]!r} at {call.time[:40]} (event {call.event_id[:19]})"
