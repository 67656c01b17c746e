"""Tools with side effects, the governance over them, and a record of what ran and what was sealed."""

import json
import os
from pathlib import Path
from uuid import uuid4

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

from csoai_extras.deepagents import build
from tests.deepagents.support import run
from tests.governance.support import DID_JSON, ENVIRONMENT, signed_bundle

SKILL = "- lookup\n- task\n- refund\n  - under 100 EUR\n"
LOOSE = "- lookup\n- task\n- refund\n"
SUBAGENT_KINDS = ("general-purpose", "declared", "fork", "compiled", "compiled-fork", "hand-built", "deep")


def small(tool, args):
    return args["amount"] < 100


def answer(kind, **members):
    return {"decisions": [{"type": kind, **members}]}


class Sealer:
    """Keeps the rulings and the results."""

    def __init__(self, sealed):
        self.sealed, self.results = sealed, []

    def __call__(self, *decision):
        self.sealed.append(decision)

    def result(self, result):
        self.results.append(result)


class World:
    """`lookup` is granted, `refund` is conditioned, `wipe` is not granted."""

    def __init__(self, mode="invoke"):
        self.mode, self.ran, self.sealed, self.version = mode, [], [], 0
        self.sealer = Sealer(self.sealed)
        self.state = Path(os.environ["XDG_STATE_HOME"], f"{uuid4().hex}.sqlite")  # A test may have several worlds.
        self.publish(SKILL)

        def lookup(order: str = "1"):
            self.ran.append(f"lookup {order}")
            return f"found {order}"

        def refund(amount: int):
            self.ran.append(f"refund {amount}")
            return f"refunded {amount}"

        def wipe():
            self.ran.append("wipe")
            return "wiped"

        self.lookup, self.refund, self.wipe = self.tools = [self.tool(each) for each in (lookup, refund, wipe)]

    def tool(self, function, **options):
        """Under "ainvoke" the tool has a coroutine, so that LangChain takes its async path all the way."""
        tool = StructuredTool.from_function(function, description="A tool.", **options)
        if self.mode == "ainvoke":

            async def coroutine(*args, **kwargs):
                return function(*args, **kwargs)

            tool.coroutine = coroutine
        return tool

    def publish(self, skill):
        self.version += 1
        self.bundle = signed_bundle(skill, version=self.version)

    def policy(self, tools):
        """Publish a policy.yaml with this `tools`, given as a mapping."""
        self.publish({"policy.yaml": json.dumps({"schema": "csoai-min.policy/1", "tools": tools})})

    def gate(self, **options):
        defaults = {
            "environment": ENVIRONMENT,
            "did_json": DID_JSON,
            "bundle_source": lambda environment: self.bundle,
            "sealer": self.sealer,
            "state": self.state,
            "refresh_seconds": 0,
        }
        return build(**{**defaults, **options})

    def agent(self, model, *, factory=create_deep_agent, tools=(), before=(), after=(), gate=None, **options):
        middleware = [*before, gate or self.gate(), *after]
        options.setdefault("checkpointer", InMemorySaver())
        return factory(model, tools=[*self.tools, *tools], middleware=middleware, **options)

    def subagents(self, kind, model):
        """A `subagents=` list in which the subagent named `kind` is of that kind."""
        members = {
            "general-purpose": lambda: None,
            "declared": lambda: {"system_prompt": "Help."},
            "fork": lambda: {"mode": "fork"},
            "compiled": lambda: {"runnable": create_agent(model, self.tools)},
            "compiled-fork": lambda: {"runnable": create_agent(model, self.tools), "mode": "fork"},
            "hand-built": lambda: {"runnable": hand_built(model, self.tools)},
            "deep": lambda: {"runnable": create_deep_agent(model, self.tools)},
        }[kind]()
        return [{"name": kind, "description": "A subagent.", **members}] if members else []

    def run(self, agent, given="go", **options):
        return run(agent, self.mode, given, **options)

    def resume(self, agent, value, **options):
        return self.run(agent, Command(resume=value), **options)

    @property
    def outcomes(self):
        return [f"{tool} {ruling.outcome}" for tool, ruling, _ in self.sealed]

    @property
    def endings(self):
        return [f"{result.tool} {result.status}" for result in self.sealer.results]

    def rulings(self, tool, outcome):
        return [ruling for name, ruling, _ in self.sealed if (name, ruling.outcome) == (tool, outcome)]


def hand_built(model, tools):
    """A graph with no middleware, whose one tool node runs all the calls of a turn."""
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile()


def said(state):
    """The agent's last answer, in which the scripted model repeats every tool result."""
    return state["messages"][-1].text
