"""`governance forget`: the operator's way to go back to an older governance bundle."""

import argparse
from pathlib import Path

from csoai_min import InputError, load_keys, printable, write_lines


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--environment", required=True, metavar="NAME", help="the agents' environment")
    parser.add_argument("--did", required=True, action="append", metavar="FILE", help="a DID document that they pin")
    parser.add_argument("--state", metavar="PATH_OR_URL", help="their `state`, if it is not the default")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from csoai_extras.gate.claims import StateError
    from csoai_extras.gate.state import State

    keys = load_keys(*arguments.did)
    if arguments.state and "://" not in arguments.state and not Path(arguments.state).expanduser().exists():
        raise InputError(f"there is no state at {arguments.state}")  # Opening it would create one.
    state = State(arguments.state)
    try:
        version = state.forget(arguments.environment, keys)
    except StateError as error:
        raise InputError(f"cannot use the gate's state at {state.name}: {error}") from None
    if version is None:
        lines = [
            f"Nothing was forgotten: {state.name} holds no version for {arguments.environment} under these keys.",
            "If an agent still refuses an older version, check --environment, --did and --state.",
        ]
    else:
        lines = [
            f"Forgot version {version} for {arguments.environment}, in {state.name}.",
            "The next bundle that verifies is accepted, whatever its version. Budgets and spent approvals are kept.",
        ]
    write_lines(map(printable, lines))
    return 0
