"""Parse YAML into plain nodes that keep their line and their text. No YAML object is ever constructed."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from operator import itemgetter
from typing import Literal

from csoai_extras import require_extra

from .document import Unusable, excerpt

with require_extra("governance"):
    import yaml

MAX_DEPTH = 20
MAX_EXPANDED = 5_000_000  # Characters, with every alias written out.

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_RESOLVE: Callable[..., str] = yaml.resolver.Resolver().resolve
_STR = yaml.resolver.Resolver.DEFAULT_SCALAR_TAG
_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(slots=True)
class Node:
    kind: Literal["mapping", "list", "text"]
    line: int
    last_line: int
    text: str = ""
    """As it was written, so `no` stays "no" and `1.10` stays "1.10"."""
    style: str = ""
    """The quote or block mark that opened the text, if any."""
    items: list[Node] = field(default_factory=list)
    members: dict[str, tuple[Node, Node]] = field(default_factory=dict)
    """Each key's text, with the key's node and the value's."""
    size: int = 0
    depth: int = 0

    @property
    def is_null(self) -> bool:
        return self.kind == "text" and not self.style and self.text in _NULLS

    @property
    def is_string(self) -> bool:
        """Whether other YAML readers would see text here too, and not a number, a date, `no` or `null`."""
        return self.kind == "text" and (bool(self.style) or _RESOLVE(yaml.ScalarNode, self.text, (True, False)) == _STR)

    def __str__(self) -> str:
        parts = [str(item) for item in self.items] or [f"{key}: {value}" for key, value in self.members.values()]
        return ", ".join(parts) or " ".join(self.text.split())

    def one_or_many(self) -> list[Node]:
        """The items of a list. Any other value stands for a list of itself."""
        return self.items if self.kind == "list" else [self]

    def as_text(self, what: str) -> str:
        if self.is_null or (self.kind == "text" and not self.text.strip()):
            raise Unusable(self.line, f"{what} is empty")
        if self.kind != "text":
            hint = ". If it holds a colon or starts with a bracket, put it in quotes"
            raise Unusable(self.line, f"{what} must be text, and this is a {self.kind}{hint}")
        return self.text

    def as_choice(self, what: str, *choices: str) -> str:
        if self.kind != "text" or self.text not in choices:
            raise Unusable(self.line, f"{what} must be {' or '.join(choices)}")
        return self.text

    def as_fields(self, what: str, *known: str) -> dict[str, Node]:
        """The values of a mapping that may have only these keys."""
        if self.kind != "mapping":
            raise Unusable(self.line, f"{what} must be a mapping, with keys from: {', '.join(known)}")
        for name, (key, _) in self.members.items():
            if name not in known:
                close = get_close_matches(name[:50], known, 1)
                hint = f"Did you mean `{close[0]}`?" if close else f"Its keys are: {', '.join(known)}"
                raise Unusable(key.line, f"{what} has the unknown key `{excerpt(name)}`. {hint}")
        return {name: value for name, (_, value) in self.members.items()}


def parse_yaml(text: str, first_line: int = 1) -> Node | None:
    """The one document in `text`, or None if there is none. Raises Unusable."""
    try:
        return _Builder(yaml.parse(text, _Loader), first_line).document()
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if "flow" in (error.context or "") else error.problem_mark
        why = ", ".join(filter(None, (error.context, error.problem)))
        if "alias" in why or "tag" in why:
            why += ". Put text that starts with * or ! in quotes"
        elif "\u00a0" in text or "\t" in text:
            why += ". Look for a tab or a no-break space, which YAML does not take for a space"
        raise Unusable(first_line + (mark.line if mark else 0), f"this is not valid YAML: {why}") from None
    except (yaml.YAMLError, ValueError):
        raise Unusable(first_line, "the file holds a character that YAML does not allow") from None


