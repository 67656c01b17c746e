"""Read what release 0.1 left in a journal or an outbox. A sealer passes it on, and nothing writes this format now.

A log (`open.log` or `NNNNNNNN.log`) is a JSON header line, then a line `TAG NAME EVENT` for each entry. A last line
with no LF was never acknowledged, and a closed log ends in a dot. A gap is an empty file, with its facts in its name.
"""

import hashlib
import hmac
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from csoai_min import InputError

_GAP = re.compile(r"gap-1\.([0-9a-f]{32})\.([0-9]{1,15})\.([0-9]{1,13})\.([0-9]{1,13})(\.claimed)?")


class Log(NamedTuple):
    path: Path
    id: str
    owner: str | None  # None if the header is damaged. The entries' tags then show whose they are.
    opened: float
    lines: list[bytes]

    def entries(self, secret: bytes) -> dict[str, Any] | None:
        """The events whose tag is right, by name. None if the log is another key's."""

        def tag(content: bytes) -> str:
            return hashlib.blake2b(content, key=secret, digest_size=16).hexdigest()

        if self.owner not in (None, tag(b"owner")):
            return None
        tagged = (line.partition(b" ") for line in self.lines)
        good = (rest.partition(b" ") for given, _, rest in tagged if hmac.compare_digest(given, tag(rest).encode()))
        return {name.decode(): json.loads(event) for name, _, event in good}


class Gap(NamedTuple):
    path: Path
    id: str
    lost: int
    first: float
    last: float


def logs(folder: Path) -> Iterator[Log]:
    """Oldest first."""
    for path in filter(Path.is_file, [*sorted(folder.glob("[0-9]" * 8 + ".log")), folder / "open.log"]):
        first, *lines = path.read_bytes().split(b"\n")
        if lines and (path.name == "open.log" or lines[-1] in (b".", b"")):
            lines.pop()
        log = Log(path, hashlib.sha256(first).hexdigest()[:32], None, 0.0, lines)
        if header := _read(first, "csoai-min.journal/", path):
            with suppress(TypeError, KeyError):
                if re.fullmatch("[0-9a-f]{32}", header["id"]) and 0 <= header["opened"] < 1e10:
                    log = Log(path, header["id"], str(header["owner"]), header["opened"], lines)
        yield log


def gaps(folder: Path) -> list[Gap]:
    found = filter(None, (_GAP.fullmatch(path.name) for path in sorted(folder.glob("gap-1.*"))))
    return [Gap(folder / gap[0], gap[1], int(gap[2]), int(gap[3]) / 1000, int(gap[4]) / 1000) for gap in found]


def witness_results(outbox: Path) -> Iterator[dict[str, Any]]:
    for path in sorted(outbox.glob("results/*.jsonl"), key=lambda path: path.stat().st_mtime):
        lines = path.read_bytes().splitlines()
        yield from filter(None, (_read(line, "csoai-min.witness-result/", path) for line in lines))


def _read(line: bytes, family: str, path: Path) -> dict[str, Any] | None:
    """A line of JSON in version 1 of its format, or None if it is damaged."""
    try:
        value = dict(json.loads(line))
    except (ValueError, TypeError, RecursionError):
        return None
    if (schema := str(value.get("schema"))) != f"{family}1" and schema.startswith(family):
        raise InputError(f"{path} has the format {schema!r:.60}, which this release cannot read")
    return value if schema == f"{family}1" else None
