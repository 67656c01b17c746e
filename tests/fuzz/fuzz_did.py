"""A DID document loads or is one InputError, and never makes an honest batch anything but VALID or unverifiable."""

import json

from csoai_min import InputError, load_keys, verify_bytes
from tests.support.evidence import DID_JSON, KEY, KEYS, ROOT, event, forge_files

FILES = forge_files([event()])
_ENDS = b'"revoked": "2999-01-01T00:00:00.5+01:00", "status": "active", "validFrom": "2020-01-01", "type"'
SEEDS = [DID_JSON.read_bytes(), DID_JSON.read_bytes().replace(b'"type"', _ENDS)]
SEEDS += [json.dumps(json.loads(path.read_bytes())).encode() for path in ROOT.glob("tests/core/cases/[dk]*/did.json")]


def check(data):
    try:
        keys = load_keys(data)
    except InputError:
        return
    verification = verify_bytes(*FILES, keys).verification
    if verification != "UNVERIFIABLE_KEY":
        assert verification == ("VALID" if keys.find(KEY.key_id) == KEYS.find(KEY.key_id) else "INVALID")
