"""Check 9, rows, OpenTelemetry attributes, corrections and bundles."""

import itertools
import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import csoai_min
from csoai_extras.signing.keys import SigningKey
from csoai_min import STATES, link_corrections, load_keys, verify_bundle, verify_bytes
from tests.core.pairs import verify_every_way
from tests.core.strategies import json_values
from tests.support import numbered
from tests.support.evidence import ABSENT, DID_JSON, KEY, KEYS, bundle_of, event, forge_batch, forge_files

OLD = event()
NEW = event(state="DIVERGENT", supersedes={"event_id": OLD["event_id"], "sha256": OLD["event_id"][7:]})
BUNDLE = bundle_of(forge_files([OLD, NEW]), NEW["event_id"])
NO_KEY = load_keys(SigningKey("did:web:other.invalid#key", bytes(32)).did_document())


def verify(*events, keys=KEYS, **options):
    return verify_bytes(*forge_files(events, **options), keys)


def row(**changes):
    [found] = verify_every_way(forge_files([event(**changes)]), KEYS).rows()
    return found


def test_a_row_has_the_documented_fields():
    assert row() == {
        "bundle": "<bundle>",
        "verification": "VALID",
        "state": "CONSISTENT",
        "event_id": OLD["event_id"],
        "subject": "https://tools.example.org/mcp",
        "method": "count-tools",
        "reason": "batch.json and events.jsonl are as signed",
        "signer": KEY.key_id,
    }


@pytest.mark.parametrize(
    "changes",
    [
        *({"state": state} for state in ("PASS", "VALID", "INVALID", "consistent", None, ["CONSISTENT"], ABSENT)),
        *({"schema": schema} for schema in ("csoai.evidence-event/0.2", ABSENT)),
        *({"subject": subject} for subject in (None, "text", {}, {"locator": ""}, {"locator": 1e-7})),
        *({"method": method, "state": "DIVERGENT"} for method in (ABSENT, [], {"id": 7})),
        *({"negative_control": control} for control in (ABSENT, None, {}, [], {"got": "DIVERGENT"})),
        *({"negative_control": {"expected": same, "got": same}} for same in ("NOT_RUN", None, "", True)),
        {"negative_control": {"expected": "DIVERGENT", "got": "CONSISTENT"}},
        {"negative_control": {"expected": "DIVERGENT", "got": "NOT_RUN"}},
    ],
    ids=numbered,
)
def test_an_event_that_does_not_support_its_word_is_uncheckable(changes):
    found = row(**changes, value=1)
    assert (found["verification"], found["state"], "value" in found) == ("VALID", "UNCHECKABLE", False)
    assert found["reason"].startswith("events.jsonl line 1: ")


@pytest.mark.parametrize("state", STATES[1:])
def test_only_consistent_needs_a_control(state):
    found = row(state=state, negative_control=ABSENT, limits=None, claim=7, unknown="member")
    assert (found["state"], "line 1" in found["reason"]) == (state, False)


@pytest.mark.parametrize("value", [0, 0.0, -1.5, 2e-6, 1e-7, 1e16, 2**63 + 1, 1.7976931348623157e308])
def test_a_measured_number_is_shown(value):
    assert row(value=value)["value"] == value
    assert verify(event(value=value)).otel()[0]["gen_ai.evaluation.score.value"] == float(value)


@pytest.mark.parametrize(
    ("state", "value"),
    [("UNMEASURED", 0), ("UNCHECKABLE", 0.5), *(("PARTIAL", value) for value in (True, "0.9", [1], -(10**400)))],
    ids=range(6),
)
def test_any_other_value_is_withheld_and_the_word_stands(state, value):
    found = row(state=state, value=value)
    assert (found["state"], "value" in found, "line 1" in found["reason"]) == (state, False, True)


def test_a_whole_number_is_reported_alike_however_it_is_written():
    shown = [repr(row(value=value)["value"]) for value in (3.0, 3, -0.0, 2.0**53 - 1, 2.0**53, -(2.0**53), 2e-6)]
    assert shown == ["3", "3", "0", "9007199254740991", "9007199254740992.0", "-9007199254740992.0", "2e-06"]


