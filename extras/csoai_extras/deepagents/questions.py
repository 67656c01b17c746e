"""Keep the gate's questions in a LangGraph checkpoint, and match each answer to the question that it was given for.

LangGraph resumes a task from its start, and hands answers to `interrupt` by position. By then the governance may have
changed, so that we would not ask again, and a rejection would be lost. Or we would ask for the first time, and take an
answer that was meant for another question. So each question is written into the task's own list of answers, where it is
checkpointed with them, and its answer is the entry after it. Other code's calls of `interrupt` skip both.

A question is a dict with these members:

    csoai_question  2, the version of this format
    call_id         the call that it is about
    id, digest      the gate's `Question.id` and `Question.call_digest`
    conditions      the conditions, and
    request         the interrupt's value, as the human saw them
    state           "open" until it is answered, then "answered"; or "spent", for a format 1 approval that was used
    postponed       true if it only offers to try again after an outage. It may be left unanswered, and approves nothing
    waiting         answers for code inside the tool, which could not start because of this question

Format 1 has only the first two, `conditions` and `request`.

`langgraph.func.task` could pin a verdict too, but under `invoke` it waits on the pool that runs the tool calls, and a
handful of parallel calls deadlock.
"""

import dataclasses
import hashlib
from typing import Annotated, Any, Literal, NotRequired

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt
from pydantic import Field
from typing_extensions import TypedDict

from .scope import Scope

SCRATCHPAD, SEND, CHECKPOINTER = "__pregel_scratchpad", "__pregel_send", "__pregel_checkpointer"
RESUME, RESUME_MAP, RESUMING = "__resume__", "__pregel_resume_map", "__pregel_resuming"

_QUESTION, _VERSION = "csoai_question", 2

Entry = dict[str, Any]


class ReviewDecision(TypedDict):
    type: Literal["approve", "reject"]
    message: NotRequired[str | None]
    approver: NotRequired[str | None]


class ReviewResponse(TypedDict):
    decisions: Annotated[list[ReviewDecision], Field(min_length=1, max_length=1)]


def questions_of(scope: Scope, config: RunnableConfig | None) -> "Questions | None":
    """The questions of the graph task that is running, or None if it cannot be paused."""
    task = (config or {}).get("configurable", {})
    if config is None or not task.get(CHECKPOINTER) or SCRATCHPAD not in task:
        return None
    with scope.lock:
        pad = task[SCRATCHPAD]
        if not isinstance(pad.interrupt_counter, Questions):
            object.__setattr__(pad, "interrupt_counter", Questions(scope, config))
        questions: Questions = pad.interrupt_counter
    if questions.waiting_by_id:  # Each call of a task has its own copy of the config.
        task[RESUME_MAP] = questions.waiting_by_id | (task.get(RESUME_MAP) or {})
    return questions


