import dataclasses
import json
import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from csoai_extras.governance import Policy, ProposedAction, evaluate_action
from tests.fuzz import fuzz_skill

NAMES = st.from_regex(r"[a-z]{1,6}_[a-z0-9]{1,6}", fullmatch=True)
CONDITIONS = st.lists(
    st.sampled_from(["under 100 EUR", "a manager agrees", "not on Sundays", "営業時間内"]), unique=True
)
GRANTS = st.dictionaries(NAMES, CONDITIONS, min_size=1, max_size=8)


def grants_of(text):
    return {name: [condition.text for condition in conditions] for name, conditions, _ in Policy(text).skill.grants}


@given(GRANTS, st.sampled_from("-*+"), st.sampled_from([" ", "  ", "    ", "\t"]), st.sampled_from(["\n", "\n\n"]))
def test_a_body_list_reads_back(grants, marker, indent, gap):
    lines = []
    for name, conditions in grants.items():
        lines += [f"{marker} {name}", *(f"{indent}{marker} {condition}" for condition in conditions)]
    assert grants_of(gap.join(lines)) == grants
    assert grants_of(gap.join(["# Agent", "## Capabilities", *lines, "## Notes", "- Be brief."])) == grants


@given(GRANTS, st.sampled_from([True, False, None]), st.booleans())
def test_frontmatter_reads_back_in_any_yaml_style(grants, flow, sort_keys):
    document = {"capabilities": [{"conditions": value, "capability": name} for name, value in grants.items()]}
    for text in (yaml.safe_dump(document, default_flow_style=flow, sort_keys=sort_keys), json.dumps(document)):
        assert grants_of(f"---\n{text}\n---\n- wipe\n") == grants


@given(st.lists(st.sampled_from(sorted({line for seed in fuzz_skill.SEEDS for line in seed.split(b"\n")})), max_size=9))
def test_any_mixture_of_lines_keeps_the_fuzzers_rules(lines):
    fuzz_skill.check(b"\n".join(lines))
    fuzz_skill.check(b"\n".join([b"- lookup", *lines]))


def test_an_edit_to_the_files_takes_effect_at_once():
    files, action = {"SKILL.md": "- lookup\n"}, ProposedAction("lookup")
    assert evaluate_action(files, action).allowed
    files["SKILL.md"] = "- search\n"
    assert not evaluate_action(files, action).allowed


def test_a_shared_decision_cannot_be_changed():
    decision = Policy("- refund\n  - small").decide(ProposedAction("refund"))
    with pytest.raises(dataclasses.FrozenInstanceError):
        decision.allowed = True
    assert decision.required_conditions == ("small",)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("---\npermitted_tools: [wipe]\nname: a\nname: b\n---", "line 4: the key `name` is repeated"),
        ("\n---\nname: a\n\ninvocation-conditions: [a]\n---\n- wipe", "line 5: `invocation-conditions` is not read"),
        ("---\nname: a\n---\n- wipe\n\n## Forbidden\n- wipe", 'does not grant "wipe": line 7: it is also listed'),
    ],
)
def test_a_denial_names_the_line(text, reason):
    assert reason in evaluate_action({"SKILL.md": text}, ProposedAction("wipe", True)).reason


ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
MANY = "".join(f"- tool_{n}\n" for n in range(2000))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("- a\n" + "x" * 2_000_000, "2,000,000 characters"),
        ("- a\n" * 100_001, "100,000 lines"),
        ("---\npermitted_tools: " + "[" * 30 + "]" * 30 + "\n---", "20 levels"),
        ("---\na:\n" + "- " * 200_000 + "\n---", "line "),
        (f"---\na0: &a0 [{'x' * 1000}]\n{ALIASES}---", "too large"),
        (">" * 10_000 + " a", "nest too deeply"),
        ("- a\n" + "".join(f"  - rule {n}\n" for n in range(101)), "100 conditions"),
        (MANY + "## Forbidden\n" + "- tool_*\n" * 1001, "too many rules"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_past_a_limit_grants_nothing(text, problem):
    skill = Policy(text).skill
    assert problem in skill.problem and not skill.grants


def run_without(modules, code):
    block = f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n"
    return subprocess.run([sys.executable, "-c", block + code], capture_output=True, text=True)


def test_deciding_needs_no_agent_framework():
    code = "from csoai_extras.governance import *; print(Policy('- a').decide(ProposedAction('a')).allowed)"
    assert run_without(["langchain", "langchain_core", "langgraph", "deepagents"], code).stdout == "True\n"


@pytest.mark.parametrize("use", ["Policy('- a')", "AcpSource('https://acp.example.org')"])
def test_without_the_extra_the_types_import_and_a_use_names_it(use):
    code = f"from csoai_extras.governance import *; print(Decision(True, 'why').reason); {use}"
    done = run_without(["yaml", "markdown_it", "httpx"], code)
    assert done.stdout == "why\n" and 'pip install ".[governance]"' in done.stderr
