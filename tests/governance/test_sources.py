import base64
import contextlib
import gzip
import json
import logging
import os
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from csoai_extras.governance import AcpSource, FileSource, GovernanceError, verify_governance
from csoai_extras.governance.sources import source_at
from csoai_extras.http_client import endpoint
from csoai_min import InputError
from tests.governance.support import ENVIRONMENT, pinned_keys, signed_bundle, write_bundle

BUNDLE = json.dumps(signed_bundle("- lookup")).encode()
OK = b"HTTP/1.0 200 OK\r\n"


@contextlib.contextmanager
def serve(first, forever=b"", pause=0.0):
    """A stand-in for ACP on loopback. It sends `first`, then repeats `forever` until the client hangs up."""
    stop = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self)
            try:
                self.wfile.write(first)
                while forever and not stop.wait(pause):
                    self.wfile.write(forever)
            except OSError:
                server.hung_up.set()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.hung_up = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            stop.set()
            server.shutdown()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def test_a_file_is_read_afresh_from_where_it_was_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = FileSource("bundle.json")
    monkeypatch.chdir(tmp_path.parent)
    for version in "12":
        write_bundle(tmp_path / "bundle.json", "- lookup", version=version)
        assert verify_governance(source(ENVIRONMENT), pinned_keys(), ENVIRONMENT).version == version


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda path: None, "No such file"),
        (os.mkdir, "not a regular file"),
        (lambda path: os.mkfifo(path), "not a regular file"),
        (lambda path: path.write_bytes(bytes(8 * 2**20 + 1)), "limit"),
    ],
)
def test_an_unusable_file_says_why(tmp_path, make, reason):
    make(tmp_path / "bundle.json")
    with pytest.raises(GovernanceError, match=reason):
        FileSource(tmp_path / "bundle.json")(ENVIRONMENT)


def test_the_active_bundle_is_fetched():
    with serve(OK + b"\r\n" + BUNDLE) as server:
        source = AcpSource(server.url + "/acp/", headers={"Authorization": "Bearer abc"}, max_bytes=len(BUNDLE))
        assert verify_governance(source(ENVIRONMENT), pinned_keys(), ENVIRONMENT).version == "1"
        source("../a b?")
        with pytest.raises(GovernanceError, match="cannot name an environment"):
            source("..")
    assert [r.path for r in server.requests] == [
        "/acp/bundles/test/active.json",
        "/acp/bundles/..%2Fa%20b%3F/active.json",
    ]
    assert server.requests[0].headers["Authorization"] == "Bearer abc"
    assert server.requests[0].headers["Cache-Control"] == "no-cache"


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (b"HTTP/1.0 404 No\r\n\r\n", "no active bundle for the environment 'test'"),
        (b"HTTP/1.0 503 No\r\n\r\n" + BUNDLE, "status 503"),
        (b"HTTP/1.0 302 No\r\nLocation: /elsewhere\r\n\r\n", "redirects are not followed"),
        (OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(BUNDLE, mtime=0), "compressed"),
        (OK + b"Content-Length: 9999\r\n\r\n" + BUNDLE, "cannot fetch"),
        (b"", "cannot fetch"),
    ],
    ids=["404", "503", "redirect", "gzip", "cut short", "no reply"],
)
def test_a_bad_reply_says_why_and_shows_no_password(reply, reason):
    with serve(reply) as server, pytest.raises(GovernanceError, match=reason) as error:
        AcpSource(server.url.replace("//", "//user:hunter2@"), timeout=60)(ENVIRONMENT)
    assert len(server.requests) == 1 and "hunter2" not in str(error.value)


def test_a_reply_past_the_size_limit_is_cut_off():
    with serve(OK + b"\r\n", b" " * 4096, 0.001) as server, pytest.raises(GovernanceError, match="10,000 bytes"):
        AcpSource(server.url, timeout=20, max_bytes=10_000)(ENVIRONMENT)


@pytest.mark.parametrize("first", [OK + b"\r\n", OK + b"Slow: "], ids=["body", "headers"])
def test_the_time_out_covers_a_reply_that_trickles(first):
    with serve(first, b"x", 0.05) as server:
        with pytest.raises(GovernanceError, match="within 2 seconds"):
            AcpSource(server.url, timeout=2)(ENVIRONMENT)
        assert server.hung_up.wait(60)


