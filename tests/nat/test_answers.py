"""Each kind of answer gets the right word, and a reason that says why."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csoai_extras.nat.answers import NoAnswer
from csoai_extras.nat.verifying import verify_answers
from csoai_extras.roots import Roots
from csoai_min import verify_bundle
from tests.nat.support import batch_bundles, fixture_answers
from tests.support.evidence import KEYS, bundle_of, event, forge_files

TEXT = fixture_answers()["DIVERGENT"]
BUNDLE = json.loads(TEXT)
PRETTY = json.dumps(BUNDLE, indent=2)
LONG = batch_bundles(10)
OTHER_ID = "sha256:" + "0" * 64


def judged(*answers):
    return verify_answers(answers, KEYS, Roots([]))


def by_the_core(answer):
    result = verify_bundle(answer, KEYS)
    return next(result.rows()) | {"otel": result.otel()[0]}


READABLE = {
    "text": TEXT,
    "object": BUNDLE,
    "bytes": TEXT.encode(),
    "indented": PRETTY,
    "padded, with a byte order mark": f"\ufeff\n  {TEXT}\r\n",
    "extra members": BUNDLE | {"note": "found it", "folder": "/nowhere"},
    "fenced": f"```json\n{TEXT}\n```",
    "fenced with no language": f"```\n{PRETTY}\n```\n",
    "fenced in prose": f"Here is the bundle:\n\n```JSON\n{PRETTY}\n```\n\nAsk if you need {{more}}.",
    "fenced with CRLF": f"Here:\n```json\n{PRETTY}\n```\n".replace("\n", "\r\n"),
    "fenced with tildes": f"~~~json\n{TEXT}\n~~~",
    "fenced with four backticks and a title": f'````json title="bundle"\n{TEXT}\n````',
    "fenced on one line": f"It is ```json {TEXT}```",
    "fenced in a list": f"1. The bundle:\n   ```json\n   {TEXT}\n   ``` Done.",
    "fenced and never closed": f"```json\n{TEXT}",
    "fenced beside other code": f'```sh\nls\n```\n```json\n{{"a": 1}}\n```\n```json\n{TEXT}\n```\n```\n{{}}\n```',
}


@pytest.mark.parametrize("answer", READABLE.values(), ids=READABLE)
def test_a_bundle_is_read_however_it_is_wrapped(answer):
    [row] = judged(answer)
    assert (row["verification"], row["state"]) == ("VALID", "DIVERGENT")
    assert row == by_the_core(TEXT)


NOT_VALID = {
    "none": (None, "UNCHECKABLE", "no answer"),
    "an empty cell": (float("nan"), "UNCHECKABLE", "no answer"),
    "blank": (" \n", "UNCHECKABLE", "no answer"),
    "a crash": (NoAnswer("the workflow crashed"), "UNCHECKABLE", "workflow crashed"),
    "prose": ("I could not find the batch.", "UNCHECKABLE", "prose, not a bundle: it starts 'I could not"),
    "a state word": ("CONSISTENT", "UNCHECKABLE", "prose"),
    "fenced prose": ("```\nSorry.\n```", "UNCHECKABLE", "prose"),
    "a number": (7, "UNCHECKABLE", "bundle"),
    "a list": ([BUNDLE], "UNCHECKABLE", "bundle"),
    "another object": ('{"error": "rate limit"}', "UNCHECKABLE", "bundle"),
    "another object, fenced": ('```json\n{"error": "rate limit"}\n```', "UNCHECKABLE", "bundle"),
    "two bundles": (f"```\n{TEXT}\n```\n```\n{json.dumps(LONG[0])}\n```", "UNCHECKABLE", "more than one"),
    "a bundle and a cut one": (f"```\n{TEXT}\n```\n```\n{TEXT[:200]}", "UNCHECKABLE", "more than one"),
    "a folder with no event": ({"folder": "a"}, "UNCHECKABLE", "folder and event_id"),
    "cut": (TEXT[:-300], "INVALID", "not well-formed"),
    "cut in a fence": (f"```json\n{PRETTY[:-300]}\n```", "INVALID", "not well-formed"),
    "cut with its fence": (f"Here:\n```json\n{TEXT[:-1]}", "INVALID", "not well-formed"),
    "changed": (TEXT.replace("DIVERGENT", "CONSISTENT"), "INVALID", "differs"),
    "an event of another batch": (BUNDLE | {"event_id": OTHER_ID}, "INVALID", "not in the signed batch"),
}


@pytest.mark.parametrize(("answer", "word", "reason"), NOT_VALID.values(), ids=NOT_VALID)
def test_what_is_not_valid_says_why(answer, word, reason):
    [row] = judged(answer)
    assert (row["verification"], row["state"], row["signer"], row["subject"]) == (word, word, None, None)
    assert reason in row["reason"]
    assert row["otel"] == {"gen_ai.evaluation.name": "csoai-evidence", "gen_ai.evaluation.score.label": word}


@given(st.text('`~{}" \t\u2028\njson', max_size=30), st.sampled_from([None, 1]), st.sampled_from(["```", "~~~"]))
def test_a_fence_inside_the_evidence_does_not_end_the_block(text, indent, fence):
    cited = event(claim={"text": f"{fence}json {{{text}}}{fence}"})
    bundle = json.dumps(bundle_of(forge_files([cited]), cited["event_id"]), indent=indent, ensure_ascii=False)
    [row] = judged(f"See:\n{fence}json\n{bundle}\n{fence}\n")
    assert row["otel"]["gen_ai.evaluation.explanation"] == cited["claim"]["text"]


@given(st.lists(st.sampled_from(["```", "~~~", "json", "{", "}", "\n", " ", "\ud800", '"folder"', ":"]) | st.text()))
def test_no_text_accuses_or_breaks_the_evaluator(pieces):
    [row] = judged("".join(pieces))
    assert row["verification"] == "UNCHECKABLE"
    assert "failed with" not in row["reason"]
    row["reason"].encode()  # NAT could not write half a surrogate pair.


@given(st.data(), st.sampled_from([False, True]))
def test_a_text_like_an_earlier_one_is_judged_as_it_would_be_alone(data, sort_keys):
    first, second = (json.dumps(bundle, sort_keys=sort_keys) for bundle in LONG[:2])
    slot = second.rindex('"event_id"')
    place = data.draw(st.integers(0, len(second) - 1) | st.integers(slot - 3, slot + 85))
    edited = (
        second[: place + 1]
        + data.draw(st.text('0a"\\ ,}', max_size=2))
        + second[place + data.draw(st.integers(1, 2)) :]
    )
    answers = [first, edited, second]
    assert judged(*answers) == list(map(by_the_core, answers))


def test_only_the_bundles_own_event_id_selects():
    """The last `"event_id"` in these texts is a decoy in another member."""
    answers = [json.dumps(LONG[0] | {"note": {"event_id": decoy["event_id"]}}) for decoy in LONG]
    assert {row["event_id"] for row in judged(*answers)} == {LONG[0]["event_id"]}


def test_a_repeated_member_is_invalid_after_the_honest_text_was_seen():
    honest = json.dumps(LONG[0])
    doubled = honest[:-1] + f', "event_id": "{LONG[1]["event_id"]}"}}'
    assert [row["verification"] for row in judged(honest, doubled, doubled)] == ["VALID", "INVALID", "INVALID"]


def test_a_text_first_seen_in_a_refused_answer_is_still_verified():
    text = json.dumps(LONG[0])
    rows = judged(f"```\n{text}\n```\n```\n{TEXT}\n```", text)
    assert [row["verification"] for row in rows] == ["UNCHECKABLE", "VALID"]


def test_moving_text_from_one_member_to_the_next_makes_another_batch():
    moved = BUNDLE | {"batch": BUNDLE["batch"][:-1], "signed": BUNDLE["batch"][-1] + BUNDLE["signed"]}
    assert [row["verification"] for row in judged(BUNDLE, moved)] == ["VALID", "INVALID"]
