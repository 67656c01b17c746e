"""The real `nat run`, `nat serve` and `nat eval` on a governed workflow."""

import json
import socket
import subprocess
import time

import httpx
import pytest
from websockets.sync.client import connect

from csoai_extras.cli import main
from tests.nat.support import NAT, nat_environment, nat_eval, run_nat
from tests.nat.workflows import governance, records, story, tools, write_workflow
from tests.support.docs import run_page

POLICY = {"lookup_order": "allow", "shop__refund": {"require": "args.amount < 5000", "ask_if": "args.amount >= 100"}}
SECTIONS = {
    "functions": tools("lookup_order", "delete_customer"),
    "function_groups": {"shop": {"_type": "tools", "tools": ["refund", "delete_customer"]}},
}


def refund(amount):
    return ["shop__refund", {"order": "A-17", "amount": amount}]


def test_nat_run_is_refused_functions_and_nat_eval_judges_its_trail(tmp_path):
    config = write_workflow(tmp_path, governance(tmp_path, POLICY), **SECTIONS)
    calls = [["lookup_order", "A-17"], ["delete_customer", "c"], ["shop__delete_customer", "c"]]
    calls += [refund(900), refund(800), refund(700)]
    run = run_nat(tmp_path, "run", "--config_file", config, "--input", json.dumps(calls), typed="yes\nno\n")
    assert run.returncode == 0, run.log
    assert "governs these functions: delete_customer, lookup_order, shop__delete_customer, shop__refund" in run.log
    assert "refunded 900" in run.log
    assert not any(word in run.log for word in ("deleted", "refunded 800", "refunded 700", "Traceback"))
    assert [(tool, outcome) for tool, outcome, _ in story(tmp_path) if outcome != "asked"] == [
        ("lookup_order", "granted"),
        ("delete_customer", "denied"),
        ("shop__delete_customer", "denied"),
        ("shop__refund", "approved"),
        ("shop__refund", "rejected"),
        ("shop__refund", "denied"),  # The input had ended.
    ]

    assert main(["dataset", str(tmp_path / "trail"), "--by-folder", "--out", str(tmp_path / "trail.json")]) == 0
    judged = nat_eval(tmp_path, tmp_path / "trail.json", roots=[tmp_path / "trail"], release_check=True)
    assert judged.output["state_counts"] == {"CONSISTENT": 1, "UNMEASURED": 2, "DIVERGENT": 4, "PARTIAL": 4}
    assert judged.returncode == 1 and "tool:shop__delete_customer" in judged.log


def test_nat_eval_governs_each_item_as_a_run_with_nobody_to_ask(tmp_path):
    policy = POLICY | {"lookup_order": {"budgets": [{"max": 1, "per": "run"}]}}
    question = json.dumps([["lookup_order", "A"], ["lookup_order", "B"], refund(900)])
    (tmp_path / "items.json").write_text(json.dumps([{"id": n, "question": question} for n in range(3)]))
    general = {"output_dir": tmp_path / "out", "dataset": {"_type": "json", "file_path": "items.json"}}
    config = write_workflow(tmp_path, governance(tmp_path, policy), eval={"general": general}, **SECTIONS)
    run = run_nat(tmp_path, "eval", "--config_file", config)
    assert run.returncode == 0, run.log
    assert sorted(str(record.cause) for record in records(tmp_path)) == sorted(["None", "budget", "no_approver"] * 3)


@pytest.mark.parametrize(
    ("options", "sections", "message"),
    [
        ({"trial": "a"}, SECTIONS, "there is no option 'trial'"),
        ({"key": "absent.json"}, SECTIONS, "absent.json"),
        ({}, {}, "it would govern nothing"),
    ],
)
def test_nat_run_says_why_it_does_not_start(tmp_path, options, sections, message):
    config = write_workflow(tmp_path, governance(tmp_path, POLICY, **options), **sections)
    run = run_nat(tmp_path, "run", "--config_file", config, "--input", "[]")
    assert run.returncode != 0 and "Traceback" not in run.log, run.log
    assert message in run.log.partition("Error: csoai_governance: ")[2]


def test_nat_serve_asks_its_client_and_signs_the_trail_when_it_stops(tmp_path):
    config = write_workflow(tmp_path, governance(tmp_path, POLICY), **SECTIONS)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [NAT, "serve", "--config_file", config, "--host", "127.0.0.1", "--port", str(port)]
    with (
        open(tmp_path / "log", "w") as log,
        subprocess.Popen(words, cwd=tmp_path, env=nat_environment(), stdout=log, stderr=log) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as client,
    ):
        try:
            while not is_up(client):
                assert server.poll() is None, (tmp_path / "log").read_text()
                time.sleep(0.1)
            reply = client.post("/generate", json={"calls": json.dumps([refund(5), refund(9000)])})
            assert "refunded 5" in reply.text and "did not run" in reply.text
            with connect(f"ws://127.0.0.1:{port}/websocket", proxy=None) as websocket:
                result = converse(websocket, [[refund(900), refund(800)]], approve="800")
            assert "refunded 800" in result and "refunded 900" not in result
        finally:
            server.terminate()
    outcomes = [outcome for _, outcome, _ in story(tmp_path)]
    assert sorted(outcomes) == ["approved", "asked", "asked", "denied", "granted", "rejected"]


def is_up(client):
    try:
        return client.get("/health").is_success
    except httpx.TransportError:
        return False


def converse(websocket, calls, approve):
    """Send the calls, say yes to the prompt that holds `approve`, and give the workflow's result."""

    def send(kind, text, **more):
        content = {"messages": [{"role": "user", "content": [{"type": "text", "text": text}]}]}
        websocket.send(json.dumps({"type": kind, "id": "1", "conversation_id": "1", "content": content, **more}))

    send("user_message", json.dumps(calls), schema_type="generate")
    while True:
        message = json.loads(websocket.recv(timeout=120))
        if message["type"] == "system_interaction_message":
            send("user_interaction_message", "yes" if approve in message["content"]["text"] else "no")
        elif message["type"] in ("system_response_message", "error_message"):
            return json.dumps(message["content"])


def test_the_docs_page(tmp_path):
    run_page("docs/nat-governance.md", tmp_path)
