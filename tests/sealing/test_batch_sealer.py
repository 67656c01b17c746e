"""Rolling, sharing a folder, resuming, and starting on what was left behind."""

import asyncio
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from hashlib import md5
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csoai_extras.sealing import BatchSealer, Sealers, audit, disk, journal
from csoai_extras.sealing.seen import Seen
from csoai_extras.sealing.segments import Entry
from csoai_extras.signing.keys import SigningKey, generate_key
from csoai_min import InputError, load_keys
from tests.sealing.support import batches, call_ids, events, findings, make_trail, python, ruling, wait_for
from tests.support.evidence import KEY, KEYS, forge_batch


def sizes(folder):
    return [len((batch / "events.jsonl").read_bytes().splitlines()) for batch in batches(folder)]


def leave_unsealed(folder, decisions=3, key="KEY"):
    done = python(
        f"from csoai_extras.signing.keys import load_key\nsealer = BatchSealer(sys.argv[1], key={key})\n"
        f"for n in range({decisions}): sealer('lookup', ruling(call_id=f'c{{n}}', tool_call_id=str(n)), {{}})\n"
        "os._exit(0)",
        folder,
    )
    assert done.returncode == 0, done.stderr
    return folder / "journal" / "open.log"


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
    monkeypatch.setattr(journal, "MAX_SEGMENT_BYTES", 15_000)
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


def test_the_decision_is_synced_before_the_call_returns(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fdatasync", lambda descriptor: synced.append(os.pread(descriptor, 2**20, 0)), raising=False
    )
    with BatchSealer(tmp_path, key=KEY) as sealer:
        for name in ("first", "second"):
            sealer(name, ruling(), {})
            assert f'"tool":"{name}"'.encode() in synced[-1]


def test_concurrent_calls_share_a_sync_and_none_returns_before_its_own(tmp_path, monkeypatch):
    durable = []

    def slow_sync(descriptor):
        content = os.pread(descriptor, 2**20, 0)
        wait_for(lambda: os.pread(descriptor, 2**20, 0).count(b"\n") == 17)
        durable.append(content)

    def call(number):
        sealer(f"tool-{number}", ruling(), {})
        return f'"tool":"tool-{number}"'.encode() in durable[-1]

    monkeypatch.setattr(disk, "sync", slow_sync)
    with BatchSealer(tmp_path, key=KEY) as sealer, ThreadPoolExecutor(16) as pool:
        assert all(pool.map(call, range(16)))
        assert len(durable) <= 3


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


