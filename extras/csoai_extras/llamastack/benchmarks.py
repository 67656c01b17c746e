"""Make the stack's benchmark registry fit for replicas and upgrades. The provider keeps no benchmarks itself.

This is the only file that reaches into the stack's routing table, so it is the first to suspect after an upgrade.
"""

import json
from http import HTTPStatus
from typing import Any

import psycopg2
from llama_stack.core.access_control.access_control import is_action_allowed
from llama_stack.core.access_control.datatypes import Action
from llama_stack.core.datatypes import BenchmarkWithOwner, StackConfig
from llama_stack.core.request_headers import get_authenticated_user
from llama_stack.core.storage.kvstore import kvstore_impl
from llama_stack.core.store.registry import DiskDistributionRegistry

from csoai_extras.roots import Roots
from csoai_min import InputError

from .errors import DATABASE_DOWN, HttpError, keeping_the_connection
from .inputs import check_benchmark
from .provider import PROVIDER_TYPE

_DECLARED_KEY = "csoai:declared-benchmarks:v1"  # A JSON list of the ids that the last start's configuration named.


def share(table: Any) -> None:
    """Have the routing table read each benchmark from the database whenever it is used.

    As shipped, it routes from a cache that never hears of other replicas. It would refuse a benchmark registered
    elsewhere, and go on verifying the old folders of one that was replaced elsewhere.
    """
    if isinstance(table.dist_registry, _Uncached):
        return
    registry = table.dist_registry = _Uncached(_Reconnecting(table.dist_registry.kvstore))
    route = table.get_provider_impl

    async def get_provider_impl(routing_key: str, provider_id: str | None = None) -> Any:
        with keeping_the_connection():
            await registry.get("benchmark", routing_key)
            return await route(routing_key, provider_id)

    table.get_provider_impl = get_provider_impl


def routed(table: Any, name: str) -> BenchmarkWithOwner | None:
    """The benchmark that was read to route this request, or None if the caller may not read it.

    The stack routes a job request without asking that.
    """
    benchmark = table.dist_registry.get_cached("benchmark", name)
    allowed = benchmark and is_action_allowed(table.policy, Action.READ, benchmark, get_authenticated_user())
    return benchmark if allowed else None


async def apply_declared(stack: StackConfig, roots: Roots) -> set[str]:
    """Bring the stored benchmarks into line with `registered_resources`. Return the ids whose jobs must go.

    The stack would refuse to start on a benchmark that changed, and would keep for ever one that was removed.
    """
    ours = {entry.provider_id for entry in stack.providers["eval"] if entry.provider_type == PROVIDER_TYPE}
    declared = {b.benchmark_id: b for b in stack.registered_resources.benchmarks if b.provider_id in ours}
    for name, benchmark in declared.items():  # All are checked first, so that a refused upgrade changes nothing.
        try:
            check_benchmark(name, benchmark.metadata, roots)
        except HttpError as error:
            raise InputError(f"registered_resources, benchmark {name!r}: {error}") from None

    assert stack.storage.stores.metadata  # The stack has already refused to start without it.
    store = await kvstore_impl(stack.storage.stores.metadata)
    registry = DiskDistributionRegistry(store)
    taken_over = set()  # A declared benchmark is open to every caller. The jobs of one that had an owner were not.
    for name, benchmark in declared.items():
        if getattr(await registry.get("benchmark", name), "owner", None):
            taken_over.add(name)
        await registry.update(
            BenchmarkWithOwner(
                identifier=name,
                provider_resource_id=benchmark.provider_benchmark_id or name,
                **benchmark.model_dump(include={"provider_id", "dataset_id", "scoring_functions", "metadata"}),
            )
        )
    removed = set(json.loads(await store.get(_DECLARED_KEY) or "[]")) - set(declared)
    for name in removed:
        await registry.delete("benchmark", name)
    await store.set(_DECLARED_KEY, json.dumps(sorted(declared)))
    return removed | taken_over


class _Uncached(DiskDistributionRegistry):
    """Always reads the database. `get_cached`, which cannot wait for it, answers with what was last read."""

    def __init__(self, kvstore: Any) -> None:
        super().__init__(kvstore)
        self._last: dict[tuple[str, str], Any] = {}

    async def get(self, type: str, identifier: str) -> Any:
        found = await super().get(type, identifier)
        if found is None:
            self._last.pop((type, identifier), None)
        else:
            self._last[type, identifier] = found
        return found

    async def register(self, obj: Any) -> bool:
        with keeping_the_connection():
            return await super().register(obj)

    def get_cached(self, type: str, identifier: str) -> Any:
        return self._last.get((type, identifier))


class _Reconnecting:
    """The stack's PostgreSQL store connects once, so a database restart would disable the server for good."""

    def __init__(self, kvstore: Any) -> None:
        self._kvstore = kvstore

    def __getattr__(self, name: str) -> Any:
        async def call(*arguments: Any) -> Any:
            try:
                return await getattr(self._kvstore, name)(*arguments)
            except (psycopg2.OperationalError, psycopg2.InterfaceError):
                try:
                    await self._kvstore.initialize()
                except RuntimeError:  # The stack has logged the cause.
                    raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, DATABASE_DOWN) from None
                return await getattr(self._kvstore, name)(*arguments)

        return call
