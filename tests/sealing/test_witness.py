"""WitnessSealer against a loopback stand-in. The live service is never called."""

import json
import logging
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from csoai_extras.governance import Decision
from csoai_extras.sealing import BatchSealer, Sealers, WitnessSealer, arguments_match, outbox, witness
from csoai_min import InputError
from tests.sealing.support import events, everything_in, findings, python, ruling, wait_for
from tests.sealing.test_events import odd_arguments
from tests.sealing.witness_server import API_KEY, WitnessServer
from tests.support.evidence import KEY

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


def test_the_outbox_survives_a_kill_and_a_resumed_call_is_sent_once(server, start, tmp_path):
    server.answer = lambda body: BUSY
    calls = "for tool in 'abc': sealer(tool, ruling(call_id=tool), {})\n"
    assert child(server, tmp_path, calls + "os.kill(os.getpid(), 9)").returncode == -9
    server.script()
    start().close()
    sent = len(server.requests)
    assert child(server, tmp_path, calls).stderr == ""
    assert (server.tools(), len(server.requests)) == (list("abc"), sent)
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


def test_sealers_that_share_an_outbox_send_each_decision_once_and_clear_it(server, start, tmp_path, monkeypatch):
    monkeypatch.setattr(witness, "_SEGMENT_ENTRIES", 5)
    with start() as one, start() as two, ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: (one, two)[n % 2](f"t{n}", ruling(), {}), range(60)))
        wait_for(lambda: not list((tmp_path / "outbox").glob("*.log")))
    assert len(server.requests) == len(server.records) == one.status().sealed == 60


def test_a_full_disk_and_a_damaged_line_reach_the_service_as_gaps(server, start, tmp_path):
    server.answer = lambda body: BUSY
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    child(server, tmp_path, f"sealer('harmed', ruling(), {{}}); {limit}; sealer('lost', ruling(), {{}}); os._exit(0)")
    segment = tmp_path / "outbox/open.log"
    segment.write_bytes(segment.read_bytes().replace(b"harmed", b"edited"))
    server.script()
    with start():
        wait_for(lambda: len(server.records) == 2)
    gaps = [record["decision"] for record in server.records.values()]
    assert [(gap["verdict"], gap["inputs"]["lost"]) for gap in gaps] == [("GAP", 1)] * 2


def test_half_a_result_line_costs_only_a_second_request(server, start, tmp_path):
    with start() as sealer:
        sealer("lookup", ruling(), {})
    [results] = (tmp_path / "outbox/results").iterdir()
    results.write_bytes(results.read_bytes()[:70])
    start().close()
    assert (sealer.status()[:3], len(server.requests), len(server.records)) == ((1, 0, 0), 2, 1)


def test_results_from_a_later_release_are_refused(start, tmp_path):
    with start() as sealer:
        sealer("lookup", ruling(), {})
    [results] = (tmp_path / "outbox/results").iterdir()
    results.write_bytes(results.read_bytes().replace(b"witness-result/1", b"witness-result/2"))
    with pytest.raises(InputError, match="witness-result/2"):
        start()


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


@pytest.mark.parametrize("option", [{"api_key": None}, {"api_key": " "}, {"requests_per_minute": 0.5}, {"agent": ""}])
def test_bad_options_are_refused(start, option):
    with pytest.raises(InputError, match=next(iter(option))):
        start(**option)


def test_loopback_is_not_sent_through_a_proxy(server, start, monkeypatch):
    with WitnessServer() as proxy:
        for name, value in {"http_proxy": proxy.url, "no_proxy": ""}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        with start() as sealer:
            sealer("lookup", ruling(), {})
    assert (len(server.records), proxy.requests) == (1, [])
