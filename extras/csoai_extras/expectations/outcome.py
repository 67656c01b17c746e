"""Whether the expectations hold, and the words that say why not."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from csoai_extras.expectations.differences import shorten, what_differs
from csoai_min import Event, Result, printable

Reread = Callable[[Result, Sequence[Event]], Sequence[Event]]  # Gives events that were not kept their lines back.


class Failure(NamedTuple):
    """One reason why the expectations do not hold. All the events of a batch that share the reason share a Failure."""

    expectation: str  # "verification", "trail", "correction", or the name of an option
    reason: str
    result: Result | None = None  # None if the reason concerns the evidence as a whole
    events: Sequence[Event] = ()

    @property
    def size(self) -> int:
        """How many sentences it has."""
        return len(self.events) or 1

    def sentences(self, most: int, reread: Reread | None = None) -> Iterator[str]:
        """A line for each of the first events, or one line if no event is concerned."""
        if self.result is None:
            yield self.reason
            return
        if not self.events:
            yield f"{self.result.bundle} {self.reason}"
        events = self.events[:most]
        if reread and self.expectation == "fail_on":
            events = reread(self.result, events)
        for event in events:
            name = f"{shorten(event.subject or 'an event')} ({event.event_id[:19]})"
            detail = self._detail(event)
            yield f"{self.result.bundle}: {name} {self.reason}" + (f": {detail}" if detail else "")

    def _detail(self, event: Event) -> str:
        if self.expectation == "max_age":
            return f"its claim.read_at is {shorten(event.read_at or 'missing')}"
        return _why_its_state(event) if self.expectation == "fail_on" else ""


class Outcome(NamedTuple):
    """Truthy only when the expectations hold."""

    failures: list[Failure]
    states: dict[str, int]  # how many of the judged events have each state
    corrected: int  # how many events were judged by their corrections

    def __bool__(self) -> bool:
        return not self.failures

    @property
    def failure_count(self) -> int:
        """How many sentences there are in all."""
        return sum(failure.size for failure in self.failures)

    def sentences(self, most: int = 20, reread: Reread | None = None) -> list[str]:
        """Up to `most` printable lines for each expectation that fails, so that one cannot crowd out another."""
        by_expectation: dict[str, list[Failure]] = {}
        for failure in self.failures:
            by_expectation.setdefault(failure.expectation, []).append(failure)
        lines: list[str] = []
        for expectation, failures in by_expectation.items():
            room = most
            for failure in failures:
                if room > 0:
                    lines += failure.sentences(room, reread)
                room -= failure.size
            if room < 0:
                lines.append(f"and {-room:,} more for {expectation}")
        return list(map(printable, lines))


def _why_its_state(event: Event) -> str:
    """What is wrong with the event, what diverged, or else its claim."""
    if event.reason or event.line is None:
        return event.reason or ""
    data = event.data
    if event.state == "DIVERGENT" and (differences := what_differs(data)):
        return differences
    claim = data.get("claim")
    return shorten(claim["text"]) if isinstance(claim, dict) and isinstance(claim.get("text"), str) else ""
