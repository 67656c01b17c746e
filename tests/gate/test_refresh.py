"""Governance is fresh, fetched once for all who wait, and never rolled back."""

import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csoai_extras.gate import Call, refresh
from csoai_extras.governance import FileSource, GovernanceError
from csoai_extras.signing import generate_key
from csoai_min import InputError
from tests.gate.support import Source, gate, policy
from tests.governance.support import DID_JSON, signed_bundle

A = Call("a", {})


@pytest.fixture
def source(monkeypatch):
    source = Source("- a\n")
    source.now = 0.0
    monkeypatch.setattr(refresh, "monotonic", lambda: source.now)
    monkeypatch.setattr(refresh, "BRIEF_SECONDS", 60)  # So that the fetch at start has ended, even on a busy machine.
    return source


def hold(source):
    """Make the next fetch wait, once it has its answer. Returns the events that show and end the wait."""
    entered, release = threading.Event(), threading.Event()

    def wait():
        source.before = lambda: None
        entered.set()
        release.wait(60)

    source.before = wait
    return entered, release


def test_a_bundle_is_used_for_the_interval_and_no_longer(source):
    subject = gate(source)
    source.publish("- b\n")
    source.now = 59.9
    assert (subject.check(A).allowed, source.fetches) == (True, 1)
    source.now = 60
    assert (subject.check(A).allowed, source.fetches) == (False, 2)


def test_the_time_that_the_machine_slept_counts(source, monkeypatch):
    subject, woke = gate(source), refresh.time() + 8 * 3600
    source.publish("- b\n")
    monkeypatch.setattr(refresh, "time", lambda: woke)  # The monotonic clock stands still during sleep.
    assert [subject.check(A).allowed for _ in range(2)] == [False, False]
    assert source.fetches == 2


def test_age_counts_from_the_request(source):
    source.before = lambda: setattr(source, "now", source.now + 20)
    subject = gate(source)
    source.now = 60
    subject.check(A)
    assert source.fetches == 2


def test_a_call_does_not_join_a_fetch_that_is_older_than_the_interval(source):
    subject = gate(source, refresh_seconds=5)
    source.now, (entered, release) = 10, hold(source)
    with ThreadPoolExecutor() as pool:
        early = pool.submit(subject.check, A)
        assert entered.wait(60)
        source.publish("- b\n")
        source.now = 15
        try:
            assert pool.submit(subject.check, A).result(20).version == "2"
        finally:
            release.set()
        assert early.result().version == "2"  # Its own late answer is neither an error nor a step back.
    assert subject.check(A).version == "2"


def test_a_slow_source_is_not_flooded(source):
    subject, release, started = gate(source, refresh_seconds=0), threading.Event(), threading.Semaphore(0)
    source.before = lambda: (started.release(), release.wait(60))
    for _ in range(refresh.MAX_FETCHES):
        subject._refresher._find(False)
        assert started.acquire(timeout=60)
    queued = {subject._refresher._find(False)[0] for _ in range(50)}
    assert (len(queued), source.fetches) == (1, 1 + refresh.MAX_FETCHES)
    source.publish("- b\n")
    release.set()
    assert queued.pop().result(60).governance.version == "2"


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (OSError("https://user:token@acp.example.org"), "the fetch raised OSError$"),
        (GovernanceError("there is no bundle"), "there is no bundle"),
        (None, "bundle"),
        ({"SKILL.md": "- a\n"}, "sign"),
        (signed_bundle("- a\n", version=2, environment="other"), "other"),
        ({**signed_bundle("- a\n", version=2), "files": {"SKILL.md": "- b\n"}}, "signed"),
        (signed_bundle("- a\n", version=0), "older than version '1'"),
        (signed_bundle("- b\n", version=1), "already seen with other files"),
    ],
)
def test_the_old_bundle_does_not_stand_in_for_a_bad_one(source, answer, reason):
    subject, good = gate(source), source.answer
    source.answer, source.now = answer, 60
    assert subject.check(A).outcome == "unavailable"
    with pytest.raises(GovernanceError, match=reason):
        subject.governance()
    source.answer = good
    assert subject.check(A)


def test_a_forged_high_version_does_not_lock_out_the_real_ones(source):
    good = source.answer
    source.answer = {**good, "manifest": {**good["manifest"], "version": "999"}}
    assert not (subject := gate(source)).check(A)
    source.answer = good
    assert subject.check(A)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(1, 12), st.booleans()), max_size=8))
def test_the_version_never_falls_whatever_the_restarts(tmp_path_factory, steps):
    source, subject, highest = Source(), None, 0
    state = tmp_path_factory.getbasetemp() / uuid4().hex
    for version, restart in steps:
        source.answer, highest = signed_bundle("- a\n", version=version), max(highest, version)
        subject = subject if subject and not restart else gate(source, refresh_seconds=0, state=state)
        assert subject.check(A).allowed is (version == highest)


def test_a_failing_source_is_given_a_rest(source):
    good, source.answer = source.answer, OSError()
    subject = gate(source)
    assert not any(subject.check(A) for _ in range(20))
    assert source.fetches == refresh.EAGER_RETRIES
    source.answer, source.now = good, refresh.REST_SECONDS
    assert subject.check(A)


@pytest.mark.parametrize("fails", [False, True])
def test_waiting_calls_share_one_fetch(source, monkeypatch, fails):
    subject, everyone, wait = gate(source), threading.Barrier(17), refresh.wait
    monkeypatch.setattr(refresh, "wait", lambda *args: (everyone.wait(60), wait(*args))[1])
    source.now, source.before = 60, lambda: everyone.wait(60)
    source.answer = OSError() if fails else source.answer
    with ThreadPoolExecutor(16) as pool:
        assert [ruling.allowed for ruling in pool.map(subject.check, [A] * 16)] == [not fails] * 16
    assert source.fetches == 2


def test_a_source_that_hangs_is_given_up_and_tried_again(source, monkeypatch):
    subject = gate(source)
    source.now, (entered, release) = 60, hold(source)
    with monkeypatch.context() as patch:
        patch.setattr(refresh, "FETCH_SECONDS", 0.01)
        assert "no answer" in subject.check(A).reason
    assert entered.wait(60)
    source.now = 61
    assert subject.check(A)
    release.set()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda folder: FileSource(folder / "missing.json"), "No such file"),
        (lambda folder: lambda _: signed_bundle("- a\n", environment="other"), "for the environment"),
        (lambda folder: Source(policy("{a: alow}")), "grants nothing"),
        (lambda folder: Source(policy("{a: allow}", "expires: 2020-01-01")), "expired"),
    ],
)
def test_a_bundle_that_cannot_be_used_is_logged_at_start(source, tmp_path, caplog, make, cause):
    gate(make(tmp_path))
    assert cause in caplog.text


def test_the_did_document_is_read_at_start_and_at_each_refresh(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        gate(source, did_json="did.json")
    (did := tmp_path / "did.json").write_bytes(DID_JSON.read_bytes())
    subject = gate(source, did_json=["did.json"], refresh_seconds=0)
    monkeypatch.chdir(tmp_path.parent)
    assert subject.check(A)
    did.unlink()
    assert "DID document can no longer be used" in subject.check(A).reason
    source.publish("- a\n", key=generate_key("did:web:new.invalid", tmp_path / "key.json", did))
    assert subject.check(A).signer.startswith("did:web:new.invalid#")


@pytest.mark.parametrize("seconds", [-1, float("inf"), float("nan")])
def test_the_interval_must_end(seconds):
    with pytest.raises(ValueError, match="refresh_seconds"):
        gate(refresh_seconds=seconds)
