"""WitnessSealer against a loopback stand-in. The live service is never called."""

import json
import logging
import shutil
import sqlite3
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from csoai_extras.governance import Decision
from csoai_extras.sealing import BatchSealer, Sealers, WitnessSealer, arguments_match, outbox
from csoai_min import InputError
from tests.sealing.support import ended, events, everything_in, findings, journal_file, python, ruling, wait_for
from tests.sealing.test_events import odd_arguments
from tests.sealing.witness_server import API_KEY, WitnessServer
from tests.support.evidence import KEY

DIE = "sealer('lookup', ruling(), {}); os._exit(0)"
BUSY = (503, {"error": "busy"})


@pytest.fixture
def server():
    with WitnessServer() as server:
        yield server


@pytest.fixture
def start(server, tmp_path):
    def start(**options):
        defaults = {"url": server.url, "api_key": API_KEY, "retry_seconds": 0.005, "close_timeout": 60}
        return WitnessSealer(**defaults | {"outbox": tmp_path / "outbox"} | options)

    return start


def child(server, tmp_path, code):
    options = f"api_key={API_KEY!r}, outbox=sys.argv[2], retry_seconds=0.005, close_timeout=60"
    start = f"from csoai_extras.sealing import WitnessSealer\nsealer = WitnessSealer(sys.argv[1], {options})\n"
    return python(start + code, server.url, tmp_path / "outbox")


def test_the_request_has_the_documented_shape(server, start, tmp_path):
    with start(agent="desk", chain_key="shop", key=KEY, api_key=API_KEY + "\r\n") as sealer:
        sealer("refund", ruling("approved", approver="ops"), {"pin": "hunter-4711"})
        sealer("wipe", Decision(False, ""), {})
    first, second = server.requests
    inputs = first["decision"].pop("inputs")
    assert len(first.pop("decisionId")) == 32
    assert first == {
        "decision": {"agent": "desk", "verdict": "ALLOW", "reasoning": "it is approved"},
        "governingRule": {
            "ruleId": "SKILL.md#lookup",
            "ruleText": "under 100 EUR",
            "governanceHash": "sha256:" + "ab" * 32,
        },
        "chainKey": "shop",
    }
    assert [inputs[name] for name in ("tool", "state", "approver", "version")] == ["refund", "PARTIAL", "ops", "7"]
    assert arguments_match({"observed": inputs}, {"pin": "hunter-4711"}, KEY)
    assert b"hunter" not in json.dumps(inputs).encode() + everything_in(tmp_path)
    assert second["decision"]["verdict"] == "DENY"
    assert sealer.status() == (2, 0, 0, None)
    assert [len(result["reply"]["bodyHash"]) for result in sealer.results()] == [64, 64]


@pytest.mark.parametrize("keep_arguments", [False, True])
def test_any_argument_fits_the_services_limits(server, start, keep_arguments):
    odd = [{"city": "Zürich"}, {"text": "🙂" * 40_000}, {"list": ["\x01" * 50] * 3000}, *odd_arguments()]
    with start(keep_arguments=keep_arguments) as sealer:
        for arguments in odd:
            sealer("🙂" * 999, ruling("asserted", required_conditions=("🙂" * 5000,) * 20), arguments)
    assert sealer.status() == (len(odd), 0, 0, None)
    assert server.requests[0]["decision"]["inputs"].get("arguments") == (odd[0] if keep_arguments else None)


def test_no_call_waits_for_the_service(server, start):
    answer = threading.Event()
    server.answer = lambda body: answer.wait(60) and None
    with start(timeout=60) as sealer:
        sealer("first", ruling(), {})
        wait_for(lambda: server.requests)
        sealer("second", ruling(), {})
        assert sealer.status()[:3] == (0, 2, 0)
        assert not sealer.flush(0.01)
        answer.set()
    assert server.tools() == ["first", "second"]


FAILURES = {
    **{str(status): (status, {"error": "later"}) for status in (408, 409, 429, 500, 502, 503)},
    "no record": (200, {"bodyHash": "0"}),
    "null record": (200, {"record": None}),
    "an error": (200, {"record": {"a": 1}, "error": "not stored"}),
    "a login page": (200, b"<html>\xff"),
    "a list": (201, []),
    "deep": (200, b"[" * 100_000),
    "huge": (200, {"record": {"a": "x" * 2**21}}),
    "sealed, but the reply is lost": "drop",
}


@pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
def test_what_may_succeed_is_sent_again_with_the_same_id_until_a_record_comes_back(server, start, failure):
    server.script(*[failure] * 4)
    with start() as sealer:
        sealer("lookup", ruling(), {})
    assert server.requests == [server.requests[0]] * 5
    assert (sealer.status()[:3], len(server.records)) == ((1, 0, 0), 1)
    waits = [later - earlier for earlier, later in zip(server.times, server.times[1:], strict=False)]
    assert all(wait >= 0.005 * 2**number for number, wait in enumerate(waits))


def test_a_request_that_hangs_is_given_up_and_sent_again(server, start):
    never = threading.Event()
    server.answer = lambda body: never.wait(60) if len(server.requests) == 1 else None
    with start(timeout=0.5) as sealer:
        sealer("lookup", ruling(), {})
    assert sealer.status()[:3] == (1, 0, 0)


@pytest.mark.parametrize("status", [400, 413])
def test_a_refused_decision_is_kept_reported_and_not_sent_again(server, start, caplog, status):
    server.script((status, {"error": "no\x1b[2J"}))
    with start() as sealer:
        sealer("bad", ruling(), {})
        sealer("good", ruling(), {})
    with start() as sealer:
        assert sealer.status()[:3] == (1, 0, 1)
    refused = next(sealer.results())
    assert (refused["result"], refused["status"], refused["request"]) == ("refused", status, server.requests[0])
    assert (len(server.requests), server.tools()) == (2, ["good"])
    assert f"HTTP {status}: no\\x1b[2J" in caplog.text


def test_a_decision_that_always_fails_does_not_hold_up_the_rest(server, start):
    server.answer = lambda body: (500, {"error": "x"}) if body["decision"]["inputs"]["tool"] == "bad" else None
    with start() as sealer:
        for tool in ("bad", "good"):
            sealer(tool, ruling(), {})
        wait_for(lambda: sealer.status()[:3] == (1, 1, 0))
        server.script()
    assert server.tools() == ["good", "bad"]


@pytest.mark.parametrize("fault", ["key", "path", "redirect"])
def test_a_wrong_key_or_address_keeps_everything_for_a_mended_start(server, start, fault):
    wrong = {"key": {"api_key": "wrong"}, "path": {"url": server.url + "/v9"}, "redirect": {}}[fault]
    server.script(*[(307, {})] * (fault == "redirect"))
    with start(retry_seconds=60, **wrong) as sealer:
        for tool in "abc":
            sealer(tool, ruling(), {})
    assert (sealer.status()[:3], len(server.requests)) == ((0, 3, 0), 1)
    assert sealer.status().error.startswith("HTTP ")
    start().close()
    assert server.tools() == list("abc")


