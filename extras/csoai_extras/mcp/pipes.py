"""Lines of JSON over a pair of pipes."""

import asyncio
import os
import shutil
import stat
import sys
import threading
from codecs import BOM_UTF8
from collections.abc import AsyncIterator
from contextlib import suppress
from io import FileIO
from typing import IO, NamedTuple

_END = 200  # How much of each end of an oversized line is kept, to find its id.


class Line(NamedTuple):
    data: bytes
    oversized: bool = False
    """Then `data` holds only its two ends."""


class Pipes:
    def __init__(self, reader: asyncio.StreamReader, source: asyncio.BaseTransport, writer: asyncio.StreamWriter):
        self._reader, self._source, self._writer = reader, source, writer

    @classmethod
    async def open(cls, incoming: IO[bytes], outgoing: IO[bytes], limit: int) -> "Pipes":
        """`limit` bounds a line, and what waits to be written."""
        _widen(incoming)
        _widen(outgoing)
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(limit)
        source, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), incoming)
        sink, protocol = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), outgoing
        )
        sink.set_write_buffer_limits(limit)
        return cls(reader, source, asyncio.StreamWriter(sink, protocol, None, loop))

    async def lines(self) -> AsyncIterator[Line]:
        """Each line that is not blank, until the pipe ends."""
        first = last = b""  # Of an oversized line.
        while not self._reader.at_eof():
            try:
                data = await self._reader.readuntil()
            except asyncio.LimitOverrunError as error:
                data = await self._reader.readexactly(error.consumed)
                first, last = first or data[:_END], data[-_END:]
                continue
            except asyncio.IncompleteReadError as error:
                data = error.partial
            except OSError:
                return
            if first:
                yield Line(first + (last + data)[-_END:], oversized=True)
                first = last = b""
            elif data := data.removeprefix(BOM_UTF8).strip():
                yield Line(data)

    def write(self, line: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(line + b"\n")

    async def drain(self) -> None:
        """Wait while too much is unwritten."""
        with suppress(OSError):
            await self._writer.drain()

    def end_output(self) -> None:
        self._writer.close()

    async def output_ended(self) -> None:
        """Wait until `end_output` has written everything, or the other side has stopped reading."""
        with suppress(OSError):
            await asyncio.shield(self._writer.wait_closed())

    def close(self) -> None:
        self._source.close()
        self._writer.close()


class StandardStreams:
    """Takes stdin and stdout for the protocol. Whatever else is printed from now on goes to stderr."""

    def __init__(self) -> None:
        self.incoming, self.outgoing = FileIO(os.dup(0), "r"), FileIO(os.dup(1), "w")
        os.dup2(2, 1)
        self._copying: threading.Thread | None = None
        # The event loop can wait only on pipes and sockets, so a thread stands in for a file or a terminal.
        if not _is_pipe(self.incoming):
            reading, writing = _pipe()
            _copy(self.incoming, writing)
            self.incoming = reading
        if not _is_pipe(self.outgoing):
            reading, writing = _pipe()
            self._copying = _copy(reading, self.outgoing)
            self.outgoing = writing

    def close(self) -> None:
        self.outgoing.close()
        if self._copying is not None:
            self._copying.join()


def _widen(pipe: IO[bytes]) -> None:
    """A pipe holds 64 KiB, so a large result would cross it in many steps. Linux lets it hold more."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20)


def _is_pipe(file: IO[bytes]) -> bool:
    mode = os.fstat(file.fileno()).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _pipe() -> tuple[FileIO, FileIO]:
    reading, writing = os.pipe()
    return FileIO(reading, "r"), FileIO(writing, "w")


def _copy(source: IO[bytes], target: IO[bytes]) -> threading.Thread:
    def copy() -> None:
        with suppress(OSError), source, target:
            shutil.copyfileobj(source, target)

    thread = threading.Thread(target=copy, name="csoai-mcp-copy", daemon=True)
    thread.start()
    return thread
