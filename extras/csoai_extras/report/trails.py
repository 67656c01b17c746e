"""Put an audited trail into a report: its findings, and its calls in plain words."""

from csoai_extras.report.model import Call, Entry, Report, Source
from csoai_extras.report.text import count, json_text, moment_of, visible
from csoai_extras.report.words import VERIFICATION_WORDS
from csoai_extras.sealing import Audit, Record
from csoai_extras.sealing.record import DECISION_METHOD
from csoai_min import VALID

_DECISIONS = {
    "approved": "Approved",
    "exempt": "Exempt",
    "observed": "Not enforced",
    "asked": "Unanswered",
    "rejected": "Rejected",
}
_RESULTS = {
    "returned": "Succeeded",
    "raised": "Failed",
    "cancelled": "Cancelled",
    "paused": "Paused",
    "not_run": "Did not run",
}


def add_trail(report: Report, audit: Audit, head_given: bool) -> None:
    # A question that was answered is shown once, as its answer.
    records = [record for record in audit.calls() if not (record.outcome == "asked" and record.answered)]
    found = {finding.verification for finding in audit.findings}
    notes = [*audit.notes(), *([] if head_given else ["only --head can show that the trail's end was not removed"])]
    trail = Source(
        path=visible(audit.directory),
        verification=next((word for word in VERIFICATION_WORDS if word in found), VALID),
        reason=audit.verdict.removesuffix("."),
        file=audit.directory,
        signer=visible(", ".join(audit.signers)),
        digest=f"Head {audit.head}" if audit.head else "",
        size=f"{count(len(records), 'call')} in {count(audit.batches, 'batch', 'batches')}",
        notes=tuple(visible(f"{note[0].upper()}{note[1:]}.") for note in notes),
    )
    report.sources.append(trail)
    report.trails.append(trail)
    for finding in audit.findings:
        source = trail._replace(signer="")  # A finding is our word, and nobody signed it.
        report.findings.append(Entry("finding", finding.verification, source, visible(finding.message), finding.label))
    if not records and not audit.findings:
        report.files.append(Entry("file", VALID, trail, "the trail holds no calls"))

    batches: dict[str, Source] = {}
    for record in records:
        if record.batch not in batches:
            file, signer = f"{record.batch}/events.jsonl", visible(record.signed_by)
            batches[record.batch] = Source(visible(record.batch), VALID, "", file, signer)
        call = _call(record, trail.path)
        entry = Entry("call", record.state, batches[record.batch], event_id=record.event_id, call=call)
        entry.subject, entry.method, entry.time = f"tool:{call.tool}", DECISION_METHOD, moment_of(record.time)
        report.calls.append(entry)


def _call(record: Record, trail: str) -> Call:
    ending = record.ending
    if ending:
        result = _RESULTS.get(ending.status, "No result")
    else:
        result = "No result" if record.lacks_result else "Not recorded" if record.allowed else "Did not run"
    return Call(
        trail=trail,
        tool=visible(record.tool),
        tool_kind=visible(record.kind or "tool"),
        conditions=visible("; ".join(map(str, record.conditions))),
        outcome=visible(record.outcome),
        decision=_DECISIONS.get(record.outcome, "Allowed" if record.allowed else "Blocked"),
        result=result,
        status=visible(ending.status) if ending else "",
        seconds=ending.seconds if ending else None,
        error=visible(ending.error or "") if ending else "",
        reason=visible(record.reason),
        approver=visible(record.approver or ""),
        policy_version=visible(record.version or ""),
        policy_signer=visible(record.signer or ""),
        environment=visible(record.environment or ""),
        capability=visible(record.capability or ""),
        agent=visible(record.agent or ""),
        subagent=visible(record.subagent or ""),
        run_id=visible(record.run_id or ""),
        arguments=json_text(record.arguments) if record.arguments else "",
        arguments_in_words=_in_words(record.arguments),
    )


def _in_words(arguments: object) -> str:
    """A name is quoted unless it is one plain word, so that it cannot pass for another argument."""
    if not isinstance(arguments, dict):
        return json_text(arguments) if arguments else ""
    names = (name if name.isidentifier() and name.isascii() else json_text(name) for name in arguments)
    return ", ".join(f"{name} {json_text(value)}" for name, value in zip(names, arguments.values(), strict=True))
