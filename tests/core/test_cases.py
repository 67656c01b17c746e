"""Known answers: our labelled cases, and files that other people signed."""

import json
import re
from pathlib import Path

import pytest

import csoai_min
from tests.support.evidence import FIVE_RESULTS, KEYS, event, forge_batch

CASES = Path(__file__).parent / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_bytes())


def rows(capsys, *words):
    status = csoai_min.main(["verify", "--json", *map(str, words)])
    return status, [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_every_case_has_an_answer():
    assert sorted(EXPECTED) == sorted(path.name for path in CASES.iterdir() if path.is_dir()) != []


@pytest.mark.parametrize("name", EXPECTED)
def test_case(name, capsys):
    expected = EXPECTED[name]
    status, found = rows(capsys, CASES / name, "--did", CASES / name / "did.json")
    assert status == {"VALID": 0, "INVALID": 1}.get(expected["verification"], 3)
    assert {row["verification"] for row in found} == {expected["verification"]}
    assert [row["state"] for row in found] == expected["states"]
    assert re.search(expected.get("reason", "."), found[0]["reason"])
    for member, field in (("values", "value"), ("superseded_by", "superseded_by")):
        if member in expected:
            assert [row.get(field) for row in found] == expected[member]


@pytest.mark.parametrize("name", ["capsule/record.json", "safe-freeze/FREEZE.json", "capsule/record.signed.json"])
def test_production_signatures(name, public, capsys):
    status, [row] = rows(capsys, public / "csoai" / name, "--did", public / "csoai/did.json")
    assert (status, row["verification"], row["state"]) == (0, "VALID", None)
    assert row["signer"] == "did:web:csoai.org#board-attestation-1"


def test_the_llama_stack_fixtures_give_five_rows(public, capsys):
    root = public / "csoai/llamastack-fixtures"
    folders = [root / name for name in ("fx-valid", "fx-tampered", "fx-unknown-key")]
    status, found = rows(capsys, *folders, "--did", root / "test-did.json")
    assert (status, [row["state"] for row in found]) == (1, FIVE_RESULTS)


def test_the_nat_fixtures_give_their_answers(public):
    root = public / "csoai/nat-fixtures"
    keys, items = csoai_min.load_keys(root / "test-did.json"), json.loads((root / "dataset.json").read_bytes())
    results = [csoai_min.verify_bundle(item["generated_answer"], keys) for item in items]
    assert [next(result.rows())["state"] for result in results] == [item["answer"] for item in items] == FIVE_RESULTS


def test_real_events_keep_their_ids_and_words(public, tmp_path):
    lines = (public / "csoai/safe-freeze/events/events.jsonl").read_bytes().splitlines()
    events = [*map(json.loads, lines), json.loads((public / "csoai/route-event.json").read_bytes()), event()]
    result = csoai_min.verify_dir(forge_batch(tmp_path, events), KEYS)
    assert [(e.event_id, e.state) for e in result.events] == [(e["event_id"], e["state"]) for e in events]


def test_the_flat_envelope_with_the_production_signature(public, tmp_path):
    """The file that it signs is not public, so reaching check 4 shows that the signature verified."""
    keys = csoai_min.load_keys(public / "csoai/did.json")
    envelope = json.loads((public / "csoai/flat-envelope/supersession.signed.json").read_bytes())
    (tmp_path / "supersession.json").write_text("{}")
    for change, reason in (({}, "supersession.json differs"), ({"record_id": "x"}, "does not verify")):
        changed = envelope | {"payload": envelope["payload"] | change}
        (tmp_path / "supersession.signed.json").write_text(json.dumps(changed))
        assert reason in csoai_min.verify_file(tmp_path / "supersession.json", keys).reason
