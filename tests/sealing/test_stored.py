"""What a release stored must open in every later one. Never regenerate a folder of `stored/`; add another.

In each, the process was killed:

    1           release 0.1, with one decision unsigned, one lost to a full disk, and one not yet sent
    1-backlog   release 0.1, after writing a batch but before removing its log, with two more logs and half a line;
                its outbox has two sealed records, one refused for a bad chain key, and four pending
    2           release 0.2, with one decision and its result unsigned, and one record not yet sent
"""

import shutil
from pathlib import Path

import pytest

from csoai_extras.sealing import BatchSealer, WitnessSealer, arguments_match, audit, result_matches
from csoai_min import InputError
from tests.sealing.support import assert_issuer_accepts, call_ids, events, findings, ruling
from tests.sealing.witness_server import API_KEY, WitnessServer
from tests.support.evidence import DID_JSON, KEY, KEYS

HEAD = "5155cb548d974845a23419ab95f67613b29dc39f0378581702c43a4d1bd31f97"
OUTCOMES = ["granted", "asserted", "approved", "denied", "rejected", "unavailable", "exempt"]
ARGUMENTS = [{"order": "A-17", "amount": 1.0}, {"city": "Zürich\u2028🙂"}, {"n": float("nan")}, {"set": {1}}]
ARGUMENTS += [{1: "a", "b": 2}, {"s": "\ud800"}, {"n": 1e-7}]


@pytest.fixture
def stored(tmp_path):
    return lambda name: shutil.copytree(Path(__file__).with_name("stored") / name, tmp_path / "copy")


def send(outbox, **options):
    with WitnessServer() as server:
        with WitnessSealer(server.url, api_key=API_KEY, outbox=outbox, close_timeout=60, **options) as sealer:
            assert sealer.flush(60)
            before = sealer.status()[:3]
            sealer.resend_refused()
        return server, before, sealer


def test_a_first_format_trail_is_audited_recovered_and_continued(stored):
    trail = stored("1/trail")
    assert findings(trail, head=HEAD) == ["unsealed", "gap"]
    with BatchSealer(trail, key=KEY) as sealer:
        sealer("lookup", ruling(tool_call_id="d"), {})
    assert (call_ids(trail), findings(trail, head=HEAD)) == (list("abcd"), ["gap"])
    assert arguments_match(events(trail)[0], {"order": "a"}, KEY)
    assert audit(trail, KEYS).without_result == 1, "release 0.1 recorded no results, so none of its calls lacks one"


def test_a_first_format_backlog_is_signed_whole_and_once(stored):
    trail = stored("1-backlog/trail")
    assert "holds 6 records" in audit(trail, KEYS).findings[0].message
    for _ in range(2):
        BatchSealer(trail, key=KEY).close()
    assert (call_ids(trail), findings(trail)) == (list(map(str, range(14))), [])
    assert [call.outcome for call in audit(trail, KEYS).calls()] == OUTCOMES * 2
    assert all(arguments_match(event, value, KEY) for event, value in zip(events(trail), ARGUMENTS * 2, strict=True))
    assert_issuer_accepts(trail, DID_JSON)


def test_a_first_format_trail_cannot_be_decided_again_and_is_not_accused(stored):
    BatchSealer(trail := stored("1-backlog/trail"), key=KEY).close()
    report = audit(trail, KEYS, policy_keys=KEYS)
    assert (report.exit_status, report.decided_again, report.not_decided_again.total()) == (3, 0, 14)


def test_an_edited_first_format_entry_is_never_signed(stored):
    log = stored("1-backlog/trail") / "journal/open.log"
    log.write_bytes(log.read_bytes().replace(b'"tool_call_id":"12"', b'"tool_call_id":"forged"'))
    BatchSealer(trail := log.parents[1], key=KEY).close()
    assert (call_ids(trail)[-2:], findings(trail)) == (["11", "13"], ["gap"])


def test_a_first_format_log_with_a_damaged_header_loses_no_entry(stored):
    log = stored("1-backlog/trail") / "journal/open.log"
    log.write_bytes(bytes(20) + log.read_bytes()[20:])
    BatchSealer(trail := log.parents[1], key=KEY).close()
    assert (len(call_ids(trail)), findings(trail)) == (14, [])


def test_a_log_in_an_unknown_format_is_refused(stored):
    log = stored("1/trail") / "journal/open.log"
    log.write_bytes(log.read_bytes().replace(b"journal/1", b"journal/7"))
    with pytest.raises(InputError, match="journal/7"):
        BatchSealer(log.parents[1], key=KEY)


def test_a_first_format_outbox_sends_only_what_was_pending(stored):
    server, before, _ = send(stored("1/outbox"))
    assert (server.tools()[0], before) == ("c", (2, 0, 1))
    assert server.requests[0]["decisionId"] == "38a8d21973057c95113e39e532602868", "the id that it always had"


def test_a_first_format_outbox_keeps_its_answers_and_can_resend_what_was_refused(stored):
    server, before, sealer = send(stored("1-backlog/outbox"), chain_key="good")
    assert (server.tools(), before, sealer.status()[:3]) == (list("defgc"), (6, 0, 1), (7, 0, 0))
    assert {request["chainKey"] for request in server.requests} == {"good"}
    tools = [result["reply"]["record"]["decision"]["inputs"]["tool"] for result in sealer.results()]
    assert sorted(tools) == list("abcdefg")


def test_a_second_format_trail_is_recovered_and_decided_again(stored):
    trail = stored("2/trail")
    assert findings(trail) == ["unsealed"]
    BatchSealer(trail, key=KEY).close()
    report = audit(trail, KEYS, policy_keys=KEYS)
    assert (report.findings, report.decided_again) == ([], 3)
    assert [(call.words, call.arguments, call.result_words) for call in report.calls()] == [
        ("allowed", {"amount": 5}, "finished"),
        ("blocked", {"amount": 500}, ""),
        ("allowed", {"amount": 7.5}, "finished"),
    ]
    assert arguments_match(events(trail)[0], {"amount": 5, "order": "A-17"}, KEY)
    assert result_matches(events(trail)[-1], "paid", KEY)


def test_a_second_format_outbox_sends_only_what_was_pending(stored):
    server, before, _ = send(stored("2/outbox"))
    assert (server.tools(), before) == (list("cdb"), (3, 0, 1))
