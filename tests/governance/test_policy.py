"""policy.yaml: how a file is read, and how a call is judged."""

import dataclasses
import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal
from fnmatch import fnmatchcase
from importlib.resources import files

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from csoai_extras.governance import Policy, ProposedAction, evaluate_action
from tests.fuzz import fuzz_arguments, fuzz_policy
from tests.governance.support import SUPPORT_AGENT, answer, rules

SCHEMA = json.loads(files("csoai_extras.governance").joinpath("policy.schema.json").read_bytes())


def policy(tools, top=""):
    compiled = Policy(rules(tools, top), file="policy.yaml")
    assert compiled.problem is None
    return compiled


def decide(tools, top="", /, **arguments):
    return policy(tools, top).decide(ProposedAction("t", arguments=arguments))


def nested(depth, wrap=lambda value: [value]):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


# Those that the editor's schema can catch too, and then the rest.
MISSHAPEN = [
    ("t: allow", "owner: me", "line 2: the file has the unknown key `owner`"),
    ("t: allow", "mode: Observe", "line 2: `mode` must be enforce or observe"),
    ("t: allow", "mode:", "line 2: `mode` must be"),
    ("t: allow", "expires: soon", "line 2: `expires` must be a date"),
    ("t: allow", "expires:", "line 2: `expires` must be a date"),
    ("t: allow", "prompts:", "line 2: `prompts` must map names"),
    ("- t", "", "line 4: `tools` must map names"),
    ("t:", "", "line 4: the entry `t` must be allow, ask or deny"),
    ("t: {}", "", "line 4: the entry `t` must be"),
    ("t: true", "", "line 4: the entry `t` must be"),
    ("t:\n  ask-if: x", "", "line 5: the entry `t` has the unknown key `ask-if`. Did you mean `ask_if`?"),
    ("t:\n  require:", "", "line 5: a rule is empty"),
    ("t:\n  require: []", "", "line 5: `require` is empty"),
    ("t:\n  ask_if: ['true', ' ']", "", "line 5: a rule is empty"),
    ("t:\n  require:\n  - args.a ? true : false", "", "line 6: a rule must be text, and this is a mapping"),
    ("t: {record: []}", "", "line 4: `record` is empty"),
    ("t: {record: [[a]]}", "", "line 4: an argument's name in `record` must be text"),
    ("t: {budgets: []}", "", "line 4: `budgets` is empty"),
    ("t: {budgets: [3]}", "", "line 4: a budget must be a mapping"),
    ("t: {budgets: [{max: 3}]}", "", "line 4: a budget needs `max` and `per`"),
    ("t: {budgets: [{max: 3, per: week}]}", "", "line 4: `per` must be run or hour or day"),
    ("t: {budgets: [{max: 3, per: run, sum: }]}", "", "line 4: a rule is empty"),
    *((f"t: {{budgets: [{{max: {n}, per: run}}]}}", "", "line 4: `max`") for n in ("-1", "1.5", "'3'", "true", "")),
]
MISREAD = [
    ("t: allow", "expires: 2030-02-30", "line 2: `expires` must be a date"),
    ("t: allow", "expires: 2030-01-01T00:00:00+99:00", "line 2: `expires` must be a date"),
    ("t: deny\n't': allow", "", "line 5: the key `t` is repeated"),
    ("a: &a {require: 'false'}\nt:\n  <<: *a\n  require: 'true'", "", "line 7: the key `require` is repeated"),
    ("t:\n  require: ! has(args.force)", "", "line 5: YAML reads text that starts with ! as a tag"),
    ('t:\n  require: !("a" in run.tools)', "", "Put text that starts with * or ! in quotes"),
    ("t:\u00a0allow\nu: deny", "", "a no-break space"),
    ("t:\n  record: order, amount", "", "line 5: put the names of `record` in square brackets"),
    ("*: allow", "", "Put text that starts with * or ! in quotes"),
    ("*_all: deny", "", "line 4: this alias names no anchor"),
    ("t:\n  require: args.a <", "", "line 5: the rule `args.a <` does not compile: Syntax error"),
    ("t:\n  require: amount < 1", "", "undeclared reference to 'amount'"),
    ("t:\n  require: '\"a\" in run.tool'", "", "undeclared reference to 'run.tool'"),
    ("t:\n  require: " + "(" * 200 + "true" + ")" * 200, "", "line 5: the rule"),
    ("t:\n  require: " + "!" * 20_001 + "true", "", "line 5"),
    ("t:\n  require: >\n    args.a < 1 // small\n    && args.b < 1", "", "line 5: YAML joins this rule's lines"),
    ("t:\n  require: args.a < 1 // small\n    && args.b < 1", "", "line 5: YAML joins this rule's lines"),
    ("t: {budgets: [{max: 010, per: run}]}", "", "line 4: `max`"),
    ("t: {budgets: [{max: .inf, per: run, sum: args.a}]}", "", "line 4: `max`"),
    ("t:\n  budgets:\n  - {max: 1, per: run}\n  - {max: 2, per: run}", "", "line 7: this budget counts the same"),
    ("t: allow\n\u00a0wipe: deny", "", "line 5: the name '\\xa0wipe'"),
    ("t: allow\nwi\u200bpe: deny", "", "line 5: the name"),
    ("t: allow # \u202e", "", "line 4: remove the control character U+202E"),
    ("t: allow", "resources: {'*//example.org/*': allow}", "line 2: the entry `*//example.org/*` cannot grant"),
    ("t: allow", "tools: {}\n---", "line 4: a second YAML document"),
]