class Questions:
    """The gate's questions in one execution of a graph task. Making it reads the answer that resumed the task."""

    def __init__(self, scope: Scope, config: RunnableConfig) -> None:
        self.scope = scope
        """The scope for the task's tools."""
        self.pause: GraphInterrupt | None = None
        """The open question. While there is one, no tool starts in this task, and the task cannot finish."""
        self.unheard = False
        """The task was resumed with an answer to one of our questions, and the gate has not acted on it yet."""
        self.waiting_by_id: dict[str, Any] = {}
        self._config, self._task = config, config["configurable"]
        self._pad = self._task[SCRATCHPAD]
        self._entries: list[Any] = self._pad.resume
        self._next_position = self._pad.interrupt_counter
        self._by_id: dict[str, Any] = dict(self._task.get(RESUME_MAP) or {})
        if positions := self._positions():
            for at in positions:
                self._upgrade(at)
            try:
                if self._entries[positions[-1]]["state"] == "open":
                    self._read_answer(positions[-1])
            finally:
                self.save()

    def __call__(self) -> int:
        """The position of the next answer for other code's `interrupt`."""
        if self.pause is not None:
            raise self.pause
        ours = {at + step for at in self._positions() for step in (0, 1)}
        while (position := self._next_position()) in ours:
            pass
        return int(position)

    def answered(self) -> list[tuple[Entry, ReviewDecision]]:
        """Each question that has an answer, and that answer."""
        closed = [at for at in self._positions() if self._entries[at]["state"] != "open"]
        return [(self._entries[at], self._entries[at + 1]["decisions"][0]) for at in closed]

    def ask(self, entry: Entry, *, only_to_keep_answers: bool = False) -> None:
        """Pause the run with a question. If another is open, pause with that one."""
        with self.scope.lock:
            if self.pause is None:
                waiting = self._take_waiting()
                if only_to_keep_answers and not (waiting or self.unheard):
                    return
                self._entries.append({_QUESTION: _VERSION, **entry, "state": "open", "waiting": waiting})
                self.pause = self._pause_for(len(self._entries) - 1)
                self.save()
        raise self.pause

    def save(self) -> None:
        """Have the whole list checkpointed. Each `interrupt` saves only as far as its own answer."""
        if self._entries:
            self._task[SEND]([(RESUME, list(self._entries))])

    def _positions(self) -> list[int]:
        return [at for at, entry in enumerate(self._entries) if isinstance(entry, dict) and _QUESTION in entry]

    def _upgrade(self, at: int) -> None:
        entry = self._entries[at]
        if entry[_QUESTION] == _VERSION:
            return
        if entry[_QUESTION] != 1:
            raise ValueError("this thread was paused by a later release of csoai-min; resume it with that release")
        # An answer that was stored in format 1 has been acted on, though the gate's state does not know of that.
        stored = at + 1 < len(self._entries) and _id_of(self._pause_for(at)) not in self._by_id
        question_id = hashlib.sha256(f"{entry['call_id']} {at}".encode()).hexdigest()[:32]
        added: Entry = {"id": question_id, "digest": None, "postponed": False, "waiting": {}}
        self._entries[at] = {**entry, **added, _QUESTION: _VERSION, "state": "spent" if stored else "open"}

    def _read_answer(self, at: int) -> None:
        # LangGraph may have appended an answer that is addressed to the task's first interrupt, and not to this one.
        del self._entries[at + 1 :]
        entry, pause = self._entries[at], self._pause_for(at)
        answer = self._by_id.pop(_id_of(pause), None)
        # An answer that names no question goes to whoever asks first, and LangGraph offers it again on later resumes.
        # It is ours only if it started this invocation, and this is the question that the human was shown.
        if (
            answer is None
            and self.scope.unaddressed
            and (self.scope.shown is None or _id_of(pause) in self.scope.shown)
        ):
            answer = self._pad.get_null_resume(True)
        if answer is None and not entry["postponed"]:
            self.pause = pause
            return
        answer = {"decisions": [{"type": "approve"}]} if answer is None else answer
        self._entries.append(self._interrupt(entry, [answer]))  # A malformed answer raises, and is not kept.
        self._entries[at] = {**entry, "state": "answered", "waiting": {}}
        self.unheard = True
        self._offer_waiting(entry["waiting"])

    # A tool that paused starts again when its answer comes, and so it is judged again. If the gate then pauses too,
    # that answer would be lost, and the tool would ask for it without end. So it waits in the gate's question.

    def _take_waiting(self) -> dict[str, Any]:
        if not self._task.get(RESUMING):
            return {}
        waiting: dict[str, Any] = {"by_id": self._by_id} if self._by_id else {}
        if self.scope.unaddressed and (answer := self._pad.get_null_resume(True)) is not None:
            waiting |= {"unaddressed": answer, "shown": self.scope.shown}
        return waiting

    def _offer_waiting(self, waiting: dict[str, Any]) -> None:
        self.waiting_by_id = waiting.get("by_id", {})
        self._by_id = self.waiting_by_id | self._by_id
        if "unaddressed" in waiting:
            left = [waiting["unaddressed"]]

            def get_answer(consume: bool = False) -> Any:
                return (left.pop() if consume else left[0]) if left else None

            object.__setattr__(self._pad, "get_null_resume", get_answer)
            self.scope = dataclasses.replace(self.scope, unaddressed=True, shown=waiting["shown"])

    def _pause_for(self, at: int) -> GraphInterrupt:
        """What pauses the run with the question at this position."""
        try:
            self._interrupt(self._entries[at], self._entries[: at + 1], position=at + 1)
        except GraphInterrupt as pause:
            return pause
        raise RuntimeError("LangGraph did not pause")

    def _interrupt(self, entry: Entry, answers: list[Any], position: int = 0) -> ReviewResponse:
        """Call `interrupt` on a list of our own. It returns the answer at this position, validated, or raises."""
        pad = dataclasses.replace(
            self._pad, resume=answers, interrupt_counter=lambda: position, get_null_resume=lambda consume=False: None
        )
        task = {**self._task, SCRATCHPAD: pad, SEND: lambda writes: None}
        token = var_child_runnable_config.set({**self._config, "configurable": task})
        try:
            return interrupt(entry["request"], response_schema=ReviewResponse)
        finally:
            var_child_runnable_config.reset(token)


def _id_of(pause: GraphInterrupt) -> str:
    return str(pause.args[0][0].id)
