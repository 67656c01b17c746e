import json
from pathlib import Path

import pytest

from csoai_extras.cli import main
from csoai_extras.signing import generate_key, revoke_key, sign_events
from csoai_min import load_keys, verify_dir
from tests.support.evidence import ROOT, event

DID = Path("did.json")


@pytest.fixture
def keys(here):
    keys = [generate_key("did:web:example.org", f"key-{n}.json", DID) for n in (0, 1)]
    for n, key in enumerate(keys):
        sign_events([event()], key, f"batch-{n}")
    return keys


def verdicts():
    return [verify_dir(f"batch-{n}", load_keys(DID)).verification for n in (0, 1)]


def edit(change):
    document = json.loads(DID.read_bytes())
    change(document["verificationMethod"])
    DID.write_text(json.dumps(document))


@pytest.mark.parametrize("start", [0, len("did:web:example.org"), len("did:web:example.org#")])
def test_only_the_revoked_key_stops_verifying(keys, start):
    assert main(["revoke", keys[0].key_id[start:], "--did", "did.json"]) == 0
    assert verdicts() == ["UNVERIFIABLE_KEY", "VALID"]
    assert "revoked" in verify_dir("batch-0", load_keys(DID)).reason


def test_a_typo_revokes_nothing_and_lists_the_keys(keys, capsys):
    before = DID.read_bytes()
    for typo in (keys[0].key_id[:-1], keys[0].key_id.replace(".org", ".com"), keys[0].did, ""):
        assert main(["revoke", typo, "--did", "did.json"]) == 2
        assert f"nothing was revoked. Its keys are:\n  {keys[0].key_id}\n  {keys[1].key_id}" in capsys.readouterr().err
    assert DID.read_bytes() == before


def test_the_same_key_under_another_id_is_revoked_too(keys):
    edit(lambda methods: methods.append({**methods[0], "id": "#alias"}))
    assert revoke_key("#alias", DID) == [keys[0].key_id, "did:web:example.org#alias"]
    assert verdicts() == ["UNVERIFIABLE_KEY", "VALID"]


@pytest.mark.parametrize(("mark", "kept"), [("2020-01-01T00:00:00Z", True), ("2999-01-01", False), (False, False)])
def test_an_earlier_mark_stays_only_if_it_is_in_force(keys, mark, kept):
    edit(lambda methods: methods[0].update(revoked=mark))
    revoke_key(keys[0].key_id, DID)
    assert (json.loads(DID.read_bytes())["verificationMethod"][0]["revoked"] == mark) == kept
    assert verdicts() == ["UNVERIFIABLE_KEY", "VALID"]


@pytest.mark.parametrize("case", ["did-embedded-key", "did-multikey", "did-relative-id", "did-with-bom"])
def test_every_layout_of_a_document_can_be_revoked_in(case):
    folder = ROOT / "tests/core/cases" / case
    DID.write_bytes((folder / "did.json").read_bytes())
    revoke_key(verify_dir(folder, load_keys(DID)).signer, DID)
    assert verify_dir(folder, load_keys(DID)).verification == "UNVERIFIABLE_KEY"


def test_the_rest_of_the_issuers_document_is_kept(public):
    DID.write_bytes((public / "csoai/did.json").read_bytes())
    before = json.loads(DID.read_bytes())
    names = revoke_key(next(iter(load_keys(DID).pinned())), DID)
    after = json.loads(DID.read_bytes())
    assert [method["id"] for method in after["verificationMethod"] if method.pop("revoked", None)] == names
    assert after == before


def test_a_new_key_leaves_the_old_ones_as_they_were_in_a_document_without_assertion_method(keys):
    document = json.loads(DID.read_bytes())
    del document["assertionMethod"]
    DID.write_text(json.dumps({**document, "authentication": [keys[1].key_id]}))
    assert verdicts() == ["VALID", "UNVERIFIABLE_KEY"]
    generate_key("did:web:example.org", "key-2.json", DID)
    assert verdicts() == ["VALID", "UNVERIFIABLE_KEY"]
