"""Verify many answers, and each batch among them once.

There is no cache of verdicts, so none can outlive a key or an edit. The answers are first sorted by the batch that
they cite. Then each batch is verified, answers all its items, and is let go before the next is read.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

from csoai_extras.nat.answers import AnswerReader, InFolder, Inline, batch_bytes
from csoai_extras.nat.sharing import share, spare_cores
from csoai_extras.roots import Roots
from csoai_min import (
    BATCH_FILES,
    MIB,
    UNCHECKABLE,
    VALID,
    Event,
    Keys,
    Refusal,
    Result,
    link_corrections,
    printable,
    verify_bytes,
    verify_dir,
)

Reasoning = dict[str, Any]  # The core's row, and its OpenTelemetry attributes under `otel`.

# Work is counted in bytes of events.
MAX_HELD = 32 * MIB  # Parsed bundles that may wait for their turn. Any more are parsed again when it comes.
_SIGNATURE = 4000
_TASK = MIB // 4
_WORTH_A_HELPER = 4 * MIB
_MAX_HELPERS = 3


class _Batch(NamedTuple):
    first: object  # The first answer that cites it, or what was read from that answer.
    work: int
    items: dict[int, str]  # An answer's position -> the event that it cites.


def verify_answers(
    answers: Sequence[object], keys: Keys, roots: Roots, advance: Callable[[int], None] = lambda count: None
) -> list[Reasoning]:
    """The reasoning for each answer. `advance` hears of finished items, and may raise to stop the work."""
    results: dict[int, Reasoning] = {}
    batches: dict[bytes | str, _Batch] = {}
    reader, work = AnswerReader(), 0
    for position, answer in enumerate(answers):
        try:
            cited = reader.read(answer)
            key = cited.digest if isinstance(cited, Inline) else _confined(cited.folder, roots)
            if key not in batches:
                size = _work_in(cited)
                work += size
                parsed = isinstance(cited, Inline) and cited.members and work <= MAX_HELD
                batches[key] = _Batch(cited if parsed else answer, size, {})
            batches[key].items[position] = cited.event_id
        except Exception as error:
            results[position] = _reasoning(_failed(error))
        advance(position in results)

    corrections: list[Result] = []
    tasks = _as_tasks(batches.values())
    helpers = min(work // _WORTH_A_HELPER, len(tasks) - 1, spare_cores(), _MAX_HELPERS)
    with closing(share(partial(_answer_items, keys, roots), tasks, helpers)) as outcomes:
        for answered, correcting in outcomes:
            results |= answered
            corrections += correcting
            advance(len(answered))
    if corrections:
        _mark_superseded([row for row in results.values() if row["verification"] == VALID], corrections)
    return [results[position] for position in range(len(answers))]


def _reasoning(result: Result) -> Reasoning:
    return next(result.rows()) | {"otel": result.otel()[0]}


def _failed(error: Exception) -> Result:
    """The result of an item that raised. Our own error is never an accusation."""
    if isinstance(error, Refusal):
        return Result("<bundle>", error.verification, error.reason)
    return Result("<bundle>", UNCHECKABLE, printable(f"the evaluator failed with {error!r}"[:300]))


def _work_in(cited: Inline | InFolder) -> int:
    size = 0
    if isinstance(cited, InFolder):
        with suppress(OSError):
            size = os.path.getsize(os.path.join(cited.folder, "events.jsonl"))
    elif cited.members:
        size = sum(map(len, cited.members.values()))
    return _SIGNATURE + size


def _as_tasks(batches: Iterable[_Batch]) -> list[list[_Batch]]:
    tasks: list[list[_Batch]] = []
    room = 0
    for batch in batches:
        if room <= 0:
            tasks.append([])
            room = _TASK
        tasks[-1].append(batch)
        room -= batch.work
    return tasks


def _answer_items(keys: Keys, roots: Roots, batches: list[_Batch]) -> tuple[dict[int, Reasoning], list[Result]]:
    """The reasoning for each item of these batches, and a result without events for each batch that corrects any."""
    answered, correcting = {}, []
    for batch in batches:
        try:
            result = _verify(batch.first, keys, roots)
        except Exception as error:
            result = _failed(error)
        head = result.bundle, result.verification, result.reason, result.signer
        events = {event.event_id: (event,) for event in reversed(result.events)}
        for position, event_id in batch.items.items():
            try:  # `select` searches, so it is shown no event but the match.
                answered[position] = _reasoning(Result(*head, events.get(event_id, ())).select(event_id))
            except Exception as error:
                answered[position] = _reasoning(_failed(error))
        if result.corrections:
            correcting.append(Result(*head, corrections=result.corrections))
    return answered, correcting


def _mark_superseded(rows: list[Reasoning], corrections: list[Result]) -> None:
    """Let the core match each item's event with the corrections in every batch that the dataset cites."""
    events = (Event(row["event_id"], row["state"], None, None, None, None, None, None) for row in rows)
    cited = [Result("", VALID, "", row["signer"], (event,)) for row, event in zip(rows, events, strict=True)]
    for row, linked in zip(rows, link_corrections(cited + corrections), strict=False):
        if superseded_by := linked.events[0].superseded_by:
            row["superseded_by"] = superseded_by


def _verify(first: object, keys: Keys, roots: Roots) -> Result:
    cited = first if isinstance(first, Inline) else AnswerReader().read(first)
    if isinstance(cited, InFolder):
        folder = _confined(cited.folder, roots)
        for name in BATCH_FILES:  # Each may be a link to somewhere else.
            _confined(os.path.join(cited.folder, name), roots)
        return verify_dir(folder, keys)._replace(bundle=printable(cited.folder))
    batch, signed, events = batch_bytes(cited.members or {})
    return verify_bytes(batch, signed, events, keys)


def _confined(path: str, roots: Roots) -> str:
    if path not in roots:
        raise Refusal(UNCHECKABLE, f"{path[:200]!r} is not inside a folder that the evaluator's `roots` option lists")
    return os.path.realpath(path)
