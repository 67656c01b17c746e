"""Mark a key as revoked in a DID document: the Python API and the `revoke` command."""

import argparse
import json
from datetime import datetime, timezone
from typing import Any

from csoai_extras.files import write_atomically
from csoai_extras.signing.dates import read_date, utc_text
from csoai_extras.signing.keys import read_object
from csoai_min import InputError, StrPath, load_keys, printable, write_lines


def revoke_key(key_id: str, did_path: StrPath) -> list[str]:
    """Revoke a key from now on, and return the ids that were marked: one key can be listed under several.

    `key_id` is the whole id, or the part from `#` on. An id that the document does not list raises InputError.
    """
    document = read_object(did_path, "a DID document")
    public_keys = load_keys(did_path).pinned()

    def whole(name: str) -> str:
        return f"{document['id']}{name}" if name.startswith("#") else name

    wanted = whole(key_id if "#" in key_id else "#" + key_id)
    if wanted not in public_keys:
        listed = (f"\n  {name}" for name in public_keys)
        raise InputError(f"{did_path} has no key {key_id!r}, so nothing was revoked. Its keys are:{''.join(listed)}")
    names = [name for name, public in public_keys.items() if public == public_keys[wanted]]

    now = datetime.now(timezone.utc).replace(microsecond=0)
    for entry in _key_entries(document):
        earlier = read_date(entry.get("revoked"))
        if whole(entry["id"]) in names and not (earlier and earlier <= now):
            entry["revoked"] = utc_text(now, "the time")
    write_atomically(did_path, [json.dumps(document, indent=2).encode() + b"\n"])
    return names


def _key_entries(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Keys stand under `verificationMethod`, or inside a relationship such as `assertionMethod`."""
    sections = (section if isinstance(section, list) else [section] for section in document.values())
    entries = (entry for section in sections for entry in section if isinstance(entry, dict))
    return [entry for entry in entries if isinstance(entry.get("id"), str)]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("key_id", metavar="KEY_ID", help="as `verify` prints it, such as did:web:example.org#key-1")
    parser.add_argument("--did", required=True, metavar="FILE", help="the DID document to edit")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    lines = [f"Revoked {name}" for name in revoke_key(arguments.key_id, arguments.did)]
    lines.append(f"Give the new {arguments.did} to those who verify. With it, nothing that this key signed is VALID.")
    write_lines(map(printable, lines))
    return 0
