"""Ask a human through LangGraph's `interrupt`, and match each answer to the call that it was given for.

LangGraph resumes a task from its start, and hands answers to `interrupt` by position. By then the governance may have
changed, so that we would not ask again, and a rejection would be lost. Or we would ask for the first time, and take an
answer that was meant for another question. So each question is first written into the task's own list of answers, where
it is checkpointed with them, and its answer is the entry after it.

`langgraph.func.task` could pin a verdict too, but under `invoke` it waits on the pool that runs the tool calls, and a
handful of parallel calls deadlock.
"""

import dataclasses
import threading
from typing import Annotated, Any, Literal, NotRequired

from langchain.agents.middleware.human_in_the_loop import HITLRequest
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.types import interrupt
from pydantic import Field, ValidationError
from typing_extensions import TypedDict

from csoai_extras.governance.gate import Answer, Args
from csoai_extras.governance.ruling import Ruling

from .attempt import Attempt

SCRATCHPAD, SEND, CHECKPOINTER, RESUME = "__pregel_scratchpad", "__pregel_send", "__pregel_checkpointer", "__resume__"

_QUESTION = "csoai_question"  # Its value is the version of this stored entry.
_VERSION = 1
_lock = threading.Lock()  # A hand-built tool node runs several calls in one task, on several threads.


class ReviewDecision(TypedDict):
    type: Literal["approve", "reject"]
    message: NotRequired[str | None]
    approver: NotRequired[str | None]


class ReviewResponse(TypedDict):
    decisions: Annotated[list[ReviewDecision], Field(min_length=1, max_length=1)]


def may_review(config: RunnableConfig | None, *, asking: bool) -> bool:
    """Whether this is a graph task that can be resumed, and we may ask or may have asked before."""
    task = (config or {}).get("configurable", {})
    return bool(task.get(CHECKPOINTER) and SCRATCHPAD in task and (asking or task[SCRATCHPAD].resume))


class Interrupts:
    """The questions about one call."""

    def __init__(self, attempt: Attempt, call_id: str, answered: bool) -> None:
        self._attempt, self._call_id, self._answered = attempt, call_id, answered
        self._config: RunnableConfig = attempt.config or {}
        self._pad = self._config["configurable"][SCRATCHPAD]
        self._entries: list[Any] = self._pad.resume

    def answers(self) -> list[Answer]:
        with _lock:
            asked = [at for at in self._questions() if self._entries[at]["call_id"] == self._call_id]
            for _ in range(2 * len(asked)):
                self._pad.interrupt_counter()  # Step over our entries, so that the tool's own questions find theirs.
            return [self._answer(at) for at in asked]

    def ask(self, ruling: Ruling, args: Args) -> Answer | None:
        conditions = "\n".join(f"- {condition}" for condition in ruling.required_conditions)
        description = f'Governance grants "{ruling.capability}" only on these conditions:\n{conditions}'
        request: HITLRequest = {
            "action_requests": [{"name": self._attempt.name, "args": args, "description": description}],
            "review_configs": [{"action_name": self._attempt.name, "allowed_decisions": ["approve", "reject"]}],
        }
        with _lock:
            questions = self._questions()
            if any(self._entries[at]["call_id"] not in self._attempt.call_ids for at in questions):
                return None  # Pausing again would replay the other call, which would run twice on one approval.
            # Drop answers that nothing has read yet. They belong to a later question, which will be put again.
            del self._entries[max(self._pad.interrupt_counter(), questions[-1] + 2 if questions else 0) :]
            self._entries.append(
                {
                    _QUESTION: _VERSION,
                    "call_id": self._call_id,
                    "conditions": list(ruling.required_conditions),
                    "request": request,
                }
            )
            return self._answer(len(self._entries) - 1, new=True)

    def _questions(self) -> list[int]:
        found = [at for at, entry in enumerate(self._entries) if isinstance(entry, dict) and _QUESTION in entry]
        if any(self._entries[at][_QUESTION] != _VERSION for at in found):
            raise ValueError("this thread was paused by a later release of csoai-min; resume it with that release")
        return found

    def _answer(self, at: int, *, new: bool = False) -> Answer:
        """The answer to the question at this position. If there is none yet, the run pauses."""
        question = self._entries[at]
        pad = dataclasses.replace(self._pad, interrupt_counter=lambda: at + 1)
        if new or not self._answered:
            # An answer that names no question goes to whoever asks first, and LangGraph offers it again on later
            # resumes. It is ours only if it started this run, and the question had been put by then.
            pad = dataclasses.replace(pad, get_null_resume=lambda consume=False: None)
        task = self._config["configurable"]
        token = var_child_runnable_config.set({**self._config, "configurable": {**task, SCRATCHPAD: pad}})
        try:
            (decision,) = interrupt(question["request"], response_schema=ReviewResponse)["decisions"]
        except ValidationError:
            del self._entries[at + 1 :]  # If it were kept, no later answer could take its place.
            raise
        finally:
            var_child_runnable_config.reset(token)
            task[SEND]([(RESUME, list(self._entries))])
        approved, conditions = decision["type"] == "approve", tuple(question["conditions"])
        return Answer(approved, conditions, decision.get("approver"), decision.get("message"))
