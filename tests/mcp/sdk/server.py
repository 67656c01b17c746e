"""A server on the official SDK, version 2, with what the conformance suite asks for. It prints its URL."""

import asyncio
import base64
import json
import socket
import warnings

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http import EventMessage, EventStore

warnings.simplefilter("ignore")  # Of what the stateless era has deprecated.

BLOB = base64.b64encode(b"some bytes").decode()
IMAGE = {"type": "image", "data": BLOB, "mimeType": "image/png"}
TOOLS = {}


def text(value):
    return {"type": "text", "text": str(value)}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "embedded"}}


def tool(name, **schema):
    def add(function):
        TOOLS[name] = {"type": "object", **schema}, function

    return add


def fixed(name, *content, **schema):
    @tool(name, **schema)
    async def _(context, args):
        return list(content)


def asking(name, properties):
    @tool(name)
    async def _(context, args):
        form = {"type": "object", "properties": properties}
        return [text(await context.session.elicit_form(args.get("message", "?"), form, context.request_id))]


STRING = {"type": "string"}
CHOICES = [{"const": letter, "title": letter.upper()} for letter in "abc"]
fixed("test_simple_text", text("plain"))
fixed("test_image_content", IMAGE)
fixed("test_audio_content", {"type": "audio", "data": BLOB, "mimeType": "audio/wav"})
fixed("test_embedded_resource", embedded("test://embedded-resource"))
fixed("test_multiple_content_types", text("mixed"), IMAGE, embedded("test://mixed-content-resource"))
fixed("test_error_handling", text("it failed"))
fixed(
    "json_schema_2020_12_tool",
    **{"$schema": "https://json-schema.org/draft/2020-12/schema", "$defs": {"address": {"type": "object"}}},
    properties={"address": {"$ref": "#/$defs/address"}},
    additionalProperties=False,
)
fixed("regional", text("routed"), properties={"region": {**STRING, "x-mcp-header": "Region"}})
asking("test_elicitation", {"username": STRING, "email": STRING})
asking(
    "test_elicitation_sep1034_defaults",
    {
        "name": {**STRING, "default": "John Doe"},  # The suite requires these very values.
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {**STRING, "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    },
)
asking(
    "test_elicitation_sep1330_enums",
    {
        "untitledSingle": {**STRING, "enum": list("abc")},
        "titledSingle": {**STRING, "oneOf": CHOICES},
        "legacyEnum": {**STRING, "enum": list("abc"), "enumNames": list("ABC")},
        "untitledMulti": {"type": "array", "items": {**STRING, "enum": list("abc")}},
        "titledMulti": {"type": "array", "items": {"anyOf": CHOICES}},
    },
)


@tool("test_tool_with_logging")
async def _(context, args):
    for step in range(3):
        await context.session.send_log_message("info", f"step {step}", related_request_id=context.request_id)
        await asyncio.sleep(0.05)
    return [text("logged")]


@tool("test_tool_with_progress")
async def _(context, args):
    for step in (0, 50, 100):
        await context.session.report_progress(step, 100)
        await asyncio.sleep(0.05)
    return [text("finished")]


@tool("test_sampling", properties={"prompt": STRING})
async def _(context, args):
    prompt = [types.SamplingMessage(role="user", content=text(args["prompt"]))]
    return [text(await context.session.create_message(prompt, max_tokens=100, related_request_id=context.request_id))]


@tool("test_reconnection")
async def _(context, args):
    if context.close_sse_stream:
        await context.close_sse_stream()
    await asyncio.sleep(0.1)
    return [text("resumed")]


PROMPTS = {
    "test_simple_prompt": lambda args: text("plain"),
    "test_prompt_with_arguments": lambda args: text(json.dumps(args)),
    "test_prompt_with_embedded_resource": lambda args: embedded(args["resourceUri"]),
    "test_prompt_with_image": lambda args: IMAGE,
}


async def list_tools(context, params):
    tools = [{"name": name, "description": name, "inputSchema": schema} for name, (schema, _) in TOOLS.items()]
    return types.ListToolsResult(tools=tools)


async def call_tool(context, params):
    content = await TOOLS[params.name][1](context, params.arguments or {})
    return types.CallToolResult(content=content, is_error=params.name == "test_error_handling")


async def list_resources(context, params):
    uris = ["test://static-text", "test://static-binary", "test://watched-resource"]
    return types.ListResourcesResult(resources=[{"uri": uri, "name": uri, "description": uri} for uri in uris])


async def read_resource(context, params):
    body = {"blob": BLOB, "mimeType": "image/png"} if "binary" in params.uri else {"text": params.uri}
    return types.ReadResourceResult(contents=[{"uri": params.uri, "mimeType": "text/plain", **body}])


async def list_prompts(context, params):
    return types.ListPromptsResult(prompts=[{"name": name, "description": name} for name in PROMPTS])


async def get_prompt(context, params):
    return types.GetPromptResult(messages=[{"role": "user", "content": PROMPTS[params.name](params.arguments)}])


async def complete(context, params):
    return types.CompleteResult(completion={"values": ["one"]})


async def agree(context, params):
    return types.EmptyResult()


class Events(EventStore):
    def __init__(self):
        self.events = []

    async def store_event(self, stream_id, message):
        self.events.append((stream_id, message))
        return str(len(self.events))

    async def replay_events_after(self, last_event_id, send_callback):
        stream = self.events[int(last_event_id) - 1][0]
        for number, (stream_id, message) in enumerate(self.events, 1):
            if number > int(last_event_id) and stream_id == stream and message:
                await send_callback(EventMessage(message, str(number)))
        return stream


server = Server(
    "conformance",
    version="1",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_resources=list_resources,
    on_read_resource=read_resource,
    on_subscribe_resource=agree,
    on_unsubscribe_resource=agree,
    on_list_prompts=list_prompts,
    on_get_prompt=get_prompt,
    on_completion=complete,
    on_set_logging_level=agree,
)
listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
application = server.streamable_http_app(event_store=Events(), retry_interval=50)
uvicorn.Server(uvicorn.Config(application, log_level="critical")).run([listener])
