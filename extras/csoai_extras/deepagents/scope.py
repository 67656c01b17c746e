"""Which gates govern the code that is running now, and which run and subagent it belongs to."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Annotated, Any, Self, TypedDict
from weakref import WeakValueDictionary

from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.channels import UntrackedValue
from langgraph.pregel import Pregel
from langgraph.types import Command

from csoai_extras.gate import Gate, Run

from . import hooks

Graph = Pregel[Any, Any, Any, Any]

_CHANNEL = "csoai_gate"


@dataclass(eq=False)
class Scope:
    """The gates around one invocation of a graph, outermost first. A call must pass them all."""

    gates: tuple[Gate, ...]
    run: Run | None = None
    agent: str | None = None
    """The name in the graph's metadata, which a subagent inherits unless it has one of its own."""
    subagent: str | None = None
    unaddressed: bool = False
    """The invocation was started by an answer that names no question, as in `Command(resume={"decisions": ...})`."""
    shown: list[str] | None = None
    """The ids of the interrupts that such an answer can be meant for, if they are known."""
    lock: threading.Lock = field(default_factory=threading.Lock)
    """A hand-built tool node runs several calls in one task, on several threads."""
    _counts: dict[str, int] = field(default_factory=dict)
    _unfinished: dict[str, list[int]] = field(default_factory=dict)

    def take_number(self, call: str) -> int:
        """Number the calls that are alike in every other way."""
        with self.lock:
            if unfinished := self._unfinished.get(call):
                return unfinished.pop()
            self._counts[call] = self._counts.get(call, -1) + 1
            return self._counts[call]

    def free_number(self, call: str, number: int) -> None:
        """The call has not succeeded. So the next one like it is a retry, and gets the same number."""
        with self.lock:
            self._unfinished.setdefault(call, []).append(number)


IN_FORCE: ContextVar[Scope | None] = ContextVar("csoai_scope", default=None)
PASSAGE: ContextVar[Any] = ContextVar("csoai_passage", default=None)
"""The `Passage` of the call that is running."""

# A bare thread has none of its parent's context. If it is handed the tool's config, that still names the graph task.
BY_TASK: WeakValueDictionary[str, Scope] = WeakValueDictionary()


class in_force:
    """Put a scope in force, with the passage of the call that is running in it, if there is one."""

    def __init__(self, scope: Scope, passage: object = None) -> None:
        self._scope, self._passage = scope, passage

    def __enter__(self) -> None:
        self._tokens = IN_FORCE.set(self._scope), PASSAGE.set(self._passage)

    def __exit__(self, *error: object) -> None:
        IN_FORCE.reset(self._tokens[0])
        PASSAGE.reset(self._tokens[1])


def task_of(config: RunnableConfig | None) -> str:
    """The graph task that a config belongs to, or "". It is the same when the task is resumed."""
    return str(((config or {}).get("configurable") or {}).get("checkpoint_ns") or "")


def governing(config: RunnableConfig | None = None) -> Scope | None:
    """The scope in force, if it has a gate."""
    scope = IN_FORCE.get() or BY_TASK.get(task_of(config))
    return scope if scope is not None and scope.gates else None


class _Mark(UntrackedValue[Any]):
    """A channel that is never written or stored. It is how a compiled graph shows which gate it was built with."""

    gate: Gate | None = None

    def from_checkpoint(self, checkpoint: Any) -> Self:
        """LangGraph calls this as the graph starts. Unlike a wrapper, it cannot have been removed."""
        removed, scope = hooks.repair(), governing()
        if any(hook.owner is Pregel for hook in removed) and not (scope and self.gate in scope.gates):
            raise RuntimeError(
                "other code removed csoai-min's wrapper from LangGraph, so this run would not have been governed. "
                "The wrapper is back in place: start the run again"
            )
        return super().from_checkpoint(checkpoint)


def state_schema_for(gate: Gate) -> Any:
    mark = _Mark(object)
    mark.gate = gate
    members = {_CHANNEL: Annotated[object, PrivateStateAttr, mark]}
    return TypedDict("GovernedState", members, total=False)  # type: ignore[operator]


def scope_of_graph(graph: Graph, given: object, config: RunnableConfig | None) -> Scope | None:
    """The scope for a graph that is about to start: its caller's gates, and its own if it has one."""
    outer, mark = IN_FORCE.get() or BY_TASK.get(task_of(config)), graph.channels.get(_CHANNEL)
    unaddressed = is_unaddressed(given)
    if not (isinstance(mark, _Mark) or (outer and outer.gates)):
        return Scope((), unaddressed=True) if unaddressed else outer  # A governed agent may be one of its nodes.
    configs = [each for each in (config, graph.config, var_child_runnable_config.get()) if each]
    scope = with_gate(outer, mark.gate if isinstance(mark, _Mark) else None, configs)
    if outer is not None and outer.gates:
        named = scope.agent if scope.agent != outer.agent else None
        scope.subagent = named or outer.subagent or graph.get_name()
    if unaddressed:
        scope.unaddressed, scope.shown = True, None
    return scope


def with_gate(outer: Scope | None, gate: Gate | None, configs: Sequence[Mapping[str, Any]]) -> Scope:
    """A new scope inside `outer`. The outermost governed graph starts the run: its thread, or this one invocation."""
    outer = outer or Scope(())
    gates = outer.gates if gate is None or gate in outer.gates else (*outer.gates, gate)
    run = outer.run or Run(_setting(configs, "configurable", "thread_id"))
    agent = _setting(configs, "metadata", "lc_agent_name")
    return Scope(gates, run, agent, outer.subagent, outer.unaddressed, outer.shown)


def _setting(configs: Sequence[Mapping[str, Any]], section: str, key: str) -> str | None:
    """The first value that a config gives. LangGraph also takes a `thread_id` from outside its section."""
    values = (config.get(key, (config.get(section) or {}).get(key)) for config in configs)
    return next((str(value) for value in values if value not in (None, "")), None)


def is_unaddressed(given: object) -> bool:
    """Whether a graph's input is an answer that does not say which interrupt it is for."""
    if not isinstance(given, Command) or given.resume is None:
        return False
    return not (isinstance(given.resume, dict) and all(re.fullmatch("[0-9a-f]{32}", str(key)) for key in given.resume))
