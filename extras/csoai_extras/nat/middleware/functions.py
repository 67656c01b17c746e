"""Take each start of a NAT function to the gate.

A place in the function's list of middleware would not do. Other middleware can be added after it, and could then
change the arguments, answer from a cache or call the function again. So the gate goes on the function's own `_ainvoke`
and `_astream`, which are what the whole list leads to.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from nat.builder.context import Context, ContextState

from csoai_extras.gate import Call, Gate, Run, Running
from csoai_extras.nat.middleware.approval import UserPrompts, has_user
from csoai_extras.nat.middleware.arguments import arguments_of


class _Place(NamedTuple):
    """Where in a governed workflow some code is running."""

    guard: "Guard"
    run: Run
    prompts: UserPrompts
    function: str | None = None  # None in the entry function
    invocation: str | None = None  # NAT's id for this call of the function


class _Unrecorded:
    """Holds a result that needs no record."""

    value: Any = None


_Start = tuple[_Place, Any]  # Where a function runs, and the `Running` or `_Unrecorded` that takes its result.
_place: ContextVar[_Place | None] = ContextVar("csoai_nat_place", default=None)


class Guard:
    """Puts functions behind one gate."""

    def __init__(self, gate: Gate, approval_seconds: int | None) -> None:
        self._gate, self._approval_seconds = gate, approval_seconds
        self._runs: WeakKeyDictionary[object, _Place] = WeakKeyDictionary()
        self._open: set[Running] = set()

    def govern(self, function: Any, name: str, *, of_mcp: bool, unseen: bool) -> None:
        """Have each start of the function judged and recorded under this name."""

        @asynccontextmanager
        async def judged(value: object) -> AsyncIterator[_Start]:
            caller, invocation = self._caller(), Context.get().active_function.function_id
            place = caller._replace(function=name, invocation=invocation)
            if place == caller:  # Its `_astream` calls its own `_ainvoke`, or the reverse. That is still one start.
                yield place, _Unrecorded()
                return
            call = Call(
                name,
                arguments_of(function, value, of_mcp),
                call_id=invocation,
                unseen=unseen,
                reviewer=caller.prompts if has_user() else None,
                run=caller.run,
                subagent=caller.function,
            )
            ruling = await self._gate.acheck(call)
            async with self._gate.running(call, ruling) as running:  # This raises GovernanceDenied for a refusal.
                self._open.add(running)
                try:
                    yield place, running
                finally:
                    self._open.discard(running)

        intercept(function, judged)

    def start_runs_at(self, entry: Any) -> None:
        """The entry function is the run itself. It is not judged, and all that it calls belongs to one run."""

        @asynccontextmanager
        async def unjudged(value: object) -> AsyncIterator[_Start]:
            yield self._caller(), _Unrecorded()

        intercept(entry, unjudged)

    async def close(self) -> None:
        """Record the end of what is still running. NAT does not close a stream that its reader has left."""
        for running in list(self._open):
            await running.aend("cancelled")

    def _caller(self) -> _Place:
        """The place of the calling function, or else the start of NAT's current run.

        NAT makes a new event stream for each run, so that stands for the run. Its `workflow_run_id` cannot, because
        an HTTP client may choose that, and so could join another client's run.
        """
        place = _place.get()
        if place and place.guard is self:
            return place
        stream = ContextState.get().event_stream.get()
        if stream not in self._runs:
            self._runs[stream] = _Place(self, Run(), UserPrompts(self._approval_seconds))
        return self._runs[stream]


def intercept(function: Any, start: Callable[[object], AbstractAsyncContextManager[_Start]]) -> None:
    """Run each call of the function, single or streamed, inside `start`. If that raises, the function does not run."""
    own_invoke, own_stream = function._ainvoke, function._astream

    async def invoke(value: object) -> object:
        async with start(value) as (place, running):
            with _at(place):
                running.value = await own_invoke(value)
            return running.value

    async def stream(value: object) -> AsyncGenerator[object, None]:
        async with start(value) as (place, running), aclosing(own_stream(value)) as chunks:
            running.value = []
            while True:
                with _at(place):  # For one step only: between steps, the caller's code runs in this same context.
                    try:
                        chunk = await anext(chunks)
                    except StopAsyncIteration:
                        return
                running.value.append(chunk)
                yield chunk

    function._ainvoke, function._astream = invoke, stream
    function.configure_middleware(function.middleware)  # The chain that NAT has built leads to the old methods.


@contextmanager
def _at(place: _Place) -> Iterator[None]:
    token = _place.set(place)
    try:
        yield
    finally:
        _place.reset(token)
