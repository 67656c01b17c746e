"""A trail passes only if it is whole."""

import shutil

import pytest

from csoai_extras.cli import main
from csoai_extras.sealing import BatchSealer
from tests.expectations.support import about
from tests.sealing.support import batches, make_trail, ruling
from tests.support.evidence import DID_JSON, KEY, forge_batch


@pytest.fixture
def check(capsys):
    return lambda *words: (main(["check", *map(str, words), "--did", str(DID_JSON)]), capsys.readouterr().out)


def trail_of(folder, *outcomes):
    """One batch for each call."""
    with BatchSealer(folder, key=KEY) as sealer:
        for outcome in outcomes:
            sealer("lookup", ruling(outcome), {})
            sealer.flush()
    return folder


def test_a_whole_trail_holds_unless_a_call_was_refused(check, tmp_path):
    assert check(make_trail(tmp_path / "good"), "--max-age", "1h")[0] == 0
    status, printed = check(trail_of(tmp_path / "bad", "granted", "denied"))
    assert status == 1
    assert "tool:lookup" in printed and "is DIVERGENT: " in printed


@pytest.mark.parametrize(("place", "journal"), [(0, True), (0, False), (1, True), (1, False), (2, True)])
@pytest.mark.parametrize("given", ["agents/trail", "agents/trail/", ".", "link"])
def test_removing_the_refused_call_does_not_make_it_hold(check, tmp_path, monkeypatch, place, journal, given):
    trail = trail_of(tmp_path / "agents/trail", *("denied" if n == place else "granted" for n in range(3)))
    shutil.rmtree(batches(trail)[place])
    if not journal:
        shutil.rmtree(trail / "journal")
    (tmp_path / "link").symlink_to(trail)
    monkeypatch.chdir(tmp_path)
    status, printed = check(given)
    assert status == 1
    assert printed.count("is not whole") == 1


def test_a_batch_that_is_named_is_judged_alone(check, tmp_path):
    assert check(batches(trail_of(tmp_path, "denied", "granted"))[1])[0] == 0


@pytest.mark.parametrize("signed", [0, 1])
def test_records_that_are_not_signed_yet_could_hide_a_refusal(check, tmp_path, signed):
    forge_batch(tmp_path / "other", [about("a")])
    with BatchSealer(trail_of(tmp_path / "trail", *["granted"] * signed), key=KEY) as sealer:
        sealer("lookup", ruling("denied"), {})
        status, printed = check(tmp_path)
    assert status == 1
    assert "not signed yet" in printed


def test_a_folder_that_is_merely_called_journal_is_no_trail(check, tmp_path):
    forge_batch(tmp_path / "journal/trail", [about("a")], member_dir="trail")
    assert check(tmp_path)[0] == 0
