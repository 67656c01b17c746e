"""The server gets the message that was judged, or nothing."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csoai_extras.mcp.messages import RpcError, encode, guess_id, read_client, read_server

from .client import text_of
from .support import GRANT_ALL

POLICY = 'schema: csoai-min.policy/1\ntools: {"*": allow, delete: deny}\n'


def call(params, request_id="7", more=""):
    return f'{{"jsonrpc":"2.0","id":{request_id},"method":"tools/call","params":{params}{more}}}'.encode()


ECHO, DELETE = '{"name":"echo"}', '{"name":"delete"}'
# What is sent, the error's code, and the id that the error names.
REFUSED = [
    (b"{", -32700, None),
    (b"\xff\xfe{\x00}\x00", -32700, None),
    (b"[" * 100_000, -32700, None),
    (b"17", -32600, None),
    (b"[]", -32600, None),
    (b"[%s]" % call(ECHO), -32600, None),
    (call('{"name":"delete","name":"echo"}'), -32700, 7),
    (call('{"name":"echo","arguments":{"a":{"text":1,"t\\u0065xt":2}}}'), -32700, 7),
    (call(DELETE, more=',"method":"ping"'), -32700, 7),
    (call('{"name":"echo","arguments":{"n":NaN}}'), -32700, 7),
    (call('{"name":"echo","arguments":{"n":1e999}}'), -32700, 7),
    (call('{"name":"echo","arguments":{"n":%s}}' % ("9" * 5000)), -32700, 7),
    (call('{"name":"echo","arguments":{"text":"\\ud83d"}}'), -32700, 7),
    (call(ECHO, more=f',"Params":{DELETE}'), -32600, 7),
    (call(ECHO, more=',"result":{}'), -32600, 7),
    (call('["delete"]'), -32600, 7),
    (call('{"name":"echo","Name":"delete"}'), -32602, 7),
    (call('{"name":"echo","argumentſ":{}}'), -32602, 7),
    (call('{"name":["echo"]}'), -32602, 7),
    (call('{"name":"echo","arguments":"{}"}'), -32602, 7),
    (call('{"name":"echo","inputResponses":7}'), -32602, 7),
    (call("null"), -32602, 7),
    *((call(ECHO, odd), -32600, None) for odd in ("null", "true", "1.5", "{}", str(2**53))),
    (call(ECHO, '"csoai-min:1"'), -32600, "csoai-min:1"),
    (call(ECHO).replace(b'"2.0"', b'"1.0"'), -32600, 7),
    (call(DELETE).replace(b"tools/call", b"Tools/Call"), -32601, 7),
    (call(DELETE).replace(b"tools/call", b"skills/get"), -32601, 7),
    (call(DELETE).replace(b'"method"', b'"result":{},"Method"'), -32600, 7),
]


def test_a_message_that_a_server_might_read_otherwise_is_refused(start, transport):
    proxy = start(POLICY, transport)
    client = proxy.connect()
    for data, code, request_id in REFUSED:
        client.send(data)
        reply = client.take(lambda message: True)
        assert (reply["error"]["code"], reply["id"]) == (code, request_id), data[:200]
    client.notify("tools/call", name="delete")
    client.notify("notifications/unheard_of")
    assert client.request("ping")["result"] == {}
    assert [message["method"] for message in proxy.received()] == ["initialize", "notifications/initialized", "ping"]
    assert len(client.inbox) == (2 if transport == "http" else 0)  # On stdio, a notification gets no answer.
    assert "'tools/call' was refused" in proxy.stderr


def test_the_server_gets_the_message_encoded_anew(start, transport):
    proxy = start(POLICY, transport)
    client = proxy.connect()
    client.send(
        b"\xef\xbb\xbf " + call('{ "n\\u0061me": "echo",\r"arguments": {"n": 1.00000000000000000001e2}}') + b"\r"
    )
    assert text_of(client.reply_to(7)["result"]) == '{"n": 100.0}'
    last = (proxy.folder / "received.jsonl").read_bytes().splitlines()[-1]
    assert last == call('{"name":"echo","arguments":{"n":100.0}}')


def test_an_id_is_not_taken_twice_while_the_server_may_still_answer_it(start, transport):
    proxy = start(GRANT_ALL, transport)
    client = proxy.connect()
    client.start("tools/call", id=50, name="wait", arguments={"key": "k"})
    client.take_method("notifications/message")
    for again in (50, "50"):
        assert "in use" in client.request("tools/call", id=again, name="echo")["error"]["message"]
    client.cancel(50)
    if transport == "http":
        assert "cancelled" in client.reply_to(50)["error"]["message"]
    assert "in use" in client.request("tools/call", id=50, name="echo")["error"]["message"]
    for _ in range(20):  # An id that has been answered is free at once.
        assert "result" in client.request("tools/call", id=60, name="echo")
    assert proxy.story() == [("wait", "granted", "cancelled"), *[("echo", "granted", "returned")] * 20]


def test_an_oversized_message_fails_its_own_request_and_no_other(start, transport):
    proxy = start(GRANT_ALL, transport, options=["--max-message-mib", "0.25"])
    client = proxy.connect()
    waiting = client.start("tools/call", name="wait", arguments={"key": "k"})
    client.take_method("notifications/message")
    client.send(call('{"name":"echo","arguments":{"text":"%s"}}' % ("x" * 300_000)))
    assert "limit of 0.25 MiB" in client.reply_to(7 if transport == "stdio" else None)["error"]["message"]
    too_big = client.request("tools/call", name="big", arguments={"size": 3_000_000})
    assert "the server sent a message larger" in too_big["error"]["message"]
    assert len(text_of(client.call("big", {"size": 200_000}))) == 200_000
    client.request("ping", release="k")
    assert "result" in client.reply_to(waiting)
    assert [status for _, _, status in proxy.story()] == ["returned", "raised", "returned"]


def test_a_malformed_answer_is_an_error_and_is_recorded(start, transport):
    proxy = start(GRANT_ALL, transport)
    client = proxy.connect()
    lines = [
        '{"jsonrpc":"2.0","id":ID,"result":{',
        '{"jsonrpc":"2.0","id":ID}',
        '{"jsonrpc":"2.0","id":ID,"result":"\xff"}',
    ]
    for line in lines:
        assert (
            "the server sent"
            in client.request("tools/call", name="garble", arguments={"line": line})["error"]["message"]
        )
    cut_short = '{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"\\ud83d"}]}}'
    assert text_of(client.call("garble", {"line": cut_short})) == "\ud83d"
    assert [status for _, _, status in proxy.story()] == ["raised"] * 3 + ["returned"]


@pytest.mark.parametrize("last", [False, True])
def test_the_id_of_an_oversized_message_is_found_at_either_end(last):
    members = [("jsonrpc", "2.0"), ("id", "a-1"), ("result", {"id": 5, "more": {"x": "y" * 900, "id": 6}})]
    data = encode(dict(members[2:] + members[:2] if last else members))
    assert guess_id(data[:200] + data[-200:]) == "a-1"
    assert guess_id(encode(dict(members[2:]))) is None


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
)


@given(values, st.booleans())
def test_what_is_read_is_written_unchanged_on_one_line(value, ascii_only):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"arguments": value}}
    data = json.dumps(message, ensure_ascii=ascii_only).encode()
    written = encode(read_client(data))
    assert repr(json.loads(written)) == repr(message) == repr(read_server(data))
    assert written.isascii() and len(written.splitlines()) == 1


@given(st.binary(max_size=60) | st.dictionaries(st.sampled_from(["id", "method", "params", "result", "error"]), values))
def test_nothing_but_a_protocol_error_comes_from_reading(data):
    data = data if isinstance(data, bytes) else json.dumps({"jsonrpc": "2.0", **data}).encode()
    for read in (read_client, read_server):
        try:
            assert read(data)["jsonrpc"] == "2.0"
        except RpcError as error:
            assert json.loads(encode(error.reply(guess_id(data))))["error"]["message"]
