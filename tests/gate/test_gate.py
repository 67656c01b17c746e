"""The gate's rulings, with no agent framework."""

import dataclasses
import gc
import json
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csoai_extras.gate import Answer, Call, GovernanceDenied, Run, call_digest, refusal_text
from csoai_extras.governance import Decision, Policy
from tests.gate.support import CONDITIONS, SKILL, Human, Sealer, Source, fail, gate, in_loop, in_thread, policy
from tests.governance.support import ENVIRONMENT
from tests.support.docs import run_page

AMOUNT = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}


def test_a_ruling_names_the_governance_that_it_rests_on():
    sealed, source, before = [], Source(), time.time()
    subject = gate(source, capability_map={"find": "lookup"}, sealer=lambda *each: sealed.append(each))
    ruling = subject.check(Call("find", {"order": 1}, "id", "call-1", run=Run("thread"), subagent="clerk"))
    assert sealed == [("find", ruling, {"order": 1})]
    assert isinstance(ruling, Decision)
    assert (ruling.outcome, ruling.capability, ruling.environment) == ("granted", "lookup", ENVIRONMENT)
    manifest = source.answer["manifest"]
    assert (ruling.version, ruling.content_hash, ruling.signer) == ("1", manifest["contentHash"], manifest["keyId"])
    assert (ruling.call_id, ruling.tool_call_id, ruling.control.refused) == ("id", "call-1", True)
    assert before <= ruling.fetched_at <= ruling.at <= time.time()
    assert (ruling.run_id, ruling.subagent, json.loads(ruling.bundle)) == ("thread", "clerk", source.answer)


def test_the_negative_control_really_runs(monkeypatch):
    monkeypatch.setattr(Policy, "decide", lambda self, action: Decision(True, "broken"))
    assert gate().decide("lookup", {}).control.refused is False


@pytest.mark.parametrize(
    ("tools", "refused"),
    [
        ("{'*': allow}", False),
        ("{'*': allow, wi*: deny}", True),
        ("{'*': allow, refund: {require: args.amount != 900}}", True),
        ("{'*': allow, close: ask}", True),
    ],
)
def test_a_policy_that_grants_by_default_has_a_control_if_it_refuses_anything(tools, refused):
    assert gate(policy(tools)).decide("lookup", {}).control.refused is refused


@given(
    tool=st.sampled_from(["lookup", "refund", "wipe"]),
    exempt=st.booleans(),
    available=st.booleans(),
    unseen=st.booleans(),
    asserts=st.sampled_from([True, False, None, 1, "True", [True], fail]),
    escalate=st.booleans(),
    approves=st.booleans(),
    rejected_before=st.booleans(),
    check=st.sampled_from([in_thread, in_loop]),
)
def test_every_combination(tool, exempt, available, unseen, asserts, escalate, approves, rejected_before, check):
    sealer, human = Sealer(), Human(approves)
    human.given = [Answer(False, "earlier", "", CONDITIONS)] * rejected_before
    subject = gate(
        SKILL if available else fail,
        ungoverned_tools=[tool] * exempt,
        conditions_asserter=fail if asserts is fail else lambda *_: asserts,
        escalate=escalate,
        sealer=sealer,
    )
    ruling = check(subject, Call(tool, {}, unseen=unseen, reviewer=human))
    first_that_holds = [
        (rejected_before, "rejected"),
        (exempt, "exempt"),
        (not available, "unavailable"),
        (unseen or tool == "wipe", "denied"),
        (tool == "lookup", "granted"),
        (asserts is True, "asserted"),
        (asserts is fail or not escalate, "denied"),
        (approves, "approved"),
        (True, "rejected"),
    ]
    assert ruling.outcome == next(outcome for holds, outcome in first_that_holds if holds)
    assert bool(ruling) is ruling.allowed is (ruling.outcome in ("granted", "asserted", "approved", "exempt"))
    asked = ruling.outcome in ("approved", "rejected") and not rejected_before
    assert len(human.questions) == asked
    assert sealer.outcomes == ["asked"] * asked + [ruling.outcome]
    assert sealer.rulings[-1] == ruling
    assert "secret" not in ruling.reason


# ---- Asserters


@pytest.mark.parametrize("value", [False, None, 1, "True", [True]])
def test_only_true_asserts(value):
    for asserter in (lambda *_: value), {CONDITIONS[0]: lambda *_: value}:
        ruling = gate(conditions_asserter=asserter).decide("refund", {})
        assert (ruling.allowed, ruling.required_conditions) == (False, CONDITIONS)


