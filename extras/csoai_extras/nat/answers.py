"""Find what an item's answer cites: a batch, inline or in a folder, and one event of it."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from csoai_min import INVALID, UNCHECKABLE, Refusal, parse_json, read_bundle

BATCH_MEMBERS = ("batch", "signed", "events")  # In the order of the core's BATCH_FILES.

_OBJECT = re.compile(r"\ufeff?\s*\{")
_FENCE_BEFORE_OBJECT = re.compile(r"(```|~~~)[^\n`~{]{0,80}(?:\n\s*)?(?=\{)")
_EVENT_ID = re.compile(r'"event_id"\s*:\s*"(sha256:[0-9a-f]{64})"')
_SHORT = 8192  # A bundle this short is quicker parsed than recognised.


class NoAnswer(NamedTuple):
    """Stands in for the answer of a workflow that failed."""

    reason: str


class InFolder(NamedTuple):
    folder: str
    event_id: str


class Inline(NamedTuple):
    digest: bytes  # Two bundles have one digest only if their batches are the same, byte for byte.
    event_id: str
    members: Mapping[str, str] | None  # None if the text was recognised, and so not parsed.


def is_blank(value: object) -> bool:
    """Whether this is an empty cell. pandas gives NaN for one."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and value != value)


def batch_bytes(members: Mapping[str, str]) -> list[bytes]:
    return [members[name].encode(errors="surrogatepass") for name in BATCH_MEMBERS]


class AnswerReader:
    """Reads many answers. Of the long texts that differ only in their event id, it parses one."""

    def __init__(self) -> None:
        self._probe = "sha256:" + os.urandom(32).hex()
        self._known: dict[bytes, bytes] = {}  # The digest of a text with the probe for its id -> its batch's digest.
        self._last = "", b""  # The last such text, and its digest. Comparing is far quicker than hashing.

    def read(self, answer: object) -> InFolder | Inline:
        """Raises Refusal when the answer cites nothing."""
        if isinstance(answer, NoAnswer):
            raise Refusal(UNCHECKABLE, answer.reason)
        if is_blank(answer):
            raise Refusal(UNCHECKABLE, "there is no answer: the item's generated answer is missing or empty")
        if not isinstance(answer, str) or _OBJECT.match(answer):
            return self._read_object(answer)
        return self._read_fenced(answer)

    def _read_fenced(self, answer: str) -> InFolder | Inline:
        """Other code blocks may stand beside the bundle's. Another bundle, whole or cut, may not."""
        found, cut = [], []
        refusal = Refusal(UNCHECKABLE, f"the answer is prose, not a bundle: it starts {answer.lstrip()[:60]!r}")
        for block in _fenced_objects(answer):
            try:
                found.append(self._read_object(block))
            except Refusal as error:
                refusal = error
                if error.verification == INVALID:
                    cut.append(error)
            if len(found) + len(cut) > 1:
                raise Refusal(UNCHECKABLE, "the answer holds more than one bundle, and an item has only one result")
        if not found:
            raise cut[0] if cut else refusal
        return found[0]

    def _read_object(self, answer: object) -> InFolder | Inline:
        if isinstance(answer, str) and len(answer) > _SHORT and (recognised := self._recognise(answer)):
            return recognised
        try:
            return _inline(read_bundle(answer))
        except Refusal:
            if in_folder := _in_folder(answer):
                return in_folder
            raise

    def _recognise(self, text: str) -> Inline | None:
        """Read a text by its likeness to an earlier one, or give None to have it parsed as it stands.

        What looks like the event id is swapped for a random one, the probe. If the parser then reports the probe as
        the bundle's id, that place holds the id and nothing else. So every text that is the same outside that place
        has the same batch. Hex digits were swapped for hex digits, which changes nothing else in how a text parses.
        """
        if not (slot := _EVENT_ID.match(text, max(text.rfind('"event_id"'), 0))):
            return None
        probed = text[: slot.start(1)] + self._probe + text[slot.end(1) :]
        if probed != self._last[0]:
            self._last = probed, sha256(probed.encode(errors="surrogatepass")).digest()
        likeness = self._last[1]
        if likeness in self._known:
            return Inline(self._known[likeness], slot[1], None)
        with suppress(Refusal):
            first = _inline(read_bundle(probed))
            if first.event_id == self._probe:
                self._known[likeness] = first.digest
                return first._replace(event_id=slot[1])
        return None


def _inline(members: Mapping[str, str]) -> Inline:
    digest = b"".join([sha256(part).digest() for part in batch_bytes(members)])
    return Inline(digest, members["event_id"], members)


def _in_folder(answer: object) -> InFolder | None:
    if isinstance(answer, str):
        with suppress(Refusal):
            answer = parse_json(answer.removeprefix("\ufeff"))
    if not isinstance(answer, Mapping) or "folder" not in answer or any(map(answer.get, BATCH_MEMBERS)):
        return None
    folder, event_id = answer["folder"], answer.get("event_id")
    if not (isinstance(folder, str) and folder and isinstance(event_id, str)):
        raise Refusal(UNCHECKABLE, "an answer that names a folder needs text for both folder and event_id")
    return InFolder(folder, event_id)


def _fenced_objects(text: str) -> Iterator[str]:
    """The Markdown code blocks that start as a JSON object does. One that is never closed runs to the end.

    A JSON string holds no line break, so backticks that start or end a line are never part of a whole bundle.
    """
    end = 0
    while opening := _FENCE_BEFORE_OBJECT.search(text, end):
        fence, end, lines = opening[1], opening.end(), []
        while end < len(text):
            start, end = end, text.find("\n", end) + 1 or len(text)
            line = text[start:end].strip(" \t\r\n")
            if line.startswith(fence):
                break
            lines.append(line.rstrip(fence))
            if line.endswith(fence):
                break
        yield "\n".join(lines)
