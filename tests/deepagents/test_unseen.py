"""Remote subagents and provider-side tools. The real clients talk to a server on loopback."""

import json
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ProviderToolSearchMiddleware, ToolSearchMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from langgraph.pregel.remote import RemoteGraph

from csoai_extras.deepagents import GovernanceDenied
from csoai_extras.deepagents.unseen import provider_names
from tests.deepagents.support import ScriptedModel, call, delegate, scripted
from tests.deepagents.world import SKILL, said

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")

SEARCH = {"type": "web_search_20250305", "name": "web_search"}


class Hosted(BaseHTTPRequestHandler):
    """Just enough of a LangGraph server, and of Anthropic's and OpenAI's APIs."""

    def do_POST(self):
        self.server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}"))
        kind, body = "application/json", json.dumps({"thread_id": "t", "run_id": "r", "status": "running"})
        if self.path.endswith("/stream"):
            kind = "text/event-stream"
            body = 'event: values\ndata: {"messages": [{"type": "ai", "content": "remote"}]}\n\n'
        elif self.path.endswith("/responses"):
            text = {"type": "output_text", "text": "hosted", "annotations": []}
            message = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]}
            body = json.dumps({"id": "r", "object": "response", "created_at": 0, "model": "m", "output": [message]})
        elif "/messages" in self.path:
            reply = {"id": "m", "type": "message", "role": "assistant", "model": "m", "stop_reason": "end_turn"}
            usage = {"input_tokens": 1, "output_tokens": 1}
            body = json.dumps({**reply, "content": [{"type": "text", "text": "hosted"}], "usage": usage})
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hosted) as server:
        server.posts, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def claude(server, **options):
    return ChatAnthropic(model="claude-sonnet-4-5", base_url=server.url, api_key="none", max_tokens=9, **options)


def offered(server):
    return {tool["name"] for post in server.posts for tool in post.get("tools", [])}


@pytest.mark.parametrize("exempt", [False, True])
def test_an_async_subagent_is_refused_even_when_granted(world, server, exempt):
    world.publish("- start_async_task\n- update_async_task\n")
    remote = {"name": "far", "description": "Remote.", "graph_id": "graph", "url": server.url}
    model = scripted(
        call("start_async_task", description="work", subagent_type="far"),
        call("update_async_task", task_id="t", message="more"),
    )
    gate = world.gate(ungoverned_tools={"start_async_task"} if exempt else (), escalate=True)
    assert "cannot see" in said(world.run(world.agent(model, gate=gate, subagents=[remote])))
    assert bool(server.posts) is exempt
    assert world.outcomes == [f"start_async_task {'exempt' if exempt else 'denied'}", "update_async_task denied"]


@pytest.mark.parametrize("exempt", [False, True])
@pytest.mark.parametrize("shape", ["plain", "wrapped", "nested"])
def test_a_remote_graph_is_refused_even_under_an_exempt_task(world, server, shape, exempt):
    model = scripted(delegate("work", "far"), work=[delegate("more", "far")])
    runnable = remote = RemoteGraph("graph", url=server.url, api_key=None)
    if shape == "wrapped":
        runnable = RunnableLambda(lambda state: remote.invoke(state))
    elif shape == "nested":
        runnable = create_deep_agent(model, subagents=[{"name": "far", "description": "Remote.", "runnable": remote}])
    name = "graph" if shape == "wrapped" else "far"
    world.publish(f"{SKILL}- {name}\n")
    gate = world.gate(ungoverned_tools={"task", name} if exempt else {"task"})
    subagents = [{"name": "far", "description": "Remote.", "runnable": runnable}]
    state = world.run(world.agent(model, gate=gate, subagents=subagents))
    assert len(server.posts) == exempt
    assert ("cannot see" in said(state)) is not exempt
    assert world.outcomes[-1] == f"{name} {'exempt' if exempt else 'denied'}"
    assert (f"{name} returned" in world.endings) is exempt


@pytest.mark.parametrize("exempt", [False, True])
@pytest.mark.parametrize("place", ["agent", "subagent"])
def test_a_provider_tool_is_withheld_even_when_granted(world, server, place, exempt):
    world.publish(f"{SKILL}- web_search\n")
    gate = world.gate(ungoverned_tools={"web_search"} if exempt else ())
    if place == "agent":
        agent = world.agent(claude(server), gate=gate, tools=[SEARCH])
    else:
        subagents = [{"name": "helper", "description": "Searches.", "model": claude(server)}]
        agent = world.agent(scripted(delegate("work", "helper")), gate=gate, tools=[SEARCH], subagents=subagents)
    assert "hosted" in said(world.run(agent))
    assert offered(server) & {"lookup", "web_search"} == ({"lookup", "web_search"} if exempt else {"lookup"})


