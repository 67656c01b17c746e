"""Turn events into a signed batch: the Python API and the `sign` command."""

import argparse
import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime, timezone
from functools import partial
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Any

import csoai_min
from csoai_extras.files import staging_path, sync_folder, write_new
from csoai_extras.signing.corrections import OldBatch
from csoai_extras.signing.dates import utc_text
from csoai_extras.signing.event_files import Line, read_events
from csoai_extras.signing.events import EncodedEvent, encode_event, encode_parsed
from csoai_extras.signing.keys import SigningKey, load_key
from csoai_min import MAX_LOADED, MAX_STREAMED, MIB, InputError, Refusal, StrPath, canonical_json, parse_json

_Placed = tuple[str, Any]  # Where an event stands, such as "events.jsonl line 3", and the event.
_Encode = Callable[[Any], EncodedEvent]
_MOST_FAULTS = 20
_BLOCK = 200  # events


def sign_events(
    events: Iterable[Mapping[str, Any]], key: SigningKey | StrPath, out: StrPath, *, as_of: str | date | None = None
) -> str:
    """Write events as a signed batch in the new folder `out`, or raise InputError. Returns batch.json's digest."""
    encoded = _encode_all(((f"event {number}", event) for number, event in enumerate(events, 1)), encode_event)
    return write_batch(encoded, key, out, None if as_of is None else {"as_of": as_of})


def write_batch(
    events: Iterable[EncodedEvent], key: SigningKey | StrPath, out: StrPath, members: Mapping[str, Any] | None = None
) -> str:
    """`sign_events` for encoded events. `members` adds to batch.json. The folder appears whole and synced, or never."""
    key = key if isinstance(key, SigningKey) else load_key(key)
    folder = Path(os.path.realpath(out))
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder; a batch is never overwritten")
    folder.parent.mkdir(parents=True, exist_ok=True)
    staged = staging_path(folder)
    staged.mkdir()
    try:
        # Files get their real names last, so what a killed process leaves behind is not taken for a damaged batch.
        record = _write_events(events, staged / "events.jsonl.part", {"member_dir": folder.name, **(members or {})})
        data = json.dumps(record, indent=1, allow_nan=False).encode() + b"\n"
        if len(data) > MAX_LOADED or record["events_file"]["bytes"] > MAX_STREAMED:
            raise InputError(f"a batch is limited to {MAX_STREAMED // MIB} MiB and about 6 million events; split it")
        artifact = {"path": "batch.json", "schema": record["schema"], "as_of": record["as_of"]}
        write_new(staged / "batch.json.part", [data])
        write_new(staged / "batch.signed.json.part", [envelope(data, key, artifact)])
        for name in csoai_min.BATCH_FILES:
            (staged / f"{name}.part").rename(staged / name)
        sync_folder(staged)
        if folder.exists():
            folder.rmdir()
        staged.rename(folder)
    except BaseException:
        shutil.rmtree(staged, ignore_errors=True)
        raise
    sync_folder(folder.parent)
    return sha256(data).hexdigest()


def envelope(data: bytes, key: SigningKey, artifact: Mapping[str, str] | None = None) -> bytes:
    """The content of a `.signed.json` for these bytes."""
    return sign_artifact({**(artifact or {}), "sha256": sha256(data).hexdigest()}, key)


def sign_artifact(artifact: Mapping[str, str], key: SigningKey) -> bytes:
    """An envelope for a file's description. The payload holds only text, so every reader serialises it alike."""
    payload = {"schema": "csoai.signed-artifact/0.1", "artifact": dict(artifact)}
    message = canonical_json(payload)
    signature = {"did": key.key_id, "alg": "Ed25519", "sig_ed25519": key.sign(message).hex()}
    signature["payload_sha256"] = sha256(message).hexdigest()
    signed = {"schema": csoai_min.ENVELOPE_SCHEMA, "payload": payload, "signature": signature}
    return json.dumps(signed, indent=1).encode() + b"\n"


