"""Draft a policy from a SKILL.md.

What the grammar grants outright is allowed. Tools that only the prose names are guesses, so they ask a human. Every
line of prose, and every condition, is carried over under a mark.
"""

import re
from collections.abc import Iterator

from ..document import SKILL_FILE, Document, Line
from ..policy import Policy
from ..skill import find, split_frontmatter, split_lines
from ..skill.body import BULLET, HEADING
from ..skill.grammar import DENYING_HEADINGS, GRANTING_HEADINGS, NEUTRAL_HEADING, heading_words, read_name
from ..yaml_tree import Node
from .draft import Draft, Effect, comment, mark

_ALLOWING_KEYS = ("allowed-tools", "allowed_tools", "allowedTools", "permitted-tools", "tools")
_DENYING_KEYS = ("disallowed-tools", "disallowed_tools", "disallowedTools", "forbidden-tools")
_NAME_COLUMNS = ("tool", "tools", "tool name", "name", "capability", "action", "function")
_LISTED = re.compile(r"([^\s,()]+)(\([^()]*\))?")  # As in `Read, Bash(git status:*)`.
_LEADING_NAME = re.compile(r"(?:\[[xX]\] )?(`[^`]+`|\*\*[^*]+\*\*|[^\s:]+(?=:|$| [-–—(]))")
_TABLE_RULE = re.compile(r"[ |:]*-[ |:-]*")

_Guess = tuple[int, str, Effect]


def draft_from_skill(text: str) -> Draft:
    """Raises Unusable."""
    lines = split_lines(text)
    findings, body = find(lines), split_frontmatter(lines)[1]
    policy, draft = Policy(Document(SKILL_FILE, findings.entries())), Draft(SKILL_FILE)
    # The lines that nothing in the draft enforces yet. Each goes above the entry that it is about, or else at the top.
    unsettled = {line.number: line.text for line in lines if line.number in findings.prose and line.text}
    conditions = set(findings.all_conditions())

    def carried(number: int) -> list[str]:
        return [mark(f"line {number}: {unsettled.pop(number)}")] if number in unsettled else []

    for entry in policy.document.entries:
        if entry.effect == "withhold":
            draft.add(entry.name, None, mark(f"line {entry.line}: {lines[entry.line - 1].text}"))
        elif entry.effect == "deny":
            draft.add(entry.name, "deny", pattern=True)
        elif policy.could_allow(entry.name):
            marks = (mark(f"line {number}: write as a rule: {text}") for number, text in entry.conditions)
            draft.add(entry.name, "ask" if entry.conditions else "allow", *marks)
            conditions.difference_update(entry.conditions)

    is_only_list = not findings.listed and not findings.all_conditions()
    for number, name, effect in [*_in_frontmatter(findings.frontmatter, is_only_list), *_in_body(body)]:
        if effect == "deny":
            draft.add(name, effect, *carried(number), pattern=True)
        elif number in findings.prose and not policy.entries(name):
            draft.add(name, effect, *carried(number))

    if findings.title is not None:
        draft.note(comment(findings.title))
    rest = [*unsettled.items(), *((number, f"a condition: {text}") for number, text in conditions)]
    draft.note(*(mark(f"line {number}: {text}") for number, text in sorted(rest)))
    return draft


def _in_frontmatter(root: Node | None, is_only_list: bool) -> Iterator[_Guess]:
    """The tools under the keys that other products use."""
    for name, (_, value) in root.members.items() if root else ():
        if name not in (*_ALLOWING_KEYS, *_DENYING_KEYS):
            continue
        for item in value.one_or_many() if value.kind != "mapping" else [key for key, _ in value.members.values()]:
            named = item.members["name"][1] if "name" in item.members else item
            for word, note in _LISTED.findall(named.text if named.is_string else ""):
                if name in _DENYING_KEYS and read_name(word, quoted=True, pattern=True):
                    yield item.line, word, "deny"
                elif read_name(word, quoted=True):
                    is_plain = is_only_list and not note and named is item and value.kind != "mapping"
                    yield item.line, word, "allow" if is_plain else "ask"


def _in_body(lines: list[Line]) -> Iterator[_Guess]:
    """The tools in tables, and those that open a bullet under a heading for tools."""
    heading, header, column = "", "", None
    for number, text in lines:
        name = None
        if "|" not in text:
            column = None
        if found := HEADING.fullmatch(text):
            heading = heading_words(found[2] or "")
        elif "|" in text and _TABLE_RULE.fullmatch(text):
            titles = [heading_words(cell) for cell in _cells(header)]
            column = next((index for index, title in enumerate(titles) if title in _NAME_COLUMNS), None)
        elif column is not None:
            name = read_name([*_cells(text), *[""] * (column + 1)][column])
        elif heading in (*GRANTING_HEADINGS, NEUTRAL_HEADING) or heading.endswith(" tools"):
            bullet = BULLET.fullmatch(text)
            if bullet and bullet.start(1) == 0 and (leading := _LEADING_NAME.match(bullet[2])):
                name = read_name(leading[1])
        if name is not None:
            yield number, name, "deny" if heading in DENYING_HEADINGS else "ask"
        header = text


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in row.strip().removeprefix("|").split("|")]
