"""`WitnessSealer`: move the journal into the outbox, and send that to getvda Witness from a thread of its own."""

import json
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from csoai_extras.fast import loads
from csoai_extras.signing.keys import SigningKey
from csoai_min import InputError, StrPath, printable

from .arguments import ARGUMENTS_LABEL, as_key
from .base import JournalledSealer, require_positive
from .journal import Journal, Segment, log
from .locks import Lock, make_folder
from .outbox import Outbox, Pending, open_outbox, own_secret
from .recorder import Recorder
from .tail import read_tail
from .witness_api import Witness, request_body

_IDLE_SECONDS = 5.0
_POLL_SECONDS = 0.05
_MOST_DOUBLINGS = 6
_TRIES_IN_TURN = 3
_RESULT_SCHEMA = "csoai-min.witness-result/1"


class WitnessStatus(NamedTuple):
    """Counts over the whole outbox, whichever process made the records. `error` is this sealer's latest."""

    sealed: int
    pending: int
    refused: int
    error: str | None


class WitnessSealer(JournalledSealer):
    """A sealer that keeps each record in the folder `outbox` until the Witness at `url` has answered for it.

    `api_key` is the key, or a function that gives the current one. `key`, a key file from `csoai-min keygen`, keys the
    digests as `BatchSealer` does. Without it the outbox makes a secret of its own. A failed request is tried again
    after `retry_seconds`, which doubles up to 64 times that. `close` waits up to `close_timeout` seconds.
    """

    def __init__(
        self,
        url: str,
        *,
        api_key: str | Callable[[], str],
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
        if chain_key is not None and not (type(chain_key) is str and re.fullmatch("[A-Za-z0-9._:-]{0,128}", chain_key)):
            raise InputError("chain_key must be at most 128 letters, digits and the characters . _ : -")
        self._witness, self._agent, self._chain_key = Witness(url, api_key, timeout), agent, chain_key
        self._per_minute, self._retry_seconds, self._close_timeout = requests_per_minute, retry_seconds, close_timeout
        self._error: str | None = None
        self._paused_until, self._failures_in_a_row = 0.0, 0
        folder, secret = Path(outbox).absolute(), None if key is None else as_key(key).derive(ARGUMENTS_LABEL)
        # The journal's tags need no secret here: they find damage, and no signature of ours rests on them.
        super().__init__(folder, Journal(folder / "incoming", b"", 1000, _IDLE_SECONDS), folder)
        try:
            with self._outbox():
                self._recorder = Recorder(secret or own_secret(folder), agent, keep_arguments)
        except OSError as error:
            raise InputError(f"cannot keep an outbox in {folder}: {error}") from None
        with self._logging_errors():
            self._drain()
        self._start()

    def status(self) -> WitnessStatus:
        with self._outbox() as outbox:
            sealed, pending, refused = map(outbox.count, ("sealed", "pending", "refused"))
            incoming = sum(waiting.records for waiting in read_tail(self._journal.folder))
        return WitnessStatus(sealed, pending + incoming, refused, self._error)

    def results(self) -> Iterator[dict[str, Any]]:
        """Witness's answer for each settled record. One that was refused also holds its whole `request`."""
        rows = [(0, "")]
        while rows:
            with self._outbox() as outbox:
                rows = outbox.results(after=rows[-1][0])
            yield from (json.loads(result) for _, result in rows)

    def resend_refused(self) -> int:
        """Make every refused record pending again, under this sealer's `chain_key`. Returns how many there were."""
        with self._outbox() as outbox:
            reopened = outbox.reopen_refused()
        self._wake.put(None)
        return reopened

    def flush(self, timeout: float = 30.0) -> bool:
        """Wait until nothing is pending. Returns False as soon as that cannot happen in time."""
        deadline = time.monotonic() + timeout
        self._move_to_outbox()
        if not self._stopped:
            self._start()
            self._wake.put(None)
        while True:
            with self._outbox() as outbox:
                if not outbox.count("pending"):
                    return True
            if self._stopped or max(time.monotonic(), self._paused_until) > deadline:
                return False
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def _outbox(self) -> Iterator[Outbox]:
        with self._taking_turn(), open_outbox(self._directory) as outbox:
            yield outbox

    def _move_to_outbox(self) -> None:
        self._journal.finish_file()
        self._drain()

    def _take(self, segments: Iterator[Segment]) -> None:
        for segment in segments:
            with open_outbox(self._directory) as outbox:
                for name, event in segment.events.items():
                    outbox.add(request_body(name, loads(event.line), self._agent))

    def _finish(self) -> None:
        if not self.flush(self._close_timeout):
            log.warning("records that Witness has not sealed stay in %s for the next start", self._directory)

    def _work(self) -> float:
        if (pause := self._paused_until - time.monotonic()) > 0:
            delay = self._journal.finish_if_due()
            self._drain()
            return min(pause, delay)
        try:
            sending = Lock(make_folder(self._directory / "sending"), wait=False)
        except BlockingIOError:  # Another sealer is sending, and will send ours too.
            self._move_to_outbox()
            return 5 * _POLL_SECONDS
        with sending:
            if not isinstance(step := self._next_request(), Pending):
                self._move_to_outbox()  # Only now, so that a burst of calls shares one journal file.
                step = self._next_request()
            if step is None:
                with self._outbox() as outbox:  # Any that are pending have been put off.
                    return self._retry_seconds if outbox.count("pending") else _IDLE_SECONDS
            pause = self._send(step) if isinstance(step, Pending) else step
        self._paused_until = time.monotonic() + pause
        return pause

    def _next_request(self) -> Pending | float | None:
        with self._outbox() as outbox:
            return outbox.next_request(self._per_minute, 2 * self._backoff(_MOST_DOUBLINGS + 1))

    def _send(self, pending: Pending) -> float:
        """Returns 0 if the record is settled, and otherwise how long to leave Witness alone."""
        request = {name: value for name, value in pending.request.items() if name != "chainKey"}
        request |= {"chainKey": self._chain_key} if self._chain_key else {}
        record_id, reply = request["decisionId"], self._witness.seal(request)
        settled = reply.kind in ("sealed", "refused")
        self._failures_in_a_row = 0 if settled else self._failures_in_a_row + 1
        pause = self._backoff(_MOST_DOUBLINGS + 1 if reply.kind == "misconfigured" else self._failures_in_a_row)
        if reply.kind != "sealed":
            self._error = printable(reply)
            log.log(*_MESSAGES[reply.kind], {"id": record_id, "outbox": self._directory, "error": self._error})
        with self._outbox() as outbox:
            outbox.count_request()
            if settled:
                result = {"schema": _RESULT_SCHEMA, "decisionId": record_id, "result": reply.kind}
                result |= {"status": reply.status, "reply": reply.body}
                outbox.settle(result | ({"request": request} if reply.kind == "refused" else {}))
            elif reply.kind == "failed":  # One bad record must not hold up the rest.
                failures = pending.failures + 1
                outbox.put_off(record_id, pause + self._backoff(failures) if failures >= _TRIES_IN_TURN else 0)
        return pause

    def _backoff(self, failures: int) -> float:
        return self._retry_seconds * (1 << min(failures - 1, _MOST_DOUBLINGS)) if failures else 0.0

    def _run(self) -> None:
        try:
            super()._run()
        finally:
            self._witness.close()

    def _after_fork(self) -> None:
        super()._after_fork()
        self._witness.after_fork()


_AGAIN = (logging.WARNING, "Witness has not sealed %(id)s, which will be sent again: %(error)s")
_MESSAGES = {
    "refused": (logging.ERROR, "Witness refused %(id)s, which %(outbox)s keeps for resend_refused(): %(error)s"),
    "misconfigured": (logging.ERROR, "this API key or address does not work, so %(outbox)s keeps all: %(error)s"),
    "failed": _AGAIN,
    "unreachable": _AGAIN,
}
