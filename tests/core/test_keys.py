import base64
import json
import pickle
import time
from types import MappingProxyType

import nacl.signing
import pytest

import csoai_min
from csoai_extras.signing.keys import SigningKey
from csoai_min import InputError, Refusal, load_keys, verify_bytes
from tests.support import numbered
from tests.support.evidence import DID_JSON, KEY, KEY_FILE, KEYS, event, forge_batch, forge_files

FILES = forge_files([event()])
METHOD = json.loads(DID_JSON.read_bytes())["verificationMethod"][0]
JWK = METHOD["publicKeyJwk"]
PUBLIC = KEYS.find(KEY.key_id)
SPARE = json.loads(SigningKey(KEY.did + "#spare", bytes(32)).did_document())["verificationMethod"][0]
PAST, FUTURE = "2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z"


def base58(data):
    number, text = int.from_bytes(data, "big"), ""
    while number:
        number, digit = divmod(number, 58)
        text = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"[digit] + text
    return "1" * (len(data) - len(data.lstrip(b"\0"))) + text


def jwk(public):
    return {**JWK, "x": base64.urlsafe_b64encode(public).decode().rstrip("=")}


@pytest.fixture
def pin(tmp_path):
    def write(method=METHOD, **members):
        path = tmp_path / f"did-{len(list(tmp_path.iterdir()))}.json"
        path.write_text(json.dumps({"id": KEY.did, "verificationMethod": [SPARE, method], **members}))
        return path

    return write


def verdict(*paths):
    return verify_bytes(*FILES, load_keys(*paths)).verification


@pytest.mark.parametrize(
    "marks",
    [
        *({member: FUTURE} for member in ("revoked", "expires", "validUntil")),
        *({"expires": time} for time in ("2999-01-01", "2999-01-01t00:00:00.123456789z", "2999-01-01T00:00:00+05:30")),
        {"revoked": False, "expires": None, "status": None},
        {"status": "active"},
        {"status": "ACTIVE"},
        {"publicKeyJwk": {**JWK, "use": "sig", "x": JWK["x"] + "="}},
        {"id": "#test-key"},
        *({"validFrom": start} for start in (PAST, "1970-01-01T00:00:00Z", None)),
        *({"controller": controller} for controller in (KEY.did, [KEY.did], None)),
    ],
)
def test_a_living_key_verifies(pin, marks):
    assert verdict(pin({**METHOD, **marks})) == "VALID"


@pytest.mark.parametrize(
    "marks",
    [
        *(
            {member: mark}
            for member in ("revoked", "expires", "validUntil")
            for mark in (PAST, True, "soon", 0, "", {})
        ),
        *({"status": status} for status in ("revoked", "retired", "", False)),
        {"status": "active", "validUntil": PAST},
        *({"validFrom": start} for start in (FUTURE, "soon", "", 0, False)),
        *({"controller": other} for other in ("did:web:x.invalid", KEY.did + ":x", "", [KEY.did, "did:web:x.invalid"])),
        {"revoked": FUTURE, "expires": PAST},
        {"publicKeyJwk": {**JWK, "use": "enc"}},
    ],
)
def test_an_ended_key_vouches_for_nothing(pin, marks):
    path = pin({**METHOD, **marks})
    assert verdict(path) == verdict(path, DID_JSON) == verdict(DID_JSON, path) == "UNVERIFIABLE_KEY"
    assert load_keys(path).pinned()[KEY.key_id] == PUBLIC


@pytest.mark.parametrize("mark", ["2100-01-01T00:00:00Z", "2100-01-01T02:00:00+02:00", "2100-01-01T00:00:00"])
def test_a_key_expires_while_it_is_loaded(pin, monkeypatch, mark, request):
    request.addfinalizer(time.tzset)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX-9")  # A time without a zone is UTC, wherever we run.
        time.tzset()
        keys = load_keys(pin({**METHOD, "expires": mark}))
    for now, expected in ((4102444799, "VALID"), (4102444800, "UNVERIFIABLE_KEY")):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        assert verify_bytes(*FILES, keys).verification == expected


@pytest.mark.parametrize("purpose", ["authentication", "keyAgreement", "capabilityInvocation", "capabilityDelegation"])
def test_a_key_for_another_purpose_signs_only_if_it_also_asserts(pin, purpose):
    for entries in ([KEY.key_id], ["#test-key"], KEY.key_id, [METHOD]):
        assert verdict(pin(**{purpose: entries})) == "UNVERIFIABLE_KEY"
        assert verdict(pin(**{purpose: entries}, assertionMethod=["#test-key"])) == "VALID"
    assert "purpose" in verify_bytes(*FILES, load_keys(pin(SPARE, **{purpose: [METHOD]}))).reason


