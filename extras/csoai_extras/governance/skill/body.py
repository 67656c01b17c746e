"""Find which of the body's lists declare capabilities. All else is passed over, and read for restrictions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from . import words
from .afterword import read_afterword
from .blocks import Block, struck_depth, unwrap
from .ledger import Ambiguous, Ledger
from .lists import comment_restricts, read_list
from .prose import Context, head, read_block, read_prose, sentences

_FRONTMATTER = re.compile(r"^[ \t\"']*(permitted.tools|invocation.conditions?|capability)\"?[ \t]*[:=]", re.MULTILINE)
_HTML_TAG = re.compile(r"<(/?)(?!(?:br|hr|img|input|source|p)\b)[a-z][a-z0-9_-]*(?:\s[^<>]*)?(?<!/)>", re.IGNORECASE)
_BULLET = re.compile(r"\s*(?:[-*+]|\d+\.) ")
_NOT_DIRECT = "a list grants only where it opens the body, or directly follows a heading such as `## Capabilities`"
_WHY = {
    "table": "a table grants nothing",
    "code": "a code block grants nothing",
    "comment": "a comment grants nothing",
    "quote": "a quotation grants nothing",
    "html": "HTML grants nothing",
    "paragraph": "prose grants nothing",
}


@dataclass
class _Section:
    heading: Block | None = None
    parent: _Section | None = None
    is_title: bool = False
    barred: str | None = None  # Why no list can grant here or in a subsection.
    blocks: list[Block] = field(default_factory=list)  # Once its list is read, what is left.
    names: list[str] = field(default_factory=list)
    context: Context = field(default_factory=lambda: Context(general=True))


def read_body(blocks: list[Block], ledger: Ledger) -> None:
    sections = list(_sections(blocks))
    for section in sections:
        if section.barred is None and not (section.is_title and not _declares(section)):
            _read_opening_list(section, ledger)
    for section in sections:  # Only now is every name known.
        _read_rest(section, ledger)


def _declares(section: _Section) -> bool:
    return section.heading is not None and words.declares_capabilities(section.heading.text)


def _sections(blocks: list[Block]) -> Iterator[_Section]:
    section = root = _Section()
    open_tags, previous = 0, None
    for block in blocks:
        if block.kind in ("heading", "paragraph", "html") and (stray := _FRONTMATTER.search(block.text)):
            raise Ambiguous(block.line, f"`{stray[1]}` is outside the frontmatter, which must open the file with ---")
        if block.kind == "html":
            open_tags = max(0, open_tags + sum(-1 if closes else 1 for closes in _HTML_TAG.findall(block.text)))
        elif block.kind == "paragraph":
            open_tags = max(0, open_tags + struck_depth(block.text))
        if block.kind != "heading":
            section.blocks.append(block)
            previous = block if block.kind in ("paragraph", "html") else None
            continue
        yield section
        parent = section
        while parent.parent is not None and parent.heading is not None and parent.heading.level >= block.level:
            parent = parent.parent
        is_title = section is root and (block.level == 1 or bool(words.NAMES_AGENT.search(block.text)))
        section = _Section(block, parent, is_title, parent.barred)
        if open_tags:
            section.barred = "it is inside an HTML element"
        elif previous is not None and words.is_label(words.ONLY_THESE.sub("", previous.text)):
            section.barred = f"the text on line {previous.line} may set it aside"
        elif comment_restricts(block) or not (_declares(section) or (is_title and words.is_plain_title(block.text))):
            section.barred = section.barred or f'the heading "{block.text[:80]}" does not declare capabilities'
        elif _rests_on_title(block, parent):
            section.barred = section.barred or "under this title, a heading must say `Capabilities` or `Allowed`"
        previous = None
    yield section


def _rests_on_title(heading: Block, parent: _Section) -> bool:
    """Whether a heading such as "Tools" takes its sense from a title, which in another language may forbid them."""
    if not parent.is_title or parent.heading is None or _declares(parent):
        return False
    return not (words.SAYS_ALLOWED.search(heading.text) or words.NAMES_AGENT.search(parent.heading.text))


def _read_opening_list(section: _Section, ledger: Ledger) -> None:
    items: list[Block] = []
    rest: list[Block] = []
    for index, block in enumerate(section.blocks):
        # One list is parsed as several where a bullet is commented out, or a condition is indented by too little.
        previous = section.blocks[index - 1]
        resumes = items and (_BULLET.match(previous.comments) or max(block.indent, previous.indent) > items[0].indent)
        if block.kind == "comment" and not comment_restricts(block):
            rest.append(block)
        elif block.is_list and (not items or resumes):
            if block.kind == "ordered_list" and not items and section.heading is None:
                return  # Numbered lines that open a file may be steps.
            items += block.children
        else:
            rest += section.blocks[index:]
            break
    section.names, unread = read_list(items, ledger)
    section.blocks = sorted(unread + rest, key=lambda block: block.line)


def _read_rest(section: _Section, ledger: Ledger) -> None:
    if section.heading is not None and section.parent is not None:
        section.context = _read_heading(section, section.heading, section.parent.context, ledger)
    if section.names:
        end = next((index for index, block in enumerate(section.blocks) if block.kind == "hr"), None)
        read_afterword(section.blocks[:end], section.names, ledger)

    context = section.context
    for block, following in zip(section.blocks, [*section.blocks[1:], None], strict=False):
        introduces = following is not None and (following.is_list or following.kind in ("item", "table", "code"))
        leads_in = introduces and block.kind not in ("code", "table") and not block.is_list and bool(str(block))
        if block.is_list and context.subject and not context.conditions:
            context = context._replace(conditions="conditions")
        if block.kind == "item" or (section.names and block.kind != "paragraph"):
            context = context._replace(describes=False)
        read_block(block, context, ledger, leads_in=leads_in and words.may_lead_in(str(block)))
        context = section.context.under(sentences(str(block))[-1]) if leads_in else section.context
        if block.kind != "hr":
            for part in block.children if block.is_list else [block]:
                why = _WHY.get(block.kind) or section.barred or _NOT_DIRECT
                ledger.pass_over(part.line, str(part) or part.comments, why)


def _read_heading(section: _Section, heading: Block, outer: Context, ledger: Ledger) -> Context:
    if section.barred is None:
        return outer._replace(general=True)
    name = head(unwrap(heading.text))
    if name is not None and ledger.names(name) and not words.describes(heading.text):
        if not outer.describes:
            ledger.withhold(name, heading.line, "it is also listed where nothing is granted")
        outer = outer._replace(subject=name)
    read_prose(heading.text, heading.line, outer._replace(general=False, conditions=""), ledger, leads_in=True)
    return outer.under(heading.text)
