"""The gate's rulings, with no agent framework."""

import asyncio
import dataclasses
import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csoai_extras.governance import Decision, Policy
from csoai_extras.governance.gate import Answer, Call, Gate
from csoai_min import InputError
from tests.governance.support import DID_JSON, ENVIRONMENT, signed_bundle

BUNDLE = signed_bundle("- lookup\n- refund\n  - under 100 EUR\n", version=7)
CONDITIONS = ("under 100 EUR",)


def gate(**options):
    return Gate(**{"environment": ENVIRONMENT, "did_json": DID_JSON, "bundle_source": lambda _: BUNDLE, **options})


def fail(*args):
    raise RuntimeError("secret")


class Human:
    def __init__(self, approves, earlier=()):
        self.approves, self.earlier, self.asked = approves, earlier, 0

    def answers(self):
        return self.earlier

    def ask(self, ruling, args):
        self.asked += 1
        return Answer(self.approves, ruling.required_conditions, "duty-manager")


def test_a_ruling_names_the_governance_that_it_rests_on():
    sealed = []
    ruling = gate(capability_map={"find": "lookup"}, sealer=lambda *each: sealed.append(each)).check(
        Call("find", {"order": 1}, "id", "call-1")
    )
    assert sealed == [("find", ruling, {"order": 1})]
    assert isinstance(ruling, Decision)
    assert (ruling.outcome, ruling.capability, ruling.environment) == ("granted", "lookup", ENVIRONMENT)
    manifest = BUNDLE["manifest"]
    assert (ruling.version, ruling.content_hash, ruling.signer) == ("7", manifest["contentHash"], manifest["keyId"])
    assert (ruling.call_id, ruling.tool_call_id, ruling.control.refused) == ("id", "call-1", True)


def test_the_negative_control_really_runs(monkeypatch):
    monkeypatch.setattr(Policy, "decide", lambda self, action: Decision(True, "broken"))
    assert gate().decide("lookup", {}).control.refused is False


@given(
    tool=st.sampled_from(["lookup", "refund", "wipe"]),
    exempt=st.booleans(),
    available=st.booleans(),
    unseen=st.booleans(),
    asserts=st.sampled_from([True, False, None, 1, "True", [True], fail]),
    escalate=st.booleans(),
    approves=st.booleans(),
    rejected_before=st.booleans(),
    in_loop=st.booleans(),
)
def test_every_combination(tool, exempt, available, unseen, asserts, escalate, approves, rejected_before, in_loop):
    sealed, human = [], Human(approves, [Answer(False, CONDITIONS)] * rejected_before)
    subject = gate(
        bundle_source=(lambda _: BUNDLE) if available else fail,
        ungoverned_tools=[tool] * exempt,
        conditions_asserter=fail if asserts is fail else lambda *_: asserts,
        escalate=escalate,
        sealer=lambda _, ruling, __: sealed.append(ruling),
    )
    call = Call(tool, {}, unseen=unseen, reviewer=human)
    ruling = asyncio.run(subject.acheck(call)) if in_loop else subject.check(call)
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
    assert human.asked == (ruling.outcome in ("approved", "rejected") and not rejected_before)
    assert sealed == [ruling]
    assert "secret" not in ruling.reason


@pytest.mark.parametrize("value", [False, None, 1, "True", [True]])
def test_only_true_asserts(value):
    assert gate(conditions_asserter=lambda *_: value).decide("refund", {}).required_conditions == CONDITIONS
    assert not gate(conditions_asserter=lambda *_: value).decide("refund", {})


def test_the_asserter_is_asked_about_each_conditioned_call_and_no_other():
    asked = []
    subject = gate(
        capability_map={"pay": "refund"}, conditions_asserter=lambda *call: not asked.append(call) and call[1]["ok"]
    )
    calls = [("pay", {"ok": True}), ("pay", {"ok": False}), ("lookup", {}), ("wipe", {})]
    assert [subject.decide(*call).allowed for call in calls] == [True, False, True, False]
    assert asked == calls[:2]


def test_exemption_goes_by_tool_and_not_by_capability():
    subject = gate(capability_map={"wipe": "free"}, ungoverned_tools={"free"})
    assert not subject.decide("wipe", {})
    assert (subject.decide_unseen("free").outcome, subject.decide_unseen("lookup").outcome) == ("exempt", "denied")


def test_callbacks_cannot_change_the_call():
    def meddle(tool, *rest):
        rest[-1]["items"].append("more")
        return True

    args = {"items": []}
    assert gate(conditions_asserter=meddle, sealer=meddle).check(Call("refund", args))
    assert args == {"items": []}


def test_arguments_that_cannot_be_copied_are_still_sealed():
    sealed, deep = [], []
    for _ in range(5000):
        deep = [deep]
    subject = gate(sealer=lambda *each: sealed.append(each))
    assert all(subject.check(Call("lookup", {"value": value})) for value in (threading.Lock(), deep))
    assert len(sealed) == 2


@pytest.mark.parametrize(("tool", "allowed"), [("lookup", True), ("wipe", False)])
def test_a_failing_sealer_is_logged_and_changes_nothing(caplog, tool, allowed):
    assert gate(sealer=fail).check(Call(tool, {})).allowed is allowed
    assert "the sealer failed" in caplog.text


def test_a_repeated_call_is_sealed_again_only_if_the_outcome_differs():
    sealed, replies = [], [True, True, False]
    subject = gate(sealer=lambda _, ruling, __: sealed.append(ruling), conditions_asserter=lambda *_: replies.pop(0))
    for _ in range(3):
        subject.check(Call("refund", {}, "id"))
    for _ in range(2):
        subject.check(Call("lookup", {}))
    assert [ruling.outcome for ruling in sealed] == ["asserted", "denied", "granted", "granted"]
    assert len({ruling.decision_id for ruling in sealed}) == 4


def test_a_ruling_cannot_be_changed_since_calls_share_it():
    with pytest.raises(dataclasses.FrozenInstanceError):
        gate().decide("wipe", {}).allowed = True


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
        ({"conditions_asserter": coroutine}, "must not be async"),
        ({"did_json": None}, "did_json"),
        ({"did_json": {"id": "did:web:example.org"}}, "did_json"),
        ({"did_json": []}, "did_json"),
    ],
)
def test_a_wrong_argument_fails_at_once(options, message):
    with pytest.raises(TypeError, match=message):
        gate(**options)


def test_keys_are_read_at_once_and_only_once(tmp_path):
    did = tmp_path / "did.json"
    with pytest.raises(InputError):
        gate(did_json=did)
    did.write_bytes(DID_JSON.read_bytes())
    subject = gate(did_json=[str(did)])
    did.unlink()
    assert subject.decide("lookup", {})


def test_the_gate_imports_with_pynacl_alone():
    code = "import sys, csoai_extras.governance.gate; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"langchain_core", "langgraph", "pydantic", "yaml", "markdown_it", "httpx"} & set(loaded)
