"""Read the tools that a command is given: from a file of their JSON Schemas, or from a live MCP server."""

import argparse
import shlex
from pathlib import Path

from csoai_min import InputError, Refusal, parse_json

from ..authoring.tools import Offer
from .inputs import read_bytes


def add_tools(parser: argparse.ArgumentParser) -> None:
    saved = "the tools and their JSON Schemas, such as a saved reply to MCP's tools/list"
    parser.add_argument("--tools", action="append", default=[], type=Path, metavar="FILE", help=saved)
    live = "an MCP server to ask for its tools: its URL, or its command in quotes"
    parser.add_argument("--server", action="append", default=[], metavar="URL_OR_COMMAND", help=live)
    parser.add_argument("--header", action="append", default=[], metavar="'NAME: VALUE'", help="sent to a server's URL")


def given_offer(arguments: argparse.Namespace) -> Offer | None:
    """All that the command's files and servers list, or None if it was given neither."""
    if not arguments.tools and not arguments.server:
        return None
    offer = Offer([], [], [])
    for path in arguments.tools:
        try:
            offer.add(parse_json(read_bytes(path), "it"))
        except (Refusal, ValueError) as error:
            raise InputError(f"cannot use {path}: {error}") from None
    for server in arguments.server:
        try:
            offer.add(_ask(server, arguments.header))
        except ValueError as error:
            raise InputError(f"cannot use --server: {error}") from None
    return offer


def _ask(server: str, headers: list[str]) -> object:
    from csoai_extras.mcp import list_server

    if not server.lower().startswith(("http://", "https://")):
        if not (words := shlex.split(server)):
            raise ValueError("it is empty")
        return list_server(words)
    if not all(":" in header for header in headers):
        raise ValueError("--header takes a name, a colon and a value")
    fields = (header.partition(":") for header in headers)
    return list_server(server, {name.strip(): value.strip() for name, _, value in fields})
