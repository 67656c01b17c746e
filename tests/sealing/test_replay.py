"""`audit --policy-did` decides each call again: it finds what a gate got wrong, and never accuses an honest one."""

import json
import random
import shutil
import time
from dataclasses import replace

import pytest

from csoai_extras.gate import Call, Gate, Reviewer, Run
from csoai_extras.governance import Decision, sign_governance
from csoai_extras.sealing import BatchSealer, audit
from csoai_extras.signing.keys import SigningKey
from csoai_min import load_keys
from tests.sealing.support import ended, run
from tests.support.evidence import DID_JSON, KEY, KEYS

OWNER = SigningKey("did:web:owner.invalid#key", bytes(range(32)))
POLICY = """
schema: csoai-min.policy/1
tools:
  lookup_*: allow
  lookup_secret: deny
  fetch: allow
  close: ask
  mail:
    require: '!("fetch" in run.tools)'
  read:
    require: args.path.startsWith("/docs/")
  half:
    require: args.amount / 2 == 1
    record: [amount]
  refund:
    require: args.amount > 0 && args.amount <= 500
    ask_if: args.amount >= 100
    budgets:
      - {max: 3, per: run}
      - {sum: args.amount, max: 1000, per: day}
    record: [order, amount]
"""


class Human(Reviewer):
    def __init__(self, approves=True):
        self.approves = approves

    def ask(self, question):
        return None if self.approves is None else question.answer(self.approves, "Ana")


@pytest.fixture
def gate(tmp_path):
    """Make a gate that has a state of its own. `change` alters each ruling, as a gate that had been altered would."""
    sealer = BatchSealer(tmp_path / "trail", key=KEY, max_events=7)
    (tmp_path / "owner.json").write_bytes(OWNER.did_document())

    def make(text=POLICY, version="1", file="policy.yaml", key=OWNER, change=None, **options):
        bundle = sign_governance({file: text}, key, environment="prod", version=version)
        return Gate(
            environment="prod",
            bundle_source=lambda _: bundle,
            did_json=[tmp_path / "owner.json", DID_JSON],
            sealer=(lambda tool, ruling, args: sealer(tool, change(ruling), args)) if change else sealer,
            state=tmp_path / f"state-{len(list(tmp_path.glob('state-*')))}",
            **options,
        )

    def check():
        sealer.flush()
        return audit(tmp_path / "trail", KEYS, policy_keys=load_keys(tmp_path / "owner.json"))

    make.audit, make.sealer = check, sealer
    with sealer:
        yield make


def kinds(report):
    return report.exit_status, [finding.kind for finding in report.findings]


def allow_all(ruling):
    return replace(ruling, allowed=True, outcome="granted", cause=None)


