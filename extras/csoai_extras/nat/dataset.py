"""`csoai-min dataset`: turn batch folders into a NAT dataset, an item for each event. It needs no NAT.

Nothing is verified here. A damaged batch goes in as it is, so that the evaluation reports it.
"""

import argparse
import csv
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from csoai_extras.files import write_atomically
from csoai_extras.nat.answers import BATCH_MEMBERS
from csoai_min import (
    BATCH_FILES,
    MAX_BUNDLE,
    MAX_LOADED,
    MIB,
    InputError,
    Refusal,
    find_evidence,
    parse_json,
    printable,
)

MAX_INLINE = 1024 * MIB  # NAT holds a dataset in memory several times over.

_Row = dict[str, str]


class _Batch(NamedTuple):
    folder: Path
    event_ids: list[str]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a batch folder, or a tree of them")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="a .json, .jsonl or .csv file to write")
    parser.add_argument(
        "--by-folder",
        action="store_true",
        help="name each batch's folder instead of copying the batch into every item; the evaluator then needs `roots`",
    )
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    out: Path = arguments.out
    serialise = _FORMATS.get(out.suffix.lower())
    if not serialise:
        raise InputError(f"--out must end in .json, .jsonl or .csv, which {out} does not")
    if out.name in BATCH_FILES:
        raise InputError(f"--out must not be named {out.name}, as a batch's own file is")
    batches = [_Batch(folder, _event_ids(folder)) for folder in _folders(arguments.paths)]
    for batch in batches:
        if not batch.event_ids:
            print(printable(f"{batch.folder} holds no events, so it gives no item"), file=sys.stderr)
    if not (count := sum(len(batch.event_ids) for batch in batches)):
        raise InputError("there are no events to make a dataset of")
    if not arguments.by_folder:
        size = sum(len(ids) * _size(folder / name) for folder, ids in batches for name in BATCH_FILES)
        if size > MAX_INLINE:
            raise InputError(
                f"with a copy of its batch in every item, the dataset would take {size // MIB:,} MiB, "
                f"past the limit of {MAX_INLINE // MIB:,} MiB. Use --by-folder"
            )
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, map(str.encode, serialise(_rows(batches, arguments.by_folder))))
    print(printable(f"wrote {count:,} item{'s' * (count != 1)} to {out}"), file=sys.stderr)
    return 0


def _folders(paths: list[str]) -> Iterator[Path]:
    """The batch folders that `verify` would check. Signed files beside them have no events, so they give no items."""
    for path in paths:
        if os.path.isfile(path) and not find_evidence(path)[0].is_batch:
            raise InputError(f"{path} is not a batch folder")
    for target in find_evidence(paths):
        if target.refusal:
            raise InputError(target.refusal)
        if target.is_batch:
            yield Path(target.path)


def _event_ids(folder: Path) -> list[str]:
    """The ids that batch.json lists. If it is too damaged to say, one empty id keeps the batch in the dataset."""
    with suppress(Refusal):
        record = parse_json(_read(folder / "batch.json"))
        ids = record.get("event_ids") if isinstance(record, dict) else None
        if isinstance(ids, list) and (ids or not _size(folder / "events.jsonl")):
            return [event_id if isinstance(event_id, str) else "" for event_id in ids]
    return [""]


def _size(path: Path) -> int:
    if not path.is_file():
        raise InputError(f"{path} is missing, or is not a regular file")
    return path.stat().st_size


def _read(path: Path) -> bytes:
    if _size(path) > MAX_LOADED:
        raise InputError(f"{path} is larger than the limit of {MAX_LOADED // MIB} MiB")
    return path.read_bytes()


def _text(path: Path) -> str:
    try:
        return _read(path).decode()  # Signed bytes: a byte order mark and line ends stay as they are.
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, so an evidence bundle cannot hold it. Use --by-folder") from None


def _rows(batches: list[_Batch], by_folder: bool) -> Iterator[_Row]:
    for folder, event_ids in batches:
        name = folder.as_posix()
        cited = {"folder": name}
        if not by_folder:
            cited = {member: _text(folder / file) for member, file in zip(BATCH_MEMBERS, BATCH_FILES, strict=True)}
        for number, event_id in enumerate(event_ids, 1):  # NAT drops a row whose id repeats or whose question is empty.
            if len(answer := json.dumps(cited | {"event_id": event_id})) > MAX_BUNDLE:
                raise InputError(
                    f"{name} does not fit in an evidence bundle of {MAX_BUNDLE // MIB} MiB. Use --by-folder"
                )
            yield {
                "id": printable(f"{name}#{number}"),
                "question": printable(f"Give the signed evidence for event {event_id[:80]} in {name}"),
                "generated_answer": answer,
            }


def _as_json(rows: Iterable[_Row]) -> Iterator[str]:
    yield from (f"{',' if index else '['}\n{json.dumps(row)}" for index, row in enumerate(rows))
    yield "\n]\n"


def _as_jsonl(rows: Iterable[_Row]) -> Iterator[str]:
    return (json.dumps(row) + "\n" for row in rows)


def _as_csv(rows: Iterable[_Row]) -> Iterator[str]:
    for index, row in enumerate(rows):
        text = io.StringIO()
        csv.writer(text).writerows([row.values()] if index else [row.keys(), row.values()])
        yield text.getvalue()


_FORMATS = {".json": _as_json, ".jsonl": _as_jsonl, ".csv": _as_csv}