def test_the_signed_dates_are_reported_as_they_are():
    result = verify(OLD, event(claim={"read_at": 7}), as_of="whenever")
    assert (result.as_of, [e.read_at for e in result.events]) == ("whenever", ["2027-01-01T00:00:00Z", None])
    assert verify(as_of=7).as_of is None


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("1970-01-02", 86400),
        ("1970-01-01T01:00:01.5+01:00", 1.5),
        ("1970-01-01t00:00:00.250000999z", 0.25),
        *((text, None) for text in ("", "soon", "1970-13-01", "1.5", None, 7, ["."], [], b"1970-01-01")),
    ],
)
def test_times(text, seconds, monkeypatch):
    assert csoai_min.parse_time(text) == seconds
    monkeypatch.setattr(csoai_min, "sys", SimpleNamespace(version_info=(3, 10)))
    assert csoai_min.parse_time(text) == seconds
    monkeypatch.setattr(csoai_min, "sys", SimpleNamespace(version_info=(3, 11)))
    assert csoai_min.parse_time("1970-01-01T00:00:01Z") == 1


def test_of_several_corrections_the_latest_signed_one_wins_in_any_order():
    def correction(value, as_of):
        return verify(event(value=value, supersedes={"event_id": OLD["event_id"]}), as_of=as_of)

    def winners(*corrections):
        orders = itertools.permutations([verify(OLD), *corrections])
        return {e.superseded_by for order in orders for r in link_corrections(order) for e in r.events} - {None}

    for value, other in itertools.permutations(range(2)):  # Whichever id sorts last.
        later = correction(value, "2027-01-01T00:00:00.2Z")
        for as_of in ("2027-01-01T01:00:00.1+01:00", "1960-01-01", "unreadable", ABSENT):
            assert winners(later, correction(other, as_of)) == {later.events[0].event_id}
    assert len(winners(correction(1, "2027-01-01"), correction(2, "2027-01-01"))) == 1


def test_running_out_of_memory_is_our_own_failure(monkeypatch):
    def refuse(*arguments, **options):
        raise MemoryError

    files = forge_files([OLD])
    monkeypatch.setattr(json, "loads", refuse)
    for result in (csoai_min.verify_bytes(*files, KEYS), verify_bundle("{}", KEYS)):
        assert result[:3] == ("<bundle>", "UNCHECKABLE", "the verifier failed with MemoryError()")


def test_otel_attributes():
    assert verify(OLD).otel() == [
        {
            "gen_ai.evaluation.name": "count-tools",
            "gen_ai.evaluation.score.label": "CONSISTENT",
            "gen_ai.evaluation.explanation": "It lists 3 tools.",
            "csoai.event_id": OLD["event_id"],
        }
    ]
    bare = {"gen_ai.evaluation.name": "csoai-evidence"}
    assert verify(OLD, event_ids=[]).otel() == [{**bare, "gen_ai.evaluation.score.label": "INVALID"}]
    broken = event(method=None, claim=None)
    label = {"gen_ai.evaluation.score.label": "UNCHECKABLE", "csoai.event_id": broken["event_id"]}
    assert verify(broken).otel() == [bare | label]


def test_only_a_valid_result_is_truthy_or_holds_anything():
    assert verify()
    for result in (verify(OLD, event_ids=[]), verify(OLD, schema="other"), verify(OLD, keys=NO_KEY)):
        assert not result
        assert result[3:] == (None, (), (), None, None, None)
        assert [found["state"] for found in result.rows()] == [result.verification]
        assert result.verification in repr(result)


def test_results_cannot_be_changed():
    result = verify(OLD)
    with pytest.raises(AttributeError):
        result.verification = "INVALID"
    with pytest.raises(AttributeError):
        result.events[0].state = "DIVERGENT"
    result.events[0].data["subject"]["locator"] = "changed"
    next(result.rows())["state"] = "changed"
    assert (result.events[0].data, next(result.rows())["state"]) == (OLD, "CONSISTENT")


def test_the_whole_event_is_what_was_hashed_even_after_the_file_changes(tmp_path):
    result = csoai_min.verify_dir(forge_batch(tmp_path, [OLD]), KEYS)
    lean = csoai_min.verify_dir(tmp_path, KEYS, keep_events=False)
    record = (tmp_path / "batch.json").read_bytes()
    forge_batch(tmp_path, [NEW])
    assert (result.events[0].data, result.record, list(lean.rows())) == (OLD, record, list(result.rows()))
    with pytest.raises(ValueError, match="keep_events"):
        _ = lean.events[0].data


def test_a_long_value_is_cut_short_in_a_reason():
    found = row(state="x" * 10_000)
    assert (found["verification"], "x..." in found["reason"], len(found["reason"]) < 400) == ("VALID", True, True)


