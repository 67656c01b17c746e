"""Verify many answers, and each batch among them once.

There is no cache of verdicts, so none can outlive a key or an edit. The answers are first sorted by the batch that
they cite. Then each batch is verified and answers all its items, and the events that no item cites are let go.
"""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

from csoai_extras.fast import verify_bytes, verify_dir
from csoai_extras.nat.answers import read_answer
from csoai_extras.roots import Roots
from csoai_min import (
    BATCH_FILES,
    MIB,
    UNCHECKABLE,
    Keys,
    Refusal,
    Result,
    link_corrections,
    printable,
    process_map,
    usable_cores,
)

_INLINE = "<bundle>"  # The label of a batch that came in an answer, as the core gives it.
_TASK = MIB // 4  # The work in one task, in bytes of events.
_SIGNATURE = 4000  # The work of any batch, however small, in the same unit.
_MOST_WORKERS = 4

_Batch = str | tuple[str, ...]  # A folder, or the texts of the three files.
_Citing = dict[int, tuple[str, str]]  # An answer's position -> its label for the batch, and the event's id.
_Task = list[tuple[_Batch, _Citing]]


class Item(NamedTuple):
    result: Result  # If it is VALID, it holds only the event that the answer cites.
    row: dict[str, Any]  # A row of `csoai-min verify --json`, with `otel` added.


class Verified(NamedTuple):
    items: dict[int, Item]  # By the answer's position.
    corrections: list[Result]  # Each cited batch that corrects anything, with only the events that do.


async def verify_answers(
    answers: Sequence[object], keys: Keys, roots: Roots, advance: Callable[[int], object] = lambda count: None
) -> Verified:
    """`advance` is told of finished items. The event loop stays free, and may cancel the work."""
    verified = Verified({}, [])
    batches: dict[_Batch, _Citing] = {}
    resolve = functools.cache(lambda folder: _confined(folder, roots))
    for position, answer in enumerate(answers):
        try:
            batch, event_id = read_answer(answer)
            key, label = (resolve(batch), printable(batch)) if isinstance(batch, str) else (batch, _INLINE)
            batches.setdefault(key, {})[position] = label, event_id
        except Exception as error:
            verified.items[position] = _item(_failed(error))
        if position % 16 == 15:
            await asyncio.sleep(0)
    advance(len(verified.items))

    # The core starts workers only from a process with one thread. So an empty first task starts them from this one.
    workers = min(usable_cores(), _MOST_WORKERS)
    parts: Any = process_map(functools.partial(_verify_task, keys, roots), [[], *_as_tasks(batches)], workers)
    next(parts)
    cancelled = threading.Event()  # A thread cannot be cancelled from outside.
    try:
        await asyncio.to_thread(_collect, parts, verified, advance, cancelled)
    finally:
        cancelled.set()
    return verified


def _as_tasks(batches: dict[_Batch, _Citing]) -> list[_Task]:
    tasks: list[_Task] = []
    room = 0
    for batch, citing in batches.items():
        if room <= 0:
            tasks.append([])
            room = _TASK
        tasks[-1].append((batch, citing))
        room -= _SIGNATURE + _size(batch)
    return tasks


def _size(batch: _Batch) -> int:
    if isinstance(batch, tuple):
        return sum(map(len, batch))
    with suppress(OSError):
        return os.path.getsize(os.path.join(batch, "events.jsonl"))
    return 0


def _collect(
    parts: Generator[Verified, None, None], into: Verified, advance: Callable[[int], object], stop: threading.Event
) -> None:
    with closing(parts):
        for part in parts:
            if stop.is_set():
                return
            into.items.update(part.items)
            into.corrections.extend(part.corrections)
            advance(len(part.items))
    if into.corrections:  # An event may be corrected in any batch that the dataset cites.
        linked = link_corrections([*(item.result for item in into.items.values()), *into.corrections])
        for (position, item), result in zip(into.items.items(), linked, strict=False):
            if result != item.result:
                into.items[position] = _item(result)


def _verify_task(keys: Keys, roots: Roots, task: _Task) -> Verified:
    verified = Verified({}, [])
    for batch, citing in task:
        try:
            whole = _verify(batch, keys, roots)
        except Exception as error:
            whole = _failed(error)
        events = {event.event_id: (event,) for event in reversed(whole.events)}
        for position, (label, event_id) in citing.items():  # `select` searches, so it is shown no event but the match.
            one = whole._replace(bundle=label, events=events.get(event_id, ()), corrections=())
            verified.items[position] = _item(one.select(event_id))
        if newer := {event_id for _, event_id in whole.corrections}:
            verified.corrections.append(whole._replace(events=tuple(e for e in whole.events if e.event_id in newer)))
    return verified


def _item(result: Result) -> Item:
    try:
        return Item(result, next(result.rows()) | {"otel": result.otel()[0]})
    except Exception as error:
        return _item(_failed(error))


def _failed(error: Exception) -> Result:
    """The result of an item that raised. Our own error is never an accusation."""
    if isinstance(error, Refusal):
        return Result(_INLINE, error.verification, error.reason)
    return Result(_INLINE, UNCHECKABLE, printable(f"the evaluator failed with {error!r}"[:300]))


def _verify(batch: _Batch, keys: Keys, roots: Roots) -> Result:
    if isinstance(batch, tuple):
        record, signed, events = (text.encode(errors="surrogatepass") for text in batch)
        return verify_bytes(record, signed, events, keys)
    for name in BATCH_FILES:  # Each may be a link to somewhere else.
        _confined(os.path.join(batch, name), roots)
    return verify_dir(batch, keys)


def _confined(path: str, roots: Roots) -> str:
    if path not in roots:
        raise Refusal(UNCHECKABLE, f"{path[:200]!r} is not inside a folder that the evaluator's `roots` option lists")
    return os.path.realpath(path)
