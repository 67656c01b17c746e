"""What an adapter brings to the gate: a call, the run that it belongs to, and a way to reach a human."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from uuid import uuid4

from csoai_extras.governance.decision import Kind

Args = dict[str, Any]


class Run:
    """One run of an agent, with all its subagents. `run.tools` and the budgets `per: run` count within it.

    Give a name to a run that another process may continue, such as a LangGraph thread: its history is then kept in
    the gate's state. A run without a name is new, and its `run.tools` lasts as long as this object.
    """

    def __init__(self, name: str | None = None) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"a run's name must be text, got a {type(name).__name__}")
        self.durable = name is not None
        self.id = uuid4().hex if name is None else name


class Answer(NamedTuple):
    """What a human said to a `Question`. An approval is good for one start of the tool."""

    approved: bool
    """Only True approves."""
    question_id: str
    call_digest: str
    conditions: tuple[str, ...]
    approver: str | None = None
    message: str | None = None


class Question(NamedTuple):
    """A call put to a human. An adapter that pauses must store `id`, `call_digest` and `conditions` for the answer."""

    id: str
    tool: str
    args: Args
    """As the tool will receive them."""
    call_digest: str
    """See `arguments.call_digest`. An approval covers only the call that has this digest."""
    conditions: tuple[str, ...]
    description: str
    """Why a human is needed, in words. It does not show the arguments."""

    def answer(self, approved: bool, approver: str | None = None, message: str | None = None) -> Answer:
        return Answer(approved, self.id, self.call_digest, self.conditions, approver, message)


class Reviewer:
    """A way to reach a human about one call. An adapter overrides what it can do.

    Any method may raise in order to pause the run, and the gate lets that exception through. They are called on the
    thread, and in the context, of the caller of `check` or `acheck`.
    """

    def answers(self) -> Sequence[Answer]:
        """Every answer already given about this call, such as those in a checkpoint. Spent ones may be among them."""
        return ()

    def ask(self, question: Question) -> Answer | None:
        """Put a question, which the gate has already recorded. None means that no answer will come."""
        return None

    async def aask(self, question: Question) -> Answer | None:
        """`ask`, for `acheck`."""
        return self.ask(question)

    def postpone(self, reason: str) -> None:
        """An approval cannot be used yet, since something is unavailable. Pause to keep it, or return to refuse."""


class Call(NamedTuple):
    """A tool that is about to start."""

    tool: str
    """For a resource this is its URI, and for a prompt its name."""
    args: Args
    """As they were sent."""
    call_id: str = ""
    """See `Ruling`. Without one, the call counts as new."""
    tool_call_id: str | None = None
    parse: Callable[[Args], Args] | None = None
    """Gives the arguments as the tool will receive them, as JSON values, or raises `UnfitArguments`.

    The text of any other ValueError may quote an argument, so the model is told it and the trail is not.
    """
    unseen: bool = False
    """The call hands work to something that the gate cannot watch."""
    reviewer: Reviewer | None = None
    schema: Mapping[str, Any] | None = None
    """The JSON Schema of a tool that has no `parse`. The arguments are validated against it before a rule sees them."""
    run: Run | None = None
    """Without one, all of a gate's calls are one run."""
    subagent: str | None = None
    kind: Kind = "tool"
    always_validate: bool = False
    """Check the arguments against `schema` even if no rule reads them."""
