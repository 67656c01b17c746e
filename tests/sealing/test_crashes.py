"""After kill -9, every tool that ran has exactly one record."""

import random
import subprocess
import sys

from csoai_extras.sealing import BatchSealer, audit
from csoai_min import verify_each
from tests.sealing.support import call_ids, findings, run, wait_for
from tests.support.evidence import KEY, KEYS, ROOT


def crash(*words):
    done = run("python", "-m", "tests.sealing.crashing", *words)
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


def assert_recovers(folder, least=0):
    trail, ran = folder / "trail", set((folder / "ran").read_text().split())
    assert audit(trail, KEYS).exit_status != 1, "a crash must not look like tampering"
    BatchSealer(trail, key=KEY).close()
    recorded = call_ids(trail)
    assert len(recorded) == len(set(recorded)), f"doubled in {folder}"
    assert ran <= set(recorded), f"lost in {folder}"
    assert len(ran) >= least
    if recorded:
        assert findings(trail) == []
        assert all(verify_each([trail], KEYS))
    assert not list(trail.rglob(".partial-*"))


def test_fifty_seeded_kills_of_one_trail(tmp_path):
    chance = random.Random(6)
    assert crash(tmp_path, 1000, *[chance.randrange(1, 400) for _ in range(50)]) == 50
    assert_recovers(tmp_path, least=100)


def test_a_kill_at_every_step_from_start_to_close(tmp_path):
    steps = crash(tmp_path, 4, "every")
    assert steps > 150
    for step in range(1, steps + 1):
        assert_recovers(tmp_path / str(step))


WORKER = """
import itertools, os, sys
from tests.sealing.support import *
sealer = BatchSealer(sys.argv[1] + "/trail", key=KEY, max_events=7)
tools = os.open(sys.argv[1] + "/ran", os.O_WRONLY | os.O_APPEND)
for number in itertools.count():
    sealer("lookup", ruling(tool_call_id=f"{sys.argv[2]}-{number}"), {})
    os.write(tools, f"{sys.argv[2]}-{number}\\n".encode())
"""


def test_processes_that_share_a_folder_outlive_each_others_deaths(tmp_path):
    (ran := tmp_path / "ran").touch()
    workers = []
    try:
        for number in range(8):
            workers.append(subprocess.Popen([sys.executable, "-c", WORKER, tmp_path, f"w{number}"], cwd=ROOT))
            wait_for(lambda number=number: f"w{number}-20\n" in ran.read_text())
            if number >= 2:
                assert workers[number - 2].poll() is None
                workers[number - 2].kill()
        assert set(findings(tmp_path / "trail")) <= {"unsealed"}, "a live trail must not look tampered with"
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    assert_recovers(tmp_path, least=160)
