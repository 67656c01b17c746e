"""`governance draft`."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csoai_extras.gate import Call, Gate, Run
from csoai_extras.governance import Policy
from csoai_extras.sealing import BatchSealer
from tests.fuzz import fuzz_draft
from tests.governance.support import DID_JSON, KEY_FILE, SUPPORT_TOOLS, rules, signed_bundle, write_bundle

SIGN = "sign", "policy.yaml", "--key", KEY_FILE, "--environment", "test", "--version", 1, "--out", "out.json"


def effects(text):
    policy = Policy(text, file="policy.yaml")
    assert policy.problem is None
    return {entry.name: entry.effect for entry in policy.document.entries}


def marks(text):
    return [line.partition("# REVIEW: ")[2] for line in text.splitlines() if "# REVIEW:" in line]


@pytest.mark.parametrize(
    ("skill", "expected"),
    [
        ("- a\n- b\n  - small\n- c (managers)\n- dx\n## Forbidden\n- d*", "a:allow b:ask d*:deny dx:deny"),
        ("---\nallowed-tools: Read, Grep Bash(git status:*)\n---", "Read:allow Grep:allow Bash:ask"),
        ("---\ntools:\n- a\n- {name: b, when: x}\ndisallowed-tools: [a, 'c*']\n---", "a:deny b:ask c*:deny"),
        ("---\ntools: {a: false}\n---", "a:ask"),
        ("---\ntools: [a, b]\npermitted_tools: [a]\n---", "a:allow b:ask"),
        ("---\ntools: [a]\ninvocation_conditions: [small]\n---", "a:ask"),
        ("| For | Tool |\n|-|-|\n| x | `a` |\n\n## Prohibited\nTool | Why\n-|-\nb | x", "a:ask b:deny"),
        ("| Limit | Value |\n|-|-|\n| amount | 100 |", ""),
        ("## Read tools\n- `a`: finds\n- b — lists\n- Be brief\n## Notes\n- c", "a:ask b:ask"),
        ("- on\n- 404\n- `send email`", "on:allow 404:allow send email:allow"),
    ],
)
def test_a_skill_gives_its_tools_and_a_guess_asks_a_human(run, skill, expected):
    Path("SKILL.md").write_text(skill, encoding="utf-8")
    status, draft = run("draft", ".")
    assert status == 0 and " ".join(map(":".join, effects(draft).items())) == expected


def test_a_bundle_with_prose_becomes_a_draft_that_is_signed_only_once_the_marks_are_gone(run, tmp_path):
    write_bundle(tmp_path / "old.json", "- lookup\n- refund\n  - under 100 EUR\n- wire (rare)\n  - big\n\nNur montags.")
    assert run("draft", "old.json", "--did", DID_JSON, "--out", "policy.yaml")[0] == 0
    draft = Path("policy.yaml").read_text()
    assert marks(draft) == [
        "line 5: a condition: big",
        "line 7: Nur montags.",
        "line 3: write as a rule: under 100 EUR",
        "line 4: - wire (rare)",
    ]
    for option in ([], ["--accept-prose"]):
        status, printed = run(*SIGN, *option)
        assert status == 2 and "Nur montags." in printed and not Path("out.json").exists()
    assert "This is a draft" in run("check", "policy.yaml")[1]
    Path("policy.yaml").write_text("\n".join(line for line in draft.splitlines() if "REVIEW" not in line))
    assert run(*SIGN)[0] == 0


def test_a_real_file_gives_the_tools_of_its_tables_and_loses_no_line(run, public):
    path = public / "getvda" / "stay-agent.SKILL.md"
    text, draft = path.read_text(encoding="utf-8"), run("draft", path)[1]
    in_tables = [line.split("`")[1] for line in text.splitlines() if line.startswith("| `")]
    assert len(in_tables) == 13 and effects(draft) == dict.fromkeys(in_tables, "ask")
    prose = Policy(text).document.prose
    assert sorted(marks(draft)) == sorted(f"line {number}: {line}" for number, line in prose)


def test_tools_that_say_they_only_read_are_allowed_and_a_server_cannot_write_the_policy(run):
    sly = [{"name": "*"}, {"name": "a: allow\nb"}, {"name": "c: allow #", "description": "x\n  wipe: allow\u2028"}]
    Path("tools.json").write_text(json.dumps(SUPPORT_TOOLS[:2] + sly))
    status, draft = run("draft", "--tools", "tools.json")
    assert status == 0 and effects(draft) == {"lookup_order": "allow", "crm_get": "ask", "c: allow #": "ask"}
    assert "# Arguments: order (string)" in draft and sum("No entry" in line for line in marks(draft)) == 2


@pytest.fixture
def trail(tmp_path):
    policy = rules("refund: {require: args.amount < 100, record: [amount]}\nlookup: allow\nclose: ask", "mode: observe")
    bundles = [signed_bundle({"policy.yaml": text}, version=n) for n, text in enumerate([policy, rules("{}")], 1)]
    with BatchSealer(tmp_path / "trails/one", KEY_FILE, agent="support") as sealer:
        options = {"environment": "test", "did_json": DID_JSON, "sealer": sealer}
        gate, run = Gate(bundle_source=lambda _: bundles[0], **options), Run()
        for tool, args in [("lookup", {"id": "secret"}), ("refund", {"amount": 5}), ("refund", {"amount": 900})]:
            assert gate.check(Call(tool, args, run=run))
        assert gate.check(Call("search", {}))
        assert not Gate(bundle_source=lambda _: bundles[1], **options).check(Call("wipe", {}))
    return tmp_path / "trails"


def test_a_trail_gives_what_ran_and_what_was_seen_of_it(run, trail):
    status, draft = run("draft", trail, "--did", DID_JSON)
    assert status == 0 and effects(draft) == {"lookup": "allow", "refund": "allow", "search": "allow"}
    assert "args.amount ranged from 5 to 900" in draft and "{max: 2, per: run}" in draft and "# wipe: allow" in draft
    assert marks(draft) and "secret" not in draft


def test_a_trail_that_was_altered_gives_no_draft(run, trail):
    assert "--did" in run("draft", trail)[1]
    events = next(trail.rglob("events.jsonl"))
    events.write_bytes(events.read_bytes().replace(b"search", b"danger"))
    status, printed = run("draft", trail, "--did", DID_JSON)
    assert status == 2 and "fails its audit" in printed and "danger" not in printed


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([], "give either"),
        (["SKILL.md", "--tools", "SKILL.md"], "give either"),
        (["SKILL.md", "--out", "policy.yaml"], "never replaces"),
        (["policy.yaml"], "nothing to turn into"),
        (["SKILL.md"], "line 1: the frontmatter is never closed"),
    ],
)
def test_wrong_use_exits_2_and_loses_nothing(run, words, reason):
    Path("SKILL.md").write_text("---\n")
    Path("policy.yaml").write_text("mine")
    status, printed = run("draft", *words)
    assert status == 2 and reason in printed and Path("policy.yaml").read_text() == "mine"


@given(st.text())
def test_any_text_as_a_name_or_a_description_gives_a_usable_draft(text):
    fuzz_draft.check(text.encode(errors="replace"))
