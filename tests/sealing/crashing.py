"""Run an agent's calls in child processes that SIGKILL themselves at a chosen step.

A step is the start or the end of a call into the operating system or SQLite, on any thread.

    python -m tests.sealing.crashing FOLDER CALLS STEP...     one child for each step, all on one trail
    python -m tests.sealing.crashing FOLDER CALLS every       a fresh trail for each step in turn
"""

import itertools
import os
import signal
import sys
import threading
from pathlib import Path

from csoai_extras.sealing import BatchSealer
from tests.sealing.support import ended, ruling
from tests.support.evidence import KEY

CHANGES = {"write", "writelines", "fsync", "fdatasync", "rename", "replace", "unlink", "ftruncate", "mkdir", "open"}
CHANGES |= {"flock", "executescript", "execute", "connect", "close"}


def die_at(step):
    steps = itertools.count(1)

    def profile(frame, event, function):
        if event in ("c_call", "c_return") and function.__name__ in CHANGES and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    threading.setprofile(profile)
    sys.setprofile(profile)


def agent(folder, calls, step):
    tools, life = os.open(folder / "ran", os.O_WRONLY | os.O_APPEND | os.O_CREAT), os.urandom(4).hex()
    die_at(step)
    with BatchSealer(folder / "trail", key=KEY, max_events=3) as sealer:
        for number in range(calls):
            sealer("lookup", decision := ruling(tool_call_id=f"{life}-{number}", bundle=b"{}"), {"n": number})
            os.write(tools, f"{life}-{number}\n".encode())
            sealer.result(ended(decision))


def killed(folder, calls, step):
    folder.mkdir(exist_ok=True)
    if (pid := os.fork()) == 0:
        try:
            agent(folder, calls, step)
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL), f"the child failed at step {step}"
    return status != 0


if __name__ == "__main__":
    folder, calls = Path(sys.argv[1]), int(sys.argv[2])
    if sys.argv[3] == "every":
        print(next(step for step in itertools.count(1) if not killed(folder / str(step), calls, step)))
    else:
        print(sum(killed(folder, calls, int(step)) for step in sys.argv[3:]))
