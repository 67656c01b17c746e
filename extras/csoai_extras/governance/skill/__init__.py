"""Read SKILL.md, by a closed grammar. docs/skill.md states it in full.

Each line either fits the grammar or is prose. Prose is never interpreted: it is only listed, and a policy that has
any grants nothing until someone accepts it. So a signed file means the same whatever language it is written in.
"""

import re

from ..document import SKILL_FILE, Document, Line, Unusable, plain_text
from .body import read_body
from .findings import Findings
from .frontmatter import read_frontmatter

_OPENING = re.compile(r"--- *(?:#.*)?")
_CLOSING = ("---", "...")


def read_skill(text: str) -> Document:
    """Say what a SKILL.md holds. Raises Unusable."""
    lines = split_lines(text)
    findings = find(lines)
    prose = tuple(line for line in lines if line.number in findings.prose and line.text)
    return Document(SKILL_FILE, findings.entries(), prose=prose)


def find(lines: list[Line]) -> Findings:
    findings = Findings()
    frontmatter, body = split_frontmatter(lines)
    if frontmatter:
        read_frontmatter(frontmatter, findings)
    read_body(body, findings)
    return findings


def split_lines(text: str) -> list[Line]:
    # A pasted no-break space looks like indentation, and is meant as it.
    lines = plain_text(text).replace("\u00a0", " ").split("\n")
    return [Line(number, line.rstrip()) for number, line in enumerate(lines, 1)]


def split_frontmatter(lines: list[Line]) -> tuple[list[Line], list[Line]]:
    """The frontmatter, with its opening line but not its closing one, and the body."""
    start = next((index for index, line in enumerate(lines) if line.text), 0)
    if not _OPENING.fullmatch(lines[start].text):
        return [], lines
    for end in range(start + 1, len(lines)):
        if lines[end].text in _CLOSING:
            return lines[start:end], lines[end + 1 :]
    raise Unusable(lines[start].number, "the frontmatter is never closed by a line of ---")
