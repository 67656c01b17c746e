"""Who may reach the proxy over HTTP, what passes through it, and what a run is there."""

import asyncio
import itertools
import json
import os
import socket
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csoai_extras.mcp.remote import Event, Remote

from .client import APPROVE, HANDSHAKE, STATELESS, HttpClient, text_of
from .support import GRANT_ALL, eventually

ONCE = """\
schema: csoai-min.policy/1
tools:
  echo: {budgets: [{max: 1, per: run}]}
  refund: ask
"""


def ping(client, **headers):
    with client.http("POST", client.message("ping"), **headers) as reply:
        reply.read()
        return reply


def test_it_binds_loopback_and_checks_host_and_origin(start):
    proxy = start(GRANT_ALL, "http", options=["--allow-host", "Tools.test", "--allow-origin", "https://app.test/"])
    sockets = psutil.Process(proxy.process.pid).net_connections()
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]
    client = proxy.connect()
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test:80", "other.test@localhost", "[", ""):
        assert ping(client, Host=host).status in (400, 421), host
    for origin in (
        "https://other.test",
        "null",
        "http://localhost.other.test",
        "http://app.test",
        "https://tools.test",
    ):
        assert ping(client, Origin=origin).status == 403, origin
    assert [client.http(verb, Host="other.test").status for verb in ("GET", "DELETE")] == [421, 421]
    assert ping(client, Content_Type="text/plain").status == 415
    assert client.http("PUT", client.message("ping")).status == 405
    assert proxy.received("ping") == []

    assert all(ping(client, Host=host).status == 200 for host in ("localhost:1", "[::1]:1", "tools.test"))
    assert ping(client, Origin="http://localhost:3000").headers["Access-Control-Allow-Origin"] is None
    assert ping(client, Origin="https://app.test").headers["Access-Control-Allow-Origin"] == "https://app.test"
    asking = client.http("OPTIONS", Origin="https://app.test", Access_Control_Request_Headers="authorization")
    assert (asking.status, asking.headers["Access-Control-Allow-Headers"]) == (204, "authorization")


def test_authorisation_passes_through_and_is_never_kept(start, tmp_path, era):
    seen, token = tmp_path / "headers.jsonl", "s3cret" * 3000
    with socket.create_server(("127.0.0.1", 0)) as unused:  # Loopback must not go through the environment's proxy.
        env = {
            **os.environ,
            "HTTP_PROXY": f"http://127.0.0.1:{unused.getsockname()[1]}",
            "NO_PROXY": "",
            "no_proxy": "",
        }
        proxy = start(ONCE, "http", server=["--token", token, "--headers", seen], path="?key=s3cret", env=env)
        client = proxy.connect(era, headers={"Authorization": f"Bearer {token}", "X-Tenant": "a"})

    # A caller whom the server turns away spends no budget, and learns how to log in.
    message = client.message("tools/call", name="echo")
    with client.http("POST", message, Authorization="Bearer wrong-s3cret") as reply:
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, 'Bearer realm="test"')
        assert json.load(reply)["id"] == message["id"]
    client.send(message)
    assert not client.reply_to(message["id"])["result"].get("isError")

    with socket.create_connection((client.url.hostname, client.url.port)) as raw:
        raw.sendall(b"POST /mcp HTTP/1.1\r\nAuthorization : Bearer s3cret\x00\r\n\r\n")
        assert b" 400 " in raw.recv(1000)
    last = json.loads(seen.read_text().splitlines()[-1])
    assert (last["X-Tenant"], last["path"]) == ("a", "/mcp?key=s3cret")
    proxy.server.kill(), proxy.server.wait()
    assert "s3cret" not in json.dumps(client.request("ping"))
    assert proxy.story() == [("echo", "granted", "returned")]
    assert not any(b"s3cret" in path.read_bytes() for path in proxy.folder.rglob("*") if path.is_file())


def test_headers_that_disagree_with_the_body_are_refused(start):
    proxy = start(GRANT_ALL, "http")
    client = proxy.connect(STATELESS)
    message = client.message("tools/call", name="regional", arguments={"region": "zürich"})
    right = {"Mcp_Method": "tools/call", "Mcp_Name": "regional", "Mcp_Param_Region": "=?base64?esO8cmljaA==?="}
    wrong = {"Mcp_Method": "ping", "Mcp_Name": "delete", "Mcp_Param_Region": "us", "mcp_name": "regional"}
    for name, value in [*wrong.items(), ("Mcp_Name", "=?base64?!?="), ("MCP_Protocol_Version", HANDSHAKE)]:
        with client.http("POST", message, **{**right, name: value}) as reply:
            assert (reply.status, json.load(reply)["error"]["code"]) == (400, -32020), name
    assert proxy.ran() == []
    assert b"rich" in client.http("POST", message, **right).read()
    assert client.http("POST", client.message("no/such")).status == 404


