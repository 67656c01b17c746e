"""Checks 1 to 4."""

import json
import time
from hashlib import sha256

import nacl.signing
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csoai_min import load_keys, verify_bytes
from tests.core.strategies import json_values
from tests.support.evidence import DID_JSON, KEY, KEYS, event, forge_files

BATCH, SIGNED, EVENTS = forge_files([event(), event(state="DIVERGENT", value=0.5)])
ARTIFACT = f'"artifact":{{"sha256":"{sha256(BATCH).hexdigest()}"}}'


def verify(signed):
    return verify_bytes(BATCH, signed if isinstance(signed, bytes) else json.dumps(signed).encode(), EVENTS, KEYS)


def signed_as(message):
    """An envelope whose signer wrote the payload as this text."""
    signature = {"did": KEY.key_id, "alg": "Ed25519", "sig_ed25519": KEY.sign(message.encode()).hex()}
    digest = sha256(message.encode()).hexdigest()
    return {"payload": json.loads(message), "signature": {**signature, "payload_sha256": digest}}


@pytest.mark.parametrize(
    "extra",
    [
        '{"10":1,"9":1e-7,"🙂":1,"\uff0c":2}',  # RFC 8785
        '{"0":0,"9":1,"10":1e-7,"4294967294":1,"":1,"-1":1,"01":1,"10000000000":1,"4294967295":1,"🙂":1,"\uff0c":2}',
        '[{"2":{"3":1,"11":1},"10":1,"1\u0663":1,"__proto__":1}]',  # JavaScript, at every depth
        '{"9":1,"10":1,"4294967295":1,"5000000000":1,"a":1}',  # JavaScript: past 2^32 - 2, a name is no index
        '{"9":1,"10":1,"42949672941":1,"4294967295":1,"4294967296":1}',
        '{"\\ud800":["\\udc00",1e-7]}',  # JavaScript, with half a surrogate pair
        '{"10":1.0,"9":1e-07,"\uff0c":1e+16,"🙂":-0.0}',  # Python
        "9007199254740993",
    ],
)
def test_each_signers_form_is_accepted(extra):
    assert verify(signed_as(f'{{{ARTIFACT},"x":{extra}}}'))


@pytest.mark.parametrize("extra", ['{"b":1,"a":1}', "[1, 2]", '{"9":1.0,"10":1}', '"\\u0061"'])
def test_no_other_form_is_accepted(extra):
    assert verify(signed_as(f'{{{ARTIFACT},"x":{extra}}}')).verification == "INVALID"


@pytest.mark.parametrize(("signed", "shown"), [("9007199254740992", 2**53 + 1), ("1", True), ("0", False), ("1", "1")])
def test_a_payload_value_cannot_pass_for_a_near_one(signed, shown):
    envelope = signed_as(f'{{{ARTIFACT},"x":{signed}}}')
    envelope["payload"]["x"] = shown
    assert verify(envelope).verification == "INVALID"


def test_a_number_past_the_float_range_is_invalid():
    assert verify(SIGNED.replace(b'"payload": {', b'"payload": {"x": 1e999,')).verification == "INVALID"


@pytest.mark.parametrize("name", ["__proto__", "", "0"])
def test_no_member_can_be_slipped_into_the_payload(name):
    envelope = json.loads(SIGNED)
    envelope["payload"][name] = None
    assert verify(envelope).verification == "INVALID"


def test_a_changed_payload_with_a_matching_digest_fails_on_the_signature():
    envelope = signed_as(f'{{{ARTIFACT},"x":1}}')
    envelope["signature"]["sig_ed25519"] = json.loads(SIGNED)["signature"]["sig_ed25519"]
    result = verify(envelope)
    assert (result.verification, result.signer, result.events) == ("INVALID", None, ())
    assert "does not verify" in result.reason


def test_hex_may_be_upper_case():
    envelope = signed_as(f"{{{ARTIFACT.replace(sha256(BATCH).hexdigest(), sha256(BATCH).hexdigest().upper())}}}")
    for name in ("sig_ed25519", "payload_sha256"):
        envelope["signature"][name] = envelope["signature"][name].upper()
    assert verify(envelope)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_envelopes_layout_is_not_signed(encoding):
    assert verify(json.dumps(json.loads(SIGNED), indent="\t").replace("\n", "\r\n").encode(encoding))


def test_unsigned_members_are_never_reported():
    envelope = json.loads(SIGNED) | {"local_verification": "PLANTED"}
    envelope["signature"]["signed_at"] = "PLANTED"
    result = verify(envelope)
    assert result
    assert "PLANTED" not in str((*result, *result.rows(), result.otel()))


def test_a_newer_envelope_is_unchecked_and_not_accused():
    result = verify({"schema": "csoai.signed-run/0.2", "proof": {}})
    assert (result.verification, "0.2" in result.reason) == ("UNCHECKABLE", True)


@pytest.mark.parametrize("name", ["did", "alg", "sig_ed25519", "payload_sha256"])
@pytest.mark.parametrize("value", [None, "", 7, ["Ed25519"]])
def test_a_malformed_signature_is_invalid(name, value):
    envelope = json.loads(SIGNED)
    envelope["signature"][name] = value
    assert verify(envelope).verification == "INVALID"


