"""Checks 5 to 8."""

import json
from hashlib import sha256

import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

import csoai_min
from csoai_extras.signing import envelope
from csoai_min import MAX_DEPTH, verify_bytes
from tests.core.pairs import PAIRS, hold_to_the_reference, verify_every_way
from tests.core.strategies import floats, json_values
from tests.support import numbered
from tests.support.evidence import ABSENT, BULK_KINDS, KEY, KEYS, bulk_events, event, forge_files, line_of

ONE, TWO = event(), event(state="DIVERGENT")
LINES = line_of(ONE) + line_of(TWO)


def verify(events=(ONE, TWO), **options):
    return verify_every_way(forge_files(events, **options), KEYS)


def with_id_of(preimage, members):
    """Verify a one-line batch whose signer took the id over `preimage` and wrote `members` on the line."""
    event_id = "sha256:" + sha256(preimage.encode(errors="surrogatepass")).hexdigest()
    line = f'{{"event_id":"{event_id}",{members}}}'.encode()
    return verify([{"event_id": event_id}], raw=line).verification


@pytest.mark.parametrize(
    "options",
    [
        {"event_ids": [TWO["event_id"], ONE["event_id"]]},
        {"event_ids": [ONE["event_id"]]},
        {"event_ids": [ONE["event_id"], TWO["event_id"], ONE["event_id"]]},
        {"event_ids": {ONE["event_id"]: 1, TWO["event_id"]: 1}},
        {"event_ids": ABSENT},
        {"events_file": {"sha256": None}},
        {"events_file": {"n_events": 3}},
        {"events_file": {"n_events": 0}},
        {"events_file": {"n_events": "2"}},
        {"events_file": {"bytes": len(LINES) + 1}},
        {"state_counts": {"CONSISTENT": 1}},
        {"state_counts": {}},
        {"state_counts": {"CONSISTENT": 1, "DIVERGENT": 1, "PARTIAL": 1}},
        {"state_counts": {"CONSISTENT": 1, "DIVERGENT": True}},
        {"state_counts": ["CONSISTENT", "DIVERGENT"]},
        *({"raw": LINES + junk} for junk in (b"junk", b"[]", b"null", b"{}", b'{"event_id":7}', b"\xff", line_of(ONE))),
        {"raw": LINES.replace(b"\n", b"\r")},
        {"raw": LINES.replace(b"\n", b"")},
        *({"raw": LINES.replace(b"\n", b" %c\n" % byte)} for byte in range(128) if byte not in b" \t\r\n"),
        {"raw": LINES.replace(b', "state"', b',\n"state"')},
    ],
    ids=numbered,
)
def test_signed_parts_that_contradict_each_other_are_invalid(options):
    assert verify(**options).verification == "INVALID"


@pytest.mark.parametrize(
    "options",
    [
        {"events_file": {"bytes": len(LINES), "n_events": 2.0, "name": "../elsewhere"}},
        {"events_file": {"bytes": None, "n_events": None, "sha256": sha256(LINES).hexdigest().upper()}},
        {"state_counts": {"CONSISTENT": 1, "DIVERGENT": 1, "PARTIAL": 0}},
        {"state_counts": None},
        {"raw": b"\xef\xbb\xbf" + LINES},
        {"raw": b"\n \t\r\n " + LINES.replace(b"\n", b" \r\n\n")[:-3]},
    ],
    ids=numbered,
)
def test_what_was_signed_is_valid_however_it_was_laid_out(options):
    assert [e.data for e in verify(**options).events] == [ONE, TWO]


def test_state_counts_are_of_the_signed_words():
    events = [event(state="PASS"), event(negative_control=None), event(state=["odd"])]
    result = verify(events, state_counts={"PASS": 1, "CONSISTENT": 1})
    assert [e.state for e in result.events] == ["UNCHECKABLE"] * 3


