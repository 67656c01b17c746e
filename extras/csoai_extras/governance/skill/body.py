"""Read the body, a line at a time: a title, headings, lists of names, and conditions indented below a name."""

import re
from typing import Literal

from ..document import Line, Unusable
from .findings import Findings
from .grammar import DENYING_HEADINGS, GRANTING_HEADINGS, NEUTRAL_HEADING, heading_words

MAX_WRAPPED = 100
MAX_NESTING = 10
HEADING = re.compile(r" {0,3}(#{1,6})(?: (.*)|$)")
BULLET = re.compile(r" *([-*+]|[0-9]{1,9}[.)]) +(\S.*)")
_FENCE = re.compile(r" *(`{3,}|~{3,})")

_Section = Literal["title", "granting", "denying", "other"]


def read_body(lines: list[Line], findings: Findings) -> None:
    reader, fence, in_comment = _Reader(findings), "", False
    for number, text in lines:
        text = text.expandtabs(4)
        if not text:
            reader.blank()
        elif fence:
            fence = "" if text.lstrip().startswith(fence) and not text.lstrip().strip(fence[0]) else fence
            reader.prose(number, text)
        elif in_comment or "<!--" in text:
            in_comment = "-->" not in text.rpartition("<!--")[2]
            reader.prose(number, text)
        elif opening := _FENCE.match(text):
            fence = opening[1]
            reader.prose(number, text)
        else:
            reader.read(number, text)


class _Reader:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._sections: list[tuple[int, _Section]] = []  # The headings that this line is under, with their levels.
        self._at_start = True
        self._may_grant = True  # Nothing but a list of names has come since the start or a granting heading.
        self._list: tuple[int, str] | None = None  # The indentation and marker of that list.
        self._conditions: list[Line] | None = None  # Those of the last name, which indented bullets add to.
        self._indents: list[int] = []  # Those of the last condition, and of each that it stands under.
        self._may_wrap = False  # The line before was a condition.

    def blank(self) -> None:
        self._may_wrap = False

    def prose(self, number: int, text: str) -> None:
        """Prose ends a granting list, unless it is indented below a name. It may be a heading such as "Never:"."""
        self._findings.prose.add(number)
        self._may_grant = self._may_grant and self._is_below_name(text)
        self._at_start = self._may_wrap = False

    def read(self, number: int, text: str) -> None:
        heading, bullet = HEADING.fullmatch(text), BULLET.fullmatch(text)
        if heading:
            if self._is_below_name(text):  # It may be about that name.
                self._findings.prose.add(number)
            self._heading(number, len(heading[1]), heading[2] or "")
        elif self._conditions is not None and self._is_below_name(text) and (bullet or self._may_wrap):
            if bullet:
                self._nest(number, bullet.start(1))
                self._conditions.append(Line(number, " ".join(bullet[2].split())))
            else:
                start, so_far = self._conditions.pop()
                if number - start >= MAX_WRAPPED:
                    raise Unusable(start, f"this condition runs over more than the limit of {MAX_WRAPPED} lines")
                self._conditions.append(Line(start, " ".join([so_far, *text.split()])))
            self._may_wrap = True
        elif bullet:
            self._item(number, bullet)
        else:
            self.prose(number, text)
        self._at_start = False

    def _nest(self, number: int, indent: int) -> None:
        self._indents = [*(outer for outer in self._indents if outer < indent), indent]
        if len(self._indents) > MAX_NESTING:
            raise Unusable(number, f"the conditions nest deeper than the limit of {MAX_NESTING} levels")

    def _is_below_name(self, text: str) -> bool:
        return self._list is not None and len(text) - len(text.lstrip(" ")) > self._list[0]

    def _heading(self, number: int, level: int, text: str) -> None:
        words = heading_words(text)
        self._sections = [(above, section) for above, section in self._sections if above < level]
        section: _Section = "other"
        if words in DENYING_HEADINGS:
            section = "denying"
        elif words in (*GRANTING_HEADINGS, NEUTRAL_HEADING):
            if all(above in ("title", "granting") for _, above in self._sections):
                section = "granting"
        elif self._at_start and level == 1:
            section, self._findings.title = "title", text
        if section == "other" or words == NEUTRAL_HEADING:
            self._findings.prose.add(number)
        self._sections.append((level, section))
        self._may_grant, self._list, self._conditions, self._may_wrap = section == "granting", None, None, False

    def _item(self, number: int, bullet: re.Match[str]) -> None:
        indent, marker, text = bullet.start(1), bullet[1][-1], bullet[2]
        self._conditions, self._indents, self._may_wrap = None, [], False
        if any(section == "denying" for _, section in self._sections):
            self._findings.add(text, number, None)
            return
        # Four spaces make code, a new marker makes a new list, and numbers with no heading make a list of steps.
        fits = self._list == (indent, marker) if self._list else indent < 4 and (marker in "-*+" or not self._at_start)
        name = self._findings.add(text, number, "body") if self._may_grant and fits else None
        if name is None:
            self._findings.prose.add(number)
            self._may_grant, self._list = False, None
        else:
            self._list, self._conditions = (indent, marker), self._findings.conditions(name)
