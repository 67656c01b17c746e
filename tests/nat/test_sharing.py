"""Helper processes change how soon the results come, and nothing else."""

import json
import os
import sys
import time
from functools import partial

import pytest

from csoai_extras.nat import sharing, verifying
from csoai_extras.nat.sharing import share
from csoai_extras.roots import Roots
from tests.nat.support import batch_bundles, fixture_answers
from tests.support.evidence import FIXTURES, KEYS

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


def after_a_helper(parent, mark, function, task):
    """`function(task)`, which the parent puts off until a helper has taken a task too."""
    if os.getpid() != parent:
        mark.touch()
    deadline = time.monotonic() + 120
    while not mark.exists():
        assert time.monotonic() < deadline, "no helper took a task"
        time.sleep(0.01)
    return function(task)


def with_pid(task):
    return task, os.getpid()


def dies_in_a_helper(parent, task):
    return task if os.getpid() == parent else os._exit(1)


@pytest.fixture
def shared(tmp_path):
    return lambda function, *rest: share(partial(after_a_helper, os.getpid(), tmp_path / "mark", function), *rest)


def test_each_task_is_done_once_and_the_helpers_end(shared):
    tasks, pids = zip(*shared(with_pid, range(50), 2), strict=True)
    assert sorted(tasks) == list(range(50))
    helpers = set(pids) - {os.getpid()}
    assert helpers
    for pid in helpers:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_the_task_of_a_helper_that_dies_is_done_here(shared):
    assert sorted(shared(partial(dies_in_a_helper, os.getpid()), range(20), 1)) == list(range(20))


def test_the_work_is_done_when_no_helper_starts(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    assert list(share(str, range(3), 2)) == ["0", "1", "2"]


def test_a_helper_imports_nothing_from_the_working_folder(shared, monkeypatch, tmp_path):
    for name in ("pickle", "sitecustomize", "csoai_min"):
        (tmp_path / f"{name}.py").write_text("open('imported', 'w')")
    monkeypatch.setattr(sys, "path", ["", *sys.path])  # As under `python -c`, once the program has changed folder.
    monkeypatch.chdir(tmp_path)
    assert len(list(shared(with_pid, range(5), 1))) == 5
    assert not (tmp_path / "imported").exists()


def test_a_helper_gives_the_same_reasoning(shared, monkeypatch):
    folder = {"folder": str(FIXTURES / "batches" / "1-valid"), "event_id": "sha256:0"}
    answers = [*(json.dumps(batch_bundles(2, seed=seed)[1]) for seed in range(20)), *fixture_answers().values(), folder]
    alone = verifying.verify_answers(answers, KEYS, Roots([FIXTURES]))
    for name, value in {"share": shared, "spare_cores": lambda: 1, "_WORTH_A_HELPER": 1, "_TASK": 30_000}.items():
        monkeypatch.setattr(verifying, name, value)
    assert verifying.verify_answers(answers, KEYS, Roots([FIXTURES])) == alone


def test_a_frozen_program_starts_no_helper(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert sharing.spare_cores() == 0
