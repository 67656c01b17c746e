"""Put wrappers on other libraries' methods, and put them back if other code removes them."""

import inspect
import threading
from collections.abc import Callable, Iterable
from contextlib import aclosing
from functools import wraps
from typing import Any

Method = Callable[..., Any]

_lock = threading.Lock()
_installed: list["Hook"] = []


class Hook:
    """One wrapped method or function. `govern(original)` gives what runs in its place."""

    def __init__(self, owner: object, name: str, govern: Callable[[Method], Method]) -> None:
        self.owner, self.name, self._govern = owner, name, govern
        self._wrappers: list[Method] = []

    def outermost(self) -> Method | None:
        """The first of our wrappers that a call meets. A tracer may have put one of its own around it."""
        method = getattr(self.owner, self.name)
        if not self._is_ours(method):
            method = inspect.unwrap(method, stop=self._is_ours)
        return method if self._is_ours(method) else None

    def _is_ours(self, method: Method) -> bool:
        return any(method is wrapper for wrapper in self._wrappers)

    def apply(self) -> None:
        original = getattr(self.owner, self.name)
        governed = self._govern(original)

        def call(*args: Any, **kwargs: Any) -> Any:
            # What we wrap may hide an earlier wrapper of ours. That one stands aside, or a call would be judged twice.
            if len(self._wrappers) > 1 and self.outermost() not in (None, wrapper):
                return original(*args, **kwargs)
            return governed(*args, **kwargs)

        wrapper = wraps(original)(_of_same_kind(original, call))
        self._wrappers.append(wrapper)
        setattr(self.owner, self.name, wrapper)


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
        async with aclosing(call(*args, **kwargs)) as items:
            async for item in items:
                yield item

    if inspect.iscoroutinefunction(original):
        return coroutine
    if inspect.isgeneratorfunction(original):
        return generator
    return async_generator if inspect.isasyncgenfunction(original) else call
