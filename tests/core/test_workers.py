"""Several processes give the answers of one, and start only when asked."""

import concurrent.futures
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from functools import partial
from types import SimpleNamespace

import pytest

import csoai_min
from csoai_min import JsonPair, process_map, verify_dir, verify_each
from tests.support.evidence import KEYS, event, forge_batch

NUMBERS = list(range(20))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("workers")
    events = [event(value=number) for number in NUMBERS]
    events[17] = event(state="PASS", supersedes={"event_id": events[0]["event_id"]})
    forge_batch(root / "few/big", events)
    changed = forge_batch(root / "few/changed", events) / "events.jsonl"
    changed.write_bytes(changed.read_bytes().replace(b'"value": 12', b'"value": 13'))
    for number in range(130):
        (root / f"many/{number:03}").mkdir(parents=True)
        (root / f"many/{number:03}/batch.json").touch()
    forge_batch(root / "many/007", events[:2])
    forge_batch(root / "many/129", events[:1], event_ids=[])
    return root


@pytest.fixture
def forks(monkeypatch):
    """The processes that start during a test, in which each line is a block of its own."""
    started, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: started.append(fork()) or started[-1])
    monkeypatch.setattr(csoai_min, "_CHUNK", 1)
    yield started
    assert (multiprocessing.active_children(), threading.active_count()) == ([], 1)


def with_process_id(item):
    return item, os.getpid()


def die_in_a_worker(parent, fatal, item):
    if item == fatal and os.getpid() != parent:
        signal.raise_signal(signal.SIGKILL)
    return item


class DyingPair(JsonPair):
    def __init__(self):
        self.parent = os.getpid()

    def parse(self, line):
        die_in_a_worker(self.parent, True, b'"value": 9' in line)
        return super().parse(line)


def test_workers_share_the_blocks_of_a_batch(root, forks):
    big, changed = alone = list(verify_each([root / "few"], KEYS))
    assert (verify_dir(root / "few/big", KEYS), csoai_min.verify_file(root / "few/big/batch.json", KEYS)) == (big, big)
    assert forks == []
    assert (list(verify_each([root / "few"], KEYS, workers=2)), len(forks)) == (alone, 4)
    assert (verify_dir(root / "few/big", KEYS, workers=3), len(forks)) == (big, 7)
    assert "line 18" in big.events[17].reason
    assert big.events[0].superseded_by == big.events[17].event_id
    assert "line 13" in changed.reason


def test_workers_share_the_batches_of_a_large_tree(root, forks):
    alone = list(verify_each([root / "many"], KEYS))
    assert (len(alone), alone[7].events[1].data["value"], alone[129].verification, forks) == (130, 1, "INVALID", [])
    assert (list(verify_each([root / "many"], KEYS, workers=2)), len(forks)) == (alone, 2)


def test_the_workers_do_all_of_the_work(forks):
    items, process_ids = zip(*process_map(with_process_id, NUMBERS, 2), strict=True)
    assert (list(items), len(forks), set(process_ids) <= set(forks)) == (NUMBERS, 2, True)


def test_a_small_input_starts_no_process(forks):
    assert (list(process_map(abs, range(3), 2)), forks) == ([0, 1, 2], [])


@pytest.mark.parametrize("workers", [1, 0, -1])
def test_fewer_than_two_workers_means_none(workers, forks):
    assert (list(process_map(abs, NUMBERS, workers)), forks) == (NUMBERS, [])


def test_a_refusal_can_come_back_from_a_worker():
    refusal = pickle.loads(pickle.dumps(csoai_min.Refusal("INVALID", "why")))
    assert (refusal.verification, refusal.reason, refusal.args) == ("INVALID", "why", ("INVALID", "why"))


def test_items_are_taken_only_as_they_are_needed(forks):
    items = iter(range(1000))
    answers = process_map(abs, items, 2)
    assert next(answers) == 0
    answers.close()
    assert next(items) == 5


