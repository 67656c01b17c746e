"""Verify many answers, and each batch among them once.

There is no cache of verdicts, so none can outlive a key or an edit. The answers are first sorted by the batch that
they cite. Then each batch is verified, answers all its items, and is let go before the next is read.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from csoai_extras.nat.answers import AnswerReader, InFolder, Inline, batch_bytes
from csoai_extras.roots import Roots
from csoai_min import (
    BATCH_FILES,
    UNCHECKABLE,
    Keys,
    Refusal,
    Result,
    link_corrections,
    printable,
    verify_bytes,
    verify_dir,
)

MAX_HELD = 16 << 20  # Characters of parsed bundles that wait to be verified. Any more are parsed again in their turn.


@dataclass
class _Batch:
    first: object  # The first answer that cites it, or what was read from that answer.
    items: list[tuple[int, str]] = field(default_factory=list)  # (an answer's position, the event that it cites)


def verify_answers(
    answers: Sequence[object], keys: Keys, roots: Roots, advance: Callable[[int], None] = lambda count: None
) -> list[Result]:
    """A result with one row for each answer. `advance` hears of finished items, and may raise to stop the work."""
    results: dict[int, Result] = {}
    batches: dict[bytes | str, _Batch] = {}
    reader, held = AnswerReader(), 0
    for position, answer in enumerate(answers):
        try:
            cited = reader.read(answer)
            key = cited.digest if isinstance(cited, Inline) else _confined(cited.folder, roots)
            if key not in batches:
                batches[key] = _Batch(answer)
                if isinstance(cited, Inline) and cited.members and held < MAX_HELD:
                    held += sum(map(len, cited.members.values()))
                    batches[key].first = cited
            batches[key].items.append((position, cited.event_id))
        except Exception as error:
            results[position] = failed(error)
        advance(position in results)

    corrections = []
    for batch in batches.values():
        try:
            result = _verify(batch.first, keys, roots)
        except Exception as error:
            result = failed(error)
        events = {event.event_id: (event,) for event in reversed(result.events)}
        bare = result._replace(events=(), corrections=(), record=None)
        for position, event_id in batch.items:  # `select` searches, so it is given only the event that could match.
            results[position] = bare._replace(events=events.get(event_id, ())).select(event_id)
        if result.corrections:
            corrections.append(bare._replace(corrections=result.corrections))
        del result, events
        advance(len(batch.items))
    return link_corrections([*map(results.__getitem__, range(len(answers))), *corrections])[: len(answers)]


def failed(error: Exception) -> Result:
    """The result of an item that raised. Our own error is never an accusation."""
    if isinstance(error, Refusal):
        return Result("<bundle>", error.verification, error.reason)
    return Result("<bundle>", UNCHECKABLE, printable(f"the evaluator failed with {error!r}"[:300]))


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