def _write_events(events: Iterable[EncodedEvent], path: Path, members: Mapping[str, Any]) -> dict[str, Any]:
    """Stream the events to a file, and return the batch record that describes it."""
    digest = sha256()
    ids: list[str] = []
    states: Counter[str] = Counter()

    def lines() -> Iterator[bytes]:
        for event in events:
            line = event.line + b"\n"
            digest.update(line)
            ids.append(event.event_id)
            states[event.state] += 1
            yield line

    write_new(path, lines())
    size = path.stat().st_size
    described = {
        "events_file": {"name": "events.jsonl", "sha256": digest.hexdigest(), "bytes": size, "n_events": len(ids)},
        "state_counts": dict(sorted(states.items())),
        "event_ids": ids,
    }
    if clash := members.keys() & {"schema", *described}:
        raise InputError(f"batch.json's {', '.join(sorted(clash))} cannot be set")
    if not ids:
        raise InputError("there are no events to sign; an empty batch would verify and show nothing")
    others = dict(members)
    as_of = utc_text(others.pop("as_of", datetime.now(timezone.utc)), "as_of")
    return {"schema": csoai_min.BATCH_SCHEMA, "as_of": as_of, **others, **described}


def _encode_all(items: Iterable[_Placed], encode: _Encode, workers: int = 1) -> Iterator[EncodedEvent]:
    """Encode events, each given with its place. Faults are gathered, so that one run shows all there is to fix."""
    faults = []
    blocks = _blocks(items) if workers > 1 else ([item] for item in items)
    for outcome in chain.from_iterable(csoai_min.process_map(partial(_encode_block, encode), blocks, workers)):
        if isinstance(outcome, EncodedEvent):
            yield outcome
            continue
        faults.append(outcome)
        if len(faults) == _MOST_FAULTS:
            faults.append("the rest was not read")
            break
    if faults:
        raise InputError("\n  ".join(["nothing was signed", *faults]))


def _blocks(items: Iterable[_Placed]) -> Iterator[list[_Placed]]:
    """Groups that are worth sending to another process, and small enough to keep memory flat."""
    block, size = [], 0
    for place, item in items:
        block.append((place, item))
        size += len(item.text) if isinstance(item, Line) else 0
        if len(block) == _BLOCK or size > MIB:
            yield block
            block, size = [], 0
    yield block


def _encode_block(encode: _Encode, block: list[_Placed]) -> list[EncodedEvent | str]:
    """Each event encoded, or else its fault."""
    outcomes: list[EncodedEvent | str] = []
    for place, item in block:
        try:
            outcomes.append(encode(item))
        except (InputError, Refusal) as error:
            outcomes.append(f"{place}: {error}")
    return outcomes


def _encode_from_file(old_batch: OldBatch | None, item: Any) -> EncodedEvent:
    return encode_parsed(parse_json(item.text, "it") if isinstance(item, Line) else item, old_batch)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("events", metavar="EVENTS", help="one event a line, or a JSON array; missing ids are filled in")
    parser.add_argument("--key", required=True, metavar="FILE", help="a private key from `keygen`")
    parser.add_argument("--out", required=True, metavar="DIR", help="the batch folder to create")
    parser.add_argument("--as-of", metavar="DATE", help="the batch's date (default: now)")
    parser.add_argument(
        "--old-batch", action="append", metavar="DIR", help="a batch with events that these correct, for short ids"
    )
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    key = load_key(arguments.key)
    members = {} if arguments.as_of is None else {"as_of": utc_text(arguments.as_of, "--as-of")}
    old_batch = OldBatch(*arguments.old_batch) if arguments.old_batch else None
    if old_batch and (others := old_batch.signers - {key.did}):
        raise InputError(f"the old batch is from {min(others)}, so a correction from {key.did} would not count")
    workers = 1 if old_batch else csoai_min.usable_cores()  # Each block would carry all of the old batch's ids.
    events = _encode_all(read_events(arguments.events), partial(_encode_from_file, old_batch), workers)
    write_batch(events, key, arguments.out, members)
    csoai_min.write_lines([csoai_min.printable(f"Signed {arguments.out} with {key.key_id}")])
    return 0
