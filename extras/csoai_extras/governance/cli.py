"""The `governance` commands. Each has a module of its own in `commands`."""

import argparse

from .commands import check, diff, draft, forget, schema, sign, test

_COMMANDS = {
    "draft": (draft, "write a policy.yaml to review, from a SKILL.md, a trail or an MCP server's tools"),
    "check": (check, "show what a policy grants, and find rules on tools or arguments that do not exist"),
    "test": (test, "run a file of calls and expected answers against a policy"),
    "diff": (diff, "say what a new version of a policy widens and what it narrows"),
    "sign": (sign, "make a signed governance bundle with your own key"),
    "forget": (forget, "let the gate accept an older version than one that it has seen"),
    "schema": (schema, "print the JSON Schema of policy.yaml, for an editor"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="{" + ",".join(_COMMANDS) + "}")
    for name, (module, summary) in _COMMANDS.items():
        module.configure(commands.add_parser(name, help=summary, description=summary))
