"""What a report shows, whatever its format. Every text in this model has been through `visible`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from csoai_extras import fast
from csoai_extras.expectations import what_differs
from csoai_extras.report.text import json_text, visible
from csoai_min import INVALID, VALID, exit_status

LONGEST_SIDE = 10_000  # Characters.

Change = Literal["", "new", "changed", "gone"]
Level = Literal["error", "failure", "open", "fine", "past"]


class Source(NamedTuple):
    """A batch, a signed file or a trail. The fields after `file` are filled only from what verified."""

    path: str
    verification: str
    reason: str
    file: str  # for a tool that points at a file, so not made visible
    signer: str = ""
    as_of: float | None = None
    digest: str = ""  # with its label, such as "Head 58855d…"
    size: str = ""  # such as "3 events"
    notes: tuple[str, ...] = ()  # For a trail: what the audit says besides its findings.


class Call(NamedTuple):
    """One decision of the gate, with how the call ended. What the trail does not say is empty."""

    trail: str
    tool: str
    tool_kind: str  # "tool", "resource" or "prompt"
    conditions: str
    outcome: str  # as signed, such as "granted"
    decision: str  # one of DECISION_WORDS
    result: str  # one of RESULT_WORDS
    status: str  # as signed, such as "returned"
    seconds: float | None
    error: str
    reason: str
    approver: str
    policy_version: str
    policy_signer: str
    environment: str
    capability: str
    agent: str
    subagent: str
    run_id: str
    arguments: str  # as JSON
    arguments_in_words: str  # such as: amount 25, order "A-17"


class Details(NamedTuple):
    """The part of an event that is parsed only while it is rendered, so that a large report stays small in memory."""

    claim: str = ""
    differences: str = ""
    limits: str = ""
    corrects: str = ""
    data: dict[str, Any] = {}  # noqa: RUF012  # The whole event as signed: the one thing that is not yet visible.

    def text(self, *names: str) -> str:
        """The member at this path, made visible. Signed events may hold anything, or nothing, in any member."""
        value: Any = self.data
        for name in names:
            value = value.get(name) if type(value) is dict else None
        return "" if value is None else _as_text(value)

    def side(self, name: str) -> str:
        """`declared` or `observed`, as JSON, cut if it is long."""
        return json_text(self.data[name], LONGEST_SIDE) if name in self.data else ""


@dataclass(slots=True)
class Entry:
    """One row of a report.

    event    an event of a VALID batch
    call     a decision in a trail
    file     something VALID that holds no events
    finding  something that did not verify, or a fault that the audit found in a trail
    gone     an event of the earlier evidence, whose subject and method have no event now
    """

    kind: Literal["event", "call", "file", "finding", "gone"]
    state: str  # For a file or a finding, the verification word.
    source: Source
    reason: str = ""
    fault: str = ""  # For a finding: the verification word, or the audit's word, such as MISSING.
    subject: str = ""
    method: str = ""
    time: float | None = None  # claim.read_at, or else the batch's as_of
    event_id: str = ""
    value: float | None = None
    line: bytes | None = None  # The event's verified bytes.
    call: Call | None = None
    corrected_by: str = ""
    change: Change = ""
    was: str = ""  # The state in the earlier evidence, if it changed.

    @property
    def level(self) -> Level:
        """How a tool that knows no state words should take the row. A state that settles nothing is `open`."""
        if self.kind == "finding":
            return "error"
        if self.corrected_by or self.kind == "gone":
            return "past"
        if self.state == "DIVERGENT":
            return "failure"
        ended_well = not self.call or self.call.result in ("Succeeded", "Not recorded")
        return "fine" if self.state == "CONSISTENT" and ended_well else "open"

    def details(self) -> Details:
        if self.line is None:
            return Details(self.call.reason if self.call else "")
        data = fast.loads(self.line)
        limits = data.get("limits") or []
        return Details(
            _member(data.get("claim"), "text"),
            visible(what_differs(data)) if self.state == "DIVERGENT" else "",
            " ".join(map(_as_text, limits)) if type(limits) is list else _as_text(limits),
            _member(data.get("supersedes"), "event_id"),
            data,
        )

    def sentence(self, details: Details) -> str:
        """The row in one line."""
        if self.kind in ("finding", "file"):
            return f"{self.fault or self.state}: {self.source.path}: {self.reason}"
        parts = [f"{self.state}: {self.subject}."]
        if self.call:
            person = f" Answered by {self.call.approver}." if self.call.approver else ""
            parts.append(f"{self.call.decision}. {self.call.result}.{person}")
        parts.append(details.claim)
        if details.differences:
            parts.append(f"Differences: {details.differences}.")
        if self.reason:
            parts.append(f"Note: {self.reason}.")
        if self.corrected_by:
            parts.append(f"Corrected by {self.corrected_by[:19]}.")
        if self.change:
            parts.append({"new": "New.", "changed": f"It was {self.was}.", "gone": "It is now gone."}[self.change])
        return " ".join(filter(None, parts))


@dataclass
class Report:
    paths: list[str]
    made: float
    sources: list[Source] = field(default_factory=list)
    trails: list[Source] = field(default_factory=list)  # These are among the sources too.
    findings: list[Entry] = field(default_factory=list)
    files: list[Entry] = field(default_factory=list)
    events: list[Entry] = field(default_factory=list)
    calls: list[Entry] = field(default_factory=list)  # In order of time.
    gone: list[Entry] = field(default_factory=list)
    since: list[str] = field(default_factory=list)  # The paths of the earlier evidence.
    notes: list[str] = field(default_factory=list)  # What was not checked, though nothing is known to be wrong.

    def entries(self) -> Iterator[Entry]:
        """Every row, findings first."""
        for part in (self.findings, self.files, self.events, self.calls, self.gone):
            yield from part

    def remarks(self) -> list[str]:
        """The notes, and what the audit says of each trail."""
        return [*self.notes, *(f"{trail.path}: {trail.reason}. {' '.join(trail.notes)}" for trail in self.trails)]

    def findings_worst_first(self) -> list[Entry]:
        return sorted(self.findings, key=lambda finding: finding.state != INVALID)

    @property
    def exit_status(self) -> int:
        return exit_status([finding.state for finding in self.findings] or [VALID])


def _as_text(value: Any) -> str:
    return visible(value) if type(value) is str else json_text(value)


def _member(parent: Any, name: str) -> str:
    value = parent.get(name) if type(parent) is dict else None
    return "" if value is None else _as_text(value)
