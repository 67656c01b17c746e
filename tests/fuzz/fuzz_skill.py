"""SKILL.md: no text raises, and no grant is one that the text does not hold."""

from csoai_extras.governance import Policy, ProposedAction
from csoai_extras.governance.skill import read_skill  # A policy imports it too late to be instrumented.
from tests.governance.test_skill_kinds import CASES

SEEDS = [text.encode(errors="replace") for text, _ in CASES]


def check(data):
    text = data.decode(errors="replace").lstrip("\ufeff").replace("\r", "")
    policy = Policy(text)
    skill, lines = policy.skill, text.count("\n") + 1
    assert not (skill.problem and skill.grants)
    for note in (*skill.withheld, *skill.passed_over):
        assert 1 <= note.line <= lines and note.why
    for note in skill.withheld:
        assert not policy.decide(ProposedAction(note.text, True))
    for name, conditions, line in skill.grants:
        assert name and 1 <= line <= lines
        assert all(condition.text and 1 <= condition.line <= lines for condition in conditions)
        assert policy.decide(ProposedAction(name)).allowed == (not conditions)
        assert policy.decide(ProposedAction(name, True)).allowed
    if not skill.grants:
        return
    assert read_skill("\ufeff" + text.replace("\n", "\r\n")) == skill

    # A section that forbids a capability removes it and adds none, unless an open fence or element swallows it.
    granted = {grant.capability for grant in skill.grants}
    name = skill.grants[0].capability
    after = {grant.capability for grant in read_skill(f"{text}\n\n# Forbidden\n\n- `{name}`\n- canary\n").grants}
    assert after <= granted
    assert name not in after or any(mark in text for mark in ("```", "~~~", "<"))
