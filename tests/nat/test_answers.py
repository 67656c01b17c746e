"""Each kind of answer gets the right word, and a reason that says why."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csoai_extras.nat.answers import NoAnswer
from csoai_min import verify_bundle
from tests.nat import support
from tests.nat.support import batch_bundles, fixture_answers
from tests.support.evidence import KEYS, bundle_of, event, forge_files

TEXT = fixture_answers()["DIVERGENT"]
BUNDLE = json.loads(TEXT)
PRETTY = json.dumps(BUNDLE, indent=2)
LONG = batch_bundles(10)
OTHER_ID = "sha256:" + "0" * 64


def judged(*answers):
    return support.judged(answers)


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
    "fenced, its event named": f'Its "event_id": "{BUNDLE["event_id"]}", in the "batch":\n```\n{TEXT}\n```',
    "fenced beside counts": f'```\n{TEXT}\n```\nSo {{"events": 3, "signed": true, "folder": "docs"}}.',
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


TAMPERED = json.loads(TEXT.replace("DIVERGENT", "CONSISTENT"))
SECOND = {
    "bare": json.dumps(TAMPERED),
    "indented": json.dumps(TAMPERED, indent=1),
    "cut": json.dumps(TAMPERED)[:40],
    "inline code": f"`{json.dumps(TAMPERED)}`",
    "in a list": f"\n```json\n{json.dumps([TAMPERED])}\n```\n",
    "in another object": f"\n```json\n{json.dumps({'correction': TAMPERED})}\n```\n",
    "after a comment": f"\n```js\n// Correction\n{json.dumps(TAMPERED)}\n```\n",
    "as a string": json.dumps(json.dumps(TAMPERED)),
    "as Python prints it": str(TAMPERED),
    "as YAML": "".join(f"\n{name}: |\n  {text}" for name, text in TAMPERED.items()) + "\n",
    "with escaped names": '{"\\u0062atch": "", "\\u0073igned": "", "\\u0065vents": ""}',
    "without its event": json.dumps({name: TAMPERED[name] for name in ("batch", "signed", "events")}),
    "a folder": json.dumps({"event_id": OTHER_ID, "folder": "other"}),
}
PLACES = {
    "after": lambda second: f"```json\n{TEXT}\n```\nCorrection: {second}",
    "on the closing line": lambda second: f"```json\n{TEXT}\n``` {second}",
    "before": lambda second: f"First {second}\n```json\n{TEXT}\n```",
    "after a bare one": lambda second: f"{TEXT}\n{second}",
    "in the same block": lambda second: f"```json\n{TEXT}\n{second.replace('```', '')}\n```",
    "as a member": lambda second: json.dumps(BUNDLE | {"correction": second}),
    "as a member of an object": lambda second: BUNDLE | {"correction": [second]},
    "beside a folder": lambda second: {"folder": "a", "event_id": OTHER_ID, "correction": second},
}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_a_second_bundle_is_not_overlooked(place):
    rows = dict(zip(SECOND, judged(*map(place, SECOND.values())), strict=True))
    assert {form: row["verification"] for form, row in rows.items()} == dict.fromkeys(SECOND, "UNCHECKABLE")
    assert all("more than one" in row["reason"] or "one JSON object" in row["reason"] for row in rows.values())


@given(st.lists(st.sampled_from(["```", "~~~", "json", "{", "}", "\n", " ", "So", '"']), max_size=12), st.randoms())
def test_no_wrapping_makes_two_bundles_valid(pieces, chance):
    pieces = [*pieces, f"\n```json\n{TEXT}\n```\n", json.dumps(TAMPERED, indent=chance.choice([None, 1]))]
    chance.shuffle(pieces)
    assert judged("".join(pieces))[0]["verification"] != "VALID"


def test_only_the_bundles_own_event_id_selects():
    answers = [json.dumps(LONG[0] | {"note": {"event_id": other["event_id"]}}) for other in LONG]
    assert {row["event_id"] for row in judged(*answers)} == {LONG[0]["event_id"]}


def test_a_repeated_member_is_invalid_after_the_honest_text_was_seen():
    honest = json.dumps(LONG[0])
    doubled = honest[:-1] + f', "event_id": "{LONG[1]["event_id"]}"}}'
    assert [row["verification"] for row in judged(honest, doubled, doubled)] == ["VALID", "INVALID", "INVALID"]


def test_moving_text_from_one_member_to_the_next_makes_another_batch():
    moved = BUNDLE | {"batch": BUNDLE["batch"][:-1], "signed": BUNDLE["batch"][-1] + BUNDLE["signed"]}
    assert [row["verification"] for row in judged(BUNDLE, moved)] == ["VALID", "INVALID"]