def test_each_form_of_a_key_is_read(pin):
    assert verdict(pin({"id": KEY.key_id, "publicKeyMultibase": "z" + base58(b"\xed\x01" + PUBLIC)})) == "VALID"
    old = {"id": KEY.key_id, "type": "Ed25519VerificationKey2018"}
    assert verdict(pin({**old, "publicKeyBase58": base58(PUBLIC)})) == "VALID"
    publics = (bytes(nacl.signing.SigningKey(n.to_bytes(32, "big")).verify_key) for n in range(9999))
    zero_led = next(public for public in publics if public[0] == 0)
    assert load_keys(pin({**old, "publicKeyBase58": base58(zero_led)})).find(KEY.key_id) == zero_led


@pytest.mark.parametrize(
    "method",
    [
        {"publicKeyJwk": {**JWK, "crv": "X25519"}},
        {"publicKeyJwk": {**JWK, "kty": "EC"}},
        {"publicKeyJwk": {**JWK, "x": None}},
        {"publicKeyJwk": {**JWK, "x": "é"}},
        {"publicKeyJwk": jwk(PUBLIC[:31])},
        {"publicKeyJwk": jwk(PUBLIC + b"\0")},
        {"publicKeyJwk": jwk(b"\x01" + bytes(31))},  # Of small order: every signature would fit it.
        {"publicKeyMultibase": "z" + base58(b"\xec\x01" + PUBLIC)},
        {"publicKeyMultibase": "Z" + base58(b"\xed\x01" + PUBLIC)},
        {"publicKeyMultibase": "z" + base58(b"\xed\x01" + PUBLIC) + "2" * 10**6},
        {"publicKeyMultibase": "z0OIl"},
        {"type": "X25519KeyAgreementKey2019", "publicKeyBase58": base58(PUBLIC)},
        {"type": "Ed25519VerificationKey2018"},
    ],
    ids=numbered,
)
def test_another_type_or_a_damaged_key_is_not_pinned(pin, method):
    assert verdict(pin({"id": KEY.key_id, **method})) == "UNVERIFIABLE_KEY"


def test_a_document_speaks_only_for_its_own_did(pin):
    for other in ("did:web:other.invalid", KEY.did[:-1], KEY.did + ":user"):
        assert verdict(pin({**SPARE, "id": "#own"}, id=other, assertionMethod=[METHOD])) == "UNVERIFIABLE_KEY"


@pytest.mark.parametrize("key_id", [KEY.did, KEY.did + "#a#b"])
def test_a_keys_did_ends_at_the_first_hash_sign(pin, key_id):
    assert load_keys(pin({**METHOD, "id": key_id})).find(key_id) == PUBLIC


def test_a_revocation_holds_in_either_order(pin):
    revoked = pin({**METHOD, "revoked": PAST})
    assert verdict(DID_JSON, revoked) == verdict(revoked, DID_JSON) == "UNVERIFIABLE_KEY"
    assert verdict(pin(SPARE), DID_JSON, DID_JSON) == verdict(DID_JSON, pin(SPARE)) == "VALID"


def test_two_keys_under_one_id_are_an_error(pin):
    with pytest.raises(InputError, match="two different keys"):
        load_keys(DID_JSON, pin({**SPARE, "id": KEY.key_id}))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"\n<!DOCTYPE html>", "HTML"),
        (b"", "not well-formed"),
        (b"[]", '"id"'),
        (b'{"id": "https://example.org"}', '"id"'),
        (b'{"id": "did:web:a", "verificationMethod": [null, 3, {"id": 4}]}', "no usable Ed25519 key"),
        (b" " * (csoai_min.MAX_SMALL + 1), "limit of 16 MiB"),
    ],
    ids=numbered,
)
def test_an_unusable_document_is_one_clear_error(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "did.json").write_bytes(content)
    with pytest.raises(InputError, match=f"did.json.*{cause}"):
        load_keys(DID_JSON, tmp_path / "did.json")


@pytest.mark.parametrize("documents", [[], [[]], [None], [7], [{"id": {1}}], [[[DID_JSON]]]], ids=numbered)
def test_no_document_is_an_error(documents):
    with pytest.raises(InputError, match="DID document"):
        load_keys(*documents)


def test_documents_may_be_listed_or_held_in_memory(pin):
    text = DID_JSON.read_text()
    forms = [text, json.dumps(json.loads(text)), text.encode(), json.loads(text), MappingProxyType(json.loads(text))]
    for document in (*forms, str(DID_JSON), [pin(SPARE), DID_JSON], (text, pin(SPARE))):
        assert verdict(document) == "VALID"


@pytest.mark.parametrize("asserting", [[], None, [SPARE["id"]], [SPARE], ["did:web:other.invalid#test-key"]])
def test_where_there_is_an_assertion_method_only_its_keys_sign(pin, asserting):
    result = verify_bytes(*FILES, load_keys(pin(assertionMethod=asserting)))
    assert result.verification == "UNVERIFIABLE_KEY"
    assert "not in assertionMethod" in result.reason
    assert "add its id there" in result.reason
    assert verdict(DID_JSON, pin(assertionMethod=asserting)) == "UNVERIFIABLE_KEY"


