"""Several processes give the answers of one, and start only when asked."""

import os
import signal
import threading

import pytest

import csoai_min
from csoai_min import process_map, verify_dir, verify_each
from tests.support.evidence import KEYS, bulk_events, event, forge_batch


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    for number in range(250):
        forge_batch(root / f"a{number:03}", [event(value=number)], **({"event_ids": []} if number == 7 else {}))
    (root / "a008/events.jsonl").unlink()
    events = list(bulk_events(9000))
    events[8000] = event(state="PASS", supersedes={"event_id": events[0]["event_id"]})
    forge_batch(root / "big", events)
    changed = forge_batch(root / "changed", events) / "events.jsonl"
    changed.write_bytes(changed.read_bytes().replace(b"s4321.", b"s4322."))
    forge_batch(root / "last", [event()])
    return root


@pytest.fixture
def forks(monkeypatch):
    started, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: started.append(fork()) or started[-1])
    yield started
    for pid in started:
        with pytest.raises(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


def test_workers_give_the_same_results_in_the_same_order(tree, forks):
    alone = list(verify_each([tree], KEYS))
    assert verify_dir(tree / "big", KEYS) == alone[-3]
    assert csoai_min.verify_bytes(*((tree / "big" / name).read_bytes() for name in csoai_min.BATCH_FILES), KEYS)
    assert forks == []
    read = []
    assert list(verify_each([tree], KEYS, workers=2, progress=read.append)) == alone
    assert list(verify_each([tree / "a000", tree], KEYS, workers=3)) == alone
    assert forks
    assert sum(read) > 2 * (tree / "big/events.jsonl").stat().st_size
    assert "line 8001" in alone[-3].events[8000].reason
    assert alone[-3].events[0].superseded_by == alone[-3].events[8000].event_id
    assert "line 4322" in alone[-2].reason


def test_verify_dir_uses_workers_when_asked(tree, forks):
    assert verify_dir(tree / "big", KEYS, workers=2)
    assert len(forks) == 2


def test_a_process_is_sent_the_item(forks):
    assert list(process_map(lambda item: (item, os.getpid()), "ab", 2)) == list(zip("ab", forks, strict=True))


def test_a_small_input_starts_no_process(tree, forks):
    assert all(verify_each([tree / "last"], KEYS, workers=2))
    assert forks == []


def test_a_progress_callback_can_cancel(tree, forks):
    def stop(size):
        if forks:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(verify_each([tree / "big"], KEYS, workers=2, progress=stop))


def test_the_work_is_shared(forks):
    assert set(process_map(lambda _: os.getpid(), range(9), 3)) == set(forks)
    assert len(forks) == 3


def test_the_work_of_a_dead_process_is_done_here(forks):
    parent = os.getpid()
    items = [bytes([number]) * 200_000 for number in range(9)]
    answers = process_map(lambda item: os._exit(1) if item[0] == 2 and os.getpid() != parent else item, items, 2)
    assert list(answers) == items


def test_an_answer_that_is_cut_off_is_worked_out_here(monkeypatch):
    parent, dump = os.getpid(), csoai_min.pickle.dump

    def dump_or_die(value, file):
        if os.getpid() != parent:
            os.write(file.fileno(), csoai_min.pickle.dumps(value)[:-9])
            os._exit(1)
        dump(value, file)

    monkeypatch.setattr(csoai_min.pickle, "dump", dump_or_die)
    assert list(process_map(bytes, [99, 98], 2)) == [bytes(99), bytes(98)]


def test_a_host_program_may_ignore_its_children(request):
    previous = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    request.addfinalizer(lambda: signal.signal(signal.SIGCHLD, previous))
    assert list(process_map(str, range(3), 2)) == list("012")


def test_an_error_in_a_process_reaches_the_caller(forks):
    with pytest.raises(ZeroDivisionError):
        list(process_map(lambda number: 1 / number, [1, 0, 2], 2))


def test_a_refused_fork_loses_nothing(monkeypatch):
    def refuse():
        raise BlockingIOError

    monkeypatch.setattr(os, "fork", refuse)
    assert list(process_map(str, range(5), 2)) == list("01234")
    monkeypatch.delattr(os, "fork")
    assert list(process_map(str, range(5), 2)) == list("01234")


def test_a_process_with_threads_is_not_forked(forks):
    answers = []
    thread = threading.Thread(target=lambda: answers.extend(process_map(str, range(3), 2)))
    thread.start()
    thread.join()
    assert (answers, forks) == (list("012"), [])


def test_a_child_answers_until_its_parent_is_gone(monkeypatch):
    """The child's side, run in this process so that coverage sees it."""
    (_, ask), (hear, _) = pipes = [os.pipe(), os.pipe()]
    os.write(ask, csoai_min.pickle.dumps(21))
    with open(os.dup(hear), "rb") as answers, monkeypatch.context() as patch:
        patch.setattr(os, "pipe", iter(pipes).__next__)
        patch.setattr(os, "fork", lambda: 0)
        patch.setattr(os, "_exit", csoai_min.sys.exit)
        patch.setattr(csoai_min.gc, "freeze", lambda: None)
        with pytest.raises(SystemExit):
            csoai_min._Worker(lambda number: number * 2)
        assert csoai_min.pickle.load(answers) == 42
