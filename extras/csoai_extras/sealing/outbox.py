"""What an outbox holds besides its journal: Witness's answers, the times of recent requests, and a secret.

`results/SEGMENT.jsonl` has a line for each decision of that segment that Witness has settled. A decision with no
such line is pending. A line that a crash loses costs only a second request, which Witness drops by its id.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from csoai_extras.files import staging_path, sync_folder, write_new
from csoai_min import InputError

from . import disk

RESULT_SCHEMA = "csoai-min.witness-result/1"
WINDOW_SECONDS = 60.0


class Results:
    def __init__(self, outbox: Path) -> None:
        self._folder = outbox / "results"

    def of(self, segment_id: str) -> Iterator[dict[str, Any]]:
        path = self._folder / f"{segment_id}.jsonl"
        with suppress(FileNotFoundError), open(path, "rb") as file:
            for line in file:
                try:
                    result = json.loads(line)
                    schema = result["schema"]
                except (ValueError, TypeError, KeyError):
                    continue
                if schema != RESULT_SCHEMA:
                    raise InputError(
                        f"{path} has the format {schema!r:.60}, and this release reads only {RESULT_SCHEMA!r}"
                    )
                yield result

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for path in sorted(self._folder.glob("*.jsonl"), key=os.path.getmtime):
            yield from self.of(path.stem)

    def add(self, segment_id: str, result: dict[str, Any]) -> None:
        """The caller holds the outbox's read lock."""
        disk.make_folder(self._folder)
        line = json.dumps({"schema": RESULT_SCHEMA, **result}).encode() + b"\n"
        with open(self._folder / f"{segment_id}.jsonl", "a+b", buffering=0) as file:
            size = file.tell()
            torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            disk.append_whole(file.fileno(), size, b"\n" + line if torn else line)

    def sync(self, segment_id: str) -> None:
        """Before the segment is removed: its results are then the only copy of what was refused."""
        with suppress(FileNotFoundError), open(self._folder / f"{segment_id}.jsonl", "rb") as file:
            os.fsync(file.fileno())
            sync_folder(self._folder)


class RateLimit:
    """At most `limit` requests in any minute, over all processes and restarts. The caller holds the read lock."""

    def __init__(self, outbox: Path, limit: int) -> None:
        self._path = outbox / "recent-requests-1.json"
        self._limit = limit
        self._times: list[float] = []

    def load(self) -> None:
        with suppress(OSError, ValueError, TypeError):
            self._times = sorted({*self._times, *map(float, json.loads(self._path.read_bytes()))})

    def delay(self) -> float:
        """Seconds until the next request may start."""
        now = time.time()
        self._times = [moment for moment in self._times if abs(now - moment) < WINDOW_SECONDS]
        return self._times[-self._limit] + WINDOW_SECONDS - now if len(self._times) >= self._limit else 0.0

    def count(self) -> None:
        """Call this when a request has ended, since the server saw it no later than that."""
        self._times.append(time.time())
        with suppress(OSError):
            self._path.write_text(json.dumps(self._times))


def own_secret(outbox: Path) -> bytes:
    """The outbox's key for argument digests, made on first use. The caller holds the write lock."""
    path = outbox / "secret-1"
    if not path.exists():
        staged = staging_path(path)
        write_new(staged, [os.urandom(32)], mode=0o600)
        staged.rename(path)
        sync_folder(outbox)
    if len(secret := path.read_bytes()) != 32:
        raise InputError(f"{path} is damaged. Restore it, or remove it to have a new one made")
    return secret
