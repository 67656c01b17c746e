"""The installed command, the lone file and the docs' examples, each run as a user runs it."""

import gc
import importlib.util
import itertools
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import csoai_min
from csoai_extras import cli, fast
from tests.support.docs import run_page
from tests.support.evidence import DID_JSON, FIVE_RESULTS, FIXTURES, KEYS, ROOT, bulk_events, event, forge_batch

VALID, TAMPERED, UNKNOWN = sorted((FIXTURES / "batches").iterdir())
INSTALLED = Path(sys.executable).with_name("csoai-min")
COMMAND = [INSTALLED, "verify", "--did", DID_JSON]


def run(*words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=120, **options)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A batch that is large enough to start workers."""
    return forge_batch(tmp_path_factory.mktemp("large"), bulk_events(60, "long"))


@pytest.fixture
def alone(tmp_path):
    """A folder with the lone file, in which the extras and msgspec cannot be imported."""
    shutil.copy(csoai_min.__file__, tmp_path)
    for name in ("csoai_extras", "msgspec"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the core must not import this')")
    return tmp_path


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_console_that_is_not_utf8(tmp_path, encoding):
    folder = forge_batch(tmp_path / os.fsdecode(b"caf\xe9"), [event(state="PARTIAL", subject={"locator": "東京"})])
    done = subprocess.run([*COMMAND, folder], capture_output=True, env={**os.environ, "PYTHONIOENCODING": encoding})
    assert (done.returncode, done.stderr, b"\\u6771" in done.stdout) == (0, b"", True)


@pytest.mark.parametrize(("path", "status"), [(VALID, 0), (TAMPERED, 1)])
def test_a_closed_pipe_keeps_the_verdict(path, status):
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run([*COMMAND, path], stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (done.returncode, done.stderr) == (status, b"")


def test_progress_is_shown_only_on_a_terminal_and_only_in_a_long_run(monkeypatch, capsys):
    for terminal, step, shown in ((True, 1, True), (True, 0, False), (False, 1, False)):
        with monkeypatch.context() as patch:
            patch.setattr(sys.stderr, "isatty", lambda terminal=terminal: terminal)
            patch.setattr(time, "monotonic", itertools.count(0, step).__next__)
            assert cli.main(["verify", str(VALID), "--did", str(DID_JSON)]) == 0
        assert ("checked 0 MiB" in capsys.readouterr().err) == shown


def test_the_installed_command_uses_msgspec_only_where_it_is_installed(tmp_path):
    assert ("msgspec" in run(INSTALLED, "--version").stdout) == bool(importlib.util.find_spec("msgspec"))
    (tmp_path / "msgspec.py").write_text("raise ImportError")
    without = {**os.environ, "PYTHONPATH": str(tmp_path)}
    assert "standard library" in run(INSTALLED, "--version", env=without).stdout
    assert run(*COMMAND, FIXTURES / "batches", env=without).stdout == run(*COMMAND, FIXTURES / "batches").stdout != ""


@pytest.mark.parametrize("line", [b'{"a":[3.0,1e-6,"\\u00e9",%d]}' % 10**30, b'\xef\xbb\xbf["\\ud800",1e999]'])
def test_the_extras_parse_a_line_as_the_core_does(line):
    assert repr(fast.loads(line)) == repr(json.loads(line))


def test_the_file_works_alone_and_opens_no_socket(alone):
    (alone / "socket.py").write_text("raise SystemExit('the core must not import this')")
    done = run(sys.executable, "csoai_min.py", "verify", FIXTURES / "batches", "--did", DID_JSON, "--json", cwd=alone)
    assert (done.returncode, [json.loads(line)["state"] for line in done.stdout.splitlines()]) == (1, FIVE_RESULTS)


def test_the_production_signatures_verify_from_the_lone_file(alone, public):
    signed = [public / "csoai/capsule", public / "csoai/safe-freeze/FREEZE.json"]
    done = run(sys.executable, "csoai_min.py", "verify", *signed, "--did", public / "csoai/did.json", cwd=alone)
    assert (done.returncode, "2 checked: 2 VALID" in done.stdout) == (0, True)


def test_the_lone_file_starts_workers_and_a_script_with_no_main_guard_runs_once(alone, large):
    done = run(sys.executable, "csoai_min.py", "verify", large, "--did", DID_JSON, "--workers", 2, cwd=alone)
    assert (done.returncode, done.stderr) == (0, "")
    (alone / "script.py").write_text(
        "import os, sys, csoai_min\n"
        "print('once')\n"
        "os.register_at_fork(after_in_parent=lambda: print('fork'))\n"
        "print(csoai_min.verify_dir(sys.argv[1], csoai_min.load_keys(sys.argv[2]), workers=2).verification)\n"
    )
    done = run(sys.executable, "-W", "error", "script.py", large, DID_JSON, cwd=alone)
    assert (done.stdout.split(), done.stderr) == (["once", "fork", "fork", "VALID"], "")


def test_a_copy_that_workers_cannot_import_gives_the_same_result(large):
    specification = importlib.util.spec_from_file_location("vendored_under_another_name", csoai_min.__file__)
    specification.loader.exec_module(copy := importlib.util.module_from_spec(specification))
    assert copy.verify_dir(large, copy.load_keys(DID_JSON), workers=2) == csoai_min.verify_dir(large, KEYS)


@pytest.mark.parametrize("ending", ["killed", "interrupted"])
def test_no_worker_outlives_its_parent(ending):
    script = "import csoai_min, time; [print(flush=True) for _ in csoai_min.process_map(time.sleep, [0.05] * 9999, 2)]"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with psutil.Popen([sys.executable, "-c", script], cwd=ROOT, start_new_session=True, **pipes) as parent:
        for _ in range(8):
            parent.stdout.readline()
        assert len(parent.children()) == 2
        if ending == "killed":
            parent.kill()
        else:
            os.killpg(parent.pid, signal.SIGINT)
        _, errors = parent.communicate(timeout=60)  # The workers hold these pipes for as long as they live.
    assert b"ForkProcess" not in errors


def test_a_missing_pynacl_does_not_exit_as_invalid(tmp_path):
    (tmp_path / "nacl.py").write_text("raise ModuleNotFoundError(\"No module named 'nacl'\")")
    lone = [sys.executable, "-S", "-I", csoai_min.__file__, *COMMAND[1:]]
    for done in (run(*lone, VALID), run(*COMMAND, VALID, env={**os.environ, "PYTHONPATH": str(tmp_path)})):
        assert (done.returncode, done.stderr.count("\n"), "nacl" in done.stderr) == (2, 1, True)


def test_running_the_file_runs_the_command(monkeypatch, request):
    request.addfinalizer(gc.enable)
    monkeypatch.setattr(sys, "argv", ["csoai_min.py", "verify", str(UNKNOWN), "--did", str(DID_JSON)])
    with pytest.raises(SystemExit) as raised:
        runpy.run_path(csoai_min.__file__, run_name="__main__")
    assert raised.value.code == 3


@pytest.mark.parametrize("page", ["docs/verify.md", "docs/auditing.md"])
def test_the_docs_examples(page, tmp_path):
    run_page(page, tmp_path)
