"""Signed governance for tests, made with the published test key."""

import json
from pathlib import Path

import csoai_min
from csoai_extras.governance import sign_governance
from csoai_extras.keys import load_key

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
DID_JSON = FIXTURES / "did.json"
KEY_FILE = FIXTURES / "test-key.json"
ENVIRONMENT = "test"


def pinned_keys():
    return csoai_min.load_keys(DID_JSON)


def signed_bundle(skill, *, version="1", environment=ENVIRONMENT, key=None):
    """A signed bundle, as a dict. `skill` is the text of SKILL.md, or a mapping of names to text."""
    files = {"SKILL.md": skill} if isinstance(skill, str) else skill
    return sign_governance(files, key or load_key(KEY_FILE), environment=environment, version=str(version))


def write_bundle(path, skill, **options):
    """Write a signed bundle to `path` in one step, so that a reader never sees half of it."""
    draft = path.with_name(path.name + ".draft")
    draft.write_text(json.dumps(signed_bundle(skill, **options)), encoding="utf-8")
    return draft.replace(path)
