"""`governance check`, `sign`, `forget` and `schema`, and the docs."""

import json
import shutil

import pytest

from csoai_extras.gate import Gate
from csoai_extras.governance import FileSource
from tests.governance import support
from tests.governance.support import DID_JSON, KEY_FILE, SUPPORT_AGENT, resign, signed_bundle, write_bundle
from tests.support.docs import run_page

SKILL = "## Allowed\n- lookup\n- refund\n  - under 100 EUR\n- wire\n\n## Forbidden\n- wire\n"
SIGN = ["sign", "rules", "--key", KEY_FILE, "--environment", "test", "--out", "out/bundle.json", "--version"]


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/SKILL.md").write_text(SKILL)
    return tmp_path / "rules"


@pytest.fixture
def publish(rules):
    """Replace the folder's file with a policy.yaml."""
    (rules / "SKILL.md").unlink()
    return (rules / "policy.yaml").write_text


@pytest.mark.parametrize("path", ["rules", "rules/SKILL.md"])
@pytest.mark.parametrize("saved", [SKILL.encode(), SKILL.replace("\n", "\r\n").encode("utf-8-sig")], ids=["LF", "CRLF"])
def test_check_gives_grants_conditions_and_denials_by_line(run, rules, path, saved):
    (rules / "SKILL.md").write_bytes(saved)
    status, printed = run("check", path, "--json")
    assert status == 0
    report = json.loads(printed)
    assert (report["path"], report["verification"], report["problem"]) == (path, None, None)
    assert [(grant["capability"], grant["line"], grant["conditions"]) for grant in report["grants"]] == [
        ("lookup", 2, []),
        ("refund", 3, [{"text": "under 100 EUR", "line": 4}]),
    ]
    assert report["denied"] == [{"capability": "wire", "kind": "tool", "line": 8}]
    assert report["withheld"] == report["passed_over"] == []


def test_check_gives_every_rule_of_a_policy_by_line(run, publish):
    publish(SUPPORT_AGENT)
    status, printed = run("check", "rules")
    assert status == 0 and "line 16: asks a human if args.amount >= 100" in printed
    refund = json.loads(run("check", "rules/policy.yaml", "--json")[1])["grants"][-1]
    assert refund["record"] == ["order", "amount"] and [budget["line"] for budget in refund["budgets"]] == [18, 19]


def test_an_expired_policy_fails_the_check_and_is_not_signed(run, publish):
    publish(support.rules("a: allow", "expires: 2020-01-01"))
    assert run("check", "rules")[0] == 3 and json.loads(run("check", "rules", "--json")[1])["grants"] == []
    status, printed = run(*SIGN, 1)
    assert status == 2 and "expired" in printed


def test_prose_is_listed_whole_and_signed_only_when_accepted(run, rules):
    prose = "Refunds are " + "really " * 40 + "for managers."
    (rules / "SKILL.md").write_text(f"- lookup\n\n{prose}\nSo is wire.\n")
    report = json.loads(run("check", "rules", "--json")[1])
    assert report["grants"] == [] and [note["line"] for note in report["passed_over"]] == [3, 4]
    assert [run("check", "rules", *option)[0] for option in ([], ["--accept-prose"])] == [3, 0]
    for option, expected in (([], 2), (["--accept-prose"], 0)):
        assert not (rules.parent / "out").exists()
        status, printed = run(*SIGN, 1, *option)
        assert status == expected and f"line 3: {prose}" in printed and "line 4: So is wire." in printed
    assert run("check", "out/bundle.json", "--did", DID_JSON)[0] == 0


@pytest.mark.parametrize("tools", ["{}", "a: deny", "a: allow\n'*': deny", "ab*: ask\na*: deny"])
def test_sign_takes_every_tool_away_only_when_told_to(run, rules, publish, tools):
    publish(SUPPORT_AGENT)
    assert run(*SIGN, 1)[0] == 0
    before = (rules.parent / "out/bundle.json").read_bytes()
    publish(support.rules(tools))
    status, printed = run(*SIGN, 2)
    assert status == 2 and "--allow-empty" in printed and (rules.parent / "out/bundle.json").read_bytes() == before
    status, printed = run(*SIGN, 2, "--allow-empty")
    assert status == 0 and "policy.yaml grants nothing." in printed
    assert run(*SIGN, 3)[0] == 0


def test_a_folder_with_both_files_needs_a_choice(run, rules):
    (rules / "policy.yaml").write_text(SUPPORT_AGENT)
    status, printed = run(*SIGN, 1)
    assert status == 2 and "has both" in printed
    assert "which holds policy.yaml\n" in run("sign", "rules/policy.yaml", *SIGN[2:], 1)[1]


@pytest.mark.parametrize("state", [None, "elsewhere.sqlite"])
def test_forget_lets_the_gate_accept_an_older_version(run, tmp_path, state):
    def allows(version):
        source = FileSource(write_bundle(tmp_path / "bundle.json", "- lookup", version=version))
        return Gate(environment="test", bundle_source=source, did_json=DID_JSON, state=state).decide("lookup", {})

    def forget(environment):
        return run("forget", "--environment", environment, "--did", DID_JSON, *(["--state", state] if state else []))

    assert allows(2) and not allows(1)
    assert "Nothing was forgotten" in forget("other")[1] and not allows(1)
    status, printed = forget("test")
    assert status == 0 and "Forgot version 2" in printed and allows(1)


def test_the_schema_is_printed(run):
    status, printed = run("schema")
    assert status == 0 and json.loads(printed)["properties"]["schema"] == {"const": "csoai-min.policy/1"}


def test_text_from_the_file_cannot_drive_the_terminal(run, rules):
    (rules / "SKILL.md").write_text('---\npermitted_tools: [a]\ninvocation_conditions: ["\\e[2Jgone"]\n---\n')
    printed = run("check", "rules")[1]
    assert "\\x1b[2Jgone" in printed and "\x1b" not in printed


def test_an_unusable_file_fails_the_check_and_is_not_signed(run, rules):
    (rules / "SKILL.md").write_text("---\npermitted_tools: [a\n---\n")
    for words, expected in ((["check", "rules"], 3), ([*SIGN, 1], 2)):
        status, printed = run(*words)
        assert status == expected and "line 2: this is not valid YAML" in printed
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
        (["sign", KEY_FILE, *SIGN[2:], 1], "not a folder, a .yaml or a .md file"),
        (["forget", "--environment", "test", "--did", DID_JSON, "--state", "a.SKILL.md"], "a.SKILL.md"),
        (["forget", "--environment", "test", "--did", DID_JSON, "--state", "typo"], "no state at typo"),
    ],
)
def test_wrong_use_exits_2_with_the_cause(run, rules, words, reason):
    (rules.parent / "a.SKILL.md").write_bytes(SKILL.encode("utf-16"))
    status, printed = run(*words)
    assert status == 2 and reason in printed


@pytest.mark.parametrize("page", ["governance", "policy", "skill"])
def test_the_docs_examples_run(tmp_path, page):
    run_page(f"docs/{page}.md", tmp_path)