def test_the_asserter_is_asked_about_each_conditioned_call_and_no_other():
    asked = []
    subject = gate(
        capability_map={"pay": "refund"}, conditions_asserter=lambda *call: not asked.append(call) and call[1]["ok"]
    )
    calls = [("pay", {"ok": True}), ("pay", {"ok": False}), ("lookup", {}), ("wipe", {})]
    assert [subject.decide(*call).allowed for call in calls] == [True, False, True, False]
    assert asked == calls[:2]


@pytest.mark.parametrize(
    ("conditions", "allowed"),
    [(["under 100 EUR"], True), (["under 10 EUR"], False), (["under 100 EUR", "on a weekday"], False)],
)
def test_a_mapping_asserts_only_the_conditions_that_it_names(conditions, allowed):
    skill = "- refund\n" + "".join(f"  - {condition}\n" for condition in conditions)
    subject = gate(skill, conditions_asserter={"under 100 EUR": lambda tool, args: args["amount"] < 100})
    assert subject.check(Call("refund", {"amount": 90})).allowed is allowed
    assert not subject.check(Call("refund", {"amount": 900}))


@pytest.mark.parametrize("entry", ["ask", "{require: args.amount < 100}", "{ask_if: args.amount >= 100}"])
def test_an_asserter_overrides_no_signed_rule(entry):
    subject = gate(policy(f"{{refund: {entry}}}"), conditions_asserter=lambda *_: True)
    assert not subject.check(Call("refund", {"amount": 900}))


# ---- Mappings and exemptions


def test_exemption_goes_by_tool_and_not_by_capability():
    subject = gate(capability_map={"wipe": "free"}, ungoverned_tools={"free"})
    assert not subject.decide("wipe", {})
    assert (subject.decide_unseen("free").outcome, subject.decide_unseen("lookup").outcome) == ("exempt", "denied")


@pytest.mark.parametrize("files", [policy("{lookup: allow, wi*: deny}"), "- lookup\n\n## Forbidden\n\n- wipe\n"])
@pytest.mark.parametrize("way_round", [{"capability_map": {"wipe": "lookup"}}, {"ungoverned_tools": ["wipe"]}])
def test_a_signed_deny_beats_the_operators_settings(files, way_round, check):
    source = Source(files)
    subject = gate(source, refresh_seconds=0, **way_round)
    assert check(subject, Call("wipe", {})).outcome == "denied"
    assert not subject.decide_unseen("wipe")
    assert subject.offered(["wipe", "lookup"]) == {"lookup"}
    source.answer = OSError()
    assert not check(subject, Call("wipe", {}))


def test_settings_for_tools_do_not_reach_resources_or_prompts():
    subject = gate(policy("{lookup: allow}"), capability_map={"a": "lookup"}, ungoverned_tools=["b"])
    assert not any(subject.check(Call(name, {}, kind=kind)) for name in ("a", "b") for kind in ("resource", "prompt"))


def test_only_tools_that_could_be_allowed_are_offered():
    names = ["lookup", "find", "refund", "wipe", "free"]
    options = {"capability_map": {"find": "lookup"}, "ungoverned_tools": ["free"]}
    assert gate(**options).offered(names) == {"lookup", "find", "free"}
    assert gate(escalate=True, **options).offered(names) == {"lookup", "find", "free", "refund"}
    assert gate(fail, **options).offered(names) == set(names)


def test_the_offer_can_be_read_without_a_fetch():
    subject = gate(source := Source("- a\n"), refresh_seconds=0)
    assert subject.offered("ab") == {"a"}
    source.publish("- b\n")
    assert [subject.offered("ab", wait=wait) for wait in (False, True, False)] == [{"a"}, {"b"}, {"b"}]


def test_a_remembered_offer_ends_with_the_policy_and_is_not_the_callers_to_change(monkeypatch):
    subject = gate(policy("{a: allow}", "expires: 2999-01-01"))
    subject.offered("ab").add("b")
    assert (subject.offered("ab"), subject.offered("ab", "prompt")) == ({"a"}, set())
    monkeypatch.setattr(time, "time", lambda: 4e10)
    assert subject.offered("ab") == set()


def test_rules_and_questions_keep_a_tool_on_offer():
    subject = gate(policy("""{a: ask, b: {require: args.n < 1}, c: {require: '"a" in run.tools'}, d: deny}"""))
    assert subject.offered("abcde") == set("abc")