@pytest.mark.parametrize("schema", ["csoai.evidence-batch/0.2", ABSENT, 1])
def test_an_unknown_batch_format_is_unchecked(schema):
    assert verify(schema=schema).verification == "UNCHECKABLE"


def test_a_repeated_member_in_batch_json_is_invalid():
    batch = forge_files([ONE])[0].replace(b"{", b'{"event_ids": [],', 1)
    assert verify_bytes(batch, envelope(batch, KEY), line_of(ONE), KEYS).verification == "INVALID"


@pytest.mark.parametrize(
    ("preimage", "members"),
    [
        ('{"a":2}', '"a":1,"a":2'),
        ('{"a":{"b":1}}', '"a":{"b":1,"\\u0062":1}'),
        ('{"a":1}', '"a":1,"anchors":{"b":1,"b":1}'),
        ('{"a":1}', '"a":1,"signature":null,"signature":null'),
        ('{"a":1,"b":"\\"\\""}', '"a":0,"a":1,"b":"\\u0022\\u0022"'),
        ('{"a":1}', '"a":0,"a":1,"anchors":"\\u0022\\u0022"'),
        ('{"a":1}', '"a":0,"a":1,"anchors":1e-7'),
        ('{"a":1}', '"event_id":0,"a":1'),
        ('{"a":1e-7}', '"a":0,"a":1e-7'),
        ('{"a":123}', '"a":"\\ud800123\\ud800"'),
        ('{"a":"\ud800"}', '"a":"\\ud800"'),
        ('{"a":1.0}', '"a":1.0'),
        ('{"a":-0.0}', '"a":-0.0'),
        ('{"a":1e-07}', '"a":1e-07'),
        ('{"a":1e-09}', '"a":1e-09'),
        ('{"a":-9e-05}', '"a":-9e-05'),
        ('{"a":1e+16}', '"a":1e+16'),
        ('{"a":1e16}', '"a":1e16'),
        ('{"a":1e-6}', '"a":1e-6'),
        ('{"a":-9.9e-6}', '"a":-9.9e-6'),
        ('{"a":1E-7}', '"a":1e-7'),
        ('{"a":null}', '"a":1e999'),
        ('{"a":null}', '"a":NaN'),
        ('{"a":1}', '"a":1.5'),
        ('{"\uff0c\\"x":1,"\U00010000":1}', '"\uff0c\\"x":1,"\U00010000":1'),
        ('{"\uff0c\uff0cx":1,"\U00010000":1}', '"\uff0c\uff0cx":1,"\U00010000":1'),
        ('{"a":[{"\uffff":1,"\U00010000":1}]}', '"a":[{"\uffff":1,"\U00010000":1}]'),
        ('{"a":1000000000000000000000}', '"a":1e21'),
        ('{"a":9007199254740992}', '"a":9007199254740993'),
        ('{"a":NaN}', '"a":NaN'),
        ('{"a":1}', '"a":1,"anchors":NaN'),
        ('{"a":Infinity}', '"a":1e999'),
        ('{"b":1,"a":1}', '"b":1,"a":1'),
        ('{"\ue000":1,"\U00010000":1}', '"\ue000":1,"\U00010000":1'),
        ('{"\uff0c":1,"\U0010ffff\\"x":1}', '"\uff0c":1,"\U0010ffff\\"x":1'),
    ],
)
def test_an_id_over_anything_but_the_canonical_bytes_is_invalid(preimage, members):
    assert with_id_of(preimage, members) == "INVALID"