def test_the_api_key_is_in_no_log_file_or_message_even_if_the_service_echoes_it(server, start, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    escaped = json.dumps({"error": API_KEY}).replace("wtn", "\\u0077tn").encode()
    server.script((401, {"error": API_KEY}), (500, API_KEY.encode()), (400, escaped), (200, {"record": {API_KEY: 1}}))
    with start() as sealer:
        sealer("a", ruling(), {})
        sealer("b", ruling(), {})
    with pytest.raises(InputError) as refusal:
        start(api_key=f"{API_KEY}\nx")
    seen = f"{caplog.text} {sealer.status()} {vars(sealer)} {refusal.value} {everything_in(tmp_path)}"
    assert "[api key]" in caplog.text
    assert API_KEY[3:] not in seen


def test_the_rate_limit_holds_over_two_sealers_and_a_restart(server, start, monkeypatch):
    monkeypatch.setattr(outbox, "WINDOW_SECONDS", 1.0)
    with start(requests_per_minute=4) as one, start(requests_per_minute=4) as two:
        for number in range(8):
            (one, two)[number % 2]("lookup", ruling(), {})
    with start(requests_per_minute=4) as three:
        three("lookup", ruling(), {})
    assert len(server.times) == len(server.records) == 9
    assert all(later - earlier >= 1.0 for earlier, later in zip(server.times, server.times[4:], strict=False))


def test_the_default_limit_is_120_a_minute_and_close_does_not_wait_it_out(server, start, caplog):
    with start(close_timeout=0.01) as sealer:
        for _ in range(125):
            sealer("lookup", ruling(), {})
        wait_for(lambda: len(server.records) >= 120)
    assert (server.times[-1] - server.times[0] > 60) or len(server.requests) == 120
    assert "stay in" in caplog.text


def test_the_outbox_survives_a_kill(server, start, tmp_path):
    server.answer = lambda body: BUSY
    calls = "for tool in 'abc': sealer(tool, ruling(call_id=tool), {})\n"
    assert child(server, tmp_path, calls + "os.kill(os.getpid(), 9)").returncode == -9
    server.script()
    start().close()
    assert sorted(server.tools()) == list("abc")
    assert stat.S_IMODE((tmp_path / "outbox/secret-1").stat().st_mode) == 0o600


def test_a_sealer_that_is_never_closed_sends_at_exit(server, tmp_path):
    done = child(server, tmp_path, "sealer('lookup', ruling(), {})")
    assert (done.stderr, server.tools()) == ("", ["lookup"])


def test_a_service_that_is_down_loses_nothing(start):
    with WitnessServer() as down:
        down.answer = lambda body: 1 / 0
        with start(url=down.url, close_timeout=0.01) as sealer:
            sealer("lookup", ruling(), {})
            wait_for(lambda: sealer.status().error)
    with start() as sealer:
        pass
    assert sealer.status()[:3] == (1, 0, 0)


def test_sealers_that_share_an_outbox_send_each_decision_once(server, start):
    with start() as one, start() as two, ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: (one, two)[n % 2](f"t{n}", ruling(), {}), range(60)))
    assert len(server.requests) == len(server.records) == one.status().sealed == 60


def test_both_sealers_together_record_the_same_decision(server, start, tmp_path):
    with Sealers(BatchSealer(tmp_path, key=KEY), start(key=KEY)) as both:
        both("lookup", ruling(), {"a": 1})
    [event], [request] = events(tmp_path), server.requests
    assert event["observed"]["arguments_digest"] == request["decision"]["inputs"]["arguments_digest"]
    assert findings(tmp_path) == []


@pytest.mark.parametrize(
    "url", ["", None, "witness.invalid", "http://witness.invalid", "ftp://127.0.0.1", "https://u:p@a.invalid"]
)
def test_there_is_no_default_host_and_no_key_in_the_clear(start, tmp_path, url):
    with pytest.raises(InputError, match="url must be"):
        start(url=url)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "option",
    [{"api_key": None}, {"api_key": " "}, {"requests_per_minute": 0.5}, {"agent": ""}]
    + [{"chain_key": key} for key in ("my chain", "é", "a" * 129, "a\n", 7)],
)
def test_bad_options_are_refused(start, option):
    with pytest.raises(InputError, match=next(iter(option))):
        start(**option)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_loopback_is_not_sent_through_a_proxy(server, start, monkeypatch, scheme):
    with WitnessServer() as proxy:
        for name, value in {
            "all_proxy": proxy.url.replace("http", scheme),
            "http_proxy": proxy.url,
            "no_proxy": "",
        }.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        with start() as sealer:
            sealer("lookup", ruling(), {})
    assert (len(server.records), proxy.requests) == (1, [])


def test_a_proxy_that_fails_shows_as_an_error(start, monkeypatch):
    with WitnessServer() as proxy:  # It knows no CONNECT, and the service's name is never looked up.
        for name, value in {"https_proxy": proxy.url, "no_proxy": ""}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        with start(url="https://witness.invalid", close_timeout=0.01) as sealer:
            sealer("lookup", ruling(), {})
            wait_for(lambda: sealer.status().error)
        assert (sealer.status().pending, "ProxyError" in sealer.status().error) == (1, True)
        monkeypatch.setenv("https_proxy", "socks4://127.0.0.1:1")
        with pytest.raises(InputError, match="proxy"):
            start(url="https://witness.invalid")


