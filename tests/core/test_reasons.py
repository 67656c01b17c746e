"""Each failure says what is wrong, and where."""

import json

import pytest

import csoai_min
from csoai_min import InputError, Refusal, load_keys, parse_json, verify_bundle, verify_bytes
from tests.support import numbered
from tests.support.evidence import DID_JSON, KEY, KEYS, bundle_of, event, forge_files, line_of

ONE = event()
BATCH, SIGNED, EVENTS = FILES = forge_files([ONE])
DOCUMENT = json.loads(DID_JSON.read_bytes())
[METHOD] = DOCUMENT["verificationMethod"]


def batch(**options):
    return verify_bytes(*forge_files([ONE], **options), KEYS).reason


def envelope(old, new):
    return verify_bytes(BATCH, SIGNED.replace(old, new), EVENTS, KEYS).reason


def judged(**changes):
    return csoai_min.judge_event(event(**changes))[4]


def raised(function, *arguments):
    with pytest.raises((InputError, Refusal, ValueError)) as caught:
        function(*arguments)
    return str(caught.value)


def key(**marks):
    return raised(load_keys({**DOCUMENT, "verificationMethod": [METHOD | marks]}).find, KEY.key_id)


def pinning(document):
    return raised(load_keys, document).removeprefix("cannot use what was given as a DID document: ")