@pytest.mark.parametrize("server", [[], ["--no-sessions", "--no-streams"]], ids=["with", "without"])
def test_a_session_is_a_run_whether_or_not_the_server_has_sessions(start, server):
    proxy = start(ONCE, "http", server=server)
    first, second = proxy.connect(), proxy.connect()
    assert not first.call("echo").get("isError")
    first.headers["Authorization"] = "Bearer a new token"
    assert first.open().call("echo")["isError"]  # Neither a new token nor a second `initialize` starts a run.
    assert not second.call("echo").get("isError")
    assert not second.call("refund", {"amount": 1}, APPROVE).get("isError")

    assert ping(first, Mcp_Session_Id="made-up").status == 404
    assert first.http("DELETE").status == 200
    assert [ping(client).status for client in (first, second)] == [404, 200]
    assert len({record.run_id for record in proxy.records()}) == 2


def test_requests_without_a_session_share_one_run(start):
    proxy = start(ONCE, "http", server=["--no-sessions"])
    assert not proxy.connect(STATELESS).call("echo").get("isError")
    others = [proxy.connect(STATELESS, headers={"Authorization": "Bearer other"}), HttpClient(proxy.url, HANDSHAKE)]
    assert all("budget" in text_of(client.call("echo")) for client in others)


def test_clients_without_a_session_may_use_the_same_ids(start):
    proxy = start(GRANT_ALL, "http")
    clients = [proxy.connect(STATELESS) for _ in range(2)]
    for number, client in enumerate(clients):
        client.start("tools/call", id=9, name="wait", arguments={"key": "k", "n": number})
        client.take_method("notifications/message")
    clients[0].request("ping", release="k")
    assert [json.loads(text_of(client.reply_to(9)["result"]))["n"] for client in clients] == [0, 1]


def test_in_a_session_a_call_outlasts_a_client_that_hangs_up(start):
    proxy = start(GRANT_ALL, "http")
    client = proxy.connect()
    call = client.start("tools/call", name="wait", arguments={"key": "k"})
    client.take_method("notifications/message")
    client.hang_up(call)
    client.request("ping")
    client.request("ping", release="k")
    eventually(lambda: "result" in client.request("ping", id=call))  # Its id is free once it has been answered.
    assert proxy.story() == [("wait", "granted", "returned")]


def test_a_session_that_the_server_has_lost_ends(start, tmp_path):
    seen = tmp_path / "headers.jsonl"
    proxy = start(GRANT_ALL, "http", server=["--headers", seen])
    client = proxy.connect()
    call = client.start("tools/call", name="wait")
    client.take_method("notifications/message")
    last = json.loads(seen.read_text().splitlines()[-1])
    assert last["Mcp-Session-Id"] != client.headers["Mcp-Session-Id"]
    HttpClient(f"http://{last['Host']}/mcp").http("DELETE", Mcp_Session_Id=last["Mcp-Session-Id"])
    assert ping(client).status == 404
    assert "session has ended" in client.reply_to(call)["error"]["message"]
    assert proxy.story() == [("wait", "granted", "raised")]


def test_a_failing_server_gives_a_clear_error_and_a_record(start, era):
    proxy = start(GRANT_ALL, "http")
    client = proxy.connect(era)
    assert "without an answer" in client.request("tools/call", name="hang_up")["error"]["message"]
    assert "the connection to http://127.0.0.1" in client.request("tools/call", name="die")["error"]["message"]
    assert ping(client).status == 502
    assert proxy.story() == [("hang_up", "granted", "raised"), ("die", "granted", "raised")]


def test_a_redirect_is_neither_followed_nor_shown_to_the_client(start):
    proxy = start(GRANT_ALL, "http", path="/moved")
    with HttpClient(proxy.url).http("POST", {"jsonrpc": "2.0", "id": 1, "method": "ping"}) as reply:
        assert (reply.status, reply.headers["Location"]) == (502, None) and b"redirects" in reply.read()
    assert proxy.received() == []


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.lists(st.integers(0, 100), max_size=8))
def test_events_are_read_however_their_lines_end_and_arrive(ending, cuts):
    stream = b"\xef\xbb\xbfid: 1\ndata:\n\n: ping\n\nevent: message\ndata: {\ndata:  }\n\ndata: unfinished\n"
    stream = stream.replace(b"\n", ending)
    edges = sorted({0, *(min(cut, len(stream)) for cut in cuts), len(stream)})

    async def chunks():
        for start, end in itertools.pairwise(edges):
            yield stream[start:end]

    async def read():
        remote = Remote(SimpleNamespace(url="http://127.0.0.1/", proxy=None), 1000)
        try:
            return [event async for event in remote.events(SimpleNamespace(content=SimpleNamespace(iter_any=chunks)))]
        finally:
            await remote.close()

    assert asyncio.run(read()) == [Event(b"", (b"id: 1",)), Event(b"{\n }", (b"event: message",))]