def test_a_key_starts_to_sign_at_its_time(pin, monkeypatch):
    keys = load_keys(pin({**METHOD, "validFrom": "2100-01-01T00:00:00.5Z"}))
    for now, expected in ((4102444800.4, "UNVERIFIABLE_KEY"), (4102444800.5, "VALID")):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        assert verify_bytes(*FILES, keys).verification == expected


SECRET = "s3cr3t" * 8
DOCUMENT = json.loads(DID_JSON.read_bytes())


@pytest.mark.parametrize(
    "document",
    [
        {**json.loads(KEY_FILE.read_bytes()), "seed": SECRET},
        json.dumps({"seed": SECRET}),
        json.dumps({"seed": SECRET}).encode("utf-16"),
        f"-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}\n",
        {**DOCUMENT, "verificationMethod": [{**METHOD, "publicKeyJwk": {**JWK, "d": SECRET}}]},
        {**DOCUMENT, "service": [[{"kty": "oct", "k": SECRET}]]},
        *({**DOCUMENT, "a": [{name: SECRET}]} for name in ("privateKeyJwk", "secretKeyMultibase", "private_key")),
    ],
    ids=numbered,
)
def test_private_key_material_is_refused_and_not_shown(document):
    with pytest.raises(InputError, match="private key material") as raised:
        load_keys(document)
    assert SECRET not in str(raised.value)


def test_a_member_that_only_looks_secret_is_no_obstacle():
    assert verdict({**DOCUMENT, "d": "x", "privateKeyJwk": None, "privateKeyPolicy": "In an HSM."}) == "VALID"


@pytest.mark.parametrize("keys", [str(DID_JSON), DID_JSON, DOCUMENT, None], ids=numbered)
def test_anything_else_as_keys_is_the_callers_error(keys, tmp_path):
    for call in (
        lambda: verify_bytes(*FILES, keys),
        lambda: csoai_min.verify_bundle("", keys),
        lambda: csoai_min.verify_dir(tmp_path, keys),
        lambda: csoai_min.verify_file(tmp_path / "absent", keys),
        lambda: list(csoai_min.verify_each([tmp_path], keys)),
    ):
        with pytest.raises(TypeError, match="load_keys"):
            call()


def test_the_vendors_real_document_keeps_one_key_from_signing(public):
    document = json.loads((public / "getvda/acp-did.json").read_bytes())
    keys = load_keys(document)
    [barred] = keys.pinned().keys() - set(document["assertionMethod"])
    assert all(map(keys.find, document["assertionMethod"]))
    with pytest.raises(Refusal, match="assertionMethod"):
        keys.find(barred)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_document_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "did.json").write_text(DID_JSON.read_text(), encoding=encoding, newline="\r\n")
    assert verdict(tmp_path / "did.json") == "VALID"


def test_a_document_in_the_batch_folder_is_not_trusted(tmp_path):
    stranger = SigningKey("did:web:stranger.invalid#key", bytes(32))
    (forge_batch(tmp_path, [event()], key=stranger) / "did.json").write_bytes(stranger.did_document())
    assert csoai_min.verify_dir(tmp_path, KEYS).verification == "UNVERIFIABLE_KEY"


def test_keys_can_go_to_another_process():
    assert verify_bytes(*FILES, pickle.loads(pickle.dumps(KEYS)))


def test_a_signature_cannot_borrow_from_its_message():
    signature = KEY.sign(b"message")
    KEYS.verify(KEY.key_id, b"message", signature)
    for message, wrong in ((b"essage", signature + b"m"), (signature[63:] + b"message", signature[:63])):
        with pytest.raises(Refusal) as raised:
            KEYS.verify(KEY.key_id, message, wrong)
        assert raised.value.verification == "INVALID"


def test_rfc8032_vectors(public, pin):
    vectors = json.loads((public / "vectors/rfc8032/section-7.1.json").read_bytes())
    assert vectors
    for vector in vectors:
        key, message, signature = (bytes.fromhex(vector[name]) for name in ("public_key", "message", "signature"))
        keys = load_keys(pin({"id": KEY.key_id, "publicKeyJwk": jwk(key)}))
        keys.verify(KEY.key_id, message, signature)
        assert SigningKey(KEY.key_id, bytes.fromhex(vector["secret_key"])).sign(message) == signature
        with pytest.raises(Refusal):
            keys.verify(KEY.key_id, message + b"\0", signature)


def test_did_key_vectors(public, tmp_path):
    vectors = json.loads((public / "vectors/did-key/ed25519-x25519.json").read_bytes())
    assert vectors
    for vector in vectors.values():
        document = vector["didDocument"]
        (tmp_path / "did.json").write_text(json.dumps(document))
        keys = load_keys(tmp_path / "did.json")
        public_key = nacl.signing.SigningKey(bytes.fromhex(vector["seed"])).verify_key
        assert keys.find(document["assertionMethod"][0]) == bytes(public_key)
        with pytest.raises(Refusal):
            keys.find(document["keyAgreement"][0])
