"""The `audit` command."""

import argparse
import json
from collections.abc import Iterator

from csoai_min import STATES, load_keys, printable, usable_cores, write_lines

from .auditor import Audit, audit
from .timeline import count, json_lines, text_lines

_SHOWN = 50


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exit status: 0 the trail is intact, whatever the agent tried; 1 a batch is INVALID, missing, repeated or"
        " foreign; 2 wrong usage or an unusable --did; 3 anything else, such as an unsealed tail or a gap."
    )
    parser.add_argument("directory", metavar="DIR", help="the folder that a BatchSealer writes to")
    parser.add_argument("--did", required=True, action="append", metavar="FILE", help="a DID document that you trust")
    parser.add_argument("--head", metavar="DIGEST", help="an earlier head, which the trail must still hold")
    parser.add_argument("--summary", action="store_true", help="leave out the timeline")
    parser.add_argument("--json", action="store_true", help="print a JSON line for each event, and one for the trail")
    parser.add_argument("--workers", type=int, default=usable_cores(), metavar="N", help="processes for long trails")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    report = audit(
        arguments.directory,
        load_keys(*arguments.did),
        head=arguments.head,
        workers=arguments.workers,
        render=None if arguments.summary else json_lines if arguments.json else text_lines,
        write=lambda text: write_lines([text]),
    )
    if arguments.json:
        findings = [finding._asdict() for finding in report.findings]
        write_lines([json.dumps({"type": "trail", "intact": bool(report), **vars(report), "findings": findings})])
    else:
        blank = [""] if report.states and not arguments.summary else []
        write_lines([*blank, *map(printable, _summary(report, arguments.head is not None))])
    return report.exit_status


def _summary(report: Audit, head_given: bool) -> Iterator[str]:
    if report.batches:
        tally = ", ".join(f"{report.states[state]:,} {state}" for state in STATES if report.states[state])
        yield f"{count(report.states.total(), 'decision')} in {count(report.batches, 'batch')}: {tally or 'none'}"
        yield f"signed by {', '.join(report.signers)}"
        yield f"head {report.head}"
    if report.given_head:
        yield f"the given head is batch {report.given_head}"
    for finding in sorted(report.findings, key=lambda finding: finding.verification != "INVALID")[:_SHOWN]:
        label = finding.verification if finding.kind == "unverified" else finding.kind.upper()
        yield f"{label}  {finding.message}."
    if len(report.findings) > _SHOWN:
        yield f"and {len(report.findings) - _SHOWN:,} more; --json lists every finding"
    if report.exit_status == 1:
        yield "The trail is broken. Do not rely on it as a whole."
    elif report.findings:
        yield "The trail is incomplete, or could not all be checked."
    else:
        yield "The trail is intact." + ("" if head_given else " Only --head can show that its end was not removed.")