@pytest.mark.parametrize(("tools", "top", "problem"), MISSHAPEN + MISREAD, ids=lambda text: ascii(text)[:40])
def test_a_fault_makes_the_whole_file_unusable_and_is_given_by_line(tools, top, problem):
    unusable = Policy(rules(tools, top), file="policy.yaml")
    assert problem in unusable.problem and not unusable.could_allow("t")
    assert unusable.problem in unusable.decide(ProposedAction("t")).reason


@pytest.mark.parametrize("text", ["# nothing", "tools: {t: allow}", "schema: csoai-min.policy/2\ntools: {t: allow}"])
def test_the_schema_line_is_needed(text):
    assert "csoai-min.policy/1" in Policy(text, file="policy.yaml").problem


def test_the_editors_schema_agrees_with_the_reader():
    def is_valid(text):  # An editor reads a date as text.
        return jsonschema.Draft7Validator(SCHEMA).is_valid(json.loads(json.dumps(yaml.safe_load(text), default=str)))

    jsonschema.Draft7Validator.check_schema(SCHEMA)
    assert [tools for tools, top, _ in MISSHAPEN if is_valid(rules(tools, top))] == []
    usable = [seed for seed in fuzz_policy.SEEDS if not Policy(seed.decode(), file="policy.yaml").problem]
    assert len(usable) > 9 and all(map(is_valid, usable))


@pytest.mark.parametrize(
    "rule", ["|\n    args.a < 1 // small\n    && args.b < 1", '>\n    args.a < 1 && "http://" != ""\n    && args.b < 1']
)
def test_a_rule_may_run_over_lines(rule):
    assert [decide(f"t:\n  require: {rule}", a=0, b=b).allowed for b in (0, 1)] == [True, False]


def test_a_bundle_with_both_files_grants_nothing():
    both = {"SKILL.md": "- t", "policy.yaml": rules("t: allow")}
    assert "only one" in evaluate_action(both, ProposedAction("t"), accept_prose=True).reason


def test_an_edit_to_the_files_takes_effect_at_once():
    both, action = {"policy.yaml": rules("t: allow")}, ProposedAction("t")
    assert evaluate_action(both, action).allowed
    both["policy.yaml"] = rules("t: deny")
    assert not evaluate_action(both, action).allowed


def test_a_shared_decision_cannot_be_changed():
    with pytest.raises(dataclasses.FrozenInstanceError):
        decide("t: deny").allowed = True


@given(st.lists(st.text("ab*", min_size=1, max_size=5), unique=True), st.text("ab*", max_size=6))
def test_the_entries_that_apply_are_those_whose_pattern_matches(patterns, name):
    compiled = policy(json.dumps(dict.fromkeys(patterns, "allow")))
    assert {entry.name for entry in compiled.entries(name)} == {one for one in patterns if fnmatchcase(name, one)}


