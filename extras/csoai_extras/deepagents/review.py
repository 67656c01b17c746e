"""Put the gate's questions about one call to a human, in the shape that LangChain's approval clients know."""

from collections.abc import Collection
from uuid import uuid4

from langchain.agents.middleware.human_in_the_loop import HITLRequest

from csoai_extras.gate import Answer, Args, Question, Reviewer, call_digest

from .attempt import Attempt
from .questions import Entry, Questions

_AGAIN = "This call was approved before, and has started once. If you approve, it starts again."
_POSTPONED = "Your answer is kept. Approve to try again, or reject to give the call up."


class Interrupts(Reviewer):
    """`related` has the ids of this call at every gate, before middleware changed it, and of the tools that made it."""

    def __init__(self, questions: Questions, attempt: Attempt, call_id: str, related: Collection[str]) -> None:
        self._questions, self._attempt, self._call_id, self._related = questions, attempt, call_id, related

    def answers(self) -> list[Answer]:
        answers = []
        for entry, decision in self._questions.answered():
            approved = decision["type"] == "approve"
            if entry["call_id"] == self._call_id and (not approved or self._is_usable(entry)):
                # Format 1 has no digest. Its call id was made from the same arguments.
                digest = entry["digest"] or call_digest(self._attempt.name, self._attempt.args)
                said = decision.get("approver"), decision.get("message")
                answers.append(Answer(approved, entry["id"], digest, tuple(entry["conditions"]), *said))
        return answers

    def _is_usable(self, approval: Entry) -> bool:
        """The tool's schema may have changed since, so that the same call would run with other values."""
        if approval["postponed"] or approval["state"] == "spent":
            return False
        return all(self._attempt.will_receive(action["args"]) for action in approval["request"]["action_requests"])

    def is_blocked(self) -> bool:
        """Whether a pause would repeat another call of this task, which a human has approved only once."""
        answered = self._questions.answered()
        if any(entry["call_id"] == self._call_id for entry, _ in answered):
            return False
        approved = [entry for entry, said in answered if said["type"] == "approve" and not entry["postponed"]]
        return any(entry["call_id"] not in self._related for entry in approved)

    def ask(self, question: Question) -> None:
        """The run pauses. The answer comes through `answers`, when the task starts again."""
        again = any(answer.conditions == question.conditions for answer in self.answers())
        description = f"{question.description}\n{_AGAIN}" if again else question.description
        entry = self._entry(question.id, question.args, description)
        self._questions.ask(entry | {"digest": question.call_digest, "conditions": list(question.conditions)})

    def postpone(self, reason: str, *, only_to_keep_answers: bool = False) -> None:
        try:
            args = self._attempt.parse(self._attempt.args)
        except ValueError:
            return
        entry = self._entry(uuid4().hex, args, f"The call cannot start yet: {reason}\n{_POSTPONED}")
        self._questions.ask(entry | {"postponed": True}, only_to_keep_answers=only_to_keep_answers)

    def _entry(self, question_id: str, args: Args, description: str) -> Entry:
        request: HITLRequest = {
            "action_requests": [{"name": self._attempt.name, "args": args, "description": description}],
            "review_configs": [{"action_name": self._attempt.name, "allowed_decisions": ["approve", "reject"]}],
        }
        fixed = {"call_id": self._call_id, "id": question_id, "request": request}
        return fixed | {"digest": None, "conditions": [], "postponed": False}
