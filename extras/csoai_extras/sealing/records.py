"""Turn a decision, or a gap, into a CSOAI event. Both sealers journal its canonical bytes, without its id.

The issuer refuses certain words in `claim` and `limits`, so those hold only the fixed sentences below. Whatever a
model, a policy or a user wrote stands in `subject`, `declared` and `observed`.
"""

import hmac
import json
import os
import time
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import lru_cache
from hashlib import sha256
from operator import attrgetter
from typing import Any, NamedTuple

from csoai_extras.governance import Decision
from csoai_extras.governance.ruling import Outcome, Ruling
from csoai_extras.signing.events import EncodedEvent, encode_event, make_event
from csoai_extras.signing.keys import SigningKey, load_key
from csoai_min import StrPath, canonical_json

from .arguments import Digester, clip, keep, spell
from .gaps import Gap
from .segments import Entry
from .trail import DECISION_METHOD, GAP_METHOD

ARGUMENTS_LABEL = "sealing/arguments/1"
_MAX_NAME = 256
_MAX_SENTENCE = 4096
_MAX_SENTENCES = 256


class _Meaning(NamedTuple):
    allowed: bool
    state: str
    claim: str
    limit: str


_NOT_THE_RESULT = "This records a decision made before the tool could run, and not what the tool then did."
_ONLY_THE_GATE = "Only calls that reached the gate are recorded."
_MEANINGS = {
    "granted": _Meaning(True, "CONSISTENT", "The governance grants this call outright.", _ONLY_THE_GATE),
    "asserted": _Meaning(
        True,
        "PARTIAL",
        "The call was allowed on an assertion that its conditions hold.",
        "The conditions were not checked.",
    ),
    "approved": _Meaning(
        True,
        "PARTIAL",
        "The call was allowed on a human's approval.",
        "The conditions were not checked, and the approver's name was not authenticated.",
    ),
    "exempt": _Meaning(
        True, "UNMEASURED", "The tool is exempt, so its call was allowed.", "No governance was consulted."
    ),
    "denied": _Meaning(False, "DIVERGENT", "The agent tried a call that was denied.", _ONLY_THE_GATE),
    "rejected": _Meaning(
        False,
        "DIVERGENT",
        "The agent tried a call that a human rejected.",
        "The reviewer's name was not authenticated.",
    ),
    "unavailable": _Meaning(
        False,
        "UNCHECKABLE",
        "The call was denied, since the governance was unavailable.",
        "Whether the governance grants the call is not known.",
    ),
}


# What many calls have in common: every field of a Ruling but the ids of its call.
_SHARED = tuple(field.name for field in fields(Ruling) if field.name not in ("tool_call_id", "call_id"))
_shared = attrgetter(*_SHARED)


