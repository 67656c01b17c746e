"""Open the gate and the trail that a `csoai_governance` entry names, for as long as its workflow lives."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from nat.builder.function import LambdaFunction
from nat.builder.function_info import FunctionInfo
from nat.data_models.function import EmptyFunctionConfig
from nat.middleware.function_middleware import FunctionMiddleware

from csoai_extras.gate import Gate
from csoai_extras.governance.sources import source_at
from csoai_extras.nat.middleware.builders import Finder
from csoai_extras.nat.middleware.functions import Guard, intercept
from csoai_extras.nat.options import GOVERNANCE, GovernanceConfig, refusal
from csoai_extras.sealing import BatchSealer
from csoai_min import InputError

logger = logging.getLogger("csoai_min.nat")


class Entry(FunctionMiddleware):
    """What NAT holds for the entry. Every function is governed anyway, so to list it under one changes nothing."""

    @property
    def enabled(self) -> bool:
        return False  # NAT leaves it out of the function's chain.


@asynccontextmanager
async def governing(config: GovernanceConfig, builder: object) -> AsyncIterator[Entry]:
    if not await asyncio.create_task(_nat_can_be_intercepted()):  # In a task, to leave NAT's context as it is.
        raise refusal(GOVERNANCE, "this version of NAT runs functions in a way that would not pass the gate")
    async with AsyncExitStack() as stack:
        try:
            sealer = await asyncio.to_thread(_open_trail, config)
            if sealer:
                stack.push_async_callback(asyncio.to_thread, sealer.close)
            gate = await asyncio.to_thread(_open_gate, config, sealer)
        except InputError as error:
            raise refusal(GOVERNANCE, str(error)) from None
        guard = Guard(gate, config.approval_seconds or None)
        stack.callback(guard.close)
        finder = Finder(guard, config.ungoverned_tools)
        finder.attach(builder)
        yield Entry()
        finder.close()


def _open_trail(config: GovernanceConfig) -> BatchSealer | None:
    if not config.trail:
        logger.warning("%s has no trail and key, so it records nothing", GOVERNANCE)
        return None
    agent = config.agent or None
    return BatchSealer(config.trail, key=config.key, agent=agent, keep_arguments=config.keep_arguments)


def _open_gate(config: GovernanceConfig, sealer: BatchSealer | None) -> Gate:
    return Gate(
        environment=config.environment,
        bundle_source=source_at(config.bundle),
        did_json=config.did_json,
        capability_map=config.capability_map,
        sealer=sealer,
        ungoverned_tools=config.ungoverned_tools,
        escalate=config.escalate,
        refresh_seconds=config.refresh_seconds,
        state=config.state or None,
        accept_prose=config.accept_prose,
    )


async def _nat_can_be_intercepted() -> bool:
    """Prove on a function of our own that both kinds of call go through `intercept`."""
    seen, ran = [], []

    async def canary(value: str) -> str:
        ran.append(value)
        return value

    async def stop(value: object) -> Any:
        seen.append(value)
        raise asyncio.CancelledError  # NAT would log an ordinary exception as an error.

    function: Any = LambdaFunction.from_info(config=EmptyFunctionConfig(), info=FunctionInfo.from_fn(canary))
    with suppress(asyncio.CancelledError, AttributeError):
        intercept(function, stop, set())
        await function.ainvoke("single")
    with suppress(asyncio.CancelledError):
        await anext(function.astream("stream"))
    return seen == ["single", "stream"] and not ran