def test_the_command_says_how_many_calls_it_decided_again(gate, tmp_path):
    honest = gate(ungoverned_tools={"clock"})
    for tool, args in [("refund", {"amount": 5}), ("wipe", {}), ("read", {"path": "/docs/a"}), ("clock", {})]:
        honest.check(Call(tool, args))
    gate.sealer.flush()
    done = run("csoai-min", "audit", tmp_path / "trail", "--did", DID_JSON, "--policy-did", tmp_path / "owner.json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 of 4 decisions decided again by the policy" in done.stdout
    assert "1 not decided again, since their rules read arguments that were not recorded" in done.stdout
    assert "was not checked" not in done.stdout
    done = run("csoai-min", "verify", tmp_path / "trail", "--did", DID_JSON, "--json")
    assert [json.loads(row)["verification"] for row in done.stdout.splitlines()] == ["VALID"] * 4


@pytest.mark.parametrize("mode", ["enforce", "observe"])
@pytest.mark.parametrize("seed", range(3))
def test_an_honest_gate_is_never_accused(gate, mode, seed):
    chance, runs = random.Random(seed), [Run(), Run("thread"), Run("x" * 300 + "a"), Run("x" * 300 + "b")]
    mapping = {"pay": "refund", "lookup_secret": "lookup_open", "alias": "lookup_secret"}
    honest = gate(f"mode: {mode}{POLICY}", capability_map=mapping, ungoverned_tools={"clock", "lookup_secret"})
    tools = ["lookup_a", "lookup_secret", "lookup_" + "x" * 300, "lookup_\ud800", "alias", "clock", "wipe", "fetch"]
    tools += ["close", "mail", "read", "half", "half", "pay", "refund", "refund", "refund"]
    amounts = [1, 2, 2.0, 3, 3.0, 50, 99.5, 100, 400, 501, -1, "5", None, True, 2**60, float("nan"), [1], "\0"]
    for _ in range(250):
        args = {"amount": chance.choice(amounts), "path": chance.choice(["/docs/a", "/etc", "\0"]), "order": "A"}
        call = Call(
            chance.choice(tools),
            {name: value for name, value in args.items() if chance.random() < 0.9},
            reviewer=chance.choice([None, Human(), Human(), Human(False), Human(None)]),
            run=chance.choice(runs),
            unseen=chance.random() < 0.03,
            schema=chance.choice([None, None, {"required": ["order"]}]),
            kind=chance.choice(["tool"] * 20 + ["resource", "prompt"]),
        )
        if ruling := honest.check(call):
            honest.running(call, ruling).end(chance.choice(["returned", "raised", "not_run"]))
    report = gate.audit()
    assert report.findings == []
    assert report.decided_again > 100
    assert report.decided_again + report.not_decided_again.total() == report.states.total()


def test_a_skill_with_conditions_and_accepted_prose_is_decided_again(gate):
    text = "- lookup\n- refund\n  - a manager agrees\n\nBe polite.\n"
    options = {"conditions_asserter": lambda _, args: args["ok"], "escalate": True}
    for honest in (gate(text, file="SKILL.md", accept_prose=True, **options), gate(text, file="SKILL.md")):
        for tool, ok in [("lookup", True), ("refund", True), ("refund", False), ("wipe", True)]:
            honest.check(Call(tool, {"ok": ok}, reviewer=Human()))
    report = gate.audit()
    assert (report.findings, report.decided_again, report.states.total()) == ([], 9, 9)


def test_a_policy_is_judged_as_of_the_call_and_not_of_the_audit(gate, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("time.time", lambda: 1_000_000_000.0)
        assert gate(f"expires: 2010-01-01{POLICY}").check(Call("fetch", {}))
    assert not gate(f"expires: 2010-01-01{POLICY}").check(Call("read", {"path": "/docs/a"}))
    assert (gate.audit().findings, gate.audit().decided_again) == ([], 2)


@pytest.mark.parametrize(
    ("tool", "args"),
    [("wipe", {}), ("refund", {"amount": 900}), ("refund", {"amount": 200}), ("close", {}), ("mail", {})],
)
def test_an_allowed_call_that_the_policy_refuses_or_asks_about_differs(gate, tool, args):
    altered = gate(change=allow_all)
    altered.check(Call("fetch", {}))
    altered.check(Call(tool, args))
    report = gate.audit()
    assert kinds(report) == (1, ["differs"])
    assert f"{tool!r}" in report.findings[0].message
    assert "policy decides otherwise" in report.verdict


@pytest.mark.parametrize(
    ("tool", "change"),
    [
        ("fetch", {"allowed": False, "outcome": "denied", "cause": "policy"}),
        ("fetch", {"allowed": False, "outcome": "denied", "cause": "budget"}),
        ("fetch", {"content_hash": "sha256:0"}),
        ("fetch", {"version": "9"}),
        ("wipe", {"allowed": True, "outcome": "approved", "cause": None}),
        ("wipe", {"allowed": True, "outcome": "observed"}),
        ("wipe", {"allowed": True, "outcome": "observed", "cause": "arguments"}),
        ("wipe", {"allowed": True, "outcome": "granted", "cause": "arguments"}),
        ("close", {"allowed": True, "outcome": "asserted", "cause": None}),
        ("lookup_secret", {"allowed": True, "outcome": "exempt", "cause": None}),
        ("lookup_secret", {"allowed": True, "outcome": "granted", "cause": None, "capability": "fetch"}),
    ],
)
def test_other_records_that_the_policy_does_not_bear_out(gate, tool, change):
    gate(change=lambda ruling: replace(ruling, **change)).check(Call(tool, {}))
    assert kinds(gate.audit()) == (1, ["differs"])


def test_many_differences_are_counted_and_not_all_listed(gate):
    altered = gate(change=allow_all)
    for _ in range(30):
        altered.check(Call("wipe", {}))
    report = gate.audit()
    assert (len(report.findings), report.findings[-1].message) == (21, "and 10 more cases like these")


@pytest.mark.parametrize(("amount", "runs"), [(1, "aaaa"), (300, "abcd")], ids=["a count", "a sum"])
def test_gates_that_do_not_share_a_state_overspend_a_budget(gate, amount, runs):
    for number, name in enumerate(runs):
        assert gate.audit().findings == [] or number == 0
        assert gate().check(Call("refund", {"amount": amount}, reviewer=Human(), run=Run(name)))
    assert kinds(gate.audit()) == (1, ["overspent"])


def test_a_call_that_never_started_and_a_day_that_has_passed_do_not_count(gate, monkeypatch):
    for number, (day, status) in enumerate([(0, "returned"), (0, "not_run"), (0, "returned"), (1, "returned")]):
        monkeypatch.setattr("time.time", lambda now=1_800_000_000.0 + day * 86400 + number: now)
        ruling = gate().check(Call("refund", {"amount": 500}, reviewer=Human()))
        gate.sealer.result(ended(ruling, status))
    assert (gate.audit().findings, gate.audit().decided_again) == ([], 8)


def test_a_policy_from_another_signer_is_reported_and_decides_nothing(gate):
    gate().check(Call("fetch", {}))
    gate("schema: csoai-min.policy/1\ntools:\n  wipe: allow\n", key=KEY).check(Call("wipe", {}))
    report = gate.audit()
    assert (kinds(report), report.decided_again) == ((3, ["policy"]), 1)
    assert KEY.key_id in report.findings[0].message


def test_a_bundle_that_was_altered_is_invalid(gate):
    gate(change=lambda r: replace(r, bundle=r.bundle.replace(b"close: ask", b"close: allow"))).check(Call("close", {}))
    assert kinds(gate.audit()) == (1, ["policy"])


def test_a_call_whose_bundle_is_not_kept_is_not_passed_in_silence(gate, tmp_path):
    honest = gate()
    for _ in range(8):
        honest.check(Call("fetch", {}))
    gate.sealer("wipe", Decision(True, "by the user's own code"), {})
    assert kinds(gate.audit()) == (3, ["policy"])
    shutil.rmtree(tmp_path / "trail/00000001")
    assert kinds(gate.audit()) == (1, ["missing", "policy", "policy"])


def test_a_version_that_went_backwards_is_reported_but_a_gate_that_has_not_refreshed_is_not(gate):
    slow = gate(version="9", refresh_seconds=3600)
    for one in (slow, gate(version="10"), slow):
        one.check(Call("fetch", {}))
    assert gate.audit().findings == []
    time.sleep(0.002)  # Records have whole milliseconds.
    gate(version="9").check(Call("fetch", {}))
    report = gate.audit()
    assert kinds(report) == (3, ["rollback"])
    assert "version 9 was taken up after version 10" in report.findings[0].message
