"""`BatchSealer`: turn the journal into a chain of signed batches.

Each finished journal file becomes one batch, and is then removed. A batch names its file, so after a crash between
the two the next process sees what is already done.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import chain, islice
from pathlib import Path
from typing import Any

from csoai_extras.files import sync_folder, write_atomically
from csoai_extras.governance.decision import Decision
from csoai_extras.signing.batches import write_batch
from csoai_extras.signing.keys import SigningKey
from csoai_min import InputError, StrPath

from .arguments import ARGUMENTS_LABEL, as_key
from .base import JournalledSealer, require_positive
from .journal import Journal, Segment
from .recorder import Recorder, bundle_digest
from .trail import BATCH_NAME, HEAD, JOURNAL, Head, Link, UnknownVersion, batch_name, read_head, read_link


class BatchSealer(JournalledSealer):
    """A sealer that keeps an event for each ruling and each result, in signed batches under `directory`.

    `key` is a key file from `csoai-min keygen`. A batch is signed when it holds `max_events` decisions, when its first
    record is `max_age` seconds old, and on `close`. `keep_arguments=True` records all arguments beside their digest.
    Threads may share a sealer, and processes on one machine may share a directory.
    """

    def __init__(
        self,
        directory: StrPath,
        key: SigningKey | StrPath,
        *,
        agent: str | None = None,
        keep_arguments: bool = False,
        max_events: int = 1000,
        max_age: float = 60.0,
    ) -> None:
        require_positive(max_events=max_events, max_age=max_age)
        self._key, folder = as_key(key), Path(directory).absolute()
        self._recorder = Recorder(self._key.derive(ARGUMENTS_LABEL), agent, keep_arguments)
        self._kept: set[tuple[str, str]] = set()  # The trails' ids and the digests of the bundles that we put in them.
        journal = Journal(folder / JOURNAL, self._key.derive("sealing/journal/1"), max_events, max_age)
        super().__init__(folder, journal, journal.folder)
        self._find_head()  # Refuses a trail that is not ours to continue.
        with self._logging_errors(), suppress(BlockingIOError):  # Another sealer is at this work already.
            self._drain(wait=False)
        self._start()

    @property
    def head(self) -> str | None:
        """The digest of the last signed batch. Keep it somewhere else, and give it to `audit --head`."""
        head = self._find_head()
        return head.sha256 if head else None

    def flush(self) -> None:
        """Sign all that this sealer has journalled, now. Raises OSError if a batch cannot be written."""
        self._journal.finish_file()
        self._drain()

    def _bundle_of(self, decision: Decision) -> bytes | None:
        return getattr(decision, "bundle", None)

    def _work(self) -> float:
        delay = self._journal.finish_if_due()
        self._drain()
        return delay

    def _finish(self) -> None:
        self.flush()
        with self._taking_turn():  # Whoever left these is dead, since a live writer would have the turn.
            for folder in self._directory.glob(".partial-*"):
                shutil.rmtree(folder, ignore_errors=True)
            for file in self._journal.folder.glob(".partial-*"):
                file.unlink()

    def _take(self, segments: Iterator[Segment]) -> None:
        head = self._find_head()
        unseen = head.link.sequence if head else 0  # We have looked at the batches after this one,
        signed = {head.link.segment} if head else set()  # and they were made from these.
        for segment in segments:
            while unseen > segment.after:
                folders = chain([self._directory / batch_name(unseen)], self._directory.glob(f"{batch_name(unseen)}-*"))
                ours = (found for found in map(_as_head, folders) if found and head and found.link.id == head.link.id)
                signed.update(found.link.segment for found in islice(ours, 1))
                unseen -= 1
            if head and segment.id in signed:
                sync_folder(self._directory)  # Its writer may have died before that.
            else:
                head = self._write_batch(segment, head)
            signed.add(segment.id)
        if head and head != read_head(self._journal.folder):
            write_atomically(self._journal.folder / HEAD, [head.encode()])

    def _write_batch(self, segment: Segment, head: Head | None) -> Head:
        if head:
            link = Link(head.link.id, head.link.sequence + 1, head.sha256, segment.id)
        else:
            link = Link(os.urandom(16).hex(), 1, None, segment.id)
        members: dict[str, Any] = {"trail": link.member()}
        if bundles := [bundle for bundle in segment.bundles if (link.id, bundle_digest(bundle)) not in self._kept]:
            members["governance"] = [bundle.decode(errors="replace") for bundle in bundles]
        usual, spare = self._next_folders(head)
        digest = write_batch(segment.events.values(), self._key, spare if os.path.lexists(usual) else usual, members)
        self._kept.update((link.id, bundle_digest(bundle)) for bundle in bundles)
        return Head(link, digest, self._key.did)

    def _next_folders(self, head: Head | None) -> tuple[Path, Path]:
        """Where the next batch goes, and where it goes if something else has taken that name."""
        name = batch_name(head.link.sequence + 1 if head else 1)
        return self._directory / name, self._directory / f"{name}-{head.sha256[:8] if head else 0}"

    def _find_head(self) -> Head | None:
        """The noted head, or a later batch that follows from it. A removed batch is not forgotten, so audit sees it."""
        head = read_head(self._journal.folder)
        if head is None:
            names = (path.name for path in self._directory.glob("[0-9]*") if BATCH_NAME.fullmatch(path.name))
            head = next(filter(None, (_as_head(self._directory / name) for name in sorted(names, reverse=True))), None)
        while head:
            later = filter(None, map(_as_head, self._next_folders(head)))
            previous = head.sha256
            if (following := next((found for found in later if found.link.previous == previous), None)) is None:
                break
            head = following
        if head and head.did != self._key.did:
            message = f"{self._directory} holds the trail of {head.did}; give {self._key.did} a folder of its own"
            raise InputError(message)
        return head


def _as_head(folder: Path) -> Head | None:
    try:
        record = (folder / "batch.json").read_bytes()
        link = read_link(record)
        signer = json.loads((folder / "batch.signed.json").read_bytes())["signature"]["did"]
    except UnknownVersion as error:
        raise UnknownVersion(f"{folder}: {error}") from None
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError, KeyError):
        return None
    return Head(link, sha256(record).hexdigest(), str(signer).partition("#")[0]) if link else None
