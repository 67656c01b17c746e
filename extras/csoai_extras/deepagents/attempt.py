"""Read a tool call out of LangChain's objects: which tool will run, and on what."""

from __future__ import annotations

import json
import marshal
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import pydantic
import pydantic.v1
from langchain.agents.middleware import ToolCallRequest
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool

from csoai_extras.governance.gate import Args

from .scope import task_of
from .unseen import REMOTE_TOOLS

HUMAN_EDITS = "hitl_edited_tool_calls"


@dataclass(slots=True)
class Attempt:
    """A call on its way to a tool."""

    name: str
    args: Args
    tool: BaseTool | None
    tool_call_id: str | None
    config: RunnableConfig | None
    unseen: bool = False
    final: bool = False
    """No middleware stands between here and the tool."""
    read_args: Args | None = None
    """The arguments that conditions were checked on, if any were."""
    call_ids: tuple[str, ...] = ()
    """Its id at each gate, and those that it had before middleware changed it."""
    fingerprint: bytes = field(init=False)

    def __post_init__(self) -> None:
        self.unseen = self.unseen or self.name in REMOTE_TOOLS
        # A snapshot, since middleware may edit the arguments in place. Unlike ==, it tells 1 from True and 1.0.
        call = self.name, self.tool_call_id, self.args
        try:
            self.fingerprint = marshal.dumps(call, 2)  # Later formats depend on which objects are shared.
        except ValueError:
            self.fingerprint = ascii(call).encode()

    @staticmethod
    def of(request: ToolCallRequest, *, final: bool = False) -> Attempt:
        call, tool = request.tool_call, request.tool
        name = call["name"] if tool is None else tool.name  # The tool object is what runs, whatever the call says.
        return Attempt(name, call["args"], tool, call.get("id"), _config(request), final=final)

    @staticmethod
    def first(request: ToolCallRequest) -> Attempt:
        """The call as a middleware meets it, but with any edit that a human made under `interrupt_on`.

        LangChain applies that edit further in. Judging the model's version would refuse a call that the human had
        put right, and seal one that never runs.
        """
        edits = request.state.get(HUMAN_EDITS) if isinstance(request.state, dict) else None
        call_id = request.tool_call.get("id")
        if not edits or call_id not in edits:
            return Attempt.of(request)
        name, args = edits[call_id]["name"], edits[call_id]["args"]
        tool = next((tool for tool in request.runtime.tools if tool.name == name), None)
        return Attempt(name, args, tool, call_id, _config(request))

    @staticmethod
    def direct(tool: BaseTool, given: str | Args, tool_call_id: str | None, config: RunnableConfig | None) -> Attempt:
        """A call that code makes itself, with no tool node."""
        args = tool._filter_injected_args(given) if isinstance(given, dict) else {next(iter(tool.args), "input"): given}
        config = config if task_of(config) else var_child_runnable_config.get()
        return Attempt(tool.name, args, tool, tool_call_id, config, final=True)

    def covers(self, later: Attempt) -> bool:
        """Whether the ruling on this call holds for what it has become."""
        if self.fingerprint != later.fingerprint:
            return False
        if self.read_args is None or self.tool is later.tool:
            return True
        try:  # Another tool of the same name, whose schema may read the same arguments differently.
            return repr(_as_received(later.tool, later.args)) == repr(self.read_args)
        except ValueError:
            return False

    def parse(self, args: Args) -> Args:
        self.read_args = _as_received(self.tool, args)
        return self.read_args


def _config(request: ToolCallRequest) -> RunnableConfig | None:
    return getattr(request.runtime, "config", None)  # Unit tests of middleware often pass no runtime.


def _as_received(tool: BaseTool | None, args: Args) -> Args:
    """The arguments after the tool's schema has converted them and filled in defaults, as JSON values."""
    if tool is None or not isinstance(full := tool.args_schema, type):
        return args  # LangChain passes these on as they are.
    shown: Any = tool.tool_call_schema  # It lacks the fields that LangGraph injects, and also the validators.
    try:
        if issubclass(full, pydantic.v1.BaseModel):
            old = full if full.__fields__.keys() == shown.__fields__.keys() else shown
            return dict(json.loads(old.parse_obj(args).json()))
        injected = frozenset(full.model_fields.keys() - shown.model_fields.keys())
        parsed = _without(full, injected).model_validate({key: args[key] for key in args if key not in injected})
        return parsed.model_dump(mode="json", exclude=set(injected), fallback=repr)
    except (pydantic.ValidationError, pydantic.v1.ValidationError) as error:
        # The names of the fields, but not their values: the reason is sealed.
        fields = sorted({str(problem["loc"][0]) for problem in error.errors() if problem["loc"]})
        raise ValueError(f"the arguments do not fit the tool's schema ({', '.join(fields)})") from None
    except Exception as error:
        raise ValueError(f"the tool's schema raised {type(error).__name__}") from error


@lru_cache(maxsize=1024)
def _without(schema: type[pydantic.BaseModel], injected: frozenset[str]) -> type[pydantic.BaseModel]:
    """A schema with all its validators, but with no need of the fields that LangGraph injects."""
    optional: dict[str, Any] = dict.fromkeys(injected, (Any, None))
    return pydantic.create_model(schema.__name__, __base__=schema, **optional) if injected else schema
