"""What `csoai-min mcp` adds to a call, beside fastmcp's proxy with the same gate, policy and sealer.

A plain client calls a plain server directly, through our proxy and through theirs, in turns. What a proxy adds is its
time less the direct time. Run as a program, in fastmcp's environment, this file is their proxy.
"""

import asyncio
import contextlib
import itertools
import json
import socket
import statistics
import subprocess
import sys
import time

POLICY = """\
schema: csoai-min.policy/1
tools:
  big: {require: args.size <= 10000000}
  refund:
    require: [args.amount > 0 && args.amount <= 5000, args.order.startsWith("A-")]
    record: [order, amount]
"""
REFUND = "refund", {"order": "A-17", "amount": 25}
# The name, the call, how many go at once, and how many times in each turn.
INPUTS = [
    ("one small call", REFUND, 1, 100),
    ("a result of 100 kB", ("big", {"size": 10**5}), 1, 20),
    ("a result of 1 MB", ("big", {"size": 10**6}), 1, 6),
    ("64 calls at once, for each", REFUND, 64, 2),
]
TURNS = 5
OPENING = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
STATELESS = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}


class Client:
    def __init__(self, stateless):
        self.stateless, self.ids = stateless, itertools.count()

    async def open(self):
        if not self.stateless:
            await self.request("initialize", OPENING)
            await self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        await self.call(*REFUND)
        return self

    async def request(self, method, params):
        params = {**params, "_meta": STATELESS} if self.stateless else params
        return (await self.send({"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}))["result"]

    async def call(self, name, arguments):
        result = await self.request("tools/call", {"name": name, "arguments": arguments})
        assert not result.get("isError"), result

    async def seconds_each(self, call, at_once, times):
        taken = []
        for _ in range(times):
            start = time.perf_counter()
            await asyncio.gather(*(self.call(*call) for _ in range(at_once)))
            taken.append((time.perf_counter() - start) / at_once)
        return taken


class StdioClient(Client):
    async def start(self, words, stack):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process, self.waiting = await asyncio.create_subprocess_exec(*words, limit=2**25, **pipes), {}
        self.reading = asyncio.create_task(self.read())
        stack.push_async_callback(self.process.wait)
        stack.callback(self.process.stdin.close)
        return await self.open()

    async def read(self):
        async for line in self.process.stdout:
            if "id" in (message := json.loads(line)):
                self.waiting.pop(message["id"]).set_result(message)
        for waiting in self.waiting.values():
            waiting.cancel()

    async def send(self, message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        return await self.waiting.setdefault(message["id"], asyncio.Future()) if "id" in message else None


class HttpClient(Client):
    async def start(self, url, stack):
        import aiohttp

        self.url, self.session = url, await stack.enter_async_context(aiohttp.ClientSession())
        version = "2026-07-28" if self.stateless else "2025-11-25"
        self.headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": version}
        for _ in range(600):
            with contextlib.suppress(aiohttp.ClientConnectorError):
                return await self.open()
            await asyncio.sleep(0.1)
        raise TimeoutError(url)

    async def send(self, message):
        headers = dict(self.headers)
        if self.stateless:
            headers |= {"Mcp-Method": message["method"], "Mcp-Name": message["params"]["name"]}
        async with self.session.post(self.url, json=message, headers=headers) as reply:
            if "Mcp-Session-Id" in reply.headers:
                self.headers["Mcp-Session-Id"] = reply.headers["Mcp-Session-Id"]
            body = await reply.read()
        return json.loads(body.rpartition(b"data: ")[2]) if "id" in message else None


def background(words, stack):
    process = stack.enter_context(subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True))
    stack.callback(process.terminate)
    return process


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def compare(work, transport, stateless, inputs):
    from benchmarks.harness import Figure
    from tests.mcp import peers
    from tests.mcp.support import SERVER, Setup
    from tests.support.evidence import ROOT

    python = peers.python_with("fastmcp==4.2.12", "httptools", f"--editable={ROOT}[mcp]")
    ours, theirs = (Setup(work / f"{name}-{transport}-{stateless}", POLICY).words for name in ("ours", "theirs"))
    theirs = [python, __file__, "auto" if stateless else "legacy", *theirs[2:]]
    async with contextlib.AsyncExitStack() as stack:
        if transport == "stdio":
            targets = [SERVER, [*ours, "--", *SERVER], [*theirs, "--", *SERVER]]
            clients = [await StdioClient(stateless).start(words, stack) for words in targets]
        else:
            targets = [background([*SERVER, "--http"], stack).stdout.readline().strip()]
            for words in (ours, theirs):
                background([*words, "--url", targets[0], "--listen", str(port := free_port())], stack)
                targets.append(f"http://127.0.0.1:{port}/mcp")
            clients = [await HttpClient(stateless).start(url, stack) for url in targets]
        figures = []
        for name, *load in inputs:
            taken = [[], [], []]
            for _ in range(TURNS):
                for times, client in zip(taken, clients, strict=True):
                    times += await client.seconds_each(*load)
            direct, through_ours, through_theirs = map(statistics.median, taken)
            interface = f"`csoai-min mcp`, added on {transport}, protocol {'2026-07-28' if stateless else '2025-11-25'}"
            note = f"goal 4x; directly {direct * 1000:.2f} ms"
            figures.append(
                Figure(interface, name, through_ours - direct, "fastmcp", through_theirs - direct, note=note)
            )
        return figures


async def endurance(work, transport, calls):
    """The proxy's own memory after a tenth of the calls, and after all of them."""
    import psutil

    from benchmarks.harness import Figure
    from tests.mcp.support import SERVER, Setup

    words = Setup(work / f"long-{transport}", POLICY).words
    async with contextlib.AsyncExitStack() as stack:
        if transport == "stdio":
            client = await StdioClient(False).start([*words, "--", *SERVER], stack)
            process = client.process
        else:
            url = background([*SERVER, "--http"], stack).stdout.readline().strip()
            process = background([*words, "--url", url, "--listen", str(port := free_port())], stack)
            client = await HttpClient(False).start(f"http://127.0.0.1:{port}/mcp", stack)
        sizes, taken = [], []
        for _ in range(10):
            taken += await client.seconds_each(REFUND, 10, calls // 100)
            sizes.append(psutil.Process(process.pid).memory_info().rss / 2**20)
    note = f"{sizes[0]:.0f} MiB after {calls // 10:,} calls, {sizes[4]:.0f} halfway and {sizes[-1]:.0f} at the end"
    interface = f"`csoai-min mcp`, a whole call on {transport}"
    return Figure(interface, f"{calls:,} calls, 10 at once", statistics.mean(taken), note=note)


def run(work):
    for transport in ("stdio", "http"):
        yield from asyncio.run(compare(work, transport, False, INPUTS))
        yield from asyncio.run(compare(work, transport, True, INPUTS[:1]))
    yield asyncio.run(endurance(work, "stdio", 100_000))
    yield asyncio.run(endurance(work, "http", 10_000))


async def fastmcp_proxy(mode, *words):
    """Theirs at its fastest: one connection to the server is kept for all calls, and the schemas are listed once."""
    import argparse

    from fastmcp import Client as Upstream
    from fastmcp.client.transports import StdioTransport
    from fastmcp.exceptions import ToolError
    from fastmcp.server import create_proxy
    from fastmcp.server.middleware import Middleware

    from csoai_extras.gate import Call, Gate, refusal_text
    from csoai_extras.governance import FileSource
    from csoai_extras.mcp.cli import configure
    from csoai_extras.sealing import BatchSealer

    configure(parser := argparse.ArgumentParser())
    options = parser.parse_args(words)
    gate = Gate(
        environment=options.environment,
        bundle_source=FileSource(options.bundle),
        did_json=options.did,
        sealer=BatchSealer(options.trail, options.key),
        state=options.state,
        seal_inline=True,
    )

    class Governed(Middleware):
        async def on_call_tool(self, context, call_next):
            name, arguments = context.message.name, context.message.arguments or {}
            call = Call(name, arguments, schema=schemas[name], always_validate=True)
            if not (ruling := await gate.acheck(call)):
                raise ToolError(refusal_text(name, ruling))
            async with gate.running(call, ruling) as running:
                result = await call_next(context)
                running.value = result.content[0].text
            return result

    target = options.url or StdioTransport(options.command[0], options.command[1:])
    async with Upstream(target, mode=mode) as upstream:
        schemas = {tool.name: tool.input_schema for tool in await upstream.list_tools()}
        proxy = create_proxy(upstream, middleware=[Governed()])
        serving = {"transport": "http", "port": options.listen[1], "log_level": "error"} if options.url else {}
        await proxy.run_async(show_banner=False, **serving)


if __name__ == "__main__":
    import uvloop

    uvloop.run(fastmcp_proxy(*sys.argv[1:]))
