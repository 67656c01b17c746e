"""`governance check`: show what a policy says, and hold it against the tools that exist."""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from csoai_min import VALID, InputError, exit_status, printable, write_lines

from ..authoring.describe import as_json, describe
from ..authoring.lint import lint
from ..bundle import GovernanceError
from ..policy import Policy, compile_policy
from .inputs import POLICY_HELP, UNUSABLE, add_did, is_unsigned, marked_lines, open_source
from .servers import add_tools, given_offer


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help=POLICY_HELP)
    add_did(parser)
    parser.add_argument("--environment", metavar="NAME", help="refuse a bundle for any other environment")
    parser.add_argument("--accept-prose", action="store_true", help="read a SKILL.md as if its prose were accepted")
    add_tools(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    path: Path = arguments.path

    def show(facts: dict[str, Any], lines: Iterable[str]) -> None:
        write_lines([json.dumps({"path": str(path), **facts})] if arguments.json else map(printable, lines))

    if is_unsigned(path) and (arguments.did or arguments.environment):
        raise InputError(f"{path} is not a signed bundle, so --did and --environment have nothing to check")
    try:
        files, governance = open_source(path, arguments.did, arguments.environment)
    except GovernanceError as error:
        refusal = {**as_json(Policy(None)), "verification": error.verification, "reason": error.reason, "problem": None}
        show(refusal, [f"{error.verification}  {path}", f"  {error.reason}.", "  It grants nothing."])
        return exit_status([error.verification])

    facts: dict[str, Any] = {"verification": None}
    lines = [f"Unsigned  {path}"]
    if governance is not None:
        facts = {name: getattr(governance, name) for name in ("environment", "version", "content_hash", "signer")}
        facts["verification"] = VALID
        signed = f"version {governance.version} for {governance.environment}, signed by {governance.signer}"
        lines = [f"{VALID}  {path}", f"  {signed}"]
    policy = compile_policy(files, arguments.accept_prose)
    facts |= as_json(policy)
    lines += describe(policy)
    facts["marks"] = [line.number for line in marked_lines(files)]
    if facts["marks"] and governance is None:
        lines.append(f"This is a draft: `sign` refuses it until the marks are gone, from line {facts['marks'][0]} on.")

    offer = given_offer(arguments)
    if offer is not None and not policy.document.problem:
        found = lint(policy, offer.tools)
        facts["faults"] = [{"line": line, "why": why} for line, why in found.faults]
        facts["notes"] = [{"line": line, "why": why} for line, why in found.notes]
        facts["not_granted"] = found.not_granted
        lines += found.lines()
    show(facts, lines)
    return UNUSABLE if facts["problem"] else 1 if facts.get("faults") else 0
