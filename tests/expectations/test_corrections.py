"""A corrected event is judged by its correction."""

from hypothesis import given, settings
from hypothesis import strategies as st

from csoai_min import link_corrections
from tests.expectations.support import OLD, OTHER, about, batch, failed, outcome
from tests.support.evidence import KEY

BAD, GOOD = about("a", "DIVERGENT"), about("a")


def test_a_correction_decides_in_either_direction_and_in_any_batch():
    fixed, spoilt = about("a", corrects=BAD), about("a", "DIVERGENT", corrects=GOOD)
    assert outcome(batch(fixed), batch(BAD))[1:] == outcome(batch(BAD, fixed))[1:] == ({"CONSISTENT": 1}, 1)
    assert failed(batch(fixed), batch(BAD)) == []
    assert failed(batch(GOOD), batch(spoilt)) == ["fail_on"]


def test_a_long_chain_is_judged_by_its_last_event():
    chain = [BAD]
    for number in range(1500):
        chain.append(about(str(number), "DIVERGENT", corrects=chain[-1]))
    assert outcome(batch(*chain), subject="a").states == {"DIVERGENT": 1}
    assert outcome(batch(*chain, about("z", corrects=chain[-1])), subject="a")


def test_a_correction_outside_the_selection_still_decides():
    assert failed(batch(GOOD, about("b", "DIVERGENT", corrects=GOOD)), subject="a") == ["fail_on"]
    assert failed(batch(GOOD, about("b", read_at=OLD, corrects=GOOD)), subject="a", max_age="1d") == ["max_age"]


def test_an_event_that_was_moved_to_another_subject_meets_no_requirement():
    assert failed(batch(GOOD, about("b", corrects=GOOD)), require="a") == ["require"]


def test_a_fresh_correction_replaces_an_old_event():
    old = about("a", read_at=OLD)
    assert outcome(batch(old, as_of=OLD), batch(about("a", corrects=old)), max_age="1d")


def test_another_signer_corrects_nothing_even_if_it_signs_the_same_event():
    assert failed(batch(BAD), batch(BAD, about("a", corrects=BAD), key=OTHER)) == ["fail_on"]


def test_a_correction_that_does_not_support_its_word_replaces_nothing():
    assert failed(batch(BAD, about("a", corrects=BAD, negative_control=None))) == ["fail_on"]
    assert failed(batch(BAD, about("a", "UNCHECKABLE", corrects=BAD))) == []


def test_both_of_two_corrections_are_judged():
    first, second = about("a", "DIVERGENT", corrects=GOOD), about("a", corrects=GOOD)
    assert failed(batch(GOOD, first, as_of=OLD), batch(second)) == ["fail_on"]


def test_a_cited_event_needs_its_correction_to_be_given():
    whole = batch(GOOD, about("a", "PARTIAL", corrects=GOOD), about("other", "DIVERGENT"))
    cited = whole.select(GOOD["event_id"])
    assert failed(cited) == ["correction"]
    assert outcome(cited, context=[whole])[:2] == ([], {"PARTIAL": 1})


def test_a_circle_ends_and_fails():
    """No signer can make one, since an id covers `supersedes`. So this result is built by hand."""
    result = batch(BAD, GOOD)
    ids = (BAD["event_id"], GOOD["event_id"])
    assert not outcome(result._replace(corrections=(ids, ids[::-1])))


ROWS = st.tuples(st.sampled_from("ab"), st.sampled_from(["CONSISTENT", "DIVERGENT"]), st.booleans(), st.integers(-2, 7))


@settings(max_examples=200)
@given(st.lists(ROWS, min_size=1, max_size=8), st.sampled_from(["a", "*"]), st.randoms())
def test_any_history_is_judged_as_a_plain_model_judges_it(rows, glob, chance):
    events = []
    for number, (subject, state, _, older) in enumerate(rows):
        events.append(about(subject, state, text=str(number), corrects=events[older] if 0 <= older < number else None))

    def last(number):
        newer = [n for n, row in enumerate(rows) if n > number and row[3] == number and row[2] == rows[number][2]]
        return set().union(*map(last, newer)) or {number}

    judged = set().union(*(last(number) for number, row in enumerate(rows) if glob in ("*", row[0])))
    results = [batch(each, key=KEY if row[2] else OTHER) for each, row in zip(events, rows, strict=True)]
    chance.shuffle(results)
    for given_results in (results, link_corrections(results)):
        found = outcome(*given_results, subject=glob)
        assert sum(found.states.values()) == len(judged)
        assert bool(found) is ({rows[number][1] for number in judged} == {"CONSISTENT"})
