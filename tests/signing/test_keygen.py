import json
import os
from pathlib import Path

import pytest

from csoai_extras.cli import main
from csoai_extras.signing import generate_key, load_key, sign_events
from csoai_min import InputError, load_keys, verify_dir
from tests.support.evidence import DID_JSON, KEY, KEY_FILE, KEYS, event

DID = "did:web:example.org"


def keygen(key="key.json", did=DID, document="did.json"):
    return main(["keygen", did, "--key", key, "--did", document])


def test_the_key_is_private_and_stays_out_of_the_document_and_the_output(capsys):
    assert keygen("secrets/key.json") == 0
    seed = json.loads(Path("secrets/key.json").read_bytes())["seed"]
    assert os.stat("secrets/key.json").st_mode & 0o777 == 0o600
    assert seed not in Path("did.json").read_text() + capsys.readouterr().out + repr(load_key("secrets/key.json"))


def test_rotation_keeps_old_batches_valid_and_the_rest_of_the_document():
    sign_events([event()], generate_key(DID, "old.json", "real.json"), "old")
    document = json.loads(Path("real.json").read_bytes()) | {"service": [{"id": "#home"}]}
    Path("real.json").write_text(json.dumps(document), encoding="utf-8-sig")
    os.chmod("real.json", 0o640)
    os.symlink("real.json", "did.json")
    assert keygen("new.json") == 0
    sign_events([event()], "new.json", "new")
    old, new = (verify_dir(name, load_keys("real.json")) for name in ("old", "new"))
    assert old and new and old.signer != new.signer
    assert json.loads(Path("real.json").read_bytes())["service"] == document["service"]
    assert os.stat("real.json").st_mode & 0o777 == 0o640


def test_a_second_document_for_one_did_does_not_make_batches_look_tampered_with():
    sign_events([event()], generate_key(DID, "a.key", "a.json"), "batch")
    generate_key(DID, "b.key", "b.json")
    assert verify_dir("batch", load_keys("b.json")).verification == "UNVERIFIABLE_KEY"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"key": "taken"}, "never overwritten"),
        ({"key": "dangling"}, "never overwritten"),
        ({"did": "example.org"}, "not a DID"),
        ({"did": "did:web:other.example.org"}, "not the DID document of"),
        ({"document": "taken"}, "not well-formed"),
        ({"document": "odd.json"}, "not a list"),
        ({"document": "key.json"}, "separate files"),
        ({"document": "dangling"}, "dangling"),
    ],
)
def test_a_refused_keygen_changes_nothing(options, cause, capsys):
    keygen("first.json")
    Path("taken").write_text("precious")
    Path("odd.json").write_text(json.dumps({"id": DID, "verificationMethod": {}}))
    os.symlink("absent/file", "dangling")
    before = {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}
    assert keygen(**options) == 2
    assert cause in capsys.readouterr().err
    assert {path: path.is_file() and path.read_bytes() for path in Path().iterdir()} == before


def test_a_key_file_of_format_1_opens():
    Path("key.json").write_text(f'{{"schema": "csoai-min.key/1", "id": "{DID}#a", "seed": "{"01" * 32}"}}')
    document = json.loads(load_key("key.json").did_document())
    assert document["verificationMethod"][0]["publicKeyJwk"]["x"] == "iojj3XQJ8ZX9UtstPLpdcspnCb8dlBIb83SIAbQPb1w"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (DID_JSON.read_text(), "not a key file"),
        ("[]", "not a JSON object"),
        (KEY_FILE.read_text().replace("key/1", "key/2"), "newer"),
        (KEY_FILE.read_text().replace('"seed": "', '"seed": "00'), "damaged"),
        (KEY_FILE.read_text().replace('"id"', '"name"'), "damaged"),
    ],
)
def test_an_unusable_key_file_names_the_cause(content, cause):
    Path("key.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        load_key("key.json")


def test_derived_secrets_differ_by_label_and_never_change():
    assert KEY.derive("a") != KEY.derive("b") != KEYS.find(KEY.key_id)
    assert KEY.derive("a").hex() == "79a6846fc0b6a767ef0ccaf9e9b2b8cd501c63a3fba73dfdde3137d16618e1f1"