def test_questions_and_results_are_sent_with_verdicts_of_their_own(server, start):
    with start() as sealer:
        sealer("refund", ruling("asked", question_id="q"), {})
        sealer("refund", approved := ruling("approved", question_id="q", run_id="r"), {})
        sealer.result(ended(approved))
    decisions = [request["decision"] for request in server.records.values()]
    assert [decision["verdict"] for decision in decisions] == ["ASK", "ALLOW", "RESULT"]
    assert [decisions[2]["inputs"][name] for name in ("decision_id", "status", "run_id")] == [
        approved.decision_id,
        "returned",
        "r",
    ]


def test_a_function_gives_the_current_api_key(server, start, caplog, tmp_path):
    answers = iter(["wtn_expired-0123", RuntimeError("vault-token-1"), None, API_KEY + "\n"])

    def current():
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    with start(api_key=current) as sealer:
        sealer("lookup", ruling(), {})
    assert (sealer.status()[:3], len(server.requests)) == ((1, 0, 0), 2)
    assert "gave no usable key (RuntimeError)" in caplog.text
    assert not [
        secret for secret in ("expired-0123", "vault-token") if secret in f"{caplog.text}{everything_in(tmp_path)}"
    ]


def test_a_record_that_was_put_off_does_not_hold_up_one_that_comes_later(server, start, tmp_path):
    server.answer = lambda body: BUSY
    with start(close_timeout=0.01) as sealer:
        sealer("bad", ruling(), {})
    sealer._thread.join()
    with closing(sqlite3.connect(tmp_path / "outbox/outbox.sqlite")) as database, database:
        database.execute("UPDATE records SET not_before = ?", (time.time() + 3000,))
    server.script()
    with start(retry_seconds=60, close_timeout=0.01) as sealer:
        assert not sealer.flush(0.1)
        sealer("later", ruling(), {})
        wait_for(lambda: server.tools() == ["later"])


def test_refused_records_can_be_sent_again(server, start):
    server.script((400, {"error": "unknown chain"}))
    with start(chain_key="wrong") as sealer:
        sealer("lookup", ruling(), {})
    with start(chain_key="right") as sealer:
        assert (sealer.resend_refused(), sealer.flush(60), sealer.resend_refused()) == (1, True, 0)
    assert server.requests[1] == server.requests[0] | {"chainKey": "right"}
    assert (sealer.status()[:3], [result["result"] for result in sealer.results()]) == ((1, 0, 0), ["sealed"])


def test_a_damaged_entry_reaches_the_service_as_a_gap(server, start, tmp_path):
    child(server, tmp_path, "sealer._stopped = True; sealer._wake.put(None); sealer._thread.join()\n" + DIE)
    with closing(sqlite3.connect(journal_file(tmp_path / "outbox"))) as database, database:
        database.execute("UPDATE entries SET state = 'DIVERGENT'")
    start().close()
    [gap] = [record["decision"] for record in server.records.values()]
    assert (gap["verdict"], gap["inputs"]["lost"]) == ("GAP", 1)


def test_a_sealer_that_died_before_removing_its_file_doubles_nothing(server, start, tmp_path):
    child(server, tmp_path, "sealer._stopped = True; sealer._wake.put(None); sealer._thread.join()\n" + DIE)
    saved = shutil.copytree(tmp_path / "outbox/incoming", tmp_path / "saved")
    for _ in range(2):
        shutil.copytree(saved, tmp_path / "outbox/incoming", dirs_exist_ok=True)
        start().close()
    assert len(server.requests) == 1


def test_forked_workers_send_through_their_parents_sealer(server, tmp_path):
    code = """
sealer("parent", ruling(), {})
if os.fork() == 0:
    sealer("child", ruling(), {})
    os._exit(0 if sealer.flush(60) else 1)
assert os.wait()[1] == 0
"""
    assert child(server, tmp_path, code).returncode == 0
    assert sorted(server.tools()) == ["child", "parent"]


def test_an_outbox_from_a_later_release_or_a_damaged_one_is_refused(start, tmp_path):
    start().close()
    with closing(sqlite3.connect(path := tmp_path / "outbox/outbox.sqlite")) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(InputError, match="outbox format 3"):
        start()
    path.write_bytes(b"x" * 5000)
    with pytest.raises(InputError, match="not a database"):
        start()
