"""Which gates govern the code that is running now."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, TypedDict
from weakref import WeakValueDictionary

from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.runnables import RunnableConfig
from langgraph.channels import UntrackedValue
from langgraph.pregel import Pregel
from langgraph.types import Command

from csoai_extras.governance.gate import Gate

if TYPE_CHECKING:
    from .attempt import Attempt

_CHANNEL = "csoai_gate"


@dataclass(eq=False)
class Scope:
    """The gates around a run, outermost first. A call must pass them all."""

    gates: tuple[Gate, ...]
    answered: bool = False
    """The run was started by an answer that names no question, as in `Command(resume={"decisions": ...})`."""
    repeats: dict[str, Iterator[int]] = field(default_factory=dict)
    """Numbers the calls that are alike in every other way."""

    @staticmethod
    def within(outer: Scope | None, gate: Gate) -> Scope:
        if outer is None:
            return Scope((gate,))
        return outer if gate in outer.gates else Scope((*outer.gates, gate), outer.answered)


# The scope in force, and the call that it has cleared to run, if any.
IN_FORCE: ContextVar[tuple[Scope | None, Attempt | None]] = ContextVar("csoai_scope", default=(None, None))

# A bare thread has none of its parent's context. If it is handed the tool's config, that still names the graph task.
BY_TASK: WeakValueDictionary[str, Scope] = WeakValueDictionary()


def task_of(config: RunnableConfig | None) -> str:
    """The graph task that a config belongs to, or "". It is the same when the task is resumed."""
    return str(((config or {}).get("configurable") or {}).get("checkpoint_ns") or "")


def current_scope(config: RunnableConfig | None = None) -> Scope | None:
    return IN_FORCE.get()[0] or BY_TASK.get(task_of(config))


class _Mark(UntrackedValue[Any]):
    """A channel that is never written or stored. It is how a compiled graph shows which gate it was built with."""

    gate: Gate


def state_schema_for(gate: Gate) -> Any:
    mark = _Mark(object)
    mark.gate = gate
    members = {_CHANNEL: Annotated[object, PrivateStateAttr, mark]}
    return TypedDict("GovernedState", members, total=False)  # type: ignore[operator]


def scope_of_graph(graph: Pregel[Any, Any, Any, Any], given: object, config: RunnableConfig | None) -> Scope | None:
    """The scope for a graph that is about to start: its caller's, and its own gate if it has one."""
    outer, mark = current_scope(config), graph.channels.get(_CHANNEL)
    if isinstance(given, Command) and _names_no_question(given.resume):
        # Noted for any graph, since a governed agent may be one of its nodes.
        outer = Scope(outer.gates if outer else (), answered=True)
    return Scope.within(outer, mark.gate) if isinstance(mark, _Mark) else outer


def _names_no_question(resume: object) -> bool:
    by_id = isinstance(resume, dict) and all(re.fullmatch("[0-9a-f]{32}", str(key)) for key in resume)
    return resume is not None and not by_id
