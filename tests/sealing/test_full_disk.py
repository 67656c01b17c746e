"""A disk that refuses writes is logged and counted, stops nothing, and leaves a gap in the trail.

The kernel's file size limit stands in for a full disk, in a child process. Other faults are injected.
"""

import errno
import os
from pathlib import Path

import pytest

from csoai_extras.sealing import BatchSealer, audit, batch, disk
from tests.sealing.support import call_ids, events, findings, python, ruling
from tests.support.evidence import KEY, KEYS

START = """
import resource
def room(size=resource.RLIM_INFINITY):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
def calls(*names):
    for name in names: sealer("lookup", ruling(tool_call_id=name), {})
"""


def lost_in(folder):
    return sum(event["observed"].get("lost", 0) for event in events(folder))


def no_room(*arguments, **options):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("room", [0, 1700], ids=["no byte fits", "half a line fits"])
def test_losses_are_logged_counted_and_become_one_gap(tmp_path, room):
    done = python(
        START + f"with BatchSealer(sys.argv[1], key=KEY) as sealer:\n"
        f"    calls('a'); room({room}); calls(*'bcd'); room(); calls(*'ef'); print(sealer.lost)",
        tmp_path,
    )
    assert (done.returncode, done.stdout, done.stderr.count("was not recorded")) == (0, "3\n", 3)
    assert call_ids(tmp_path) == ["a", "e", "f"]
    [gap] = [event for event in events(tmp_path) if event["method"]["id"] == "csoai-min.gap"]
    assert (gap["state"], gap["observed"]["lost"]) == ("UNCHECKABLE", 3)
    report = audit(tmp_path, KEYS)
    assert (report.exit_status, report.states.total()) == (3, 3)
    assert "3 decisions went unrecorded" in report.findings[0].message


@pytest.mark.parametrize("end", ["sealer.close()", "os.kill(os.getpid(), 9)"])
def test_the_gap_outlives_a_process_that_ends_on_a_full_disk(tmp_path, end):
    python(START + f"sealer = BatchSealer(sys.argv[1], key=KEY); calls('a'); room(0); calls(*'bc'); {end}", tmp_path)
    assert findings(tmp_path) == ["unsealed", "gap"]
    for _ in range(2):
        BatchSealer(tmp_path, key=KEY).close()
    assert (call_ids(tmp_path), lost_in(tmp_path), findings(tmp_path)) == (["a"], 2, ["gap"])


def test_a_sealer_starts_on_a_full_disk(tmp_path):
    done = python(
        START + "room(0); sealer = BatchSealer(sys.argv[1], key=KEY); calls('a'); room(); calls('b')", tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert (call_ids(tmp_path), lost_in(tmp_path)) == (["b"], 1)


@pytest.mark.parametrize("room", range(1000, 17_000, 3000))
def test_every_call_is_either_recorded_or_counted(tmp_path, room):
    done = python(
        START + f"room({room})\nwith BatchSealer(sys.argv[1], key=KEY, max_events=4) as sealer:\n"
        "    calls(*map(str, range(30)))\nprint(sealer.lost)",
        tmp_path,
    )
    BatchSealer(tmp_path, key=KEY).close()
    assert lost_in(tmp_path) == int(done.stdout) == 30 - len(call_ids(tmp_path))
    assert set(findings(tmp_path)) <= {"gap"}


def test_a_loss_is_kept_in_memory_when_not_even_a_folder_or_a_name_fits(tmp_path, monkeypatch):
    with monkeypatch.context() as full:
        full.setattr(Path, "mkdir", no_room)
        sealer = BatchSealer(tmp_path / "trail", key=KEY)
        sealer("lookup", ruling(), {})
        sealer("lookup", ruling(), {})
    sealer.close()
    assert lost_in(tmp_path / "trail") == sealer.lost == 2


def test_a_gap_that_another_process_reports_meanwhile_is_counted_once(tmp_path, monkeypatch):
    with BatchSealer(tmp_path, key=KEY) as sealer:
        for _ in range(2):
            with monkeypatch.context() as full:
                full.setattr(disk, "append_whole", no_room)
                sealer("lookup", ruling(), {})
            BatchSealer(tmp_path, key=KEY).close()
    assert [event["observed"]["lost"] for event in events(tmp_path)] == [1, 1]


def test_a_failed_sync_counts_as_a_loss(tmp_path, monkeypatch):
    with BatchSealer(tmp_path, key=KEY) as sealer:
        with monkeypatch.context() as full:
            full.setattr(os, "fdatasync", no_room, raising=False)
            sealer("lookup", ruling(call_id="a"), {})
        sealer("lookup", ruling(call_id="a"), {})  # The kernel may have dropped the line, whatever a second sync says.
        sealer("lookup", ruling(), {})
    assert lost_in(tmp_path) == sealer.lost == 2


def test_decisions_wait_in_the_journal_while_no_batch_fits(tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as full:
        full.setattr(batch, "write_batch", no_room)
        with BatchSealer(tmp_path, key=KEY, max_events=2) as sealer:
            for number in range(5):
                sealer("lookup", ruling(tool_call_id=str(number)), {})
            with pytest.raises(OSError, match="No space"):
                sealer.flush()
    assert "No space left" in caplog.text
    BatchSealer(tmp_path, key=KEY).close()
    assert (sealer.lost, call_ids(tmp_path), findings(tmp_path)) == (0, list("01234"), [])