def comment_lines(text: str, first_line: int) -> list[int]:
    """The lines of valid YAML that hold a comment, which is a `#` that is not inside a value."""
    values = [((-1, 0), (-1, 0))]  # Where each starts and ends, as a line and a column.
    for token in yaml.scan(text, _Loader):
        if isinstance(token, yaml.ScalarToken):
            start, end = token.start_mark, token.end_mark
            assert start is not None and end is not None
            is_block = token.style in ("|", ">")  # A comment may follow the mark that opens a block.
            values.append(((start.line + 1, 0) if is_block else (start.line, start.column), (end.line, end.column)))
    found = []
    for number, line in enumerate(text.split("\n")):
        places = ((number, mark.start()) for mark in re.finditer("#", line))
        if any(place >= values[bisect_right(values, place, key=itemgetter(0)) - 1][1] for place in places):
            found.append(first_line + number)
    return found


class _Builder:
    """Builds from the parser's events, since a loader would hide a repeated key and drop the `!` of `! rule`."""

    def __init__(self, events: Iterator[yaml.Event], first_line: int) -> None:
        self._events = events
        self._first_line = first_line
        self._anchors: dict[str | None, Node] = {}

    def document(self) -> Node | None:
        root = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                if root is not None:
                    raise Unusable(self._lines(event)[0], "a second YAML document starts here")
                root = self._node(event, 0)
        return root

    def _lines(self, event: yaml.Event) -> tuple[int, int]:
        assert event.start_mark is not None and event.end_mark is not None
        start, end = event.start_mark, event.end_mark
        last = max(start.line, end.line if end.column else end.line - 1)  # A block ends at the next line's start.
        return self._first_line + start.line, self._first_line + last

    def _node(self, event: yaml.NodeEvent, depth: int) -> Node:
        line, last_line = self._lines(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Unusable(line, "this alias names no anchor. Put text that starts with * in quotes")
            return self._anchors[event.anchor]
        if getattr(event, "tag", None) is not None:
            raise Unusable(line, "YAML reads text that starts with ! as a tag, so put it in quotes")
        if isinstance(event, yaml.ScalarEvent):
            node = Node("text", line, last_line, event.value, event.style or "", size=10 + len(event.value))
        else:
            node = self._collection(isinstance(event, yaml.MappingStartEvent), line, depth)
        if event.anchor is not None:
            if event.anchor in self._anchors:
                raise Unusable(line, f"the anchor `{excerpt(event.anchor)}` is repeated")
            self._anchors[event.anchor] = node
        return node

    def _collection(self, is_mapping: bool, line: int, depth: int) -> Node:
        node, children = Node("mapping" if is_mapping else "list", line, line, size=10), []
        while depth + node.depth <= MAX_DEPTH and isinstance(event := next(self._events), yaml.NodeEvent):
            children.append(child := self._node(event, depth + 1))
            node.last_line = max(node.last_line, child.last_line)
            node.depth = max(node.depth, child.depth + 1)
            node.size += child.size
            if node.size > MAX_EXPANDED:
                raise Unusable(line, "the file, with its aliases written out, is too large")
        if depth + node.depth > MAX_DEPTH:
            raise Unusable(line, f"the YAML nests deeper than the limit of {MAX_DEPTH} levels")
        if is_mapping:
            for key, value in zip(children[::2], children[1::2], strict=True):
                _add_member(node, key, value)
        else:
            node.items = children
        return node


def _add_member(mapping: Node, key: Node, value: Node) -> None:
    if key.kind != "text":
        raise Unusable(key.line, "a key must be text")
    if key.text == "<<" and not key.style:
        for parent in value.one_or_many():
            if parent.kind != "mapping":
                raise Unusable(key.line, "`<<` must merge a mapping")
            for member in parent.members.values():  # YAML would let one key replace another, and so drop a rule.
                _add_member(mapping, *member)
    elif key.text in mapping.members:
        line = max(key.line, mapping.members[key.text][0].line)
        raise Unusable(line, f"the key `{excerpt(key.text)}` is repeated")
    else:
        mapping.members[key.text] = key, value
