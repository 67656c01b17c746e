"""A NAT bundle is VALID only with the signed event."""

import json

from csoai_min import verify_bundle
from tests.support.evidence import KEYS, bundle_of, event, forge_files

BUNDLE = json.dumps(bundle_of(forge_files([event()]), event()["event_id"]))
SEEDS = [BUNDLE.encode(), BUNDLE.encode("utf-16"), BUNDLE.encode()[:200]]


def check(data):
    for bundle in (data, data.decode(errors="surrogateescape")):
        result = verify_bundle(bundle, KEYS)
        assert "verifier failed" not in result.reason, result.reason
        assert [found.data for found in result.events] == ([event()] if result else [])
