"""Verify many answers, and each batch among them once.

There is no cache of verdicts, so none can outlive a key or an edit. The answers are first sorted by the batch that
they cite. Then each batch is verified and answers all its items, and the events that no item cites are let go.
"""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from csoai_extras.fast import verify_bytes, verify_dir
from csoai_extras.nat.answers import read_answer
from csoai_extras.roots import Roots
from csoai_min import BATCH_FILES, UNCHECKABLE, Keys, Refusal, Result, link_corrections, printable

_INLINE = "<bundle>"  # The label of a batch that came in an answer, as the core gives it.


class Verified(NamedTuple):
    results: list[Result]  # One for each answer. A VALID one holds only the event that the answer cites.
    rows: list[dict[str, Any]]  # For each answer, a row of `csoai-min verify --json`, with `otel` added.
    corrections: list[Result]  # Each cited batch that corrects anything, with only the events that do.


def verify_answers(
    answers: Sequence[object], keys: Keys, roots: Roots, advance: Callable[[int], None] = lambda count: None
) -> Verified:
    """`advance` hears of finished items, and may raise to stop the work."""
    results: dict[int, Result] = {}
    items: dict[str | tuple[str, ...], dict[int, tuple[str, str]]] = {}  # A batch -> a position -> (label, event id)
    resolve = functools.cache(lambda folder: _confined(folder, roots))
    for position, answer in enumerate(answers):
        try:
            batch, event_id = read_answer(answer)
            key, label = (resolve(batch), printable(batch)) if isinstance(batch, str) else (batch, _INLINE)
            items.setdefault(key, {})[position] = label, event_id
        except Exception as error:
            results[position] = _failed(error)
        advance(position in results)

    corrections = []
    for batch, cited in items.items():
        try:
            whole = _verify(batch, keys, roots)
        except Exception as error:
            whole = _failed(error)
        events = {event.event_id: (event,) for event in reversed(whole.events)}
        for position, (label, event_id) in cited.items():  # `select` searches, so it is shown no event but the match.
            one = whole._replace(bundle=label, events=events.get(event_id, ()), corrections=())
            results[position] = one.select(event_id)
        if newer := {event_id for _, event_id in whole.corrections}:
            corrections.append(whole._replace(events=tuple(e for e in whole.events if e.event_id in newer)))
        advance(len(cited))

    in_order = [results[position] for position in range(len(answers))]
    if corrections:
        in_order = link_corrections(in_order + corrections)[: len(answers)]
    rows = []
    for position, result in enumerate(in_order):
        try:
            rows.append(_row(result))
        except Exception as error:
            in_order[position] = _failed(error)
            rows.append(_row(in_order[position]))
    return Verified(in_order, rows, corrections)


def _row(result: Result) -> dict[str, Any]:
    return next(result.rows()) | {"otel": result.otel()[0]}


def _failed(error: Exception) -> Result:
    """The result of an item that raised. Our own error is never an accusation."""
    if isinstance(error, Refusal):
        return Result(_INLINE, error.verification, error.reason)
    return Result(_INLINE, UNCHECKABLE, printable(f"the evaluator failed with {error!r}"[:300]))


def _verify(batch: str | tuple[str, ...], keys: Keys, roots: Roots) -> Result:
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
