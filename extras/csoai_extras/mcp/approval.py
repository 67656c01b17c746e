"""Put the gate's question to the client's user, by elicitation, in either era of the protocol."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from csoai_extras.gate import Answer, Question, Reviewer

from .messages import Message, is_own, member, own_id
from .pending import Exchange, Pending

FORM_KEY = "csoai-min-approval"
MAX_PAUSED = 1000  # The oldest question is forgotten first. Its answer then allows nothing, and it is asked again.

_SERVERS_OWN = ("requestState", "inputResponses")
_FORM = {
    "type": "object",
    "properties": {
        "approve": {"type": "boolean", "title": "Approve this one call", "default": False},
        "approver": {"type": "string", "title": "Your name, for the record", "maxLength": 200},
    },
    "required": ["approve"],
}


def can_ask(capabilities: Message) -> bool:
    """Whether a client shows forms. An empty `elicitation` means that it does."""
    modes = capabilities.get("elicitation")
    return isinstance(modes, dict) and ("form" in modes or "url" not in modes)


def form_for(question: Question) -> Message:
    """The whole call is shown, and no character in it can hide another."""
    shown = json.dumps(question.args, indent=2, ensure_ascii=False)
    text = f"{question.description}\n\nArguments:\n{shown}"
    text = "".join(c if c.isprintable() or c == "\n" else json.dumps(c).strip('"') for c in text)
    return {"message": text, "requestedSchema": _FORM}


def answer_in(result: Message, question: Question) -> Answer | None:
    """Only a ticked box approves, since some clients accept a form without showing it. A dismissal is no answer."""
    if result.get("action") not in ("accept", "decline"):
        return None
    content = member(result, "content")
    name = content.get("approver")
    approver = name.strip()[:200] or None if isinstance(name, str) else None
    return question.answer(result["action"] == "accept" and content.get("approve") is True, approver)


class HandshakeReviewer(Reviewer):
    """Sends `elicitation/create`, while the call waits."""

    def __init__(self, pending: Pending, exchange: Exchange) -> None:
        self._pending, self._exchange = pending, exchange

    async def aask(self, question: Question) -> Answer | None:
        reply = await self._pending.ask_client(self._exchange, "elicitation/create", form_for(question))
        return answer_in(member(reply or {}, "result"), question)


class InputRequired(Exception):
    """Ends a request of the stateless era with a question. The client sends the request again, with the answer."""

    def __init__(self, result: Message) -> None:
        super().__init__()
        self.result = result


class Paused(NamedTuple):
    question: Question
    call_id: str
    servers_own: Message
    """The request's own `requestState` and `inputResponses`, if it was answering the server."""


class PausedCalls:
    """The questions that clients hold. A `requestState` is a random name for one, and can be used once."""

    def __init__(self) -> None:
        self._paused: dict[str, Paused] = {}

    def keep(self, paused: Paused) -> str:
        if len(self._paused) >= MAX_PAUSED:
            del self._paused[next(iter(self._paused))]
        state = own_id()
        self._paused[state] = paused
        return state

    def take(self, state: str) -> Paused | None:
        return self._paused.pop(state, None)


class StatelessReviewer(Reviewer):
    """Takes our answer out of `params`, if they hold one, and leaves there what the server is to get."""

    def __init__(self, paused_calls: PausedCalls, params: Message, call_id: str) -> None:
        self._paused_calls, self._params, self.call_id = paused_calls, params, call_id
        self._answers: list[Answer] = []
        self.dismissed = False
        if is_own(params.get("requestState")):
            paused, result = paused_calls.take(params.pop("requestState")), member(params, "inputResponses", FORM_KEY)
            params.pop("inputResponses", None)
            if paused is not None:
                params.update(paused.servers_own)
                self.call_id = paused.call_id
                answer = answer_in(result, paused.question)
                self._answers, self.dismissed = [answer] if answer else [], answer is None

    def answers(self) -> Sequence[Answer]:
        return self._answers  # The gate checks that an approval is for these very arguments.

    async def aask(self, question: Question) -> Answer | None:
        servers_own = {name: self._params[name] for name in _SERVERS_OWN if name in self._params}
        state = self._paused_calls.keep(Paused(question._replace(args={}), self.call_id, servers_own))
        asking = {FORM_KEY: {"method": "elicitation/create", "params": {"mode": "form", **form_for(question)}}}
        raise InputRequired({"resultType": "input_required", "inputRequests": asking, "requestState": state})