def test_only_a_star_is_special_and_kinds_are_apart():
    compiled = policy('"a.[b]?": allow\n"*a*a*a*a*a*a*b": allow', "prompts: {p: allow}")
    assert [compiled.could_allow(name) for name in ("a.[b]?", "a.bc", "a" * 4000, "p")] == [True, False, False, False]
    assert compiled.could_allow("p", "prompt") and not compiled.could_allow("a.[b]?", "prompt")
    assert not policy('"*": allow').could_allow("a" * 5000)


def test_no_assertion_overrides_a_rule_or_stands_for_a_human():
    compiled = policy("t: {require: args.a < 5, ask_if: args.a > 1}\nu: ask\nu*: allow")
    calls = [("t", {"a": 9}), ("t", {"a": 3}), ("u", {})]
    assert [answer(compiled.decide(ProposedAction(tool, True, None, args))) for tool, args in calls] == [
        "deny",
        "ask",
        "ask",
    ]


@pytest.mark.parametrize("value", [None, "true", 1, [True]])
@pytest.mark.parametrize("part", ["require", "ask_if"])
def test_a_rule_that_gives_no_boolean_denies(part, value):
    assert answer(decide(f"t: {{{part}: args.a}}", a=value)) == "deny"
    assert answer(decide(f"t: {{{part}: args.a}}")) == "deny"


def test_an_error_denies_though_another_rule_would_ask():
    assert answer(decide("t: {ask_if: ['true', args.a > 1]}")) == "deny"


def test_passing_the_iteration_limit_denies():
    assert [bool(decide("t: {require: 'args.a.all(n, n > 0)'}", a=[1] * n)) for n in (5000, 20_000)] == [True, False]


LOOP = []
LOOP += [LOOP, LOOP]
UNFIT = ["a\0", "\ud800", math.inf, -math.inf, math.nan, 2**63, -(2**63) - 1, (1,), b"a", Decimal(1), LOOP]
UNFIT += [{"a\0": 1}, {"\udc00": 1}, {1: 1}, nested(65), nested(100_000), nested(100_000, lambda v: {"a": v})]


@pytest.mark.parametrize("index", range(len(UNFIT)))
def test_an_argument_that_cel_cannot_hold_denies_wherever_a_rule_applies(index):
    for value in (UNFIT[index], [{"b": UNFIT[index]}]):
        decision = decide("t: {require: 'args.a != 7 || true'}", a=value)
        assert answer(decision) == "deny" and decision.unfit_arguments
        assert decide("t: allow", a=value)


def test_what_cel_can_hold_is_judged():
    assert decide("t: {require: args.a != 7}", a=[nested(63), 2**63 - 1, -(2**63), 1e308, "é😀", {"é": None}])


def test_run_tools_is_guarded_as_the_arguments_are():
    compiled = policy("""t: {require: '"check" in run.tools'}""")
    ran = [{"check"}, set(), {"check\0not"}]
    assert [compiled.decide(ProposedAction("t", run_tools=tools)).allowed for tools in ran] == [True, False, False]
    assert compiled.reads_run_tools("t") and not policy("t: {require: args.a > 1}").reads_run_tools("t")


@pytest.mark.parametrize(
    ("path", "inside"),
    [
        *((path, True) for path in ("/docs", "/docs/", "//docs/a", "/docs/./a/../b", "/../docs/a", "/docs/..a")),
        *((path, False) for path in ("/", "/docs/..", "/docs-old", "/Docs/a", "/docs/a/../../etc")),
        *((path, None) for path in ("", "docs/a", "../docs", "~/a", "/docs/..\\etc", "C:/docs", 7)),
    ],
)
def test_within_and_its_negation_both_deny_a_doubtful_path(path, inside):
    for folder in ("/docs", "/docs/"):
        assert bool(decide(f"t:\n  require: within(args.p, '{folder}')", p=path)) == (inside is True)
        assert bool(decide(f"t:\n  require: \"!within(args.p, '{folder}')\"", p=path)) == (inside is False)
    assert bool(decide("t:\n  require: within(args.p, '/')", p=path)) == (inside is not None)


