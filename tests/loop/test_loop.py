"""A real agent's conduct becomes a trail, which the core, NAT, Llama Stack and the issuer all read alike."""

import json
import shutil

import pytest
from deepagents import create_deep_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from csoai_extras.deepagents import build
from csoai_extras.sealing import BatchSealer, Sealers, WitnessSealer, arguments_match, audit
from tests.deepagents.support import call, delegate, run, scripted
from tests.governance.support import ENVIRONMENT, signed_bundle
from tests.llamastack.support import Server
from tests.nat.support import nat_eval
from tests.sealing import support
from tests.sealing.support import assert_issuer_accepts, events, everything_in, findings
from tests.sealing.witness_server import API_KEY, WitnessServer
from tests.support.evidence import DID_JSON, KEY, KEYS

BUNDLE = signed_bundle("- lookup\n- task\n- refund\n  - under 100 EUR\n", version="3")
MODES = pytest.mark.parametrize("mode", ["invoke", "ainvoke"])
CONDUCT = [
    ("lookup", "granted", "CONSISTENT"),
    ("refund", "asserted", "PARTIAL"),
    ("certified\u2028wipe", "denied", "DIVERGENT"),
    ("clock", "exempt", "UNMEASURED"),
    ("refund", "asked", "PARTIAL"),
    ("refund", "approved", "PARTIAL"),
    ("refund", "asked", "PARTIAL"),
    ("refund", "rejected", "DIVERGENT"),
    ("lookup", "unavailable", "UNCHECKABLE"),
]


def agent_for(model, sealer, on_run=lambda name: None, saver=None, source=lambda environment: BUNDLE):
    def named(name):
        @tool(name, description=name)
        def run_tool(amount: int = 0, note: str = "") -> str:
            on_run(name)
            return "ok"

        return run_tool

    gate = build(
        environment=ENVIRONMENT,
        bundle_source=source,
        did_json=DID_JSON,
        sealer=sealer,
        conditions_asserter=lambda name, args: args["amount"] < 100,
        ungoverned_tools={"clock"},
        escalate=True,
    )
    tools = [named(name) for name in ("lookup", "refund", "clock")]
    return create_deep_agent(model=model, tools=tools, middleware=[gate], checkpointer=saver or InMemorySaver())


def answer(kind):
    return Command(resume={"decisions": [{"type": kind, "approver": "night-shift"}]})


def rulings(trail):
    return [event for event in events(trail) if event["method"]["id"] == "csoai-min.gate"]


def conduct(trail):
    return [(event["observed"]["tool"], event["observed"]["outcome"], event["state"]) for event in rulings(trail)]


def endings(trail):
    return sorted((record.tool, record.ending.status) for record in audit(trail, KEYS).calls() if record.allowed)


@pytest.fixture(scope="module")
def trail(tmp_path_factory):
    """Every outcome of a SKILL.md, over several batches."""
    trail, ran = tmp_path_factory.mktemp("loop") / "trail", []
    model = scripted(
        call("lookup", note="compliant\u2028🙂"),
        call("refund", amount=5),
        call("certified\u2028wipe"),
        call("clock"),
        call("refund", amount=500),
        call("refund", amount=900),
    )
    with BatchSealer(trail, key=KEY, max_events=3, keep_arguments=True) as sealer:
        agent = agent_for(model, sealer, ran.append)
        for given in ("go", answer("approve"), answer("reject")):
            run(agent, given=given)
        run(agent_for(scripted(call("lookup")), sealer, ran.append, source=lambda environment: 1 / 0))
    assert ran == ["lookup", "refund", "clock", "refund"]
    return trail


@pytest.fixture
def with_a_tampered_copy(trail, tmp_path):
    shutil.copytree(trail, tmp_path / "trail")
    file = shutil.copytree(trail / "00000001", tmp_path / "tampered") / "events.jsonl"
    file.write_bytes(file.read_bytes().replace(b"CONSISTENT", b"DIVERGENT"))
    return ["trail", "tampered"], [event["state"] for event in events(trail)] + ["INVALID"]


def test_the_trail_holds_every_outcome(trail):
    assert conduct(trail) == CONDUCT
    granted, *_, approved, _, rejected, _ = rulings(trail)
    assert (granted["declared"]["version"], granted["declared"]["content_hash"]) == (
        "3",
        BUNDLE["manifest"]["contentHash"],
    )
    assert granted["negative_control"]["got"] == "refused"
    assert (approved["observed"]["approver"], approved["declared"]["conditions"]) == ("night-shift", ["under 100 EUR"])
    assert arguments_match(rejected, {"amount": 900}, KEY)
    assert findings(trail) == []


