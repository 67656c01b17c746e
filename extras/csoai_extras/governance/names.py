"""Find the entries that match a name. In a pattern, `*` stands for any text, and all else matches exactly."""

from collections.abc import Iterable, Sequence

from .document import Entry

MAX_NAME = 4096


def is_usable_name(name: str) -> bool:
    """Whether an entry may have this name. One with a character that cannot be seen would deny nothing."""
    return 0 < len(name) <= MAX_NAME and name == name.strip() and name.isprintable()


def matches(parts: Sequence[str], name: str) -> bool:
    """Whether a name matches a pattern, which is given as the parts between its stars. It never backtracks."""
    if len(parts) == 1:
        return name == parts[0]
    first, *middle, last = parts
    start, end = len(first), len(name) - len(last)
    if start > end or not name.startswith(first) or not name.endswith(last):
        return False
    for part in middle:
        found = name.find(part, start, end)
        if found < 0:
            return False
        start = found + len(part)
    return True


class Index:
    """Entries by name. Patterns are filed by the text at their two ends, so a look-up tries few of them."""

    def __init__(self, entries: Iterable[tuple[Sequence[str], Entry]]) -> None:
        self._exact: dict[str, list[Entry]] = {}
        self._patterns: dict[tuple[str, str], list[tuple[Sequence[str], Entry]]] = {}
        for parts, entry in entries:
            if len(parts) == 1:
                self._exact.setdefault(parts[0], []).append(entry)
            else:
                self._patterns.setdefault((parts[0], parts[-1]), []).append((parts, entry))
        self._end_lengths = {(len(first), len(last)) for first, last in self._patterns}

    def find(self, name: str) -> list[Entry]:
        found = list(self._exact.get(name, ()))
        for first, last in self._end_lengths:
            if first + last <= len(name):
                for parts, entry in self._patterns.get((name[:first], name[len(name) - last :]), ()):
                    if matches(parts, name):
                        found.append(entry)
        return found


class Names:
    """The entries for tools, or those for prompts."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._index = Index((entry.name.split("*"), entry) for entry in entries)

    def find(self, name: str) -> list[Entry]:
        """Every entry that applies to the name. None at all means that it is not granted."""
        return self._index.find(name)
