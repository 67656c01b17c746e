"""Judge verified evidence by the expectations. This reads no file, and decides no verification or state word."""

import fnmatch
import json
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone

from csoai_extras.expectations.corrections import Corrections, did_of
from csoai_extras.expectations.options import Expectations, seconds_in
from csoai_extras.expectations.outcome import Failure, Outcome
from csoai_min import Event, Result

CLOCK_SKEW = 60  # Seconds by which a signer's clock may be ahead of ours.

_Judged = list[tuple[Result, Sequence[Event]]]


def judge(
    expectations: Expectations, results: Iterable[Result], *, context: Iterable[Result] = (), now: float | None = None
) -> Outcome:
    """Whether these results meet the expectations.

    `context` is searched for corrections, and is not judged otherwise. Where a result holds only the one event that
    an evidence bundle cites, pass its whole batch there.
    """
    results, now = list(results), time.time() if now is None else now
    failures = [Failure("verification", f"is {r.verification}: {r.reason}", r.bundle) for r in results if not r]
    valid = list(filter(None, results))
    selected = [(result, _select(expectations, result.events)) for result in valid]
    corrections = Corrections([*filter(None, context), *valid])
    judged, corrected = _apply(corrections, selected)

    states: Counter[str] = Counter()
    missing = set(expectations.require)
    for result, events in judged:
        counts = Counter([event.state for event in events])
        states += counts
        for state in filter(counts.__contains__, expectations.fail_on):
            failures.append(Failure("fail_on", f"is {state}", result.bundle, [e for e in events if e.state == state]))
        if expectations.signer and not {result.signer, did_of(result)} & set(expectations.signer):
            reason = f"is signed by {result.signer}, and not by {' or '.join(expectations.signer)}"
            # A signed file has no events and no subject, so no selection leaves it out.
            if events or result.record is None:
                failures.append(Failure("signer", reason, result.bundle))
        if expectations.max_age and events:
            failures += _not_fresh(result, events, expectations.max_age, now)
        if named := corrections.named(result):
            if unseen := [e for e in events if e.event_id in named and corrections.unseen(result, e)]:
                failures.append(Failure("correction", "has a correction that was not given", result.bundle, unseen))
        if missing:
            missing.difference_update([event.subject for event in events])
    failures += [Failure("require", f"no event stands for the required subject {s}") for s in sorted(missing)]
    if not states:
        where = f" for the subject {' or '.join(expectations.subject)}" if expectations.subject else ""
        failures.append(Failure("subject", f"there is no verified event{where}"))
    return Outcome(failures, dict(states), corrected)


def _select(expectations: Expectations, events: Sequence[Event]) -> Sequence[Event]:
    """A required subject is always selected, or else a stale or DIVERGENT event would meet the requirement."""
    if not expectations.subject:
        return events
    exact = {*expectations.subject, *expectations.require}  # A URL may hold [ and ], which mean more in a pattern.
    matches = re.compile("|".join(map(fnmatch.translate, expectations.subject))).match
    return [event for event in events if matches(event.subject or "") or event.subject in exact]


def _apply(corrections: Corrections, selected: _Judged) -> tuple[_Judged, int]:
    """Put its corrections in the place of each corrected event, whatever their subjects. Also count those events."""
    reached: dict[tuple[str, str], tuple[Result, Event]] = {}
    for result, events in selected:
        named = corrections.named(result)
        for event in [event for event in events if event.event_id in named] if named else ():
            reached.update({(did_of(r), e.event_id): (r, e) for r, e in corrections.follow(result, event)})
    if not reached:
        return selected, 0
    for result, events in selected:
        did = did_of(result)
        for event in events:
            reached.pop((did, event.event_id), None)  # It is selected in its own right, and is judged once.
    judged: _Judged = []
    corrected = 0
    for result, events in [*selected, *((result, [event]) for result, event in reached.values())]:
        named = corrections.named(result)
        standing = [e for e in events if e.event_id not in named or not corrections.replaces(result, e)]
        corrected += len(events) - len(standing)
        judged.append((result, standing))
    return judged, corrected


def _not_fresh(result: Result, events: Sequence[Event], max_age: str, now: float) -> Iterator[Failure]:
    """Both signed dates must be fresh. `as_of` alone would let an old event pass by being signed again."""
    earliest, latest = now - seconds_in(max_age), now + CLOCK_SKEW

    def fault(name: str, date: object) -> str | None:
        moment = _parse_time(date)
        if moment is None:
            return f"is not fresh: its {name} is missing or is not a date"
        if moment > latest:
            return f"is not fresh: its {name}, {date}, is in the future"
        return f"is older than {max_age}: its {name} is {date}" if moment < earliest else None

    if reason := fault("as_of", json.loads(result.record or b"{}").get("as_of")):
        yield Failure("max_age", reason, result.bundle)
        return
    for event in events:
        claim = event.data.get("claim")
        if reason := fault("claim.read_at", claim.get("read_at") if isinstance(claim, dict) else None):
            yield Failure("max_age", reason, result.bundle, [event])


def _parse_time(text: object) -> float | None:
    try:
        moment = datetime.fromisoformat(re.sub(r"\.\d+", "", str(text)).upper().replace("Z", "+00:00"))
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp() if isinstance(text, str) else None
    except ValueError:
        return None
