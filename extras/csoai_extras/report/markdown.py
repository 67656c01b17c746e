"""Markdown, for a pull request or a job summary.

Text from evidence stands only in code spans. There it cannot format, link, mention a person or close an issue.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from csoai_extras.report.model import Entry, Report
from csoai_extras.report.overview import Overview, by_attention
from csoai_extras.report.text import count, cut, utc
from csoai_extras.report.words import DECISION_WORDS, RESULT_WORDS, STATE_WORDS, Word

# Characters for the lists of each section. Together they stay under the 65,536 of a comment on GitHub.
_FINDINGS_ROOM, _CONCERNS_ROOM, _CHANGES_ROOM, _OTHERS_ROOM = 10_000, 20_000, 12_000, 6_000
_FILES_ROOM = 2_000
_MOST_ITEMS = 25


def render(report: Report) -> Iterator[bytes]:
    yield "\n\n".join(_blocks(report, Overview(report))).encode() + b"\n"


def _blocks(report: Report, overview: Overview) -> Iterator[str]:
    yield f"## {overview.title}"
    checked = Counter(source.verification for source in report.sources)
    tally = ", ".join(f"{number:,} {word}" for word, number in checked.items())
    yield f"Source: {_code(', '.join(report.paths))}. Checked on {utc(report.made)}: {tally}."
    if overview.extent:
        yield f"{overview.extent}, signed by {_code(', '.join(overview.signers), 400)}."
    yield "### Needs attention" if report.findings or overview.concerns else overview.calm
    if report.findings:
        yield _list(report.findings_worst_first(), _finding, _FINDINGS_ROOM)
    for concern in overview.concerns:
        yield f"{concern.text}:"
        yield _list(concern.entries, _item, _CONCERNS_ROOM // len(overview.concerns))
    yield from (f"Note: {_code(note, 600)}" for note in report.remarks()[:5])

    if report.events:
        yield "### Events by state"
        yield _table("State", overview.states, STATE_WORDS)
        if overview.corrected:
            yield f"Not counted: {count(overview.corrected, 'event')} that a later one corrects."
    if report.calls:
        yield "### Calls by outcome"
        yield _table("Decision", overview.decisions, DECISION_WORDS)
        yield _table("Result", overview.results, RESULT_WORDS)
    if report.findings and (report.events or report.calls):
        yield "These counts leave out whatever did not verify or is missing."

    if report.since:
        yield f"### Changes since {_code(', '.join(report.since))}"
        yield ", ".join(f"{len(entries):,} {change}" for change, entries in overview.changes.items()) + "."
        if report.gone and report.findings:
            yield "What is gone may be in what did not verify."
        yield from (_list(entries, _change, _CHANGES_ROOM // 3) for entries in overview.changes.values() if entries)

    shown = {concern.word for concern in overview.concerns}
    if others := by_attention(entry for entry in report.events if entry.corrected_by or entry.state not in shown):
        yield "### Other events" if shown else "### Events"
        yield _list(others, _item, _OTHERS_ROOM)
    if calls := [e for e in report.calls if e.call and not {e.call.decision, e.call.result} & shown]:
        yield "### Other calls, the latest first" if shown else "### Calls, the latest first"
        yield _list(calls[::-1], _item, _OTHERS_ROOM)
    if report.files:
        yield "### Verified, with no events"
        yield _list(report.files, lambda entry: f"- **VALID** {_code(entry.source.path)}", _FILES_ROOM)
    yield "A signature shows who made a claim, and not that it is true."


def _list(entries: Sequence[Entry], item: Callable[[Entry], str], room: int) -> str:
    items: list[str] = []
    for entry in entries[:_MOST_ITEMS]:
        text = item(entry)
        if (room := room - len(text)) < 0:
            break
        items.append(text)
    if more := len(entries) - len(items):
        items.append(f"- and {more:,} more, which the HTML and CSV reports list")
    return "\n".join(items)


def _table(heading: str, counts: Mapping[str, int], meanings: Mapping[str, Word]) -> str:
    rows = (f"| {word} | {number:,} | {meanings[word].meaning} |" for word, number in counts.items() if number)
    return "\n".join([f"| {heading} | Count | Meaning |", "|---|--:|---|", *rows])


def _finding(entry: Entry) -> str:
    return f"- **{entry.fault}** {_code(entry.source.path)}: {_code(entry.reason, 400)}"


def _item(entry: Entry) -> str:
    when = "no date" if entry.time is None else utc(entry.time)
    if call := entry.call:
        facts = {"with": call.arguments_in_words, "by": call.approver, "policy version": call.policy_version}
        facts |= {
            "error": call.error,
            "reason": call.reason if entry.level == "failure" or call.result == "Did not run" else "",
        }
        notes = "".join(f", {name} {_code(text)}" for name, text in facts.items() if text)
        return f"- **{call.decision}** {_code(call.tool)} at {when}{notes}. {call.result}."
    details = entry.details()
    facts = {
        "Claim": "" if entry.level == "fine" else details.claim,
        "Differs": details.differences,
        "Note": entry.reason,
    }
    if entry.level == "failure" and not details.differences:
        facts |= {"Declared": details.side("declared"), "Observed": details.side("observed")}
    facts |= {"Corrects": details.corrects[:19], "Corrected by": entry.corrected_by[:19]}
    word = f"~~{entry.state}~~" if entry.corrected_by else f"**{entry.state}**"
    head = f"- {word} {_code(entry.subject)} ({_code(entry.method)}, {when}, {_code(entry.event_id[:19])})"
    return "\n".join([head, *(f"  - {name}: {_code(text)}" for name, text in facts.items() if text)])


def _change(entry: Entry) -> str:
    what = {"changed": f"{entry.was} to **{entry.state}**", "new": f"**{entry.state}**", "gone": f"was {entry.state}"}
    return f"- {entry.change.capitalize()}, {what[entry.change]}: {_code(entry.subject)} ({_code(entry.method)})"


def _code(text: str, limit: int = 200) -> str:
    """A code span. Backticks are written as escapes, so the text cannot end it. No span stands in a table."""
    return "`" + re.sub("`", r"\\u0060", cut(text, limit) or " ") + "`"
