"""Read SKILL.md into grants.

A grant needs one of a few known shapes (`frontmatter`, `body`, `lists`). The rest of the file can only take a grant
away or add a condition to it (`prose`). A doubt about one capability withholds that one. A doubt that could touch any
makes the file ambiguous, and then it grants nothing.
"""

import re

from ..document import Document, Entry, Line
from ..grants import Skill
from .blocks import parse_blocks
from .body import read_body
from .frontmatter import read_frontmatter
from .ledger import Ambiguous, Ledger

MAX_CHARACTERS = 2_000_000
MAX_LINES = 100_000

# Editors and parsers disagree on where these end a line or how they order it, so a reviewer may not see what we read.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202d\u202e\ud800-\udfff]")
_OPENING = re.compile(r"\s*^---[ \t]*(?:#.*)?$", re.MULTILINE)
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)


def read_skill(text: str) -> Document:
    skill = read_grants(text)
    entries = [
        Entry("tool", name, line, conditions=tuple(Line(c.line, c.text) for c in conditions))
        for name, conditions, line in skill.grants
    ]
    entries += [Entry("tool", name, line, "withhold") for line, name, _ in skill.withheld]
    return Document("SKILL.md", tuple(entries), problem=skill.problem)


def read_grants(text: str) -> Skill:
    """Say what a SKILL.md grants. No text makes this raise: an unusable file gives a Skill with a `problem`."""
    try:
        return _read(text)
    except Ambiguous as problem:
        return Skill(problem=str(problem))


def _read(text: str) -> Skill:
    if len(text) > MAX_CHARACTERS:
        return Skill(problem=f"it is longer than the limit of {MAX_CHARACTERS:,} characters")
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\u00a0", " ")  # A pasted no-break space looks like indentation, and is meant as it.
    if text.count("\n") > MAX_LINES:
        return Skill(problem=f"it is longer than the limit of {MAX_LINES:,} lines")
    if unseen := _UNSEEN.search(text):
        raise Ambiguous(_line(text, unseen.start()), f"remove the control character U+{ord(unseen[0]):04X}")

    ledger, body_start = Ledger(), 0
    if opening := _OPENING.match(text):
        first_line = _line(text, opening.end())
        closing = _CLOSING.search(text, opening.end())
        if closing is None:
            raise Ambiguous(first_line, "the frontmatter is never closed by a line of ---")
        read_frontmatter(text[opening.end() : closing.start()], first_line, ledger)
        body_start = closing.end()
    read_body(parse_blocks(text[body_start:], _line(text, body_start)), ledger)
    return ledger.settle()


def _line(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
