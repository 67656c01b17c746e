"""However the proxy ends, it says why, loses no record and leaves no process."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.governance.support import KEY_FILE

from .client import HANDSHAKE, PATIENCE, Client, text_of
from .support import GRANT_ALL, SERVER, Setup, eventually

POLICY = 'schema: csoai-min.policy/1\ntools: {"*": allow, refund: ask}\n'


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("how", ["SIGTERM", "SIGINT", "SIGHUP", "SIGKILL", "closed input"])
def test_no_process_outlives_the_proxy(start, how):
    proxy = start(POLICY, server=["--stubborn"])
    client = proxy.connect()
    started = json.loads(text_of(client.call("spawn")))  # The server, and a child of its own that ignores SIGTERM.
    family = psutil.Process(proxy.process.pid).children(recursive=True)
    assert set(started) < {process.pid for process in family}
    client.start("tools/call", name="wait")
    client.take_method("notifications/message")
    if how == "closed input":
        proxy.process.stdin.close()
    else:
        proxy.process.send_signal(getattr(signal, how))
    assert proxy.process.wait(PATIENCE) == (-9 if how == "SIGKILL" else 0)
    eventually(lambda: not any(map(is_running, family)))
    if how == "SIGKILL":  # The next start signs what the journal holds.
        subprocess.run([*proxy.words, "--", *SERVER], stdin=subprocess.DEVNULL, check=True, timeout=PATIENCE)
    assert proxy.story()[1] == ("wait", "granted", None if how == "SIGKILL" else "cancelled")


def test_a_client_that_stops_reading_has_left(tmp_path):
    setup = Setup(tmp_path, GRANT_ALL)
    with subprocess.Popen([*setup.words, "--", *SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:
        proxy.stdin.write(b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"big","arguments":')
        proxy.stdin.write(b'{"size":5000000}}}\n')
        proxy.stdin.flush()
        assert proxy.stdout.read(10)
        proxy.stdout.close()
        assert proxy.wait(PATIENCE) == 0
    assert setup.story() == [("big", "granted", "returned")]


def test_a_dead_server_fails_every_request_in_hand(start):
    proxy = start(POLICY)
    client = proxy.connect()
    in_hand = [
        client.start("tools/call", name="wait"),
        client.start("tools/call", name="refund", arguments={"amount": 1}),
    ]
    client.take_method("notifications/message"), client.take_method("elicitation/create")
    in_hand.append(client.start("tools/call", name="die"))
    assert {client.reply_to(each)["error"]["message"] for each in in_hand} == {"the server exited with status 3"}
    assert proxy.process.wait(PATIENCE) == 1 and "the server exited with status 3" in proxy.stderr
    assert sorted(proxy.story()) == [
        ("die", "granted", "raised"),
        ("refund", "asked", None),
        ("wait", "granted", "raised"),
    ]


def test_a_server_that_exits_while_its_child_holds_the_pipe_is_dead(tmp_path):
    words = [
        *Setup(tmp_path, GRANT_ALL).words,
        "--",
        "sh",
        "-c",
        "sleep 600 & echo $! >&2; echo no such file >&2; exit 7",
    ]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as proxy:
        assert proxy.wait(PATIENCE) == 1
        assert proxy.stdout.read() == b""
        printed = proxy.stderr.read().decode()  # It ends only when `sleep` has.
    assert "no such file" in printed and "exited with status 7" in printed


def test_only_protocol_goes_to_stdout(start):
    proxy = start(GRANT_ALL)
    client = proxy.connect()
    for line in ("Server started \x1b[2J", '{"level":"info","id":ID}', "", "\xff"):
        assert text_of(client.call("garble", {"line": line, "answer": True})) == "after"
    proxy.stop()
    client.reader.join()
    assert client.inbox == [] and "Server started" in proxy.stderr and "\x1b" not in proxy.stderr


def test_the_server_has_the_clients_environment_but_nothing_of_ours(start):
    proxy = start(GRANT_ALL, env={**os.environ, "ITS_TOKEN": "for the server", "CSOAI_KEY": KEY_FILE.read_text()})
    environment = json.loads(text_of(proxy.connect().call("environment")))
    assert environment["ITS_TOKEN"] == "for the server"
    assert "CSOAI_KEY" not in environment and KEY_FILE.name not in json.dumps(environment)
    for child in psutil.Process(proxy.process.pid).children():
        assert KEY_FILE.name not in " ".join(child.cmdline())
        assert [file.path for file in child.open_files() if "trail" in file.path or "state" in file.path] == []


def test_files_serve_as_stdin_and_stdout_and_the_last_requests_are_answered(tmp_path):
    setup, client = Setup(tmp_path, GRANT_ALL), Client(HANDSHAKE, False)
    messages = [client.message("tools/call", name="big", arguments={"size": size}) for size in (5, 3_000_000)]
    (tmp_path / "in").write_text("\r\n\r\n".join(map(json.dumps, messages)), encoding="utf-8-sig")
    with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as target:
        subprocess.run([*setup.words, "--", *SERVER], stdin=source, stdout=target, check=True, timeout=PATIENCE)
    replies = map(json.loads, (tmp_path / "out").read_text().splitlines())
    assert sorted(len(text_of(reply["result"])) for reply in replies) == [5, 3_000_000]


def test_no_record_no_run(start):
    proxy = start(GRANT_ALL)
    client = proxy.connect()
    proxy.trail.rename(proxy.folder / "moved")
    proxy.trail.write_text("a file, where the trail was")
    assert "could not be recorded" in text_of(client.call("echo")) and proxy.ran() == []
    proxy.trail.unlink()
    assert not client.call("echo").get("isError")
    (proxy.folder / "stderr").write_text("")  # The sealer's failure is logged with its traceback.


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "give either"),
        (["--url", "http://127.0.0.1:1/mcp", "--", "cat"], "give either"),
        (["--", "no-such-program"], "cannot start the server 'no-such-program'"),
        (["--listen", "0", "--", "cat"], "need --url"),
        (["--trail", "", "--", "cat"], "go together"),
        (["--key", "missing.json", "--", "cat"], "missing.json"),
        (["--refresh-seconds", "nan", "--", "cat"], "not a number"),
        (["--url", "ftp://127.0.0.1/"], "must be a URL"),
        (["--url", "http://127.0.0.1:1/", "--listen", "localhost:http"], "not a port"),
        (["--url", "http://127.0.0.1:1/", "--listen", "0.0.0.0:0"], "--allow-host"),
        (["--url", "http://127.0.0.1:1/", "--allow-origin", "*"], "a whole origin"),
    ],
)
def test_wrong_usage_is_explained(tmp_path, words, message):
    done = subprocess.run([*Setup(tmp_path, GRANT_ALL).words, *words], input="", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr and "Traceback" not in done.stderr


def test_the_proxy_imports_no_sdk():
    code = "import sys, csoai_extras.mcp.cli, csoai_extras.mcp.http; print({'mcp', 'mcp_types'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_command_is_passed_whole_and_a_tilde_means_home(tmp_path):
    words = [word.replace(str(tmp_path), "~") for word in Setup(tmp_path, GRANT_ALL).words]
    command = ["sh", "-c", 'echo "$@" >&2; cat', "sh", "--key", "--", "a b"]
    env = {**os.environ, "HOME": str(tmp_path)}
    done = subprocess.run([*words, "--", *command], input="", capture_output=True, text=True, env=env, cwd=tmp_path)
    assert "--key -- a b" in done.stderr and "is in force" in done.stderr and not (tmp_path / "~").exists()
