"""A call reaches the server only as the policy allows, and the trail says what happened."""

import asyncio
import itertools
import json

from csoai_extras.mcp import schemas

from .client import HANDSHAKE, STATELESS, text_of
from .support import GRANT_ALL, eventually

POLICY = """\
schema: csoai-min.policy/1
tools:
  "*": allow
  delete: deny
  refund:
    require: args.amount <= 100
    budgets: [{max: 2, per: run}]
    record: [amount]
  echo:
    require: '!("fetch" in run.tools)'
"""


def test_only_allowed_calls_reach_the_server_and_each_is_recorded(start, transport, era):
    proxy = start(POLICY, transport)
    client = proxy.connect(era)
    assert text_of(client.call("refund", {"amount": 5})) == '{"amount": 5}'  # Before any tools/list.
    refused = {
        "args.amount <= 100": ("refund", {"amount": 101}),
        "not of type 'number'": ("refund", {"amount": "5"}),
        "'amount' is a required property": ("refund", {}),
        "case": ("refund", {"amount": 5, "Amount": 5000}),
        '"delete"': ("delete", {"path": "/"}),
        "lists no tool": ("Delete", {"path": "/"}),
    }
    for why, call in refused.items():
        result = client.call(*call)
        assert result["isError"] and why in text_of(result)
        assert result.get("resultType") == ("complete" if era == STATELESS else None)
    assert not client.call("refund", {"amount": 6}).get("isError")
    assert "budget" in text_of(client.call("refund", {"amount": 7}))
    assert not client.call("echo").get("isError")
    client.call("fetch")
    assert "run.tools" in text_of(client.call("echo"))

    assert proxy.ran() == [("refund", {"amount": 5}), ("refund", {"amount": 6}), ("echo", {}), ("fetch", {})]
    records = proxy.records()
    assert [record.allowed for record in records] == [True, *[False] * 6, True, False, True, True, False]
    assert all(record.ending.status == "returned" for record in records if record.allowed)
    assert records[0].arguments == {"amount": 5} and len({record.run_id for record in records}) == 1


def test_every_ending_is_recorded(start, transport, era):
    proxy = start(GRANT_ALL, transport)
    client = proxy.connect(era)
    assert client.call("fail")["isError"]
    assert client.request("tools/call", name="error")["error"] == {"code": -32000, "message": "it broke"}
    assert client.call("confirm")["resultType"] == "input_required"
    cancelled = client.start("tools/call", name="wait", arguments={"key": "a"})
    client.take_method("notifications/message")
    client.cancel(cancelled)
    if (transport, era) != ("http", STATELESS):
        assert eventually(lambda: proxy.received("notifications/cancelled"))[0]["params"] == {"requestId": cancelled}
    client.start("tools/call", name="wait", arguments={"key": "b"})  # Still running when the proxy is stopped.
    client.take_method("notifications/message")
    assert [(tool, status) for tool, _, status in proxy.story()] == [
        *(("fail", "raised"), ("error", "raised"), ("confirm", "paused")),
        *(("wait", "cancelled"), ("wait", "cancelled")),
    ]


def test_progress_logging_and_sampling_pass_and_slow_calls_hold_up_no_other(start, transport):
    client = start(GRANT_ALL, transport).connect()
    slow = [client.start("tools/call", name="wait", arguments={"key": "k", "n": n}) for n in range(64)]
    for _ in slow:
        client.take_method("notifications/message")

    chatter = client.start("tools/call", name="chatter", _meta={"progressToken": "p"})
    arrivals = [client.take(lambda message: True) for _ in range(5)]
    assert [message["params"]["progress"] for message in arrivals[:3]] == [0, 1, 2]
    assert arrivals[3]["params"]["data"] == "done" and arrivals[4]["id"] == chatter

    # The two sides number their requests apart, so the server may use the id of a call that is under way.
    sampling = client.start("tools/call", name="sample", arguments={"id": slow[0]})
    client.respond(client.take_method("sampling/createMessage")["id"], {"model": "m"})
    assert text_of(client.reply_to(sampling)["result"]) == '{"model": "m"}'

    client.request("ping", release="k")
    assert [json.loads(text_of(client.reply_to(each)["result"]))["n"] for each in slow] == list(range(64))


