"""A disk that refuses writes, and files that are removed or damaged. The kernel's file size limit is the full disk."""

import errno
import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csoai_extras.sealing import BatchSealer, Sealers, audit, batch
from tests.sealing.support import call_ids, ended, events, findings, leave_unsealed, python, ruling
from tests.support.evidence import KEY, KEYS

START = """
import resource
def room(size=resource.RLIM_INFINITY):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
def calls(*names):
    for name in names:
        try:
            sealer("lookup", ruling(tool_call_id=name), {})
            print(name)
        except OSError:
            pass
"""


@pytest.mark.parametrize("room", [0, 3000], ids=["no byte fits", "half a page fits"])
def test_a_sealer_raises_while_the_disk_is_full_and_recovers_at_the_next_call(tmp_path, room):
    done = python(
        START + f"with BatchSealer(sys.argv[1], key=KEY) as sealer:\n"
        f"    calls('a'); room({room}); calls(*'bcd'); room(); calls(*'ef'); print(sealer.lost)",
        tmp_path,
    )
    assert (done.returncode, done.stdout.split()) == (0, ["a", "e", "f", "3"])
    assert (call_ids(tmp_path), findings(tmp_path)) == (["a", "e", "f"], [])


@pytest.mark.parametrize("room", [0, 4096, 9000, 20_000, 30_000, 45_000])
def test_whatever_the_room_a_call_is_recorded_if_and_only_if_the_sealer_returned(tmp_path, room):
    done = python(
        START + f"room({room})\nwith BatchSealer(sys.argv[1], key=KEY, max_events=9) as sealer:\n"
        "    calls(*map(str, range(30)))",
        tmp_path,
    )
    assert done.returncode == 0, done.stderr
    with BatchSealer(tmp_path, key=KEY) as sealer:
        sealer("lookup", ruling(tool_call_id="last"), {})
    assert (call_ids(tmp_path), findings(tmp_path)) == ([*done.stdout.split(), "last"], [])


def test_decisions_wait_in_the_journal_while_no_batch_fits(tmp_path, monkeypatch, caplog):
    def no_room(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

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


def test_a_journal_folder_that_cannot_be_used_raises_until_it_can(tmp_path):
    with BatchSealer(tmp_path, key=KEY) as sealer:
        (tmp_path / "journal").rmdir()
        (tmp_path / "journal").touch()
        with pytest.raises(OSError):
            sealer("lookup", ruling(tool_call_id="refused"), {})
        (tmp_path / "journal").unlink()
        sealer("lookup", ruling(tool_call_id="recorded"), {})
    assert call_ids(tmp_path) == ["recorded"]


def test_sealers_gives_each_record_to_all_and_raises_if_one_fails(tmp_path):
    with Sealers(lambda *call: 1 / 0, BatchSealer(tmp_path, key=KEY)) as both:
        with pytest.raises(ZeroDivisionError):
            both("lookup", decision := ruling(), {})
        both.result(ended(decision, "not_run"))
    assert [call.result_words for call in audit(tmp_path, KEYS).calls()] == ["did not start"]


def test_sealers_refuses_what_would_record_nothing():
    async def never_awaited(*call):
        pass

    class Awaitable:
        __call__ = never_awaited

    for members in ([], [None], [never_awaited], [Awaitable()]):
        with pytest.raises(TypeError, match="async"):
            Sealers(*members)


@pytest.mark.parametrize("end", ["sealer.close()", "os.kill(os.getpid(), 9)"])
@pytest.mark.parametrize("pattern", ["journal/*-wal", "journal/*.sqlite", "journal/*", "journal", "."])
def test_files_that_are_removed_under_a_running_sealer_lose_nothing(tmp_path, pattern, end):
    code = f"""
import glob, shutil
sealer = BatchSealer(sys.argv[1], key=KEY)
calls(*"ab")
[BatchSealer(sys.argv[1], key=KEY).close(), *map(Path.read_bytes, Path(sys.argv[1]).glob("journal/*"))]
for path in map(Path, glob.glob(f"{{sys.argv[1]}}/{pattern}")):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
BatchSealer(sys.argv[1], key=KEY).close()
calls(*"cd")
{end}
"""
    python(START + code, trail := tmp_path / "trail")
    BatchSealer(trail, key=KEY).close()
    assert (call_ids(trail), findings(trail)) == (list("abcd"), [])


@pytest.fixture(scope="module")
def journalled(tmp_path_factory):
    """A dead sealer's file of three decisions, with its log folded in."""
    path = leave_unsealed(tmp_path_factory.mktemp("journalled"))
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA wal_checkpoint")
    return path


def copy_of(journalled, folder):
    return shutil.copytree(journalled.parent, folder / "journal") / journalled.name


@pytest.mark.parametrize(
    ("change", "kept", "lost"),
    [
        ("""UPDATE entries SET content = replace(content, '"tool_call_id":"1"', '"tool_call_id":"x"')""", "02", 1),
        ("UPDATE entries SET state = 'DIVERGENT' WHERE position = 1", "12", 1),
        ("UPDATE entries SET id = NULL, content = NULL, tag = 7 WHERE position = 3", "01", 1),
        ("INSERT INTO entries SELECT 4, id, state, content, tag FROM entries WHERE position = 1", "012", 1),
        ("DELETE FROM entries WHERE position = 2", "02", 1),
        ("UPDATE header SET after = 99", "", 3),
        ("DROP TABLE entries", "", None),
    ],
)
def test_an_entry_that_was_edited_copied_or_removed_is_never_signed_and_shows_as_a_gap(
    tmp_path, journalled, change, kept, lost
):
    with closing(sqlite3.connect(copy_of(journalled, tmp_path))) as database, database:
        database.execute(change)
    BatchSealer(tmp_path, key=KEY).close()
    assert (call_ids(tmp_path), events(tmp_path)[-1]["observed"]["lost"]) == (list(kept), lost)
    assert (findings(tmp_path), len(list(tmp_path.glob("journal/*.damaged")))) == (["gap"], 1)


def test_a_file_that_is_copied_under_another_name_is_not_signed_again(tmp_path, journalled):
    path = copy_of(journalled, tmp_path)
    shutil.copy(path, path.with_name(f"entries-2.1-{'0' * 32}.sqlite"))
    BatchSealer(tmp_path, key=KEY).close()
    assert (call_ids(tmp_path), findings(tmp_path)) == (list("012"), ["gap"])


@settings(max_examples=80)
@given(st.data(), st.binary(min_size=1, max_size=40) | st.just(bytes(1500)))
def test_whatever_damages_a_file_no_other_record_is_signed_and_the_trail_goes_on(
    tmp_path_factory, journalled, data, harm
):
    whole, folder = journalled.read_bytes(), tmp_path_factory.mktemp("harmed")
    at = data.draw(st.integers(0, len(whole) - 1) | st.integers(0, 120) | st.sampled_from(range(0, len(whole), 4096)))
    copy_of(journalled, folder).write_bytes(whole[:at] + harm + whole[at + len(harm) :])
    assert audit(folder, KEYS).exit_status == 3
    with BatchSealer(folder, key=KEY) as sealer:
        sealer("lookup", ruling(tool_call_id="next"), {})
    *older, last = call_ids(folder)
    assert (last, set(older) <= set("012")) == ("next", True)
    assert older == list("012") or findings(folder), "a loss must show"
