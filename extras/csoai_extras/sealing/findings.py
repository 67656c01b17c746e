"""What an audit gives: its findings, its counts and the trail's calls."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

import csoai_min
from csoai_min import INVALID, VALID, Verification

from .calls import Calls
from .record import Record

Kind = Literal[
    "unverified", "missing", "repeated", "foreign", "unsealed", "gap", "policy", "differs", "overspent", "rollback"
]


class Finding(NamedTuple):
    """Something wrong with a trail. It is INVALID only if signed bytes, or the head that was given, prove it."""

    kind: Kind
    verification: Verification
    message: str

    @property
    def label(self) -> str:
        return self.verification if self.kind == "unverified" else self.kind.upper()


class PolicyUsed(NamedTuple):
    """Governance that a trail's decisions name."""

    signer: str
    environment: str | None
    version: str | None


class Audit:
    """The verdict on a trail. It is truthy only when there is no finding."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.findings: list[Finding] = []
        self.batches = 0
        self.states: Counter[str] = Counter()  # Of the decisions in those batches.
        self.signers: list[str] = []
        self.head: str | None = None  # The digest of the last verified batch.
        self.given_head: int | None = None  # The number of the batch that has the digest that was given.
        self.pending = 0  # Records that a running agent has journalled, and that are not yet due to be signed.
        self.without_result = 0  # Allowed calls.
        self.without_answer = 0  # Questions to a human.
        self.policies: list[PolicyUsed] = []
        self.decided_again: int | None = None  # None unless `policy_keys` was given.
        self.not_decided_again: Counter[str] = Counter()  # By the reason, in words.
        self.store = Calls()

    def __bool__(self) -> bool:
        return not self.findings

    def __repr__(self) -> str:
        return f"<Audit of {count(self.batches, 'batch')}: {self.findings or 'intact'}>"

    @property
    def exit_status(self) -> int:
        return csoai_min.exit_status([finding.verification for finding in self.findings] or [VALID])

    @property
    def verdict(self) -> str:
        """The audit in one sentence."""
        broken = {finding.kind for finding in self.findings if finding.verification == INVALID}
        if broken - {"differs", "overspent"}:
            return "The trail is broken. Do not rely on it as a whole."
        if broken:
            return "The trail shows calls that the signed policy decides otherwise."
        return "The trail is incomplete, or could not all be checked." if self.findings else "The trail is intact."

    def notes(self) -> Iterator[str]:
        """What a reader should know besides the findings, in plain words."""
        if self.without_result:
            yield f"{count(self.without_result, 'allowed call')} with no result recorded"
        if self.without_answer:
            yield f"{count(self.without_answer, 'question')} with no answer recorded"
        if self.pending:
            yield f"an agent is running, and has journalled {count(self.pending, 'record')} not yet due to be signed"
        for signer, environment in dict.fromkeys((used.signer, used.environment) for used in self.policies):
            yield f"governance for environment {environment}, said to be signed by {signer}"
        if self.decided_again is not None:
            yield f"{self.decided_again:,} of {count(self.states.total(), 'decision')} decided again by the policy"
            for reason, number in self.not_decided_again.most_common():
                yield f"{number:,} not decided again, since {reason}"
        elif self.policies:
            yield "the policy was not checked: --policy-did verifies it, and decides each call again"

    def calls(self) -> Iterator[Record]:
        """Every ruling in the trail's verified batches, in order of time, each with its result."""
        return iter(self.store)

    def report(self, kind: Kind, verification: Verification, message: str) -> None:
        self.findings.append(Finding(kind, verification, message))


def count(number: object, noun: str) -> str:
    plural = "" if number == 1 else "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{plural}" if isinstance(number, int) else f"some {noun}{plural}"