def test_a_call_is_validated_against_the_schema_that_the_server_has_now(start, transport):
    client = start(GRANT_ALL, transport).connect()

    def retype(name, kind, tell=False):
        client.call("retype", {"tools": {name: {"properties": {"text": {"type": kind}}}}, "tell": tell})

    assert client.call("echo", {"text": 1})["isError"]
    retype("echo", "integer", tell=True)
    assert client.take_method("notifications/tools/list_changed")
    assert client.call("echo", {"text": "a"})["isError"] and not client.call("echo", {"text": 1}).get("isError")
    retype("echo", "boolean")  # The server does not say so, but the client lists the tools.
    client.tools()
    assert client.call("echo", {"text": 1})["isError"]
    retype("new", "string")  # Nobody says or lists anything.
    assert not client.call("new", {"text": "a"}).get("isError")


def test_a_revocation_takes_effect_on_an_open_connection(start, transport):
    proxy = start(GRANT_ALL, transport, options=["--refresh-seconds", "0"])
    client = proxy.connect()
    assert not client.call("delete").get("isError")
    proxy.publish(POLICY)
    assert client.call("delete")["isError"]
    (proxy.folder / "bundle.json").write_text("{}")
    assert "unavailable" in text_of(client.call("fetch"))
    assert [outcome for _, outcome, _ in proxy.story()] == ["granted", "denied", "unavailable"]


def test_an_observing_policy_lets_everything_run_and_records_what_it_would_refuse(start):
    proxy = start("schema: csoai-min.policy/1\nmode: observe\ntools: {echo: allow}\n")
    client = proxy.connect()
    assert "delete" in client.tools() and not client.call("delete").get("isError")
    assert proxy.story() == [("delete", "observed", "returned")]


def test_tasks_are_offered_to_neither_side_and_cannot_hide_a_result(start, era):
    proxy = start(GRANT_ALL)
    tasks = {"tasks": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}
    client = proxy.connect(era)
    assert "tasks" not in client.server["capabilities"]
    assert client.server["capabilities"]["extensions"] == {"io.modelcontextprotocol/ui": {}}
    client.capabilities = tasks
    client.open().call("echo", task={"ttl": 1000})
    assert client.request("tasks/list")["error"]["code"] == -32601
    assert "task" not in json.dumps(proxy.received())


def test_a_named_run_keeps_its_budgets_and_history_across_restarts(start, tmp_path):
    options = ["--run", "ticket-7", "--state", str(tmp_path / "shared.sqlite")]
    first = start(POLICY, options=options).connect(HANDSHAKE)
    assert not any(first.call(*call).get("isError") for call in [*[("refund", {"amount": 1})] * 2, ("fetch",)])
    second = start(POLICY, options=options).connect(HANDSHAKE)
    assert second.call("refund", {"amount": 1})["isError"] and second.call("echo")["isError"]


def test_schemas_are_listed_once_for_many_calls_and_again_when_they_are_old(monkeypatch):
    listings, clock = [], itertools.count()
    monkeypatch.setattr(schemas, "monotonic", lambda: next(clock) / 1000)

    async def ask(method, params):
        listings.append(method)
        await asyncio.sleep(0)
        twins = [{"name": "twin", "inputSchema": {"maxProperties": size}} for size in (1, 2)]
        return {"result": {"tools": [{"name": "a", "inputSchema": {"title": len(listings)}}, *twins, "junk"]}}

    async def find(*names):
        return await asyncio.gather(*(known.find(name, ask, {}) for name in names))

    async def check():
        assert await find(*"aaaa") == [{"title": 1}] * 4
        assert await find("twin") == [{"allOf": [{"maxProperties": 1}, {"maxProperties": 2}]}]
        monkeypatch.setattr(schemas, "monotonic", lambda: 11 + next(clock) / 1000)
        assert await find("a") == [{"title": 2}]

    known = schemas.Schemas()
    asyncio.run(check())
