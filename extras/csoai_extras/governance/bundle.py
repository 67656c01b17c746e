"""Verify and sign ACP governance bundles. This takes values and does no I/O."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import csoai_min

from .policy import SKILL_FILE, Policy, compile_policy
from .versions import VersionKey, version_key

if TYPE_CHECKING:
    from csoai_extras.keys import SigningKey

SCHEMA = "acp.bundle/1"
SignedBundle = Mapping[str, Any] | str | bytes


class GovernanceError(Exception):
    """Governance could not be fetched or verified. `verification` is the core's word for it."""

    def __init__(self, reason: str, verification: str = "UNCHECKABLE") -> None:
        super().__init__(reason)
        self.reason = reason
        self.verification = verification


@dataclass(frozen=True)
class Governance:
    """A bundle that a pinned key signed. Everything here is covered by that signature."""

    environment: str
    version: str
    version_key: VersionKey
    content_hash: str
    signer: str
    files: Mapping[str, str]
    policy: Policy


def verify_governance(bundle: SignedBundle, keys: csoai_min.Keys, environment: str) -> Governance:
    """Verify a signed bundle, given as a mapping or as JSON, or raise GovernanceError."""
    try:
        data = csoai_min.parse_json(bundle) if isinstance(bundle, str | bytes) else bundle
        manifest, files = data["manifest"], dict(data["files"])
        signature = base64.urlsafe_b64decode(data["signature"]["value"] + "==")
        keys.verify(manifest["keyId"], csoai_min.canonical_json(manifest), signature)
    except csoai_min.Refusal as refusal:
        raise GovernanceError(refusal.reason, refusal.verification) from None
    except (KeyError, TypeError, ValueError):
        raise GovernanceError("this is not a signed bundle") from None
    if manifest["contentHash"] != _content_hash(files):
        raise GovernanceError("the files differ from those that were signed", csoai_min.INVALID)
    if manifest["environment"] != environment:
        raise GovernanceError(f"the bundle is for the environment {manifest['environment']!r}, not {environment!r}")
    version = manifest["version"]
    return Governance(
        environment,
        version,
        version_key(version),
        manifest["contentHash"],
        manifest["keyId"],
        MappingProxyType(files),
        compile_policy(files.get(SKILL_FILE)),
    )


def sign_governance(
    files: Mapping[str, str], key: SigningKey, *, environment: str, version: str, commit_sha: str = ""
) -> dict[str, Any]:
    """Make a signed bundle of `files`, which maps names to text."""
    manifest = {
        "schema": SCHEMA,
        "version": version,
        "environment": environment,
        "commitSha": commit_sha,
        "contentHash": _content_hash(dict(files)),
        "did": key.did,
        "keyId": key.key_id,
        "files": sorted(files),
    }
    value = base64.urlsafe_b64encode(key.sign(csoai_min.canonical_json(manifest))).rstrip(b"=").decode()
    signature = {"algorithm": "Ed25519", "value": value, "keyId": key.key_id}
    return {"manifest": manifest, "files": dict(files), "signature": signature}


def _content_hash(files: dict[str, str]) -> str:
    return "sha256:" + hashlib.sha256(csoai_min.canonical_json(files)).hexdigest()
