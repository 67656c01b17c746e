"""What a sealer receives: the gate's ruling on one call, and then how that call ended."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .decision import Decision, Kind

Outcome = Literal[
    "granted", "asserted", "approved", "exempt", "observed", "asked", "denied", "rejected", "unavailable", "unrecorded"
]
Cause = Literal[
    "policy", "arguments", "budget", "asserter", "no_approver", "unseen", "human", "source", "state", "sealer"
]
Status = Literal["returned", "raised", "cancelled", "paused", "not_run"]


class NegativeControl(NamedTuple):
    """A capability that the policy does not grant, and whether the policy refused it when asked."""

    capability: str
    refused: bool


@dataclass(frozen=True)
class Ruling(Decision):
    """A `Decision`, with the call that it is about and the governance that it rests on.

    The outcome is one of these words. The first five allow the tool to start, once.

        granted      the capability is granted, and the call met every rule
        asserted     it has conditions, and the asserter said that they hold
        approved     a human approved this call
        exempt       the tool is in `ungoverned_tools`
        observed     the policy would refuse the call, but its mode is `observe`
        asked        the call was put to a human; if an answer comes, a later ruling has the same `question_id`
        denied       the call is refused, and `cause` says by what
        rejected     a human refused this call
        unavailable  governance could not be fetched or verified, or the gate's state could not be used
        unrecorded   the call was allowed, but the sealer failed, so it is refused. No sealer receives this one.

    `version`, `content_hash`, `signer`, `control` and `bundle` are None when no governance was available.
    """

    outcome: Outcome = "denied"
    capability: str = ""
    environment: str = ""
    version: str | None = None
    content_hash: str | None = None
    signer: str | None = None
    control: NegativeControl | None = None
    approver: str | None = None
    """The name given in a human's answer, if any. Nothing authenticates it."""
    tool_call_id: str | None = None
    call_id: str = ""
    """The same for every ruling on one call, its retries and resumptions included. It may depend on the arguments."""
    decision_id: str = ""
    """Random, and different for every ruling. A `CallResult` names it."""
    question_id: str | None = None
    run_id: str | None = None
    subagent: str | None = None
    kind: Kind = "tool"
    cause: Cause | None = None
    """What refused the call, or would have under `observe`."""
    at: float | None = None
    """When the policy was consulted, in seconds since 1970."""
    fetched_at: float | None = None
    """When the source was last asked for the bundle in force, in seconds since 1970."""
    recorded_arguments: dict[str, Any] | None = field(default=None, hash=False)
    """Those arguments that the policy's `record` lists, as the rules saw them. None if it lists none."""
    run_tools: tuple[str, ...] | None = None
    """`run.tools` as the rules saw it. None if no rule for this capability reads it."""
    prose_accepted: bool = False
    """The operator passed `accept_prose=True`."""
    bundle: bytes | None = field(default=None, repr=False, compare=False)
    """The signed bundle that the call was judged by, as canonical JSON."""
    detail: str = field(default="", repr=False)
    """More of the reason, for the model alone. It may quote arguments, so a sealer's copy of the ruling lacks it."""


class CallResult(NamedTuple):
    """How an allowed call ended. A sealer that has a `result` method is called with it.

    `paused` means that the tool stopped to wait for a human; if it starts again, it is judged again. `not_run` means
    that the tool never started, as when a second gate or a second sealer refused it.
    """

    tool: str
    ruling: Ruling
    status: Status
    seconds: float
    value: object
    """What the tool returned, or the exception that it raised. Keep only a keyed digest of it."""
