"""Signing batches, sharing a folder, and starting on what was left behind."""

import asyncio
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from csoai_extras.sealing import BatchSealer, audit, journal
from csoai_extras.signing.keys import SigningKey, generate_key
from csoai_min import InputError, load_keys
from tests.sealing.support import (
    batches,
    call_ids,
    ended,
    events,
    findings,
    leave_unsealed,
    make_trail,
    python,
    ruling,
    run,
    wait_for,
)
from tests.support.evidence import KEY, KEYS, forge_batch


def sizes(folder):
    return [len((batch / "events.jsonl").read_bytes().splitlines()) for batch in batches(folder)]


def test_it_rolls_by_count_and_on_close(tmp_path):
    with BatchSealer(tmp_path, key=KEY, max_events=3) as sealer:
        for number in range(7):
            sealer("lookup", ruling(tool_call_id=str(number)), {})
        wait_for(lambda: sizes(tmp_path) == [3, 3])
    assert sizes(tmp_path) == [3, 3, 1]
    assert call_ids(tmp_path) == list("0123456")
    assert sealer.head == audit(tmp_path, KEYS).head


def test_it_rolls_by_age_with_no_further_call(tmp_path):
    with BatchSealer(tmp_path, key=KEY, max_age=0.05) as sealer:
        for number in (1, 2):
            sealer("lookup", ruling(), {})
            wait_for(lambda number=number: sizes(tmp_path) == [1] * number)


def test_it_rolls_by_size(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "MAX_FILE_BYTES", 15_000)
    with BatchSealer(tmp_path, key=KEY, keep_arguments=True) as sealer:
        for _ in range(5):
            sealer("write", ruling(), {"text": "x" * 10_000})
    assert sizes(tmp_path) == [2, 2, 1]


def test_flush_signs_now_and_nothing_makes_an_empty_batch(tmp_path):
    with BatchSealer(tmp_path, key=KEY) as sealer:
        sealer.flush()
        assert sealer.head is None
        sealer("lookup", ruling(), {})
        sealer.flush()
        assert sizes(tmp_path) == [1]
    sealer.close()
    assert sizes(tmp_path) == [1]


def test_a_sealer_that_is_never_closed_signs_at_exit(tmp_path):
    done = python("BatchSealer(sys.argv[1], key=KEY)('lookup', ruling(), {})", tmp_path)
    assert (done.returncode, done.stderr, sizes(tmp_path)) == (0, "", [1])


def test_a_call_after_close_is_still_recorded(tmp_path):
    with BatchSealer(tmp_path, key=KEY) as sealer:
        pass
    sealer("lookup", ruling(), {})
    assert sizes(tmp_path) == [1]


def test_close_leaves_no_thread_or_open_file(tmp_path):
    def files():
        return [name for name in os.listdir("/dev/fd") if str(tmp_path) in os.path.realpath(f"/dev/fd/{name}")]

    before = set(threading.enumerate())
    with BatchSealer(tmp_path, key=KEY, max_events=2) as sealer:
        for _ in range(5):
            sealer("lookup", ruling(), {})
    wait_for(lambda: set(threading.enumerate()) <= before)
    assert files() == []


