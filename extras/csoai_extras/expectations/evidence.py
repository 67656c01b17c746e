"""What judging needs of the evidence beyond its results: an evidence bundle's whole batch, and a few whole events."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse, islice
from pathlib import Path

from csoai_extras.fast import verify_bytes
from csoai_min import MIB, Event, Keys, Refusal, Result, id_bytes, parse_json, read_bundle


def whole_batch(bundle: object, keys: Keys) -> Result:
    """The batch inside a VALID evidence bundle, as `context` for `judge`. The bundle's own result holds one event."""
    members = read_bundle(bundle)
    batch, signed, events = (members[name].encode(errors="surrogatepass") for name in ("batch", "signed", "events"))
    return verify_bytes(batch, signed, events, keys)


def saved_batches(results: Iterable[Result], keys: Keys) -> Iterator[Result]:
    """`whole_batch` for each result that came from a saved evidence bundle with corrections in it."""
    for result in results:
        if result.corrections and os.path.isfile(result.bundle):
            with suppress(OSError, Refusal):  # It changed meanwhile. `judge` then fails for want of the correction.
                yield whole_batch(Path(result.bundle).read_bytes(), keys)._replace(bundle=result.bundle)


def reread(result: Result, events: Sequence[Event]) -> Sequence[Event]:
    """These few events of a batch folder with their lines, which would take much memory to keep for all events.

    The file may have changed since it was verified, so a line is used only if it has the event's id as its digest.
    """
    wanted = {event.event_id for event in events if event.line is None}
    lines: dict[str, bytes] = {}
    if wanted:
        with suppress(OSError), open(os.path.join(result.bundle, "events.jsonl"), "rb", buffering=MIB) as file:
            in_order = zip(result.events, filterfalse(bytes.isspace, file), strict=False)
            found = islice(((e.event_id, line) for e, line in in_order if e.event_id in wanted), len(wanted))
            lines = {event_id: line for event_id, line in found if _has_id(line, event_id)}
    return [event._replace(line=lines.get(event.event_id, event.line)) for event in events]


def _has_id(line: bytes, event_id: str) -> bool:
    try:
        data = parse_json(line)
        # `id_bytes` raises unless the id is the digest of the content.
        return isinstance(data, dict) and data.get("event_id") == event_id and bool(id_bytes(data))
    except (Refusal, ValueError):
        return False
