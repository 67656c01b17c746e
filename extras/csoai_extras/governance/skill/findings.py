"""Gather what the frontmatter and the body of a SKILL.md say, and turn it into entries."""

from ..document import Entry, Line, Unusable
from ..names import Index
from ..yaml_tree import Node
from .grammar import FORMS, Form, is_denial, read_name, read_noted_name

MAX_CONDITIONS = 100


class Findings:
    """A grant is for an exact name. What narrows one ignores case, so that `Refund` under Forbidden stops `refund`."""

    def __init__(self) -> None:
        self.frontmatter: Node | None = None
        self.title: str | None = None
        self.prose: set[int] = set()
        self.listed: dict[Form, dict[str, int]] = {}
        """For each form that the file uses, its names and the line of each."""
        self.shared_conditions: list[Line] = []
        self._conditions: dict[str, list[Line]] = {}
        self._refused: list[Entry] = []

    def add(self, text: str, line: int, form: Form | None, quoted: bool = False) -> str | None:
        """Take one item of a list, which is a deny list if it has no form. Returns its name, or None if it is prose."""
        denies = form is None
        if name := read_name(text, quoted, pattern=denies):
            if form is None:
                self._refused.append(Entry("tool", name, line, "deny"))
            else:
                self.listed.setdefault(form, {}).setdefault(name, line)
        elif name := read_noted_name(text, pattern=denies):
            self._refused.append(Entry("tool", name, line, "deny" if denies else "withhold"))
        else:
            self.prose.add(line)
        return name

    def conditions(self, name: str) -> list[Line]:
        """A name's conditions, to add to. They add up from every form, also from one that does not grant."""
        return self._conditions.setdefault(name.casefold(), [])

    def all_conditions(self) -> list[Line]:
        return [*self.shared_conditions, *(line for lines in self._conditions.values() for line in lines)]

    def entries(self) -> tuple[Entry, ...]:
        granted = next((self.listed[form] for form in FORMS if form in self.listed), {})
        refused = Index((entry.name.casefold().split("*"), entry) for entry in self._refused)
        entries = dict.fromkeys(self._refused)
        for name, line in granted.items():
            conditions = (*self.conditions(name), *self.shared_conditions)
            if len(conditions) > MAX_CONDITIONS:
                raise Unusable(line, f"this name has more than the limit of {MAX_CONDITIONS} conditions")
            entries[Entry("tool", name, line, conditions=conditions)] = None
            if denial := next((condition for condition in conditions if is_denial(condition.text)), None):
                entries[Entry("tool", name, denial.number, "deny")] = None
            if against := refused.find(name.casefold()):
                entries[min(against, key=lambda entry: entry.effect != "deny")._replace(name=name)] = None
        return tuple(sorted(entries, key=lambda entry: entry.line))