def test_a_refused_connection_says_so():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(GovernanceError, match="cannot fetch"):
            AcpSource(f"http://127.0.0.1:{reserved.getsockname()[1]}")(ENVIRONMENT)


@pytest.mark.parametrize(
    "options",
    [
        *({"base_url": url} for url in ("", None, "acp.example.org", "file:///a", "https://acp.example.org?a=1")),
        {"base_url": "http://acp.example.org"},
        *({"timeout": seconds} for seconds in (0, None, float("inf"), float("nan"))),
        {"max_bytes": 0},
        {"headers": {"Authorization": "Bearer hunter2\n"}},
    ],
)
def test_bad_settings_are_refused_before_any_fetch(options):
    with pytest.raises(InputError) as error:
        AcpSource(**{"base_url": "https://acp.example.org", **options})
    assert "hunter2" not in str(error.value)


def test_a_password_in_the_url_is_sent_and_not_logged(caplog):
    with serve(OK + b"\r\n" + BUNDLE) as server, caplog.at_level(logging.DEBUG):
        assert AcpSource(server.url.replace("//", "//user:hunter%402@"))(ENVIRONMENT) == BUNDLE
    assert server.requests[0].headers["Authorization"] == "Basic " + base64.b64encode(b"user:hunter@2").decode()
    assert "HTTP Request" in caplog.text and "hunter" not in caplog.text


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("setting", ["HTTP_PROXY=http", "http_proxy=http", "ALL_PROXY=socks5", "ALL_PROXY=socks4"])
def test_loopback_never_goes_through_a_proxy(monkeypatch, host, setting):
    name, scheme = setting.split("=")
    with serve(OK + b"\r\n" + BUNDLE) as server, serve(OK + b"\r\n") as proxy:
        monkeypatch.setenv(name, proxy.url.replace("http", scheme))
        assert AcpSource(server.url.replace("127.0.0.1", host))(ENVIRONMENT) == BUNDLE
    assert not proxy.requests


def test_another_host_goes_through_the_proxy_unless_it_is_excepted(monkeypatch):
    with serve(OK + b"\r\n" + BUNDLE) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert AcpSource("http://acp.invalid", allow_http=True)(ENVIRONMENT) == BUNDLE
    assert proxy.requests[0].path == "http://acp.invalid/bundles/test/active.json"
    monkeypatch.setenv("NO_PROXY", "acp.invalid")
    assert endpoint("http://acp.invalid", allow_http=True).proxy is None


def test_a_socks_proxy_works(monkeypatch):
    class Socks(socketserver.BaseRequestHandler):
        """It accepts any destination, and answers in its place."""

        def handle(self):
            for reply in (b"\5\0", b"\5\0\0\1" + bytes(6), OK + b"\r\n" + BUNDLE):
                heard.append(self.request.recv(65536))
                self.request.sendall(reply)

    heard = []
    with socketserver.TCPServer(("127.0.0.1", 0), Socks) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5h://127.0.0.1:{proxy.server_address[1]}")
        assert AcpSource("http://acp.invalid", allow_http=True)(ENVIRONMENT) == BUNDLE
    assert b"acp.invalid" in heard[1]


def test_an_unusable_proxy_is_refused_at_once_by_name(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://user:hunter2@127.0.0.1:1")
    with pytest.raises(InputError, match="ALL_PROXY") as error:
        AcpSource("https://acp.invalid")
    assert "hunter2" not in str(error.value)


def test_a_setting_names_a_file_a_bundles_url_or_a_service(tmp_path):
    (tmp_path / "bundle.json").write_bytes(BUNDLE)
    with serve(OK + b"\r\n" + BUNDLE) as server:
        for place in (tmp_path / "bundle.json", f"{server.url}/rules/prod.json", f"{server.url}/acp"):
            assert source_at(str(place))(ENVIRONMENT) == BUNDLE
    assert [request.path for request in server.requests] == ["/rules/prod.json", "/acp/bundles/test/active.json"]