def test_a_change_of_working_folder_does_not_move_the_trail(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with BatchSealer("a b?#%/trail", key=KEY) as sealer:
        monkeypatch.chdir("/")
        sealer("lookup", ruling(), {})
    assert sizes(tmp_path / "a b?#%/trail") == [1]


def test_threads_tasks_and_a_second_sealer_share_a_folder(tmp_path):
    async def tasks(sealer):
        calls = [asyncio.to_thread(sealer, "t", ruling(tool_call_id=f"a{n}"), {}) for n in range(100)]
        await asyncio.gather(*calls)

    with BatchSealer(tmp_path, KEY, max_events=16) as one, BatchSealer(tmp_path, KEY, max_events=16) as two:
        with ThreadPoolExecutor(8) as pool:
            done = pool.map(lambda n: (one, two)[n % 2]("t", ruling(tool_call_id=f"t{n}"), {}), range(300))
            asyncio.run(tasks(one))
        list(done)
    assert sorted(call_ids(tmp_path)) == sorted([f"a{n}" for n in range(100)] + [f"t{n}" for n in range(300)])
    assert findings(tmp_path) == []


def test_forked_workers_may_use_their_parents_sealer(tmp_path):
    done = python(
        """
import multiprocessing, threading
def work(name):
    for n in range(150):
        sealer("t", ruling(tool_call_id=f"{name}-{n}"), {})
with BatchSealer(sys.argv[1], key=KEY, max_events=11) as sealer:
    busy = threading.Thread(target=work, args=["p"])
    busy.start()
    children = [multiprocessing.get_context("fork").Process(target=work, args=[name]) for name in "abc"]
    for child in children: child.start()
    for child in [*children, busy]: child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]
""",
        tmp_path,
    )
    assert done.returncode == 0, done.stderr
    assert sorted(call_ids(tmp_path)) == sorted(f"{name}-{n}" for name in "abcp" for n in range(150))
    assert findings(tmp_path) == []


@pytest.mark.parametrize("name", ["head.json", "."])
@pytest.mark.parametrize("harm", ["remove", "spoil"])
def test_the_trail_goes_on_without_the_journals_own_notes(tmp_path, name, harm):
    path = make_trail(tmp_path) / "journal" / name
    for file in list(path.iterdir()) if path.is_dir() else [path]:
        file.unlink() if harm == "remove" else file.write_bytes(b"\xff" * 5000)
    assert (len(call_ids(make_trail(tmp_path))), findings(tmp_path)) == (12, [])


def test_a_sealer_does_not_heal_a_trail_whose_last_batch_was_removed(tmp_path):
    shutil.rmtree(batches(make_trail(tmp_path))[-1])
    assert findings(make_trail(tmp_path)) == ["missing"]


def test_a_stranger_under_the_next_batchs_name_stops_nothing(tmp_path):
    forge_batch(make_trail(tmp_path) / "00000004")
    report = audit(make_trail(tmp_path), KEYS)
    assert (report.batches, [finding.kind for finding in report.findings]) == (6, ["foreign"])


def test_a_new_key_continues_the_trail_and_leaves_the_old_keys_entries_to_it(tmp_path, caplog):
    old, new = (generate_key("did:web:a.invalid", tmp_path / name, tmp_path / "did.json") for name in ("old", "new"))
    keys, trail = load_keys(tmp_path / "did.json"), tmp_path / "trail"
    leave_unsealed(trail, key=f"load_key({str(tmp_path / 'old')!r})")
    make_trail(trail, key=new)
    assert "journalled with another key" in caplog.text
    assert findings(trail, keys) == ["unsealed"]
    BatchSealer(trail, key=old).close()
    report = audit(trail, keys)
    assert (report.findings, report.states.total(), report.signers) == ([], 9, [new.key_id, old.key_id])


def test_another_dids_trail_is_refused(tmp_path):
    with pytest.raises(InputError, match="a folder of its own"):
        BatchSealer(make_trail(tmp_path), key=SigningKey("did:web:other.invalid#k", bytes(32)))


@pytest.mark.parametrize(
    "options",
    [{"max_events": 0}, {"max_age": -1}, {"max_age": float("nan")}, {"max_age": "60"}, {"key": "absent.json"}],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options):
    with pytest.raises(InputError):
        BatchSealer(tmp_path / "trail", **{"key": KEY, **options})
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_used_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot keep a journal"):
        BatchSealer(tmp_path / "file", key=KEY)


def test_the_sealer_and_audit_need_only_the_bare_install(tmp_path):
    done = run(
        "python",
        "-c",
        """
import sys
sys.modules.update(dict.fromkeys(["httpx", "yaml", "markdown_it", "sqlalchemy", "msgspec", "platformdirs"]))
from tests.sealing.support import *
assert audit(make_trail(sys.argv[1]), KEYS)
from csoai_extras.sealing import WitnessSealer
""",
        tmp_path,
    )
    assert "MissingExtraError: this needs the [governance] extra" in done.stderr


def test_every_ruling_has_a_record_even_if_it_repeats_an_earlier_one(tmp_path):
    again = ("lookup", ruling(call_id="retried", tool_call_id="retried"), {"a": 1})
    for _ in range(2):
        with BatchSealer(tmp_path, key=KEY) as sealer:
            sealer(*again)
            sealer(*again)
    assert (call_ids(tmp_path), findings(tmp_path)) == (["retried"] * 4, [])


def test_the_next_start_signs_what_was_journalled(tmp_path):
    leave_unsealed(tmp_path)
    assert findings(tmp_path) == ["unsealed"]
    with BatchSealer(tmp_path, key=KEY):
        assert (call_ids(tmp_path), findings(tmp_path)) == (["0", "1", "2"], [])


def test_a_running_sealer_signs_what_a_dead_one_left(tmp_path):
    with BatchSealer(tmp_path, key=KEY, max_age=0.05):
        python("BatchSealer(sys.argv[1], key=KEY)('lookup', ruling(), {}); os._exit(0)", tmp_path)
        wait_for(lambda: sizes(tmp_path) == [1])


def test_a_decision_is_synced_and_a_result_is_not(tmp_path, monkeypatch):
    statements, connect = [], journal._connect

    def traced(path):
        (database := connect(path)).set_trace_callback(statements.append)
        return database

    monkeypatch.setattr(journal, "_connect", traced)
    with BatchSealer(tmp_path, key=KEY) as sealer:
        for _ in range(2):
            sealer("lookup", decision := ruling(bundle=b"{}"), {})
            sealer.result(ended(decision))
    modes, mode = [], None
    for statement in statements:
        mode = statement.split()[-1].strip(";") if "synchronous" in statement else mode
        modes += [mode] * statement.startswith("INSERT INTO entries")
    assert modes == ["NORMAL", "FULL", "NORMAL", "FULL", "NORMAL"], "the bundle, then decisions and results in turn"


def test_a_bundle_is_durable_with_its_decision_and_is_kept_once(tmp_path):
    def kept():
        return [json.loads((batch / "batch.json").read_bytes()).get("governance") for batch in batches(tmp_path)]

    python(
        "BatchSealer(sys.argv[1], key=KEY)('t', ruling(bundle='\"é\"'.encode()), {}); os.kill(os.getpid(), 9)", tmp_path
    )
    with BatchSealer(tmp_path, key=KEY, max_events=1) as sealer:
        for bundle in ('"é"', "2", "2"):
            sealer("t", ruling(bundle=bundle.encode()), {})
    assert kept() == [['"é"'], None, ["2"], None]
    assert len(events(tmp_path)) == 4


def test_a_new_trail_in_the_same_place_gets_the_bundle_again(tmp_path):
    with BatchSealer(tmp_path / "trail", key=KEY) as sealer:
        for name in ("old", "new"):
            sealer("t", ruling(bundle=b"1"), {})
            sealer.flush()
            moved = (tmp_path / "trail").rename(tmp_path / name)
            assert json.loads((moved / "00000001/batch.json").read_bytes())["governance"] == ["1"]


def test_a_journal_that_is_put_back_is_not_signed_twice(tmp_path):
    leave_unsealed(trail := make_trail(tmp_path / "trail", 2))
    saved = shutil.copytree(trail / "journal", tmp_path / "saved")
    shutil.copytree(saved, make_trail(trail) / "journal", dirs_exist_ok=True)
    assert findings(trail) == []
    BatchSealer(trail, key=KEY).close()
    assert (len(call_ids(trail)), findings(trail)) == (11, [])


def test_a_journal_or_trail_from_a_later_release_is_refused_and_untouched(tmp_path):
    path = leave_unsealed(tmp_path / "a")
    later = path.rename(path.with_name("entries-3.sqlite"))
    with pytest.raises(InputError, match="journal format 3"):
        BatchSealer(tmp_path / "a", key=KEY)
    assert later.exists()
    assert "journal format 3" in audit(tmp_path / "a", KEYS).findings[0].message
    head = make_trail(tmp_path / "b") / "journal" / "head.json"
    head.write_text(json.dumps({"trail": {"schema": "csoai-min.trail/2"}}))
    with pytest.raises(InputError, match="trail/2"):
        BatchSealer(tmp_path / "b", key=KEY)
