"""What the HTML report shows of one event or call: a line in the list, and the details under it."""

from typing import NamedTuple

from csoai_extras.report.model import Call, Entry
from csoai_extras.report.sides import Pair, side_by_side
from csoai_extras.report.text import count, cut, utc
from csoai_extras.report.words import CORRECTED, DECISION_WORDS, RESULT_WORDS, STATE_WORDS


class Card(NamedTuple):
    time: float | None
    facets: list[tuple[str, str]]  # (a filter's name, the choice that this card matches)
    labels: list[tuple[str, str]]  # (tone, word)
    title: str
    lines: list[str]
    sides: list[Pair]
    facts: list[tuple[str, str]]


def card_of(entry: Entry, room: int) -> Card:
    """`room` is about the most characters that any one part of the card may take."""
    card = _call_card(entry, entry.call) if entry.call else _event_card(entry, room)
    if entry.change:
        card.facets.append(("Change", entry.change.capitalize()))
        card.labels.append(("plain", entry.change.capitalize()))
        card.facts.insert(0, ("Earlier state", entry.was))
    card.facts.extend([("Signed by", entry.source.signer), ("Batch", entry.source.path), ("Event id", entry.event_id)])
    return card._replace(
        facets=[(name, cut(choice, 200)) for name, choice in card.facets if choice],
        title=cut(card.title, room),
        lines=[cut(line, room) for line in card.lines if line],
        facts=[(name, cut(value, room)) for name, value in card.facts if value],
    )


def _event_card(entry: Entry, room: int) -> Card:
    details = entry.details()
    sides, left_out = side_by_side(details.data.get("declared"), details.data.get("observed"), room)
    if entry.state != "DIVERGENT":  # Values may be unequal within a tolerance, or unmeasured. The signer's word holds.
        sides = [pair._replace(differs=False) if pair.differs else pair for pair in sides]
    labels: list[tuple[str, str]] = [(STATE_WORDS[entry.state].tone, entry.state)]
    if entry.corrected_by:
        labels = [(CORRECTED.tone, "Corrected"), (CORRECTED.tone, entry.state)]
    elif details.corrects:
        labels.append(("plain", "Correction"))
    version, control = details.text("method", "version"), details.text("negative_control", "got")
    if control not in ("", "NOT_RUN"):
        name, expected = (details.text("negative_control", member) or "nothing" for member in ("id", "expected"))
        control = f"{name}: expected {expected}, got {control}"
    facts = [
        ("Not shown", f"{count(left_out, 'more item')} of declared and observed" if left_out else ""),
        ("Note", entry.reason),
        ("Corrected by", entry.corrected_by),
        ("Corrects", details.corrects),
        ("Measured value", "" if entry.value is None else str(entry.value)),
        ("Limits", details.limits),
        ("Method", f"{entry.method}, version {version}" if version else entry.method),
        ("Negative control", "Not run" if control == "NOT_RUN" else control),
        ("Source", details.text("claim", "source_url")),
        ("Read at", details.text("claim", "read_at") or "Not given; the date above is the batch's"),
        ("Batch date", "" if entry.source.as_of is None else utc(entry.source.as_of)),
    ]
    lines = [details.differences, details.claim]
    state = "Corrected" if entry.corrected_by else entry.state
    facets = [("State", state), ("Method", entry.method), ("Signer", entry.source.signer), ("Batch", entry.source.path)]
    return Card(entry.time, facets, labels, entry.subject or "(no subject)", lines, sides, facts)


def _call_card(entry: Entry, call: Call) -> Card:
    labels: list[tuple[str, str]] = [(DECISION_WORDS[call.decision].tone, call.decision)]
    facets = [("Tool", call.tool), ("Decision", call.decision), ("Result", call.result), ("Approver", call.approver)]
    facets += [("Policy version", call.policy_version), ("Agent", call.agent), ("Trail", call.trail)]
    if call.result != "Did not run" or call.status:
        labels.append((RESULT_WORDS[call.result].tone, call.result))
    if call.result != "Did not run":
        facets.append(("Result", "Ran, or may have run"))
    notes = [
        call.approver and f"{'Rejected' if call.decision == 'Rejected' else 'Approved'} by {call.approver}",
        call.outcome in ("approved", "rejected") and not call.approver and "The person gave no name",
        call.outcome not in ("granted", "approved", "rejected", "exempt") and call.reason,
        call.error and f"Failed with {call.error}",
        call.policy_version and f"Policy version {call.policy_version}",
        call.agent and f"Agent {call.agent}",
    ]
    facts = [
        ("Reason", call.reason),
        ("Kind", "" if call.tool_kind == "tool" else call.tool_kind),
        ("Conditions", call.conditions),
        ("Recorded arguments", call.arguments),
        ("Took", "" if call.seconds is None else _duration(call.seconds)),
        ("Judged as", call.capability if call.capability != call.tool else ""),
        ("Policy signed by", call.policy_signer),
        ("Environment", call.environment),
        ("Subagent", call.subagent),
        ("Run", call.run_id),
        ("Signed words", f"{entry.state}, {call.outcome}" + (f", {call.status}" if call.status else "")),
    ]
    lines = [cut(call.arguments_in_words, 200), " · ".join(note for note in notes if note)]
    return Card(entry.time, facets, labels, call.tool, lines, [], facts)


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:,.1f} ms" if seconds < 1 else f"{seconds:,.1f} s"
