"""Whether the expectations hold, and the words that say why not."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from csoai_extras.expectations.differences import shorten, what_differs
from csoai_min import Event, printable


class Failure(NamedTuple):
    """One reason why the expectations do not hold. All the events of a batch that share the reason share a Failure."""

    expectation: str  # "verification", "trail", "correction", or the name of an option
    reason: str
    bundle: str | None = None  # as in Result; None if the reason concerns the evidence as a whole
    events: Sequence[Event] = ()

    def sentences(self) -> Iterator[str]:
        """A line of printable text for each event, or one line if no event is concerned."""
        if not self.events:
            yield printable(self.reason if self.bundle is None else f"{self.bundle} {self.reason}")
        for event in self.events:
            sentence = f"{self.bundle}: {shorten(event.subject or 'an event')} ({event.event_id[:19]}) {self.reason}"
            if self.expectation == "fail_on" and (detail := _detail(event)):
                sentence += f": {detail}"
            yield printable(sentence)


class Outcome(NamedTuple):
    """Truthy only when the expectations hold."""

    failures: list[Failure]
    states: dict[str, int]  # how many of the judged events have each state
    corrected: int  # how many selected events were judged by their corrections

    def __bool__(self) -> bool:
        return not self.failures

    @property
    def failure_count(self) -> int:
        """How many sentences there are in all."""
        return sum(len(failure.events) or 1 for failure in self.failures)

    def sentences(self, most: int = 20) -> list[str]:
        """Up to `most` lines for each expectation that fails, so that one cannot crowd out another."""
        by_expectation: dict[str, list[Failure]] = {}
        for failure in self.failures:
            by_expectation.setdefault(failure.expectation, []).append(failure)
        lines: list[str] = []
        for expectation, failures in by_expectation.items():
            lines += islice(chain.from_iterable(failure.sentences() for failure in failures), most)
            if (more := self._replace(failures=failures).failure_count - most) > 0:
                lines.append(f"and {more:,} more for {expectation}")
        return lines


def _detail(event: Event) -> str:
    """Why the event has its state: what is wrong with it, what diverged, or else its claim."""
    if event.reason or event.line is None:
        return event.reason or ""
    data = event.data
    if event.state == "DIVERGENT" and (differences := what_differs(data)):
        return differences
    claim = data.get("claim")
    return shorten(claim["text"]) if isinstance(claim, dict) and isinstance(claim.get("text"), str) else ""