def test_a_correction_reaches_across_batches_of_one_did_only(tmp_path):
    rotated, stranger = SigningKey(KEY.did + "#next", bytes(32)), SigningKey("did:web:other.invalid#key", bytes(32))
    for name, key in (("a", rotated), ("b", stranger)):
        (tmp_path / name).write_bytes(key.did_document())
    keys = load_keys(DID_JSON, tmp_path / "a", tmp_path / "b")
    old = verify(OLD, event(value=1))

    def marks(*results):
        return [e.superseded_by for result in link_corrections(results) for e in result.events]

    assert marks(old, verify(NEW, key=rotated, keys=keys)) == [NEW["event_id"], None, None]
    assert marks(verify(NEW), old) == [None, NEW["event_id"], None]
    assert marks(old, verify(NEW, key=stranger, keys=keys)) == [None] * 3
    assert marks(old, verify(NEW, event_ids=[])) == [None] * 2


@pytest.mark.parametrize(
    "form", [dict, json.dumps, lambda b: json.dumps(b).encode("utf-16"), lambda b: "\ufeff" + json.dumps(b)]
)
def test_a_bundle_gives_the_event_that_it_cites(form):
    assert [e.data for e in verify_bundle(form(BUNDLE), KEYS).events] == [NEW]
    [old] = verify_bundle(form({**BUNDLE, "event_id": OLD["event_id"]}), KEYS).events
    assert (old.state, old.superseded_by) == ("CONSISTENT", NEW["event_id"])


@pytest.mark.parametrize(
    "bundle",
    [
        {**BUNDLE, "event_id": "sha256:0"},
        {**BUNDLE, "events": BUNDLE["events"][:-50]},
        {**BUNDLE, "batch": BUNDLE["batch"] + "\ud800"},
        json.dumps(BUNDLE)[:-1],
        "\ufeff" + json.dumps(BUNDLE)[:-1],
        *(json.dumps(BUNDLE)[:-1].encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
        json.dumps(BUNDLE, indent=2, sort_keys=True)[:99],
        *(json.dumps({name: "x", **BUNDLE})[:30] for name in BUNDLE),
        json.dumps(BUNDLE)[:-1] + ', "event_id": "sha256:0"}',
        json.dumps(BUNDLE).encode().replace(b"It lists", b"\xff"),
    ],
    ids=numbered,
)
def test_a_changed_or_cut_bundle_is_invalid(bundle):
    assert verify_bundle(bundle, KEYS).verification == "INVALID"


@pytest.mark.parametrize(
    "bundle",
    [
        *(None, "", "I could not find it.", "{'batch': 'x'}", '{"answer": "cut', 7, [BUNDLE], b"\xff\xfe\x00"),
        *({name: value for name, value in BUNDLE.items() if name != lost} for lost in BUNDLE),
        {**BUNDLE, "batch": json.loads(BUNDLE["batch"])},
        json.dumps(BUNDLE) + " Anything else?",
    ],
    ids=numbered,
)
def test_what_is_not_a_bundle_is_not_accused(bundle):
    result = verify_bundle(bundle, KEYS)
    assert (result.verification, "bundle" in result.reason) == ("UNCHECKABLE", True)


def test_a_bundle_past_a_limit_names_it(monkeypatch):
    assert "limit" in verify_bundle("[" * 9999, KEYS).reason
    monkeypatch.setattr(csoai_min, "MAX_BUNDLE", 1000)
    result = verify_bundle(json.dumps(BUNDLE), KEYS)
    assert (result.verification, "limit" in result.reason) == ("UNCHECKABLE", True)


def test_a_bundle_under_an_unknown_key_is_not_accused_of_its_event_id():
    assert verify_bundle({**BUNDLE, "event_id": "x"}, NO_KEY).verification == "UNVERIFIABLE_KEY"


@given(
    json_values() | st.binary() | st.builds(lambda k, v: {**BUNDLE, k: v}, st.sampled_from(list(BUNDLE)), json_values())
)
def test_no_bundle_raises(bundle):
    result = verify_bundle(bundle, KEYS)
    assert not result
    assert "verifier failed" not in result.reason


@pytest.mark.parametrize("form", [str, str.encode])
def test_a_cut_bundle_is_known_by_its_first_200_characters(form):
    for width, verification in ((200, "INVALID"), (201, "UNCHECKABLE")):
        assert verify_bundle(form('{"batch":"'.rjust(width)), KEYS).verification == verification
