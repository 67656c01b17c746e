import json
import shutil

import pytest

from csoai_extras.cli import main
from tests.governance.support import DID_JSON, KEY_FILE, resign, signed_bundle
from tests.support.docs import run_page

SKILL = "## Allowed\n- lookup\n- refund\n  - under 100 EUR\n- wire\n\n## Forbidden\n- wire\n"
SIGN = ["sign", "rules", "--key", KEY_FILE, "--environment", "test", "--out", "out/bundle.json", "--version"]


@pytest.fixture
def rules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/SKILL.md").write_text(SKILL)
    return tmp_path / "rules"


@pytest.fixture
def run(rules, capsys):
    def run(*words):
        try:
            status = main(["governance", *map(str, words)])
        except SystemExit as exit:
            status = exit.code
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("path", ["rules", "rules/SKILL.md"])
@pytest.mark.parametrize("saved", [SKILL.encode(), SKILL.replace("\n", "\r\n").encode("utf-8-sig")], ids=["LF", "CRLF"])
def test_check_gives_grants_conditions_and_what_it_passed_over_by_line(run, rules, path, saved):
    (rules / "SKILL.md").write_bytes(saved)
    status, printed = run("check", path, "--json")
    assert status == 0
    assert json.loads(printed) == {
        "path": path,
        "verification": None,
        "problem": None,
        "grants": [
            {"capability": "lookup", "line": 2, "conditions": []},
            {"capability": "refund", "line": 3, "conditions": [{"text": "under 100 EUR", "line": 4}]},
        ],
        "withheld": [{"capability": "wire", "line": 8, "why": "it is also listed where nothing is granted"}],
        "passed_over": [{"line": 8, "text": "wire", "why": 'the heading "Forbidden" does not declare capabilities'}],
    }


def test_text_from_the_file_cannot_drive_the_terminal(run, rules):
    (rules / "SKILL.md").write_text('---\npermitted_tools: [a]\ninvocation_conditions: ["\\e[2Jgone"]\n---\n')
    printed = run("check", "rules")[1]
    assert "\\x1b[2Jgone" in printed and "\x1b" not in printed


def test_an_ambiguous_file_fails_the_check_and_is_not_signed(run, rules):
    (rules / "SKILL.md").write_text("---\npermitted_tools: [a\n---\n")
    for words, expected in ((["check", "rules"], 3), ([*SIGN, 1], 2)):
        status, printed = run(*words)
        assert status == expected and "line 2: the frontmatter is not valid YAML" in printed
    assert not (rules.parent / "out").exists()


def test_sign_takes_the_markdown_as_it_is_and_never_the_key(run, rules):
    (rules / "AGENTS.md").write_bytes(b"\xef\xbb\xbfBe brief.\r\n")
    (rules / ".draft.md").write_text("hidden")
    shutil.copy(KEY_FILE, rules)
    assert run(*SIGN, 3)[0] == 0
    bundle = json.loads((rules.parent / "out/bundle.json").read_bytes())
    assert bundle["files"] == {"SKILL.md": SKILL, "AGENTS.md": "\ufeffBe brief.\r\n"}
    status, printed = run("check", "out/bundle.json", "--did", DID_JSON, "--json")
    report = json.loads(printed)
    assert (status, report["verification"], report["version"], len(report["grants"])) == (0, "VALID", "3", 2)


def test_sign_replaces_only_an_older_bundle_of_the_same_environment(run, rules):
    out = rules.parent / "out/bundle.json"
    assert [run(*SIGN, version)[0] for version in (9, 10, 10)] == [0, 0, 0]
    before = out.read_bytes()
    (rules / "SKILL.md").write_text("- lookup\n")
    for words, reason in (([9], "higher"), ([10], "higher"), ([11, "--environment", "other"], "environment 'test'")):
        status, printed = run(*SIGN, *words)
        assert status == 2 and reason in printed and out.read_bytes() == before
    shutil.copy(KEY_FILE, out)
    assert run(*SIGN, 11)[0] == 2 and out.read_bytes() == KEY_FILE.read_bytes()


@pytest.mark.parametrize(
    ("bundle", "word", "expected"),
    [
        ({**signed_bundle("- lookup"), "files": {"SKILL.md": "- wipe"}}, "INVALID", 1),
        (resign(signed_bundle("- wipe"), environment="staging"), "UNCHECKABLE", 3),
        ({"SKILL.md": "- wipe"}, "UNCHECKABLE", 3),
    ],
)
def test_check_shows_nothing_from_a_refused_bundle(run, rules, bundle, word, expected):
    (rules / "bundle.json").write_text(json.dumps(bundle))
    for options in ([], ["--json"]):
        status, printed = run("check", "rules/bundle.json", "--did", DID_JSON, "--environment", "test", *options)
        assert status == expected and word in printed and "wipe" not in printed


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([], "required"),
        (["check", "nowhere"], "No such file"),
        (["check", "."], "a.SKILL.md needs exactly that name"),
        (["check", "a.SKILL.md"], "not UTF-8"),
        (["check", KEY_FILE], "give --did"),
        (["check", "rules", "--did", DID_JSON], "not a signed bundle"),
        ([*SIGN, "latest"], "must rise"),
        ([*SIGN, "7e17d30"], "must rise"),
        ([*SIGN, 1, "--key", DID_JSON], "private key"),
        (["sign", KEY_FILE, *SIGN[2:], 1], "not a folder or a .md file"),
    ],
)
def test_wrong_use_exits_2_with_the_cause(run, rules, words, reason):
    (rules.parent / "a.SKILL.md").write_bytes(SKILL.encode("utf-16"))
    status, printed = run(*words)
    assert status == 2 and reason in printed


def test_the_docs_examples_run(tmp_path):
    run_page("docs/governance.md", tmp_path)
