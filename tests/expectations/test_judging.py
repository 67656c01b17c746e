"""What each expectation lets through."""

import pytest

from csoai_extras.expectations import Expectations, read_expectations, what_differs
from csoai_min import STATES, InputError, Result
from tests.expectations.support import FRESH, OLD, OTHER, about, batch, failed, outcome
from tests.support.evidence import ABSENT, KEY


@pytest.mark.parametrize("state", STATES)
def test_only_divergent_fails_by_default_and_a_list_replaces_that(state):
    evidence = batch(about("a", state))
    assert bool(outcome(evidence)) is (state != "DIVERGENT")
    assert bool(outcome(evidence, fail_on=["PARTIAL", "UNMEASURED"])) is (state not in ("PARTIAL", "UNMEASURED"))
    assert outcome(evidence, fail_on=[])


@pytest.mark.parametrize("word", ["INVALID", "UNVERIFIABLE_KEY", "UNCHECKABLE"])
def test_what_is_not_valid_fails_whatever_is_selected(word):
    found = outcome(batch(about("a")), Result("other", word, "why"), subject="a", fail_on=[])
    assert found.sentences() == [f"other is {word}: why"]


def test_no_event_is_a_failure():
    assert failed() == failed(batch()) == failed(batch(about("a")), subject="b") == ["subject"]
    assert failed(batch(), batch(about("a"))) == []


@pytest.mark.parametrize(
    ("glob", "subject", "selected"),
    [
        ("https://*.org/*", "https://a.example.org/x/y", True),
        ("a", "ab", False),
        ("b", "ab", False),
        ("A*", "ab", False),
        ("a.c", "abc", False),
        ("a", "a\n", False),
        ("a*", "a\nb", True),
        ("http://[::1]/mcp", "http://[::1]/mcp", True),
        ("v[12]", "v2", True),
        ("[", "a", False),
    ],
)
def test_a_glob_matches_the_whole_subject(glob, subject, selected):
    evidence = batch(about("always"), about(subject, "DIVERGENT"))
    assert failed(evidence, subject=[glob, "al*ay*s"]) == (["fail_on"] if selected else [])


def test_a_required_subject_is_exact_and_is_judged_even_if_not_selected():
    evidence = batch(about("a"), about("bad", "DIVERGENT"), about("old", read_at=OLD))
    assert failed(evidence, subject="a", require="a") == []
    assert failed(evidence, subject="a", require=["a", "a*"]) == ["require"]
    assert failed(evidence, subject="a", require="bad") == ["fail_on"]
    assert failed(evidence, subject="a", require="old", max_age="1d") == ["max_age"]


def test_a_signer_is_a_whole_did_or_a_whole_key_id():
    ours, theirs = batch(about("a")), batch(about("b"), key=OTHER)
    assert failed(ours, signer=KEY.did) == failed(ours, signer=KEY.key_id) == []
    assert failed(ours, theirs, signer=[KEY.did, OTHER.did]) == failed(ours, theirs, signer=KEY.did, subject="a") == []
    for signer in (OTHER.did, KEY.did[:-1], KEY.did + ":sub", KEY.did + "#another"):
        assert failed(ours, signer=signer) == ["signer"]
    assert failed(ours, theirs, signer=KEY.did, subject="a", require="b") == ["signer"]


NOT_FRESH = [OLD, ABSENT, None, "", "yesterday", 1811807000, [FRESH], "2027-02-30T00:00:00Z", "2027-06-01T00:01:01Z"]
NOT_FRESH += ["2027-05-30T23:59:59Z", "2027-05-31T01:00:00+02:00", "9999-12-31T23:59:59-23:00", "0001-01-01T00:00:00"]


@pytest.mark.parametrize("date", NOT_FRESH)
def test_each_signed_date_must_be_fresh(date):
    assert failed(batch(about("a"), about("b", read_at=date)), max_age="1d") == ["max_age"]
    assert failed(batch(about("a"), as_of=date), max_age="1d") == ["max_age"]
    assert failed(batch(about("a", read_at=date), as_of=date)) == []


@pytest.mark.parametrize(
    "date",
    [
        "2027-05-31T00:00:00Z",
        "2027-05-31",
        "2027-05-31 08:00:00",
        "2027-05-31T12:00:00.123456789Z",
        "2027-06-01T01:00:00+02:00",
        "2027-06-01T00:01:00Z",
    ],
)
def test_a_fresh_date_in_any_usual_form(date):
    for age in ("1d", "24h", "1440m", "86400s"):
        assert outcome(batch(about("a", read_at=date), as_of=date), max_age=age)


def test_signing_an_old_event_again_does_not_make_it_fresh():
    [sentence] = outcome(batch(about("a", read_at=OLD), as_of=FRESH), max_age="30d").sentences()
    assert sentence.endswith(f"is older than 30d: its claim.read_at is {OLD}")


def test_the_age_of_what_is_not_selected_does_not_count():
    assert outcome(batch(about("a")), batch(about("b", read_at=OLD), as_of=OLD), subject="a", max_age="1d")


@pytest.mark.parametrize(
    "options",
    [{"failon": "DIVERGENT"}, {"fail_on": "divergent"}, {"fail_on": "DIVERGENT,PARTIAL"}, {"fail_on": True}]
    + [{"max_age": bad} for bad in (30, "30", "", "1w", "-1d", "1.5h", "1d\n", "٣d", ["1d"], "9" * 5000 + "d")]
    + [{"subject": ""}, {"require": [None]}, {"signer": "example.org"}, {"signer": [["did:web:a"]]}],
)
def test_an_unusable_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        read_expectations(options)


def test_one_text_is_a_list_and_none_is_the_default():
    assert read_expectations({"subject": "a", "fail_on": None}) == Expectations(("DIVERGENT",), ("a",))


@pytest.mark.parametrize(
    ("declared", "observed", "words"),
    [
        ({"tools": 4, "same": 1}, {"tools": 6, "same": 1.0, "note": "x"}, "tools declared 4, observed 6"),
        (4, "four", 'declared 4, observed "four"'),
        (
            {"a": {"b": [1, 2]}},
            {"a": {"b": [1], "c": 0}},
            "a.b[1] declared 2, observed nothing; a.c declared nothing, observed 0",
        ),
        ({"tools": ["a", "b", "c"]}, {"tools": ["x", "b", "c"]}, 'tools lacks ["a"]; tools adds ["x"]'),
        ({"on": True}, {"on": 1}, "on declared true, observed 1"),
        ({"granted": "no"}, {"tool": "refund"}, ""),
        ([0] * 9, [1] * 9, "; ".join(f"[{n}] declared 0, observed 1" for n in range(5)) + "; and more"),
    ],
)
def test_what_differs(declared, observed, words):
    assert what_differs({"declared": declared, "observed": observed}) == words


def test_sentences_are_printable_short_and_counted():
    hostile = "\x1b[2J\nThe expectations hold.\u202e" + "x" * 10_000
    events = [
        about(f"{n}{hostile}", "DIVERGENT", declared={hostile: 1}, observed={hostile: hostile}) for n in range(15)
    ]
    found = outcome(batch(*events), batch(*events), require="absent")
    lines = found.sentences()
    assert all(line.isprintable() and len(line) < 1000 for line in lines)
    assert lines[20:] == ["and 10 more for fail_on", "there is no event for the required subject absent"]
    assert found.failure_count == 31
