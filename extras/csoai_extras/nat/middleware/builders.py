"""Find each function as NAT builds it, and hand it to the guard before any caller can have it.

NAT's own way, `DynamicFunctionMiddleware`, misses per-user functions and the members of a group with no `include:`.
So this wraps the methods through which a builder makes every function and group.
"""

import functools
import logging
from collections.abc import Awaitable, Callable, Collection
from typing import Any
from weakref import WeakKeyDictionary

from nat.builder.component_utils import WORKFLOW_COMPONENT_NAME as ENTRY
from nat.builder.function import FunctionGroup
from nat.builder.per_user_workflow_builder import PerUserWorkflowBuilder
from nat.builder.workflow_builder import WorkflowBuilder

from csoai_extras.nat.middleware.functions import Guard
from csoai_extras.nat.middleware.limits import unseen_work, way_around
from csoai_extras.nat.options import GOVERNANCE, refusal
from csoai_min import printable

logger = logging.getLogger("csoai_min.nat")

_GROUP_GETTERS = ("get_accessible_functions", "get_all_functions", "get_excluded_functions", "get_included_functions")
_FINDER = "_csoai_finder"  # On a shared builder, for its per-user builders to find.


class Finder:
    """Governs the functions of one shared builder, and of the per-user builders that are made from it."""

    def __init__(self, guard: Guard, exempt: Collection[str]) -> None:
        self._guard, self._exempt = guard, exempt
        self._names: WeakKeyDictionary[object, str] = WeakKeyDictionary()  # Each function and group seen so far.
        self._started = False

    def attach(self, builder: Any) -> None:
        if not isinstance(builder, WorkflowBuilder):
            raise refusal(GOVERNANCE, f"it cannot find the functions of a {type(builder).__name__}")
        if hasattr(builder, _FINDER):
            raise refusal(GOVERNANCE, "it is declared twice. One entry governs all of a workflow's functions")
        setattr(builder, _FINDER, self)
        _watch_per_user_builders()
        self.watch(builder)
        # NAT builds the middleware first, unless another component refers to it or a program adds it late.
        for name, group in builder._function_groups.items():
            self._group(name, group.instance)
        for name, function in builder._functions.items():
            self._function(name, function.instance, function.config)
        if builder._workflow:
            self._entry(builder._workflow.instance, builder._workflow.config)

    def watch(self, builder: Any) -> None:
        _after(builder, "add_function", lambda function, name, config: self._function(str(name), function, config))
        _after(builder, "add_function_group", lambda group, name, config: self._group(str(name), group))
        _after(builder, "set_workflow", self._entry)
        _after(builder, "build", lambda workflow, entry_function=None: self._check(workflow))

    def close(self) -> None:
        """`nat eval --endpoint`, for one, builds the entry and then runs the workflow somewhere else."""
        if not self._started:
            logger.warning("%s saw no workflow start in this process, and governs none in any other", GOVERNANCE)

    def _function(self, name: str, function: Any, config: Any = None, of_mcp: bool = False) -> None:
        if reason := way_around(function):
            raise _cannot_govern(name, reason)
        if self._is_new(name, function):
            self._guard.govern(function, name, of_mcp=of_mcp, unseen=self._is_unseen(name, config))

    def _group(self, name: str, group: Any) -> None:
        def govern(members: dict[str, Any], *_: object, **__: object) -> None:
            for full_name, function in members.items():
                self._function(full_name, function, of_mcp=hasattr(group, "mcp_client"))

        if self._is_new(name, group):
            # The getters leave out what a filter hides for now, and the group's own code may hold any member.
            govern({f"{name}{FunctionGroup.SEPARATOR}{member}": each for member, each in group._functions.items()})
            for getter in _GROUP_GETTERS:  # For members that are added later, or made on demand.
                _after(group, getter, govern)

    def _entry(self, function: Any, config: Any) -> None:
        self._is_unseen(ENTRY, config)
        if function not in self._names:  # The entry may be one of the functions, and is then judged as that one.
            self._names[function] = ENTRY
            self._guard.start_runs_at(function)

    def _is_new(self, name: str, component: object) -> bool:
        if component not in self._names:
            self._names[component] = name
            return True
        if self._names[component] != name:
            raise _cannot_govern(name, f"it is the same object as {self._names[component]}, so their calls look alike")
        return False

    def _is_unseen(self, name: str, config: Any) -> bool:
        """Raises unless the operator has accepted that part of the function's work is out of sight."""
        reason = unseen_work(config)
        if reason and name not in self._exempt:
            raise _cannot_govern(name, f'{reason}. To run it all the same, list "{name}" in ungoverned_tools')
        return bool(reason)

    def _check(self, workflow: Any) -> None:
        """The workflow is about to start. Nothing in it may have been missed, and something must be governed."""
        if missed := [
            n for n, each in (workflow.functions | workflow.function_groups).items() if each not in self._names
        ]:
            raise _cannot_govern(", ".join(missed), "it was built without the builder's methods that add a function")
        names = {name for each, name in self._names.items() if not isinstance(each, FunctionGroup)} - {ENTRY}
        if not names:
            raise refusal(
                GOVERNANCE,
                "it would govern nothing, because the workflow has no function but its entry function, which is not "
                "judged. Declare the tools under `functions` or `function_groups`",
            )
        if not self._started:
            self._started = True
            logger.info("%s governs these functions: %s", GOVERNANCE, printable(", ".join(sorted(names))))


def _cannot_govern(name: str, reason: str) -> Exception:
    return refusal(GOVERNANCE, f"cannot govern {name}: {reason}")


def _after(owner: object, method: str, then: Callable[..., None]) -> None:
    """Pass the result of an async method to `then`, with the method's arguments, before its caller gets it."""
    original: Callable[..., Awaitable[object]] = getattr(owner, method)

    @functools.wraps(original)
    async def wrapper(*arguments: object, **keywords: object) -> object:
        result = await original(*arguments, **keywords)
        then(result, *arguments, **keywords)
        return result

    setattr(owner, method, wrapper)


@functools.cache
def _watch_per_user_builders() -> None:
    """NAT tells nobody of a new per-user builder, so this one hook is on a class. It ignores ungoverned workflows."""

    def watch(_: object, builder: Any) -> None:
        if finder := getattr(builder._shared_builder, _FINDER, None):
            finder.watch(builder)

    _after(PerUserWorkflowBuilder, "__aenter__", watch)
