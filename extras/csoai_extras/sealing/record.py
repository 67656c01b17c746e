"""The record of one ruling and of one result: what a sealer signs, and what `audit` reads back.

Each field is a member of the event's `observed` or `declared`, under the same name. The issuer refuses certain words
in `claim` and `limits`, so those hold only the fixed sentences below.
"""

import time
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from csoai_min import EVENT_SCHEMA

DECISION_METHOD = "csoai-min.gate"
RESULT_METHOD = "csoai-min.result"
GAP_METHOD = "csoai-min.gap"
MAX_NAME = 256  # A longer name is cut.


class Meaning(NamedTuple):
    """What an outcome means: for the tool, in the event, and in plain words."""

    allowed: bool
    state: str
    words: str
    claim: str
    limit: str = "Only calls that reached the gate are recorded."


_UNNAMED = "The name that the human gave was not authenticated."
OUTCOMES = {
    "granted": Meaning(True, "CONSISTENT", "allowed", "The governance grants this call, and the call met every rule."),
    "asserted": Meaning(
        True,
        "PARTIAL",
        "allowed on an assertion",
        "The call was allowed on an assertion that its conditions hold.",
        "The conditions were not checked.",
    ),
    "approved": Meaning(True, "PARTIAL", "approved", "The call was allowed on a human's approval.", _UNNAMED),
    "exempt": Meaning(
        True, "UNMEASURED", "allowed as exempt", "The tool is exempt, so its call was allowed.", "No rule was applied."
    ),
    "observed": Meaning(
        True, "DIVERGENT", "allowed against the policy", "The call ran only because the policy's mode is observe."
    ),
    "asked": Meaning(False, "PARTIAL", "put to a human", "The call was put to a human.", "An answer is a later event."),
    "denied": Meaning(False, "DIVERGENT", "blocked", "The agent tried a call that was denied."),
    "rejected": Meaning(False, "DIVERGENT", "rejected", "The agent tried a call that a human rejected.", _UNNAMED),
    "unavailable": Meaning(
        False,
        "UNCHECKABLE",
        "blocked, as it could not be judged",
        "The call was denied, since the governance or the gate's state was unavailable.",
        "Whether the governance grants the call is not known.",
    ),
}
STATUSES = {
    "returned": "finished",
    "raised": "failed",
    "cancelled": "cancelled",
    "paused": "paused for a human",
    "not_run": "did not start",
}


class Ending(NamedTuple):
    """How an allowed call ended. `status` is a key of STATUSES, and `error` is the class of what the tool raised."""

    time: str
    decision_id: str
    tool: str
    status: str
    microseconds: int
    error: str | None
    result_digest: str
    agent: str | None
    run_id: str | None
    subagent: str | None

    @property
    def seconds(self) -> float:
        return self.microseconds / 1e6

    def event(self) -> dict[str, Any]:
        observed = self._asdict()
        limits = ["A result is not compared with anything that was declared."]
        claim = {"text": "An allowed call ended.", "read_at": observed.pop("time")}
        return new_event(RESULT_METHOD, f"tool:{self.tool}", claim, None, observed, "UNMEASURED", limits)


