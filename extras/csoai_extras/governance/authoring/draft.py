"""Write a policy.yaml for a person to review. Text from elsewhere becomes a quoted name or a comment, and no more."""

import json
import re
from dataclasses import dataclass, field
from typing import Literal

from csoai_min import printable

from ..decision import Kind
from ..document import POLICY_SCHEMA, SECTIONS
from ..names import is_usable_name

MARK = "# REVIEW:"
Effect = Literal["allow", "ask", "deny"]

_STRICTNESS = (None, "allow", "ask", "deny")
_MAX_KEY = 1000  # YAML takes no longer key on one line.
_PLAIN = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)$)[a-z_][a-z0-9_.*-]*", re.IGNORECASE | re.ASCII)


@dataclass
class _Item:
    effect: Effect | None = None
    comments: list[str] = field(default_factory=list)


class Draft:
    def __init__(self, origin: str) -> None:
        self._top = [comment(f"Drafted from {origin}.")]
        self._items: dict[Kind, dict[str, _Item]] = {kind: {} for kind in SECTIONS}

    def note(self, *comments: str) -> None:
        """Add lines from `comment` or `mark` that are about the whole file."""
        self._top += comments

    def add(self, name: str, effect: Effect | None, *comments: str, kind: Kind = "tool", pattern: bool = False) -> None:
        """Add an entry, under lines from `comment` or `mark`. The strictest effect wins, and None grants nothing."""
        if not _can_be_key(name) or ("*" in name and not pattern):
            self.note(mark(f"No entry was drafted for the {kind} {name[:200]!a}, since none could name just it."))
            self.note(*comments)
            return
        item = self._items[kind].setdefault(name, _Item())
        item.effect = max(item.effect, effect, key=_STRICTNESS.index)
        item.comments += comments

    def text(self) -> str:
        lines = [*self._top, f"schema: {POLICY_SCHEMA}"]
        for kind, items in self._items.items():
            if any(item.effect for item in items.values()):
                lines.append(f"{SECTIONS[kind]}:")
            elif kind == "tool":
                lines.append("tools: {}")
            elif items:
                lines.append(f"# {SECTIONS[kind]}:")
            for name, item in items.items():
                key = name if _PLAIN.fullmatch(name) else json.dumps(name, ensure_ascii=False)
                lines += [f"  {line}" for line in item.comments]
                lines.append(f"  {key}: {item.effect}" if item.effect else f"  # {key}: allow")
        return "".join(f"{line}\n" for line in lines)


def comment(text: str) -> str:
    return f"# {printable(text.expandtabs(4))}".rstrip()


def mark(text: str) -> str:
    """A comment that keeps the draft from being signed."""
    return f"{MARK} {printable(text.expandtabs(4))}".rstrip()


def _can_be_key(name: str) -> bool:
    return is_usable_name(name) and len(json.dumps(name, ensure_ascii=False).encode()) <= _MAX_KEY
