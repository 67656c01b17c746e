"""Put a call to the gates in scope, then run it or tell the model why not."""

import hashlib
import itertools
from collections.abc import Awaitable, Callable
from typing import TypeVar

from langchain_core.messages import ToolMessage

from csoai_extras.governance.gate import Call, Gate
from csoai_extras.governance.ruling import Ruling

from .attempt import Attempt
from .review import Interrupts, may_review
from .scope import BY_TASK, IN_FORCE, Scope, task_of

T = TypeVar("T")

# The asserter and the sealer are the operator's own code. A tool that they use is not the agent's conduct.
_OUTSIDE = Scope(()), None


class GovernanceDenied(Exception):
    """Governance refused a call that code made itself, so there was no model to answer."""

    def __init__(self, decision: Ruling, tool: str) -> None:
        super().__init__(decision, tool)
        self.decision, self.tool = decision, tool

    def __str__(self) -> str:
        lines = [f'Governance refused "{self.tool}", and it did not run: {self.decision.reason}']
        lines.append(f"Clauses: {', '.join(self.decision.governing_clause_refs)}")
        if self.decision.required_conditions:
            lines += ["Conditions:", *(f"- {condition}" for condition in self.decision.required_conditions)]
        return "\n".join(lines)


def guard(scope: Scope, attempt: Attempt, proceed: Callable[[], T]) -> T | ToolMessage:
    """Call `proceed` only if every gate allows the attempt."""
    calls = _calls(scope, attempt)
    token = IN_FORCE.set(_OUTSIDE)
    try:
        for gate, call in calls:
            if not (ruling := gate.check(call)):
                raise GovernanceDenied(ruling, attempt.name)
        IN_FORCE.set((scope, attempt))
        return proceed()
    except GovernanceDenied as denial:
        return _tell_model(attempt, denial)
    finally:
        IN_FORCE.reset(token)


async def aguard(scope: Scope, attempt: Attempt, proceed: Callable[[], Awaitable[T]]) -> T | ToolMessage:
    """Await `proceed` only if every gate allows the attempt."""
    calls = _calls(scope, attempt)
    token = IN_FORCE.set(_OUTSIDE)
    try:
        for gate, call in calls:
            if not (ruling := await gate.acheck(call)):
                raise GovernanceDenied(ruling, attempt.name)
        IN_FORCE.set((scope, attempt))
        return await proceed()
    except GovernanceDenied as denial:
        return _tell_model(attempt, denial)
    finally:
        IN_FORCE.reset(token)


def _calls(scope: Scope, attempt: Attempt) -> list[tuple[Gate, Call]]:
    """What to ask of each gate: nothing, if they have cleared this very call further out."""
    cleared_in, cleared = IN_FORCE.get()
    if cleared_in is scope and cleared is not None and not cleared.final:
        attempt.call_ids = cleared.call_ids
        if cleared.covers(attempt):
            return []
    if not scope.gates:
        return []
    if task := task_of(attempt.config):
        BY_TASK[task] = scope
    calls = []
    for depth, gate in enumerate(scope.gates):
        reviewed = bool(task) and may_review(attempt.config, asking=gate.escalate)
        call_id = _call_id(scope, f"{task} {depth}", attempt) if task and (gate.seals or reviewed) else ""
        attempt.call_ids += (call_id,)
        reviewer = Interrupts(attempt, call_id, scope.answered) if reviewed else None
        call = Call(attempt.name, attempt.args, call_id, attempt.tool_call_id, attempt.parse, attempt.unseen, reviewer)
        calls.append((gate, call))
    return calls


def _call_id(scope: Scope, place: str, attempt: Attempt) -> str:
    """An id that comes out the same when a task is resumed. A task's name is random, so it hides the arguments."""
    digest = hashlib.sha256(place.encode() + b"\0" + attempt.fingerprint).hexdigest()[:32]
    return f"{digest}{next(scope.repeats.setdefault(digest, itertools.count()))}"


def _tell_model(attempt: Attempt, denial: GovernanceDenied) -> ToolMessage:
    if attempt.tool_call_id is None:
        raise denial
    text = str(denial)
    if denial.tool != attempt.name:
        text = f'"{attempt.name}" stopped part of the way through. {text}'
    return ToolMessage(text, tool_call_id=attempt.tool_call_id, name=attempt.name, status="error")