# ---- Arguments


def test_rules_see_the_arguments_as_the_tool_will():
    subject = gate(policy("{refund: {require: args.amount != 900, record: [amount]}}"))
    ruling = subject.check(
        Call("refund", {"amount": "900", "card": "4111"}, parse=lambda args: {**args, "amount": 900})
    )
    assert (ruling.outcome, ruling.cause, ruling.recorded_arguments) == ("denied", "policy", {"amount": 900})


def test_a_json_schema_is_applied_before_any_rule_and_only_the_model_sees_the_value():
    subject = gate(policy("{refund: {require: args.amount != 900}}"), sealer=(sealer := Sealer()))
    assert subject.check(Call("refund", {"amount": 5}, schema=AMOUNT))
    ruling = subject.check(Call("refund", {"amount": "900"}, schema=AMOUNT))
    assert (ruling.outcome, ruling.cause) == ("denied", "arguments")
    assert "'900' is not of type 'integer'" in refusal_text("refund", ruling)
    assert "properties.amount.type" in sealer.rulings[-1].reason
    assert "'900'" not in sealer.rulings[-1].reason + sealer.rulings[-1].detail


def test_what_a_parser_says_of_the_arguments_is_not_recorded():
    subject = gate(policy("{refund: {require: args.amount < 100}}"), sealer=(sealer := Sealer()))
    ruling = subject.check(Call("refund", {"amount": "card 4111"}, parse=lambda args: int(args["amount"])))
    assert "card 4111" in refusal_text("refund", ruling)
    assert "card 4111" not in sealer.rulings[0].reason + sealer.rulings[0].detail


def test_a_dry_run_follows_the_arguments_the_version_and_the_clock(monkeypatch):
    source = Source(policy("{a: allow, b: {require: args.n < 1}}"))
    subject = gate(source, refresh_seconds=0)
    assert [subject.decide(tool, {"n": n}).allowed for tool in "ab" for n in (0, 1)] == [True, True, True, False]
    source.publish(policy("{b: allow}", "expires: 2100-01-01"))
    assert [subject.decide(tool, {}).allowed for tool in "ab"] == [False, True]
    subject = gate(source)
    assert subject.decide("b", {})
    monkeypatch.setattr(Policy, "expired", lambda self, at=None: True)
    assert not subject.decide("b", {})


def test_a_schema_is_applied_to_a_plain_grant_only_on_request():
    subject = gate()
    assert subject.check(Call("lookup", {}, schema=AMOUNT))
    assert subject.check(Call("lookup", {}, schema=AMOUNT, always_validate=True)).cause == "arguments"
    assert subject.check(Call("wipe", {}, schema=AMOUNT, always_validate=True)).cause == "policy"


def test_neither_an_asserter_nor_a_human_is_shown_unfit_arguments():
    subject, human = gate(conditions_asserter=lambda *_: True, escalate=True), Human(True)
    assert subject.check(Call("refund", {"amount": "5"}, schema=AMOUNT, reviewer=human)).cause == "arguments"
    assert not human.questions


@pytest.mark.parametrize("schema", [{"type": 5}, {"$ref": "#/nowhere"}, {"$ref": "#"}, {"properties": []}])
def test_a_broken_schema_denies(schema):
    gc.collect()  # Otherwise earlier gates may be collected at the recursion limit, where they cannot close.
    assert gate().check(Call("lookup", {}, schema=schema, always_validate=True)).cause == "arguments"


@pytest.mark.parametrize(
    ("args", "allowed"),
    [
        ({"path": "a", "other": "b"}, True),
        ({"path": "a", "Path": "b"}, False),
        ({"PATH": "b"}, False),
        ({"next": {"path": "a", "paTh": "b"}}, False),
    ],
)
def test_a_key_that_differs_only_in_case_is_refused(args, allowed):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"path": {}, "next": {"$ref": "#"}}}
    assert gate().check(Call("lookup", args, schema=schema, always_validate=True)).allowed is allowed


def test_a_schema_cannot_make_the_gate_fetch_a_url():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fetched.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

    fetched = []
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        schema = {"$ref": f"http://127.0.0.1:{server.server_port}/schema"}
        try:
            assert not gate().check(Call("lookup", {}, schema=schema, always_validate=True))
        finally:
            server.shutdown()
    assert not fetched


def test_callbacks_cannot_change_the_call():
    def meddle(tool, *rest):
        rest[-1]["items"].append("more")
        return True

    args = {"items": []}
    assert gate(conditions_asserter=meddle, sealer=meddle).check(Call("refund", args))
    assert args == {"items": []}


