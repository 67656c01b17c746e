"""How batches form a trail: the `trail` member of each batch.json, and the journal's note of the last batch."""

import json
import re
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from csoai_min import InputError

SCHEMA = "csoai-min.trail/1"
JOURNAL = "journal"
HEAD = "head.json"
MAX_SEQUENCE = 10**15
_ID = re.compile(r"[0-9a-f]{32}")
DIGEST = re.compile(r"[0-9a-f]{64}")
BATCH_NAME = re.compile(r"(0[0-9]{7})(-[0-9a-f]+)?")


class UnknownVersion(InputError):
    """A trail that a later release wrote."""


class Link(NamedTuple):
    """A batch's place in its trail."""

    id: str  # Of the trail.
    sequence: int  # From 1.
    previous: str | None  # The sha256 of the batch.json before this one.
    segment: str  # The id of the journal segment that this batch was made from.

    def member(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **self._asdict()}


def read_link(record: bytes) -> Link | None:
    """The link in a batch.json, or None if it has none. Nothing is verified here."""
    try:
        member = json.loads(record)["trail"]
        schema = member["schema"]
        if schema == SCHEMA:
            link = Link(member["id"], member["sequence"], member["previous"], member["segment"])
            placed = type(link.sequence) is int and 0 < link.sequence < MAX_SEQUENCE
            linked = link.previous is None if link.sequence == 1 else DIGEST.fullmatch(member["previous"])
            return link if placed and linked and _ID.fullmatch(link.id) and _ID.fullmatch(link.segment) else None
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    if str(schema).startswith("csoai-min.trail/"):
        raise UnknownVersion(f"its trail has the format {schema!r:.60}, and this release reads only {SCHEMA!r}")
    return None


def read_bundles(record: bytes) -> dict[str, bytes]:
    """The governance bundles that a verified batch.json keeps, by their digests."""
    texts = json.loads(record).get("governance")
    bundles = [text.encode(errors="replace") for text in texts if isinstance(text, str)] if type(texts) is list else []
    return {sha256(bundle).hexdigest(): bundle for bundle in bundles}


class Head(NamedTuple):
    """The last batch that was written. It is not signed: it lets a sealer go on, and proves nothing."""

    link: Link
    sha256: str
    did: str

    def encode(self) -> bytes:
        return json.dumps({"trail": self.link.member(), "sha256": self.sha256, "did": self.did}).encode() + b"\n"


def read_head(journal: Path) -> Head | None:
    """None if the note is absent or damaged. The batches themselves then show where the trail ends."""
    try:
        if not (journal / HEAD).is_file():
            return None
        content = (journal / HEAD).read_bytes()
        link, note = read_link(content), json.loads(content)
        return Head(link, note["sha256"], str(note["did"])) if link and DIGEST.fullmatch(note["sha256"]) else None
    except UnknownVersion as error:
        raise UnknownVersion(f"{journal / HEAD}: {error}") from None
    except (ValueError, TypeError, KeyError, RecursionError):
        return None


def batch_name(sequence: int) -> str:
    return f"{sequence:08}"
