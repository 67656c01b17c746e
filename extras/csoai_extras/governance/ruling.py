"""What a gate decided about one tool call. This is the `decision` that a sealer receives."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from .decision import Decision

Outcome = Literal["granted", "asserted", "approved", "exempt", "denied", "rejected", "unavailable"]


class NegativeControl(NamedTuple):
    """A capability that the policy does not grant, and whether the policy refused it when asked."""

    capability: str
    refused: bool


@dataclass(frozen=True)
class Ruling(Decision):
    """A `Decision`, with the call that it is about and the governance that it rests on.

    The outcome is one of these words. The first four allow the call.

        granted      the capability is granted with no conditions
        asserted     it has conditions, and the asserter said that they hold
        approved     it has conditions, and a human approved this call
        exempt       the tool is in `ungoverned_tools`, so no governance was consulted
        denied       it is not granted, its conditions were not asserted, or the gate cannot see what the tool does
        rejected     a human refused this call
        unavailable  governance could not be fetched or verified

    `version`, `content_hash`, `signer` and `control` are None when no governance was consulted or available.
    `approver` is the name given in a human's answer, if any. Nothing authenticates it.

    `call_id` is the same when a resumed graph reaches a call again, and differs for any other call, even one that
    repeats the `tool_call_id`. `decision_id` also covers the outcome, since a resumed call can be decided otherwise
    than before. Seal each `decision_id` once. Neither id reveals anything of the arguments. A gate with no sealer
    leaves the ids empty.
    """

    outcome: Outcome = "denied"
    capability: str = ""
    environment: str = ""
    version: str | None = None
    content_hash: str | None = None
    signer: str | None = None
    control: NegativeControl | None = None
    approver: str | None = None
    tool_call_id: str | None = None
    call_id: str = ""

    @property
    def decision_id(self) -> str:
        return f"{self.call_id}-{self.outcome}"