def test_arguments_that_cannot_be_copied_are_still_sealed():
    deep = []
    for _ in range(5000):
        deep = [deep]
    subject = gate(sealer=(sealer := Sealer()))
    assert all(subject.check(Call("lookup", {"value": value})) for value in (threading.Lock(), deep))
    assert len(sealer.rulings) == 2


def test_a_digest_tells_calls_apart():
    calls = [("a", {"n": value}) for value in (1, 1.0, True, "1", [1], None, b"1", "b'1'")] + [("b", {"n": 1})]
    assert len({call_digest(*call) for call in calls}) == len(calls)
    assert call_digest("a", {"x": 1, "y": 2}) == call_digest("a", {"y": 2, "x": 1})


# ---- Observing


@pytest.mark.parametrize(
    ("tool", "args", "cause"),
    [
        ("wipe", {}, "policy"),
        ("other", {}, "policy"),
        ("close", {}, "policy"),
        ("refund", {"amount": 900}, "policy"),
        ("refund", {"amount": "5"}, "arguments"),
        ("refund", {"amount": 5, "note": "\0"}, "arguments"),
        ("refund", {"amount": 9}, "budget"),
    ],
)
def test_observing_records_what_would_be_refused_and_lets_it_run(tool, args, cause, check):
    refund = "{require: args.amount < 100, budgets: [{sum: args.amount, max: 9, per: run}]}"
    tools = f"{{wipe: deny, close: ask, refund: {refund}}}"
    subject, human = gate(policy(tools, "mode: observe"), sealer=(sealer := Sealer())), Human(False)
    assert check(subject, Call("refund", {"amount": 1})).outcome == "granted"
    sealer.rulings.clear()
    ruling = check(subject, Call(tool, args, schema=AMOUNT, reviewer=human))
    assert (ruling.allowed, ruling.outcome, ruling.cause, sealer.rulings[0].outcome) == (
        True,
        "observed",
        cause,
        "observed",
    )
    assert not human.questions
    assert check(subject, Call("refund", {"amount": 8})).outcome == "granted"


@pytest.mark.parametrize("options", [{}, {"ungoverned_tools": ["other"]}, {"capability_map": {"lookup": "mapped"}}])
@pytest.mark.parametrize("args", [{"amount": 1}, {"amount": "unfit"}])
def test_an_expired_policy_denies_even_when_observing(options, args):
    subject = gate(policy("{lookup: allow, mapped: allow}", "mode: observe\nexpires: 2020-01-01"), **options)
    assert not subject.check(Call("lookup", args, schema=AMOUNT, always_validate=True))


def test_observing_lets_nothing_run_out_of_sight():
    subject = gate(policy("{remote: deny}", "mode: observe"), capability_map={"remote": "other"})
    assert subject.check(Call("remote", {}, unseen=True)).cause == "unseen"


# ---- Records


def test_each_start_has_a_record_of_its_own(check):
    subject = gate(sealer=(sealer := Sealer()))
    assert all(check(subject, Call("lookup", {}, "the same call")) for _ in range(3))
    assert len({ruling.decision_id for ruling in sealer.rulings}) == 3


def test_no_record_no_run_and_the_next_call_tries_again(caplog, check):
    subject = gate(sealer=(sealer := Sealer()), ungoverned_tools=["free"])
    sealer.broken = True
    rulings = [check(subject, Call(tool, {})) for tool in ("lookup", "free", "wipe")]
    assert [(r.allowed, r.outcome) for r in rulings] == [
        (False, "unrecorded"),
        (False, "unrecorded"),
        (False, "denied"),
    ]
    assert "the sealer failed" in caplog.text and "secret" not in rulings[0].reason
    assert [result.status for result in sealer.results] == ["not_run", "not_run"]
    sealer.broken = False
    assert check(subject, Call("lookup", {}))


@pytest.mark.parametrize(("error", "status"), [(None, "returned"), (OSError(), "raised"), (SystemExit(), "cancelled")])
def test_the_result_is_recorded_once(error, status):
    subject, call = gate(sealer=(sealer := Sealer())), Call("lookup", {})
    ruling = subject.check(call)
    try:
        with subject.running(call, ruling) as running:
            if error:
                raise error
            running.value = "found"
    except BaseException as raised:
        assert raised is error
    running.end("paused")
    [result] = sealer.results
    assert (result.tool, result.ruling, result.status, result.value) == ("lookup", ruling, status, error or "found")
    assert 0 < result.seconds < 60


