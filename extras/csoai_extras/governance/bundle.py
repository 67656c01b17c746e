"""Verify and sign ACP governance bundles. This takes values and does no I/O.

The checks run in this order, the first failure decides, and the code carries the same numbers:

 1. The bundle is JSON that reads one way, with a manifest, files and a signature.
 2. The manifest is in a known version, and the signature names Ed25519 and the manifest's key.
 3. That key is pinned and in force, and it signed the canonical manifest.
 4. The manifest's DID is the key's.
 5. The files have the digest and the names in the manifest.
 6. The manifest is for the environment asked for, and its version can be ordered.

A bundle has no expiry, though a policy.yaml in it may. Refusing an older version takes a memory of earlier ones, which
the gate keeps.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from csoai_min import INVALID, MIB, UNCHECKABLE, InputError, Keys, Refusal, Verification, canonical_json, parse_json

from .document import SKILL_FILE
from .policy import ACCEPTANCE_FILE, Policy, acceptance, compile_policy
from .versions import VersionKey, version_key

if TYPE_CHECKING:
    from csoai_extras.signing.keys import SigningKey

SCHEMA = "acp.bundle/1"
MAX_BUNDLE = 8 * MIB
SignedBundle = Mapping[str, Any] | str | bytes

_SIGNATURE = re.compile(r"[A-Za-z0-9_-]{85}[AQgw](?:==)?")  # 64 bytes, in their one encoding


class GovernanceError(Exception):
    """Governance could not be fetched or verified. `verification` is the core's word for it."""

    def __init__(self, reason: str, verification: Verification = UNCHECKABLE) -> None:
        super().__init__(reason)
        self.reason = reason
        self.verification = verification


@dataclass(frozen=True)
class Governance:
    """A bundle that a pinned key signed. Everything here is covered by that signature."""

    environment: str
    version: str
    version_key: VersionKey = field(repr=False)
    content_hash: str
    signer: str
    files: Mapping[str, str] = field(repr=False, compare=False)
    policy: Policy = field(repr=False, compare=False)
    bundle: bytes = field(repr=False, compare=False)
    """The signed bundle as canonical JSON, for a trail to keep."""


def verify_governance(bundle: SignedBundle, keys: Keys, environment: str, accept_prose: bool = False) -> Governance:
    """Verify a signed bundle, given as a mapping or as JSON, or raise GovernanceError."""
    manifest, files, signature = split_bundle(bundle)  # 1
    try:
        signer = _check_signature(manifest, signature, keys)
        content_hash = _content_hash(files)
    except Refusal as refusal:
        raise GovernanceError(refusal.reason, refusal.verification) from None
    except ValueError as error:
        raise GovernanceError(f"the bundle has no canonical form: {error}") from None

    if manifest.get("did") != signer.partition("#")[0]:  # 4
        raise GovernanceError("manifest.did is not the DID of the key that signed", INVALID)
    if manifest.get("contentHash") != content_hash:  # 5
        raise GovernanceError("the bundle's files differ from those that were signed", INVALID)
    names = manifest.get("files")
    if not isinstance(names, list) or sorted(names, key=str) != sorted(files):  # Signers collate differently.
        raise GovernanceError("manifest.files does not list the bundle's files", INVALID)

    signed_for, version = manifest.get("environment"), manifest.get("version")
    if not isinstance(signed_for, str) or signed_for != environment:  # 6
        raise GovernanceError(f"the bundle is for the environment {signed_for!r:.100}, and not {environment!r}")
    try:
        order = version_key(version if isinstance(version, str) else "")
    except ValueError as error:
        raise GovernanceError(f"the version {version!r:.100} cannot be ordered: {error}") from None
    policy = compile_policy(files, accept_prose)
    proof = {name: signature[name] for name in ("algorithm", "keyId", "value")}
    whole = canonical_json({"manifest": manifest, "files": files, "signature": proof})
    return Governance(environment, str(version), order, content_hash, signer, MappingProxyType(files), policy, whole)


