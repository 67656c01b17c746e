"""JUnit XML, for the test view of a CI system. Only CONSISTENT passes: a state that settles nothing is skipped."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from csoai_extras.report.model import Entry, Report
from csoai_extras.report.templating import render_template
from csoai_extras.report.text import cut, utc

_ELEMENTS = {"error": "error", "failure": "failure", "open": "skipped", "past": "skipped", "fine": ""}
_LONGEST = 30_000


class Case(NamedTuple):
    group: str
    name: str
    element: str
    word: str
    message: str
    text: str


def render(report: Report) -> Iterator[bytes]:
    levels = Counter(entry.level for entry in report.entries())
    return render_template("junit.xml", report=report, levels=levels, cases=_cases(report))


def _cases(report: Report) -> Iterator[Case]:
    """CI systems follow a test by its name, and some hide all but one of a name. So names are stable, and unique."""
    seen: Counter[tuple[str, str]] = Counter()
    # Rows of the past come last, so that a correction takes the name of the event that it corrects.
    for entry in sorted(report.entries(), key=lambda entry: entry.level == "past"):
        group, name = cut(entry.method or "verification", 200), cut(entry.subject or entry.source.path, 500)
        seen[group, name] += 1
        if (number := seen[group, name]) > 1:
            name += f" ({entry.event_id[:19]}, no. {number})" if entry.event_id else f" (no. {number})"
        yield _case(entry, group, name)


def _case(entry: Entry, group: str, name: str) -> Case:
    details = entry.details()
    message = cut(entry.sentence(details), 4000)
    facts = {
        "Declared": details.side("declared"),
        "Observed": details.side("observed"),
        "Limits": details.limits,
        "Date": "" if entry.time is None else utc(entry.time),
        "Signed by": entry.source.signer,
        "Batch": entry.source.path if entry.event_id else "",
        "Event id": entry.event_id,
        "Corrects": details.corrects,
    }
    text = "\n".join([message, *(f"{label}: {cut(value, _LONGEST)}" for label, value in facts.items() if value)])
    # Jenkins and GitLab take [[ATTACHMENT|path]] in a test's output as a file to publish.
    text = text.replace("[[ATTACHMENT|", "[[ATTACHMENT\\u007c")
    return Case(group, name, _ELEMENTS[entry.level], entry.fault or entry.state, message, text)
