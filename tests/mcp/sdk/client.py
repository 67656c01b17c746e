"""The official client, in whichever major version is installed. Reads a plan on stdin, and prints what it saw.

The plan has `server` (a command or a URL), `mode` (auto or legacy, for version 2), `can_ask` and `steps`.
"""

import asyncio
import contextlib
import importlib.metadata
import json
import os
import sys

import mcp
from mcp import types

MAJOR = importlib.metadata.version("mcp").partition(".")[0]
plan = json.load(sys.stdin)
answers, questions, changes = [], [], asyncio.Queue()


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def on_question(context, params):
    questions.append(params.message)
    return types.ElicitResult(**answers.pop(0))


async def on_message(message):
    if getattr(getattr(message, "root", message), "method", None) == "notifications/tools/list_changed":
        changes.put_nowait(message)


@contextlib.asynccontextmanager
async def connected():
    server = plan["server"]
    if isinstance(server, list):
        server = mcp.StdioServerParameters(command=server[0], args=server[1:], env=dict(os.environ))
    callbacks = {"message_handler": on_message, "elicitation_callback": on_question if plan["can_ask"] else None}
    if MAJOR != "1":
        async with mcp.Client(server, mode=plan["mode"], **callbacks) as client:
            yield client, client.protocol_version
        return
    from mcp.client.streamable_http import streamable_http_client

    transport = streamable_http_client(server) if isinstance(server, str) else mcp.stdio_client(server)
    async with transport as streams, mcp.ClientSession(*streams[:2], **callbacks) as client:
        yield client, (await client.initialize()).protocolVersion


async def take(step, client, version):
    match step:
        case ["tools"]:
            return sorted(tool.name for tool in (await client.list_tools()).tools)
        case ["call", name, arguments, *given]:
            answers[:] = given
            return plain(await client.call_tool(name, arguments))
        case ["read", uri]:
            return plain(await client.read_resource(uri))
        case ["prompt", name]:
            return plain(await client.get_prompt(name))
        case ["publish", bundle, place] if version >= "2026":
            async with client.listen(tools_list_changed=True) as subscription:
                os.replace(bundle, place)
                return type(await anext(aiter(subscription))).__name__ == "ToolsListChanged"
        case ["publish", bundle, place]:
            os.replace(bundle, place)
            return bool(await changes.get())
    raise SystemExit(f"no such step: {step}")


async def main():
    async with connected() as (client, version):
        results = []
        for step in plan["steps"]:
            try:
                results.append(await asyncio.wait_for(take(step, client, version), 30))
            except Exception as error:
                results.append({"raised": f"{type(error).__name__}: {error}"})
    print(json.dumps({"version": version, "results": results, "questions": questions}))


asyncio.run(main())
