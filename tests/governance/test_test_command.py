"""`governance test`."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csoai_extras.governance.authoring.cases import read_cases
from tests.fuzz import fuzz_cases
from tests.governance.support import SUPPORT_AGENT, SUPPORT_CASES, rules


@pytest.fixture
def attempt(run):
    def attempt(cases, *options, policy=SUPPORT_AGENT, name="policy.yaml"):
        Path(name).write_text(policy)
        Path("cases.yaml").write_text(cases)
        return run("test", name, "cases.yaml", *options)

    return attempt


@pytest.mark.parametrize("mode", ["", "mode: observe\n"])
def test_cases_share_a_run_within_them_and_nothing_between_them(attempt, mode):
    status, printed = attempt(SUPPORT_CASES * 2, "--fail-if-unreached", policy=SUPPORT_AGENT + mode)
    assert status == 0 and printed.endswith("14 cases: 14 passed, 0 failed\n") and "reached" not in printed
    assert ("observe" in printed) == bool(mode)


@pytest.mark.parametrize(
    ("case", "failure"),
    [
        ("{tool: close_account, expect: deny}", "line 2: close_account: expected deny, and got ask"),
        ("{name: many, tool: refund, args: {amount: 1}, times: 4, expect: allow}", "many (call 4 of 4): expected"),
        ("{tool: refund, args: {amuont: 9000}, expect: deny, because: requires}", "gave no answer"),
        ("{resource: lookup_order, expect: allow}", "resource lookup_order: expected allow, and got deny"),
        ("{tool: refund, args: {amount: 5000}, approved: true, times: 3, expect: ask}", "at most 10000"),
    ],
)
def test_a_wrong_answer_fails_with_its_line_and_reason(attempt, case, failure):
    status, printed = attempt(f"- {{tool: other, expect: deny}}\n- {case}")
    assert status == 1 and failure in printed and "1 passed, 1 failed" in printed


def test_the_rules_that_no_case_reached_are_named(attempt):
    cases = "- {tool: crm_get, expect: allow}\n- {tool: send_email, args: {to: [a]}, expect: deny}"
    status, printed = attempt(cases)
    lines = [int(line.split()[1].rstrip(":")) for line in printed.splitlines() if line.startswith("  line")]
    assert status == 0 and lines == [4, 6, 7, 9, 13, 15, 16, 18, 19]
    assert attempt(cases, "--fail-if-unreached")[0] == 1


def test_an_unusable_policy_passes_no_case(attempt):
    status, printed = attempt("- {tool: a, expect: deny}", policy=rules("a: alow"))
    assert status == 3 and "line 4" in printed


def test_a_skill_is_tested_with_assertions(attempt):
    cases = "cases:\n- {tool: refund, expect: deny}\n- {tool: refund, asserted: true, expect: allow}"
    assert attempt(cases, policy="- refund\n  - small", name="SKILL.md")[0] == 0


def test_arguments_are_json_values():
    [case] = read_cases("- {tool: t, expect: deny, args: {a: [no, 007, 2030-01-01, '1', 1, -1.5, 1e3, True, ~, 1_0]}}")
    assert repr(case.steps[0].arguments["a"]) == "['no', '007', '2030-01-01', '1', 1, -1.5, 1000.0, True, None, 10]"


@pytest.mark.parametrize(
    ("cases", "reason"),
    [
        ("", "must be a list of cases"),
        ("cases: []", "must be a list of cases"),
        ("- lookup", "line 1: a case must be a mapping"),
        ("- {tool: a}", "needs `expect`"),
        ("- {tool: a, prompt: a, expect: deny}", "one of `tool`"),
        ("- {tool: a, expect: denied}", "`expect` must be allow or ask or deny"),
        ("- {tool: a, expect: deny, arg: {}}", "Did you mean `args`?"),
        ("- {tool: a, expect: deny, args: [1]}", "`args` must be a mapping"),
        ("- {tool: a, expect: deny, times: 0}", "`times`"),
        ("- {tool: a, expect: deny, times: 999999999}", "100,000 calls"),
        ("- {calls: []}", "`calls` must be a list"),
        ("- {expect: deny, calls: [{tool: a, expect: deny}]}", "unknown key `expect`"),
    ],
)
def test_a_faulty_file_of_cases_is_refused(attempt, cases, reason):
    status, printed = attempt(cases)
    assert status == 2 and "cases.yaml: line" in printed and reason in printed


@given(st.lists(st.sampled_from(sorted({line for seed in fuzz_cases.SEEDS for line in seed.split(b"\n")})), max_size=4))
def test_any_mixture_of_lines_keeps_the_fuzzers_rules(lines):
    fuzz_cases.check(b"\n".join(lines))