@pytest.mark.parametrize("change", [lambda s: s[:-1], lambda s: s + "00", lambda s: "zz" + s[2:], lambda s: s + "\n"])
def test_a_signature_is_exactly_128_hex_digits(change):
    envelope = json.loads(SIGNED)
    envelope["signature"]["sig_ed25519"] = change(envelope["signature"]["sig_ed25519"])
    assert verify(envelope).verification == "INVALID"


def test_a_signed_payload_that_names_no_file_is_invalid():
    assert verify(signed_as('{"artifact":{}}')).verification == "INVALID"


def test_nobody_is_accused_under_a_key_that_is_not_pinned():
    envelope = json.loads(SIGNED)
    envelope["signature"] |= {"did": KEY.key_id + "x", "payload_sha256": "0", "sig_ed25519": "0"}
    assert verify(envelope).verification == "UNVERIFIABLE_KEY"


def one_byte_edits(data, positions):
    for at in positions:
        yield data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        yield data[:at] + data[at + 1 :]
        yield data[:at] + b"0" + data[at:]


def test_exhaustively_that_an_edit_of_signed_content_is_invalid():
    compact = json.dumps(json.loads(SIGNED), separators=(",", ":")).encode()
    payload = range(compact.index(b'"payload"'), compact.index(b'"signature"'))
    edits = [(batch, SIGNED, EVENTS) for batch in one_byte_edits(BATCH, range(len(BATCH)))]
    edits += [(BATCH, signed, EVENTS) for signed in one_byte_edits(compact, payload)]
    edits += [(BATCH, SIGNED, events) for events in one_byte_edits(EVENTS, range(len(EVENTS)))]
    assert {verify_bytes(*files, KEYS).verification for files in edits} == {"INVALID"}


@given(st.sampled_from([0, 2]), st.integers(0, 10**6), st.integers(1, 255))
def test_any_one_byte_edit_of_a_signed_file_is_invalid(which, position, difference):
    files = [bytearray(data) for data in (BATCH, SIGNED, EVENTS)]
    files[which][position % len(files[which])] ^= difference
    assert verify_bytes(*map(bytes, files), KEYS).verification == "INVALID"


@given(st.binary(max_size=40) | json_values().map(lambda value: json.dumps(value).encode()))
def test_no_envelope_raises(data):
    result = verify(data)
    assert not result
    assert "verifier failed" not in result.reason


def test_our_own_error_is_uncheckable(monkeypatch):
    monkeypatch.setattr(nacl.signing.VerifyKey, "verify", lambda *_: 1 / 0)
    result = verify(SIGNED)
    assert (result.verification, "ZeroDivisionError" in result.reason) == ("UNCHECKABLE", True)


def flat(envelope):
    """The same payload and signature in the issuer's other layout."""
    proof = envelope["signature"]
    members = {"payload": envelope["payload"], "key": proof["did"], "sig_ed25519": proof["sig_ed25519"]}
    return {"schema": "csoai.signed-artifact/0.1", **members}


@pytest.mark.parametrize("extra", ['{"10":1,"9":1e-7}', '{"9":1,"10":1e-7}', '{"10":1.0,"9":1e-07}'])
def test_a_flat_envelope_verifies_in_each_signers_form(extra):
    result = verify(flat(signed_as(f'{{{ARTIFACT},"x":{extra}}}')))
    assert (result.verification, result.signer) == ("VALID", KEY.key_id)


@pytest.mark.parametrize(
    ("change", "verification"),
    [
        ({"alg": "Ed25519", "signature": {"did": "did:web:ignored.invalid#key"}}, "VALID"),
        ({"payload": {**json.loads(SIGNED)["payload"], "x": 1}}, "INVALID"),
        ({"sig_ed25519": "00" * 64}, "INVALID"),
        ({"sig_ed25519": None}, "INVALID"),
        ({"key": None}, "INVALID"),
        ({"payload": {}}, "INVALID"),
        ({"alg": "ES256"}, "INVALID"),
        ({"payload_sha256": "00"}, "INVALID"),
        ({"key": KEY.key_id + "x"}, "UNVERIFIABLE_KEY"),
        ({"schema": "csoai.signed-run/0.1"}, "INVALID"),
        ({"schema": "csoai.signed-artifact/0.2"}, "UNCHECKABLE"),
    ],
)
def test_a_flat_envelope_gets_the_same_checks(change, verification):
    assert verify(flat(json.loads(SIGNED)) | change).verification == verification


@pytest.mark.parametrize("name", ["alg", "payload_sha256"])
def test_only_a_flat_envelope_may_leave_out_a_member(name):
    envelope = json.loads(SIGNED)
    del envelope["signature"][name]
    assert verify(envelope).verification == "INVALID"


def test_a_key_that_expires_during_the_check_accuses_nobody(monkeypatch):
    document = json.loads(DID_JSON.read_bytes())
    document["verificationMethod"][0]["expires"] = "2100-01-01"
    keys, clock = load_keys(document), iter([0])
    monkeypatch.setattr(time, "time", lambda: next(clock, 5e9))
    assert verify_bytes(BATCH, SIGNED, EVENTS, keys).verification == "UNVERIFIABLE_KEY"
