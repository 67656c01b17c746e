"""The middleware: it ties a gate to an agent, and meets each of that agent's calls first."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain.agents.middleware.types import TracePolicy, omit_payload
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from csoai_extras.governance.gate import Args, Asserter, DidJson, Gate, Sealer
from csoai_extras.governance.refresh import BundleSource
from csoai_extras.governance.ruling import Ruling

from . import intercept
from .attempt import Attempt
from .guard import aguard, guard
from .scope import Scope, current_scope, state_schema_for

ToolResult = ToolMessage | Command[Any]


class GovernanceMiddleware(AgentMiddleware[Any, Any, Any]):
    """Governs every tool call made while its agent runs. Make one with `build`."""

    trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)

    def __init__(self, gate: Gate) -> None:
        intercept.install()
        self.gate = gate
        self.state_schema = state_schema_for(gate)

    def decide(self, tool_name: str, args: Args) -> Ruling:
        """What the governance and the asserter say of a call. This asks no human and seals nothing."""
        return self.gate.decide(tool_name, args)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        return guard(self._scope(), Attempt.first(request), lambda: handler(request))

    def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> Coroutine[Any, Any, ToolResult]:
        # Not `async def`: LangChain would add a task and two trips to a thread for tracing, even with tracing off.
        return aguard(self._scope(), Attempt.first(request), lambda: handler(request))

    def _scope(self) -> Scope:
        return Scope.within(current_scope(), self.gate)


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
) -> GovernanceMiddleware:
    """Make the middleware to pass in `middleware=[...]`. The arguments are those of `governance.gate.Gate`."""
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
    )
    return GovernanceMiddleware(gate)