def split_bundle(bundle: object) -> tuple[dict[str, Any], dict[str, str], dict[str, Any]]:
    """Check 1. Returns copies of the manifest, files and signature, none of which is verified yet."""
    if isinstance(bundle, (str, bytes)):
        if len(bundle) > MAX_BUNDLE:
            raise GovernanceError(f"the bundle is larger than the limit of {MAX_BUNDLE:,} bytes")
        try:
            bundle = parse_json(bundle.removeprefix("\ufeff") if isinstance(bundle, str) else bundle, "the bundle")
        except Refusal as refusal:
            raise GovernanceError(refusal.reason, refusal.verification) from None
    if not isinstance(bundle, Mapping):
        raise GovernanceError(f"a signed bundle is a JSON object, and this is of type {type(bundle).__name__}")
    parts = [bundle.get(name) for name in ("manifest", "files", "signature")]
    copies = [dict(part) for part in parts if isinstance(part, Mapping)]
    if len(copies) != 3:
        raise GovernanceError(
            "the governance is unsigned: a bundle has a manifest, files and a signature, "
            "and `csoai-min governance sign` makes one"
        )
    manifest, files, signature = copies
    if not _is_text(files):
        raise GovernanceError("the bundle's files must map names to text", INVALID)
    return manifest, files, signature


def _check_signature(manifest: dict[str, Any], signature: dict[str, Any], keys: Keys) -> str:
    """Checks 2 and 3. Returns the signer."""
    if (schema := manifest.get("schema")) != SCHEMA:  # 2
        raise Refusal(UNCHECKABLE, f"the bundle has the schema {schema!r:.100}, which this version does not know")
    if signature.get("algorithm") != "Ed25519":
        raise Refusal(INVALID, "signature.algorithm is not Ed25519, the only one in this format")
    key_id, value = manifest.get("keyId"), signature.get("value")
    if not isinstance(key_id, str) or signature.get("keyId") != key_id:
        raise Refusal(INVALID, "signature.keyId and manifest.keyId do not name one key")
    keys.find(key_id)  # 3
    if not isinstance(value, str) or not _SIGNATURE.fullmatch(value):
        raise Refusal(INVALID, "signature.value is not 64 bytes in base64url")
    keys.verify(key_id, canonical_json(manifest), base64.urlsafe_b64decode(value[:86] + "=="))
    return key_id


def sign_governance(
    files: Mapping[str, str],
    key: SigningKey,
    *,
    environment: str,
    version: str,
    commit_sha: str = "",
    accept_prose: bool = False,
) -> dict[str, Any]:
    """Make a signed bundle of `files`, which maps names to text. Raises InputError if it could not be verified."""
    files = dict(files)
    if not _is_text(files):
        raise InputError("the files must map names to text")
    if accept_prose and SKILL_FILE in files:
        files[ACCEPTANCE_FILE] = acceptance(files[SKILL_FILE])
    if not isinstance(environment, str) or not environment or not isinstance(version, str):
        raise InputError("the environment and the version must be text, and not empty")
    try:
        version_key(version)
        manifest = {
            "schema": SCHEMA,
            "version": version,
            "environment": environment,
            "commitSha": commit_sha,
            "contentHash": _content_hash(files),
            "did": key.did,
            "keyId": key.key_id,
            "files": sorted(files),
        }
        value = base64.urlsafe_b64encode(key.sign(canonical_json(manifest))).rstrip(b"=").decode()
    except (ValueError, Refusal) as error:
        raise InputError(f"cannot sign this governance: {error}") from None
    signature = {"algorithm": "Ed25519", "value": value, "keyId": key.key_id}
    return {"manifest": manifest, "files": files, "signature": signature}


def _is_text(files: dict[Any, Any]) -> bool:
    return all(isinstance(name, str) and isinstance(text, str) for name, text in files.items())


def _content_hash(files: dict[str, str]) -> str:
    if sum(map(len, files.values())) > MAX_BUNDLE:
        raise Refusal(UNCHECKABLE, f"the files are larger than the limit of {MAX_BUNDLE:,} bytes")
    return "sha256:" + sha256(canonical_json(files)).hexdigest()
