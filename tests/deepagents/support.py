"""A scripted chat model, and helpers that drive real agent graphs with it."""

import asyncio
import itertools

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

_ids = itertools.count(1)


def call(name, /, *, call_id=None, **args):
    """One tool call, as a model would send it."""
    return {"name": name, "args": args, "id": call_id or f"call-{next(_ids)}", "type": "tool_call"}


def delegate(prompt, subagent="general-purpose"):
    """A call of DeepAgents' `task` tool. The subagent plays the script that is named by the prompt."""
    return call("task", description=prompt, subagent_type=subagent)


class ScriptedModel(BaseChatModel):
    """Plays the script named by the end of the last human message, then repeats the tool results as its answer.

    A script is a list of turns, and a turn is one call or a list of parallel calls. The model keeps no position:
    it counts its turns in the conversation, so that subagents, threads and resumed graphs can share one model.
    """

    scripts: dict
    offers: list = Field(default_factory=list)
    """The names of the tools that came with each request."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=[tool if isinstance(tool, dict) else self._schema(tool) for tool in tools])

    def _schema(self, tool):
        return convert_to_openai_tool(tool)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        self.offers.append({tool.get("function", tool).get("name") for tool in kwargs.get("tools", [])})
        start = max(i for i, message in enumerate(messages) if isinstance(message, HumanMessage))
        prompt, since = messages[start].text, messages[start:]
        script = next((turns for name, turns in self.scripts.items() if prompt.endswith(name)), [])
        played = sum(isinstance(message, AIMessage) for message in since)
        if played < len(script):
            turn = script[played]
            reply = AIMessage("", tool_calls=turn if isinstance(turn, list) else [turn])
        else:
            reply = AIMessage("\n".join(["done", *(m.text for m in since if isinstance(m, ToolMessage))]))
        return ChatResult(generations=[ChatGeneration(message=reply)])


def scripted(*turns, **subagent_scripts):
    """A model that plays `turns` when prompted with "go", and each other script when prompted with its name."""
    return ScriptedModel(scripts={"go": list(turns), **subagent_scripts})


def run(agent, mode="invoke", given="go", thread="thread", config=None):
    """Run an agent under "invoke" or "ainvoke", on a prompt or a `Command`, and return its final state."""
    payload = {"messages": [HumanMessage(given)]} if isinstance(given, str) else given
    config = config or {"configurable": {"thread_id": thread}}
    return agent.invoke(payload, config) if mode == "invoke" else asyncio.run(agent.ainvoke(payload, config))


def tool_messages(state):
    return [message for message in state["messages"] if isinstance(message, ToolMessage)]
