"""Turn the gate's rulings and results into records, and those into events that are ready to be signed."""

import os
import time
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

from csoai_extras.fast import PAIR
from csoai_extras.governance.decision import Decision
from csoai_extras.governance.ruling import CallResult, Ruling
from csoai_extras.signing.events import EncodedEvent, encode_event, escape_line_breaks
from csoai_min import canonical_json

from .arguments import clip, keep, keyed_digest, result_digest, serialise
from .record import GAP_METHOD, MAX_NAME, OUTCOMES, Ending, Record, new_event, timestamp

_MAX_SENTENCE = 4096
_MAX_LISTED = 128
_sorted_json = PAIR.encode


class Recorder:
    def __init__(self, secret: bytes, agent: str | None, keep_arguments: bool) -> None:
        self._secret, self._agent, self._keep_arguments = secret, _name(agent), keep_arguments

    def decision(self, tool_name: str, decision: Decision, args: object) -> EncodedEvent:
        ruling = decision if isinstance(decision, Ruling) else _as_ruling(decision)
        tool, outcome = clip(tool_name, MAX_NAME), _outcome(ruling)
        decision_id = _name(ruling.decision_id) or os.urandom(16).hex()
        state, limit, control = _state(ruling, outcome)
        arguments, recorded = self._in_clear(ruling.recorded_arguments, args)
        record = Record(
            time=timestamp(time.time()),
            state=state,
            tool=tool,
            allowed=bool(ruling.allowed),
            outcome=outcome,
            reason=clip(ruling.reason, _MAX_SENTENCE),
            cause=ruling.cause,
            kind=ruling.kind,
            approver=_name(ruling.approver),
            agent=self._agent,
            run_id=_name(ruling.run_id),
            subagent=_name(ruling.subagent),
            tool_call_id=_name(ruling.tool_call_id),
            # Keyed, since an adapter may make this id from the arguments.
            call_id=keyed_digest(self._secret, "call", ruling.call_id)[:32] if ruling.call_id else None,
            question_id=_name(ruling.question_id),
            decision_id=decision_id,
            arguments=arguments,
            arguments_digest=keyed_digest(self._secret, f"{decision_id} {tool}", serialise(args)),
            recorded=recorded,
            run_tools=_whole_names(ruling.run_tools),
            judged_at=None if ruling.at is None else timestamp(ruling.at),
            fetched_at=None if ruling.fetched_at is None else timestamp(ruling.fetched_at),
            prose_accepted=ruling.prose_accepted,
            granted=_granted(ruling, outcome),
            capability=_name(ruling.capability),
            conditions=_sentences(ruling.required_conditions),
            clauses=_sentences(ruling.governing_clause_refs),
            environment=_name(ruling.environment),
            version=_name(ruling.version),
            content_hash=_name(ruling.content_hash),
            signer=_name(ruling.signer),
            bundle_sha256=bundle_digest(ruling.bundle) if ruling.bundle else None,
        )
        return _encode(record.event(limit, control), arguments)

    def result(self, result: CallResult) -> EncodedEvent:
        decision_id, failed = _name(result.ruling.decision_id) or "", result.status in ("raised", "cancelled")
        ending = Ending(
            time=timestamp(time.time()),
            decision_id=decision_id,
            tool=clip(result.tool, MAX_NAME),
            status=result.status,
            microseconds=round(result.seconds * 1e6),
            error=_name(type(result.value).__name__) if failed and isinstance(result.value, BaseException) else None,
            result_digest=result_digest(self._secret, decision_id, result.value),
            agent=self._agent,
            run_id=_name(result.ruling.run_id),
            subagent=_name(result.ruling.subagent),
        )
        return _encode(ending.event())

    def _in_clear(self, recorded: dict[str, Any] | None, args: object) -> tuple[object, list[str] | None]:
        """The arguments to keep, and the names of those that stand exactly as the rules saw them."""
        if recorded is None:
            return keep(args) if self._keep_arguments else None, None
        kept = keep({**args, **recorded} if self._keep_arguments and isinstance(args, dict) else recorded)
        return kept, sorted(recorded) if isinstance(kept, dict) else None


