"""`BatchSealer`: roll the journal into a chain of signed batches.

Each closed segment becomes one batch, in three steps: write the batch, note it as the head, remove the segment. A
batch names its segment, so after a crash between any two steps the next process sees what is already done.
"""

import json
import os
import re
import shutil
from hashlib import sha256
from pathlib import Path

from csoai_extras.files import sync_folder, write_atomically
from csoai_extras.signing import write_batch
from csoai_extras.signing.keys import SigningKey, load_key
from csoai_min import InputError, StrPath

from .base import JournalledSealer, log, require_positive
from .journal import Journal
from .records import ARGUMENTS_LABEL, Recorder, encoded
from .segments import Segment, closed_segments, header_of
from .trail import HEAD, JOURNAL, Head, Link, UnknownVersion, batch_name, read_head, read_link


class BatchSealer(JournalledSealer):
    """A sealer that keeps one event for each decision, in signed batches under `directory`.

    `key` is a key file from `csoai-min keygen`. A batch is signed when it holds `max_events`, when its first
    decision is `max_age` seconds old, and on `close`. `keep_arguments=True` records arguments beside their digest.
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
        self._key = key if isinstance(key, SigningKey) else load_key(key)
        self._directory = Path(directory).absolute()
        self._max_age = max_age
        self._left_alone: set[str] = set()
        journal = Journal(self._directory / JOURNAL, self._key.derive("sealing/journal/1"), max_events)
        super().__init__(journal, Recorder(self._key.derive(ARGUMENTS_LABEL), agent, keep_arguments))
        self._find_head()  # Refuses a trail that is not ours to continue.
        with self._logging_errors():
            self._report_gaps()
        with self._logging_errors():
            self._finish()
        self._start()

    @property
    def head(self) -> str | None:
        """The digest of the last signed batch. Keep it somewhere else, and give it to `audit --head`."""
        head = self._find_head()
        return head.sha256 if head else None

    def flush(self) -> None:
        """Sign all that is journalled, now. Raises OSError if a batch cannot be written."""
        try:
            self._journal.close_segment()
        finally:
            self._seal_segments()

    def _work(self) -> float:
        try:
            return self._journal.close_segment(self._max_age)
        finally:
            self._seal_segments()

    def _finish(self) -> None:
        with self._reading:  # Whoever left these is dead, since a live writer would hold this lock.
            for folder in self._directory.glob(".partial-*"):
                shutil.rmtree(folder, ignore_errors=True)
            for file in self._journal.folder.glob(".partial-*"):
                file.unlink()
        self.flush()

    def _seal_segments(self) -> None:
        if not closed_segments(self._journal.folder):
            return
        with self._reading:
            head = self._find_head()
            sealed = head.link.segment if head else None
            headers = {path: header_of(path) for path in closed_segments(self._journal.folder)}
            for path, header in sorted(headers.items(), key=lambda item: item[1].id != sealed):
                ours = self._journal.tagger.owns(header)
                segment = self._journal.tagger.read(path) if ours else Segment(header, [], 0)
                if header.id == sealed:
                    sync_folder(self._directory)  # Its writer may have died before that.
                elif not ours:
                    if header.id not in self._left_alone:
                        log.warning("%s was journalled with another key, and waits for a sealer that has it", path)
                    self._left_alone.add(header.id)
                    continue
                elif segment.entries or segment.damaged:
                    head = self._write_batch(head, segment)
                if head:
                    write_atomically(self._journal.folder / HEAD, [head.encode()])
                self._retire(path, segment)

    def _write_batch(self, head: Head | None, segment: Segment) -> Head:
        if head:
            link = Link(head.link.id, head.link.sequence + 1, head.sha256, segment.header.id)
        else:
            link = Link(os.urandom(16).hex(), 1, None, segment.header.id)
        usual, spare = self._next_folders(head)
        events = (encoded(entry.payload) for entry in self._entries(segment))
        digest = write_batch(events, self._key, spare if os.path.lexists(usual) else usual, {"trail": link.member()})
        return Head(link, digest, self._key.did)

    def _next_folders(self, head: Head | None) -> tuple[Path, Path]:
        """Where the next batch goes, and where it goes if something else has taken that name."""
        name = batch_name(head.link.sequence + 1 if head else 1)
        return self._directory / name, self._directory / f"{name}-{head.sha256[:8] if head else 0}"

    def _find_head(self) -> Head | None:
        """The noted head, or a later batch that follows from it. A removed batch is not forgotten, so audit sees it."""
        head = read_head(self._journal.folder)
        if head is None:
            names = (path.name for path in self._directory.glob("[0-9]*") if _BATCH_NAME.fullmatch(path.name))
            head = next(filter(None, (_as_head(self._directory / name) for name in sorted(names, reverse=True))), None)
        while head:
            later = (found for found in map(_as_head, self._next_folders(head)) if found)
            previous = head.sha256
            if (following := next((found for found in later if found.link.previous == previous), None)) is None:
                break
            head = following
        if head and head.did != self._key.did:
            raise InputError(
                f"{self._directory} holds the trail of {head.did}; give {self._key.did} a folder of its own"
            )
        return head


_BATCH_NAME = re.compile(r"[0-9]{8}(-[0-9a-f]+)?")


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
