"""What the gate's state promises on any database. tests/cluster runs these again on PostgreSQL."""

import json
import multiprocessing
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from csoai_extras.gate import Answer, Call, Run, budgets, call_digest
from csoai_extras.gate.state import State
from csoai_extras.signing import generate_key
from csoai_min import load_keys
from tests.gate.support import CONDITIONS, SKILL, Human, Sealer, Source, gate, policy
from tests.governance.support import ENVIRONMENT, pinned_keys, signed_bundle

LOOKUP = Call("lookup", {})
DAILY = policy("{pay: {budgets: [{sum: args.n, max: 100, per: day}]}}")
NO_MAIL_AFTER_FETCH = policy("""{fetch: allow, mail: {require: '!("fetch" in run.tools)'}}""")


def at_version(version, state, files=SKILL, key=None, **options):
    return gate(lambda _: signed_bundle(files, version=version, key=key), state=state, **options)


def pay(subject, n, run=None):
    return subject.check(Call("pay", {"n": n}, run=run))


# ---- Versions


def test_a_restart_accepts_no_older_version_and_no_other_files(state):
    assert at_version(2, state).check(LOOKUP)
    assert "older than version '2'" in at_version(1, state).check(LOOKUP).reason
    assert "other files" in at_version(2, state, "- lookup\n- wipe\n").check(LOOKUP).reason
    assert at_version(2, state).check(LOOKUP)


def test_a_replica_learns_the_highest_version_at_its_next_refresh(state):
    lagging = at_version(1, state, refresh_seconds=0)
    assert lagging.check(LOOKUP)
    at_version(2, state).check(LOOKUP)
    assert not lagging.check(LOOKUP)


def test_forgetting_accepts_an_older_version_without_a_restart_and_keeps_budgets(state):
    assert pay(at_version(2, state, DAILY), 100)
    older = at_version(1, state, DAILY, refresh_seconds=0)
    assert pay(older, 0).outcome == "unavailable"
    assert State(state).forget("another", pinned_keys()) is None
    assert State(state).forget(ENVIRONMENT, pinned_keys()) == "2"
    assert pay(older, 0)
    assert pay(older, 1).cause == "budget"


def test_the_version_and_the_budgets_outlast_a_rotation(state, tmp_path):
    did = tmp_path / "did.json"
    old = generate_key("did:web:owner.invalid", tmp_path / "old.json", did)
    assert pay(at_version(5, state, DAILY, old, did_json=did), 100)
    new = generate_key("did:web:owner.invalid", tmp_path / "new.json", did)
    assert pay(at_version(4, state, DAILY, new, did_json=did), 0).outcome == "unavailable"
    assert pay(at_version(6, state, DAILY, new, did_json=did), 1).cause == "budget"
    document = json.loads(did.read_text())
    document["verificationMethod"] = [key for key in document["verificationMethod"] if key["id"] == new.key_id]
    did.write_text(json.dumps(document | {"assertionMethod": [new.key_id]}))
    assert pay(at_version(5, state, DAILY, new, did_json=did), 0).outcome == "unavailable"
    assert pay(at_version(7, state, DAILY, new, did_json=did), 1).cause == "budget"


def test_a_running_gate_carries_its_version_to_a_key_that_replaces_the_old_one(state, tmp_path):
    did, source = tmp_path / "did.json", Source()
    source.answer = signed_bundle(SKILL, version=5, key=generate_key("did:web:a.invalid", tmp_path / "old.json", did))
    subject = gate(source, did_json=did, state=state, refresh_seconds=0)
    assert subject.check(LOOKUP)
    did.unlink()
    new = generate_key("did:web:a.invalid", tmp_path / "new.json", did)
    assert "no pinned DID document" in subject.check(LOOKUP).reason
    source.answer = signed_bundle(SKILL, version=4, key=new)
    assert "older" in subject.check(LOOKUP).reason
    source.answer = signed_bundle(SKILL, version=6, key=new)
    assert subject.check(LOOKUP)
    source.answer = signed_bundle(SKILL, version=4, key=new)
    State(state).forget(ENVIRONMENT, load_keys(did))
    assert subject.check(LOOKUP)


