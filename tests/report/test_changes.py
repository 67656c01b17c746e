"""--since"""

import pytest

from tests.report.readers import junit_cases, otlp_records, sarif_results
from tests.report.support import about, rows_of, text_of
from tests.support.evidence import forge_batch

JANUARY, FEBRUARY, MARCH = (f"2026-0{month}-01T00:00:00Z" for month in (1, 2, 3))
SINCE = ("now", "--since", "then")


def changes(then, now):
    forge_batch("then", then)
    forge_batch("now", now)
    return [(row["subject"], row["change"], row["earlier_state"], row["state"]) for row in rows_of(*SINCE)]


@pytest.fixture
def one_of_each(here):
    return changes(
        [about("same"), about("worse"), about("dropped", value=3)],
        [about("same", when=MARCH), about("worse", "DIVERGENT"), about("added")],
    )


def test_new_changed_and_gone(one_of_each):
    assert one_of_each == [
        ("same", "", "", "CONSISTENT"),
        ("worse", "changed", "CONSISTENT", "DIVERGENT"),
        ("added", "new", "", "CONSISTENT"),
        ("dropped", "gone", "", "CONSISTENT"),
    ]
    assert "Changed, CONSISTENT to **DIVERGENT**: `worse`" in text_of(*SINCE, ending="md")
    assert [result["baselineState"] for result in sarif_results(*SINCE)] == ["unchanged", "updated", "new", "absent"]


def test_what_is_gone_never_counts_as_a_pass(one_of_each):
    assert junit_cases(*SINCE)[-1].is_skipped
    assert sarif_results(*SINCE)[-1]["kind"] == "informational"
    record, attributes = otlp_records(*SINCE)[-1]
    assert record.event_name == "csoai.evidence.gone" and not any(".score." in name for name in attributes)
    assert "| CONSISTENT | 2 |" in text_of(*SINCE, ending="md")


def test_another_method_is_another_thing():
    found = changes([about("a")], [about("a", method={"id": "other"})])
    assert [change for _, change, _, _ in found] == ["new", "gone"]


def test_the_latest_event_speaks_for_its_subject_whatever_the_order():
    history = [about("a", "DIVERGENT", FEBRUARY), about("a", when=JANUARY)]
    found = changes(history, [about("a", when=MARCH), *history])
    assert [(change, was) for _, change, was, _ in found] == [("changed", "DIVERGENT"), ("", ""), ("", "")]


def test_a_correction_speaks_for_the_event_that_it_corrects():
    old = about("a", "DIVERGENT", MARCH)
    found = changes([old], [old, about("a", when=JANUARY, corrects=old)])
    assert found == [("a", "", "", "DIVERGENT"), ("a", "changed", "DIVERGENT", "CONSISTENT")]


def test_a_state_that_was_lost_among_events_of_one_date_is_a_change():
    found = changes([about("a"), about("a", "DIVERGENT")], [about("a")])
    assert found == [("a", "changed", "CONSISTENT and DIVERGENT", "CONSISTENT")]


def test_earlier_evidence_is_verified_too():
    forge_batch("now", [about("a")])
    (forge_batch("then", [about("forged")]) / "batch.json").write_text("{}")
    finding, event = rows_of(*SINCE, status=1)
    assert (finding["state"], event["subject"]) == ("INVALID", "a")
    assert "the comparison is incomplete" in finding["reason"]


def test_what_is_gone_may_be_in_a_batch_that_failed():
    forge_batch("then", [about("a")])
    (forge_batch("now", [about("a")]) / "batch.json").write_text("{}")
    for ending in ("html", "md"):
        assert "may be in what did not verify" in text_of(*SINCE, ending=ending, status=1)
