"""`csoai-min check`, as a release engineer runs it."""

import json
import subprocess
import sys

import pytest

from csoai_extras.cli import main
from csoai_extras.expectations.evidence import reread
from csoai_extras.signing import envelope
from csoai_min import verify_dir
from tests.expectations.support import KEYS, OTHER, about
from tests.support.docs import run_page
from tests.support.evidence import DID_JSON, FIXTURES, KEY, bundle_of, forge_batch, forge_files, line_of

DIVERGED = about("a", "DIVERGENT", declared={"tools": 4}, observed={"tools": 6})


@pytest.fixture
def check(capsys, tmp_path_factory):
    other = tmp_path_factory.mktemp("pinned") / "did.json"
    other.write_bytes(OTHER.did_document())

    def run(*words):
        status = main(["check", *map(str, words), "--did", str(DID_JSON), "--did", str(other)])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


def test_the_docs_page(tmp_path):
    run_page("docs/check.md", tmp_path)


def test_it_needs_only_the_bare_install():
    code = "import sys; from csoai_extras.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    words = [sys.executable, "-c", code, "check", FIXTURES / "batches", "--did", DID_JSON]
    assert not {"yaml", "httpx", "pydantic", "jinja2"} & set(subprocess.check_output(words, text=True).split())


def test_a_tampered_batch_fails_whatever_is_selected(check):
    status, printed = check(FIXTURES / "batches", "--subject", "https://calendar.*")
    assert status == 1
    assert "2-tampered is INVALID" in printed


def test_a_missing_or_empty_folder_fails(check, tmp_path):
    good = forge_batch(tmp_path / "good", [about("a")])
    (tmp_path / "empty").mkdir()
    assert [check(good, *more)[0] for more in ([], [tmp_path / "empty"], [tmp_path / "absent"])] == [0, 1, 1]


@pytest.mark.parametrize("option", ["--fail-on=FAILED", "--max-age=30", "--subject=", "--signer=us", "--did=absent"])
def test_wrong_usage_is_2(check, option):
    status, printed = check(FIXTURES / "batches/1-valid", option)
    assert (status, printed.count("\n")) == (2, 1)


def test_a_signed_file_must_come_from_the_signer_too(check, tmp_path):
    forge_batch(tmp_path / "batch", [about("a")])
    (tmp_path / "report.pdf").write_bytes(b"text")
    (tmp_path / "report.pdf.signed.json").write_bytes(envelope(b"text", OTHER))
    assert check(tmp_path)[0] == 0
    status, printed = check(tmp_path, "--signer", KEY.did, "--subject", "a")
    assert status == 1
    assert f"report.pdf is signed by {OTHER.key_id}" in printed


def test_files_that_nothing_signs_are_named(check, tmp_path):
    forge_batch(tmp_path / "batch", [about("a")])
    (tmp_path / "notes.txt").write_text("unsigned")
    status, printed = check(tmp_path)
    assert status == 0
    assert "notes.txt" in printed


@pytest.mark.parametrize(("first", "then", "status"), [("CONSISTENT", "DIVERGENT", 1), ("DIVERGENT", "CONSISTENT", 0)])
def test_a_saved_bundle_is_judged_by_the_correction_in_its_batch(check, tmp_path, first, then, status):
    old = about("a", first)
    files = forge_files([old, about("a", then, corrects=old), about("not cited", "DIVERGENT")])
    (tmp_path / "bundle.json").write_text(json.dumps(bundle_of(files, old["event_id"])))
    found, printed = check(tmp_path / "bundle.json")
    assert found == status
    assert f"Events judged: 1 {then}\n" in printed


@pytest.mark.parametrize("between", [b"", b"\n", b" \r\n"])
def test_it_shows_what_diverged(check, tmp_path, between):
    events = [about("b"), about("c"), DIVERGED]
    forge_batch(tmp_path, events, raw=between.join(map(line_of, events)))
    assert "is DIVERGENT: tools declared 4, observed 6\n" in check(tmp_path)[1]


@pytest.mark.parametrize("changed", [line_of(DIVERGED | {"observed": {"tools": 5}}), line_of(about("b")), b"[1]", b"{"])
def test_a_line_that_changed_after_it_was_verified_is_not_shown(tmp_path, changed):
    result = verify_dir(forge_batch(tmp_path, [DIVERGED]), KEYS, keep_events=False)
    assert reread(result, result.events)[0].data == DIVERGED
    (tmp_path / "events.jsonl").write_bytes(changed)
    assert reread(result, result.events)[0].line is None
