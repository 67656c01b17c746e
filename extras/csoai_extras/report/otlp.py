"""OpenTelemetry logs, as one OTLP/JSON request. docs/report.md lists the attributes."""

from collections.abc import Iterator
from typing import Any

from msgspec.json import encode

from csoai_extras.report.fields import CALL_FIELDS, CHANGE_FIELDS, EVENT_FIELDS, fields_of
from csoai_extras.report.json_stream import json_items
from csoai_extras.report.model import Entry, Report
from csoai_min import __version__

_SEVERITIES = {"error": (17, "ERROR"), "failure": (13, "WARN")}
_NAMES = {field: f"csoai.{field}" for field in (*EVENT_FIELDS, *CHANGE_FIELDS, *CALL_FIELDS)} | {
    "method": "gen_ai.evaluation.name",
    "state": "gen_ai.evaluation.score.label",
    "value": "gen_ai.evaluation.score.value",
    "claim": "gen_ai.evaluation.explanation",
    "finding": "error.type",
    "tool": "gen_ai.tool.name",
    "agent": "gen_ai.agent.name",
}


def render(report: Report) -> Iterator[bytes]:
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "csoai-min"}}]}
    scope = {"name": "csoai-min", "version": __version__}
    yield b'{"resourceLogs":[{"resource":%b,"scopeLogs":[{"scope":%b,"logRecords":[' % (encode(resource), encode(scope))
    yield from json_items(_record(entry, _nanoseconds(report.made)) for entry in report.entries())
    yield b"]}]}]}\n"


def _record(entry: Entry, made: str) -> dict[str, Any]:
    fields = fields_of(entry, entry.details())
    fields.setdefault("method", "csoai-evidence")
    if entry.kind == "gone":
        del fields["state"]  # It is no result of now, and must not be counted as one.
        fields.pop("value", None)
        fields["earlier_state"] = entry.state
    elif entry.call and entry.call.result == "Failed":
        fields["finding"] = entry.call.error or "_OTHER"
    number, text = _SEVERITIES.get(entry.level, (9, "INFO"))
    return {
        "timeUnixNano": _nanoseconds(entry.time),
        "observedTimeUnixNano": made,
        "severityNumber": number,
        "severityText": text,
        "eventName": "csoai.evidence.gone" if entry.kind == "gone" else "gen_ai.evaluation.result",
        "attributes": [
            {"key": _NAMES[name], "value": {"stringValue": v} if type(v) is str else {"doubleValue": float(v)}}
            for name, v in fields.items()
        ],
    }


def _nanoseconds(seconds: float | None) -> str:
    """OTLP holds a time in 64 bits without a sign, and 0 means that it is not known."""
    nanoseconds = round((seconds or 0) * 1_000_000) * 1000
    return str(nanoseconds) if 0 < nanoseconds < 2**64 else "0"
