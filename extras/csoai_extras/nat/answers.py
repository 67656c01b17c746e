"""Find what an item's answer cites: a batch, inline or in a folder, and one event of it.

An item has one result. So an answer that holds a second evidence bundle, in any form, is not judged by its first.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from csoai_min import INVALID, MAX_BUNDLE, UNCHECKABLE, Refusal, parse_json, read_bundle

BATCH_MEMBERS = ("batch", "signed", "events")  # In the order of the core's BATCH_FILES.

_OBJECT = re.compile(r"\ufeff?\s*\{")
_FENCE_BEFORE_OBJECT = re.compile(r"(```|~~~)[^\n`~{]{0,80}(?:\n\s*)?(?=\{)")
_ESCAPED_LETTER = re.compile(r"\\{1,8}u00([4-7][0-9a-fA-F])")
# A member of a bundle, as JSON or Python writes it, even inside another string. Or in any form, a batch's signature.
_PART_OF_A_BUNDLE = re.compile(r"""["'](batch|signed|events)\\*["']\s*:\s*\\*["'{]|sig_ed25519\\*["']?\s*:""")
_FOLDER = re.compile(r"""["']folder\\*["']\s*:""")
_MORE_THAN_ONE = "the answer holds more than one evidence bundle, or part of another, and an item has only one result"


class NoAnswer(NamedTuple):
    """Stands in for the answer of a workflow that failed."""

    reason: str


class Citation(NamedTuple):
    batch: str | tuple[str, ...]  # A folder, or the texts of the three files.
    event_id: str


def is_blank(value: object) -> bool:
    """Whether this is an empty cell. pandas gives NaN for one."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and value != value)


def read_answer(answer: object) -> Citation:
    """Raises Refusal unless the answer cites exactly one event."""
    if isinstance(answer, NoAnswer):
        raise Refusal(UNCHECKABLE, answer.reason)
    if isinstance(answer, bytes):
        answer = answer.decode(errors="replace")
    if is_blank(answer):
        raise Refusal(UNCHECKABLE, "there is no answer: the item's generated answer is missing or empty")
    if isinstance(answer, str) and not _OBJECT.match(answer):
        return _read_fenced(answer)
    return _read_object(answer)


def _read_fenced(answer: str) -> Citation:
    """Prose and other code may stand around the bundle's block."""
    refusal = Refusal(UNCHECKABLE, f"the answer is prose, not a bundle: it starts {answer.lstrip()[:60]!r}")
    for block, start, end in _fenced_objects(answer):
        try:
            citation = _read_object(block)
        except Refusal as error:
            refusal = error
            if error.verification != INVALID:  # It is some other JSON, and not a damaged bundle.
                continue
            _refuse_another_in(answer[:start], answer[end:])
            raise
        _refuse_another_in(answer[:start], answer[end:])
        return citation
    raise refusal


def _read_object(answer: object) -> Citation:
    if isinstance(answer, str) and len(answer) <= MAX_BUNDLE:
        with suppress(Refusal):  # `read_bundle` tells a damaged bundle from other text.
            answer = parse_json(answer.removeprefix("\ufeff"))
    if isinstance(answer, Mapping) and "folder" in answer and not any(map(answer.get, BATCH_MEMBERS)):
        folder, event_id = answer["folder"], answer.get("event_id")
        if not (isinstance(folder, str) and folder and isinstance(event_id, str)):
            raise Refusal(UNCHECKABLE, "an answer that names a folder needs text for both folder and event_id")
        citation = Citation(folder, event_id)
    else:
        members = read_bundle(answer)
        citation = Citation((members["batch"], members["signed"], members["events"]), members["event_id"])
    if isinstance(answer, Mapping) and (others := answer.keys() - {*BATCH_MEMBERS, "event_id"}):
        _refuse_another_in(str({name: answer[name] for name in others}))
    return citation


def _refuse_another_in(*texts: str) -> None:
    for text in texts:
        text = _ESCAPED_LETTER.sub(lambda escape: chr(int(escape[1], 16)), text)
        if _PART_OF_A_BUNDLE.search(text) or (_FOLDER.search(text) and "event_id" in text):
            raise Refusal(UNCHECKABLE, _MORE_THAN_ONE)


def _fenced_objects(text: str) -> Iterator[tuple[str, int, int]]:
    """Each Markdown code block that starts as a JSON object does, with where it starts and ends.

    One that is never closed runs to the end. A JSON string holds no line break, so backticks that start or end a line
    are never part of a whole bundle.
    """
    end = 0
    while opening := _FENCE_BEFORE_OBJECT.search(text, end):
        fence, end, lines = opening[1], opening.end(), []
        while end < len(text):
            start, end = end, text.find("\n", end) + 1 or len(text)
            line = text[start:end].strip(" \t\r\n")
            if line.startswith(fence):
                end = text.index(fence, start) + len(fence)  # The rest of this line is outside the block.
                break
            lines.append(line.rstrip(fence))
            if line.endswith(fence):
                break
        yield "\n".join(lines), opening.end(), end