@pytest.mark.parametrize(
    ("fail", "reason"),
    [
        (lambda: batch(schema="x"), "batch.json has the schema 'x', which this version does not know"),
        (lambda: batch(event_ids=None), "batch.json lacks events_file.sha256 or event_ids"),
        (lambda: batch(event_ids=["x"]), "events.jsonl does not hold the events that batch.json lists, in that order"),
        (lambda: batch(event_ids=[ONE["event_id"]] * 2), "batch.json lists 2 events, but events.jsonl holds 1"),
        (lambda: batch(events_file={"bytes": "1"}), "batch.json gives events_file.bytes as '1', but it is 642"),
        (lambda: batch(state_counts={}), "batch.json gives state_counts as {}, not {'CONSISTENT': 1}"),
        (lambda: batch(raw=b"[]"), "events.jsonl line 1: it is not an object with an event_id"),
        (
            lambda: batch(raw=b"{"),
            "events.jsonl line 1 is not well-formed JSON at column 2: Expecting property name enclosed in "
            "double quotes",
        ),
        (
            lambda: verify_bytes(*forge_files(), KEYS).reason,
            "batch.json and events.jsonl are as signed, and hold no events",
        ),
        (
            lambda: verify_bytes(BATCH, SIGNED, line_of(event(event_id="x")), KEYS).reason,
            "events.jsonl differs from what was signed (events.jsonl line 1: its event_id is not the digest of "
            "its content)",
        ),
        (lambda: verify_bytes(BATCH + b"\n\n", SIGNED, EVENTS, KEYS).reason, "batch.json differs from what was signed"),
        (
            lambda: verify_bytes(BATCH, SIGNED, EVENTS[:-1], KEYS).reason,
            "events.jsonl differs from what was signed, but only in line ends (CRLF or LF) or a byte order "
            "mark, as a Windows checkout or an editor leaves it. Copy it as binary, or mark it -text in "
            ".gitattributes",
        ),
        (
            lambda: envelope(b"signed-run/0.1", b"x"),
            "batch.signed.json has the schema 'csoai.x', which this version does not know",
        ),
        (
            lambda: envelope(b'"did"', b'"x"'),
            "batch.signed.json is malformed: it lacks a digest, the key's id or the signature",
        ),
        (
            lambda: envelope(b'"Ed25519"', b'"x"'),
            "batch.signed.json names the algorithm 'x', but this format has only Ed25519",
        ),
        (
            lambda: envelope(b'"payload": {', b'"payload": {"x": 1,'),
            "batch.signed.json: the signature or payload_sha256 does not verify with the key "
            "'did:web:fixtures.invalid#test-key'",
        ),
        (
            lambda: envelope(b"test-key", b"x"),
            "no pinned DID document has the Ed25519 key 'did:web:fixtures.invalid#x'",
        ),
        (lambda: envelope(SIGNED, b""), "batch.signed.json is not well-formed JSON at column 1: Expecting value"),
        (lambda: judged(schema="x"), "its schema is 'x', not csoai.evidence-event/0.1"),
        (
            lambda: judged(state="x"),
            "its state is 'x', not one of CONSISTENT, DIVERGENT, PARTIAL, UNMEASURED, UNCHECKABLE, NOT_DISCRIMINATING",
        ),
        (lambda: judged(subject=None), "it says CONSISTENT, but lacks subject.locator or method.id"),
        (
            lambda: judged(negative_control=None),
            "it says CONSISTENT, but has no negative control that was run and gave what was expected",
        ),
        (lambda: judged(value="x"), "its value is not a number that a CONSISTENT event can carry"),
        (
            lambda: verify_bundle({}, KEYS).reason,
            "this is not a bundle, which is one JSON object with text for batch, signed, events, event_id",
        ),
        (
            lambda: verify_bundle('{"batch": "', KEYS).reason,
            "the bundle is not well-formed JSON at column 11: Unterminated string starting at",
        ),
        (lambda: verify_bundle(bundle_of(FILES, "x"), KEYS).reason, "event_id 'x' is not in the signed batch"),
        (
            lambda: raised(parse_json, '{"a":1,"b":1,"b":1}'),
            "the text is not well-formed JSON: the member 'b' is repeated, so it reads two ways",
        ),
        (lambda: raised(parse_json, "NaN"), "the text is not well-formed JSON: NaN is not a JSON number"),
        (lambda: raised(parse_json, "9" * 5000), "the text holds an integer past Python's limit on digits"),
        (
            lambda: raised(KEYS.verify, KEY.key_id, b"", bytes(64)),
            "the signature does not verify with the pinned key 'did:web:fixtures.invalid#test-key'",
        ),
        (lambda: key(revoked=True), "the key 'did:web:fixtures.invalid#test-key' is revoked (revoked: True)"),
        (
            lambda: key(expires="2020-01-01"),
            "the key 'did:web:fixtures.invalid#test-key' has expired (expires: '2020-01-01')",
        ),
        (
            lambda: key(validUntil="2020-01-01"),
            "the key 'did:web:fixtures.invalid#test-key' has expired (validUntil: '2020-01-01')",
        ),
        (
            lambda: key(validFrom="2999-01-01"),
            "the key 'did:web:fixtures.invalid#test-key' is valid only from '2999-01-01'",
        ),
        (lambda: key(status="x"), "the key 'did:web:fixtures.invalid#test-key' has the status 'x'"),
        (
            lambda: key(controller="x"),
            "the key 'did:web:fixtures.invalid#test-key' has the controller 'x', which is not its own DID",
        ),
        (
            lambda: key(publicKeyJwk=METHOD["publicKeyJwk"] | {"use": "enc"}),
            "the key 'did:web:fixtures.invalid#test-key' is listed only for another purpose than signing",
        ),
        (lambda: pinning(b"<html>"), "it is HTML or XML, perhaps a saved error page"),
        (
            lambda: pinning(b"{"),
            "it is not well-formed JSON at column 2: Expecting property name enclosed in double quotes",
        ),
        (lambda: pinning({}), 'it has no "id" that starts with "did:"'),
        (lambda: pinning({"id": "did:x"}), "it holds no usable Ed25519 key of its own DID"),
        (
            lambda: pinning({"seed": "x"}),
            "it holds private key material, which only the signer may have. Pin the public document",
        ),
        (lambda: pinning([]), "no DID document was given"),
    ],
    ids=numbered,
)
def test_the_reason_names_the_cause(fail, reason):
    assert fail() == reason
