"""`governance diff`."""

import json
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csoai_extras.governance import Policy, ProposedAction
from csoai_extras.governance.authoring.compare import compare
from tests.governance.support import DID_JSON, answer, rules, write_bundle


def changes(old, new):
    policies = (Policy(text if "schema" in text else rules(text), file="policy.yaml") for text in (old, new))
    return [" | ".join(change) for change in compare(*policies)]


@pytest.mark.parametrize(
    ("narrow", "wide", "widens", "narrows"),
    [
        ("{}", "a: {require: args.n < 1}", "a | is now granted (requires args.n < 1)", "a | is no longer granted"),
        ("a: deny", "a: ask", "a | is now granted (a human must approve)", "a | is now denied"),
        ("a*: allow\nab: deny", "a*: allow", "ab | is now granted (with no rules)", "ab | is now denied"),
        ("a: deny", "{}", "a | is no longer denied", "a | is now denied"),
        ("a: ask", "a: allow", "a | no longer always asks", "a | now always asks"),
        ("a: ask", "a: {ask_if: args.n > 1}", "a | no longer always asks a human (asks a human if", "a | now always"),
        ("a: {require: [args.a, args.b]}", "a: {require: args.a}", "a | dropped: requires args.b", "a | added: req"),
        ("a: {ask_if: args.a}", "a: allow", "a | dropped: asks a human if args.a", "a | added: asks"),
        ("a: {budgets: {max: 3, per: run}}", "a: {budgets: {max: 4, per: run}}", "a | at most 4", "a | at most 3"),
        ("a: {budgets: {max: 3, per: run}}", "a: allow", "a | dropped: at most 3", "a | added: at most 3"),
        (rules("{}"), rules("{}", "mode: observe"), "the policy | only observes", "the policy | is now enforced"),
        (rules("{}", "expires: 2030-01-01"), rules("{}"), "the policy | expires", "the policy | expires"),
        (rules("{}"), rules("{}", "prompts: {p: allow}"), "prompt p | is now granted", "prompt p | is no longer"),
    ],
)
def test_a_change_that_widens_narrows_when_it_is_undone(narrow, wide, widens, narrows):
    [forwards], [backwards] = changes(narrow, wide), changes(wide, narrow)
    assert forwards.startswith(f"widens | {widens}") and backwards.startswith(f"narrows | {narrows}")


def test_a_changed_expression_is_shown_and_not_guessed_at():
    assert changes("a: {require: args.n < 100}", "a: {require: args.n < 10}") == [
        "changes | a | was: requires args.n < 100",
        "changes | a | now: requires args.n < 10",
    ]


def test_a_budget_that_moves_or_changes_period_is_shown():
    shared, own = "a*: {budgets: {max: 3, per: day}}", "a*: allow\nab: {budgets: {max: 3, per: day}}"
    assert "changes | ab | was: at most 3 calls in the last day, for a*" in changes(shared, own)
    assert {change.split()[0] for change in changes(shared, shared.replace("day", "hour"))} == {"changes"}


def test_only_the_effect_counts():
    assert changes("a*: {require: args.n}\nab: allow\nc: allow", "# reordered\nc: allow\na*: {require: [args.n]}") == []
    assert changes("a: allow", "a: {record: n}") == ["other | a | the trail now keeps n in clear"]


def test_removing_a_pattern_can_widen_what_another_grants():
    found = changes("crm_*: allow\n'*_delete': {require: args.sure}", "crm_*: allow")
    assert "widens | what matches both *_delete and crm_* | dropped: requires args.sure" in found


def test_removing_a_resources_rules_is_not_called_only_a_narrowing():
    old, new = (rules("{}", f"resources: {{'file:///docs/*': allow{more}}}") for more in (", file:///DOCS/a: ask", ""))
    assert {change.split()[0] for change in changes(old, new)} == {"narrows", "changes"}


ENTRIES = st.sampled_from(["allow", "ask", "deny", {"require": "args.x"}, {"require": "args.y"}, {"ask_if": "args.x"}])
TOOLS = st.dictionaries(st.text("ab*", min_size=1, max_size=3), ENTRIES, max_size=4)
CALLS = [
    ProposedAction("".join(name), arguments={"x": x, "y": y})
    for length in (1, 2, 3)
    for name in product("abc", repeat=length)
    for x, y in product((True, False), repeat=2)
]


@settings(max_examples=250)
@given(TOOLS, TOOLS, TOOLS)
def test_no_call_gains_or_loses_unless_the_diff_says_so(common, removed, added):
    old, new = (Policy(rules(json.dumps(common | own)), file="policy.yaml") for own in (removed, added))
    ways = {change.way for change in compare(old, new)}
    for call in CALLS:
        before, after = (("deny", "ask", "allow").index(answer(policy.decide(call))) for policy in (old, new))
        assert after <= before or ways & {"widens", "changes"}, call
        assert after >= before or ways & {"narrows", "changes"}, call


def test_the_command_compares_a_signed_skill_with_its_successor(run, tmp_path):
    write_bundle(tmp_path / "bundle.json", "- lookup\n- refund\n  - under 100 EUR\n- wipe\n")
    Path("new.yaml").write_text(rules("lookup: allow\nrefund: {require: args.amount < 100}"))
    words = "diff", "bundle.json", "new.yaml", "--did", DID_JSON
    assert run(*words) == (
        0,
        'Changes, which may widen or narrow\n  refund: was: the condition "under 100 EUR"\n'
        "  refund: now: requires args.amount < 100\nNarrows\n  wipe: is no longer granted\n",
    )
    assert json.loads(run(*words, "--json")[1])["narrows"] == [{"subject": "wipe", "what": "is no longer granted"}]
    assert run(*words, "--fail-if-wider")[0] == 1 and run("diff", "new.yaml", "new.yaml", "--fail-if-wider")[0] == 0


def test_the_command_compares_nothing_that_it_cannot_trust_or_read(run, tmp_path):
    bundle = write_bundle(tmp_path / "bundle.json", "- lookup\n")
    bundle.write_text(bundle.read_text().replace("lookup", "wipe"))
    Path("new.yaml").write_text(rules("a: alow"))
    status, printed = run("diff", "bundle.json", "new.yaml", "--did", DID_JSON)
    assert status == 2 and "INVALID" in printed and "wipe" not in printed
    assert run("diff", "new.yaml", "new.yaml")[0] == 3
