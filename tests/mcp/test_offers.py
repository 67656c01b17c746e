"""Lists, resources and prompts show only what the policy could allow, and the client hears when that changes."""

import json

import pytest

from .client import HANDSHAKE, STATELESS
from .support import GRANT_ALL, eventually

POLICY = """\
schema: csoai-min.policy/1
tools:
  echo: ask
  refund: {require: args.amount < 10}
  touch: allow
  not_on_this_server: allow
resources:
  file:///docs/*: allow
  file:///docs/secret*: deny
prompts:
  greet: {require: 'args.name != "root"'}
"""
TOOLS_ONLY = 'schema: csoai-min.policy/1\ntools: {"*": allow}\n'
ARGUMENT = {"name": "name", "value": ""}
QUICK = ["--refresh-seconds", "0"]


def names(client, method, member, naming):
    return [item[naming] for item in client.request(method)["result"][member]]


def is_refused(reply):
    return reply["error"]["code"] == -31403 and "Governance refused" in reply["error"]["message"]


def test_lists_reads_and_completions_follow_the_policy(start, transport, era):
    proxy = start(POLICY, transport)
    client = proxy.connect(era)
    assert client.tools() == ["echo", "refund", "touch"]  # From five pages, three of which are left empty.
    assert names(client, "resources/list", "resources", "uri") == ["file:///docs/a.md"]
    assert names(client, "resources/templates/list", "resourceTemplates", "uriTemplate") == ["file:///docs/{name}"]
    assert names(client, "prompts/list", "prompts", "name") == ["greet"]
    if era == STATELESS:
        page = client.request("tools/list")["result"]
        assert (page["ttlMs"], page["cacheScope"]) == (0, "private")

    assert "result" in client.request("resources/read", uri="file:///docs/a.md")
    for uri in ("docs/secret.md", "docs/%73ecret.md", "etc/passwd", "docs/../etc/passwd", "docs/%2e%2e/etc/passwd"):
        assert is_refused(client.request("resources/read", uri=f"file:///{uri}"))
    assert "result" in client.request("prompts/get", name="greet", arguments={"name": "you"})
    assert is_refused(client.request("prompts/get", name="greet", arguments={"name": "root"}))
    assert client.request("prompts/get", name="greet", arguments={"name": ["root"]})["error"]["code"] == -32602
    assert is_refused(client.request("prompts/get", name="jailbreak"))

    def complete(**reference):
        return client.request("completion/complete", ref=reference, argument=ARGUMENT)

    assert complete(type="ref/resource", uri="file:///docs/{name}")["result"]["completion"] == {"values": ["a.md"]}
    assert "result" in complete(type="ref/prompt", name="greet")
    assert is_refused(complete(type="ref/resource", uri="file:///etc/{name}"))
    assert is_refused(complete(type="ref/prompt", name="jailbreak"))
    assert "error" in complete(type="ref/prompt", name="greet", uri="file:///etc/{name}")

    reached = json.dumps(proxy.received())
    assert not any(word in reached for word in ("secret", "etc", "root", "jailbreak"))
    assert [(record.kind, record.tool, record.ending.status) for record in proxy.records() if record.allowed] == [
        ("resource", "file:///docs/a.md", "returned"),
        ("prompt", "greet", "returned"),
    ]


def test_granting_every_tool_grants_no_resource_and_no_prompt(start):
    proxy = start(TOOLS_ONLY)
    client = proxy.connect()
    assert names(client, "resources/list", "resources", "uri") == names(client, "prompts/list", "prompts", "name") == []
    assert is_refused(client.request("resources/read", uri="file:///docs/a.md"))
    assert is_refused(client.request("prompts/get", name="greet"))
    assert is_refused(client.request("resources/subscribe", uri="file:///docs/a.md"))
    assert [(record.kind, record.outcome) for record in proxy.records()] == [
        (kind, "denied") for kind in ("resource", "prompt", "resource")
    ]


def test_subscriptions_tell_only_of_granted_resources(start, transport, era):
    proxy = start(POLICY, transport)
    client = proxy.connect(era)
    uris = ["file:///docs/a.md", "file:///etc/passwd"]
    if era == HANDSHAKE:
        assert ["result" in client.request("resources/subscribe", uri=uri) for uri in uris] == [True, False]
    else:
        client.start("subscriptions/listen", notifications={"resourceSubscriptions": uris})
        acknowledged = client.take_method("notifications/subscriptions/acknowledged")
        assert acknowledged["params"]["notifications"] == {"resourceSubscriptions": uris[:1]}
    assert "passwd" not in json.dumps(proxy.received())
    client.call("touch")  # The server announces all three of its resources.
    assert [message["params"]["uri"] for message in client.inbox] == uris[:1]


@pytest.mark.parametrize("server", [[], ["--no-streams", "--no-sessions"]], ids=["streams", "no streams"])
def test_the_client_is_told_when_a_new_policy_changes_a_list(start, transport, era, server):
    proxy = start(TOOLS_ONLY, transport, options=QUICK, server=server)
    client = proxy.connect(era)
    assert all(client.server["capabilities"][name]["listChanged"] for name in ("tools", "resources", "prompts"))
    acknowledged = client.listen()
    assert "delete" in client.tools() and names(client, "prompts/list", "prompts", "name") == []

    proxy.publish(GRANT_ALL)  # The same tools.
    told = client.take_method("notifications/prompts/list_changed")
    if era == STATELESS:
        assert acknowledged["params"]["notifications"] == {"toolsListChanged": True, "promptsListChanged": True}
        assert told["params"]["_meta"] == acknowledged["params"]["_meta"]
    assert client.inbox == []
    proxy.publish(POLICY)
    client.take_method("notifications/tools/list_changed")
    assert client.tools() == ["echo", "refund", "touch"]


def test_a_change_waits_for_a_client_that_has_no_stream_open(start):
    proxy = start(TOOLS_ONLY, "http", options=QUICK)
    away, other = proxy.connect(), proxy.connect()
    away.tools()
    proxy.publish(POLICY)
    assert other.tools() == ["echo", "refund", "touch"]
    away.listen()
    assert away.take_method("notifications/tools/list_changed")


def test_without_governance_a_list_is_an_error_until_some_arrives(start):
    proxy = start(POLICY, options=["--environment", "production", *QUICK])
    client = proxy.connect()
    assert "production" in client.request("tools/list")["error"]["message"]
    assert "unavailable" in client.request("resources/subscribe", uri="file:///docs/a.md")["error"]["message"]
    assert eventually(lambda: "governance is unavailable" in proxy.stderr)
    proxy.publish(POLICY, environment="production")
    client.take_method("notifications/tools/list_changed")
    assert client.tools() == ["echo", "refund", "touch"]


def test_a_response_that_is_repeated_on_a_resumed_stream_is_filtered_too(start):
    client = start(POLICY, "http").connect()
    page = {"jsonrpc": "2.0", "id": 70, "result": {"tools": [{"name": "echo"}, {"name": "delete"}]}}
    client.listen(Last_Event_ID=json.dumps(page))
    assert client.reply_to(70)["result"] == {"tools": [{"name": "echo"}]}
