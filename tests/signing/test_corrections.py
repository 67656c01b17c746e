"""Event ids, dates and corrections."""

import json
import os
from datetime import date, datetime, timedelta, timezone
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csoai_extras.cli import main
from csoai_extras.signing import OldBatch, encode_event, generate_key, make_event, sign_events
from csoai_extras.signing.dates import read_date
from csoai_min import InputError, link_corrections, verify_dir, verify_each
from tests.support.evidence import ABSENT, KEY, KEY_FILE, KEYS, event, forge_batch, line_of

OLD_ID = event()["event_id"]
PARTS = {name: event()[name] for name in ("subject", "claim", "method", "declared", "observed", "limits")}


def made(**changes):
    return make_event(**{**PARTS, "state": "PARTIAL", **changes})


def sign(item, *words, key=KEY_FILE):
    Path("in.jsonl").write_bytes(line_of(item))
    return main(["sign", "in.jsonl", "--key", str(key), "--out", "new", *words])


def as_of(folder):
    return json.loads(verify_dir(folder, KEYS).record)["as_of"]


def test_make_event_gives_the_id_that_verify_reports():
    item = made(value=3.0, profile="csoai.route-evidence/0.1")
    sign_events([item], KEY, "out")
    [signed] = verify_dir("out", KEYS).events
    assert (signed.event_id, signed.data["profile"]) == (item["event_id"], "csoai.route-evidence/0.1")


def test_an_event_that_changed_after_it_got_its_id_is_refused_with_the_way_out():
    with pytest.raises(InputError, match="remove its event_id"):
        encode_event({**made(), "observed": 9})
    with pytest.raises(InputError, match="cannot have an id"):
        made(observed=float("nan"))


@pytest.mark.parametrize("supersedes", [OLD_ID[:19], OLD_ID[7:19], OLD_ID, {"event_id": OLD_ID[:19]}])
def test_the_short_id_that_verify_prints_names_the_corrected_event(supersedes):
    sign_events([event(state="PARTIAL"), event()], KEY, "old")
    assert sign(event(event_id=ABSENT, value=1, supersedes=supersedes), "--old-batch", "old") == 0
    old, new = link_corrections(verify_each(["old", "new"], KEYS))
    assert [e.superseded_by for e in old.events] == [None, new.events[0].event_id]
    assert new.events[0].data["supersedes"] == {"event_id": OLD_ID, "sha256": OLD_ID[7:]}


def test_make_event_takes_a_short_id_with_the_old_batch():
    sign_events([event()], KEY, "old")
    for old_batch in ("old", Path("old/batch.json"), OldBatch("old")):
        assert made(supersedes=OLD_ID[:19], old_batch=old_batch) == made(supersedes=OLD_ID)
    with pytest.raises(InputError, match="short id"):
        made(supersedes=OLD_ID[:19])


@pytest.mark.parametrize(
    ("supersedes", "words", "cause"),
    [
        (OLD_ID[:19], [], "--old-batch"),
        ("sha256:" + "f" * 12, ["--old-batch", "old"], "no such event"),
        ("sha256:" + "f" * 64, ["--old-batch", "old"], "no such event"),
        ("sha256:" + "0" * 12, ["--old-batch", "old"], "several events"),
        (OLD_ID[:12], ["--old-batch", "old"], "12 or more digits"),
        (OLD_ID[:19], ["--old-batch", "elsewhere"], "as an old batch"),
    ],
)
def test_an_id_that_would_correct_nothing_is_refused(supersedes, words, cause, capsys):
    forge_batch("old", [event()], event_ids=[OLD_ID, "sha256:" + "0" * 64, "sha256:" + "0" * 63 + "1"])
    assert sign(event(event_id=ABSENT, supersedes=supersedes), *words) == 2
    assert cause in capsys.readouterr().err
    assert not os.path.exists("new")


def test_a_correction_of_another_issuers_batch_is_refused(capsys):
    sign_events([event()], KEY, "old")
    generate_key("did:web:other.invalid", "key.json", "did.json")
    assert sign(event(event_id=ABSENT, supersedes=OLD_ID[:19]), "--old-batch", "old", key="key.json") == 2
    assert "would not count" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("given", "signed"),
    [
        ("2026-12-01", "2026-12-01T00:00:00Z"),
        ("2026-12-01T09:00:00Z", "2026-12-01T09:00:00Z"),
        ("2026-12-01 00:30+02:00", "2026-11-30T22:30:00Z"),
        ("2026-12-01T09:00:00.123456789Z", "2026-12-01T09:00:00.123Z"),
    ],
)
def test_as_of_sets_the_batchs_date(given, signed):
    assert sign(event(), "--as-of", given) == 0
    assert as_of("new") == json.loads(Path("new/batch.signed.json").read_bytes())["payload"]["artifact"]["as_of"]
    assert as_of("new") == signed


def test_a_batch_is_dated_now_unless_told_otherwise():
    before = datetime.now(timezone.utc) - timedelta(milliseconds=1)
    sign_events([event()], KEY, "now")
    assert before <= read_date(as_of("now")) <= datetime.now(timezone.utc)
    sign_events([event()], KEY, "then", as_of=date(2026, 5, 1))
    assert as_of("then") == "2026-05-01T00:00:00Z"


@pytest.mark.parametrize(
    "text",
    ["", "yesterday", "01/02/2027", "2027-02-30", "2027-01-01T09:00:00", "20270101", "٢٠٢٧-01-01", "2027-01-01Z"],
)
def test_dates_must_be_dates(text, capsys):
    assert sign(event(), "--as-of", text) == 2
    assert "--as-of must be a date" in capsys.readouterr().err
    with pytest.raises(InputError, match="as_of must be a date"):
        sign_events([event()], KEY, "new", as_of=text)
    with pytest.raises(InputError, match="read_at must be a date"):
        encode_event(made(claim={"text": "x", "read_at": text}))
    assert os.listdir() == ["in.jsonl"]


def test_make_event_takes_a_datetime_only_with_its_zone():
    moment = datetime(2027, 1, 1, 9, tzinfo=timezone(timedelta(hours=2)))
    assert made(claim={"text": "x", "read_at": moment})["claim"]["read_at"] == "2027-01-01T07:00:00Z"
    with pytest.raises(InputError, match="zone"):
        made(claim={"text": "x", "read_at": moment.replace(tzinfo=None)})


@given(st.datetimes(datetime(1970, 1, 2), datetime(2100, 1, 1)), st.integers(-1439, 1439))
def test_any_time_with_a_zone_is_read_as_that_moment(moment, minutes):
    moment = moment.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    assert read_date(moment.isoformat()) == moment
