"""The official Python client reaches real servers only as the policy allows, and the conformance suite passes."""

import pytest

from csoai_extras.mcp import list_server

from . import official, peers

clients = pytest.mark.parametrize(("major", "mode"), official.CLIENTS)


@pytest.fixture(scope="module")
def url():
    with official.sdk_server() as address:
        yield address


@clients
def test_git(tmp_path, major, mode):
    official.check_git(tmp_path, major, mode)


@clients
def test_filesystem(tmp_path, major, mode):
    official.check_filesystem(tmp_path, major, mode)


@clients
def test_http(tmp_path, url, major, mode):
    official.check_http(tmp_path, url, major, mode)


def test_the_conformance_suite_passes_as_fully_as_it_does_directly(tmp_path, url):
    counts = official.check_conformance(tmp_path, url)
    print(counts)
    assert not any(failed for _, failed in counts.values()), counts


def test_real_servers_can_be_listed(tmp_path, url):
    filesystem = list_server([str(peers.npm_programs() / "mcp-server-filesystem"), str(tmp_path)])
    assert {tool["name"]: tool["inputSchema"] for tool in filesystem["tools"]}["write_file"]["properties"]["path"]
    assert [len(items) for items in list_server(url).values()] == [15, 3, 0, 4]
