"""Find what restricts a capability in the text that grants nothing."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..grants import Condition
from . import words
from .blocks import Block, unwrap
from .ledger import Ledger

_SENTENCE_END = re.compile(r"(?<=[.!?;]) ")
_HEAD = re.compile(r"(?:\[.\] )?[*_~`\[]{0,5}([^\s*~`\]]+)(?:[*~`\]]|[:,]? ?$|[:,] | [-–—(|])")


class Context(NamedTuple):
    """What the headings above a block, and the sentence that leads into it, say about it."""

    forbids: str = ""  # The heading or sentence that forbids what is under it,
    limits: str = ""  # that limits it,
    conditions: str = ""  # or that calls it conditions.
    subject: str | None = None  # The capability that the section is about.
    describes: bool = True  # A capability may be listed here without being restricted.
    general: bool = False  # The text here speaks for the whole file.

    def under(self, label: str) -> Context:
        label = label[-200:].strip("*_: ")
        rest = words.ONLY_THESE.sub("", label)
        return Context(
            label if words.FORBIDS.search(rest) else self.forbids,
            label if words.LIMITS.search(rest) else self.limits,
            label if words.names_conditions(rest) else self.conditions,
            self.subject,
            words.describes(label),
        )


def head(text: str) -> str | None:
    """The name that an entry is about, as in "`wipe`: deletes all" or "wipe (old)". None if it reads as a sentence."""
    found = _HEAD.match(text[:300])
    return found[1].rstrip(":,") if found else None


def sentences(text: str) -> list[str]:
    """Split text into sentences, keeping one such as "Never use it." with the one that it refers to."""
    found: list[list[str]] = []
    for sentence in _SENTENCE_END.split(text):
        if found and words.continues(sentence):
            found[-1].append(sentence)
        elif sentence:
            found.append([sentence])
    return [" ".join(parts) for parts in found]


def read_block(block: Block, context: Context, ledger: Ledger, *, leads_in: bool = False) -> None:
    """Apply whatever a block that grants nothing holds against a capability."""
    if block.kind == "table":
        header, _, *rows = block.text.split("\n")
        context = context.under(header)._replace(describes=context.describes and not words.restricts(header))
        for line, row in enumerate(rows, block.line + 2):
            cells = [cell.strip() for cell in row.split("|") if cell.strip()]
            name = next(filter(ledger.names, filter(None, map(head, cells))), None)
            _read_entry(name, " | ".join(cells), line, context, ledger)
    elif block.kind == "item" and block.children:
        first, *rest = block.children
        text = str(first)
        _read_entry(head(text), text, block.line, context, ledger)
        if head(text) and ledger.names(text):  # What is indented under a capability is its condition, here too.
            context = context._replace(subject=text[:300], conditions="conditions")
        elif rest:
            context = context.under(text)
        for child in rest:
            read_block(child, context, ledger)
    elif block.children:
        for child in block.children:
            read_block(child, context, ledger)
            if child.kind in ("heading", "paragraph"):
                context = context.under(child.text)
    elif block.kind == "code":  # An example, unless it is how the author lists what is forbidden.
        if context.forbids:
            ledger.withhold(block.text, block.line, "the text here may forbid it")
    elif block.kind != "comment":
        text = str(block)
        if words.is_identifier(name := unwrap(text).rstrip(".")):
            _read_entry(name, text, block.line, context, ledger)
        else:
            read_prose(text, block.line, context, ledger, leads_in=leads_in)


def _read_entry(name: str | None, text: str, line: int, context: Context, ledger: Ledger) -> None:
    """A bullet or row. Outside the sections known only to describe, to list a capability is to restrict it."""
    bare = words.is_identifier(unwrap(text))
    if text.startswith("[ ]") or (name and not context.describes and (bare or not context.conditions)):
        several = all(words.is_identifier(unwrap(part.strip())) for part in text[:300].split(","))
        ledger.withhold(text if several or not name else name, line, "it is also listed where nothing is granted")
    # A bare name under "Restrictions" is a tool. Under "Conditions" it is a condition.
    if not bare or context.subject or not context.conditions or words.spells_conditions(context.conditions):
        read_prose(text, line, context, ledger)


def read_prose(text: str, line: int, context: Context, ledger: Ledger, *, leads_in: bool = False) -> None:
    """A sentence that forbids withholds the capabilities it names. One that limits becomes their condition."""
    parts = sentences(text)
    for number, sentence in enumerate(parts, 1):
        rest = words.ONLY_THESE.sub("", words.ALTERNATIVE.sub("", sentence))
        forbids = context.forbids or words.FORBIDS.search(rest)
        if not (forbids or context.limits or context.conditions or words.LIMITS.search(rest)):
            continue
        label = context.forbids or context.limits
        condition = Condition(f"{label}: {sentence}" if label else sentence, line)
        about = f"{context.subject or ''}, {rest}"
        named = ledger.names(about)
        if named and forbids and not (context.subject and context.conditions and not words.only_forbids(rest)):
            ledger.withhold(about, line, "the text here may forbid it")
        elif named:
            ledger.require(about, condition)
        if (leads_in and number == len(parts)) or words.closes_list(rest):
            continue
        points = not label and words.POINTS.search(rest)
        implied = (context.conditions and not words.forbids_one(rest)) or (context.general and words.BINDS.match(rest))
        flat = words.only_forbids(condition.text)
        implied = implied or (context.general and flat and rest.endswith("."))  # "This file is obsolete."
        if points or words.COVERS_ALL.search(rest) or (implied and not named):
            if flat:
                ledger.withhold(None, line, "the text here may forbid every capability")
            else:
                ledger.require(None, condition)