def gap(lost: int | None, cause: str, first: float, last: float | None = None) -> EncodedEvent:
    """An event that says that records are missing."""
    claim = {"text": f"Records are missing from the trail, since {cause}.", "read_at": timestamp(first)}
    observed = {"lost": lost, "reason": cause, "first": timestamp(first), "last": last and timestamp(last)}
    limits = ["The tools of those records may have run."]
    return encode_event(new_event(GAP_METHOD, "journal:gap", claim, None, observed, "UNCHECKABLE", limits))


def _encode(event: dict[str, Any], arguments: object = None) -> EncodedEvent:
    """`encode_event` without its checks, which every record passes, since a call waits for this.

    Outside the arguments a record has no fractions and only ASCII keys, so sorted JSON is its canonical form. The line
    keeps 1.0 apart from 1, as the rules do.
    """
    is_canonical = arguments is None or _sorted_json(arguments) == canonical_json(arguments)
    event_id = f"sha256:{sha256(_sorted_json(event) if is_canonical else canonical_json(event)).hexdigest()}"
    line = escape_line_breaks(_sorted_json({"event_id": event_id, **event}))
    return EncodedEvent(event_id, event["state"], line)


@lru_cache(maxsize=8)
def bundle_digest(bundle: bytes) -> str:
    return sha256(bundle).hexdigest()


def _as_ruling(decision: Decision) -> Ruling:
    """A decision from the user's own code, as a ruling that claims no more than it did."""
    clauses, conditions = tuple(decision.governing_clause_refs), tuple(decision.required_conditions)
    return Ruling(
        decision.allowed, decision.reason, clauses, conditions, observed=getattr(decision, "observed", False) is True
    )


def _outcome(ruling: Ruling) -> str:
    """A ruling made by hand may have left its outcome at the default."""
    if ruling.outcome == "denied" and ruling.governing_clause_refs == ("unavailable",) and not ruling.allowed:
        return "unavailable"
    if ruling.outcome in OUTCOMES and OUTCOMES[ruling.outcome].allowed == bool(ruling.allowed):
        return ruling.outcome
    if not ruling.allowed:
        return "denied"
    return "observed" if ruling.observed else "asserted" if ruling.required_conditions else "granted"


def _state(ruling: Ruling, outcome: str) -> tuple[str, str, dict[str, str | None] | None]:
    """The event's state word, its limit and its negative control. CONSISTENT needs a control that held."""
    meaning = OUTCOMES[outcome]
    if outcome != "granted":
        return meaning.state, meaning.limit, None
    if ruling.control is None:
        return "PARTIAL", "The decision came with no negative control.", None
    name = f"ungranted:{clip(ruling.control.capability, MAX_NAME)}"
    if ruling.control.refused:
        return meaning.state, meaning.limit, {"id": name, "expected": "refused", "got": "refused"}
    # The format lets a failed control stand only if it states no expectation.
    limit = "The same policy also allowed a capability that it does not grant."
    return "NOT_DISCRIMINATING", limit, {"id": name, "expected": None, "got": "allowed"}


def _granted(ruling: Ruling, outcome: str) -> str | None:
    """How the governance grants the capability. None if the ruling does not show that."""
    if outcome == "granted":
        return "outright"
    if ruling.required_conditions:
        return "on conditions"
    grant_cited = any("#" in str(clause) for clause in ruling.governing_clause_refs)  # Yet denied, for another cause.
    return "no" if outcome == "denied" and ruling.content_hash and not grant_cited else None


def _name(value: object) -> str | None:
    if type(value) is str and len(value) <= MAX_NAME and value.isascii():  # Nearly always.
        return value or None
    return None if value is None else clip(value, MAX_NAME) or None


def _sentences(values: Sequence[str]) -> list[str]:
    more = [f"... and {len(values) - _MAX_LISTED} more"] if len(values) > _MAX_LISTED else []
    return [clip(value, _MAX_SENTENCE) for value in values[:_MAX_LISTED]] + more


def _whole_names(names: Sequence[str] | None) -> list[str] | None:
    """A list that had to be cut would mislead whoever decides the call again, so it is left out."""
    if names is None or len(names) > 8 * _MAX_LISTED or any(clip(name, MAX_NAME) != name for name in names):
        return None
    return [clip(name, MAX_NAME) for name in names]
