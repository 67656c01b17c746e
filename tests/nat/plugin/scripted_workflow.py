"""NAT components with no model: tools that note when they run, and a workflow that makes the calls it is given."""

import asyncio
import functools
import inspect
import json
from collections.abc import AsyncGenerator

from nat.builder.function import FunctionGroup
from nat.builder.function_info import FunctionInfo
from nat.cli.register_workflow import (
    register_function,
    register_function_group,
    register_per_user_function,
    register_per_user_function_group,
)
from nat.data_models.function import FunctionBaseConfig, FunctionGroupBaseConfig

RAN = []  # (tool, arguments), in the order in which tools started.


async def lookup_order(order: str) -> str:
    return f"{order} was shipped"


async def refund(order: str, amount: float) -> str:
    return f"refunded {amount:g}"


async def delete_customer(customer: str) -> str:
    return "deleted"


async def fail(message: str) -> str:
    raise RuntimeError(message)


async def hang(why: str) -> str:
    await asyncio.Event().wait()


async def count(up_to: int) -> AsyncGenerator[int]:
    for number in range(1, up_to + 1):
        yield number


TOOLS = {tool.__name__: tool for tool in (lookup_order, refund, delete_customer, fail, hang, count)}


def noted(name):
    """The tool of this name, as an async function that notes each start in RAN."""
    tool = TOOLS[name]

    def note(arguments, keywords):
        RAN.append((name, dict(inspect.signature(tool).bind(*arguments, **keywords).arguments)))

    @functools.wraps(tool)
    async def single(*arguments, **keywords):
        note(arguments, keywords)
        result = tool(*arguments, **keywords)
        return await result if inspect.isawaitable(result) else result

    @functools.wraps(tool)
    async def stream(*arguments, **keywords):
        note(arguments, keywords)
        async for chunk in tool(*arguments, **keywords):
            yield chunk

    return stream if inspect.isasyncgenfunction(tool) else single


class ToolConfig(FunctionBaseConfig, name="tool"):
    tool: str


class PerUserToolConfig(ToolConfig, name="per_user_tool"):
    pass


async def build_tool(config, builder):
    yield FunctionInfo.from_fn(noted(config.tool), description=config.tool)


class GroupConfig(FunctionGroupBaseConfig, name="tools"):
    tools: list[str]


class PerUserGroupConfig(GroupConfig, name="per_user_tools"):
    pass


async def build_group(config, builder):
    group = FunctionGroup(config=config)
    for name in config.tools:
        group.add_function(name, noted(name), description=name)
    yield group


class ScriptConfig(FunctionBaseConfig, name="script"):
    """Its input is a JSON list of [function, arguments], or of lists of those to call at once. So is its output."""


class PerUserScriptConfig(ScriptConfig, name="per_user_script"):
    pass


async def build_script(config, builder):
    async def call(name, arguments):
        group, separator, _ = name.partition(FunctionGroup.SEPARATOR)
        if separator:
            function = (await (await builder.get_function_group(group)).get_all_functions())[name]
        else:
            function = await builder.get_function(name)
        try:
            if function.has_single_output:
                return await function.ainvoke(arguments)
            return [chunk async for chunk in function.astream(arguments)]
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    async def script(calls: str) -> str:
        results = []
        for step in json.loads(calls):
            together = [step] if isinstance(step[0], str) else step
            results += await asyncio.gather(*(call(*each) for each in together))
        return json.dumps(results)

    yield FunctionInfo.from_fn(script, description="Makes a list of calls.")


register_function(ToolConfig)(build_tool)
register_function(ScriptConfig)(build_script)
register_function_group(GroupConfig)(build_group)
register_per_user_function(PerUserToolConfig, input_type=str, single_output_type=str)(build_tool)
register_per_user_function(PerUserScriptConfig, input_type=str, single_output_type=str)(build_script)
register_per_user_function_group(PerUserGroupConfig)(build_group)
