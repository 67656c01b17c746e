"""The counts and the headline that the reports for people open with."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from csoai_extras.report.model import Entry, Report
from csoai_extras.report.text import count, utc
from csoai_extras.report.words import DECISION_WORDS, RESULT_WORDS, STATE_WORDS, Tone

_STATE_ORDER = {state: place for place, state in enumerate(STATE_WORDS)}
_CALL_CONCERNS = [
    ("Decision", "Blocked", "blocked"),
    ("Decision", "Rejected", "rejected by a person"),
    ("Decision", "Not enforced", "let through, though the policy would have stopped it"),
    ("Decision", "Unanswered", "put to a person, with no answer"),
    ("Result", "Failed", "allowed, and then failed"),
    ("Result", "No result", "allowed, with no record of the end"),
]


class Concern(NamedTuple):
    """Events or calls that need attention for one reason."""

    word: str
    tone: Tone
    text: str
    facet: str  # The filter that has `word` as a choice.
    entries: list[Entry]


class Overview:
    def __init__(self, report: Report) -> None:
        standing = [entry for entry in report.events if not entry.corrected_by]
        calls = [entry.call for entry in report.calls if entry.call]
        self.title = "Agent activity report" if calls and not report.events else "Evidence report"
        self.states = _counts(STATE_WORDS, (entry.state for entry in standing))
        self.corrected = len(report.events) - len(standing)
        self.decisions = _counts(DECISION_WORDS, (call.decision for call in calls))
        self.results = _counts(RESULT_WORDS, (call.result for call in calls))
        self.extent = _extent(report)
        self.signers = sorted({source.signer for source in report.sources if source.signer})
        self.changes: dict[str, list[Entry]] = {"changed": [], "new": [], "gone": []}
        for entry in by_attention(entry for entry in report.entries() if entry.change):
            self.changes[entry.change].append(entry)

        self.concerns: list[Concern] = []
        for state, text in (("DIVERGENT", "observed differs from declared"), ("UNCHECKABLE", "no check was possible")):
            if entries := [entry for entry in standing if entry.state == state]:
                text = f"{count(len(entries), 'event')} where {text}"
                self.concerns.append(Concern(state, STATE_WORDS[state].tone, text, "State", by_attention(entries)))
        for facet, word, text in _CALL_CONCERNS:
            if entries := [e for e in report.calls[::-1] if e.call and word in (e.call.decision, e.call.result)]:
                tone = (DECISION_WORDS | RESULT_WORDS)[word].tone
                text = f"{count(len(entries), 'call was', 'calls were')} {text}"
                self.concerns.append(Concern(word, tone, text, facet, entries))

        # What to say when there is no finding and no concern. It must not read as a pass.
        unsettled = len(standing) - self.states["CONSISTENT"]
        if not standing and not calls:
            self.calm = "Every signature verified, but there are no events, so this shows nothing about any subject."
        elif not standing:
            self.calm = "Every signature verified, and no call was blocked, failed or left without a result."
        else:
            self.calm = "Every signature verified, and no event is DIVERGENT."
            if unsettled:
                self.calm += f" {count(unsettled, 'event leaves its claim', 'events leave their claims')} unsettled."


def by_attention(entries: Iterable[Entry]) -> list[Entry]:
    """DIVERGENT first and corrected last, and within a state the newest first."""
    return sorted(entries, key=lambda e: (bool(e.corrected_by), _STATE_ORDER[e.state], -(e.time or 0)))


def _extent(report: Report) -> str:
    """Such as "3 events from 2027-01-01 to 2027-01-05", so that old evidence is seen to be old."""
    parts = {"event": report.events, "call": report.calls}
    extent = " and ".join(count(len(entries), noun) for noun, entries in parts.items() if entries)
    if times := [entry.time for entries in parts.values() for entry in entries if entry.time is not None]:
        first, last = (utc(moment).partition("T")[0] for moment in (min(times), max(times)))
        extent += f" dated {first}" if first == last else f" from {first} to {last}"
    return extent


def _counts(words: Mapping[str, object], found: Iterable[str]) -> dict[str, int]:
    counted = Counter(found)
    return {word: counted[word] for word in words}