def test_a_result_that_cannot_be_recorded_does_not_cost_the_caller_its_value(caplog):
    sealer = Sealer()
    sealer.result = fail
    subject, call = gate(sealer=sealer), Call("lookup", {})
    subject.running(call, subject.check(call)).end("returned")
    assert "the sealer failed on the result" in caplog.text


def test_a_refusal_cannot_be_run():
    subject, call = gate(), Call("wipe", {})
    with pytest.raises(GovernanceDenied, match='refused "wipe", and it did not run'):
        subject.running(call, subject.check(call))


def test_admitting_records_refusals_and_spends_nothing():
    subject = gate(policy("{a: {budgets: [{max: 1, per: run}]}, b: ask}"), sealer=(sealer := Sealer()))
    asks = Call("b", {}, reviewer=Human(True))
    assert all(subject.admit(call) for call in (Call("a", {}), Call("a", {}), asks, asks))
    assert sealer.outcomes == ["asked"]
    assert subject.check(Call("a", {})) and subject.check(asks)
    assert [subject.admit(call).cause for call in (Call("a", {}), Call("c", {}))] == ["budget", "policy"]
    assert sealer.outcomes == ["asked", "granted", "approved", "denied", "denied"]


def test_an_admitted_assertion_is_reused_only_for_the_same_conditions():
    source, replies, call = Source(), [True, False], Call("refund", {})
    subject = gate(source, conditions_asserter=lambda *_: replies.pop(0), refresh_seconds=0)
    admitted = subject.admit(call)
    assert (subject.check(call, admitted).outcome, replies) == ("asserted", [False])
    source.publish("- refund\n  - under 10 EUR\n")
    assert (subject.check(call, admitted).outcome, replies) == ("denied", [])
    source.publish(policy("{refund: {ask_if: 'true'}}"))
    asks = subject.decide("refund", {}).required_conditions
    assert not subject.check(call, dataclasses.replace(admitted, required_conditions=asks))


def test_a_ruling_cannot_be_changed():
    with pytest.raises(dataclasses.FrozenInstanceError):
        gate().decide("wipe", {}).allowed = True


# ---- Setting up


async def coroutine(*args):
    return True


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ungoverned_tools": "task"}, "collection of names"),
        ({"ungoverned_tools": [print]}, "by name"),
        ({"capability_map": {"a": None}}, "by name"),
        ({"environment": None}, "by name"),
        ({"bundle_source": "bundle.json"}, "bundle_source must be callable"),
        ({"bundle_source": coroutine}, "must not be async"),
        ({"sealer": coroutine}, "must not be async"),
        ({"sealer": type("Late", (Sealer,), {"result": coroutine})()}, "result must not be async"),
        ({"conditions_asserter": coroutine}, "must not be async"),
        ({"conditions_asserter": {"a condition": True}}, "must be callable"),
        ({"did_json": None}, "did_json"),
        ({"did_json": {"id": "did:web:example.org"}}, "did_json"),
        ({"did_json": []}, "did_json"),
        ({"state": False}, "state must be"),
        ({"accept_prose": "false"}, "True or False"),
        ({"escalate": "false"}, "True or False"),
    ],
)
def test_a_wrong_argument_fails_at_once(options, message):
    with pytest.raises(TypeError, match=message):
        gate(**options)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_sealer_that_only_returns_a_coroutine_has_recorded_nothing(check, caplog):
    assert check(gate(sealer=lambda *args: coroutine(*args)), Call("lookup", {})).outcome == "unrecorded"
    assert "must not be async" in caplog.text


def test_a_run_is_named_by_text():
    with pytest.raises(TypeError, match="must be text, got a int"):
        Run(7)


def test_the_operator_can_accept_prose_and_the_ruling_says_so():
    skill = "- lookup\n\nBe polite to everyone.\n"
    assert not gate(skill).check(Call("lookup", {}))
    ruling = gate(skill, accept_prose=True).check(Call("lookup", {}))
    assert ruling and ruling.prose_accepted


def test_the_gate_imports_with_pynacl_alone():
    code = "import sys; from csoai_extras.governance.gate import Call, Gate; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"langchain_core", "pydantic", "yaml", "markdown_it", "httpx", "sqlalchemy", "jsonschema"} & set(loaded)


def test_the_docs_example_runs(tmp_path):
    run_page("docs/gate.md", tmp_path)
