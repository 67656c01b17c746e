"""`governance diff`: compare two versions of a policy."""

import argparse
import json
from pathlib import Path

from csoai_min import printable, write_lines

from ..authoring.compare import compare
from ..policy import compile_policy
from .inputs import POLICY_HELP, UNUSABLE, add_did, read_files

_HEADINGS = {"widens": "Widens", "changes": "Changes, which may widen or narrow", "narrows": "Narrows", "other": "Also"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD", help=POLICY_HELP)
    parser.add_argument("new", type=Path, metavar="NEW", help="the same, for the new version")
    add_did(parser)
    parser.add_argument("--fail-if-wider", action="store_true", help="exit 1 if the new version may allow more")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    old, new = (compile_policy(read_files(path, arguments.did)) for path in (arguments.old, arguments.new))
    changes = compare(old, new)
    groups = {way: [change for change in changes if change.way == way] for way in _HEADINGS}
    if arguments.json:
        facts = {way: [{"subject": c.subject, "what": c.what} for c in group] for way, group in groups.items()}
        write_lines([json.dumps(facts | {"problem": new.document.problem})])
    else:
        lines = []
        for way, group in groups.items():
            lines += [_HEADINGS[way], *(f"  {change.subject}: {change.what}" for change in group)] if group else []
        write_lines(map(printable, lines or ["The two versions decide every call alike."]))
    if new.document.problem:
        return UNUSABLE
    return 1 if arguments.fail_if_wider and (groups["widens"] or groups["changes"]) else 0