def test_forked_workers_may_use_their_parents_sealer_even_for_the_same_calls(tmp_path):
    done = python(
        """
import multiprocessing, threading
def work(name):
    for n in range(150):
        sealer("t", ruling(tool_call_id=f"{name}-{n}"), {})
        sealer("t", ruling(call_id=f"shared-{n}", tool_call_id=f"shared-{n}"), {})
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
    assert sorted(call_ids(tmp_path)) == sorted(f"{name}-{n}" for name in [*"abcp", "shared"] for n in range(150))
    assert findings(tmp_path) == []


def test_a_repeated_decision_is_sealed_once_however_much_later(tmp_path):
    again = ("lookup", ruling(call_id="paused", tool_call_id="paused"), {"a": 1})
    with BatchSealer(tmp_path, key=KEY) as sealer:
        sealer(*again)
        sealer(*again)
    make_trail(tmp_path)
    with BatchSealer(tmp_path, key=KEY) as sealer:
        sealer(*again)
    assert call_ids(tmp_path).count("paused") == 1


def test_a_resumed_call_that_differs_is_sealed_again(tmp_path):
    with BatchSealer(tmp_path, key=KEY) as sealer:
        for tool, outcome, value in [("a", "granted", 1), ("a", "denied", 1), ("a", "granted", 2), ("b", "granted", 1)]:
            sealer(tool, ruling(outcome, "one-call"), {"value": value})
    assert sizes(tmp_path) == [4]


def test_the_next_start_seals_what_was_journalled_and_drops_half_a_line(tmp_path):
    segment = leave_unsealed(tmp_path)
    segment.write_bytes(segment.read_bytes() + b"0123 half a li")
    assert findings(tmp_path) == ["unsealed"]
    with BatchSealer(tmp_path, key=KEY):
        assert call_ids(tmp_path) == ["0", "1", "2"]
        assert findings(tmp_path) == []


def test_half_a_line_from_a_process_that_died_does_not_spoil_the_survivors_next(tmp_path):
    with BatchSealer(tmp_path, key=KEY) as sealer:
        sealer("lookup", ruling(tool_call_id="before"), {})
        with open(tmp_path / "journal/open.log", "ab") as file:
            file.write(b"0123 half a li")
        sealer("lookup", ruling(tool_call_id="after"), {})
    assert (call_ids(tmp_path), findings(tmp_path)) == (["before", "after"], [])


def test_a_survivor_still_knows_old_calls_after_another_failed_halfway_through_a_roll(tmp_path, monkeypatch):
    def fail(*paths):
        raise OSError

    monkeypatch.setattr(disk, "sync", lambda descriptor: None)
    entries = [Entry(md5(b"%d" % number).hexdigest().encode(), b"{}") for number in range(1000)]
    survivor, other = (journal.Journal(tmp_path, b"", 2000) for _ in range(2))
    for number, entry in enumerate(entries):
        survivor.append(entry)
        if number == 499:
            survivor.close_segment()
    monkeypatch.setattr(os, "rename", fail)
    with pytest.raises(OSError):
        other.close_segment()
    monkeypatch.setattr(Seen, "close", mock.create_autospec(Seen.close, side_effect=Seen.close))
    for entry in entries:
        survivor.append(entry)
    assert Seen.close.called, "what SQLite had cached is out of date"
    assert (tmp_path / "open.log").read_bytes().count(b"\n") == 501


def test_an_edited_journal_line_is_never_signed_and_shows_as_a_gap(tmp_path):
    segment = leave_unsealed(tmp_path)
    segment.write_bytes(segment.read_bytes().replace(b'"tool_call_id":"1"', b'"tool_call_id":"forged"'))
    BatchSealer(tmp_path, key=KEY).close()
    assert call_ids(tmp_path) == ["0", "2"]
    assert events(tmp_path)[-1]["observed"]["lost"] == 1
    assert findings(tmp_path) == ["gap"]
    assert [b"forged" in path.read_bytes() for path in segment.parent.glob("*.damaged")] == [True]


@pytest.fixture(scope="module")
def journalled(tmp_path_factory):
    return leave_unsealed(tmp_path_factory.mktemp("journalled")).read_bytes()


@settings(max_examples=60)
@given(st.data(), st.binary(min_size=1, max_size=40) | st.just(b"\n") | st.just(bytes(1500)))
def test_whatever_damages_the_entries_each_is_sealed_as_it_was_or_leaves_a_gap(
    tmp_path_factory, journalled, data, harm
):
    at = data.draw(st.integers(journalled.index(b"\n") + 1, len(journalled) - len(harm) - 1))
    harmed = journalled[:at] + harm + journalled[at + len(harm) :]
    (folder := tmp_path_factory.mktemp("harmed") / "journal").mkdir()
    (folder / "open.log").write_bytes(harmed)
    BatchSealer(folder.parent, key=KEY).close()
    whole = [str(n) for n, line in enumerate(journalled.splitlines()[1:]) if line in harmed.split(b"\n")]
    assert (call_ids(folder.parent), findings(folder.parent)) == (whole, ["gap"] * (harmed != journalled))


def test_a_call_that_cannot_be_understood_raises_and_leaves_a_gap(tmp_path):
    with BatchSealer(tmp_path, key=KEY) as sealer, pytest.raises(AttributeError):
        sealer("lookup", None, {})
    assert (sealer.lost, findings(tmp_path)) == (1, ["gap"])


def test_a_damaged_header_loses_no_entry(tmp_path):
    segment = leave_unsealed(tmp_path)
    segment.write_bytes(b"\0" * 20 + segment.read_bytes()[20:])
    BatchSealer(tmp_path, key=KEY).close()
    assert (call_ids(tmp_path), findings(tmp_path)) == (["0", "1", "2"], [])


@pytest.mark.parametrize("name", ["seen-1.sqlite", "head.json", "."])
@pytest.mark.parametrize("harm", ["remove", "spoil"])
def test_the_trail_goes_on_without_the_journals_own_notes(tmp_path, name, harm):
    path = make_trail(tmp_path) / "journal" / name
    for file in list(path.iterdir()) if path.is_dir() else [path]:
        file.unlink() if harm == "remove" else file.write_bytes(b"\xff" * 5000)
    assert (len(call_ids(make_trail(tmp_path))), findings(tmp_path)) == (12, [])


def test_a_folder_that_is_removed_while_in_use_is_made_again(tmp_path):
    with BatchSealer(tmp_path / "trail", key=KEY) as sealer:
        sealer("lookup", ruling(), {})
        shutil.rmtree(tmp_path / "trail")
        for number in range(3):
            sealer("lookup", ruling(tool_call_id=str(number)), {})
    assert len(call_ids(tmp_path / "trail")) + sealer.lost == 3
    assert call_ids(tmp_path / "trail")[-2:] == ["1", "2"]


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


def test_a_journal_or_trail_from_a_later_release_is_refused_and_untouched(tmp_path):
    segment = leave_unsealed(tmp_path / "a")
    segment.write_bytes(later := segment.read_bytes().replace(b"journal/1", b"journal/2"))
    with pytest.raises(InputError, match="journal/2"):
        BatchSealer(tmp_path / "a", key=KEY)
    assert segment.read_bytes() == later
    assert "journal/2" in audit(tmp_path / "a", KEYS).findings[0].message
    head = make_trail(tmp_path / "b") / "journal" / "head.json"
    head.write_text(json.dumps({"trail": {"schema": "csoai-min.trail/2"}}))
    with pytest.raises(InputError, match="trail/2"):
        BatchSealer(tmp_path / "b", key=KEY)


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


def test_one_failing_sealer_does_not_keep_a_decision_from_the_others(tmp_path, caplog):
    with Sealers(lambda *call: 1 / 0, BatchSealer(tmp_path, key=KEY)) as both:
        both("lookup", ruling(), {})
    assert sizes(tmp_path) == [1]
    assert "ZeroDivisionError" in caplog.text


def test_the_sealer_and_audit_need_only_the_bare_install(tmp_path):
    done = python(
        """
sys.modules.update(dict.fromkeys(["httpx", "yaml", "markdown_it"]))
assert audit(make_trail(sys.argv[1]), KEYS)
from csoai_extras.sealing import WitnessSealer
""",
        tmp_path,
    )
    assert "MissingExtraError: this needs the [governance] extra" in done.stderr
