"""Find the event that a correction supersedes, from the short id that `verify` and reports print."""

import re
from bisect import bisect_left
from pathlib import Path
from typing import Any

from csoai_extras.signing.keys import read_object
from csoai_min import BATCH_FILES, MAX_LOADED, InputError, StrPath

_ID = re.compile("(?:sha256:)?([0-9a-f]{12,64})")


class OldBatch:
    """The event ids of one or more earlier batches, read once for many corrections.

    The batches are not verified here. They only complete an id, and a wrong id would correct nothing.
    """

    def __init__(self, *folders: StrPath) -> None:
        ids: set[str] = set()
        self.signers: set[str] = set()
        for path in map(Path, folders):
            folder = path.parent if path.name in BATCH_FILES else path
            listed = read_object(folder / "batch.json", "an old batch", MAX_LOADED).get("event_ids")
            signature = read_object(folder / "batch.signed.json", "an old batch").get("signature")
            if not isinstance(listed, list):
                raise InputError(f"cannot use {folder} as an old batch: its batch.json lists no event_ids")
            ids.update(event_id for event_id in listed if isinstance(event_id, str))
            if isinstance(signature, dict) and isinstance(signature.get("did"), str):
                self.signers.add(signature["did"].partition("#")[0])
        self._ids = sorted(ids)

    def find(self, start: str) -> str:
        """The one id that starts this way."""
        first = bisect_left(self._ids, start)
        found = [event_id for event_id in self._ids[first : first + 2] if event_id.startswith(start)]
        if not found:
            raise InputError(f"supersedes names {start}, but the old batch has no such event")
        if len(found) > 1:
            raise InputError(f"supersedes names {start}, which fits several events; give more digits")
        return found[0]


def supersedes_member(given: Any, old_batch: OldBatch | None) -> Any:
    """An event's `supersedes` as the format has it, from an id or from `{"event_id": id}`. The id may be short."""
    text = given.get("event_id") if isinstance(given, dict) else given
    if not (isinstance(text, str) and (match := _ID.fullmatch(text))):
        raise InputError("supersedes must be the id of the corrected event, or its first 12 or more digits")
    event_id = "sha256:" + match[1]
    if old_batch:
        event_id = old_batch.find(event_id)
    elif len(match[1]) < 64:
        raise InputError("supersedes is a short id, so give the batch that holds that event (--old-batch, old_batch=)")
    if not isinstance(given, dict):
        given = {}
    elif text == event_id:
        return given
    return {**given, "event_id": event_id, "sha256": event_id.removeprefix("sha256:")}
