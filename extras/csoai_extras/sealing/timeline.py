"""A verified batch as lines of a timeline, for people or for programs."""

import json
import re
from typing import Any

from csoai_min import Event, Result, printable

from .trail import DECISION_METHOD, GAP_METHOD

_MAX_SHOWN = 160
# records.py writes the id, then the members in sorted order, so the time has a fixed place.
_BEFORE_TIME = b'"claim":{"read_at":"'
_TIME = slice(106, 130)
_DIGEST = b',"arguments_digest":'
_MAX_KNOWN = 512
_known: dict[tuple[str, bytes, bytes], str] = {}


def text_lines(result: Result) -> list[str]:
    """Most calls differ only in time, ids and arguments. Each kind is parsed once, which keeps audit near verify."""
    lines: list[str] = []
    for event in result.events:
        line = event.line or b""
        arguments = line.find(b',"arguments":')
        outcome = line.rfind(b',"outcome":')
        if event.method != DECISION_METHOD or not line.startswith(_BEFORE_TIME, 86) or not 0 < arguments < outcome:
            data = event.data
            lines.append(printable(f"{_short(_members(data, 'claim').get('read_at'))}  {_describe(event, data)}"))
            continue
        kind = (event.state, line[_TIME.stop : arguments], line[outcome : line.rfind(b',"tool_call_id":')])
        if (text := _known.get(kind)) is None:
            if len(_known) >= _MAX_KNOWN:
                _known.clear()
            text = _known[kind] = _describe(event, event.data)
        if not line.startswith(b"null,", arguments + 13):
            text += f"; arguments {_short(line[arguments + 13 : line.rfind(_DIGEST)].decode(errors='replace'))}"
        lines.append(printable(f"{line[_TIME].decode(errors='replace')}  {text}"))
    return lines


def json_lines(result: Result) -> list[str]:
    return [json.dumps(_row(result, event, event.data)) for event in result.events]


def _row(result: Result, event: Event, data: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": {DECISION_METHOD: "decision", GAP_METHOD: "gap"}.get(event.method or "", "event"),
        "bundle": result.bundle,
        "event_id": event.event_id,
        "state": event.state,
        "time": _members(data, "claim").get("read_at"),
        "declared": data.get("declared"),
        "observed": data.get("observed"),
    }


def describe_gap(event: Event) -> str:
    observed = _members(event.data, "observed")
    first, last = _short(observed.get("first")), observed.get("last")
    when = f"from {first} to {_short(last)}" if last else f"at or after {first}"
    return f"{count(observed.get('lost'), 'decision')} went unrecorded {when}, since {_short(observed.get('reason'))}"


def count(number: object, noun: str) -> str:
    plural = "" if number == 1 else "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{plural}" if isinstance(number, int) else f"some {noun}{plural}"


def _describe(event: Event, data: dict[str, Any]) -> str:
    if event.method == GAP_METHOD:
        return f"{event.state:11}  {'gap':11}  {describe_gap(event)}"
    if event.method != DECISION_METHOD:
        return f"{event.state:11}  {'other':11}  {_name(event.subject)}"
    declared, observed = _members(data, "declared"), _members(data, "observed")
    notes = {
        "agent ": observed.get("agent") and _name(observed["agent"]),
        "by ": observed.get("approver") and _name(observed["approver"]),
        "governance version ": declared.get("version") and _name(declared["version"]),
        "": not observed.get("allowed") and _short(observed.get("reason")),
    }
    text = "; ".join(label + note for label, note in notes.items() if note)
    return f"{event.state:11}  {_short(observed.get('outcome')):11}  {_name(observed.get('tool')):16}  {text}".rstrip()


def _members(data: dict[str, Any], name: str) -> dict[str, Any]:
    return data[name] if isinstance(data.get(name), dict) else {}


def _name(value: object) -> str:
    """Quoted unless it is one plain word, so that a name cannot pass for the columns after it."""
    text = _short(value)
    return text if re.fullmatch(r"[\w.:@/+-]+", text) else json.dumps(text, ensure_ascii=False)


def _short(value: object) -> str:
    text = str(value)
    return text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN] + "..."
