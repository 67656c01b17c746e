"""After kill -9 or a signal, every tool that ran has exactly one record."""

import random
import subprocess
import sys

import pytest

from csoai_extras.sealing import BatchSealer, audit
from csoai_min import verify_each
from tests.sealing.support import call_ids, findings, python, run, wait_for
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
        report = audit(trail, KEYS)
        assert all(report.store.bundle(call.bundle_sha256) for call in report.calls() if call.bundle_sha256)
        assert all(verify_each([trail], KEYS))
    assert not list(trail.rglob(".partial-*"))


def test_fifty_seeded_kills_of_one_trail(tmp_path):
    chance = random.Random(6)
    assert crash(tmp_path, 1000, *[chance.randrange(1, 700) for _ in range(50)]) == 50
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


HANDLED = """
import faulthandler, itertools, random, signal

def agent(folder, step, ending):
    def handler(*_):
        sealer.close()
        if ending != "carry on":
            (sys.exit if ending == "exit" else os._exit)(0)

    def profile(frame, event, function):
        if event in ("call", "c_return") and next(steps) == step:  # Where Python runs a signal's handler.
            signal.raise_signal(signal.SIGTERM)

    tools, steps = os.open(folder / "ran", os.O_WRONLY | os.O_APPEND | os.O_CREAT), itertools.count()
    sealer = BatchSealer(folder / "trail", key=KEY, max_events=2)
    signal.signal(signal.SIGTERM, handler)
    sys.setprofile(profile)
    for number in range(3):
        sealer("lookup", ruling(tool_call_id=str(number)), {})
        os.write(tools, b"%d\\n" % number)
    sealer.flush()
    sealer.close()

chance = random.Random(11)
for number in range(60):
    (folder := Path(sys.argv[1], str(number))).mkdir()
    step = chance.randrange(1400)
    if os.fork() == 0:
        faulthandler.dump_traceback_later(60, exit=True)
        agent(folder, step, sys.argv[2])
        sys.exit(0)
    assert os.wait()[1] == 0, f"a signal at step {step} hung or failed"
"""


@pytest.mark.parametrize("ending", ["carry on", "exit", "die"])
def test_close_in_a_signal_handler_at_any_moment(tmp_path, ending):
    done = python(HANDLED, tmp_path, ending)
    assert done.returncode == 0, done.stderr
    for folder in tmp_path.iterdir():
        if ending == "carry on":
            assert (call_ids(folder / "trail"), findings(folder / "trail")) == (["0", "1", "2"], [])
        assert_recovers(folder)


def test_an_exit_from_a_handler_just_as_the_turn_is_given_up_does_not_hang(tmp_path):
    code = """if True:
        import faulthandler, signal

        def handler(*_):
            sealer.close()
            sys.exit(0)

        def profile(frame, event, function):
            if event == "call" and frame.f_code.co_name == "__exit__":
                if getattr(getattr(frame.f_locals["self"], "gen", None), "__name__", "") == "_taking_turn":
                    signal.raise_signal(signal.SIGTERM)

        def agent():
            sealer("lookup", ruling(tool_call_id="0"), {})
            sys.setprofile(profile)
            try:
                sealer.flush()
            except SystemExit as error:
                cycle = [error]  # So the interrupted code is cleaned up only as Python shuts down.
                cycle.append(cycle)
                raise
            sys.exit("the signal never came")

        faulthandler.dump_traceback_later(20, exit=True)
        sealer = BatchSealer(sys.argv[1], key=KEY)
        signal.signal(signal.SIGTERM, handler)
        agent()
    """
    done = python(code, tmp_path)
    assert (done.returncode, call_ids(tmp_path)) == (0, ["0"]), done.stderr


def test_a_close_that_interrupts_a_flush_takes_effect_when_the_flush_ends(tmp_path):
    code = """
import signal
from csoai_extras.sealing import batch
def interrupted(*arguments, write=batch.write_batch):
    signal.raise_signal(signal.SIGTERM)
    return write(*arguments)
sealer = BatchSealer(sys.argv[1], key=KEY)
sealer._stopped = True  # So that this thread, and not the sealer's own, writes the batch.
sealer("lookup", ruling(), {})
sealer._thread.join()
batch.write_batch = interrupted
signal.signal(signal.SIGTERM, lambda *_: sealer.close())
sealer.flush()
assert sealer._journal._presence is None
"""
    done = python(code, tmp_path)
    assert (done.returncode, done.stderr, findings(tmp_path)) == (0, "", [])