@pytest.mark.parametrize("fatal", [0, 9, 19])
def test_the_work_of_a_dead_process_is_done_here(forks, fatal):
    assert list(process_map(partial(die_in_a_worker, os.getpid(), fatal), NUMBERS, 2)) == NUMBERS


def test_a_worker_that_dies_while_idle_loses_nothing(forks, monkeypatch):
    submit = concurrent.futures.ProcessPoolExecutor.submit

    def broken_from_the_tenth(pool, function, item):
        if item >= 10:
            raise concurrent.futures.BrokenExecutor
        return submit(pool, function, item)

    monkeypatch.setattr(concurrent.futures.ProcessPoolExecutor, "submit", broken_from_the_tenth)
    assert list(process_map(abs, NUMBERS, 2)) == NUMBERS


def test_a_worker_that_dies_changes_no_verdict(root, forks):
    found = list(verify_each([root / "few"], KEYS, workers=2, pair=DyingPair()))
    assert found == list(verify_each([root / "few"], KEYS))


def test_a_line_past_the_limit_and_an_earlier_fault_give_one_answer(tmp_path, forks, monkeypatch):
    monkeypatch.setattr(csoai_min, "MAX_SMALL", 2000)
    events = [event(value=number) for number in NUMBERS]
    events[5] = event(observed="x" * 2000)
    assert verify_dir(forge_batch(tmp_path, events), KEYS, workers=2).verification == "UNCHECKABLE"
    events[3] = event(event_id="sha256:0")
    assert verify_dir(forge_batch(tmp_path, events), KEYS, workers=2) == verify_dir(tmp_path, KEYS)


def test_an_error_in_a_worker_or_in_the_items_reaches_the_caller(forks):
    with pytest.raises(ValueError, match="invalid literal"):
        list(process_map(int, [*NUMBERS, "x"], 2))
    with pytest.raises(ValueError, match="invalid literal"):
        list(process_map(abs, map(int, [*NUMBERS, "x"]), 2))


@pytest.mark.parametrize("allowed", [0, 1])
def test_a_refused_fork_loses_nothing_and_leaves_nothing(allowed, forks, monkeypatch):
    def fork(fork=os.fork):
        if len(forks) == allowed:
            raise BlockingIOError
        return fork()

    monkeypatch.setattr(os, "fork", fork)
    assert list(process_map(abs, NUMBERS, 2)) == NUMBERS
    for child in multiprocessing.active_children():
        child.join(30)


def test_nothing_is_forked_beside_threads_or_on_windows(forks, monkeypatch):
    with concurrent.futures.ThreadPoolExecutor() as threads:
        assert threads.submit(lambda: list(process_map(abs, NUMBERS, 2))).result() == NUMBERS
    monkeypatch.setattr(sys, "platform", "win32")
    assert (list(process_map(abs, NUMBERS, 2)), forks) == (NUMBERS, [])


def test_a_worker_leaves_signals_to_its_parent_and_ends_with_it(monkeypatch):
    """The worker's side, run in this process so that coverage sees it. test_programs.py kills a real parent."""
    done = []

    def start_here(workers, context, start_worker):
        start_worker()
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join(30)
        raise OSError

    monkeypatch.setattr(concurrent.futures, "ProcessPoolExecutor", start_here)
    monkeypatch.setattr(multiprocessing, "parent_process", lambda: SimpleNamespace(join=lambda: done.append("joined")))
    monkeypatch.setattr(signal, "signal", lambda *setting: done.append(setting))
    monkeypatch.setattr(signal, "raise_signal", done.append)
    assert list(process_map(abs, NUMBERS, 2)) == NUMBERS
    assert done == [(signal.SIGINT, signal.SIG_IGN), (signal.SIGTERM, signal.SIG_DFL), "joined", signal.SIGKILL]


def test_usable_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0: range(3)}[process], raising=False)
    assert csoai_min.usable_cores() == 3
    monkeypatch.delattr(os, "sched_getaffinity")
    for count, usable in ((None, 1), (64, 8)):
        monkeypatch.setattr(os, "cpu_count", lambda count=count: count)
        assert csoai_min.usable_cores() == usable