def test_unrelated_keys_and_environments_do_not_disturb_each_other(state, tmp_path):
    for name, version in ("a", 9), ("b", 1):
        did = tmp_path / f"{name}-did.json"
        key = generate_key("did:web:example.org", tmp_path / f"{name}.json", did)
        assert pay(at_version(version, state, DAILY, key, did_json=did), 100)
    source = lambda environment: signed_bundle(DAILY, version=0, key=key, environment=environment)  # noqa: E731
    assert pay(gate(source, environment="staging", did_json=did, state=state), 100)


# ---- Budgets


def test_a_count_is_kept_for_each_run_and_across_restarts(state):
    files = policy("{pay: {budgets: [{max: 2, per: run}]}}")
    allowed = [pay(gate(files, state=state), 1, Run(name)).allowed for name in ("a", "a", "b", "a", None, "\0" * 9000)]
    assert allowed == [True, True, True, False, True, True]


def test_sums_are_exact(state):
    subject = gate(policy("{pay: {budgets: [{sum: args.n, max: 0.3, per: day}]}}"), state=state)
    assert [pay(subject, n).allowed for n in (0.1, 0.2, 1e-300, 0)] == [True, True, False, True]


def test_a_negative_charge_is_denied(state):
    subject = gate(DAILY, state=state)
    assert [pay(subject, n).allowed for n in (-50, 150, 100)] == [False, False, True]


def test_a_call_pays_all_its_budgets_or_none(state):
    subject = gate(policy("{pay: {budgets: [{max: 2, per: run}, {sum: args.n, max: 10, per: day}]}}"), state=state)
    assert [pay(subject, n).allowed for n in (11, 11, 4, 4, 1)] == [False, False, True, True, False]
    assert pay(subject, 2, Run())


def test_a_new_version_does_not_refill_a_budget(state):
    assert pay(at_version(1, state, DAILY), 100)
    raised = at_version(2, state, policy("{other: allow, pay: {budgets: [{sum: args.n, max: 120, per: day}]}}"))
    assert [pay(raised, n).allowed for n in (21, 20)] == [False, True]


def test_windows_slide_as_a_plain_model_says(state, monkeypatch):
    class Clock:
        now = 1_800_000_000.0
        time = staticmethod(lambda: Clock.now)

    monkeypatch.setattr(budgets, "time", Clock)
    files = policy("{pay: {budgets: [{max: 3, per: hour}, {sum: args.n, max: 100, per: day}]}}")
    subject, rng, paid, answers = gate(files, state=state, sealer=(sealer := Sealer())), random.Random(1), [], set()
    for _ in range(200):
        Clock.now += rng.choice([0, 0, 1, 900, 3600, 20_000])
        n, sealer.broken = Decimal(rng.randrange(2000)) / 100, rng.random() < 0.1
        fits = sum(Clock.now - at < 3600 for at, _ in paid) < 3
        fits &= sum(amount for at, amount in paid if Clock.now - at < 86400) + n <= 100
        ruling = pay(subject, float(n))
        assert ruling.outcome == ("denied" if not fits else "unrecorded" if sealer.broken else "granted")
        paid += [(Clock.now, n)] * ruling.allowed
        answers.add(ruling.outcome)
    assert len(answers) == 3


def test_a_call_that_could_not_be_recorded_costs_nothing(state):
    subject = gate(policy("{pay: {budgets: [{max: 1, per: run}]}}"), state=state, sealer=(sealer := Sealer()))
    sealer.broken = True
    assert not pay(subject, 1)
    sealer.broken = False
    assert [pay(subject, 1).allowed for _ in range(2)] == [True, False]


