"""Signed governance for tests, made with the published test key."""

import base64
import json

from csoai_extras.governance import sign_governance
from csoai_min import canonical_json, load_keys
from tests.support.evidence import DID_JSON, FIXTURES, KEY, KEY_FILE

__all__ = ["DID_JSON", "ENVIRONMENT", "FIXTURES", "KEY_FILE", "pinned_keys", "resign", "signed_bundle", "write_bundle"]

ENVIRONMENT = "test"


def pinned_keys():
    return load_keys(DID_JSON)


def signed_bundle(skill, *, version="1", environment=ENVIRONMENT, key=None):
    """A signed bundle, as a dict. `skill` is the text of SKILL.md, or a mapping of names to text."""
    files = {"SKILL.md": skill} if isinstance(skill, str) else skill
    return sign_governance(files, key or KEY, environment=environment, version=str(version))


def resign(bundle, **changes):
    """The bundle with these changes to its manifest, signed whether or not they make sense."""
    manifest = {**bundle["manifest"], **changes}
    value = base64.urlsafe_b64encode(KEY.sign(canonical_json(manifest))).rstrip(b"=").decode()
    return {**bundle, "manifest": manifest, "signature": {**bundle["signature"], "value": value}}


def write_bundle(path, skill, **options):
    """Write a signed bundle to `path` in one step, so that a reader never sees half of it."""
    draft = path.with_name(path.name + ".draft")
    draft.write_text(json.dumps(signed_bundle(skill, **options)), encoding="utf-8")
    return draft.replace(path)
