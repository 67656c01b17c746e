"""The `check` command."""

import argparse

from csoai_extras.expectations import OPTIONS, judge, read_expectations
from csoai_min import load_keys, usable_cores, verify_each, write_lines


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 the expectations hold; 1 they do not; 2 wrong usage or an unusable --did."
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="a batch, a tree of them, a signed file or an evidence bundle")
    add("--did", required=True, action="append", metavar="FILE", help="a DID document that you trust")
    add("--fail-on", action="append", metavar="STATE", help="a state word that fails the check (default: DIVERGENT)")
    add("--subject", action="append", metavar="GLOB", help="judge only the events whose subject matches")
    add("--require", action="append", metavar="SUBJECT", help="a subject that must have an event")
    add("--max-age", metavar="AGE", help="the greatest age of an event, such as 90s, 12h or 30d")
    add("--signer", action="append", metavar="DID", help="a DID, or a key id, that events must come from")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    expectations = read_expectations({name: getattr(arguments, name) for name in OPTIONS})
    outcome = judge(expectations, verify_each(arguments.paths, load_keys(*arguments.did), workers=usable_cores()))
    counts = ", ".join(f"{count:,} {state}" for state, count in outcome.states.items())
    lines = ["The expectations hold." if outcome else "The expectations do not hold:"]
    lines += [f"  {sentence}" for sentence in outcome.sentences()]
    lines += [f"Events judged: {counts}"] if counts else []
    write_lines(lines)
    return 0 if outcome else 1
