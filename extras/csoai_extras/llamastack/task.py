"""The work of one job: verify its sources, judge them, and write the rows. This runs in the child process."""

import json
from collections import Counter
from collections.abc import Callable
from datetime import datetime, timezone
from itertools import chain, islice
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

import csoai_min
from csoai_extras import fast
from csoai_extras.expectations import Expectations, Failure, judge
from csoai_extras.expectations.evidence import reread, saved_batches, whole_batch
from csoai_extras.expectations.trails import trail_failures
from csoai_extras.roots import Roots
from csoai_min import Keys, Result, StrPath

PIECE_BYTES = 1 << 20
_ROWS_AT_ONCE = 2500

_Allow = Callable[[StrPath], bool]


class Inline(NamedTuple):
    """An evidence bundle that came in the request, and what its rows call it."""

    name: str
    bundle: dict[str, str] | str


Source = list[str] | Inline


class Task(NamedTuple):
    did_json: list[str]
    roots: list[str]
    processes: int
    sources: list[Source]
    expectations: Expectations | None


def perform(task: Task, keep: Callable[[bytes], None]) -> dict[str, Any]:
    """Pass `keep` each piece of the rows, which are comma-separated JSON objects. Return `aggregated_results`."""
    try:
        keys = csoai_min.load_keys(*task.did_json)  # Read for each task, so that a revocation needs no restart.
    except csoai_min.InputError as error:
        raise csoai_min.InputError(f"did_json is unusable: {error}") from None
    allow = Roots(task.roots).for_one_search()
    found = [_verify(source, keys, allow, task.processes) for source in task.sources]
    results = csoai_min.link_corrections(chain.from_iterable(found))

    states: Counter[str] = Counter()
    rows = chain.from_iterable(map(Result.rows, results))
    comma = b""
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        states.update(filter(None, map(itemgetter("state"), some)))
        text = comma + _json(some)[1:-1]
        for start in range(0, len(text), PIECE_BYTES):
            keep(text[start : start + PIECE_BYTES])
        comma = b","
    summary: dict[str, Any] = {"state_counts": states, "verification_counts": Counter(r.verification for r in results)}
    if task.expectations:
        summary["expectations"] = _judge(task.expectations, list(zip(task.sources, found, strict=True)), keys, allow)
    return summary


def _verify(source: Source, keys: Keys, allow: _Allow, workers: int) -> list[Result]:
    if isinstance(source, Inline):
        return [fast.verify_bundle(source.bundle, keys)._replace(bundle=source.name)]
    return list(fast.verify_each(source, keys, workers=workers, keep_events=False, allow=allow))


def _judge(
    expectations: Expectations, found: list[tuple[Source, list[Result]]], keys: Keys, allow: _Allow
) -> dict[str, Any]:
    context: list[Result] = []
    trails: list[Failure] = []
    for source, results in found:
        if isinstance(source, Inline):
            context += [whole_batch(source.bundle, keys)._replace(bundle=source.name) for r in results if r.corrections]
        else:
            context += saved_batches(results, keys)
            trails += trail_failures(source, results, keys, allow)
    now = datetime.now(timezone.utc)
    everything = chain.from_iterable(results for _, results in found)
    outcome = judge(expectations, everything, context=context, now=now.timestamp())
    outcome.failures.extend(trails)
    return {
        "hold": bool(outcome),
        "failures": outcome.sentences(reread=reread),
        "failure_count": outcome.failure_count,
        "expected": expectations._asdict(),
        "checked_at": f"{now:%Y-%m-%dT%H:%M:%SZ}",
    }


def _json(rows: list[dict[str, Any]]) -> bytes:
    try:
        return orjson.dumps(rows)
    except orjson.JSONEncodeError:  # It takes no integer past 64 bits, and no file name that is not UTF-8.
        return json.dumps(rows, separators=(",", ":")).encode()
