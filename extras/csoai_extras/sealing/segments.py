"""The journal's stored format. `audit` reads it too, so nothing here locks or writes.

A journal is a folder of segments. `open.log` takes new entries. Closing it renames it to `NNNNNNNN.log`, which
never changes again. A segment is a header line, then one line for each entry:

    {"schema": "csoai-min.journal/1", "id": HEX, "owner": HEX, "opened": SECONDS}
    TAG NAME PAYLOAD

TAG and NAME are 32 hex digits each. NAME tells one decision from another. TAG is a keyed BLAKE2b digest of the rest of
the line, so that neither a damaged line nor one that someone else wrote is ever signed. `owner` tells which key
made the tags. A last line with no LF was never acknowledged, and is no entry. A closed segment ends in a dot.
"""

import hashlib
import hmac
import json
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from csoai_min import InputError

SCHEMA = "csoai-min.journal/1"
OPEN = "open.log"
END = b"."
NAME = slice(33, 65)
_CLOSED = re.compile(r"[0-9]{8}\.log")
_ID = re.compile(r"[0-9a-f]{32}")


class Header(NamedTuple):
    id: str
    owner: str | None  # None if the header is damaged. The entries' tags then show whose they are.
    opened: float


class Entry(NamedTuple):
    name: bytes
    payload: bytes


class Segment(NamedTuple):
    header: Header
    entries: list[Entry]
    damaged: int  # Lines whose tag is wrong.


class Tagger:
    """Writes and reads the segments of one key."""

    def __init__(self, secret: bytes) -> None:
        self._keyed = hashlib.blake2b(key=secret, digest_size=16)
        self.owner = self._tag(b"owner").decode()

    def owns(self, header: Header) -> bool:
        return header.owner in (None, self.owner)

    def _tag(self, content: bytes) -> bytes:
        digest = self._keyed.copy()
        digest.update(content)
        return digest.hexdigest().encode()

    def header(self) -> bytes:
        header = {"schema": SCHEMA, "id": os.urandom(16).hex(), "owner": self.owner, "opened": time.time()}
        return json.dumps(header).encode() + b"\n"

    def line(self, entry: Entry) -> bytes:
        content = b"%b %b" % entry
        return b"%b %b\n" % (self._tag(content), content)

    def entries(self, lines: Iterable[bytes]) -> list[Entry]:
        """The entries of those lines, given without their LF, whose tag is right."""
        return [
            Entry(line[NAME], line[NAME.stop + 1 :])
            for line in lines
            if hmac.compare_digest(line[: NAME.start - 1], self._tag(line[NAME.start :]))
        ]

    def read(self, path: Path) -> Segment:
        first, *lines = path.read_bytes().split(b"\n")
        if lines and path.name != OPEN and lines[-1] not in (END, b""):  # Closed, and then cut short.
            lines.append(b"")
        entries = self.entries(lines[:-1])
        return Segment(read_header(first, path), entries, len(lines[:-1]) - len(entries))


def read_header(line: bytes, path: Path) -> Header:
    try:
        header = json.loads(line)
        schema = header["schema"]
        if schema == SCHEMA and _ID.fullmatch(header["id"]) and 0 <= header["opened"] < 1e10:
            return Header(header["id"], str(header["owner"]), float(header["opened"]))
    except (ValueError, TypeError, KeyError, RecursionError):
        schema = SCHEMA
    if schema != SCHEMA and str(schema).startswith("csoai-min.journal/"):
        raise InputError(f"{path} has the format {schema!r:.60}, and this release reads only {SCHEMA!r}")
    return Header(hashlib.sha256(line.rstrip(b"\n")).hexdigest()[:32], None, 0.0)


def header_of(path: Path) -> Header:
    with open(path, "rb") as file:
        return read_header(file.readline(), path)


def closed_segments(folder: Path) -> list[Path]:
    """Oldest first."""
    return [folder / name for name in sorted(filter(_CLOSED.fullmatch, os.listdir(folder)))]
