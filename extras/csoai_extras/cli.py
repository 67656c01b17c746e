"""The installed command: the core's `verify`, and the subcommands that live outside it."""

import sys
from importlib import import_module
from typing import Any

import csoai_min
from csoai_extras import MissingExtraError

# Each module has `configure(parser)`. Only the chosen one is imported, so no command pays for another's imports.
_COMMANDS = {
    "keygen": ("csoai_extras.signing.keys", "make a signing key and its DID document"),
    "sign": ("csoai_extras.signing.batches", "turn events into a signed batch"),
    "governance": ("csoai_extras.governance.cli", "check or sign an agent's governance"),
    "audit": ("csoai_extras.sealing.cli", "verify an agent's trail and print its timeline"),
    "dataset": ("csoai_extras.nat.dataset", "turn batches into a NeMo Agent Toolkit dataset"),
}


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv

    def add_commands(commands: Any) -> None:
        for name, (module, summary) in _COMMANDS.items():
            if words[:1] != ["verify"]:
                parser = commands.add_parser(name, help=summary, description=summary)
                if words[:1] == [name]:
                    import_module(module).configure(parser)

    try:
        return csoai_min.main(words, add_commands)
    except MissingExtraError as error:
        print(f"csoai-min: error: {error}", file=sys.stderr)
        return 2
