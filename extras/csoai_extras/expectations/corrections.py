"""Which events are judged, once corrections are followed.

An event's id is a digest over its `supersedes` too, so nobody can sign a circle of corrections: every chain has a
last event.
"""

from collections.abc import Iterable, Sequence

from csoai_min import UNCHECKABLE, Event, Result, did_of

Selection = tuple[Result, Sequence[Event]]  # A VALID result, and some of its events.
_Name = tuple[str, str]  # A DID and an event's id. Two signers may sign the same event, and each corrects only its own.


class Corrections:
    """The corrections that some VALID results hold."""

    def __init__(self, results: Iterable[Result]) -> None:
        self._newer: dict[str, dict[str, list[str]]] = {}  # DID -> an event's id -> the ids of its corrections
        self._held: dict[_Name, tuple[Result, Event]] = {}
        for result in results:
            if result.corrections:
                did, ids = did_of(result.signer), {newer for _, newer in result.corrections}
                for older, newer in result.corrections:
                    self._newer.setdefault(did, {}).setdefault(older, []).append(newer)
                self._held.update({(did, e.event_id): (result, e) for e in result.events if e.event_id in ids})

    def apply(self, selected: list[Selection]) -> tuple[list[Selection], int]:
        """Put its corrections in the place of each corrected event, whatever their subjects. Count the replaced."""
        if not self._newer:
            return selected, 0
        judged: list[Selection] = []
        replaced = 0
        for result, events in [*selected, *self._reached_from(selected)]:
            did = did_of(result.signer)
            named = self._newer.get(did, {})
            kept = [e for e in events if e.event_id not in named or not self._replace_it(did, named[e.event_id])]
            replaced += len(events) - len(kept)
            judged.append((result, kept))
        return judged, replaced

    def unseen(self, result: Result, events: Sequence[Event]) -> list[Event]:
        """The events with a correction that a batch names, but that is not among the events given."""
        did = did_of(result.signer)
        if not (named := self._newer.get(did)):
            return []
        corrected = [event for event in events if event.event_id in named]
        return [event for event in corrected if any((did, newer) not in self._held for newer in named[event.event_id])]

    def _replace_it(self, did: str, corrections: list[str]) -> bool:
        """A correction that does not support its own state word replaces nothing."""
        events = [self._held[did, newer][1] for newer in corrections if (did, newer) in self._held]
        return any(not (event.state == UNCHECKABLE and event.reason) for event in events)

    def _reached_from(self, selected: list[Selection]) -> list[Selection]:
        """The corrections of the selected events, and theirs in turn, that are not selected themselves."""
        waiting: list[_Name] = []
        seen: set[_Name] = set()
        for result, events in selected:
            did = did_of(result.signer)
            named = self._newer.get(did, {})
            waiting += [(did, event.event_id) for event in events if event.event_id in named]
            if result.corrections:
                seen.update((did, event.event_id) for event in events)
        reached: list[Selection] = []
        while waiting:
            did, older = waiting.pop()
            for name in [(did, newer) for newer in self._newer[did].get(older, ())]:
                if name in self._held and name not in seen:
                    seen.add(name)
                    waiting.append(name)
                    result, event = self._held[name]
                    reached.append((result, [event]))
        return reached
