"""Compare a report with one of earlier evidence, by subject and method."""

import math
from dataclasses import replace

from csoai_extras.report.model import Entry, Report


def mark_changes(report: Report, earlier: Report) -> None:
    """Mark what is new or has changed state, and add what is gone."""
    before, now = _latest(earlier), _latest(report)
    for key, entries in now.items():
        if key not in before:
            for entry in entries:
                entry.change = "new"
        elif (was := _states(before[key])) != (states := _states(entries)):
            # Where several events share the latest date, mark those whose word is new. If none is, a word was lost.
            for entry in entries:
                if entry.state not in was or states < was:
                    entry.change, entry.was = "changed", " and ".join(sorted(was))
    gone = (entry for key, entries in before.items() if key not in now for entry in entries)
    report.gone = [replace(entry, kind="gone", change="gone") for entry in gone]
    report.since = earlier.paths
    for finding in earlier.findings:
        reason = f"{finding.reason}. This is in the earlier evidence, so the comparison is incomplete"
        report.findings.append(replace(finding, reason=reason))


def _latest(report: Report) -> dict[tuple[str, str], list[Entry]]:
    """For each subject and method, its latest events that have not been corrected."""
    latest: dict[tuple[str, str], list[Entry]] = {}
    for entry in (*report.events, *report.calls):
        if not entry.corrected_by:
            held = latest.setdefault((entry.subject, entry.method), [])
            if held and _when(entry) > _when(held[0]):
                held.clear()
            if not held or _when(entry) == _when(held[0]):
                held.append(entry)
    return latest


def _when(entry: Entry) -> float:
    return -math.inf if entry.time is None else entry.time


def _states(entries: list[Entry]) -> set[str]:
    return {entry.state for entry in entries}
