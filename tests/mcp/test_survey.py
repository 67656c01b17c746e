"""`list_server`, which `governance draft` and `governance check` use."""

import subprocess
import sys

import psutil
import pytest

from csoai_extras.mcp import list_server
from csoai_min import InputError

from .server import PROMPTS, RESOURCES, TEMPLATES, TOOLS
from .support import SERVER


def assert_whole(found):
    assert {tool["name"]: tool["inputSchema"] for tool in found["tools"]} == TOOLS
    lists = [found[name] for name in ("resources", "resourceTemplates", "prompts")]
    assert [[item["name"] for item in items] for items in lists] == [RESOURCES, TEMPLATES, PROMPTS]


@pytest.mark.parametrize("options", [["--stubborn"], ["--stateless-only"]])
def test_from_a_command(options):
    before = psutil.Process().children()
    assert_whole(list_server([*SERVER, *options]))
    assert psutil.Process().children() == before


@pytest.mark.parametrize("options", [[], ["--stateless-only", "--no-streams"]])
def test_from_a_url(options):
    with subprocess.Popen([*SERVER, "--http", "--token", "t", *options], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert_whole(list_server(url, {"Authorization": "Bearer t"}))
            with pytest.raises(InputError, match="HTTP status 401"):
                list_server(url)
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("server", "timeout", "message"),
    [
        (["no-such-program"], 30, "cannot start"),
        ([sys.executable, "-c", "print('hello'); exit(4)"], 30, "status 4|closed its output"),
        (["sleep", "600"], 0.1, "within 0.1 seconds"),
        ([], 30, "command or its URL"),
    ],
)
def test_a_failure_is_explained(server, timeout, message):
    with pytest.raises(InputError, match=message):
        list_server(server, timeout=timeout)
