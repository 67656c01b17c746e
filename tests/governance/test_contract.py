"""Our conformance contract, the vendor's, and the model-labelled files in skills.json and rules.json."""

import json
from pathlib import Path

import pytest

from csoai_extras.governance import Policy, ProposedAction, evaluate_action
from tests.governance import support

HERE = Path(__file__).parent
CONTRACT = json.loads((HERE / "cases.json").read_bytes())["cases"]
SKILLS = json.loads((HERE / "skills.json").read_bytes())
RULES = json.loads((HERE / "rules.json").read_bytes())
# Whether a capability is allowed without an assertion, and with one.
KINDS = {
    "outright": [(True, True)],
    "conditioned": [(False, True)],
    "not_outright": [(False, True), (False, False)],
    "never": [(False, False)],
}


def answer(case):
    action = ProposedAction(case["action"]["capability"], case["action"].get("conditionsMet"))
    decision = evaluate_action(case["files"], action)
    assert decision.reason and bool(decision) is decision.allowed
    return {
        "allowed": decision.allowed,
        "governingClauseRefs": list(decision.governing_clause_refs),
        "requiredConditions": list(decision.required_conditions),
    }


@pytest.mark.parametrize("case", CONTRACT, ids=lambda case: case["name"])
def test_our_contract(case):
    assert answer(case) == case["expect"], case["why"]


def test_the_vendors_contract(public):
    cases = json.loads((public / "getvda" / "cases.json").read_bytes())["cases"]
    assert cases
    assert {case["name"]: answer(case) for case in cases} == {case["name"]: case["expect"] for case in cases}


@pytest.mark.parametrize("case", SKILLS, ids=lambda case: case["name"])
def test_skills_as_people_write_them(case):
    assert any(kind in case for kind in KINDS)
    for accept_prose, labels in ((False, case), (True, case.get("accepted", {}))):
        for name, answers in [(name, KINDS[kind]) for kind in KINDS for name in labels.get(kind, ())]:
            actions = (ProposedAction(name, met) for met in (None, True))
            decisions = (evaluate_action({"SKILL.md": case["skill"]}, action, accept_prose) for action in actions)
            assert tuple(decision.allowed for decision in decisions) in answers


@pytest.mark.parametrize("case", RULES, ids=lambda case: case["name"])
def test_rules_as_people_write_them(case):
    actions = [ProposedAction(call["tool"], arguments=call["args"]) for call in case["calls"]]
    answers = [support.answer(evaluate_action({"policy.yaml": case["policy"]}, action)) for action in actions]
    assert answers == [call["expect"] for call in case["calls"]]


def test_a_real_file_with_tools_in_tables_grants_nothing_and_says_why(public):
    policy = Policy((public / "getvda" / "stay-agent.SKILL.md").read_text(encoding="utf-8"))
    assert policy.problem.startswith("line 4 is prose") and "governance draft" in policy.problem
    assert not policy.document.entries