@pytest.mark.parametrize(
    ("preimage", "members"),
    [
        ('{"a":"\\"","b":"é/"}', '"b":"\\u00e9\\/","a":"\\u0022"'),
        ('{"a":[0,1,100,0.00001,1e-7,1e-10,1e+21]}', '"a":[-0.0,1.0,1E2,1e-05,1e-07,1e-10,1e21]'),
        ('{"\U00010000":1,"\ue000":1}', '"\ue000":1,"\U00010000":1'),
        ('{"a":[0.000001,-0.0000099,9007199254740991]}', '"a":[1e-6,-9.9e-6,9007199254740991.0]'),
        ('{"a":295147905179352830000}', '"a":2.9514790517935283e20'),
        ('{"a":[295147905179352825856,0.5,1e+21,-1e+21]}', '"a":[2.9514790517935283e20,0.5,1e21,-1e21]'),
        ('{"a":{"anchors":1,"event_id":2}}', '"a":{"anchors":1,"event_id":2},"signature":{"x":1e-7},"anchors":[]'),
    ],
)
def test_an_id_over_the_canonical_bytes_is_valid(preimage, members):
    assert with_id_of(preimage, members) == "VALID"


@settings(max_examples=300)
@given(json_values(), json_values(), st.booleans(), st.booleans())
def test_ids_agree_with_rfc8785(observed, anchors, ensure_ascii, sort_keys):
    body = {"observed": observed}
    signed = {**body, "anchors": anchors, "event_id": "sha256:" + sha256(rfc8785.dumps(body)).hexdigest()}
    raw = json.dumps(signed, ensure_ascii=ensure_ascii, sort_keys=sort_keys).encode()
    assert [e.data for e in verify([signed], raw=raw).events] == [signed]


@settings(max_examples=300)
@given(json_values(st.integers()), json_values(), st.sampled_from(["", "", '"a":0,', '"anchors":1,']), st.booleans())
def test_the_short_cut_accepts_only_what_the_reference_path_does(value, anchors, repeat, ensure_ascii):
    members = json.dumps(
        {"event_id": "?", **event(event_id="?"), "a": value, "anchors": anchors}, ensure_ascii=ensure_ascii
    )
    hold_to_the_reference(("{" + repeat + members[1:]).encode())


@settings(max_examples=1000)
@given(floats, st.sampled_from(["{!r}", "{:.17e}", "{:.3E}", "{:.25f}"]))
def test_the_short_cut_reads_each_number_as_the_reference_path_does(number, layout):
    line = line_of(event(event_id="?", value=12345)).replace(b"12345", layout.format(number).encode())
    hold_to_the_reference(line)


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.name)
@pytest.mark.parametrize("kind", [kind for kind in BULK_KINDS if kind != "numbers"])
def test_ordinary_events_take_the_short_cut(kind, pair):
    usual = [*list(bulk_events(3, kind))[1:], event(value=1.0), event(value=0.0), event(value=-1e-4, limits="a\\b")]
    assert all(csoai_min._identify_quickly(line_of(item)[:-1], pair) for item in usual)


def test_with_msgspec_small_numbers_take_the_short_cut_too():
    lines = [line_of(item) for item in bulk_events(2, "numbers")]
    assert all(csoai_min._identify_quickly(line, pair) for line in lines for pair in PAIRS[1:])


@pytest.mark.parametrize("member", ["observed", "anchors"])
def test_the_nesting_limit_holds_for_events(member):
    def nested(depth):
        return event(**{member: json.loads("[" * depth + "]" * depth)})

    assert verify([nested(MAX_DEPTH - 1)])
    result = verify([ONE, nested(MAX_DEPTH)])
    assert result.verification == "UNCHECKABLE"
    assert f"line 2 nests deeper than the limit of {MAX_DEPTH}" in result.reason


@pytest.fixture
def small_limit(monkeypatch):
    """test_limits.py tries the limits at their real size."""
    monkeypatch.setattr(csoai_min, "MAX_SMALL", 2000)
    return 2000


@pytest.mark.parametrize("chunk", [1, len(line_of(ONE)), 9999])
@pytest.mark.parametrize("ending", [b"", b"\n"])
def test_the_line_limit_is_exact(ending, chunk, small_limit, monkeypatch):
    monkeypatch.setattr(csoai_min, "_CHUNK", chunk)
    assert verify(raw=line_of(ONE) + line_of(TWO)[:-1].rjust(small_limit) + ending)
    for excess in (1, 2, 5000):
        result = verify(raw=line_of(ONE) + line_of(TWO)[:-1].rjust(small_limit + excess) + ending)
        assert result[1:3] == ("UNCHECKABLE", "events.jsonl line 2 is larger than the limit of 0 MiB")


