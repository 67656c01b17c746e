"""Build events, and hold them to the rules that a writer of the format must keep."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from hashlib import sha256
from typing import Any, NamedTuple

from csoai_extras.signing.corrections import OldBatch, supersedes_member
from csoai_extras.signing.dates import DATE_RULE, read_date, utc_text
from csoai_min import (
    EVENT_SCHEMA,
    MAX_DEPTH,
    MAX_SMALL,
    MIB,
    OUTSIDE_ID,
    InputError,
    Refusal,
    StrPath,
    canonical_json,
    id_bytes,
    judge_event,
    parse_json,
)

SUBJECT_KINDS = (
    *("a2a_card", "dataset", "mcp_server", "model_card", "model_run", "oasf_record", "package", "policy"),
    *("repository", "route", "sandbox_run", "scanner_report", "signed_record", "web_page"),
)
# The format is for evidence and not for verdicts, so a claim or a limit may use these words only to deny them.
VERDICT_WORDS = ("certified", "certify", "compliant", "compliance status", "pass mark")
_REQUIRED = frozenset(
    ("schema", "subject", "claim", "method", "declared", "observed", "state", "value", "negative_control", "limits")
)
_LINE_BREAKS = {character.encode(): b"\\u%04x" % ord(character) for character in "\x85\u2028\u2029"}


class EncodedEvent(NamedTuple):
    """An event that keeps the rules. `line` is its line of events.jsonl, without the LF."""

    event_id: str
    state: str
    line: bytes


def make_event(
    *,
    subject: Mapping[str, Any],
    claim: Mapping[str, Any],
    method: Mapping[str, Any],
    declared: Any,
    observed: Any,
    state: str,
    limits: Sequence[str],
    value: float | None = None,
    negative_control: Mapping[str, Any] | None = None,
    supersedes: str | None = None,
    old_batch: OldBatch | StrPath | None = None,
    profile: str | None = None,
) -> dict[str, Any]:
    """An event, with its id in `event_id`. The id covers the content, so do not change the event afterwards.

    `supersedes` is the id of the event that this one corrects. With `old_batch`, it may be the short id.
    """
    event: dict[str, Any] = {
        "schema": EVENT_SCHEMA,
        "subject": dict(subject),
        "claim": dict(claim),
        "method": dict(method),
        "declared": declared,
        "observed": observed,
        "state": state,
        "value": value,
        "negative_control": dict(negative_control or {"id": None, "expected": None, "got": "NOT_RUN"}),
        "limits": limits,
        "supersedes": None,
    }
    if isinstance(read_at := claim.get("read_at"), date):
        event["claim"]["read_at"] = utc_text(read_at, "claim.read_at")
    if supersedes:
        old = old_batch if old_batch is None or isinstance(old_batch, OldBatch) else OldBatch(old_batch)
        event["supersedes"] = supersedes_member(supersedes, old)
    if profile is not None:
        event["profile"] = profile
    try:
        event["event_id"] = "sha256:" + sha256(id_bytes(event)).hexdigest()
    except ValueError as error:
        raise InputError(f"the event cannot have an id: {error}") from None
    return event


def encode_event(event: Mapping[str, Any]) -> EncodedEvent:
    """Check an event, give it its id if it has none, and write its line. Raises InputError naming each broken rule."""
    return _encode(event, parsed=False)


def encode_parsed(event: Any, old_batch: OldBatch | None = None) -> EncodedEvent:
    """`encode_event` for what was read from a file, where `supersedes` may be a bare or short id."""
    if isinstance(event, dict) and event.get("supersedes") is not None:
        event["supersedes"] = supersedes_member(event["supersedes"], old_batch)
    return _encode(event, parsed=True)


def _encode(event: Any, parsed: bool) -> EncodedEvent:
    if not isinstance(event, Mapping):
        raise InputError("it is not a JSON object")
    try:
        body = id_bytes(event)
        event_id = "sha256:" + sha256(body).hexdigest()
        outside = {name: event[name] for name in OUTSIDE_ID if name in event} | {"event_id": event_id}
        # The line holds the very bytes that were hashed, so readers that write large floats differently agree on it.
        line = canonical_json(outside)[:-1] + b"," + body[1:]
        if missing := _REQUIRED - event.keys():
            raise ValueError(f"it lacks {', '.join(sorted(missing))}")
        line = escape_line_breaks(line)
        if len(line) > MAX_SMALL:
            raise ValueError(f"it is larger than the limit of {MAX_SMALL // MIB} MiB")
        # Python values are judged as a reader will see them: tuples as lists, enums as strings, nesting limited.
        shallow = line.count(b"{") + line.count(b"[") <= MAX_DEPTH
        read = event if parsed else json.loads(line) if shallow else parse_json(line, "it")
    except (ValueError, Refusal) as error:
        advice = "; if the event was changed on purpose, remove its event_id" if "event_id is not" in str(error) else ""
        raise InputError(f"{error}{advice}") from None
    if broken := list(_broken_rules(read)):
        raise InputError("; ".join(broken))
    return EncodedEvent(event_id, read["state"], line)


def escape_line_breaks(line: bytes) -> bytes:
    """Three characters are legal inside a JSON string, but the issuer's reader takes them for line ends."""
    if not line.isascii():
        for raw, escaped in _LINE_BREAKS.items():
            line = line.replace(raw, escaped)
    return line


def _broken_rules(event: Any) -> Iterator[str]:
    def members(name: str) -> dict[str, Any]:
        return event[name] if isinstance(event.get(name), dict) else {}

    def matches(pattern: str, value: object) -> bool:
        return isinstance(value, str) and re.fullmatch(pattern, value, re.DOTALL) is not None

    claim, method, control, limits = members("claim"), members("method"), members("negative_control"), event["limits"]
    if fault := judge_event(event)[-1]:
        yield fault
    if members("subject").get("kind") not in SUBJECT_KINDS:
        yield f"subject.kind must be one of {', '.join(SUBJECT_KINDS)}"
    if not (isinstance(claim.get("text"), str) and claim["text"]):
        yield "claim.text must be text"
    if claim.get("read_at") is not None and not read_date(claim["read_at"]):
        yield f"claim.read_at {DATE_RULE}"
    if claim.get("source_sha256") is not None and not matches("[0-9a-fA-F]{64}", claim["source_sha256"]):
        yield "claim.source_sha256 must be 64 hex digits or null"
    if not method.get("version"):
        yield "method.version is missing"
    if not matches("csoai|third_party:.+", method.get("holder")):
        yield 'method.holder must be "csoai" or "third_party:NAME"'
    if not (isinstance(limits, list) and limits and all(isinstance(limit, str) and limit for limit in limits)):
        yield "limits must be a list of one or more sentences"
    if "got" not in control:
        yield 'negative_control.got is missing; it is "NOT_RUN" if no control ran'
    elif control.get("expected") is not None and control["got"] not in (control["expected"], "NOT_RUN"):
        yield "negative_control.got differs from negative_control.expected"
    if "profile" in event and not matches(r"csoai\.[a-z0-9-]+/[0-9]+\.[0-9]+", event["profile"]):
        yield "profile must look like csoai.route-evidence/0.1"
    if event.get("supersedes") is not None and not matches(
        "sha256:[0-9a-f]{64}", members("supersedes").get("event_id")
    ):
        yield "supersedes.event_id must be the id of the corrected event"
    prose = canonical_json([claim, limits]).decode().lower()
    for word in VERDICT_WORDS:
        if word in prose and f"not {word}" not in prose and f"never {word}" not in prose:
            yield f"claim and limits may not say {word!r}, since an event is no verdict"
