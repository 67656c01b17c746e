"""Run a call between the two halves of its passage, and tell the model if it was refused."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from queue import SimpleQueue
from typing import Any, TypeVar

from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.types import Command

from csoai_extras.gate import GovernanceDenied
from csoai_extras.governance.ruling import Status

from .attempt import Attempt
from .passage import Passage, Place
from .scope import PASSAGE, Scope, in_force

T = TypeVar("T")


def guard(scope: Scope, attempt: Attempt, place: Place, proceed: Callable[[], T]) -> T | ToolMessage:
    """Call `proceed` only if every gate allows the attempt."""
    passage = Passage(scope, attempt, place, PASSAGE.get())
    try:
        off_loop(passage.clear)
        with in_force(passage.scope, passage):
            value = proceed()
    except BaseException as error:
        off_loop(passage.finish, *ending(error))
        return _after_error(passage, error)
    off_loop(passage.finish, *_ending_of_result(passage, value))
    return _after_result(passage, value)


async def aguard(scope: Scope, attempt: Attempt, place: Place, proceed: Callable[[], Awaitable[T]]) -> T | ToolMessage:
    """Await `proceed` only if every gate allows the attempt."""
    passage = Passage(scope, attempt, place, PASSAGE.get())
    try:
        await passage.aclear()
        with in_force(passage.scope, passage):
            value = await proceed()
    except BaseException as error:
        await passage.afinish(*ending(error))
        return _after_error(passage, error)
    await passage.afinish(*_ending_of_result(passage, value))
    return _after_result(passage, value)


def ending(error: BaseException) -> tuple[Status, object]:
    """What an exception from a tool means. LangGraph also uses exceptions to pause, and to hand over to a parent."""
    if isinstance(error, GraphInterrupt):
        return "paused", error
    if isinstance(error, ParentCommand):
        return "returned", error.args[0]
    return "raised" if isinstance(error, Exception) and not isinstance(error, GraphBubbleUp) else "cancelled", error


def _ending_of_result(passage: Passage, value: object) -> tuple[Status, object]:
    return "raised" if passage.failed or _is_error_message(value) else "returned", value


def _is_error_message(value: object) -> bool:
    if isinstance(value, Command) and isinstance(value.update, dict):
        # A command may carry earlier messages too, and the tool's own comes last.
        messages = value.update.get("messages")
        return isinstance(messages, list) and _is_error_message(messages[-1:])
    if isinstance(value, list):
        return any(isinstance(item, ToolMessage | Command) and _is_error_message(item) for item in value)
    return isinstance(value, ToolMessage) and value.status == "error"


def _after_result(passage: Passage, value: T) -> T:
    """A script or a tool may have caught the pause for a question. The human is asked all the same."""
    if passage.questions is not None and passage.questions.pause is not None:
        raise passage.questions.pause
    return value


def _after_error(passage: Passage, error: BaseException) -> ToolMessage:
    attempt = passage.attempt
    if isinstance(error, Exception):
        _after_result(passage, None)
    if not isinstance(error, GovernanceDenied) or attempt.tool_call_id is None:
        raise error
    text = str(error)
    if passage.passed and (passage.starts or error.tool != attempt.name):
        text = f'"{attempt.name}" stopped part of the way through. {text}'
    return ToolMessage(text, tool_call_id=attempt.tool_call_id, name=attempt.name, status="error")


def off_loop(function: Callable[..., None], *arguments: Any) -> None:
    """Call a function that may block, and wait for it.

    Async code sometimes calls a tool's sync `invoke`. On the event loop's thread, `langgraph dev` makes the sealer's
    writes fail, and any wait for a lock. So they get a thread of their own, and this one waits on a queue.
    """
    if not on_event_loop():
        return function(*arguments)
    errors: SimpleQueue[BaseException | None] = SimpleQueue()

    def work() -> None:
        try:
            function(*arguments)
        except BaseException as error:
            errors.put(error)
        else:
            errors.put(None)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="csoai-gate").start()
    if (error := errors.get()) is not None:
        raise error
    return None


def on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
