"""Read a list that declares capabilities: a name on each bullet, and its conditions indented below."""

import math
import re

from ..grants import Condition
from . import words
from .blocks import Block, unwrap
from .ledger import Ledger
from .prose import Context, head, read_block, sentences

_TAG = re.compile(r"<[^<>]*>")
_REMARK = re.compile(r"\S+(?::| [-–—]) \S")
_LINK_DEFINITION = re.compile(r"\[[^^\]]+\]: +(?:https?://\S+|#.*)")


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
        if name is None and (words.opens_with_rule(text) or (text.endswith(":") and not rest)):
            end = item.line
            break
        if name is not None:
            names.append(name)
            _declare(name, first, rest, ledger)
        elif ledger.form is not None and _REMARK.match(text):  # The frontmatter grants, so this only documents.
            read_block(item, Context(), ledger)
            ledger.pass_over(item.line, text, f"only `{ledger.form}` grants in this file")
        elif str(item):
            _refuse(item, text, ledger)
        if index + 1 < len(entries) and _ends_in_label(item):
            end = entries[index + 1][0].line
            break
    return names, [item for item in items if item.line >= end]


def _ends_in_label(item: Block) -> bool:
    """Whether a bullet's last line, though indented, may head the bullets that follow."""
    if not item.children or (len(item.children) == 1 and "\n" not in item.children[0].text):
        return False
    *_, last = item.leaves()
    line = last.text.rpartition("\n")[2]
    return line.endswith(":") or (last is item.children[-1] and (last.kind == "heading" or words.is_label(line)))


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


def read_afterword(blocks: list[Block], names: list[str], ledger: Ledger) -> None:
    """Text that follows a list in its section may qualify it, so it must be of a kind that plainly does not."""
    introduced = None
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if block is introduced or block.kind in ("code", "comment") or _is_names(block):
            continue
        text = " ".join(_TAG.sub(" ", str(block)).split()) if block.kind == "html" else str(block)
        parts = [] if _LINK_DEFINITION.fullmatch(text) else sentences(text)
        if parts and following is not None and _introduces(parts[-1], following):
            introduced = following
            parts.pop()
        for sentence in parts:
            if words.closes_list(sentence) or words.forbids_one(sentence) or words.only_refers(sentence):
                continue
            if not ledger.names(sentence):
                why = "the text after its list may restrict it: indent it as a condition, or give it its own heading"
                ledger.withhold(", ".join(names), block.line, why)
                return
            ledger.require(words.ALTERNATIVE.sub("", sentence), Condition(sentence, block.line))


def _is_names(block: Block) -> bool:
    """Whether a block only lists tools, each with or without a remark."""
    if block.kind == "table":
        return bool(words.LISTS_TOOLS.search(block.text.partition("\n")[0]))
    if block.kind == "quote":
        return all(map(_is_names, block.children))
    if block.kind == "html":
        return re.fullmatch(r"(?:\s*- \w+$)+\s*", _TAG.sub("", block.text), re.MULTILINE) is not None
    items = block.children if block.is_list else [block] if block.kind == "item" else []
    return bool(items) and all(
        words.is_identifier(head(str(next(item.leaves()))) or "") and not words.opens_with_rule(str(item))
        for item in items
    )


def _introduces(sentence: str, following: Block) -> bool:
    """Whether a sentence is about the block after it, as "Never use:" is and "Conditions:" is not."""
    if words.names_conditions(sentence) or words.COVERS_ALL.search(sentence) or words.OPENS_CLAUSE.search(sentence):
        return False
    if not words.may_lead_in(sentence) and (words.restricts(sentence) or not _is_names(following)):
        return False
    if following.kind == "code":
        return sentence.endswith(":") and not words.LIMITS.search(sentence)
    if not (following.is_list or following.kind in ("item", "table")):
        return False
    if words.LIMITS.search(sentence):  # "These need approval." looks back, and "Needs approval:" ahead.
        return _is_names(following) and not sentence.endswith(".")
    return _is_names(following) or words.sets_aside(sentence)
