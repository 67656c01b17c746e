"""Decide allow or deny. Nothing else in the product does."""

from collections.abc import Mapping
from functools import lru_cache

from .decision import Decision, ProposedAction
from .grants import Grant, Skill

SKILL_FILE = "SKILL.md"
_NO_SKILL = Decision(False, f"the governance has no {SKILL_FILE}, so nothing is granted", ("bundle",))


class Policy:
    """The grants of one SKILL.md, read once. It never changes, so threads may share it."""

    __slots__ = ("_answers", "_refusal", "_skill")

    def __init__(self, text: str | None) -> None:
        """Compile the text of a SKILL.md. None, like an empty or ambiguous file, gives a policy that denies all."""
        self._refusal: Decision | None = None
        if text:
            from .skill import read_skill  # The parsers are an extra, and slow to import.

            self._skill = read_skill(text)
            if self._skill.problem:
                self._refusal = Decision(False, f"{SKILL_FILE} grants nothing: {self._skill.problem}", (SKILL_FILE,))
        else:
            self._skill, self._refusal = Skill(problem="the file is missing or empty"), _NO_SKILL
        self._answers = {grant.capability: _answers(grant) for grant in self._skill.grants}

    @property
    def skill(self) -> Skill:
        """What was granted and what was passed over, with line numbers."""
        return self._skill

    def decide(self, action: ProposedAction) -> Decision:
        """Judge an action, in a time that does not depend on the number of grants."""
        answers = self._answers.get(action.capability)
        if answers is not None:
            return answers[action.conditions_met is True]
        if self._refusal is not None:
            return self._refusal
        return Decision(False, f'{SKILL_FILE} does not grant "{action.capability}"', (SKILL_FILE,))


def _answers(grant: Grant) -> tuple[Decision, Decision]:
    """The decisions for a granted capability: without an assertion, and with one."""
    granted, clauses = f'{SKILL_FILE} grants "{grant.capability}"', (f"{SKILL_FILE}#{grant.capability}",)
    if not grant.conditions:
        outright = Decision(True, f"{granted} with no conditions", clauses)
        return outright, outright
    return (
        Decision(False, f"{granted} only on conditions, and nobody asserted them", clauses, grant.conditions),
        Decision(True, f"{granted} on conditions, which were asserted", clauses, grant.conditions),
    )


compile_policy = lru_cache(maxsize=32)(Policy)


def evaluate_action(files: Mapping[str, str], action: ProposedAction) -> Decision:
    """Judge an action by governance files that the caller already trusts. No signature is checked here."""
    return compile_policy(files.get(SKILL_FILE)).decide(action)
