"""What each format says, as read back by other people's libraries."""

import junitparser
import pytest
from sarif.loader import load_sarif_file

from csoai_min import STATES, verify_each
from tests.report.readers import Rendered, junit_cases, otlp_records, sarif_results
from tests.report.support import about, rows_of, text_of
from tests.support.evidence import FIXTURES, KEY, KEYS, forge_batch

MISTAKE = about("mistake", "DIVERGENT")
EVENTS = [*(about(state, state) for state in STATES), MISTAKE, about("mistake", corrects=MISTAKE, value=0)]


@pytest.fixture
def tree(here):
    """An edited batch, then an event in each state, and a corrected one."""
    forge_batch("tree/good batch", EVENTS, as_of="2027-01-02T00:00:00Z")
    (forge_batch("tree/edited", [about("secret")]) / "events.jsonl").write_text("{}\n")
    return "tree"


def test_junit_passes_only_what_is_consistent(tree):
    cases = junit_cases(tree, status=1)
    assert [(case.name.partition(" (")[0], [type(found) for found in case.result]) for case in cases] == [
        ("tree/edited", [junitparser.Error]),
        ("CONSISTENT", []),
        ("DIVERGENT", [junitparser.Failure]),
        *((state, [junitparser.Skipped]) for state in STATES[2:]),
        ("mistake", []),
        ("mistake", [junitparser.Skipped]),
    ]
    assert len({(case.classname, case.name) for case in cases}) == len(cases)
    [failure] = cases[2].result
    assert (
        failure.message == "DIVERGENT: DIVERGENT. DIVERGENT lists 3 tools. Differences: tools declared 3, observed 5."
    )
    assert 'Observed: {"tools":5}' in failure.text and KEY.key_id in failure.text


def test_sarif_fails_what_diverged_and_what_did_not_verify(tree):
    results = sarif_results(tree, status=1)
    assert [(result["ruleId"], result["kind"], result["level"]) for result in results] == [
        ("verification/INVALID", "fail", "error"),
        ("state/CONSISTENT", "pass", "none"),
        ("state/DIVERGENT", "fail", "error"),
        *((f"state/{state}", "open", "none") for state in STATES[2:]),
        ("state/DIVERGENT", "informational", "none"),
        ("state/CONSISTENT", "pass", "none"),
    ]
    assert results[-2]["properties"]["superseded_by"] == EVENTS[-1]["event_id"]
    errors = [record for record in load_sarif_file("report.sarif").get_records() if record["Severity"] == "error"]
    assert [(record["Code"], record["Location"]) for record in errors] == [
        ("verification/INVALID", "tree/edited/events.jsonl"),
        ("state/DIVERGENT", "tree/good%20batch/events.jsonl"),
    ]


def test_otlp_has_the_subject_signer_time_correction_and_error(tree):
    (failed, failure), *_, (corrected, old), (record, new) = otlp_records(tree, status=1)
    assert (failed.severity_text, failed.time_unix_nano, failure["error.type"]) == ("ERROR", 0, "INVALID")
    assert "csoai.signer" not in failure and "error.type" not in old
    assert (record.event_name, record.time_unix_nano) == ("gen_ai.evaluation.result", 1798761600 * 10**9)
    assert (new["csoai.subject"], new["csoai.signer"]) == ("mistake", KEY.key_id)
    assert (new["csoai.time"], new["gen_ai.evaluation.score.value"]) == ("2027-01-01T00:00:00Z", 0.0)
    assert (old["csoai.superseded_by"], new["csoai.supersedes"]) == (new["csoai.event_id"], old["csoai.event_id"])
    assert "gen_ai.evaluation.score.value" not in old and corrected.severity_text == "INFO"


def test_otlp_holds_all_that_the_cores_otel_gives():
    theirs = [attributes for result in verify_each([FIXTURES / "batches"], KEYS) for attributes in result.otel()]
    ours = [attributes for _, attributes in otlp_records(FIXTURES / "batches", status=1)]
    assert len(ours) == len(theirs) == 5
    assert all(any(each.items() <= mine.items() for mine in ours) for each in theirs)


@pytest.mark.parametrize("when", ["0001-01-01T00:00:00+23:00", "1900-01-01", "9999-12-31T23:59:59-23:00", "soon", 7])
def test_any_signed_date_can_be_written(when):
    forge_batch("batch", [about("a", when=when)])
    [(record, _)] = otlp_records("batch")
    assert record.time_unix_nano == 0
    assert all(text_of("batch", ending=ending) for ending in ("html", "md", "csv", "xml"))


def test_an_event_without_a_date_takes_its_batchs():
    forge_batch("batch", [about("a", when=None)], as_of="2026-03-04T05:06:07+01:00")
    assert rows_of("batch")[0]["time"] == "2026-03-04T04:06:07Z"


def test_csv_keeps_numbers_and_accents():
    forge_batch("batch", [about('Zürich, "Ost"', "DIVERGENT", value=-2.5, declared=2**70 + 1, observed=-3)])
    [row] = rows_of("batch")
    assert (row["subject"], row["value"]) == ('Zürich, "Ost"', "-2.5")
    assert (row["declared"], row["observed"]) == (str(2**70 + 1), "-3")


def test_markdown_opens_with_what_needs_attention(tree):
    text = text_of(tree, ending="md", status=1)
    assert (
        text.index("**INVALID** `tree/edited`") < text.index("tools declared 3, observed 5") < text.index("| State |")
    )
    assert "| DIVERGENT | 1 |" in text and "| CONSISTENT | 2 |" in text and "~~DIVERGENT~~ `mistake`" in text
    assert "table" in Rendered(text).tags


def test_markdown_fits_in_a_comment_however_much_there_is():
    long = "`" * 3000
    for folder, states in (("old", STATES), ("new", STATES[::-1])):
        events = [about(f"{n + len(folder) * (folder == 'new') * 50}{long}", states[n % 6]) for n in range(400)]
        forge_batch(f"{folder}/good", events)
    for number in range(40):
        (forge_batch(f"new/{number}{'`' * 200}") / "batch.json").write_text("{}")
    text = text_of("new", "--since", "old", ending="md", status=1)
    assert len(text) < 65_536 and "more, which the HTML and CSV reports list" in text


def test_a_report_without_events_does_not_read_as_a_pass():
    forge_batch("batch", [])
    for ending in ("html", "md"):
        assert "there are no events" in text_of("batch", ending=ending)
    [case] = junit_cases("batch")
    assert case.is_skipped
