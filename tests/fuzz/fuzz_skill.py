"""SKILL.md: no text raises, no grant is one that the text does not hold, and added text never widens a grant."""

import csoai_extras.governance.skill  # noqa: F401  A policy imports it too late to be instrumented.
from csoai_extras.governance import Policy, ProposedAction
from tests.governance.skill_cases import CASES, grants

SEEDS = [text.encode(errors="replace") for text, *_ in CASES]


def check(data):
    text = data.decode(errors="replace").lstrip("\ufeff").replace("\r", "")
    policy, accepted = Policy(text), Policy(text, accept_prose=True)
    document, lines = policy.document, text.replace("\u00a0", " ").split("\n")
    assert all(line.text == lines[line.number - 1].rstrip() for line in document.prose)
    for entry in document.entries:
        assert entry.name and 1 <= entry.line <= len(lines)
        assert entry.name in text or '"' in text or " " in entry.name or not entry.grants
        assert all(condition.text and 1 <= condition.number <= len(lines) for condition in entry.conditions)
        assert entry.grants or not accepted.decide(ProposedAction(entry.name, True))
        assert not (entry.conditions and accepted.decide(ProposedAction(entry.name)))
    granted = grants(policy)
    assert granted == ({} if document.prose else grants(accepted))
    if not granted:
        return
    assert Policy("\ufeff" + text.replace("\n", "\r\n")).document == document

    name = next(iter(granted))
    after = grants(Policy(f"{text}\n\n# Forbidden\n\n- `{name}`\n- canary\n"))
    assert name not in after and after.items() <= granted.items()
    assert not grants(Policy(f"{text}\n\nOnly a manager decides.\n"))
