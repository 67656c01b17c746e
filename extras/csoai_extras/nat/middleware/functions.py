"""Take each start of a NAT function to the gate.

A place in the function's list of middleware would not do. Other middleware can be added after it, and could then
change the arguments, answer from a cache or call the function again. So the gate goes on the function's own `_ainvoke`
and `_astream`, which are what the whole list leads to.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from nat.builder.context import Context, ContextState

from csoai_extras.gate import Call, Gate, Run
from csoai_extras.nat.middleware.approval import UserPrompts, has_user
from csoai_extras.nat.middleware.arguments import arguments_of


class _Place(NamedTuple):
    """Where in a governed workflow some code is running."""

    guard: "Guard"
    run: Run
    prompts: UserPrompts
    function: str | None = None  # None in the entry function
    invocation: str | None = None  # NAT's id for this call of the function


class _Unrecorded(AbstractAsyncContextManager["_Unrecorded"]):
    """Stands in for the gate's `Running` where a start needs no record."""

    value: Any = None

    def end(self, status: str) -> None:
        pass

    async def __aexit__(self, *error: object) -> None:
        pass


_Start = tuple[_Place, Any]  # Where a function runs, and the `Running` or `_Unrecorded` that takes its result.
_place: ContextVar[_Place | None] = ContextVar("csoai_nat_place", default=None)


class Guard:
    """Puts functions behind one gate."""

    def __init__(self, gate: Gate, approval_seconds: int | None) -> None:
        self._gate, self._approval_seconds = gate, approval_seconds
        self._runs: WeakKeyDictionary[object, _Place] = WeakKeyDictionary()
        self._unread: set[Any] = set()  # The streams that are waiting for their readers.

    def govern(self, function: Any, name: str, *, of_mcp: bool, unseen: bool) -> None:
        """Have each start of the function judged and recorded under this name."""

        async def judged(value: object) -> _Start:
            caller, invocation = self._caller(), Context.get().active_function.function_id
            place = caller._replace(function=name, invocation=invocation)
            if place == caller:  # Its `_astream` calls its own `_ainvoke`, or the reverse. That is still one start.
                return place, _Unrecorded()
            call = Call(
                name,
                arguments_of(function, value, of_mcp),
                call_id=invocation,
                unseen=unseen,
                reviewer=caller.prompts if has_user() else None,
                run=caller.run,
                subagent=caller.function,
            )
            return place, self._gate.running(call, await self._gate.acheck(call))  # A refusal raises GovernanceDenied.

        intercept(function, judged, self._unread)

    def start_runs_at(self, entry: Any) -> None:
        """The entry function is the run itself. It is not judged, and all that it calls belongs to one run."""

        async def unjudged(value: object) -> _Start:
            return self._caller(), _Unrecorded()

        intercept(entry, unjudged, self._unread)

    def close(self) -> None:
        """NAT does not close a stream that its reader has left, so its end is recorded with the workflow's."""
        for running in list(self._unread):
            running.end("cancelled")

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


def intercept(function: Any, start: Callable[[object], Awaitable[_Start]], unread: set[Any]) -> None:
    """Run each call of the function, single or streamed, after `start`. If that raises, the function does not run."""
    own_invoke, own_stream = function._ainvoke, function._astream

    async def invoke(value: object) -> object:
        place, running = await start(value)
        async with running:
            with _at(place):
                running.value = await own_invoke(value)
            return running.value

    async def stream(value: object) -> AsyncGenerator[object, None]:
        place, running = await start(value)
        async with running, aclosing(own_stream(value)) as chunks:
            running.value = []
            while True:
                with _at(place):  # For one step only: between steps, the caller's code runs in this same context.
                    try:
                        chunk = await anext(chunks)
                    except StopAsyncIteration:
                        return
                running.value.append(chunk)
                unread.add(running)
                try:
                    yield chunk
                except GeneratorExit:  # The event loop may be ending, and would not wait for a thread to record this.
                    running.end("cancelled")
                    raise
                finally:
                    unread.discard(running)

    function._ainvoke, function._astream = invoke, stream
    function.configure_middleware(function.middleware)  # The chain that NAT has built leads to the old methods.


@contextmanager
def _at(place: _Place) -> Iterator[None]:
    token = _place.set(place)
    try:
        yield
    finally:
        _place.reset(token)
