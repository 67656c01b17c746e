"""Private keys, the DID documents that publish them, and the `keygen` command."""

import argparse
import base64
import hmac
import json
import os
import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import nacl.signing

from csoai_extras.files import sync_folder, write_atomically, write_new
from csoai_min import MAX_SMALL, InputError, Refusal, StrPath, load_keys, parse_json, printable, write_lines

KEY_SCHEMA = "csoai-min.key/1"
_DID = r"did:[a-z0-9]+:[A-Za-z0-9._%:-]*[A-Za-z0-9._-]"
_KEY_ID = _DID + "#[A-Za-z0-9._~-]+"


class SigningKey:
    """An Ed25519 private key, with the id under which a DID document lists it."""

    def __init__(self, key_id: str, seed: bytes) -> None:
        if not re.fullmatch(_KEY_ID, key_id):
            raise InputError(f"{key_id!r} is not a key id such as did:web:example.org#key-1")
        self.key_id = key_id
        self.did = key_id.partition("#")[0]
        self._key = nacl.signing.SigningKey(seed)

    def __repr__(self) -> str:
        return f"<SigningKey {self.key_id}>"

    def sign(self, message: bytes) -> bytes:
        """The 64-byte signature."""
        return self._key.sign(message).signature

    def derive(self, label: str) -> bytes:
        """32 secret bytes for another use, such as keyed digests. They reveal nothing of the key."""
        return hmac.digest(bytes(self._key), b"csoai-min/" + label.encode(), "sha256")

    def key_file(self) -> bytes:
        """The secret content of this key's file."""
        return _pretty({"schema": KEY_SCHEMA, "id": self.key_id, "seed": bytes(self._key).hex()})

    def did_document(self, existing: dict[str, Any] | None = None) -> bytes:
        """A DID document that lists this key for signing: a new one, or `existing` with the key added."""
        document = dict(existing or {"@context": _CONTEXT, "id": self.did})
        if existing and existing.get("assertionMethod") is None:
            # Once a document has this section, only the keys in it may sign. Those that may sign now must stay.
            document["assertionMethod"] = _signing_keys(existing)
        x = base64.urlsafe_b64encode(bytes(self._key.verify_key)).decode().rstrip("=")
        method = {"id": self.key_id, "type": "JsonWebKey2020", "controller": self.did}
        for section, entry in (
            ("verificationMethod", {**method, "publicKeyJwk": {"kty": "OKP", "crv": "Ed25519", "x": x}}),
            ("assertionMethod", self.key_id),
        ):
            if not isinstance(entries := document.get(section, []), list):
                raise InputError(f"the DID document's {section} is not a list")
            document[section] = [*entries, entry]
        return _pretty(document)


_CONTEXT = ["https://www.w3.org/ns/did/v1", "https://w3id.org/security/suites/jws-2020/v1"]


def _signing_keys(document: dict[str, Any]) -> list[str]:
    key_ids = []
    with suppress(InputError):  # It may have no Ed25519 key yet.
        keys = load_keys(document)
        for key_id in keys.pinned():
            with suppress(Refusal):
                keys.find(key_id)
                key_ids.append(key_id)
    return key_ids


def load_key(path: StrPath) -> SigningKey:
    """Read a key file that `generate_key` wrote. No message quotes the file's content."""
    stored = read_object(path, "a private key")
    schema = stored.get("schema")
    if schema != KEY_SCHEMA:
        newer = isinstance(schema, str) and schema.startswith("csoai-min.key/")
        cause = "it needs a newer csoai-min" if newer else "it is not a key file from `csoai-min keygen`"
        raise InputError(f"cannot use {path} as a private key: {cause}")
    try:
        return SigningKey(stored["id"], bytes.fromhex(stored["seed"]))
    except (KeyError, TypeError, ValueError):
        raise InputError(f"cannot use {path} as a private key: its id or seed is damaged") from None


def generate_key(did: str, key_path: StrPath, did_path: StrPath) -> SigningKey:
    """Write a new private key, and list it in a new or existing DID document. Does both or neither."""
    if not re.fullmatch(_DID, did):
        raise InputError(f"{did!r} is not a DID such as did:web:example.org")
    if os.path.lexists(key_path):
        raise InputError(f"{key_path} exists, and a private key is never overwritten")
    if os.path.realpath(key_path) == os.path.realpath(did_path):
        raise InputError("the private key and the DID document need separate files")
    existing = read_object(did_path, "a DID document") if os.path.exists(did_path) else None
    if existing is not None and existing.get("id") != did:
        raise InputError(f"{did_path} exists, and is not the DID document of {did}")

    # The id comes from the key. Were two keys to share an id, one's batches would look tampered with to the other.
    secret = nacl.signing.SigningKey.generate()
    key = SigningKey(f"{did}#key-{sha256(bytes(secret.verify_key)).hexdigest()[:12]}", bytes(secret))
    document = key.did_document(existing)
    for path in (key_path, did_path):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_new(key_path, [key.key_file()], mode=0o600)
    try:
        sync_folder(Path(key_path).parent)
        write_atomically(did_path, [document])
    except OSError:
        os.unlink(key_path)
        raise
    return key


def read_object(path: StrPath, use: str, limit: int = MAX_SMALL) -> dict[str, Any]:
    """The JSON object in a file. `use` says what it was wanted for, in the error."""
    try:
        with open(path, "rb") as file:
            value = parse_json(file.read(limit), "it")
    except (OSError, Refusal) as error:
        raise InputError(f"cannot use {path} as {use}: {getattr(error, 'strerror', error)}") from None
    if not isinstance(value, dict):
        raise InputError(f"cannot use {path} as {use}: it is not a JSON object")
    return value


def _pretty(value: dict[str, Any]) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="DID", help="the signer, such as did:web:example.org")
    parser.add_argument("--key", required=True, metavar="FILE", help="the private key to create")
    parser.add_argument("--did", required=True, metavar="FILE", help="the DID document to create, or to add the key to")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    key = generate_key(arguments.id, arguments.key, arguments.did)
    lines = [f"Made {key.key_id}", f"Keep {arguments.key} secret. Give {arguments.did} to those who verify."]
    write_lines(map(printable, lines))
    return 0
