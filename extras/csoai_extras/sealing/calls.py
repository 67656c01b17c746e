"""The calls of a trail, each joined with its result. They wait in a temporary database, to keep memory small."""

import json
import pickle
import sqlite3
import weakref
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from csoai_extras.fast import loads
from csoai_min import Result

from .record import DECISION_METHOD, GAP_METHOD, RESULT_METHOD, Ending, Record, read_ending, read_record

_time = attrgetter("time")


class Contents(NamedTuple):
    """What one verified batch holds, in a form that passes cheaply from a worker process."""

    states: Counter[str]  # Of its decisions.
    first_time: str
    records: bytes  # Pickled by us, and never stored where anyone else can write.
    open_calls: list[str]  # The decision ids of allowed calls whose result is not in this batch.
    other_endings: list[Ending]  # Results of calls that are not in this batch.
    questions: list[str]
    answers: list[str]
    policies: list[tuple[str, str | None, str | None]]  # Signer, environment and version.
    gaps: list[object]  # What each gap observed.
    unread: int  # Events that are neither decisions, results nor gaps.


def read_contents(result: Result) -> Contents:
    records: list[Record] = []
    endings: dict[str, Ending] = {}
    gaps: list[object] = []
    unread = 0
    for event in result.events:
        data = loads(event.line or b"")
        if event.method == DECISION_METHOD and (
            record := read_record(data, event.state, event.event_id, result.bundle, result.signer or "")
        ):
            records.append(record)
        elif event.method == RESULT_METHOD and (ending := read_ending(data)):
            endings[ending.decision_id] = ending
        elif event.method == GAP_METHOD:
            gaps.append(data.get("observed"))
        else:
            unread += 1
    records = [r._replace(ending=endings.pop(r.decision_id)) if r.decision_id in endings else r for r in records]
    return Contents(
        Counter(record.state for record in records),
        min(map(_time, records), default=""),
        zlib.compress(pickle.dumps(records), 1),
        [record.decision_id for record in records if record.lacks_result],
        list(endings.values()),
        [record.question_id or "" for record in records if record.outcome == "asked"],
        [record.question_id for record in records if record.outcome != "asked" and record.question_id],
        list(dict.fromkeys((record.signer, record.environment, record.version) for record in records if record.signer)),
        gaps,
        unread,
    )


def temporary_database(tables: str) -> sqlite3.Connection:
    """A database that SQLite moves to an unnamed file when it grows."""
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript(f"PRAGMA journal_mode = OFF; {tables}")
    return database


class Calls:
    def __init__(self) -> None:
        self._database = temporary_database("""
            CREATE TABLE batches (first_time, records);
            CREATE TABLE open_calls (id);
            CREATE TABLE endings (id PRIMARY KEY, ending);
            CREATE TABLE questions (id);
            CREATE TABLE answers (id PRIMARY KEY);
            CREATE TABLE bundles (sha256 PRIMARY KEY, bundle)""")
        weakref.finalize(self, self._database.close)

    def add(self, contents: Contents, bundles: dict[str, bytes]) -> None:
        insert = self._database.executemany
        insert("INSERT INTO batches VALUES (?, ?)", [(contents.first_time, contents.records)])
        insert("INSERT INTO open_calls VALUES (?)", zip(contents.open_calls))
        endings = [(ending.decision_id, json.dumps(ending)) for ending in contents.other_endings]
        insert("INSERT OR IGNORE INTO endings VALUES (?, ?)", endings)
        insert("INSERT INTO questions VALUES (?)", zip(contents.questions))
        insert("INSERT OR IGNORE INTO answers VALUES (?)", zip(contents.answers))
        insert("INSERT OR IGNORE INTO bundles VALUES (?, ?)", bundles.items())

    def without_result(self) -> int:
        query = "SELECT count(*) FROM open_calls WHERE id NOT IN (SELECT id FROM endings)"
        return int(self._database.execute(query).fetchone()[0])

    def without_answer(self) -> int:
        query = "SELECT count(DISTINCT id) FROM questions WHERE id NOT IN (SELECT id FROM answers)"
        return int(self._database.execute(query).fetchone()[0])

    def bundle(self, sha256: str | None) -> bytes | None:
        row = self._database.execute("SELECT bundle FROM bundles WHERE sha256 = ?", (sha256,)).fetchone()
        return bytes(row[0]) if row else None

    def __iter__(self) -> Iterator[Record]:
        """In order of time. Processes that share a trail write batches whose times overlap, so these are merged."""
        waiting: list[Record] = []
        order = self._database.execute("SELECT first_time, rowid FROM batches ORDER BY first_time, rowid")
        for first_time, number in order:
            ready = bisect_right(waiting, first_time, key=_time)
            yield from waiting[:ready]
            [records] = self._database.execute("SELECT records FROM batches WHERE rowid = ?", (number,)).fetchone()
            waiting = sorted([*waiting[ready:], *map(self._joined, pickle.loads(zlib.decompress(records)))], key=_time)
        yield from waiting

    def _joined(self, record: Record) -> Record:
        if record.lacks_result:
            row = self._database.execute("SELECT ending FROM endings WHERE id = ?", (record.decision_id,)).fetchone()
            return record._replace(ending=Ending(*json.loads(row[0]))) if row else record
        if record.outcome == "asked":
            row = self._database.execute("SELECT 1 FROM answers WHERE id = ?", (record.question_id,)).fetchone()
            return record._replace(answered=bool(row))
        return record
