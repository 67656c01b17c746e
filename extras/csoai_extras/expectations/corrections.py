"""Which events stand, once corrections are followed."""

from collections.abc import Iterable, Iterator

from csoai_min import UNCHECKABLE, Event, Result


def did_of(result: Result) -> str:
    return (result.signer or "").partition("#")[0]


class Corrections:
    """The corrections in some VALID results. An event is corrected only by the DID that signed it."""

    def __init__(self, results: Iterable[Result]) -> None:
        self._newer: dict[str, dict[str, list[str]]] = {}  # DID -> an event's id -> the ids of its corrections
        self._held: dict[tuple[str, str], tuple[Result, Event]] = {}  # (DID, a correction's id) -> where it is
        for result in results:
            if not result.corrections:
                continue
            did, ids = did_of(result), {newer for _, newer in result.corrections}
            for older, newer in result.corrections:
                self._newer.setdefault(did, {}).setdefault(older, []).append(newer)
            self._held.update({(did, e.event_id): (result, e) for e in result.events if e.event_id in ids})
        self._followed: set[tuple[str, str]] = set()

    def named(self, result: Result) -> dict[str, list[str]]:
        """The ids that this result's signer has corrected."""
        return self._newer.get(did_of(result), {})

    def replaces(self, result: Result, event: Event) -> bool:
        """Whether a correction takes this event's place. One that does not support its own state word does not."""
        did = did_of(result)
        held = (self._held.get((did, newer)) for newer in self.named(result).get(event.event_id, ()))
        return any(found and not (found[1].state == UNCHECKABLE and found[1].reason) for found in held)

    def unseen(self, result: Result, event: Event) -> bool:
        """Whether the event has a correction that is named in a batch, but is not among the events given."""
        return any((did_of(result), newer) not in self._held for newer in self.named(result).get(event.event_id, ()))

    def follow(self, result: Result, event: Event) -> Iterator[tuple[Result, Event]]:
        """The event's corrections, and theirs in turn, leaving out any that an earlier call gave.

        An id is a digest over `supersedes` too, so no signer can make a circle of corrections.
        """
        did, waiting = did_of(result), [event.event_id]
        while waiting:
            for newer in self.named(result).get(waiting.pop(), ()):
                if (did, newer) in self._held and (did, newer) not in self._followed:
                    self._followed.add((did, newer))
                    waiting.append(newer)
                    yield self._held[did, newer]
