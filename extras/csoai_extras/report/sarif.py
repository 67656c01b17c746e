"""SARIF 2.1.0, for code-scanning views. Each state word is a rule, and each row is a result."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote

from msgspec.json import encode

from csoai_extras.report.fields import fields_of
from csoai_extras.report.json_stream import json_items
from csoai_extras.report.model import Entry, Report
from csoai_extras.report.text import cut
from csoai_extras.report.words import STATE_WORDS, VERIFICATION_WORDS
from csoai_min import __version__

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_KINDS = {"error": "fail", "failure": "fail", "open": "open", "fine": "pass", "past": "informational"}
_BASELINE = {"": "unchanged", "new": "new", "changed": "updated", "gone": "absent"}
_RULES = {f"state/{state}": word.meaning for state, word in STATE_WORDS.items()}
_RULES |= {f"verification/{verification}": word.meaning for verification, word in VERIFICATION_WORDS.items()}
_SYNTAX = re.compile(r"[{}]|\\*[\[\]]")


def render(report: Report) -> Iterator[bytes]:
    rules = [{"id": rule, "shortDescription": {"text": meaning}} for rule, meaning in _RULES.items()]
    tool = {"driver": {"name": "csoai-min", "version": __version__, "rules": rules}}
    notes = [{"level": "note", "message": {"text": _plain(note)}} for note in report.remarks()]
    invocations = [{"executionSuccessful": True, "toolExecutionNotifications": notes}]
    start = b'{"$schema":%b,"version":"2.1.0","runs":[{"tool":%b,"invocations":%b,"results":['
    yield start % (encode(_SCHEMA), encode(tool), encode(invocations))
    yield from json_items(_result(entry, bool(report.since)) for entry in report.entries())
    yield b"]}]}\n"


def _result(entry: Entry, compared: bool) -> dict[str, Any]:
    details, kind = entry.details(), _KINDS[entry.level]
    location: dict[str, Any] = {"physicalLocation": {"artifactLocation": {"uri": _uri(entry.source.file)}}}
    if entry.subject:
        location["logicalLocations"] = [{"fullyQualifiedName": cut(entry.subject, 1000)}]
    # What makes two runs' results the same alert: one subject and method, or one call, or one finding.
    identity = entry.event_id if entry.call else f"{entry.subject}\n{entry.method}"
    identity = identity if entry.event_id else f"{entry.source.path}\n{entry.reason}"
    result = {
        "ruleId": f"{'state' if entry.event_id else 'verification'}/{entry.state}",
        "kind": kind,
        "level": "error" if kind == "fail" else "none",  # §3.27.10: any other kind has the level "none".
        "message": {"text": _plain(cut(entry.sentence(details), 4000))},
        "locations": [location],
        "partialFingerprints": {"csoai-min/v1": sha256(identity.encode()).hexdigest()},
        "properties": fields_of(entry, details),
    }
    if compared:
        result["baselineState"] = "new" if entry.kind == "finding" else _BASELINE[entry.change]
    return result


def _plain(text: str) -> str:
    """§3.11.5 and §3.11.6: in a message, {0} is a placeholder and [text](target) is a link."""
    if "{" not in text and "}" not in text and "[" not in text and "]" not in text:
        return text
    return _SYNTAX.sub(lambda found: found[0] * 2 if found[0] in "{}" else f"{found[0][:-1] * 2}\\{found[0][-1]}", text)


@lru_cache(maxsize=64)
def _uri(file: str) -> str:
    """Relative to the working folder where it can be, since a CI view looks for the file in the repository."""
    path = Path(os.path.abspath(file))
    if path.is_relative_to(os.getcwd()):
        return quote(os.fsencode(path.relative_to(os.getcwd()).as_posix()))
    return path.as_uri()
