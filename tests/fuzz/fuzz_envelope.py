"""An envelope is VALID only while it holds the signed payload."""

import json

from csoai_min import canonical_json, verify_bytes
from tests.support.evidence import KEYS, event, forge_files

BATCH, SIGNED, EVENTS = forge_files([event()])
_PAYLOAD, _PROOF = json.loads(SIGNED)["payload"], json.loads(SIGNED)["signature"]
_FLAT = {"schema": "csoai.signed-artifact/0.1", "key": _PROOF["did"], "sig_ed25519": _PROOF["sig_ed25519"]}
SEEDS = [
    json.dumps({**_FLAT, "payload": _PAYLOAD}).encode(),
    SIGNED,
    SIGNED.decode().encode("utf-16"),
    SIGNED.replace(b'"payload": {', b'"payload": {"9": [1e-7], "10": {},'),
]


def check(data):
    result = verify_bytes(BATCH, data, EVENTS, KEYS)
    assert "verifier failed" not in result.reason, result.reason
    if result:
        assert canonical_json(json.loads(data)["payload"]) == canonical_json(json.loads(SIGNED)["payload"])
