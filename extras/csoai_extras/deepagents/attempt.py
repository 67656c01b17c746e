"""Read a tool call out of LangChain's objects: which tool will run, and on what."""

from __future__ import annotations

import hashlib
import marshal
from dataclasses import dataclass, field

from langchain.agents.middleware import ToolCallRequest
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool

from csoai_extras.gate import Args

from .arguments import as_received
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
    bare: bool = False
    """The tool was given a string, which it receives unconverted, in place of named arguments."""
    read_args: Args | None = None
    """The arguments as a rule, an asserter or a human saw them, if any did."""
    fingerprint: bytes = field(init=False)

    def __post_init__(self) -> None:
        self.unseen = self.unseen or self.name in REMOTE_TOOLS
        # A snapshot, since middleware may edit the arguments in place. Unlike ==, it tells 1 from True and 1.0.
        # Paused checkpoints hold ids that are made from it, so it must stay as it is.
        call = self.name, self.tool_call_id, self.args
        try:
            self.fingerprint = marshal.dumps(call, 2)  # Later formats depend on which objects are shared.
        except ValueError:
            self.fingerprint = ascii(call).encode()

    @staticmethod
    def of(request: ToolCallRequest) -> Attempt:
        call, tool = request.tool_call, request.tool
        name = call["name"] if tool is None else tool.name  # The tool object is what runs, whatever the call says.
        return Attempt(name, call["args"], tool, call.get("id"), config_of(request))

    @staticmethod
    def first(request: ToolCallRequest) -> Attempt:
        """The call as a middleware meets it, but with any edit that a human made under `interrupt_on`.

        LangChain applies that edit further in. Judging the model's version would refuse a call that the human had
        put right.
        """
        edits = request.state.get(HUMAN_EDITS) if isinstance(request.state, dict) else None
        call_id = request.tool_call.get("id")
        if not edits or call_id not in edits:
            return Attempt.of(request)
        name, args = edits[call_id]["name"], edits[call_id]["args"]
        tool = next((tool for tool in request.runtime.tools if tool.name == name), None)
        return Attempt(name, args, tool, call_id, config_of(request))

    @staticmethod
    def direct(tool: BaseTool, given: str | Args, tool_call_id: str | None, config: RunnableConfig | None) -> Attempt:
        """A call that code makes itself, with no tool node."""
        config = config if task_of(config) else var_child_runnable_config.get()
        if not isinstance(given, dict):
            return Attempt(tool.name, {next(iter(tool.args), "input"): given}, tool, tool_call_id, config, bare=True)
        # LangChain's filter also drops "callbacks" and "run_manager", which a JSON Schema may declare as arguments.
        kept = tool._filter_injected_args(given)
        declared = tool.args_schema.get("properties", ()) if isinstance(tool.args_schema, dict) else ()
        args = {name: value for name, value in given.items() if name in kept or name in declared}
        return Attempt(tool.name, args, tool, tool_call_id, config)

    def digest(self, place: str) -> str:
        """The same when a task is resumed. A task's name is random, so in `place` it hides the arguments."""
        return hashlib.sha256(place.encode() + b"\0" + self.fingerprint).hexdigest()[:32]

    def covers(self, later: Attempt) -> bool:
        """Whether the ruling on this call holds for what it has become."""
        if self.fingerprint != later.fingerprint:
            return False
        if self.read_args is None or self.tool is later.tool:
            return True
        # Another tool of the same name, whose schema may read the same arguments differently, or refuse them.
        unchecked = self.tool is None and later.tool is not None and isinstance(later.tool.args_schema, dict)
        return not unchecked and later.will_receive(self.read_args)

    def parse(self, args: Args) -> Args:
        self.read_args = as_received(self.tool, args) | (args if self.bare else {})
        return self.read_args

    def will_receive(self, shown: Args) -> bool:
        """Whether the tool will get these arguments. One that its schema computes anew each time cannot be compared."""
        try:
            first, second = self.parse(self.args), self.parse(self.args)
        except ValueError:
            return False
        steady = [name for name in first if repr(first[name]) == repr(second.get(name))]
        return shown.keys() == first.keys() and all(repr(shown[name]) == repr(first[name]) for name in steady)


def config_of(request: ToolCallRequest) -> RunnableConfig | None:
    return getattr(request.runtime, "config", None)  # Unit tests of middleware often pass no runtime.
