"""Fill a report from evidence and trails. The core and the audit decide every word; this only arranges them."""

import argparse
import os
import time

from csoai_extras.commands import verify_arguments
from csoai_extras.expectations.corrections import Corrections
from csoai_extras.report.model import Entry, Report, Source
from csoai_extras.report.text import count, moment_of, visible
from csoai_extras.report.trails import add_trail
from csoai_extras.sealing import audit, find_trails
from csoai_extras.sealing.record import DECISION_METHOD
from csoai_min import VALID, InputError, Result, find_evidence, load_keys


def read_report(
    paths: list[str], did: list[str], workers: int = 1, head: str | None = None, policy_did: list[str] | None = None
) -> Report:
    """Verify what is at these paths, and audit the trails among it. `head` and `policy_did` are as for `audit`."""
    report = Report([visible(path) for path in paths], time.time())
    keys, policy_keys = load_keys(*did), load_keys(*policy_did) if policy_did else None
    trails = {os.path.realpath(trail): trail for path in paths for trail in find_trails(path)}
    if head is not None and len(trails) != 1:
        raise InputError(f"--head belongs to one trail, and the paths hold {count(len(trails), 'trail')}")
    if policy_keys and not trails:
        raise InputError("--policy-did belongs to a trail, and the paths hold none")
    for trail in trails.values():
        add_trail(report, audit(trail, keys, head, policy_keys=policy_keys, workers=workers), head is not None)

    def audited(path: str) -> bool:
        real = os.path.realpath(path)
        return os.path.isdir(real) and (real in trails or os.path.dirname(real) in trails)

    if not trails or not all(audited(target.path) for target in find_evidence(paths)):
        results, unsigned = verify_arguments(argparse.Namespace(paths=paths, did=did, workers=workers), True)
        _add_results(report, [result for result in results if not (trails and audited(result.bundle))])
        report.notes += [visible(unsigned)] if unsigned else []
    report.calls.sort(key=lambda entry: entry.time or 0)
    for sources in (report.sources, report.trails):
        sources.sort(key=lambda source: source.verification == VALID)
    return report


def _add_results(report: Report, results: list[Result]) -> None:
    standing = _standing(results)
    for result in results:
        source = _source(result)
        report.sources.append(source)
        if not result:
            report.findings.append(Entry("finding", source.verification, source, source.reason, source.verification))
        elif not result.events:
            report.files.append(Entry("file", VALID, source, source.reason, time=source.as_of))
        for event in result.events:
            read_at = moment_of(event.read_at)
            entry = Entry(
                "event",
                event.state,
                source,
                reason=visible(event.reason or ""),
                subject=visible(event.subject or ""),
                method=visible(event.method or ""),
                time=source.as_of if read_at is None else read_at,
                event_id=event.event_id,
                value=event.value,
                line=event.line,
            )
            if event.superseded_by and (result.signer, event.event_id) not in standing:
                entry.corrected_by = event.superseded_by
            elif event.superseded_by:
                note = f"its correction {event.superseded_by[:19]} was not given, or does not support its own word"
                entry.reason = f"{entry.reason}; {note}" if entry.reason else note
            report.events.append(entry)
    if any(entry.method == DECISION_METHOD for entry in report.events):
        report.notes.append("Some events are from an agent's trail. To audit the trail, give the folder that holds it.")


def _standing(results: list[Result]) -> set[tuple[str | None, str]]:
    """The events that have a correction and still count, since `check` would not put it in their place."""
    corrected = [(result, [event for event in result.events if event.superseded_by]) for result in results]
    judged, _ = Corrections(results).apply([(result, events) for result, events in corrected if events])
    return {(result.signer, event.event_id) for result, events in judged for event in events if event.superseded_by}


def _source(result: Result) -> Source:
    events_file = os.path.join(result.bundle, "events.jsonl")
    return Source(
        path=visible(result.bundle),
        verification=result.verification,
        reason=visible(result.reason),
        file=events_file if os.path.isfile(events_file) else result.bundle,
        signer=visible(result.signer or ""),
        as_of=moment_of(result.as_of),
        digest=f"SHA-256 {result.sha256}" if result.sha256 else "",
        size=count(len(result.events), "event") if result.events else "",
    )