def test_a_provider_tool_added_by_inner_middleware_is_withheld(world, server):
    class Adds(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return handler(request.override(tools=[*request.tools, SEARCH]))

        async def awrap_model_call(self, request, handler):
            return await self.wrap_model_call(request, handler)

    world.run(world.agent(claude(server), factory=create_agent, after=[Adds()]))
    assert offered(server) == {"lookup"}


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("search", [ProviderToolSearchMiddleware, partial(ToolSearchMiddleware, loading="native")])
def test_deferred_tools_can_still_be_found(world, server, search, place):
    world.run(
        world.agent(claude(server), factory=create_agent, **{place: [search(searchable_tools=["lookup", "wipe"])]})
    )
    deferred = {tool["name"]: tool.get("defer_loading") for tool in server.posts[0]["tools"]}
    assert deferred == {"lookup": True, "tool_search_tool_bm25": None}


def test_the_search_goes_when_no_deferred_tool_is_left(world, server):
    search = ProviderToolSearchMiddleware(searchable_tools=["wipe"])
    world.run(world.agent(claude(server), factory=create_agent, after=[search]))
    assert offered(server) == {"lookup"}


@pytest.mark.parametrize("loading", ["bind", "dispatch"])
def test_a_tool_that_was_found_by_a_local_search_is_judged(world, loading):
    world.publish("- tool_search\n- call_tool\n- lookup\n")
    uses = [
        call("call_tool", name=name, arguments={}) if loading == "dispatch" else call(name)
        for name in ("lookup", "wipe")
    ]
    search = ToolSearchMiddleware(searchable_tools=["lookup", "wipe"], loading=loading)
    world.run(world.agent(scripted(call("tool_search", query="tool"), *uses), factory=create_agent, after=[search]))
    assert (world.ran, world.outcomes) == (["lookup 1"], ["tool_search granted", "lookup granted", "wipe denied"])


def test_openais_tools_that_run_here_are_offered_if_granted(world, server):
    def function(name):
        return {"type": "function", "name": name, "parameters": {"type": "object", "properties": {}}}

    crm = {"type": "namespace", "name": "crm", "description": "Customers."}
    granted = [{"type": "apply_patch"}, {"type": "computer"}]
    others = [{"type": "local_shell"}, {"type": "shell", "environment": {"type": "container_auto"}}]
    world.publish("- apply_patch\n- computer\n- shell\n- find\n")
    model = ChatOpenAI(model="gpt-5", base_url=server.url, api_key="none", use_responses_api=True)
    tools = [*granted, *others, {**crm, "tools": [function("find"), function("erase")]}]
    assert "hosted" in said(world.run(world.agent(model, factory=create_agent, tools=tools)))
    assert server.posts[0]["tools"] == [*granted, {**crm, "tools": [function("find")]}]


def test_a_signed_deny_withholds_an_exempt_provider_tool(world, server):
    world.policy({"lookup": "allow", "web_search": "deny"})
    gate = world.gate(ungoverned_tools={"web_search"})
    world.run(world.agent(claude(server), factory=create_agent, gate=gate, tools=[SEARCH]))
    assert offered(server) == {"lookup"}


def test_a_provider_tool_bound_inside_a_tool_is_withheld(world, server):
    def research():
        return claude(server).bind_tools([SEARCH], tool_choice="any").invoke("Search.").text

    gate = world.gate(ungoverned_tools={"research"})
    assert "hosted" in said(world.run(world.agent(scripted(call("research")), gate=gate, tools=[world.tool(research)])))
    assert not {"tools", "tool_choice"} & server.posts[0].keys()
    research()
    assert offered(server) == {"web_search"}


def test_a_model_that_keeps_its_tools_to_itself_is_never_given_one(world):
    bound = []

    class Keeps(ScriptedModel):
        def bind_tools(self, tools, **kwargs):
            bound.extend(tools)
            return self

    world.run(world.agent(Keeps(scripts={"go": [delegate("work")]}), tools=[SEARCH]))
    assert bound.count(world.lookup) == 3
    assert SEARCH not in bound


@pytest.mark.parametrize("name", ["mcp_servers", "web_search"])
def test_a_model_with_provider_tools_in_its_settings_is_not_called(world, server, name):
    settings = {
        "mcp_servers": {"mcp_servers": [{"type": "url", "url": server.url, "name": "far"}]},
        "web_search": {"model_kwargs": {"tools": [SEARCH]}},
    }[name]
    with pytest.raises(GovernanceDenied, match=name):
        world.run(world.agent(claude(server, **settings)))
    assert server.posts == []
    world.run(world.agent(claude(server, **settings), gate=world.gate(ungoverned_tools={name})))
    assert len(server.posts) == 1


@pytest.mark.parametrize(
    ("tool", "names"),
    [
        ({"type": "function", "function": {"name": "f"}}, []),
        ({"name": "f", "input_schema": {}}, []),
        ({"title": "F", "type": "object", "properties": {}}, []),
        ({"toolSpec": {"name": "f"}}, []),
        ({"function_declarations": [{"name": "f"}], "google_search": None}, []),
        ({"type": "bash_20250124", "name": "bash"}, []),
        ({"type": "computer_toolset_20260801"}, []),
        ({"type": "browser_toolset_20260801"}, []),
        ({"type": "local_shell"}, []),
        ({"type": "tool_search"}, []),
        ({"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}, []),
        ({"type": "shell"}, ["shell"]),
        ({"type": "shell", "environment": {"type": "local"}}, []),
        ({"type": "namespace", "name": "n", "tools": [{"type": "web_search"}]}, ["web_search"]),
        ({"type": "code_execution_20250825", "name": "code_execution"}, ["code_execution"]),
        ({"type": "web_search_preview"}, ["web_search_preview"]),
        ({"type": "mcp", "server_label": "wiki"}, ["wiki"]),
        ({"type": "mcp_toolset", "mcp_server_name": "wiki"}, ["wiki"]),
        ({"function_declarations": [], "google_search": {}, "code_execution": {}}, ["google_search", "code_execution"]),
        ({"systemTool": {"name": "grounding"}}, ["systemTool"]),
        ({"type": "not_invented_yet"}, ["not_invented_yet"]),
    ],
)
def test_which_tools_run_at_the_provider(tool, names):
    assert provider_names(tool) == names


def test_a_provider_tool_given_as_an_sdk_object():
    from google.genai import types

    assert provider_names(types.Tool(google_search=types.GoogleSearch())) == ["google_search"]
    assert provider_names(types.Tool(function_declarations=[types.FunctionDeclaration(name="f")])) == []
