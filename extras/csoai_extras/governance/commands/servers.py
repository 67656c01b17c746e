"""Read the tools that a command is given: from a file of their JSON Schemas, or from a live MCP server."""

import argparse
import shlex
from pathlib import Path

from csoai_min import InputError, Refusal, parse_json

from ..authoring.tools import Tool, read_tools
from .inputs import read_bytes


def add_tools(parser: argparse.ArgumentParser) -> None:
    saved = "the tools and their JSON Schemas, such as a saved reply to MCP's tools/list"
    parser.add_argument("--tools", action="append", default=[], type=Path, metavar="FILE", help=saved)
    live = "an MCP server to ask for its tools: its URL, or its command in quotes"
    parser.add_argument("--server", action="append", default=[], metavar="URL_OR_COMMAND", help=live)
    parser.add_argument("--header", action="append", default=[], metavar="'NAME: VALUE'", help="sent to a server's URL")


def given_tools(arguments: argparse.Namespace) -> list[Tool] | None:
    """None if the command was given no tools."""
    if not arguments.tools and not arguments.server:
        return None
    tools = []
    for path in arguments.tools:
        try:
            tools += read_tools(parse_json(read_bytes(path), "it"))
        except (Refusal, ValueError) as error:
            raise InputError(f"cannot use {path}: {error}") from None
    for server in arguments.server:
        tools += _ask(server, arguments.header)
    return tools


def _ask(server: str, headers: list[str]) -> list[Tool]:
    from csoai_extras.mcp import list_tools

    if not all(":" in header for header in headers):
        raise InputError("--header takes a name, a colon and a value")
    fields = {name.strip(): value.strip() for name, _, value in (header.partition(":") for header in headers)}
    is_url = server.lower().startswith(("http://", "https://"))
    try:
        if not is_url and not shlex.split(server):
            raise ValueError("it is empty")
        return read_tools(list_tools(server, fields) if is_url else list_tools(shlex.split(server)))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"cannot use --server: {error}") from None
