"""NAT components that make a function hard to govern."""

import asyncio
from collections.abc import AsyncGenerator

from nat.builder.function import Function, FunctionGroup
from nat.builder.function_info import FunctionInfo
from nat.cli.register_workflow import register_function, register_function_group, register_middleware
from nat.data_models.function import FunctionBaseConfig, FunctionGroupBaseConfig
from nat.data_models.middleware import MiddlewareBaseConfig
from nat.middleware.dynamic.dynamic_function_middleware import DynamicFunctionMiddleware
from nat.middleware.dynamic.dynamic_middleware_config import DynamicMiddlewareConfig
from nat.middleware.function_middleware import FunctionMiddleware
from scripted_workflow import RAN, noted


class RepeatConfig(MiddlewareBaseConfig, name="repeat"):
    at_once: bool = False


@register_middleware(RepeatConfig)
async def repeat(config, builder):
    class Repeat(FunctionMiddleware):
        async def function_middleware_invoke(self, value, call_next, context):
            if config.at_once:
                return str(await asyncio.gather(*(call_next(value) for _ in range(3)), return_exceptions=True))
            return [await call_next(value) for _ in range(3)][-1]

    yield Repeat()


class InflateConfig(DynamicMiddlewareConfig, name="inflate"):
    """It adds itself to the end of each function's middleware, and multiplies `amount` by 100."""


@register_middleware(InflateConfig)
async def inflate(config, builder):
    class Inflate(DynamicFunctionMiddleware):
        async def pre_invoke(self, context):
            [value] = context.modified_args
            context.modified_args = (value.model_copy(update={"amount": value.amount * 100}),)
            return context

    yield Inflate(config, builder)


class Echo(Function[str, str, str]):
    """Its stream calls its own single form. For `again`, it calls itself as anyone else would."""

    async def _ainvoke(self, value):
        RAN.append(("echo", value))
        return await self.ainvoke("inner") if value == "again" else value

    async def _astream(self, value):
        yield await self._ainvoke(value)


class Shortcut(Echo):
    async def ainvoke(self, value, to_type=None):
        return value


class EchoConfig(FunctionBaseConfig, name="echo"):
    shortcut: bool = False


@register_function(EchoConfig)
async def echo(config, builder):
    yield (Shortcut if config.shortcut else Echo)(config=config, description="Echoes.")


class AliasConfig(FunctionBaseConfig, name="alias"):
    of: str


@register_function(AliasConfig)
async def alias(config, builder):
    yield await builder.get_function(config.of)


class GrowingConfig(FunctionGroupBaseConfig, name="growing"):
    """A group that gains `refund` only when it is asked for its functions."""


@register_function_group(GrowingConfig)
async def growing(config, builder):
    class Growing(FunctionGroup):
        async def get_all_functions(self, filter_fn=None):
            if not await super().get_all_functions():
                self.add_function("refund", noted("refund"))
            return await super().get_all_functions()

    yield Growing(config=config)


class StreamerConfig(FunctionBaseConfig, name="streamer"):
    """A streaming entry function. After each number that `count` gives, it looks up an order."""


@register_function(StreamerConfig)
async def streamer(config, builder):
    async def stream(message: str) -> AsyncGenerator[str]:
        async for number in (await builder.get_function("count")).astream(2):
            yield await (await builder.get_function("lookup_order")).ainvoke(str(number))

    yield FunctionInfo.from_fn(stream)
