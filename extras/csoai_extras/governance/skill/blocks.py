"""Parse the body into plain blocks that keep their line and their source text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from csoai_extras import require_extra

from .ledger import Ambiguous

with require_extra("governance"):
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock

MAX_NESTING = 40  # A list and its item are a level each.
_MAX_INLINE = 300  # No name is longer, and some inline syntax takes quadratic time to parse.

_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_TABLE = re.compile(r".*\|.*\n[ |:]*-[ |:-]*$", re.MULTILINE)
_KINDS = {"fence": "code", "code_block": "code", "html_block": "html", "blockquote": "quote", "list_item": "item"}


@dataclass(slots=True)
class Block:
    kind: str  # heading, paragraph, table, bullet_list, ordered_list, item, quote, code, html, comment or hr
    line: int
    indent: int = 0  # Of its first line, in the source.
    level: int = 0  # Of a heading.
    text: str = ""  # Without markers and comments. Empty for a block that holds others.
    comments: str = ""
    children: list[Block] = field(default_factory=list)

    @property
    def is_list(self) -> bool:
        return self.kind.endswith("_list")

    def leaves(self) -> Iterator[Block]:
        if not self.children:
            yield self
        for child in self.children:
            yield from child.leaves()

    def __str__(self) -> str:
        return " ".join(word for leaf in self.leaves() for word in leaf.text.split())


def _unindented(state: StateBlock, line: int, _end: int, silent: bool) -> bool:
    """End a list at an unindented line. CommonMark would fold "Never use:" into the bullet above, and go on."""
    return silent and state.sCount[line] < state.blkIndent


# Link definitions would vanish from the tokens, and inline syntax matters only in a name.
_BLOCKS = MarkdownIt("commonmark", {"maxNesting": MAX_NESTING}).disable(["reference", "inline", "text_join"])
_BLOCKS.block.ruler.before("paragraph", "unindented", _unindented, {"alt": ["paragraph"]})
_INLINE = MarkdownIt("commonmark")
for _parser in (_BLOCKS, _INLINE):
    _parser.parse("*a*")  # Rules are compiled at first use, which is not safe between threads.


def parse_blocks(body: str, first_line: int) -> list[Block]:
    lines = body.split("\n")
    stack = [Block("body", first_line)]
    for token in _BLOCKS.parse(body):
        if token.nesting < 0:
            stack.pop()
            continue
        assert token.map is not None
        line = first_line + token.map[0]
        if token.level >= MAX_NESTING - 1:  # The parser drops what lies deeper.
            raise Ambiguous(line, "lists or quotes nest too deeply")
        if token.type == "inline":
            _fill(stack[-1], token.content)
            continue
        kind, source = token.type.removesuffix("_open"), lines[token.map[0]]
        block = Block(_KINDS.get(kind, kind), line, len(source) - len(source.lstrip()))
        stack[-1].children.append(block)
        if token.nesting > 0:
            block.level = int(token.tag[1]) if kind == "heading" else 0
            stack.append(block)
        else:
            _fill(block, token.content)
    return stack[0].children


def _fill(block: Block, text: str) -> None:
    if "<!--" in text and block.kind != "code":
        comments = _COMMENT.findall(re.sub("`[^`\n]*`", "", text))
        if comments and not comments[-1].endswith("-->"):
            raise Ambiguous(block.line, "a comment is not closed in the block where it opens")
        if comments:
            block.comments = "\n".join(comment[4:-3] for comment in comments)
            text = _COMMENT.sub("", text)
            if not text.strip():
                block.kind = "comment"
    if block.kind == "paragraph" and "|" in text and _TABLE.match(text[:2000]):
        block.kind = "table"
    block.text = text.strip()


def struck_depth(text: str) -> int:
    """How many more striking-out tags the text opens than it closes."""
    return sum(-1 if closes else 1 for closes in re.findall(r"(?i)<(/?)(?:del|s|strike)>", text))


def unwrap(text: str) -> str:
    """Text without the code marks, emphasis, link or escapes around it. With any other markup it is returned whole."""
    if len(text) > _MAX_INLINE or not re.search(r"[`*\[\\]", text):
        return text
    parts = []
    for token in _INLINE.parseInline(text)[0].children or ():
        if token.type in ("text", "code_inline"):
            parts.append(token.content)
        elif token.tag not in ("strong", "em", "a") or token.attrGet("title"):
            return text
    return "".join(parts)
