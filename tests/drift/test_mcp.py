"""What the proxy assumes of the protocol, and that the official clients and real servers are still governed."""

import json
import subprocess

import pytest

from csoai_extras.mcp import messages, survey
from csoai_extras.mcp.calls import GOVERNED
from csoai_extras.mcp.connection import NOTIFICATIONS, REQUESTS
from tests.mcp import official, peers


def drift(module, harm):
    return pytest.mark.drift(ours=f"extras/csoai_extras/mcp/{module}.py", harm=harm)


@pytest.fixture(scope="module")
def protocol():
    return json.loads(subprocess.check_output([peers.python("2"), peers.SDK / "protocol.py"]))


@pytest.fixture(scope="module")
def url():
    with official.sdk_server() as address:
        yield address


def same(what, found, known):
    found, known = set(found), set(known)
    assert found == known, f"{what}: new {sorted(found - known)}, gone {sorted(known - found)}"


@drift("connection", "the proxy refuses a method that clients now send")
def test_every_method_is_known(protocol):
    same("requests", protocol["requests"], REQUESTS)
    same("notifications", protocol["notifications"], NOTIFICATIONS)


@drift("calls", "the proxy refuses a call that has a new param")
def test_every_param_of_a_judged_request_is_known(protocol):
    resuming = "inputResponses requestState"
    known = {
        "tools/call": f"name arguments task {resuming}",
        "prompts/get": f"name arguments {resuming}",
        "resources/read": f"uri {resuming}",
        "resources/subscribe": "uri",
        "subscriptions/listen": "notifications",
        "completion/complete": "ref argument context",
    }
    for method, names in known.items():
        same(method, protocol["requests"][method], ["_meta", *names.split()])


@drift("messages", "under a new version of the protocol, a human may not be asked, or a result may be misrecorded")
def test_every_version_is_known(protocol):
    same("versions", protocol["versions"], [survey.HANDSHAKE_VERSION, survey.STATELESS_VERSION])
    ours = [messages.VERSION, messages.CAPABILITIES, messages.CLIENT_INFO, messages.HEADER_MISMATCH]
    assert protocol["constants"] == ours


@drift("headers", "a gateway may route a call by a header that was not compared with the judged body")
def test_every_routing_header_is_known(protocol):
    assert protocol["headers"] == ["mcp-method", "mcp-name", "Mcp-Param-"]
    assert protocol["named"] == {method: naming for method, (_, naming) in GOVERNED.items()}


@drift("stdio", "the official client cannot use a real server through the proxy, or gets past the policy")
@pytest.mark.parametrize("check", [official.check_git, official.check_filesystem])
@pytest.mark.parametrize(("major", "mode"), [("1", "legacy"), ("2", "auto")])
def test_real_servers_are_governed(tmp_path, check, major, mode):
    check(tmp_path, major, mode)


@drift("approval", "over HTTP, a call, an approval or a changed list does not reach the other side")
@pytest.mark.parametrize(("major", "mode"), [("2", "auto"), ("1", "legacy")])
def test_http_is_governed(tmp_path, url, major, mode):
    official.check_http(tmp_path, url, major, mode)


@drift("http", "a client that follows the protocol works with a server directly, but not through the proxy")
def test_the_conformance_suite_passes_as_it_does_directly(tmp_path, url):
    official.check_conformance(tmp_path, url)
