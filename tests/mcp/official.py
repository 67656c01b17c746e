"""The official clients, servers and conformance suite, through the proxy. The drift tests run these too."""

import contextlib
import json
import re
import subprocess

from tests.governance.support import write_bundle

from . import peers
from .client import APPROVE, DECLINE, text_of
from .support import GRANT_ALL, Proxy, Setup

CLIENTS = [("1", "legacy"), ("2", "legacy"), ("2", "auto")]


def drive(major, mode, server, steps, can_ask=True):
    plan = json.dumps({"server": server, "mode": mode, "can_ask": can_ask, "steps": steps}, default=str)
    words = [peers.python(major), peers.SDK / "client.py"]
    done = subprocess.run(words, input=plan, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def refused(result):
    return result.get("isError", False) and "Governance refused" in text_of(result)


def revocation(setup, policy):
    """A step in which the client puts a new policy in force, and waits to be told."""
    newer = write_bundle(setup.folder / "newer.json", {"policy.yaml": policy}, version=2)
    return ["publish", newer, setup.folder / "bundle.json"]


def check_git(folder, major, mode):
    repository = folder / "repository"

    def git(*words):
        return subprocess.check_output(["git", "-C", folder, "-C", repository, *words], text=True).split()

    repository.mkdir()
    git("init", "-q", "-b", "main")
    git("config", "user.name", "test")
    git("config", "user.email", "test@example.org")
    git("commit", "-q", "--allow-empty", "-m", "first")
    for name in ("notes.md", "secret.env"):
        (repository / name).write_text(name)
    policy = """\
schema: csoai-min.policy/1
tools:
  git_status: allow
  git_add: {require: 'args.files.all(name, name.endsWith(".md"))'}
  git_commit: ask
  git_create_branch:
    require: args.branch_name.startsWith("agent/")
    budgets: [{max: 1, per: run}]
"""
    setup = Setup(folder / "proxy", policy)

    def call(name, *answer, **arguments):
        return ["call", name, {"repo_path": repository, **arguments}, *answer]

    steps = [
        ["tools"],
        call("git_add", files=["notes.md", "secret.env"]),
        call("git_add", files=["notes.md"]),
        call("git_reset"),
        call("git_commit", DECLINE, message="declined"),
        call("git_commit", APPROVE, message="approved"),
        *(call("git_create_branch", branch_name=name) for name in ("release", "agent/one", "agent/two")),
        revocation(setup, "schema: csoai-min.policy/1\ntools: {git_status: allow}\n"),
        ["tools"],
    ]
    server = [*setup.words, "--refresh-seconds", "0.1", "--", peers.python("2").with_name("mcp-server-git")]
    seen = drive(major, mode, server, steps)
    before, *calls, told, after = seen["results"]

    assert (seen["version"] >= "2026") == (mode == "auto"), seen["version"]
    assert git("log", "--format=%s") == ["approved", "first"], calls
    assert git("ls-files") == ["notes.md"]
    assert git("branch", "--format=%(refname:short)") == ["agent/one", "main"]
    assert [refused(result) for result in calls] == [True, False, True, True, False, True, False, True], calls
    assert before == ["git_add", "git_commit", "git_create_branch", "git_status"]
    assert (told, after) == (True, ["git_status"])
    assert len(seen["questions"]) == 2 and '"message": "approved"' in seen["questions"][1]
    assert [(tool, status) for tool, _, status in setup.story() if status] == [
        (tool, "returned") for tool in ("git_add", "git_commit", "git_create_branch")
    ]


def check_filesystem(folder, major, mode):
    root = (folder / "files").resolve()
    (root / "drafts").mkdir(parents=True)
    (root / "keep.txt").write_text("the secret")
    policy = f"""\
schema: csoai-min.policy/1
tools:
  write_file: {{require: 'within(args.path, "{root}/drafts")'}}
  read_text_file: {{require: 'within(args.path, "{root}/drafts")'}}
  create_directory: ask
"""
    setup = Setup(folder / "proxy", policy)
    steps = [
        ["tools"],
        ["call", "write_file", {"path": root / "drafts/a.txt", "content": "écrit"}],
        ["call", "read_text_file", {"path": root / "drafts/a.txt"}],
        ["call", "write_file", {"path": root / "keep.txt", "content": "lost"}],
        ["call", "write_file", {"path": f"{root}/drafts/../keep.txt", "content": "lost"}],
        ["call", "read_text_file", {"path": root / "keep.txt"}],
        ["call", "move_file", {"source": root / "keep.txt", "destination": root / "drafts/keep.txt"}],
        ["call", "create_directory", {"path": root / "new"}],  # This client cannot ask.
    ]
    server = [*setup.words, "--", peers.npm_programs() / "mcp-server-filesystem", root]
    tools, wrote, read, *others = drive(major, mode, server, steps, can_ask=False)["results"]

    files = {str(path.relative_to(root)): path.is_file() and path.read_text("utf-8") for path in root.rglob("*")}
    assert files == {"drafts": False, "drafts/a.txt": "écrit", "keep.txt": "the secret"}, wrote
    assert text_of(read) == "écrit" and all(map(refused, others)) and "the secret" not in json.dumps(others)
    assert tools == ["create_directory", "read_text_file", "write_file"]
    assert [outcome for _, outcome, _ in setup.story()] == ["granted"] * 2 + ["denied"] * 5


@contextlib.contextmanager
def sdk_server():
    with subprocess.Popen([peers.python("2"), peers.SDK / "server.py"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert url, "the server on the official SDK did not start"
            yield url
        finally:
            server.kill()


def check_http(folder, url, major, mode):
    policy = """\
schema: csoai-min.policy/1
tools: {test_reconnection: allow, regional: ask}
resources: {"test://static-text": allow}
prompts: {test_simple_prompt: allow}
"""
    with Proxy(folder, policy, "http", url=url, options=["--refresh-seconds", "0.1"]) as proxy:
        steps = [
            ["tools"],
            ["call", "regional", {"region": "zürich"}, APPROVE],
            ["call", "test_reconnection", {}],  # In the handshake era, its result comes on a stream that is resumed.
            ["call", "test_simple_text", {}],
            *(["read", f"test://static-{name}"] for name in ("text", "binary")),
            *(["prompt", name] for name in ("test_simple_prompt", "test_prompt_with_image")),
            revocation(proxy, "schema: csoai-min.policy/1\ntools: {regional: allow}\n"),
            ["tools"],
        ]
        seen = drive(major, mode, proxy.url, steps)
        before, approved, resumed, denied, read, unread, got, ungot, told, after = seen["results"]
        assert (seen["version"] >= "2026") == (mode == "auto"), seen["version"]
        assert (before, told, after) == (["regional", "test_reconnection"], True, ["regional"])
        assert "raised" not in approved and "raised" not in resumed, (approved, resumed)
        assert (text_of(approved), text_of(resumed)) == ("routed", "resumed") and refused(denied)
        assert "contents" in read and "messages" in got
        assert "Governance refused" in unread["raised"] and "Governance refused" in ungot["raised"]
        assert [(outcome, status) for _, outcome, status in proxy.story()] == [
            *(("asked", None), ("approved", "returned")),
            *(("granted", "returned"), ("denied", None)) * 3,
        ]


def conformance(url):
    """For each scenario, how many of its checks passed and how many failed."""
    words = [peers.npm_programs() / "conformance", "server", "--url", url, "--suite", "all"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=900)
    found = re.findall(r"^. ([\w-]+): (\d+) passed, (\d+) failed", done.stdout, re.MULTILINE)
    assert found, done.stdout[-2000:] + done.stderr[-2000:]
    return {name: (int(passed), int(failed)) for name, passed, failed in found}


def check_conformance(folder, url):
    direct = conformance(url)
    with Proxy(folder, GRANT_ALL, "http", url=url) as proxy:
        relayed = conformance(proxy.url)
        assert {name: counts for name, counts in relayed.items() if counts != direct[name]} == {}, direct
        assert relayed.keys() == direct.keys() and sum(passed for passed, _ in direct.values()) >= 40, direct
        records = proxy.records()
        assert len(records) > 15 and all(record.ending for record in records if record.allowed)
    return direct
