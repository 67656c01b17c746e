"""The installed command: the core's `verify`, and the subcommands that live outside it."""

import sys
from importlib import import_module
from typing import Any

import csoai_min
from csoai_extras.commands import verify_with_progress
from csoai_extras.fast import PAIR

# Each module has `configure(parser)`. Only the chosen one is imported, so no command pays for another's imports.
_COMMANDS = {
    "check": ("csoai_extras.expectations.cli", "verify evidence and fail unless it meets your expectations"),
    "report": ("csoai_extras.report.cli", "verify evidence or a trail and write a report"),
    "keygen": ("csoai_extras.signing.keys", "make a signing key and its DID document"),
    "sign": ("csoai_extras.signing.batches", "turn events into a signed batch"),
    "sign-file": ("csoai_extras.signing.single_file", "sign any file, such as a PDF"),
    "revoke": ("csoai_extras.signing.revocation", "mark a key as revoked in its DID document"),
    "governance": ("csoai_extras.governance.cli", "draft, check, test and sign an agent's policy"),
    "audit": ("csoai_extras.sealing.cli", "verify an agent's trail and print its timeline"),
    "mcp": ("csoai_extras.mcp.cli", "put the gate in front of an MCP server"),
    "dataset": ("csoai_extras.nat.dataset", "turn batches into a NeMo Agent Toolkit dataset"),
}


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv

    def add_commands(commands: Any) -> None:
        commands.choices["verify"].set_defaults(verify_each=verify_with_progress)
        for name, (module, summary) in _COMMANDS.items():
            if words[:1] != ["verify"]:
                parser = commands.add_parser(name, help=summary, description=summary)
                if words[:1] == [name]:
                    import_module(module).configure(parser)

    return csoai_min.main(words, add_commands, PAIR)
