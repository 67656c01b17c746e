"""Decide allow or deny from SKILL.md."""

from collections.abc import Mapping
from functools import lru_cache

from .decision import Decision, ProposedAction
from .grants import Grant, Skill

SKILL_FILE = "SKILL.md"
_CLAUSE = (SKILL_FILE,)


class Policy:
    """The grants of one SKILL.md, with every answer worked out once. It never changes, so threads may share it."""

    __slots__ = ("_answers", "_refusal", "_skill")

    def __init__(self, text: str | None) -> None:
        """Compile the text of a SKILL.md. None, like an empty or ambiguous file, gives a policy that denies all."""
        if text:
            from .skill import read_skill  # The parsers are an extra, and slow to import.

            skill = read_skill(text)
        else:
            skill = Skill(problem="the file is missing or empty")
        self._skill = skill
        self._refusal = None
        if skill.problem:
            self._refusal = Decision(
                False, f"{SKILL_FILE} grants nothing: {skill.problem}", _CLAUSE if text else ("bundle",)
            )
        self._answers = {grant.capability: _answers(grant) for grant in skill.grants}
        for line, capability, why in skill.withheld:
            denial = Decision(False, f'{SKILL_FILE} does not grant "{capability}": line {line}: {why}', _CLAUSE)
            self._answers[capability] = denial, denial

    @property
    def skill(self) -> Skill:
        """What was granted, withheld and passed over, with line numbers."""
        return self._skill

    def decide(self, action: ProposedAction) -> Decision:
        """Judge an action, in a time that does not depend on the number of grants."""
        answers = self._answers.get(action.capability)
        if answers is not None:
            return answers[action.conditions_met is True]
        return _ungranted(action.capability) if self._refusal is None else self._refusal


def _answers(grant: Grant) -> tuple[Decision, Decision]:
    """The decisions for a granted capability: without an assertion, and with one."""
    granted, clauses = f'{SKILL_FILE} grants "{grant.capability}"', (f"{SKILL_FILE}#{grant.capability}",)
    if not grant.conditions:
        outright = Decision(True, f"{granted} with no conditions", clauses)
        return outright, outright
    conditions = tuple(condition.text for condition in grant.conditions)
    return (
        Decision(False, f"{granted} only on conditions, and nobody asserted them", clauses, conditions),
        Decision(True, f"{granted} on conditions, which were asserted", clauses, conditions),
    )


@lru_cache(maxsize=1024)
def _ungranted(capability: str) -> Decision:
    return Decision(False, f'{SKILL_FILE} does not grant "{capability}"', _CLAUSE)


# Keyed by the text itself, so an edit takes effect at once. A string remembers its hash, so a hit costs no scan.
compile_policy = lru_cache(maxsize=128)(Policy)


def evaluate_action(files: Mapping[str, str], action: ProposedAction) -> Decision:
    """Judge an action by governance files that the caller already trusts. No signature is checked here."""
    return compile_policy(files.get(SKILL_FILE)).decide(action)
