"""The `mcp` command."""

import argparse
import asyncio
import logging
import math
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from urllib.parse import urlsplit

from csoai_extras import require_extra
from csoai_extras.gate import Gate
from csoai_extras.governance.sources import source_at
from csoai_extras.sealing import BatchSealer
from csoai_min import InputError

from . import stdio
from .connection import Proxy
from .messages import MAX_MESSAGE
from .pipes import StandardStreams

with require_extra("mcp"):
    if sys.platform == "win32":
        from asyncio import run as run_loop
    else:
        from uvloop import run as run_loop

DEFAULT_ADDRESS = "127.0.0.1", 8765

Serve = Callable[[Proxy, asyncio.Event], Awaitable[int]]

log = logging.getLogger("csoai_min.mcp")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --environment ENV --bundle FILE_OR_URL --did FILE [OPTION]... (-- COMMAND... | --url URL)"
    parser.epilog = "Exit status: 0 the client left or a signal came; 1 the server ended; 2 wrong usage or set-up."
    add = parser.add_argument
    add_path = partial(add, type=os.path.expanduser)  # A client's configuration does not pass through a shell.
    add("command", nargs="*", metavar="COMMAND", help="after --, the server to run; the proxy then serves stdio")
    add("--environment", required=True, metavar="ENV", help="only a bundle signed for this environment counts")
    add_path("--bundle", required=True, metavar="FILE_OR_URL", help="the signed governance bundle, or an ACP service")
    add_path("--did", required=True, action="append", metavar="FILE", help="a DID document that may sign governance")
    add_path("--trail", metavar="DIR", help="keep a signed record of each call here")
    add_path("--key", metavar="FILE", help="the key that signs the trail")
    add("--agent", metavar="NAME", help="the agent's name in the trail")
    add_path("--state", metavar="FILE_OR_URL", help="the gate's state, in SQLite or PostgreSQL (default: the user's)")
    add("--run", dest="run_name", metavar="NAME", help="count all connections, and restarts, as this one run")
    add("--refresh-seconds", type=_number, default=60.0, metavar="N", help="read the bundle this often (default: 60)")
    add("--accept-prose", action="store_true", help="use a SKILL.md although it holds text that is not enforced")
    add("--escalate", action="store_true", help="put the conditions of a SKILL.md to the client's user")
    add("--max-message-mib", type=_number, default=MAX_MESSAGE / 2**20, metavar="N", help="default: %(default)g")
    add = parser.add_argument_group("streamable HTTP").add_argument
    add("--url", metavar="URL", help="the server's address; the proxy then serves HTTP at /mcp")
    add("--listen", type=_address, metavar="[HOST:]PORT", help="default: {}:{}".format(*DEFAULT_ADDRESS))
    add("--allow-host", action="append", default=[], metavar="NAME", help="a Host to answer to, besides loopback")
    add("--allow-origin", action="append", default=[], metavar="ORIGIN", help="a web origin that may call the proxy")
    add("--allow-http", action="store_true", help="accept a --url with plain HTTP that is not on loopback")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    _check_usage(arguments)
    logging.basicConfig(stream=sys.stderr, format="csoai-min: %(message)s")
    logging.getLogger("csoai_min").setLevel(logging.INFO)
    limit = int(arguments.max_message_mib * 2**20)
    with ExitStack() as stack:
        if arguments.url:
            serve = _over_http(arguments, limit)
        else:
            streams = stack.enter_context(closing(StandardStreams()))

            def serve(proxy: Proxy, stop: asyncio.Event) -> Awaitable[int]:
                return stdio.serve(proxy, streams, arguments.command, limit, stop)

        source, sealer = source_at(arguments.bundle), None
        if arguments.trail:
            sealer = stack.enter_context(closing(BatchSealer(arguments.trail, arguments.key, agent=arguments.agent)))
        else:
            log.warning("calls are not recorded, since there is no --trail")
        gate = Gate(
            environment=arguments.environment,
            bundle_source=source,
            did_json=arguments.did,
            sealer=sealer,
            escalate=arguments.escalate,
            refresh_seconds=arguments.refresh_seconds,
            state=arguments.state,
            accept_prose=arguments.accept_prose,
            seal_inline=True,  # Every call queues for the journal anyway, and a thread would only add to its wait.
        )
        stack.callback(gate.close)
        return run_loop(_until_stopped(serve, gate, arguments.run_name))


async def _until_stopped(serve: Serve, gate: Gate, run_name: str | None) -> int:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal(number: int, frame: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop.set)

    # The handlers stay after the loop has ended, so that a late signal cannot cut short the closing of the trail.
    for name in ("SIGTERM", "SIGINT", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), on_signal)
    return await serve(Proxy(gate, run_name), stop)


def _over_http(arguments: argparse.Namespace, limit: int) -> Serve:
    from csoai_extras.http_client import endpoint, is_loopback

    from . import http
    from .headers import Callers

    server = endpoint(arguments.url, allow_http=arguments.allow_http, allow_query=True)
    address = arguments.listen or DEFAULT_ADDRESS
    hosts = {(urlsplit(f"//{name}").hostname or "") for name in arguments.allow_host}
    origins = {origin.lower().rstrip("/") for origin in arguments.allow_origin}
    if not all("://" in origin and "*" not in origin for origin in origins):
        raise InputError("--allow-origin takes a whole origin, such as https://app.example.org")
    if not all(hosts) or any("/" in name or "*" in name for name in arguments.allow_host):
        raise InputError("--allow-host takes a host's name, such as tools.example.org")
    if not is_loopback(address[0]) and not hosts:
        raise InputError("to listen beyond loopback, give --allow-host with each name that clients will use")
    callers = Callers(frozenset(hosts), frozenset(origins))
    return lambda proxy, stop: http.serve(proxy, server, address, callers, limit, stop)


def _check_usage(arguments: argparse.Namespace) -> None:
    if len(arguments.command) == 1 and arguments.command[0].startswith(("http://", "https://")) and not arguments.url:
        arguments.url = arguments.command.pop()
    if bool(arguments.command) == bool(arguments.url):
        raise InputError("give either the server's command, after --, or its --url")
    if bool(arguments.trail) != bool(arguments.key):
        raise InputError("--trail and --key go together")
    if arguments.command and (arguments.listen or arguments.allow_host or arguments.allow_origin):
        raise InputError("--listen, --allow-host and --allow-origin need --url. In front of a command, stdio is served")
    if arguments.max_message_mib < 2**-10:
        raise InputError("--max-message-mib is too small for any message")
    if arguments.run_name == "":
        raise InputError("--run needs a name")


def _number(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of zero or more")


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port, or a host and a port such as 127.0.0.1:8765")
    return host.strip("[]") or DEFAULT_ADDRESS[0], int(port)
