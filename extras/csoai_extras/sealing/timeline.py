"""A trail's calls as lines of a timeline, for people or for programs."""

import json
import re
from functools import lru_cache
from typing import Any

from csoai_min import printable

from .record import Record

_MAX_SHOWN = 160
_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def text_line(call: Record) -> str:
    notes = []
    if call.capability and call.capability != call.tool:
        notes.append(f"as capability {_name(call.capability)}")
    if call.agent:
        notes.append(f"agent {_name(call.agent)}")
    if call.subagent:
        notes.append(f"subagent {_name(call.subagent)}")
    if call.approver:
        notes.append(f"by {_name(call.approver)}")
    if call.version:
        notes.append(f"governance version {_name(call.version)}")
    if call.ending:
        error = f" with {_name(call.ending.error)}" if call.ending.error else ""
        notes.append(f"{_short(call.result_words)}{error} after {call.ending.seconds:.3f} s")
    elif call.lacks_result:
        notes.append(call.result_words)
    elif call.outcome == "asked" and not call.answered:
        notes.append("not answered")
    if call.arguments is not None:
        notes.append(f"arguments {_short(_compact(call.arguments))}")
    if not call.allowed or call.outcome == "observed":
        notes.append(_short(call.reason))
    columns = f"{_short(call.time)}  {call.state:11}  {_name(call.outcome):11}  {_name(call.tool):16}"
    return printable(f"{columns}  {'; '.join(notes)}".rstrip())


def json_line(call: Record) -> str:
    row: dict[str, Any] = {"type": "decision", "bundle": call.batch, "event_id": call.event_id, "state": call.state}
    row |= {"time": call.time, "declared": call.declared, "observed": call.observed}
    row["result"] = call.ending._asdict() if call.ending else None
    row["answered"] = call.answered if call.outcome == "asked" else None
    return json.dumps(row)


@lru_cache(maxsize=256)
def _name(text: str) -> str:
    """Quoted unless it is one plain word, so that a name cannot pass for the columns after it."""
    return text if re.fullmatch(r"[\w.:@/+-]{1,160}", text) else json.dumps(_short(text), ensure_ascii=False)


def _short(text: str) -> str:
    return text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN] + "..."