def race(work):
    """What `work` returns in each of eight processes that start together."""
    context = multiprocessing.get_context("fork")
    start, results = context.Barrier(8), context.Queue()

    def run():
        try:
            start.wait(60)
            results.put(work())
        except BaseException as error:
            results.put(repr(error))

    processes = [context.Process(target=run) for _ in range(8)]
    for process in processes:
        process.start()
    found = [results.get(timeout=120) for _ in processes]
    for process in processes:
        process.join()
    return found


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("forked_from_a_gate", [False, True])
def test_eight_processes_spend_one_budget_exactly(state, forked_from_a_gate):
    def work():
        subject = parent or gate(DAILY, state=state)
        with ThreadPoolExecutor(2) as pool:
            return [ruling.cause for ruling in pool.map(lambda _: pay(subject, 1), range(25))]

    parent = gate(DAILY, state=state) if forked_from_a_gate else None
    causes = [cause for found in race(work) for cause in found]
    assert (causes.count(None), causes.count("budget")) == (100, 100)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_eight_processes_spend_one_approval_once(state):
    def work():
        return [subject.check(Call("refund", {}, reviewer=human)).allowed for human in humans]

    subject, humans = gate(state=state, escalate=True), [Human() for _ in range(20)]
    for number, human in enumerate(humans):
        human.given.append(Answer(True, f"question {number}", call_digest("refund", {}), CONDITIONS))
    assert [sum(answers) for answers in zip(*race(work), strict=True)] == [1] * 20


# ---- run.tools


@pytest.mark.parametrize("name", [None, "thread"])
def test_a_rule_sees_the_tools_allowed_in_its_own_run(state, name, check):
    subject, run = gate(NO_MAIL_AFTER_FETCH, state=state), Run(name)
    tools = ["mail", "wipe", "fetch", "mail"]
    rulings = [check(subject, Call(tool, {}, run=run)) for tool in tools]
    assert [ruling.allowed for ruling in rulings] == [True, False, True, False]
    assert [ruling.run_tools for ruling in rulings] == [(), None, None, ("fetch", "mail")]
    assert check(subject, Call("mail", {}, run=Run("another")))


def test_a_runs_tools_outlast_a_restart_a_mapping_and_a_new_rule(state):
    first = at_version(1, state, policy("{web: allow}"), capability_map={"fetch": "web"})
    assert first.check(Call("fetch", {}, run=Run("thread")))
    assert not at_version(2, state, NO_MAIL_AFTER_FETCH).check(Call("mail", {}, run=Run("thread")))


@pytest.mark.parametrize("name", [None, "thread"])
def test_an_exempt_tool_that_ran_before_any_governance_is_among_the_runs(state, name):
    source, run = Source(NO_MAIL_AFTER_FETCH), Run(name)
    good, source.answer = source.answer, OSError()
    subject = gate(source, state=state, ungoverned_tools=["fetch"])
    assert subject.check(Call("fetch", {}, run=run)).outcome == "exempt"
    source.answer = good
    assert subject.check(Call("mail", {}, run=run)).run_tools == ("fetch",)


@pytest.mark.parametrize("name", [None, "thread"])
def test_a_tool_that_could_not_be_recorded_is_not_among_the_runs(state, name):
    files = policy("""{verify: allow, pay: {require: '"verify" in run.tools'}}""")
    subject, run = gate(files, state=state, sealer=(sealer := Sealer())), Run(name)
    for broken in True, False, True:
        sealer.broken = broken
        subject.check(Call("verify", {}, run=run))
        sealer.broken = False
        assert pay(subject, 1, run).allowed is (len(sealer.rulings) > 1)


@pytest.mark.parametrize("name", [None, "thread"])
def test_parallel_calls_cannot_each_miss_the_other(state, name):
    def parse(args):  # It runs after `run.tools` is read, so both calls are first judged on an empty run.
        if not together.is_set():
            both_judged.wait(60)
            together.set()
        return args

    rule = """{require: 'args.n > 0 && !("%s" in run.tools)'}"""
    subject, run = gate(policy(f"{{a: {rule % 'b'}, b: {rule % 'a'}}}"), state=state), Run(name)
    both_judged, together = threading.Barrier(2), threading.Event()
    calls = [Call(tool, {"n": 1}, run=run, parse=parse) for tool in "ab"]
    with ThreadPoolExecutor(2) as pool:
        assert sorted(ruling.allowed for ruling in pool.map(subject.check, calls)) == [False, True]
