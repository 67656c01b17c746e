"""Parse frontmatter into plain nodes that keep their line and their spelling. No YAML object is ever constructed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from csoai_extras import require_extra

from .ledger import Ambiguous

with require_extra("governance"):
    import yaml

MAX_DEPTH = 20
MAX_EXPANDED = 5_000_000  # Characters, with every alias written out.

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"


@dataclass(slots=True)
class Node:
    line: int
    kind: str  # "map", "seq", or a scalar's type: "str", "null", "int", "bool"...
    origin: int  # The same for an anchor and its aliases.
    text: str = ""  # A scalar as it was written, so `no` stays "no".
    items: list[Node] = field(default_factory=list)
    members: list[tuple[Node, Node]] = field(default_factory=list)  # Its own first, then those that `<<` brings.

    def values(self, key: str) -> list[Node]:
        return [value for name, value in self.members if name.text == key]

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.items or (value for _, value in self.members):
            yield from child.walk()

    def __str__(self) -> str:
        parts = [str(item) for item in self.items] or [f"{key}: {value}" for key, value in self.members]
        return ", ".join(parts) or " ".join(self.text.split())


def parse_yaml(text: str, first_line: int) -> Node | None:
    """The document in `text`, or None if it is empty."""
    try:
        _check_events(text, first_line)
        root = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        why = ", ".join(filter(None, (error.context, error.problem)))
        raise Ambiguous(first_line + (mark.line if mark else 0), f"the frontmatter is not valid YAML: {why}") from None
    except (yaml.YAMLError, ValueError):
        raise Ambiguous(first_line, "the frontmatter holds a character that YAML does not allow") from None
    return None if root is None else _Expander(first_line).expand(root, 0)


def _check_events(text: str, first_line: int) -> None:
    """Refuse depth before the composer recurses into it in C, and tags while `! wipe` still differs from `wipe`."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        line = first_line + (event.start_mark.line if event.start_mark else 0)
        if depth > MAX_DEPTH:
            raise _too_deep(line)
        if getattr(event, "tag", None) not in (None, _TAG + "str"):
            raise Ambiguous(line, "a YAML tag (a value that starts with !) is not read")


def _too_deep(line: int) -> Ambiguous:
    return Ambiguous(line, f"the frontmatter nests deeper than the limit of {MAX_DEPTH} levels")


class _Expander:
    def __init__(self, first_line: int) -> None:
        self._first_line = first_line
        self._budget = MAX_EXPANDED

    def expand(self, source: yaml.Node, depth: int) -> Node:
        line = self._first_line + source.start_mark.line
        if depth > MAX_DEPTH:  # An alias can nest further than the text does, or hold itself.
            raise _too_deep(line)
        self._budget -= 10 + len(source.value)
        if self._budget < 0:
            raise Ambiguous(line, "the frontmatter, with its aliases written out, is too large")
        if isinstance(source, yaml.ScalarNode):
            return Node(line, source.tag.removeprefix(_TAG), id(source), source.value)
        if isinstance(source, yaml.SequenceNode):
            return Node(line, "seq", id(source), items=[self.expand(item, depth + 1) for item in source.value])

        own: dict[str, tuple[Node, Node]] = {}
        for pair in source.value:
            key, value = (self.expand(node, depth + 1) for node in pair)
            if key.kind in ("map", "seq"):
                raise Ambiguous(key.line, "a key must be text")
            if key.text in own:
                raise Ambiguous(key.line, f"the key `{key}` is repeated")
            own[key.text] = key, value
        merged = []
        if "<<" in own:
            key, value = own.pop("<<")
            for parent in value.items or [value]:
                if parent.kind != "map":
                    raise Ambiguous(key.line, "`<<` must merge a mapping")
                merged += parent.members
        return Node(line, "map", id(source), members=[*own.values(), *merged])