@pytest.mark.parametrize("top", ["", "mode: observe"])
@pytest.mark.parametrize(
    "entry",
    [
        "{require: int(args.a) > 1}",
        "{require: 'args.m[args.a] == 1'}",
        "{require: args.a}",
        "{require: args.n < 1}",
        "{ask_if: args.a.matches(args.a + '(')}",
        "{ask_if: args.n > 1}",
        "{budgets: {sum: args.a, max: 1, per: run}}",
        "{budgets: {sum: args.n, max: 1, per: run}}",
        "{budgets: {sum: -args.n, max: 1, per: run}}",
    ],
)
def test_a_reason_names_the_rule_and_never_a_value(entry, top):
    decision = decide(f"t: {entry}", top, a="secret", m={}, n=4242)
    assert "args." in decision.reason and decision.allowed == decision.observed == bool(top)
    assert "secret" not in decision.reason and "4242" not in decision.reason


def test_a_call_is_charged_exactly_and_one_that_asks_is_too():
    decision = Policy(SUPPORT_AGENT, file="policy.yaml").decide(ProposedAction("refund", arguments={"amount": 100.1}))
    assert decision.needs_approval and decision.required_conditions == ("args.amount >= 100",)
    assert [charge[1:4] for charge in decision.charges] == [(1, 3, "run"), (Decimal("100.1"), 10000, "day")]


@pytest.mark.parametrize("amount", [-1, -1e-9, 10.5, True, "1", None, [1]])
def test_a_charge_that_is_no_number_from_zero_to_the_limit_denies(amount):
    assert not decide("t: {budgets: {sum: args.a, max: 10, per: day}}", a=amount)
    assert decide("t: {budgets: {sum: args.a, max: 10, per: day}}", a=10)


def test_a_sum_that_is_not_finite_and_a_budget_of_nothing_deny():
    assert not decide("t: {budgets: {sum: args.a / 0.0, max: 10, per: day}}", a=0.0)
    assert not decide("t: {budgets: {max: 0, per: day}}")


def test_a_budget_is_named_by_its_entry_its_period_and_what_it_sums():
    def account(entry, budget, name="t", kind="tool"):
        text = f"schema: csoai-min.policy/1\n{kind}s: {{{entry}: {{budgets: {{{budget}}}}}}}"
        action = ProposedAction(name, arguments={"a": 1, "b": 1}, kind=kind)
        [charge] = Policy(text, file="policy.yaml").decide(action).charges
        return charge.budget

    day = "max: 5, per: day"
    assert account("t*", day) == account("t*", "max: 9, per: day", "t2")
    assert account("t", day + ", sum: args.a+1") == account("t", day + ", sum: args.a + 1")
    others = [account("t", day), account("t*", day), account("t", "max: 5, per: run"), account("t", day, kind="prompt")]
    others += [account("t", f"{day}, sum: args.{name}") for name in "ab"]
    assert len(set(others)) == 6


@pytest.mark.parametrize(
    ("expires", "last"),
    [
        ("2030-06-30", "2030-06-30T23:59:59+00:00"),
        ("'2030-06-30'", "2030-06-30T23:59:59+00:00"),
        ("2030-06-30T12:00:00Z", "2030-06-30T12:00:00+00:00"),
        ("2030-06-30 12:00:00", "2030-06-30T12:00:00+00:00"),
        ("2030-06-30T12:00:00+02:00", "2030-06-30T10:00:00+00:00"),
    ],
)
@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_after_it_expires_every_call_is_denied_in_any_mode(expires, last, mode):
    compiled, at = policy("t: allow", f"expires: {expires}\nmode: {mode}"), datetime.fromisoformat(last).timestamp()
    assert [compiled.decide(ProposedAction("t", at=at + late)).allowed for late in (0, 1)] == [True, False]
    assert not policy("t: allow", f"expires: 2020-01-01\nmode: {mode}").could_allow("t")


