"""Governance bundles: only GovernanceError is raised, and nothing verifies but what the key signed."""

import contextlib
import json
from hashlib import sha256

from csoai_extras.governance import GovernanceError, verify_governance
from csoai_min import INVALID, UNCHECKABLE, UNVERIFIABLE_KEY, canonical_json
from tests.governance.support import ENVIRONMENT, pinned_keys, resign, signed_bundle

KEYS = pinned_keys()
GENUINE = [
    signed_bundle("- lookup\n"),
    signed_bundle({"SKILL.md": "- refund\n  - under 100 €\n", "é.md": ""}, version="1.0.0-rc.1"),
    signed_bundle({}, version="v10"),
    signed_bundle({"policy.yaml": "schema: csoai-min.policy/1\ntools: {a: {require: args.n < 1}}"}),
]
SEEDS = [json.dumps(bundle, ensure_ascii=escape).encode() for bundle in GENUINE for escape in (True, False)]
_SIGNED = {canonical_json([bundle["manifest"], bundle["files"]]) for bundle in GENUINE}


def _verify(bundle):
    try:
        return verify_governance(bundle, KEYS, ENVIRONMENT)
    except GovernanceError as error:
        assert error.reason and error.verification in (INVALID, UNCHECKABLE, UNVERIFIABLE_KEY)
        return None


def check(data):
    governance, bundle = _verify(data), None
    with contextlib.suppress(ValueError, RecursionError):
        bundle = json.loads(data)
    if governance is not None:
        assert canonical_json([bundle["manifest"], dict(governance.files)]) in _SIGNED
        assert _verify(bundle) == governance
    elif bundle is not None:
        _verify(bundle)

    # A fuzzer cannot forge a signature, so sign its manifest for it: the later checks must hold on their own.
    try:
        resigned = resign(bundle)
    except (ValueError, TypeError, KeyError):
        return
    if (governance := _verify(resigned)) is not None:
        assert resigned["manifest"]["environment"] == ENVIRONMENT
        digest = sha256(canonical_json(dict(governance.files))).hexdigest()
        assert resigned["manifest"]["contentHash"] == f"sha256:{digest}"
