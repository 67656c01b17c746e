"""A server that runs as a child process. It ends when the proxy does, with every process that it started."""

import asyncio
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from csoai_min import InputError

from .pipes import Pipes

# Clients commonly give the proxy two seconds after SIGTERM. Both steps, and closing the trail, must fit in them.
EXIT_SECONDS, STOP_SECONDS = 1.0, 0.5  # For the server to exit once its input has ended, and then after SIGTERM.

# Waits for the proxy's end of a pipe to close, which it does even under SIGKILL, and then kills the process group.
_GUARDIAN = 'read -r _; kill -s KILL -- "-$0"'


class Child(NamedTuple):
    pipes: Pipes
    status: "asyncio.Future[int]"

    async def ending(self) -> str:
        """How the server ended, once its output has."""
        await asyncio.wait([self.status], timeout=EXIT_SECONDS)
        if not self.status.done():
            return "the server closed its output"
        status = self.status.result()
        return (
            f"the server exited with status {status}" if status >= 0 else f"the server was killed by signal {-status}"
        )


@asynccontextmanager
async def started(command: Sequence[str], limit: int) -> AsyncIterator[Child]:
    """Run a server, which writes to our stderr. Raises InputError if it cannot start."""
    if os.name != "posix":
        raise InputError("a server's command can be run only on Linux and macOS. Here, give the server's URL")
    # No setting of ours is the server's business.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CSOAI_")}
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    try:
        server = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, env=environment, start_new_session=True)
    except OSError as error:
        raise InputError(f"cannot start the server {command[0]!r}: {error.strerror}") from None
    assert server.stdin and server.stdout
    guardian = ["/bin/sh", "-c", _GUARDIAN, str(server.pid)]
    with subprocess.Popen(guardian, stdin=pipe, stdout=nowhere, stderr=nowhere, env={}, start_new_session=True):
        status = asyncio.get_running_loop().run_in_executor(None, server.wait)
        pipes = await Pipes.open(server.stdout, server.stdin, limit)
        try:
            yield Child(pipes, status)
        finally:
            pipes.end_output()
            await asyncio.wait([status], timeout=EXIT_SECONDS)
            with suppress(OSError):
                os.killpg(server.pid, signal.SIGTERM)
            await asyncio.wait([status], timeout=STOP_SECONDS)
            pipes.close()
    await status