def test_the_lines_after_the_longest_do_not_count_towards_it(small_limit):
    assert verify([ONE, TWO, ONE], raw=line_of(ONE) + line_of(TWO)[:-1].ljust(small_limit) + b"\n" + line_of(ONE))


def test_an_envelope_past_its_limit_is_unchecked(small_limit):
    batch, signed, events = forge_files([ONE])
    assert verify_bytes(batch, signed.ljust(small_limit), events, KEYS)
    assert verify_bytes(batch, signed.ljust(small_limit + 1), events, KEYS).verification == "UNCHECKABLE"


@pytest.mark.parametrize("chunk", [1, 7, len(line_of(ONE)), len(line_of(ONE)) + 1])
def test_chunk_boundaries_change_nothing(chunk, monkeypatch):
    events = [ONE, event(claim={"text": "é🙂"}, state="PASS"), TWO]
    size, counts = len(b"".join(map(line_of, events))), {"CONSISTENT": 1, "PASS": 1, "DIVERGENT": 1}
    batch, signed, raw = forge_files(events, events_file={"bytes": size}, state_counts=counts)
    whole = verify_bytes(batch, signed, raw, KEYS)
    assert whole.sha256 == sha256(batch).hexdigest()
    monkeypatch.setattr(csoai_min, "_CHUNK", chunk)
    assert verify_bytes(batch, signed, raw, KEYS) == whole
    assert whole.reason == "batch.json and events.jsonl are as signed"
    assert "line 2" in whole.events[1].reason
    assert "line ends" in verify_bytes(batch, signed, raw.replace(b"\n", b"\r\n"), KEYS).reason


@pytest.mark.parametrize(
    ("signed", "found", "resaved"),
    [
        (LINES, LINES.replace(b"\n", b"\r\n"), True),
        (LINES.replace(b"\n", b"\r\n"), LINES, True),
        (LINES, b"\xef\xbb\xbf" + LINES, True),
        (LINES, LINES[:-1], True),
        (LINES[:-1], LINES, True),
        (LINES, LINES.replace(b"\n", b"\r\n").replace(b"none", b"some"), False),
        (LINES, LINES[:-9], False),
        (LINES, b"", False),
    ],
    ids=range(8),
)
def test_resaved_bytes_are_invalid_and_the_cause_is_named_only_when_proven(signed, found, resaved):
    batch, signature, _ = forge_files([ONE, TWO], raw=signed)
    result = verify_bytes(batch, signature, found, KEYS)
    assert (result.verification, "line ends" in result.reason) == ("INVALID", resaved)


def test_a_fault_early_in_a_long_file_is_not_taken_for_changed_bytes(monkeypatch):
    monkeypatch.setattr(csoai_min, "_CHUNK", 10)
    events = [event(event_id="sha256:0"), ONE, TWO]
    assert verify(events).reason == "events.jsonl line 1: its event_id is not the digest of its content"


@given(st.sampled_from([*ONE, "supersedes"]), json_values(st.integers()))
def test_no_signed_event_raises_or_hides_its_neighbours(member, value):
    result = verify([ONE, event(**{member: value}) if member != "event_id" else TWO, TWO])
    assert [result.events[0].state, result.events[2].state] == ["CONSISTENT", "DIVERGENT"]
    assert result.events[1].state in csoai_min.STATES
    json.dumps([*result.rows(), *result.otel()], allow_nan=False)


@given(st.sampled_from(["event_ids", "state_counts", "schema", "as_of"]), json_values())
def test_no_signed_record_raises(member, value):
    assert "verifier failed" not in verify(**{member: value}).reason
