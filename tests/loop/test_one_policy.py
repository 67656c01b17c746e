"""One policy file gives the same decisions and records for the same calls under DeepAgents, MCP and NAT."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from csoai_extras.deepagents import build
from csoai_extras.governance import FileSource
from csoai_extras.sealing import BatchSealer, audit
from tests.deepagents.support import call, run, scripted
from tests.governance.support import ENVIRONMENT, write_bundle
from tests.mcp.client import APPROVE, DECLINE
from tests.mcp.support import Proxy
from tests.nat.workflows import run_calls
from tests.support.evidence import DID_JSON, KEY, KEY_FILE, KEYS

POLICY = """\
schema: csoai-min.policy/1
tools:
  fetch: allow
  wipe: deny
  mail:
    require:
      - args.to.endsWith("@example.org")
      - '!("fetch" in run.tools)'
    record: [to]
  refund:
    require: args.amount > 0 && args.amount <= 5000
    ask_if: args.amount > 100
    budgets:
      - {max: 3, per: run}
      - {sum: args.amount, max: 1000, per: day}
    record: [amount]
"""
# Each call, the human's answer if one is due, and the last ruling on it.
STORY = [
    ("mail", {"to": "a@example.org"}, None, "granted"),
    ("mail", {"to": "a@example.net"}, None, "denied"),
    ("fetch", {"url": "https://example.org"}, None, "granted"),
    ("mail", {"to": "a@example.org"}, None, "denied"),
    ("wipe", {"table": "orders"}, None, "denied"),
    ("unlisted", {"table": "orders"}, None, "denied"),
    ("refund", {"amount": 40}, None, "granted"),
    ("refund", {"amount": 9000}, None, "denied"),
    ("refund", {"amount": 500}, False, "rejected"),
    ("refund", {"amount": 900}, True, "approved"),
    ("refund", {"amount": 61}, None, "denied"),
    ("refund", {"amount": 20}, None, "granted"),
    ("refund", {"amount": 20}, None, "denied"),
]
ANSWERS = [answer for _, _, answer, _ in STORY if answer is not None]
APPROVER = "the manager"


def functions(ran):
    def mail(to: str) -> str:
        return str(ran.append(("mail", {"to": to})))

    def fetch(url: str) -> str:
        return str(ran.append(("fetch", {"url": url})))

    def wipe(table: str) -> str:
        return str(ran.append(("wipe", {"table": table})))

    def unlisted(table: str) -> str:
        return str(ran.append(("unlisted", {"table": table})))

    def refund(amount: int) -> str:
        return str(ran.append(("refund", {"amount": amount})))

    return [mail, fetch, wipe, unlisted, refund]


def as_tools(ran):
    return [tool(function, description=function.__name__) for function in functions(ran)]


def under_deepagents(folder):
    ran, source = [], FileSource(write_bundle(folder / "bundle.json", {"policy.yaml": POLICY}))
    with BatchSealer(folder / "trail", key=KEY) as sealer:
        options = {"bundle_source": source, "did_json": DID_JSON, "sealer": sealer, "state": folder / "state.sqlite"}
        model = scripted(*(call(name, **args) for name, args, _, _ in STORY))
        middleware = [build(environment=ENVIRONMENT, **options)]
        run(agent := create_agent(model, as_tools(ran), middleware=middleware, checkpointer=InMemorySaver()))
        for answer in ANSWERS:
            decision = {"type": "approve" if answer else "reject", "approver": APPROVER}
            run(agent, given=Command(resume={"decisions": [decision]}))
    return ran


def under_mcp(folder):
    schemas = {each.name: each.tool_call_schema.model_json_schema() for each in as_tools([])}
    (folder / "tools.json").write_text(json.dumps(schemas))
    with Proxy(folder, POLICY, server=["--tools", folder / "tools.json"]) as proxy:
        client = proxy.connect()
        for name, args, answer, _ in STORY:
            client.call(name, args, answer={True: APPROVE, False: DECLINE, None: None}[answer])
        return proxy.ran()


def under_nat(folder):
    ran, bundle = [], write_bundle(folder / "bundle.json", {"policy.yaml": POLICY})
    entry = {"environment": ENVIRONMENT, "bundle": bundle, "did_json": DID_JSON, "state": folder / "state.sqlite"}
    calls, replies = [(name, args) for name, args, _, _ in STORY], ["yes" if a else "no" for a in ANSWERS]
    run_calls(
        folder, calls, functions(ran), replies=replies, user=APPROVER, trail=folder / "trail", key=KEY_FILE, **entry
    )
    return ran


def comparable(record):
    """All but times, ids and digests. A client that declines need not say who did, or why."""
    named = record.outcome != "rejected"
    observed = record.tool, record.allowed, record.outcome, record.cause, record.arguments, record.run_tools
    ending = record.ending and record.ending.status
    return record.state, observed, named and (record.reason, record.approver), record.declared, ending


@pytest.fixture(scope="module")
def trails(tmp_path_factory):
    found = []
    for adapter in under_deepagents, under_mcp, under_nat:
        folder = tmp_path_factory.mktemp(adapter.__name__)
        found.append((adapter(folder), audit(folder / "trail", KEYS, policy_keys=KEYS)))
    return found


def test_each_adapter_runs_just_the_allowed_calls(trails):
    allowed = [(name, args) for name, args, _, outcome in STORY if outcome in ("granted", "approved")]
    assert [ran for ran, _ in trails] == [allowed] * 3


def test_the_records_are_the_same(trails):
    first, *others = ([comparable(record) for record in trail.calls()] for _, trail in trails)
    outcomes = [observed[2] for _, observed, *_ in first]
    assert [outcome for outcome in outcomes if outcome != "asked"] == [outcome for *_, outcome in STORY]
    assert outcomes.count("asked") == len(ANSWERS)
    assert others == [first, first]


def test_an_auditor_decides_every_call_again(trails):
    for _, trail in trails:
        assert (trail.findings, trail.decided_again) == ([], len(STORY) + len(ANSWERS) - 1)  # All but the rejection.
        assert len({record.run_id for record in trail.calls()}) == 1
