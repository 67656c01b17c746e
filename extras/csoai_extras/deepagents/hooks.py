"""Put wrappers on other libraries' methods, and put them back if other code removes them."""

import inspect
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from functools import wraps
from typing import Any, Self

Method = Callable[..., Any]

_lock = threading.Lock()
_installed: list["Hook"] = []


class Hook:
    """One wrapped method or function. `govern(original)` gives what runs in its place."""

    def __init__(self, owner: object, name: str, govern: Callable[[Method], Method]) -> None:
        self.owner, self.name, self._govern = owner, name, govern
        self._wrappers: dict[int, Method] = {}  # By id, since a proxy may claim to equal what it wraps.

    def outermost(self) -> Method | None:
        """The first of our wrappers that a call meets. A tracer may have put one of its own around it."""
        method = getattr(self.owner, self.name)
        if not self._is_ours(method):
            method = inspect.unwrap(method, stop=self._is_ours)
        return method if self._is_ours(method) else None

    def _is_ours(self, method: Method) -> bool:
        return id(method) in self._wrappers

    def apply(self) -> None:
        original = getattr(self.owner, self.name)
        governed = self._govern(original)

        def call(*args: Any, **kwargs: Any) -> Any:
            # What we wrap may hide an earlier wrapper of ours. That one stands aside, or a call would be judged twice.
            if len(self._wrappers) > 1 and self.outermost() not in (None, wrapper):
                return original(*args, **kwargs)
            return governed(*args, **kwargs)

        wrapper = wraps(original)(_of_same_kind(original, call))
        self._wrappers[id(wrapper)] = wrapper
        setattr(self.owner, self.name, wrapper)


class Owned:
    """An async generator that is closed only by the generator that relays it.

    An event loop closes all unfinished generators at once when it ends. If it knew of both, it would log an error.
    """

    def __init__(self, generator: AsyncGenerator[Any, None]) -> None:
        self._generator = generator

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[Any]:
        loop_hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda generator: None)
        try:
            return anext(self._generator)
        finally:
            sys.set_asyncgen_hooks(*loop_hooks)

    async def aclose(self) -> None:
        await self._generator.aclose()


def install(hooks: Iterable[Hook]) -> None:
    """Apply these hooks, and keep them from now on. If a method is missing, this raises before any is touched."""
    with _lock:
        new = [hook for hook in hooks if hook not in _installed]
        for hook in new:
            getattr(hook.owner, hook.name)
        _installed.extend(new)
    repair()


def repair() -> list[Hook]:
    """Apply again each hook that has been removed, and return those."""
    if all(hook.outermost() for hook in _installed):
        return []
    with _lock:
        removed = [hook for hook in _installed if hook.outermost() is None]
        for hook in removed:
            hook.apply()
        return removed


def _of_same_kind(original: Method, call: Method) -> Method:
    """Tracers and mocks ask `inspect` whether a method is a coroutine or a generator, and treat it accordingly."""

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        return (yield from call(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> Any:
        async with aclosing(Owned(call(*args, **kwargs))) as items:
            async for item in items:
                yield item

    if inspect.iscoroutinefunction(original):
        return coroutine
    if inspect.isgeneratorfunction(original):
        return generator
    return async_generator if inspect.isasyncgenfunction(original) else call
