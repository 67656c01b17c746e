"""Governance is fresh, fetched once for all who wait, and never rolled back."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csoai_extras.governance import GovernanceError, refresh
from csoai_extras.governance.refresh import Refresher
from tests.governance.support import ENVIRONMENT, pinned_keys, signed_bundle


class Source:
    def __init__(self):
        self.answer, self.fetches, self.now, self.before = signed_bundle("- a\n"), 0, 0.0, lambda: None

    def __call__(self, environment):
        assert environment == ENVIRONMENT
        self.fetches += 1
        answer = self.answer
        self.before()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def refresher(self, seconds=60):
        return Refresher(self, pinned_keys(), ENVIRONMENT, seconds)


@pytest.fixture
def source(monkeypatch):
    source = Source()
    monkeypatch.setattr(refresh, "monotonic", lambda: source.now)
    return source


def test_a_bundle_is_used_for_the_interval_and_no_longer(source):
    refresher = source.refresher()
    assert refresher.fresh() is None
    assert refresher.current().version == "1"
    source.answer, source.now = signed_bundle("- b\n", version=2), 59.9
    assert (refresher.current().version, source.fetches) == ("1", 1)
    source.now = 60
    assert refresher.fresh() is None
    assert (refresher.current().version, source.fetches) == ("2", 2)


def test_age_counts_from_the_request(source):
    source.before = lambda: setattr(source, "now", 20)
    refresher = source.refresher()
    refresher.current()
    source.now = 60
    assert refresher.fresh() is None


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (OSError("https://user:token@acp.example.org"), "^the fetch raised OSError$"),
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
    refresher, good = source.refresher(), source.answer
    refresher.current()
    source.answer, source.now = answer, 60
    with pytest.raises(GovernanceError, match=reason):
        refresher.current()
    assert refresher.fresh() is None
    source.answer = good
    assert refresher.current().version == "1"


def test_a_forged_high_version_does_not_lock_out_the_real_ones(source):
    refresher, good = source.refresher(), source.answer
    source.answer = {**good, "manifest": {**good["manifest"], "version": "999"}}
    with pytest.raises(GovernanceError):
        refresher.current()
    source.answer = good
    assert refresher.current().version == "1"


@given(st.lists(st.integers(1, 12), max_size=8))
def test_the_version_never_falls(versions):
    source = Source()
    refresher = source.refresher(0)
    for at, version in enumerate(versions):
        source.answer = signed_bundle("- a\n", version=version)
        if version >= max(versions[: at + 1]):
            assert refresher.current().version == str(version)
        else:
            with pytest.raises(GovernanceError, match="older"):
                refresher.current()


def test_a_failing_source_is_given_a_rest(source):
    refresher, good = source.refresher(), source.answer
    source.answer = OSError()
    for _ in range(20):
        with pytest.raises(GovernanceError):
            refresher.current()
    assert source.fetches == refresh.EAGER_RETRIES
    source.answer, source.now = good, refresh.REST_SECONDS
    assert refresher.current().version == "1"


@pytest.mark.parametrize("fails", [False, True])
def test_waiting_calls_share_one_fetch(source, monkeypatch, fails):
    everyone, wait = threading.Barrier(17), refresh.wait
    monkeypatch.setattr(refresh, "wait", lambda *args: (everyone.wait(60), wait(*args))[1])
    source.before = lambda: everyone.wait(60)
    source.answer = OSError() if fails else source.answer
    refresher = source.refresher()
    with ThreadPoolExecutor(16) as pool:
        results = [pool.submit(refresher.current) for _ in range(16)]
    assert [type(result.exception()) for result in results] == [GovernanceError if fails else type(None)] * 16
    assert source.fetches == 1


def test_a_source_that_hangs_is_given_up_and_its_late_answer_cannot_roll_back(source, monkeypatch):
    entered, release, threads = threading.Event(), threading.Event(), []
    source.before = lambda: (threads.append(threading.current_thread()), entered.set(), release.wait(60))
    refresher = source.refresher()
    with monkeypatch.context() as patch:
        patch.setattr(refresh, "FETCH_SECONDS", 0.01)
        with pytest.raises(GovernanceError, match="no answer"):
            refresher.current()
    assert entered.wait(60)
    source.answer, source.before, source.now = signed_bundle("- b\n", version=2), lambda: None, 1
    assert refresher.current().version == "2"
    release.set()
    threads[0].join(60)
    assert refresher.current().version == "2"


@pytest.mark.parametrize("seconds", [-1, float("inf"), float("nan")])
def test_the_interval_must_end(source, seconds):
    with pytest.raises(ValueError, match="refresh_seconds"):
        source.refresher(seconds)