def test_the_issuer_verifies_and_validates_it(trail):
    assert_issuer_accepts(trail, DID_JSON)


def test_nat_eval_reads_it(tmp_path, with_a_tampered_copy):
    paths, states = with_a_tampered_copy
    made = support.run("csoai-min", "dataset", *[tmp_path / path for path in paths], "--out", tmp_path / "trail.json")
    assert made.returncode == 0, made.stderr
    found = nat_eval(tmp_path, tmp_path / "trail.json").states
    assert (found[: len(states) - 1], set(found[len(states) - 1 :])) == (states[:-1], {"INVALID"})


def test_a_llama_stack_server_reads_it(tmp_path, with_a_tampered_copy):
    paths, states = with_a_tampered_copy
    with Server(tmp_path, DID_JSON) as server:
        assert [row["state"] for row in server.rows(paths)] == states


@MODES
def test_each_parallel_and_delegated_call_is_on_disk_before_its_tool_runs(tmp_path, mode):
    journalled = []
    model = scripted([call("lookup", amount=n) for n in range(8)], delegate("sub"), sub=[call("clock")])
    with BatchSealer(tmp_path, key=KEY) as sealer:

        def on_run(name):
            journalled.append(name)
            ran = journalled.count(name)
            assert everything_in(tmp_path).count(f'"tool":"{name}"'.encode()) >= ran

        run(agent_for(model, sealer, on_run), mode)
    assert [tool for tool, _, _ in conduct(tmp_path)] == ["lookup"] * 8 + ["task", "clock"]
    assert len(journalled) == 9


@MODES
def test_a_graph_resumed_by_a_new_gate_and_sealer_records_each_start(tmp_path, mode):
    saver, ran = InMemorySaver(), []
    model = scripted([delegate("sub"), call("lookup")], sub=[call("clock"), call("refund", amount=500)])
    for given in ("go", answer("approve")):
        with BatchSealer(tmp_path, key=KEY) as sealer:
            run(agent_for(model, sealer, ran.append, saver), mode, given)
    assert sorted(ran) == ["clock", "lookup", "refund"]
    assert endings(tmp_path) == [
        *((name, "returned") for name in sorted(ran)),
        ("task", "paused"),
        ("task", "returned"),
    ]


def test_a_call_that_runs_again_after_it_failed_has_two_records(tmp_path):
    saver, model = InMemorySaver(), scripted(call("lookup"))
    with BatchSealer(tmp_path, key=KEY) as sealer, pytest.raises(ZeroDivisionError):
        run(agent_for(model, sealer, lambda name: 1 / 0, saver))
    with BatchSealer(tmp_path, key=KEY) as sealer:
        run(agent_for(model, sealer, saver=saver), given=None)
    assert endings(tmp_path) == [("lookup", "raised"), ("lookup", "returned")]


def test_an_agent_seals_to_a_trail_and_to_witness_at_once(tmp_path):
    with WitnessServer() as server:
        witness = WitnessSealer(server.url, api_key=API_KEY, outbox=tmp_path / "outbox", close_timeout=60)
        with Sealers(BatchSealer(tmp_path / "trail", key=KEY), witness) as both:
            run(agent_for(scripted(call("lookup", note="hunter-4711"), call("wipe")), both), "ainvoke")
    sealed = [event["observed"]["tool"] for event in events(tmp_path / "trail")]
    assert server.tools() == sealed == ["lookup", "lookup", "wipe"]  # The second is the result of the first.
    assert b"hunter" not in everything_in(tmp_path) + json.dumps(server.requests).encode()


def test_the_example_enforces_each_signed_limit_and_decides_each_call_again(tmp_path):
    done = support.run("python", "examples/governed_agent.py", tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert [line for line in done.stdout.splitlines() if " ran for " in line] == [
        "lookup_order ran for A-17",
        "refund ran for A-17: 40 EUR",
        "refund ran for A-18: 900 EUR",
        "refund ran for A-19: 15 EUR",
        "send_email ran for accounts@example.org",
    ]
    reads = [line.split()[2] for line in done.stdout.splitlines() if " read_file " in line]
    assert reads == ["granted", "denied"]
    assert "12 of 12 decisions decided again" in done.stdout
    assert_issuer_accepts(tmp_path / "trail", tmp_path / "agent-did.json")
