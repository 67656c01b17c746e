"""`WitnessSealer`: send the journal to getvda Witness, from a thread that no tool waits for."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from csoai_extras.signing.keys import SigningKey, load_key
from csoai_min import InputError, StrPath, printable

from .base import JournalledSealer, log, require_positive
from .disk import NO_ROOM
from .journal import Journal
from .outbox import RateLimit, Results, own_secret
from .records import ARGUMENTS_LABEL, Recorder
from .segments import OPEN, Entry, Segment, closed_segments
from .witness_api import Witness, request_body

_SEGMENT_ENTRIES = 1000
_IDLE_SECONDS = 15.0  # How often to look for what a process that has died left behind.
_POLL_SECONDS = 0.1
_MOST_DOUBLINGS = 6
_TRIES_IN_TURN = 3


class WitnessStatus(NamedTuple):
    """Counts over the whole outbox, whichever process made the decisions. `error` is this sealer's latest."""

    sealed: int
    pending: int
    refused: int
    error: str | None


class WitnessSealer(JournalledSealer):
    """A sealer that keeps each decision in the folder `outbox` until the Witness at `url` has answered for it.

    `key`, a key file from `csoai-min keygen`, keys the digests of arguments as `BatchSealer` does. Without it the
    outbox makes a secret of its own. A failed request is tried again after `retry_seconds`, which doubles up to 64
    times that. `close` waits up to `close_timeout` seconds for the outbox to empty.
    """

    def __init__(
        self,
        url: str,
        *,
        api_key: str,
        outbox: StrPath,
        agent: str = "agent",
        chain_key: str | None = None,
        key: SigningKey | StrPath | None = None,
        keep_arguments: bool = False,
        requests_per_minute: int = 120,
        timeout: float = 10.0,
        retry_seconds: float = 1.0,
        close_timeout: float = 5.0,
    ) -> None:
        require_positive(timeout=timeout, retry_seconds=retry_seconds, close_timeout=close_timeout)
        if type(requests_per_minute) is not int or requests_per_minute < 1:
            raise InputError(f"requests_per_minute must be a whole number above zero, and is {requests_per_minute!r}")
        if not agent:
            raise InputError("agent must name the agent")
        self._witness = Witness(url, api_key, timeout)
        folder = Path(outbox).absolute()
        self._results, self._rate = Results(folder), RateLimit(folder, requests_per_minute)
        self._chain_key, self._retry_seconds, self._close_timeout = chain_key, retry_seconds, close_timeout
        self._error: str | None = None
        self._paused_until = 0.0
        self._failures_in_a_row = 0
        self._failures: Counter[bytes] = Counter()
        self._put_off: dict[bytes, float] = {}
        journal = Journal(folder, b"", _SEGMENT_ENTRIES)  # Its tags find damage. No signature rests on them.
        super().__init__(journal, Recorder(_secret(journal, key), agent, keep_arguments))
        with suppress(OSError):
            next(self._unsettled(), None)  # Refuses results in an unknown format.
        with self._logging_errors():
            self._report_gaps()
        self._start()

    def status(self) -> WitnessStatus:
        pending = {entry.name.decode() for _, _, entries in self._unsettled() for entry in entries}
        counts: Counter[str] = Counter()
        for result in self._results:  # Read second, so that what is settled meanwhile counts once.
            counts[result["result"]] += 1
            pending.discard(result["decisionId"])
        return WitnessStatus(counts["sealed"], len(pending), counts["refused"], self._error)

    def results(self) -> Iterator[dict[str, Any]]:
        """Witness's answer for each settled decision. One that was refused also holds its whole `request`."""
        return iter(self._results)

    def flush(self, timeout: float = 30.0) -> bool:
        """Wait until nothing is pending. Returns False as soon as that cannot happen in time."""
        deadline = time.monotonic() + timeout
        self._wake.set()
        while any(entries for _, _, entries in self._unsettled()):
            if self._stopped or self._thread is None or max(time.monotonic(), self._paused_until) > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _append(self, entry: Entry) -> None:
        self._journal.append(entry)
        if time.monotonic() >= self._paused_until:
            self._wake.set()

    def _finish(self) -> None:
        if not self.flush(self._close_timeout):
            log.warning("decisions that Witness has not sealed stay in %s for the next start", self._journal.folder)

    def _unsettled(self) -> Iterator[tuple[Path, Segment, list[Entry]]]:
        """Each segment, oldest first, with its pending entries."""
        folder, tagger = self._journal.folder, self._journal.tagger
        last: list[tuple[Path, Segment]] = []
        with suppress(FileNotFoundError):  # Read first, so that it is not missed if it is closed meanwhile.
            last.append((folder / OPEN, tagger.read(folder / OPEN)))

        def segments() -> Iterator[tuple[Path, Segment]]:
            for path in closed_segments(folder):
                with suppress(FileNotFoundError):
                    yield path, tagger.read(path)
            yield from last

        for path, segment in segments():
            if tagger.owns(segment.header):
                settled = {result["decisionId"].encode() for result in self._results.of(segment.header.id)}
                entries = segment.entries if path.name == OPEN else self._entries(segment)
                yield path, segment, [entry for entry in entries if entry.name not in settled]

    def _work(self) -> float:
        if (pause := self._paused_until - time.monotonic()) > 0:
            return pause
        if not self._reading.acquire(wait=False):  # Another process is sending.
            return 5 * _POLL_SECONDS
        try:
            return self._send_pending()
        finally:
            self._reading.release()

    def _send_pending(self) -> float:
        self._rate.load()
        due = _IDLE_SECONDS
        for path, segment, entries in self._unsettled():
            done = True
            for entry in entries:
                if self._stopped:
                    return 0.0
                if (wait := self._put_off.get(entry.name, 0.0) - time.monotonic()) > 0:
                    done, due = False, min(due, wait)
                elif pause := self._rate.delay() or self._send(segment, entry):
                    self._paused_until = time.monotonic() + pause
                    return pause
            if done and path.name != OPEN:
                self._results.sync(segment.header.id)
                self._retire(path, segment)
                return 0.0  # What was read of the open segment may now be out of date.
            if segment.damaged and path.name == OPEN:
                self._journal.close_segment()  # Its gap is reported once its count is final.
                return 0.0
        return due

    def _send(self, segment: Segment, entry: Entry) -> float:
        """Returns 0 if the decision is settled, and otherwise how long to leave Witness alone."""
        body = request_body(entry, self._chain_key)
        reply = self._witness.seal(body)
        self._rate.count()
        if reply.kind != "sealed":
            self._error = printable(reply)
        if reply.kind in ("sealed", "refused"):
            result = {
                "decisionId": body["decisionId"],
                "result": reply.kind,
                "status": reply.status,
                "reply": reply.body,
            }
            if reply.kind == "refused":
                result["request"] = body
                log.error(
                    "Witness refused %s, which is kept in %s: %s", body["decisionId"], self._journal.folder, self._error
                )
            self._results.add(segment.header.id, result)
            self._failures_in_a_row = 0
            self._failures.pop(entry.name, None)
            self._put_off.pop(entry.name, None)
            return 0.0
        self._failures_in_a_row += 1
        if reply.kind == "misconfigured":
            log.error("Witness refuses this API key or address, so every decision stays in the outbox: %s", self._error)
            return self._backoff(_MOST_DOUBLINGS + 1)
        pause = self._backoff(self._failures_in_a_row)
        if reply.kind == "failed":
            self._failures[entry.name] += 1
            if (
                failures := self._failures[entry.name]
            ) >= _TRIES_IN_TURN:  # One bad decision must not hold up the rest.
                self._put_off[entry.name] = time.monotonic() + pause + self._backoff(failures)
        log.warning("Witness has not sealed %s, which will be sent again: %s", body["decisionId"], self._error)
        return pause

    def _backoff(self, failures: int) -> float:
        return self._retry_seconds * (1 << min(failures - 1, _MOST_DOUBLINGS))

    def _run(self) -> None:
        try:
            super()._run()
        finally:
            self._witness.close()

    def _after_fork(self) -> None:
        super()._after_fork()
        self._witness.after_fork()


def _secret(journal: Journal, key: SigningKey | StrPath | None) -> bytes:
    if key is not None:
        return (key if isinstance(key, SigningKey) else load_key(key)).derive(ARGUMENTS_LABEL)
    try:
        with journal.lock:
            return own_secret(journal.folder)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise InputError(f"cannot keep an outbox in {journal.folder}: {error}") from None
        log.error("there is no room in %s, so this run's digests have a secret that is not kept", journal.folder)
        return os.urandom(32)
