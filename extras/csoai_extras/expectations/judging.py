"""Judge verified evidence by the expectations. This reads no file, and decides no verification or state word."""

import fnmatch
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from csoai_extras.expectations.corrections import Corrections, Selection
from csoai_extras.expectations.differences import shorten
from csoai_extras.expectations.options import Expectations, seconds_in
from csoai_extras.expectations.outcome import Failure, Outcome
from csoai_min import Event, Result, did_of, parse_time

CLOCK_SKEW = 60  # Seconds by which a signer's clock may be ahead of ours.


def judge(
    expectations: Expectations, results: Iterable[Result], *, context: Iterable[Result] = (), now: float | None = None
) -> Outcome:
    """Whether these results meet the expectations.

    `context` is searched for corrections, and is not judged otherwise. Where a result holds only the one event that
    an evidence bundle cites, pass its whole batch there.
    """
    results = list(results)
    now = time.time() if now is None else now
    valid = [result for result in results if result]
    corrections = Corrections([*filter(None, context), *valid])
    judged, corrected = corrections.apply(list(_select(expectations, valid)))

    failures = [Failure("verification", f"is {r.verification}: {r.reason}", r) for r in results if not r]
    states: Counter[str] = Counter()
    missing = set(expectations.require)
    for result, events in judged:
        counts = Counter(map(attrgetter("state"), events))
        states.update(counts)
        for state in expectations.fail_on:
            if state in counts:
                failures.append(Failure("fail_on", f"is {state}", result, [e for e in events if e.state == state]))
        if expectations.signer:
            failures += _other_signer(result, events, expectations.signer)
        if expectations.max_age and events:
            failures += _not_fresh(result, events, expectations.max_age, now)
        if unseen := corrections.unseen(result, events):
            failures.append(Failure("correction", "has a correction that was not given", result, unseen))
        if missing:
            missing.difference_update(map(attrgetter("subject"), events))
    for subject in sorted(missing):
        failures.append(Failure("require", f"there is no event for the required subject {subject}"))
    if not states:
        where = f" whose subject matches {' or '.join(expectations.subject)}" if expectations.subject else ""
        failures.append(Failure("subject", f"there is no verified event{where}"))
    return Outcome(failures, dict(states), corrected)


def _select(expectations: Expectations, results: list[Result]) -> Iterator[Selection]:
    """A required subject is always selected, or else a stale or DIVERGENT event would meet the requirement."""
    if not expectations.subject:
        yield from ((result, result.events) for result in results)
        return
    exact = {*expectations.subject, *expectations.require}  # A URL may hold [ and ], which mean more in a glob.
    matches = re.compile("|".join(map(fnmatch.translate, expectations.subject))).match
    for result in results:
        yield result, [event for event in result.events if matches(event.subject or "") or event.subject in exact]


def _other_signer(result: Result, events: Sequence[Event], signers: Sequence[str]) -> Iterator[Failure]:
    is_signed_file = result.record is None  # It has no subject, so no selection leaves it out.
    if (events or is_signed_file) and result.signer not in signers and did_of(result.signer) not in signers:
        yield Failure("signer", f"is signed by {result.signer}, and not by {' or '.join(signers)}", result)


def _not_fresh(result: Result, events: Sequence[Event], max_age: str, now: float) -> Iterator[Failure]:
    """Both signed dates must be fresh. `as_of` alone would let an old event pass by being signed again."""
    earliest, latest = now - seconds_in(max_age), now + CLOCK_SKEW

    def fault(date: str | None) -> str | None:
        moment = parse_time(date) if date else None
        if moment is None:
            return "has no readable date"
        return (
            f"is older than {max_age}" if moment < earliest else "is dated in the future" if moment > latest else None
        )

    if reason := fault(result.as_of):
        yield Failure("max_age", f"{reason}: its as_of is {shorten(result.as_of or 'missing')}", result)
        return
    faults = {date: reason for date in set(map(attrgetter("read_at"), events)) if (reason := fault(date))}
    for reason in sorted(set(faults.values())):
        yield Failure("max_age", reason, result, [event for event in events if faults.get(event.read_at) == reason])
