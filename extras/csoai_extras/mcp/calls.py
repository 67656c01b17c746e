"""A request that runs a tool, reads a resource or gets a prompt becomes a call to the gate."""

import os
from functools import partial

from csoai_extras.gate import Args, Call, Gate, Reviewer, Run, UnfitArguments, refusal_text
from csoai_extras.governance.decision import Kind
from csoai_extras.governance.ruling import Status

from .approval import HandshakeReviewer, InputRequired, PausedCalls, StatelessReviewer, can_ask
from .messages import CAPABILITIES, INVALID_PARAMS, REFUSED, Message, RpcError, is_stateless, member, response
from .pending import Entry, Exchange, Pending
from .schemas import Schemas

GOVERNED: dict[str, tuple[Kind, str]] = {
    "tools/call": ("tool", "name"),
    "resources/read": ("resource", "uri"),
    "prompts/get": ("prompt", "name"),
}
"""For each method, the kind of thing that it uses, and the param that names it."""

MAX_CALLERS = 256


class Scope:
    """What lasts for one run. Without sessions, many connections share it."""

    def __init__(self, run: Run) -> None:
        self.run, self.paused = run, PausedCalls()
        self._schemas: dict[tuple[str, ...], Schemas] = {}

    def schemas(self, credentials: tuple[str, ...]) -> Schemas:
        """New credentials list the tools anew. So a caller whom the server turns away spends no budget."""
        if credentials not in self._schemas:
            if len(self._schemas) >= MAX_CALLERS:
                del self._schemas[next(iter(self._schemas))]
            self._schemas[credentials] = Schemas()
        return self._schemas[credentials]

    def forget_schemas(self) -> None:
        for schemas in self._schemas.values():
            schemas.forget()


class Calls:
    """The governed requests of one connection."""

    def __init__(self, gate: Gate, scope: Scope, pending: Pending) -> None:
        self._gate, self._scope, self._pending = gate, scope, pending
        self.client_capabilities: Message = {}  # From `initialize`.

    async def serve(self, request: Message, entry: Entry, exchange: Exchange) -> Message | None:
        """Judge, forward and record one request. Gives the proxy's own response, or None if the server gave one."""
        call = await self._call_for(request, exchange)
        try:
            ruling = await self._gate.acheck(call)
        except InputRequired as pause:
            return response(request["id"], pause.result)
        if not ruling:
            return _refusal(request, call, refusal_text(call.tool, ruling))
        running = self._gate.running(call, ruling)
        ending: tuple[Status, object] = "cancelled", None
        try:
            await entry.forward(request, exchange)
        except Exception as error:
            ending = "raised", error
            raise
        finally:
            if entry.response is not None:
                ending = _status(entry.response), entry.response_data
            await running.aend(*ending)
        return None

    async def _call_for(self, request: Message, exchange: Exchange) -> Call:
        kind, naming = GOVERNED[request["method"]]
        params = member(request, "params")
        name, args = _read_params(params, kind, naming)
        schema = None
        if kind == "tool":
            ask = partial(self._pending.ask_server, exchange)
            schema = await self._scope.schemas(exchange.credentials).find(name, ask, member(params, "_meta"))
            exchange.check_arguments(schema or {}, args)
        reviewer, call_id = self._reviewer(request, exchange)
        return Call(
            name,
            args,
            call_id,
            tool_call_id=str(request["id"])[:200],
            parse=_not_listed if kind == "tool" and schema is None else None,
            reviewer=reviewer,
            schema=schema,
            always_validate=True,
            run=self._scope.run,
            kind=kind,
        )

    def _reviewer(self, request: Message, exchange: Exchange) -> tuple[Reviewer | None, str]:
        call_id = os.urandom(16).hex()
        if not is_stateless(request):
            return HandshakeReviewer(self._pending, exchange) if can_ask(self.client_capabilities) else None, call_id
        reviewer = StatelessReviewer(self._scope.paused, request["params"], call_id)
        will_ask = can_ask(member(request, "params", "_meta", CAPABILITIES)) and not reviewer.dismissed
        return reviewer if will_ask else None, reviewer.call_id


def only_params(params: Message, *names: str) -> None:
    """Refuse other params. Some servers ignore the case of a key, and would obey `Name` where we judged `name`."""
    if not params.keys() <= {"_meta", *names}:
        raise RpcError(INVALID_PARAMS, f"the proxy passes only these params of this request: {', '.join(names)}")


def _read_params(params: Message, kind: Kind, naming: str) -> tuple[str, Args]:
    params.pop("task", None)  # The proxy offers no tasks, so the protocol says to run the request as an ordinary one.
    only_params(params, naming, *(() if kind == "resource" else ("arguments",)), "inputResponses", "requestState")
    name, args = params.get(naming), params.get("arguments")
    if not isinstance(name, str) or not isinstance(args, dict | None):
        raise RpcError(INVALID_PARAMS, f"{naming} must be a string, and any arguments an object")
    answers, state = params.get("inputResponses"), params.get("requestState")
    if not isinstance(answers, dict | None) or not isinstance(state, str | None):
        raise RpcError(INVALID_PARAMS, "inputResponses must be an object, and requestState a string")
    if kind == "prompt" and not all(isinstance(value, str) for value in (args or {}).values()):
        raise RpcError(INVALID_PARAMS, "a prompt's arguments must be strings")
    return name, args or {}


def _not_listed(args: Args) -> Args:
    """Without a schema nothing can be validated, and the name may be another form of a denied tool."""
    raise UnfitArguments("the server lists no tool of this name")


def _refusal(request: Message, call: Call, text: str) -> Message:
    if call.kind != "tool":
        return RpcError(REFUSED, text).reply(request["id"])
    result = {"content": [{"type": "text", "text": text}], "isError": True}
    return response(request["id"], result | ({"resultType": "complete"} if is_stateless(request) else {}))


def _status(reply: Message) -> Status:
    result = reply.get("result")
    if not isinstance(result, dict) or result.get("isError"):
        return "raised"
    return "paused" if result.get("resultType") == "input_required" else "returned"
