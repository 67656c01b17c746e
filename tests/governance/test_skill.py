import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from csoai_extras.governance import Policy, ProposedAction, evaluate_action, sign_governance, verify_governance
from csoai_extras.governance.skill import grammar
from tests.fuzz import fuzz_draft, fuzz_skill
from tests.governance.skill_cases import CASES, UNUSABLE, grants
from tests.governance.support import ENVIRONMENT, pinned_keys, signed_bundle
from tests.support.evidence import KEY, ROOT

NAMES = st.from_regex(r"[a-z]{1,6}_[a-z0-9]{1,6}", fullmatch=True)
CONDITIONS = st.lists(st.sampled_from(["under 100 EUR", "not on Sundays", "営業時間内"]), unique=True).map(tuple)
GRANTS = st.dictionaries(NAMES, CONDITIONS, min_size=1, max_size=8)
PROSE = "- lookup\n\nBe brief.\n"


@pytest.mark.parametrize(("text", "has_prose", "expected"), CASES, ids=[ascii(case[0])[:150] for case in CASES])
def test_a_file_grants_what_the_grammar_says_however_it_is_saved(text, has_prose, expected):
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n"), text.replace("\n", "\r"), text + "\n\n"):
        policy, accepted = Policy(saved), Policy(saved, accept_prose=True)
        assert bool(policy.document.prose) == has_prose
        assert " ".join(name + "?" * bool(its) for name, its in grants(accepted).items()) == (expected or "")
        assert (accepted.problem is not None) == (expected is UNUSABLE)
        if has_prose or expected is UNUSABLE:
            assert policy.problem.startswith("line ") and not grants(policy)
    fuzz_skill.check(text.encode(errors="replace"))
    fuzz_draft.check(text.encode(errors="replace"))


@given(GRANTS, st.sampled_from("-*+"), st.sampled_from([" ", "  ", "    ", "\t"]), st.sampled_from(["\n", "\n\n"]))
def test_a_body_list_reads_back(listed, marker, indent, gap):
    lines = []
    for name, conditions in listed.items():
        lines += [f"{marker} {name}", *(f"{indent}{marker} {condition}" for condition in conditions)]
    assert grants(Policy(gap.join(lines))) == listed
    assert grants(Policy(gap.join(["# Agent", "## Capabilities", *lines, "## Forbidden", "- wipe"]))) == listed


@given(GRANTS, st.sampled_from([True, False, None]), st.booleans())
def test_frontmatter_reads_back_in_any_yaml_style(listed, flow, sort_keys):
    document = {"capabilities": [{"conditions": list(value), "capability": name} for name, value in listed.items()]}
    for text in (yaml.safe_dump(document, default_flow_style=flow, sort_keys=sort_keys), json.dumps(document)):
        assert grants(Policy(f"---\n{text}\n---\n- wipe\n")) == listed


@given(st.lists(st.sampled_from(sorted({line for seed in fuzz_draft.SEEDS for line in seed.split(b"\n")})), max_size=9))
def test_any_mixture_of_lines_keeps_the_fuzzers_rules(lines):
    for text in (b"\n".join(lines), b"\n".join([b"- lookup", *lines])):
        fuzz_skill.check(text)
        fuzz_draft.check(text)


def test_every_line_of_prose_is_listed_and_no_other():
    text = "---\nname: a\ndescription: |\n  one\n  two\npermitted_tools: [a]  # three\n---\n# Title\n\nFour.\n- five\n"
    assert [line.number for line in Policy(text).document.prose] == [3, 4, 5, 6, 10, 11]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("---\npermitted_tools: [wipe]\nname: a\nname: b\n---", "line 4: the key `name` is repeated"),
        ("\n---\nname: a\n\ninvocation-conditions: [a]\n---\n- wipe", "line 5 is prose"),
        ("- wipe\n\nNur montags.", '"Nur montags.". Move to policy.yaml'),
        ("- wipe\n\nNur montags.", "--accept-prose. For a bundle that someone else signed, pass accept_prose=True"),
        ("---\nname: a\n---\n- wipe\n\n## Forbidden\n- wipe", 'does not grant "wipe": line 7 forbids it'),
        ("- wipe (managers)", "line 1 has a note beside its name"),
    ],
)
def test_a_denial_names_the_line_and_the_way_out(text, reason):
    assert reason in evaluate_action({"SKILL.md": text}, ProposedAction("wipe", True)).reason


def test_only_a_deny_list_is_an_explicit_deny_and_prose_does_not_lift_it():
    policy = Policy("- lookup\n- export (managers)\n## Forbidden\n- crm_*\n## Notes")
    assert [policy.denies(name) for name in ("crm_wipe", "export", "other", "lookup")] == [True, False, False, False]


def test_a_skill_grants_no_resource_or_prompt():
    assert not any(Policy("- lookup").decide(ProposedAction("lookup", kind=kind)) for kind in ("resource", "prompt"))


def test_prose_is_accepted_by_the_signer_or_the_operator_and_by_nobody_else():
    def allows(bundle, **options):
        return verify_governance(bundle, pinned_keys(), ENVIRONMENT, **options).policy.could_allow("lookup")

    accepted = sign_governance({"SKILL.md": PROSE}, KEY, environment=ENVIRONMENT, version="1", accept_prose=True)
    assert allows(accepted) and allows(signed_bundle(PROSE), accept_prose=True)
    assert not allows(signed_bundle(PROSE)) and not allows(signed_bundle(PROSE), accept_prose="no")
    assert evaluate_action(accepted["files"], ProposedAction("lookup"))
    assert not allows(signed_bundle({**accepted["files"], "SKILL.md": PROSE + "Only on Mondays.\n"}))


ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("- a\n" + "x" * 2_000_000, "2,000,000 characters"),
        ("- a\n" * 100_001, "100,000 lines"),
        ("---\npermitted_tools: " + "[" * 30 + "]" * 30 + "\n---", "20 levels"),
        ("---\na:\n" + "- " * 200_000 + "\n---", "20 levels"),
        ("---\na0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(30)) + "---", "20 levels"),
        (f"---\na0: &a0 [{'x' * 1000}]\n{ALIASES}---", "too large"),
        ("- a\n" + "".join(f"  - rule {n}\n" for n in range(101)), "100 conditions"),
        ("".join(f"{'  ' * level}- a\n" for level in range(12)), "line 12: the conditions nest deeper"),
        ("- a\n  - b\n" + "    c\n" * 100, "100 lines"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_past_a_limit_grants_nothing(text, problem):
    policy = Policy(text, accept_prose=True)
    assert problem in policy.problem and not grants(policy)


def test_the_docs_list_every_word_of_the_grammar():
    page = (ROOT / "docs/skill.md").read_text(encoding="utf-8").lower()
    words = *grammar.GRANTING_HEADINGS, grammar.NEUTRAL_HEADING, *grammar.DENYING_HEADINGS, *grammar.IDENTIFYING_KEYS
    assert [word for word in words if f"`{word}`" not in page] == []
