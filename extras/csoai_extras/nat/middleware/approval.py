"""Put the gate's questions to NAT's user: at the terminal under `nat run`, or at the client under `nat serve`."""

import asyncio
import json
import logging

from nat.builder.context import Context, ContextState
from nat.builder.user_interaction_manager import UserInteractionManager
from nat.data_models.interactive import HumanPromptText, HumanResponseText

from csoai_extras.gate import Answer, Question, Reviewer
from csoai_min import printable

logger = logging.getLogger("csoai_min.nat")

_YES = ("yes", "y")


def has_user() -> bool:
    """Whether the front end can prompt anyone. `nat eval` cannot, for example."""
    return ContextState.get().user_input_callback.get() not in (None, UserInteractionManager.default_callback_handler)


class UserPrompts(Reviewer):
    """Asks the questions of one run, one at a time.

    NAT's WebSocket gives an answer to the newest prompt. With two open, a yes to the first would approve the second.
    """

    def __init__(self, seconds: int | None) -> None:
        self._seconds = seconds
        self._turn = asyncio.Lock()

    async def aask(self, question: Question) -> Answer | None:
        context = Context.get()
        # Text is the only kind of prompt that every front end has.
        prompt = HumanPromptText(text=_wording(question), placeholder="yes or no", timeout=self._seconds)
        try:
            async with self._turn:
                reply = (await context.user_interaction_manager.prompt_user_input(prompt)).content
        except Exception as error:  # The time ran out, the input was closed, or the client left.
            logger.warning("Nobody answered the question about %s: %r", printable(question.tool), error)
            return None
        if not isinstance(reply, HumanResponseText):
            return None
        approved = reply.text.strip().lower() in _YES
        return question.answer(approved, approver=context.user_id, message=None if approved else reply.text)


def _wording(question: Question) -> str:
    """The arguments are shown whole. A model wrote them, so they cannot start a line or move the cursor."""
    arguments = json.dumps(question.args, ensure_ascii=False, default=repr)
    lines = [*question.description.splitlines(), f"Call: {question.tool} {arguments}", "Allow this one call? (yes/no)"]
    return "\n".join(map(printable, lines))
