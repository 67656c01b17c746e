import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from csoai_extras.signing import sign_file
from csoai_min import link_corrections, load_keys, verify_each
from tests.report.support import ENDINGS, about, rows_of, run, text_of
from tests.support.docs import blocks, run_page
from tests.support.evidence import DID_JSON, FIXTURES, KEY, ROOT, bundle_of, forge_batch, forge_files

VALID = FIXTURES / "batches/1-valid"


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("r.HTML", "<!doctype html>"),
        ("r.md", "## Evidence report"),
        ("r.csv", "\ufeffkind,state"),
        ("new/folder/r.xml", "<?xml"),
        ("r.sarif", '{"$schema"'),
        ("r.sarif.json", '{"$schema"'),
        ("r.otlp.json", '{"resourceLogs"'),
    ],
)
def test_the_ending_chooses_the_format_unless_one_is_given(name, start):
    assert run(VALID, out=name) == 0
    assert Path(name).read_bytes().decode().startswith(start)
    assert run(VALID, "--format", "markdown", out=name) == 0
    assert Path(name).read_bytes().startswith(b"## ")


def test_an_unknown_ending_is_not_guessed(capsys):
    assert run(VALID, out="report.txt") == 2
    assert "give --format" in capsys.readouterr().err
    assert os.listdir() == []


@pytest.mark.parametrize("out", ["-", "/dev/stdout"])
def test_a_report_can_go_down_a_pipe(out):
    words = [Path(sys.executable).with_name("csoai-min"), "report", VALID, "--did", DID_JSON, "--format", "sarif"]
    done = subprocess.run([*words, "--out", out], capture_output=True, check=True)
    assert len(json.loads(done.stdout)["runs"][0]["results"]) == 3


def test_the_status_is_that_of_verify_and_the_report_is_still_written(capsys):
    for name, status in (("1-valid", 0), ("2-tampered", 1), ("3-unknown-key", 3), ("absent", 3)):
        assert run(FIXTURES / "batches" / name, out=f"{name}.html") == status
        assert Path(f"{name}.html").exists()
    assert "\nINVALID  " in capsys.readouterr().out


@pytest.mark.parametrize("out", ["batch/batch.json", "batch/events.jsonl", "did.json", "card.json", "card.signed.json"])
def test_a_report_never_replaces_what_it_was_made_from(out):
    shutil.copytree(VALID, "batch")
    shutil.copy(DID_JSON, "did.json")
    Path("card.json").write_text("{}")
    sign_file("card.json", KEY)
    before = Path(out).read_bytes()
    assert run(".", did="did.json", out=out) == 2
    assert Path(out).read_bytes() == before


def test_a_failure_while_rendering_keeps_the_earlier_report_and_is_no_verdict(monkeypatch):
    Path("report.csv").write_text("earlier")
    monkeypatch.setattr("csoai_extras.report.spreadsheet.fields_of", lambda *_: 1 / 0)
    assert run(VALID, out="report.csv") not in (0, 1)
    assert (os.listdir(), Path("report.csv").read_text()) == (["report.csv"], "earlier")


@pytest.mark.parametrize("missing", ["jinja2", "msgspec"])
def test_without_the_extra_the_command_names_it(missing):
    code = f"import sys; sys.modules['{missing}'] = None; from csoai_extras.cli import main; sys.exit(main())"
    words = ["report", VALID, "--did", DID_JSON, "--out", "report.html"]
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert (done.returncode, "[report]" in done.stderr, "Traceback" in done.stderr) == (2, True, False)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_batch_that_failed_is_shown_and_its_content_is_not(ending, example):
    text = text_of(example / "december", ending=ending, status=1)
    assert "december/vendor" in text and "differs from what was signed" in text and "INVALID" in text
    assert "vendor.example.org" not in text
    assert "payments.example.org" in text and "tools declared 4, observed 6" in text


@pytest.mark.parametrize("case", sorted(path.parent.name for path in ROOT.glob("tests/core/cases/*/did.json")))
def test_every_format_takes_every_case_and_the_words_are_the_cores(case):
    folder = ROOT / "tests/core/cases" / case
    [result] = link_corrections(verify_each([folder], load_keys(folder / "did.json")))
    status = {"VALID": 0, "INVALID": 1}.get(result.verification, 3)
    for ending in ("md", "sarif", "json"):
        assert run(folder, did=folder / "did.json", out=f"report.{ending}") == status
    rows = rows_of(folder, did=folder / "did.json", status=status)
    expected = [(row["verification"], row["state"] or "VALID", row["event_id"] or "") for row in result.rows()]
    assert [(row["verification"], row["state"], row["event_id"]) for row in rows] == expected


def test_signed_files_bundles_and_unsigned_files_are_accounted_for(capsys):
    os.mkdir("tree")
    Path("tree/card.pdf").write_text("signed")
    Path("tree/loose.pdf").write_text("not signed")
    sign_file("tree/card.pdf", KEY)
    events = [about("cited"), about("not cited")]
    Path("bundle.json").write_text(json.dumps(bundle_of(forge_files(events), events[0]["event_id"])))
    rows = rows_of("tree", "bundle.json")
    assert [(row["kind"], row["state"], row["subject"]) for row in rows] == [
        ("file", "VALID", ""),
        ("event", "CONSISTENT", "cited"),
    ]
    assert "loose.pdf" in capsys.readouterr().out
    assert all("card.pdf" in text_of("tree", ending=ending) for ending in ENDINGS)
    assert all("loose.pdf" in text_of("tree", ending=ending) for ending in ("html", "md", "sarif"))


def test_a_correction_that_does_not_support_its_word_hides_nothing():
    old = about("a", "DIVERGENT")
    forge_batch("batch", [old, about("a", corrects=old, negative_control=None)])
    first, second = rows_of("batch")
    assert (first["superseded_by"], second["state"]) == ("", "UNCHECKABLE")
    assert "does not support its own word" in first["reason"]


def test_the_issuers_own_events(public):
    events = [json.loads(line) for line in (public / "csoai/safe-freeze/events/events.jsonl").read_bytes().splitlines()]
    forge_batch("batch", events)
    for ending in ENDINGS:
        assert events[0]["subject"]["locator"] in text_of("batch", ending=ending)


def test_the_docs_examples(tmp_path, example):
    shutil.copytree(example / "trail", "trail")
    shutil.copy(DID_JSON, "agent-did.json")
    run_page("docs/report.md", tmp_path)


def test_the_docs_ci_job_fails_on_divergent_evidence_and_shows_why():
    [job] = [yaml.safe_load(text) for language, _, text in blocks("docs/report.md") if language == "yaml"]
    shutil.copytree(VALID, "evidence")
    os.mkdir("trusted")
    shutil.copy(DID_JSON, "trusted")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, "GITHUB_STEP_SUMMARY": "summary"}
    steps = [step["run"] for step in job["evidence"]["steps"] if "name" in step]
    assert [subprocess.run(["bash", "-ec", step], env=env).returncode for step in steps] == [1, 0]
    assert all("tools declared 4, observed 6" in Path(name).read_text() for name in ("summary", "evidence.html"))