def test_observe_lets_a_call_run_and_says_what_would_have_happened():
    compiled = policy("a: allow\nb: deny\nc: {ask_if: 'true', budgets: {max: 1, per: run}}", "mode: observe")
    decisions = [compiled.decide(ProposedAction(name)) for name in "abcd"]
    assert [(d.allowed, d.observed, d.needs_approval) for d in decisions] == [(True, False, False)] + [
        (True, True, False)
    ] * 3
    assert decisions[2].charges and compiled.denies("b") and all(map(compiled.could_allow, "abcd"))
    assert not Policy(rules("t: alow", "mode: observe"), file="policy.yaml").decide(ProposedAction("t"))


def test_what_the_gate_asks_about_a_name():
    compiled = Policy(SUPPORT_AGENT + "  re*: {record: [note, order]}\n  crm_note: {record: id}", file="policy.yaml")
    names = ("lookup_order", "crm_delete_x", "close_account", "send_email", "crm_note", "other")
    assert [compiled.could_allow(name) for name in names] == [True, False, True, True, True, False]
    assert [compiled.denies(name) for name in names] == [False, True, False, False, False, False]
    assert [compiled.reads_arguments(name) for name in names] == [False, False, False, True, True, False]
    assert [compiled.follows_from_record(name) for name in ("refund", "send_email", "other")] == [True, False, True]
    assert compiled.recorded("refund") == ("order", "amount", "note")


@pytest.mark.parametrize(
    ("rule", "names"),
    [
        ("args.a.b.size() < args['c-d'] && has(args.e)", {"a", "c-d", "e"}),
        ('"a" in run.tools', set()),
        ("args.a == 1 && .args.b == 1", {"a", "b"}),
        *((rule, None) for rule in ("args.size() == 1", "size(args) == 1", '"a" in args', "args[args.a] == 1")),
        *(
            (rule, None)
            for rule in ("args.all (k, k != 'a')", "args.size // c\n() == 1", "true // args.\n&& args != {}")
        ),
        ('args["a" + "b"] == 1', None),
        ('args["\\x61"] == 1', None),
    ],
)
def test_the_arguments_that_a_rule_reads_are_never_understated(rule, names):
    assert policy(f"t: {{require: {json.dumps(rule)}}}").arguments_read("t") == names


def test_random_arguments_get_the_answers_of_a_plain_model():
    seeds = [*fuzz_arguments.SEEDS, *(b"seed %d" % n for n in range(2000))]
    reached = {one for seed in seeds for one in fuzz_arguments.check(seed)}
    assert reached == {("refund", "ask"), *((t, word) for t in fuzz_arguments.TOOLS for word in ("allow", "deny"))}


@given(st.lists(st.sampled_from(sorted({one for s in fuzz_policy.SEEDS for one in s.split(b"\n")})), max_size=3))
def test_any_lines_added_to_a_policy_keep_the_fuzzers_rules(lines):
    fuzz_policy.check(b"\n".join([b"schema: csoai-min.policy/1\ntools:\n  z: ask", *lines]))


def test_threads_share_a_policy_that_none_has_used_yet():
    compiled = policy("\n".join(f"t{n}:\n  require: within(args.p, '/shared-{n}')" for n in range(200)))

    def judge(own):
        return [bool(compiled.decide(ProposedAction(f"t{n}", None, None, {"p": f"/shared-{own}"}))) for n in range(200)]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(judge, range(8))) == [[n == own for n in range(200)] for own in range(8)]


def run_without(modules, code):
    block = f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n"
    return subprocess.run([sys.executable, "-c", block + code], capture_output=True, text=True)


def test_deciding_needs_no_agent_framework_and_a_skill_needs_no_cel():
    code = "from csoai_extras.governance import *; print(Policy('- a').decide(ProposedAction('a')).allowed)"
    assert run_without(["langchain", "langchain_core", "langgraph", "cel_expr_python"], code).stdout == "True\n"


@pytest.mark.parametrize("use", ["Policy('- a')", "Policy('a', file='policy.yaml')", "AcpSource('https://a.invalid')"])
def test_without_the_extra_the_types_import_and_a_use_names_it(use):
    code = f"import csoai_extras.governance.cli; from csoai_extras.governance import *; print('ok'); {use}"
    done = run_without(["yaml", "cel_expr_python", "httpx", "sqlalchemy", "jsonschema"], code)
    assert done.stdout == "ok\n" and 'pip install ".[governance]"' in done.stderr
