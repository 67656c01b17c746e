"""Hand rulings and results to the sealer."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from types import TracebackType

from csoai_extras.governance.ruling import CallResult, Ruling, Status

from .arguments import private_copy
from .calls import Args, Call
from .threads import Workers

Sealer = Callable[[str, Ruling, Args], object]

log = logging.getLogger("csoai_min.governance")


class Unrecorded(Exception):
    """The sealer failed. The text names only the type of its error, since the model is told."""


class Recorder:
    """A sealer, or none."""

    def __init__(self, sealer: Sealer | None, workers: Workers, inline: bool) -> None:
        self._sealer, self.workers = sealer, workers
        self._take_result: Callable[[CallResult], object] | None = getattr(sealer, "result", None)
        self.needs_worker = sealer is not None and not inline
        self.takes_results = self._take_result is not None

    def ruling(self, call: Call, ruling: Ruling) -> None:
        """Return once the sealer has the ruling, or raise Unrecorded."""
        if self._sealer is None:
            return
        try:
            recordable = replace(ruling, detail="") if ruling.detail else ruling
            returned = self._sealer(call.tool, recordable, private_copy(call.args))
            if returned is not None and inspect.isawaitable(returned):  # As from a lambda around an async function.
                raise TypeError("the sealer must not be async, since nothing awaits it")
        except Exception as error:
            log.exception("the sealer failed on %r, so the call is refused", call.tool)
            if ruling.allowed:  # Of several sealers, another may have recorded it.
                self.result(CallResult(call.tool, ruling, "not_run", 0.0, None))
            raise Unrecorded(f"the sealer raised {type(error).__name__}") from None

    def result(self, result: CallResult) -> None:
        """The tool has run by now, so a failure is only logged. `audit` then shows a call that has no result."""
        try:
            if self._take_result is not None:
                self._take_result(result)
        except Exception:
            log.exception("the sealer failed on the result of %r", result.tool)


class Running:
    """One start of a tool. Use it in `with` or `async with` around the tool, and set `value` to what that returns."""

    def __init__(self, recorder: Recorder, call: Call, ruling: Ruling) -> None:
        self.value: object = None
        self._recorder, self._tool, self._ruling = recorder, call.tool, ruling
        self._started, self._ended = perf_counter(), False

    def end(self, status: Status, value: object = None) -> None:
        """Record how the call ended. Only the first end counts."""
        if (result := self._result(status, value)) is not None:
            self._recorder.result(result)

    async def aend(self, status: Status, value: object = None) -> None:
        """`end`, off the event loop. The result is recorded even if this is cancelled."""
        if not self._recorder.needs_worker:
            self.end(status, value)
        elif (result := self._result(status, value)) is not None:
            await asyncio.shield(asyncio.wrap_future(self._recorder.workers.submit(self._recorder.result, result)))

    def _result(self, status: Status, value: object) -> CallResult | None:
        ended, self._ended = self._ended, True
        if ended or not self._recorder.takes_results:
            return None
        return CallResult(self._tool, self._ruling, status, perf_counter() - self._started, value)

    def _ending(self, error: BaseException | None) -> tuple[Status, object]:
        if error is None:
            return "returned", self.value
        # What is no Exception stopped the tool from outside: a cancelled task, Ctrl-C or an exit.
        return "raised" if isinstance(error, Exception) else "cancelled", error

    def __enter__(self) -> "Running":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.end(*self._ending(error))

    async def __aenter__(self) -> "Running":
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        await self.aend(*self._ending(error))
