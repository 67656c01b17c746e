"""A row of a report as named values, for the formats that programs read."""

from csoai_extras.report.model import Details, Entry
from csoai_extras.report.text import cut, utc

LONGEST = 30_000  # Characters in one value. A spreadsheet's cell holds 32,767.

EVENT_FIELDS = (
    *("kind", "state", "subject", "method", "time", "claim", "differences", "declared", "observed", "value", "limits"),
    *("reason", "finding", "verification", "signer", "bundle", "event_id", "supersedes", "superseded_by"),
)
CHANGE_FIELDS = ("change", "earlier_state")
CALL_FIELDS = (
    *("tool", "decision", "result", "outcome", "status", "seconds", "error", "approver", "policy_version"),
    *("policy_signer", "environment", "agent", "subagent", "run_id", "arguments"),
)


def fields_of(entry: Entry, details: Details) -> dict[str, str | float]:
    """Those of the fields above that the row has."""
    found = {
        "kind": entry.kind,
        "state": entry.state,
        "subject": entry.subject,
        "method": entry.method,
        "time": "" if entry.time is None else utc(entry.time),
        "claim": details.claim,
        "differences": details.differences,
        "declared": details.side("declared"),
        "observed": details.side("observed"),
        "limits": details.limits,
        "reason": entry.reason,
        "finding": entry.fault,
        "verification": entry.state if entry.fault else "VALID",
        "signer": entry.source.signer,
        "bundle": entry.source.path,
        "event_id": entry.event_id,
        "supersedes": details.corrects,
        "superseded_by": entry.corrected_by,
        "change": entry.change,
        "earlier_state": entry.was,
    }
    if entry.call:
        found |= {name: getattr(entry.call, name) for name in CALL_FIELDS if name != "seconds"}
    fields: dict[str, str | float] = {
        name: text if len(text) <= LONGEST else cut(text, LONGEST) for name, text in found.items() if text
    }
    if entry.value is not None:
        fields["value"] = entry.value
    if entry.call and entry.call.seconds is not None:
        fields["seconds"] = entry.call.seconds
    return fields
