"""The real `csoai-min mcp`, in a process of its own, in front of a server."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

from csoai_extras.sealing import audit
from tests.governance.support import DID_JSON, ENVIRONMENT, KEY_FILE, pinned_keys, write_bundle

from .client import HANDSHAKE, PATIENCE, HttpClient, StdioClient

SERVER = [sys.executable, str(Path(__file__).with_name("server.py"))]
COMMAND = [str(Path(sys.executable).with_name("csoai-min")), "mcp"]

GRANT_ALL = """\
schema: csoai-min.policy/1
tools: {"*": allow}
resources: {"*": allow}
prompts: {"*": allow}
"""


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Setup:
    """A signed policy, a state and a trail in one folder, and the words that start a proxy on them."""

    def __init__(self, folder, policy):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.trail, self._version = folder, folder / "trail", 0
        self.publish(policy)
        self.words = [*COMMAND, "--environment", ENVIRONMENT, "--bundle", str(folder / "bundle.json")]
        self.words += ["--did", str(DID_JSON), "--trail", str(self.trail), "--key", str(KEY_FILE)]
        self.words += ["--state", str(folder / "state.sqlite")]

    def publish(self, policy, **options):
        self._version += 1
        files = {"policy.yaml": policy} if isinstance(policy, str) else policy
        write_bundle(self.folder / "bundle.json", files, version=self._version, **options)

    def records(self):
        """The calls in the trail, which must be whole. The proxy must have stopped."""
        found = audit(self.trail, pinned_keys())
        assert found, (found.verdict, found.findings)
        return list(found.calls())

    def story(self):
        return [(record.tool, record.outcome, record.ending and record.ending.status) for record in self.records()]


class Proxy(Setup):
    """`transport` is stdio or http. `server` holds options for server.py, unless `url` names another server."""

    def __init__(self, folder, policy, transport="stdio", *, options=(), server=(), url=None, path="", env=None):
        super().__init__(folder, policy)
        self.transport, self.server, self._log = transport, None, folder / "received.jsonl"
        server = [*SERVER, "--log", str(self._log), *map(str, server)]
        if transport == "http" and url is None:
            self.server = subprocess.Popen([*server, "--http"], stdout=subprocess.PIPE, text=True)
            url = self.server.stdout.readline().strip() + path
        target = ["--", *server] if url is None else ["--url", url, "--listen", "0"]
        with open(folder / "stderr", "wb") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self.process = subprocess.Popen([*self.words, *options, *target], env=env, **pipes)
        if url is not None:
            eventually(lambda: "serving" in self.stderr or self.process.poll() is not None)
            assert self.process.poll() is None, self.stderr
            self.url = re.search(r"serving (\S+)", self.stderr)[1]

    def connect(self, era=HANDSHAKE, can_ask=True, **options):
        if self.transport == "stdio":
            return StdioClient(self.process, era, can_ask).open()
        return HttpClient(self.url, era, can_ask, **options).open()

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    def received(self, method=None):
        """What has reached the server."""
        lines = self._log.read_bytes().split(b"\n")[:-1] if self._log.exists() else []
        return [message for message in map(json.loads, lines) if method in (None, message.get("method"))]

    def ran(self):
        return [(m["params"]["name"], m["params"].get("arguments")) for m in self.received("tools/call")]

    def stop(self):
        self.process.terminate()
        status = self.process.wait(PATIENCE)
        assert "Traceback" not in self.stderr and "never retrieved" not in self.stderr, self.stderr
        return status

    def records(self):
        self.stop()
        return super().records()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        try:
            self.stop()
        finally:
            for process in filter(None, (self.process, self.server)):
                process.kill()
                process.wait()
