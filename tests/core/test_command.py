"""The `verify` command, installed and vendored."""

import ast
import io
import itertools
import json
import os
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import csoai_min
from tests.support.docs import run_page
from tests.support.evidence import DID_JSON, FIVE_RESULTS, FIXTURES, KEY, event, forge_batch

VALID, TAMPERED, UNKNOWN = sorted((FIXTURES / "batches").iterdir())
COMMAND = [Path(sys.executable).with_name("csoai-min"), "verify", "--did", DID_JSON]


def verify(*words):
    return csoai_min.main(["verify", "--did", str(DID_JSON), *map(str, words)])


@pytest.mark.parametrize(
    ("paths", "status"),
    [
        ([VALID, "--workers", "1"], 0),
        ([VALID, UNKNOWN], 3),
        ([VALID, "absent"], 3),
        ([UNKNOWN, TAMPERED, VALID], 1),
        (["--did", "absent", VALID], 2),
    ],
)
def test_exit_status(paths, status):
    assert verify(*paths) == status


def test_commands_can_be_added():
    assert csoai_min.main(["other"], lambda commands: commands.add_parser("other").set_defaults(run=lambda _: 7)) == 7


def test_no_result_is_not_success():
    assert csoai_min.exit_status([]) == 3


@pytest.mark.parametrize("words", [[], ["verify"], ["verify", str(VALID)], ["other"]])
def test_wrong_usage_exits_2(words):
    with pytest.raises(SystemExit) as raised:
        csoai_min.main(words)
    assert raised.value.code == 2


def test_an_unusable_did_document_is_one_line(capsys):
    verify("--did", VALID / "events.jsonl", VALID)
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), "events.jsonl as a DID document" in err) == ("", 1, True)


def test_the_report_for_a_person(capsys):
    verify(FIXTURES / "batches", "absent")
    out = capsys.readouterr().out
    assert f"VALID  {VALID}\n  signed by {KEY.key_id}\n  events: 1 CONSISTENT, 1 DIVERGENT, 1 UNMEASURED\n" in out
    assert ("DIVERGENT  https://payments" in out, "https://calendar" in out) == (True, False)
    for part in ("events.jsonl line 2", "fresh copy", "pin its current DID document", "no sign of tampering"):
        assert part in out
    assert "4 checked: 1 VALID, 1 INVALID, 1 UNVERIFIABLE_KEY, 1 UNCHECKABLE" in out


def test_a_long_list_is_cut_short_with_divergent_events_first(tmp_path, capsys):
    verify(forge_batch(tmp_path, [*(event(state="PARTIAL", value=n) for n in range(30)), event(state="DIVERGENT")]))
    lines = capsys.readouterr().out.splitlines()
    assert (lines[3].split()[0], lines[23].split()[:3]) == ("DIVERGENT", ["and", "11", "more"])


def test_a_correction_in_another_batch_is_shown(tmp_path, capsys):
    newer = event(state="PASS", supersedes={"event_id": event()["event_id"]})
    forge_batch(tmp_path / "a", [event()])
    forge_batch(tmp_path / "b", [newer])
    forge_batch(tmp_path / "c")
    verify(tmp_path)
    out = capsys.readouterr().out
    assert all(part in out for part in (f"superseded by {newer['event_id'][:19]}", "'PASS'", "hold no events"))
    verify(tmp_path, "--json")
    assert json.loads(capsys.readouterr().out.splitlines()[0])["superseded_by"] == newer["event_id"]


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_text_from_evidence_stays_text(tmp_path, capsys, options):
    hostile = "x\x1b[2J\r\nVALID  forged\u202e\x9b\u2028"
    folder = forge_batch(
        tmp_path / hostile, [event(state="PARTIAL", subject={"locator": hostile}), event(state=hostile)]
    )
    verify(folder, *options)
    lines = capsys.readouterr().out.split("\n")
    assert all(line.isprintable() and not line.startswith("VALID  forged") for line in lines)


def test_what_cannot_be_shown_is_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "latin-1"))
    csoai_min.write_lines([csoai_min.printable("é東\x1b\n")])
    assert sys.stdout.buffer.getvalue() == b"\xe9\\u6771\\x1b\\n\n"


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


def test_output_that_is_lost_is_an_error_unless_the_reader_left(monkeypatch):
    read, write = os.pipe()
    os.close(read)
    with open(write, "w") as left, open("/dev/full", "w") as full:
        for stream, status in ((left, 0), (full, 2), (None, 0), (io.StringIO(), 0)):
            monkeypatch.setattr(sys, "stdout", stream)
            assert verify(VALID) == status


def test_progress_is_shown_only_on_a_terminal_and_only_in_a_long_run(monkeypatch, capsys):
    for terminal, step, shown in ((True, 1, True), (True, 0, False), (False, 1, False)):
        with monkeypatch.context() as patch:
            patch.setattr(sys.stderr, "isatty", lambda terminal=terminal: terminal)
            patch.setattr(time, "monotonic", itertools.count(0, step).__next__)
            verify(VALID)
        assert ("checked 0 MiB" in capsys.readouterr().err) == shown


def test_ctrl_c_prints_no_traceback(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(csoai_min, "crypto_sign_open", interrupt)
    assert verify(VALID) == 130


def test_the_file_works_alone_and_opens_no_socket(tmp_path):
    shutil.copy(csoai_min.__file__, tmp_path)
    (tmp_path / "csoai_extras.py").write_text("raise SystemExit('the core must not import this')")
    (tmp_path / "socket.py").write_text("raise SystemExit('the core must not import this')")
    words = [sys.executable, "csoai_min.py", "verify", FIXTURES / "batches", "--did", DID_JSON, "--json"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, [json.loads(line)["state"] for line in done.stdout.splitlines()]) == (1, FIVE_RESULTS)


def test_running_the_file_runs_the_command(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["csoai_min.py", "verify", str(UNKNOWN), "--did", str(DID_JSON)])
    with pytest.raises(SystemExit) as raised:
        runpy.run_path(csoai_min.__file__, run_name="__main__")
    assert raised.value.code == 3


def test_the_core_imports_only_the_standard_library_and_pynacl():
    nodes = list(ast.walk(ast.parse(Path(csoai_min.__file__).read_bytes())))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == {"nacl"}


@pytest.mark.parametrize("page", ["docs/verify.md", "docs/auditing.md"])
def test_the_docs_examples(page, tmp_path):
    run_page(page, tmp_path)