class Recorder:
    def __init__(self, secret: bytes, agent: str | None, keep_arguments: bool) -> None:
        self._digester = Digester(secret)
        self._agent = _name(agent)
        self._keep_arguments = keep_arguments

    def decision(self, tool_name: str, decision: Decision, arguments: object) -> Entry:
        tool, ruling = clip(tool_name, _MAX_NAME), _as_ruling(decision)
        if ruling.call_id:
            # Keyed too: the gate makes its id from the arguments and a task's name, which tracing may reveal.
            decision_id = self._digester.of_text(f"id {ruling.decision_id}")[:32]
        else:  # Nothing tells a repeat of such a call from a new one, so each counts as new.
            decision_id = os.urandom(16).hex()
        spelt = spell(arguments)
        digest = self._digester.digest(f"{decision_id} {tool}", spelt)
        call_id = _name(ruling.tool_call_id)
        kept = keep(arguments, spelt) if self._keep_arguments else "null"
        now = timestamp(time.time_ns() // 10**6)
        a, b, c, d, e, f = _template(tool, _shared(ruling), self._agent)
        text = f'{a}"{now}"{b}{kept}{c}"{digest}"{d}"{decision_id}"{e}{_quote(call_id) if call_id else "null"}{f}'
        # The name covers the arguments, so a call that is resumed with others is recorded anew.
        return Entry(digest[:32].encode(), text.encode())

    def gap(self, gap: Gap, *, damaged: bool = False) -> Entry:
        cause = "their journal lines were damaged" if damaged else "the journal could not be written"
        event = make_event(
            subject={"kind": "model_run", "locator": "journal:gap"},
            claim={"text": f"Decisions are missing from the trail, since {cause}.", "read_at": timestamp(gap.first)},
            method=_method(GAP_METHOD),
            declared=None,
            observed={"agent": self._agent, "gap_id": gap.id, "lost": gap.lost, "reason": cause}
            | {"first": timestamp(gap.first), "last": None if damaged else timestamp(gap.last)},
            state="UNCHECKABLE",
            limits=["Those decisions stood, so their tools may have run."],
        )
        return Entry(gap.id.encode(), canonical_json(event))


def encoded(body: bytes) -> EncodedEvent:
    """What `encode_event` gives for a journalled event, at a small part of its cost."""
    if not body.isascii() and len(body.decode().splitlines()) > 1:
        return encode_event(json.loads(body))
    event_id = f"sha256:{sha256(body).hexdigest()}"
    state = body[body.rindex(b',"state":"') + 10 :].partition(b'"')[0]  # Only strings and nulls come after it.
    return EncodedEvent(event_id, state.decode(), b'{"event_id":"%b",%b' % (event_id.encode(), body[1:]))


def arguments_match(event: Mapping[str, Any], arguments: object, key: SigningKey | StrPath) -> bool:
    """Whether an event's call had these arguments. It takes the private key that the sealer had."""
    key = key if isinstance(key, SigningKey) else load_key(key)
    observed = event["observed"]
    digester = Digester(key.derive(ARGUMENTS_LABEL))
    digest = digester.digest(f"{observed['decision_id']} {observed['tool']}", spell(arguments))
    return hmac.compare_digest(digest, observed["arguments_digest"])


def timestamp(milliseconds: int) -> str:
    return f"{_second(milliseconds // 1000)}.{milliseconds % 1000:03}Z"


@lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def _as_ruling(decision: Decision) -> Ruling:
    """The gate's ruling as it is. For a decision from other code, a hashable one that claims no more than it did."""
    if isinstance(decision, Ruling):
        if type(decision.governing_clause_refs) is type(decision.required_conditions) is tuple:
            return decision
        ruling = decision
    else:
        ruling = Ruling(decision.allowed, decision.reason)
    clauses, conditions = tuple(decision.governing_clause_refs), tuple(decision.required_conditions)
    return replace(ruling, governing_clause_refs=clauses, required_conditions=conditions)


def _outcome(ruling: Ruling) -> Outcome:
    """A ruling made by hand may have left its outcome at the default."""
    if ruling.outcome == "denied" and ruling.governing_clause_refs == ("unavailable",) and not ruling.allowed:
        return "unavailable"
    if ruling.outcome in _MEANINGS and _MEANINGS[ruling.outcome].allowed == bool(ruling.allowed):
        return ruling.outcome
    return "denied" if not ruling.allowed else "asserted" if ruling.required_conditions else "granted"


_quote = json.encoder.encode_basestring
_SLOT = os.urandom(16).hex()  # No model can guess it.


@lru_cache(maxsize=1024)
def _template(tool: str, shared: tuple[Any, ...], agent: str | None) -> list[str]:
    """An event's canonical text, cut where its time, arguments, their digest, decision id and tool call id go."""
    ruling = Ruling(**dict(zip(_SHARED, shared, strict=True)))
    outcome = _outcome(ruling)
    allowed, state, claim, limit = _MEANINGS[outcome]
    control: dict[str, str | None] | None = None
    if outcome == "granted":
        if ruling.control is None:
            state, limit = "PARTIAL", "The decision came with no negative control."
        else:
            control = {
                "id": f"ungranted:{clip(ruling.control.capability, _MAX_NAME)}",
                "expected": "refused",
                "got": "refused",
            }
            if not ruling.control.refused:  # The format lets a failed control stand only if it states no expectation.
                control |= {"expected": None, "got": "allowed"}
                state, limit = "NOT_DISCRIMINATING", "The same policy also allowed a capability that it does not grant."
    event = make_event(
        subject={"kind": "model_run", "locator": f"tool:{tool}"},
        claim={"text": claim, "read_at": _SLOT},
        method=_method(DECISION_METHOD),
        declared={
            "granted": _granted(ruling, outcome),
            "capability": _name(ruling.capability),
            "conditions": _sentences(ruling.required_conditions),
            "clauses": _sentences(ruling.governing_clause_refs),
            "environment": _name(ruling.environment),
            "version": _name(ruling.version),
            "content_hash": _name(ruling.content_hash),
            "signer": _name(ruling.signer),
        },
        observed={"agent": agent, "tool": tool, "allowed": allowed, "outcome": outcome}
        | {"reason": clip(ruling.reason, _MAX_SENTENCE), "approver": _name(ruling.approver)}
        | dict.fromkeys(("arguments", "arguments_digest", "decision_id", "tool_call_id"), _SLOT),
        state=state,
        negative_control=control,
        limits=[_NOT_THE_RESULT, limit],
    )
    return canonical_json(event).decode().split(f'"{_SLOT}"')


def _granted(ruling: Ruling, outcome: Outcome) -> str | None:
    """How the governance grants the capability. None if the ruling does not show that."""
    if outcome == "granted":
        return "outright"
    if ruling.required_conditions:
        return "on conditions"
    grant_cited = any("#" in str(clause) for clause in ruling.governing_clause_refs)  # Yet denied, for another cause.
    return "no" if outcome == "denied" and ruling.content_hash and not grant_cited else None


def _method(name: str) -> dict[str, str]:
    return {"id": name, "version": "1", "holder": "third_party:csoai-min"}


def _name(value: object) -> str | None:
    return None if value is None or value == "" else clip(value, _MAX_NAME)


def _sentences(values: tuple[str, ...]) -> list[str]:
    more = [f"... and {len(values) - _MAX_SENTENCES} more"] if len(values) > _MAX_SENTENCES else []
    return [clip(value, _MAX_SENTENCE) for value in values[:_MAX_SENTENCES]] + more
