"""The `check` command."""

import argparse

from csoai_extras.commands import add_evidence_arguments, verify_arguments
from csoai_extras.expectations import OPTIONS, judge, read_expectations
from csoai_extras.expectations.evidence import reread, saved_batches
from csoai_extras.expectations.trails import trail_failures
from csoai_min import load_keys, printable, write_lines


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 the expectations hold; 1 they do not; 2 wrong usage or an unusable --did."
    add_evidence_arguments(parser)
    add = parser.add_argument
    add("--fail-on", action="append", metavar="STATE", help="a state word that fails the check (default: DIVERGENT)")
    add("--subject", action="append", metavar="GLOB", help="judge only the events whose subject matches")
    add("--require", action="append", metavar="SUBJECT", help="a subject that must have an event")
    add("--max-age", metavar="AGE", help="the greatest age of an event, such as 90s, 12h or 30d")
    add("--signer", action="append", metavar="DID", help="a DID, or a key id, that events must come from")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    expectations = read_expectations({name: getattr(arguments, name) for name in OPTIONS})
    keys = load_keys(arguments.did)
    results, unsigned = verify_arguments(arguments, keep_events=False, keys=keys)
    outcome = judge(expectations, results, context=saved_batches(results, keys))
    outcome.failures.extend(trail_failures(arguments.paths, results, keys))

    lines = ["The expectations hold." if outcome else "The expectations do not hold:"]
    lines += [f"  {sentence}" for sentence in outcome.sentences(reread=reread)]
    if outcome.states:
        lines.append("Events judged: " + ", ".join(f"{count:,} {state}" for state, count in outcome.states.items()))
    if outcome.corrected:
        lines.append(f"Events replaced by their corrections: {outcome.corrected:,}")
    write_lines([*lines, printable(unsigned)] if unsigned else lines)
    return 0 if outcome else 1
