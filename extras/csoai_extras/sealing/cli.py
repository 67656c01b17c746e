"""The `audit` command."""

import argparse
import gc
import json
import os
import re
import time
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from csoai_min import INVALID, STATES, InputError, load_keys, parse_time, printable, usable_cores, write_lines

from .auditor import audit
from .findings import Audit, count
from .record import OUTCOMES, STATUSES, Record, timestamp
from .survey import find_trails
from .timeline import json_line, text_line

_SHOWN = 50
_LAST_SECOND = 253402300799  # Of the year 9999.
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exit status: 0 every trail is intact, whatever the agent tried; 1 a batch is INVALID, missing, repeated or"
        " foreign, or a call broke the signed policy; 2 wrong usage or an unusable --did; 3 anything else, such as"
        " records that a stopped agent left unsigned. Filters narrow the timeline, and never the checks."
    )
    add = parser.add_argument
    add("directories", nargs="+", metavar="DIR", help="a folder that a BatchSealer writes to, or a folder of them")
    add("--did", required=True, action="append", metavar="FILE", help="the DID document of an agent that you trust")
    add("--policy-did", action="append", metavar="FILE", help="the policy owner's DID document: decide each call again")
    add("--head", metavar="DIGEST", help="an earlier head, which the trail must still hold")
    add("--since", type=_moment, metavar="TIME", help="show calls from this time (UTC), date or age, such as 7d")
    add("--until", type=_end, metavar="TIME", help="show calls before this time or age, or up to the end of this date")
    add("--tool", action="append", metavar="GLOB", help="show calls of these tools")
    choices = [*OUTCOMES, *STATUSES, "allowed", "no_result"]
    add("--outcome", action="append", choices=choices, metavar="WORD", help=f"show these calls: {', '.join(choices)}")
    add("--summary", action="store_true", help="leave out the timeline")
    add("--json", action="store_true", help="print a JSON line for each call, and one for each trail")
    add("--workers", type=int, default=usable_cores(), metavar="N", help="processes for long trails")
    parser.set_defaults(run=_run)


def _moment(text: str, later: float = 0.0) -> str:
    """A time in the form that records have, so that the two compare as text."""
    age = re.fullmatch(r"([0-9]{1,9})([smhd])", text)
    seconds = time.time() - int(age[1]) * _UNITS[age[2]] if age else parse_time(text)
    if seconds is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 2027-01-31, 2027-01-31T09:00Z or 12h")
    return timestamp(min(max(seconds + later, 0), _LAST_SECOND))


def _end(text: str) -> str:
    return _moment(text, _UNITS["d"] if re.fullmatch(r"[0-9-]+", text) else 0)


def _is_shown(call: Record, options: argparse.Namespace) -> bool:
    if (options.since and call.time < options.since) or (options.until and call.time >= options.until):
        return False
    if options.tool and not any(fnmatchcase(call.tool, pattern) for pattern in options.tool):
        return False
    if not options.outcome:
        return True
    result = call.ending.status if call.ending else "no_result" if call.lacks_result else None
    return not {call.outcome, result, "allowed" if call.allowed else None}.isdisjoint(options.outcome)


def _run(options: argparse.Namespace) -> int:
    keys = load_keys(*options.did)
    policy_keys = load_keys(*options.policy_did) if options.policy_did else None
    found = [trail for path in options.directories for trail in find_trails(path) or [Path(path)]]
    trails = list({os.path.realpath(trail): trail for trail in found}.values())
    if options.head is not None and len(trails) > 1:
        if [trails[0]] != list(map(Path, options.directories)):
            raise InputError(f"--head is the head of one trail, and these folders hold {len(trails)}")
        del trails[1:]  # They lie inside the trail that was named.
    gc.set_threshold(100_000)  # Records hold no cycles, and to look for them often would take a fifth of the time.
    statuses = []
    for trail in trails:
        report = audit(trail, keys, options.head, policy_keys=policy_keys, workers=options.workers)
        statuses.append(report.exit_status)
        calls = () if options.summary else (call for call in report.calls() if _is_shown(call, options))
        if options.json:
            write_lines(map(json_line, calls))
            write_lines([_json_summary(report)])
            continue
        write_lines([printable(f"Trail {trail}")] if len(trails) > 1 else [])
        write_lines(map(text_line, calls))
        write_lines([""] if report.states and not options.summary else [])
        write_lines(map(printable, _summary(report, options.head is not None)))
        write_lines([""] if len(trails) > 1 else [])
    if len(trails) > 1 and not options.json:
        write_lines([f"{statuses.count(0):,} of {len(trails):,} trails are intact."])
    return 1 if 1 in statuses else max(statuses)


def _json_summary(report: Audit) -> str:
    members = {name: value for name, value in vars(report).items() if name != "store"}
    members["findings"] = [finding._asdict() for finding in report.findings]
    members["policies"] = [policy._asdict() for policy in report.policies]
    return json.dumps({"type": "trail", "intact": bool(report), **members})


def _summary(report: Audit, head_given: bool) -> Iterator[str]:
    if report.batches:
        tally = ", ".join(f"{report.states[state]:,} {state}" for state in STATES if report.states[state])
        yield f"{count(report.states.total(), 'decision')} in {count(report.batches, 'batch')}: {tally or 'none'}"
        yield f"signed by {', '.join(report.signers)}"
        yield f"head {report.head}"
    if report.given_head:
        yield f"the given head is batch {report.given_head}"
    yield from report.notes()
    for finding in sorted(report.findings, key=lambda finding: finding.verification != INVALID)[:_SHOWN]:
        yield f"{finding.label}  {finding.message}."
    if len(report.findings) > _SHOWN:
        yield f"and {len(report.findings) - _SHOWN:,} more; --json lists every finding"
    yield report.verdict + (" Only --head can show that its end was not removed." if report and not head_given else "")
