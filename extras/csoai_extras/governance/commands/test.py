"""`governance test`: run a file of calls and expected answers."""

import argparse
from pathlib import Path

from csoai_min import InputError, printable, write_lines

from ..document import Unusable
from ..policy import compile_policy
from .inputs import POLICY_HELP, UNUSABLE, add_did, read_files, read_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help=POLICY_HELP)
    parser.add_argument("cases", type=Path, metavar="CASES", help="a YAML file of calls and expected answers")
    add_did(parser)
    parser.add_argument("--accept-prose", action="store_true", help="read a SKILL.md as if its prose were accepted")
    parser.add_argument("--fail-if-unreached", action="store_true", help="exit 1 if some rule is reached by no case")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from ..authoring.cases import read_cases  # These need the extra, which --help must not.
    from ..authoring.trial import run_cases

    policy = compile_policy(read_files(arguments.path, arguments.did), arguments.accept_prose)
    if policy.problem:  # Every case that expects a denial would pass, and show nothing.
        write_lines([printable(f"No case was run, since {policy.document.file} grants nothing: {policy.problem}.")])
        return UNUSABLE
    try:
        cases = read_cases(read_text(arguments.cases))
    except Unusable as error:
        raise InputError(f"{arguments.cases}: {error}") from None
    outcome = run_cases(policy, cases)
    write_lines(map(printable, outcome.lines()))
    return 1 if outcome.failures or (outcome.unreached and arguments.fail_if_unreached) else 0
