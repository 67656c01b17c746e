"""The middleware: it ties a gate to an agent, and meets each of that agent's calls first."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain.agents.middleware.types import TracePolicy, omit_payload
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from csoai_extras.gate import Args, Asserter, BundleSource, DidJson, Gate, Sealer
from csoai_extras.governance.ruling import Ruling
from csoai_min import StrPath

from . import canary, hooks, intercept
from .attempt import Attempt, config_of
from .guard import aguard, guard
from .passage import Place
from .scope import IN_FORCE, Scope, state_schema_for, with_gate

ToolResult = ToolMessage | Command[Any]

_NODE_HANDLERS = ("ToolNode._run_one.<locals>.execute", "ToolNode._arun_one.<locals>.execute")


class GovernanceMiddleware(AgentMiddleware[Any, Any, Any]):
    """Governs every tool call made while its agent runs. Make one with `build`."""

    trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)

    def __init__(self, gate: Gate) -> None:
        hooks.install(intercept.METHODS + intercept.FUNCTIONS)
        canary.prove()
        self.gate = gate
        self.state_schema = state_schema_for(gate)

    def decide(self, tool_name: str, args: Args) -> Ruling:
        """What the governance and the asserter say of a call. This asks no human, and spends and records nothing."""
        return self.gate.decide(tool_name, args)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        if self._node_comes_next(handler):
            return handler(request)
        return guard(self._scope(request), Attempt.first(request), Place.MIDDLEWARE, lambda: handler(request))

    def awrap_tool_call(  # type: ignore[override]
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> Awaitable[ToolResult]:
        # Not `async def`: LangChain would add a task and two trips to a thread for tracing, even with tracing off.
        if self._node_comes_next(handler):
            return handler(request)
        return aguard(self._scope(request), Attempt.first(request), Place.MIDDLEWARE, lambda: handler(request))

    def _node_comes_next(self, handler: object) -> bool:
        """With no middleware further in, there is nobody to keep a refused call from. The tool node will judge it."""
        scope = IN_FORCE.get()
        if (
            scope is None
            or self.gate not in scope.gates
            or getattr(handler, "__qualname__", None) not in _NODE_HANDLERS
        ):
            return False
        return all(hook.outermost() for hook in intercept.TOOL_NODE)

    def _scope(self, request: ToolCallRequest) -> Scope:
        """The graph's scope. There is none if other code has put this hook in a tool node of its own."""
        scope = IN_FORCE.get()
        if scope is not None and self.gate in scope.gates:
            return scope
        hooks.repair()
        return with_gate(scope, self.gate, [config_of(request) or {}])


def build(
    *,
    environment: str,
    bundle_source: BundleSource,
    did_json: DidJson,
    capability_map: Mapping[str, str] | None = None,
    sealer: Sealer | None = None,
    conditions_asserter: Asserter | None = None,
    ungoverned_tools: Iterable[str] = frozenset(),
    escalate: bool = False,
    refresh_seconds: float = 60.0,
    state: StrPath | None = None,
    accept_prose: bool = False,
) -> GovernanceMiddleware:
    """Make the middleware to pass in `middleware=[...]`. The arguments are those of `csoai_extras.gate.Gate`."""
    gate = Gate(
        environment=environment,
        bundle_source=bundle_source,
        did_json=did_json,
        capability_map=capability_map,
        sealer=sealer,
        conditions_asserter=conditions_asserter,
        ungoverned_tools=ungoverned_tools,
        escalate=escalate,
        refresh_seconds=refresh_seconds,
        state=state,
        accept_prose=accept_prose,
    )
    return GovernanceMiddleware(gate)
