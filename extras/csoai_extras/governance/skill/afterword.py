"""Judge the text that follows a list of capabilities under the same heading."""

import re

from ..grants import Condition
from . import words
from .blocks import Block
from .ledger import Ledger
from .prose import head, sentences

_TAG = re.compile(r"<[^<>]*>")
_LINK_DEFINITION = re.compile(r"\[[^^\]]+\]: +(?:https?://\S+|#.*)")


def read_afterword(blocks: list[Block], names: list[str], ledger: Ledger) -> None:
    """Such text may qualify the list, which stands only if the text is of a kind that plainly does not."""
    introduced = None
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if block is introduced or block.kind in ("code", "comment"):
            continue
        # Numbered lines may be conditions that lost their indent.
        if block.kind != "ordered_list" and _is_names(block):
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
    if block.kind == "item" and len(block.children) == 2 and words.only_forbids(block.children[0].text):
        return _is_names(block.children[1])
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
    is_rule = any(words.LIMITS.match(str(item)) for item in following.children)
    return _is_names(following) or (words.sets_aside(sentence) and not is_rule)
