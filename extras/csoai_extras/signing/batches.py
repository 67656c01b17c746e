"""Turn events into a signed batch: the Python API and the `sign` command."""

import argparse
import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timezone
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import csoai_min
from csoai_extras.files import staging_path, sync_folder, write_new
from csoai_extras.signing.events import EncodedEvent, encode_event, encode_line
from csoai_extras.signing.keys import SigningKey, load_key
from csoai_min import MAX_LOADED, MAX_SMALL, MAX_STREAMED, MIB, InputError, StrPath, canonical_json

_Item = TypeVar("_Item")
_MOST_FAULTS = 20


def sign_events(events: Iterable[Mapping[str, Any]], key: SigningKey | StrPath, out: StrPath) -> str:
    """Write events as a signed batch in the new folder `out`, or raise InputError. Returns batch.json's digest."""
    return write_batch(_encode_all(enumerate(events, 1), encode_event, "event"), key, out)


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
    """The content of a `.signed.json` for these bytes. Its payload holds only text, so every reader spells it alike."""
    described = {**(artifact or {}), "sha256": sha256(data).hexdigest()}
    payload = {"schema": "csoai.signed-artifact/0.1", "artifact": described}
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
    now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"schema": csoai_min.BATCH_SCHEMA, "as_of": now, **members, **described}


def _encode_all(
    items: Iterable[tuple[int, _Item]], encode: Callable[[_Item], EncodedEvent], place: str
) -> Iterator[EncodedEvent]:
    """Encode numbered items. Faults are gathered, so that one run shows what needs mending."""
    faults = []
    for number, item in items:
        try:
            yield encode(item)
        except InputError as error:
            faults.append(f"{place} {number}: {error}")
            if len(faults) == _MOST_FAULTS:
                faults.append("the rest was not read")
                break
    if faults:
        raise InputError("\n  ".join(["nothing was signed", *faults]))


def _numbered_lines(path: str) -> Iterator[tuple[int, str]]:
    found = False
    with open(path, encoding="utf-8", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_SMALL + 2), ""), 1):
            if len(line) > MAX_SMALL + 1:
                raise InputError(f"{path} line {number} is larger than the limit of {MAX_SMALL // MIB} MiB")
            try:
                line.encode()
            except UnicodeError:
                raise InputError(f"{path} line {number} is not UTF-8; save the file as UTF-8") from None
            text = line.removeprefix("\ufeff").strip()  # On any line, since files get joined.
            if text in ("{", "[") or (text.startswith("[") and not found):
                raise InputError(f"{path} line {number}: write each event as one JSON object on one line (JSON Lines)")
            if text:
                found = True
                yield number, text
    if not found:
        raise InputError(f"{path} holds no events")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("events", metavar="EVENTS.jsonl", help="one event a line; missing ids are filled in")
    parser.add_argument("--key", required=True, metavar="FILE", help="a private key from `keygen`")
    parser.add_argument("--out", required=True, metavar="DIR", help="the batch folder to create")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    key = load_key(arguments.key)
    events = _encode_all(_numbered_lines(arguments.events), encode_line, f"{arguments.events} line")
    write_batch(events, key, arguments.out)
    csoai_min.write_lines([csoai_min.printable(f"Signed {arguments.out} with {key.key_id}")])
    return 0
