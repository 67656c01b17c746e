"""Which events are judged, once corrections are followed.

An event's id is a digest over its `supersedes` too, so nobody can sign a circle of corrections: every chain has a
last event.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from csoai_min import UNCHECKABLE, Event, Result, did_of

Selection = tuple[Result, Sequence[Event]]  # A VALID result, and some of its events.


class Corrections:
    """The corrections that some VALID results hold. Two DIDs may sign one event, and each corrects only its own."""

    def __init__(self, results: Iterable[Result]) -> None:
        correcting: dict[str, list[Result]] = defaultdict(list)
        for result in results:
            if result.corrections:
                correcting[did_of(result.signer)].append(result)
        self._by_did = {did: _OfOneSigner(own) for did, own in correcting.items()}

    def apply(self, selected: list[Selection]) -> tuple[list[Selection], int]:
        """Put its corrections in the place of each corrected event, whatever their subjects. Count the replaced."""
        candidates = list(selected)
        for did, signer in self._by_did.items():
            ids = {event.event_id for result, events in selected if did_of(result.signer) == did for event in events}
            candidates += signer.reached_from(ids)
        judged: list[Selection] = []
        replaced = 0
        for result, events in candidates:
            own = self._by_did.get(did_of(result.signer))
            kept = [event for event in events if event.event_id not in own.replaced] if own else events
            replaced += len(events) - len(kept)
            judged.append((result, kept))
        return judged, replaced

    def unseen(self, result: Result, events: Sequence[Event]) -> list[Event]:
        """The events with a correction that a batch names, but that is not among the events given."""
        own = self._by_did.get(did_of(result.signer))
        return [event for event in events if event.event_id in own.unseen] if own and own.unseen else []


class _OfOneSigner:
    def __init__(self, results: list[Result]) -> None:
        pairs = [pair for result in results for pair in result.corrections]
        ids = {newer for _, newer in pairs}
        held = {e.event_id: (result, e) for result in results for e in result.events if e.event_id in ids}
        self.replaced: set[str] = set()
        self.unseen: set[str] = set()
        self._corrections: dict[str, list[tuple[Result, Event]]] = defaultdict(list)  # by the id that they correct
        for older, newer in pairs:
            if newer not in held:
                self.unseen.add(older)
                continue
            self._corrections[older].append(held[newer])
            _, correction = held[newer]
            # A correction that does not support its own state word replaces nothing.
            if not (correction.state == UNCHECKABLE and correction.reason):
                self.replaced.add(older)

    def reached_from(self, selected: set[str]) -> list[Selection]:
        """The corrections of the selected events, and theirs in turn, that are not selected themselves."""
        waiting, seen = [older for older in self._corrections if older in selected], set(selected)
        reached: list[Selection] = []
        while waiting:
            for result, correction in self._corrections.get(waiting.pop(), ()):
                if correction.event_id not in seen:
                    seen.add(correction.event_id)
                    waiting.append(correction.event_id)
                    reached.append((result, [correction]))
        return reached