class Record(NamedTuple):
    """One ruling of the gate. A field that the trail does not have, as in one from release 0.1, is None."""

    time: str
    """ISO 8601 in UTC, to the millisecond, so that times sort as text."""
    state: str
    # The event's `observed`
    tool: str
    allowed: bool
    outcome: str
    """A key of OUTCOMES."""
    reason: str
    cause: str | None
    kind: str | None
    approver: str | None
    agent: str | None
    run_id: str | None
    subagent: str | None
    tool_call_id: str | None
    call_id: str | None
    """The same for every ruling on one call, such as its retries."""
    question_id: str | None
    decision_id: str
    arguments: Any
    """Those that are kept in clear: a dict, or text if JSON cannot hold them exactly."""
    arguments_digest: str
    recorded: list[str] | None
    """The names of those `arguments` that the policy's `record` lists, if they stand exactly as its rules saw them."""
    run_tools: list[str] | None
    judged_at: str | None
    fetched_at: str | None
    """When the gate last asked its source for the governance."""
    prose_accepted: bool | None
    # The event's `declared`
    granted: str | None
    capability: str | None
    conditions: list[str]
    clauses: list[str]
    environment: str | None
    version: str | None
    content_hash: str | None
    signer: str | None
    bundle_sha256: str | None
    # What `audit` adds
    event_id: str = ""
    batch: str = ""
    """The batch's folder."""
    signed_by: str = ""
    """The key that signed the batch."""
    ending: Ending | None = None
    answered: bool = False
    """For a question: whether a later ruling answers it."""

    @property
    def words(self) -> str:
        """The outcome in plain words, such as "blocked" or "approved by Ana"."""
        words = OUTCOMES[self.outcome].words if self.outcome in OUTCOMES else self.outcome
        if self.outcome == "asked" and not self.answered:
            return f"{words}, not answered"
        return f"{words} by {self.approver}" if self.approver and self.outcome in ("approved", "rejected") else words

    @property
    def lacks_result(self) -> bool:
        """Whether the call was allowed and its result is not recorded. Release 0.1 had no `kind`, and no results."""
        return self.allowed and self.ending is None and self.kind is not None

    @property
    def result_words(self) -> str:
        """The result in plain words, such as "finished" or "failed". Empty if none is due."""
        if self.ending:
            return STATUSES.get(self.ending.status, self.ending.status)
        return "no result recorded" if self.lacks_result else ""

    @property
    def observed(self) -> dict[str, Any]:
        return dict(zip(_OBSERVED, _observed(self), strict=True))

    @property
    def declared(self) -> dict[str, Any]:
        return dict(zip(_DECLARED, _declared(self), strict=True))

    def event(self, limit: str, control: dict[str, str | None] | None) -> dict[str, Any]:
        claim = {"text": OUTCOMES[self.outcome].claim, "read_at": self.time}
        limits = ["This records a decision made before the tool could run.", limit]
        subject = f"tool:{self.tool}"
        return new_event(DECISION_METHOD, subject, claim, self.declared, self.observed, self.state, limits, control)


_OBSERVED = Record._fields[Record._fields.index("tool") : Record._fields.index("granted")]
_DECLARED = Record._fields[Record._fields.index("granted") : Record._fields.index("event_id")]
_observed, _declared = attrgetter(*_OBSERVED), attrgetter(*_DECLARED)


def timestamp(seconds: float) -> str:
    return f"{_whole_seconds(int(seconds))}.{int(seconds % 1 * 1000):03}Z"


@lru_cache(maxsize=8)
def _whole_seconds(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def new_event(
    method: str,
    subject: str,
    claim: dict[str, str],
    declared: dict[str, Any] | None,
    observed: dict[str, Any],
    state: str,
    limits: list[str],
    control: dict[str, str | None] | None = None,
) -> dict[str, Any]:
    return {
        "schema": EVENT_SCHEMA,
        "subject": {"kind": "model_run", "locator": subject},
        "claim": claim,
        "method": {"id": method, "version": "2", "holder": "third_party:csoai-min"},
        "declared": declared,
        "observed": observed,
        "state": state,
        "value": None,
        "negative_control": control or {"id": None, "expected": None, "got": "NOT_RUN"},
        "limits": limits,
        "supersedes": None,
    }


def read_record(event: dict[str, Any], state: str, event_id: str = "", batch: str = "", key: str = "") -> Record | None:
    """The ruling in an event, or None if a member is missing, has the wrong type or contradicts the outcome."""
    try:
        read_at = event["claim"]["read_at"]
        observed, declared = map(event["observed"].get, _OBSERVED), map(event["declared"].get, _DECLARED)
        record = Record._make((read_at, state, *observed, *declared, event_id, batch, key, None, False))
    except (KeyError, TypeError, AttributeError):
        return None
    if not _types_fit(Record, tuple(map(type, record))):
        return None
    return None if record.outcome in OUTCOMES and OUTCOMES[record.outcome].allowed != record.allowed else record


def read_ending(event: dict[str, Any]) -> Ending | None:
    """The result in an event, or None if a member is missing or has the wrong type."""
    try:
        ending = Ending._make(map({**event["observed"], "time": event["claim"]["read_at"]}.get, Ending._fields))
    except (KeyError, TypeError):
        return None
    return ending if _types_fit(Ending, tuple(map(type, ending))) and abs(ending.microseconds) < 2**63 else None


@lru_cache(maxsize=1024)
def _types_fit(form: type, types: tuple[type, ...]) -> bool:
    for hint, found in zip(get_type_hints(form).values(), types, strict=True):
        choices = get_args(hint) if type(None) in get_args(hint) else (hint,)
        if hint is not Any and found not in [get_origin(choice) or choice for choice in choices]:
            return False
    return True
