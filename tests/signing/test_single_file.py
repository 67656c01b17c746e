import os
from pathlib import Path

import pytest

from csoai_extras.cli import main
from csoai_extras.signing import sign_file
from csoai_min import verify_each, verify_file
from tests.support.evidence import KEY, KEY_FILE, KEYS


def sign(name, *words):
    return main(["sign-file", name, "--key", str(KEY_FILE), *words])


@pytest.mark.parametrize(
    ("name", "signature"),
    [
        ("report.pdf", "report.pdf.signed.json"),
        ("card.json", "card.signed.json"),
        ("LICENSE", "LICENSE.signed.json"),
        ("résumé 2.tar.gz", "résumé 2.tar.gz.signed.json"),
    ],
)
def test_a_signed_file_verifies_until_it_changes(name, signature):
    Path(name).write_bytes(b"%PDF\r\n\xff" * 300_000)
    assert sign(name) == 0
    assert sorted(os.listdir()) == sorted([name, signature])
    assert verify_file(name, KEYS).signer == KEY.key_id
    Path(name).write_bytes(b"other")
    assert verify_file(name, KEYS).verification == "INVALID"


def test_files_that_share_a_stem_each_keep_their_signature():
    for name in ("report.pdf", "report.json", "report.csv"):
        Path(name).write_text(name)
        sign_file(name, KEY)
    assert [result.verification for result in verify_each(["."], KEYS)] == ["VALID"] * 3


def test_a_signature_is_replaced_only_when_asked(capsys):
    Path("a.pdf").write_text("one")
    first = sign_file("a.pdf", KEY).read_bytes()
    Path("a.pdf").write_text("two")
    assert sign("a.pdf") == 2
    assert "--replace" in capsys.readouterr().err
    assert Path("a.pdf.signed.json").read_bytes() == first
    assert sign("a.pdf", "--replace", "--as-of", "2026-12-01") == 0
    assert verify_file("a.pdf", KEYS)
    assert '"as_of": "2026-12-01T00:00:00Z"' in Path("a.pdf.signed.json").read_text()


@pytest.mark.parametrize("name", ["batch.json", "batch", "events.jsonl", "a.signed.json", "a\x1b.pdf"])
def test_a_name_that_verify_would_misread_is_refused(name):
    Path(name).write_text("x")
    assert sign(name, "--replace") == 2
    assert os.listdir() == [name]


def test_only_a_regular_file_within_the_limit_is_signed(monkeypatch, capsys):
    os.mkfifo("pipe")
    Path("large").write_text("x" * 11)
    monkeypatch.setattr("csoai_extras.signing.single_file.MAX_STREAMED", 10)
    for name, cause in ((".", "a folder"), ("pipe", "regular file"), ("absent", "No such file"), ("large", "limit")):
        assert sign(name) == 2
        assert cause in capsys.readouterr().err
    assert sorted(os.listdir()) == ["large", "pipe"]
