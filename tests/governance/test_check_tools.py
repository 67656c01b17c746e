"""`governance check`, given the tools."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.governance.support import SUPPORT_AGENT, SUPPORT_TOOLS, rules
from tests.support.evidence import ROOT

TOOLS = {
    "pay_card": {
        "properties": {"amount": {}, "force": {}, "to": {"anyOf": [{"$ref": "#/$defs/Payee"}, {"type": "null"}]}},
        "required": ["amount", "to"],
        "$defs": {"Payee": {"properties": {"email": {}}}},
    },
    "pay_cash": {"properties": {"amount": {}}, "required": ["amount"]},
    "fetch": {"properties": {"headers": {"type": "object"}}, "required": ["headers"]},
    "anything": {"properties": {}, "additionalProperties": True},
}


def check(run, tools):
    Path("policy.yaml").write_text(rules(tools))
    Path("tools.json").write_text(json.dumps(TOOLS))
    status, printed = run("check", "policy.yaml", "--tools", "tools.json", "--json")
    return status, json.loads(printed)


@pytest.mark.parametrize(
    ("tools", "line", "fault"),
    [
        ("pay_crad: allow", 4, "no tool matches `pay_crad`. Did you mean `pay_card`?"),
        ("'*': allow\npya_*: deny", 5, "no tool matches `pya_*`"),
        ("pay_card:\n  require: args.amuont < 1", 5, "pay_card has no argument `amuont`. Did you mean `amount`?"),
        ("pay_card:\n  ask_if: args['sum'] < 1", 5, "no argument `sum`"),
        ("pay_card:\n  require: '!has(args.froce)'", 5, "no argument `froce`"),
        ("pay_card:\n  require: '!(\"froce\" in args)'", 5, "no argument `froce`"),
        ("pay_card:\n  require: args.to.emial.endsWith('a')", 5, "no argument `to.emial`"),
        ("pay_card:\n  budgets: {sum: args.total, max: 1, per: run}", 5, "no argument `total`"),
        ("pay_card: {record: [amount, order]}", 4, "no argument `order`"),
        ("pay_*:\n  require: args.to != null", 5, "pay_cash has no argument `to`"),
        ("pay_card:\n  require: '!(\"fetch_url\" in run.tools)'", 5, "no tool `fetch_url`. Did you mean `fetch`?"),
    ],
)
def test_a_name_that_does_not_exist_is_a_fault(run, tools, line, fault):
    status, report = check(run, tools)
    [found] = report["faults"]
    assert status == 1 and found["line"] == line and fault in found["why"]


@pytest.mark.parametrize(
    "tools",
    [
        "pay_card:\n  require: args.to.email.endsWith('args.txt') && args.size() > 1 // args.old",
        "pay_*:\n  require: '!has(args.force) || !args.force'\n  record: [to]",
        "pay_*:\n  require: args.to != null\npay_cash: deny",
        "fetch:\n  require: args.headers.accept == 'a'",
        "anything:\n  require: args.a == 1 && 'fetch' in run.tools",
    ],
)
def test_a_sound_rule_is_left_alone(run, tools):
    status, report = check(run, tools)
    assert (status, report["faults"], report["notes"]) == (0, [], [])


def test_an_optional_argument_and_the_tools_left_out_are_only_noted(run):
    status, report = check(run, "pay_card:\n  require: args.force == false")
    assert status == 0 and "`force` is optional" in report["notes"][0]["why"]
    assert report["not_granted"] == ["anything", "fetch", "pay_cash"]


@pytest.mark.parametrize(
    "listing",
    [
        SUPPORT_TOOLS,
        {"tools": SUPPORT_TOOLS},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": SUPPORT_TOOLS}},
        [{"name": tool["name"], "input_schema": tool["inputSchema"]} for tool in SUPPORT_TOOLS],
        [{"type": "function", "function": {"name": t["name"], "parameters": t["inputSchema"]}} for t in SUPPORT_TOOLS],
    ],
)
def test_tools_are_read_in_each_common_shape(run, listing):
    Path("tools.json").write_text(json.dumps(listing), encoding="utf-8-sig")
    for text, expected in ((SUPPORT_AGENT, 0), (SUPPORT_AGENT.replace("args.to", "args.cc"), 1)):
        Path("policy.yaml").write_text(text)
        assert run("check", ".", "--tools", "tools.json")[0] == expected


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("{", "not well-formed"),
        ("7", "expected a reply"),
        ("[7]", "no name"),
        ('{"tools":[],"nextCursor":"a"}', "page"),
    ],
)
def test_a_file_that_lists_no_tools_is_refused(run, text, reason):
    Path("policy.yaml").write_text(SUPPORT_AGENT)
    Path("tools.json").write_text(text)
    status, printed = run("check", ".", "--tools", "tools.json")
    assert status == 2 and reason in printed


def test_a_live_server_gives_a_draft_that_passes_its_own_check(run):
    server = "--server", shlex.join([sys.executable, str(ROOT / "tests/mcp/server.py")])
    assert run("draft", *server, "--out", "policy.yaml")[0] == 0
    assert "# resources:" in Path("policy.yaml").read_text() and "# prompts:" in Path("policy.yaml").read_text()
    status, printed = run("check", ".", *server, "--json")
    report = json.loads(printed)
    assert status == 0 and report["grants"] and report["faults"] == report["not_granted"] == []
    assert {grant["kind"] for grant in report["grants"]} == {"tool"}


@pytest.mark.parametrize("server", ["", "'unclosed", "no-such-program-here"])
def test_a_server_that_cannot_start_is_a_clear_error(run, server):
    status, printed = run("draft", "--server", server)
    assert status == 2 and "cannot use --server" in printed


def test_a_server_at_a_url_is_sent_the_header(run):
    words = [sys.executable, ROOT / "tests/mcp/server.py", "--http", "--token", "secret"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            draft = "draft", "--server", server.stdout.readline().strip()
            assert run(*draft)[0] == run(*draft, "--header", "no colon")[0] == 2
            status, printed = run(*draft, "--header", "Authorization: Bearer secret")
            assert status == 0 and ": ask" in printed
        finally:
            server.kill()
