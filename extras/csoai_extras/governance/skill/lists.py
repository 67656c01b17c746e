"""Read a list that declares capabilities: a name on each bullet, and its conditions indented below."""

import math
import re
from dataclasses import replace

from ..grants import Condition
from . import words
from .blocks import Block, struck_depth, unwrap
from .ledger import Ledger
from .prose import Context, head, read_block

_COLON = re.compile(r"[:：][*_]{0,3}$")
_REMARK = re.compile(r"\S+(?::| [-–—]) \S")


def read_list(items: list[Block], ledger: Ledger) -> tuple[list[str], list[Block]]:
    """Declare each bullet. Returns the names, and the bullets from the first that reads as a rule about the others."""
    entries: list[tuple[Block, list[Block]]] = []
    for item in items:
        # CommonMark makes a sibling of a bullet that is indented by too little. Its author meant a condition.
        if entries and item.indent > entries[-1][0].indent:
            entries[-1][1].extend(item.leaves())
        else:
            entries.append((item, list(item.leaves())))

    names: list[str] = []
    end = math.inf
    for index, (item, (first, *rest)) in enumerate(entries):
        text = first.text.partition("\n")[0].strip()
        is_plain = first.kind == "paragraph" and item.children[0] is first
        name = _name(text.removesuffix(":") if rest else text) if is_plain else None
        if name is None and (words.opens_with_rule(text) or _left_open(text) or (_COLON.search(text) and not rest)):
            end = item.line
            break
        if name is not None:
            names.append(name)
            _declare(name, first, rest, ledger)
        elif ledger.form is not None and _REMARK.match(text):  # The frontmatter grants, so this only documents.
            read_block(replace(item, children=[first, *rest]), Context(), ledger)
            ledger.pass_over(item.line, text, f"only `{ledger.form}` grants in this file")
        elif str(item):
            _refuse(item, text, ledger)
        if index + 1 < len(entries) and _ends_in_label(item):
            end = entries[index + 1][0].line
            break
    return names, [item for item in items if item.line >= end]


def _left_open(text: str) -> bool:
    """Whether a bullet starts to strike text out, and so may cover the bullets that follow."""
    return text.count("~~") % 2 == 1 or struck_depth(text) > 0


def _ends_in_label(item: Block) -> bool:
    """Whether a bullet's last line, though indented, may head the bullets that follow."""
    if not item.children or (len(item.children) == 1 and "\n" not in item.children[0].text):
        return False
    *_, last = item.leaves()
    line = last.text.rpartition("\n")[2]
    return bool(_COLON.search(line)) or (last is item.children[-1] and (last.kind == "heading" or words.is_label(line)))


def _name(text: str) -> str | None:
    text = re.sub(r"^\[[xX]\] +", "", text)
    if words.is_name(text):
        return text
    name = unwrap(text)
    return name if words.is_name(name) else None


def _declare(name: str, first: Block, rest: list[Block], ledger: Ledger) -> None:
    conditions = [Condition(" ".join(leaf.text.split()), leaf.line) for leaf in rest if leaf.kind != "comment"]
    if wrapped := first.text.partition("\n")[2]:
        conditions.insert(0, Condition(" ".join(wrapped.split()), first.line + 1))
    ledger.declare(name, first.line, conditions)
    if " " in name:  # "refund sparingly" may be about `refund`.
        ledger.withhold(name.partition(" ")[0], first.line, "it is also listed with more than its name")
    if words.FORBIDS.search(wrapped):
        ledger.withhold(name, first.line + 1, "the text here may forbid it")
    for text, line in conditions:
        if not text or words.only_forbids(text):
            ledger.withhold(name, line, "this is not a condition that could be met")
        elif words.sets_aside(name) and words.is_identifier(unwrap(text)):
            ledger.withhold(text, line, f"it is also listed under `{name}`")
    for leaf in (first, *rest):
        if comment_restricts(leaf):
            ledger.withhold(name, leaf.line, "a comment may restrict it: write a condition as an indented bullet")


def _refuse(item: Block, text: str, ledger: Ledger) -> None:
    if text.startswith("[ ]"):
        why = "its box is not ticked"
    elif "~~" in text:
        why = "it is struck out"
    else:
        why = "a bullet grants only when it is a name and no more: write conditions as indented bullets"
    ledger.pass_over(item.line, text or str(item), why)
    ledger.withhold(str(item) if text.endswith(":") or "," in text else head(text) or text, item.line, why)


def comment_restricts(block: Block) -> bool:
    """Whether a comment holds a rule. A bullet that is commented out is only gone."""
    return bool(block.comments) and words.restricts(re.sub(r"(?m)^[ \t]*[-*+] .*", "", block.comments))
