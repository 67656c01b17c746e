"""Hold a policy against the tools that exist. A misspelt name in a `deny`, or under `!has()`, would stop nothing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from ..document import Entry, Line, Rule
from ..policy import Policy
from .describe import is_granted
from .tools import Tool

_TEXT = r"""(?:"[^"\\]*"|'[^'\\]*')"""
_STEP = re.compile(rf"\s*\.\s*(\w+)\b(?!\s*\()|\s*\[\s*({_TEXT})\s*\]")
# The last alternative passes over strings and comments, so that "args.txt" names no argument.
_USE = re.compile(
    rf"(?P<tested>\bhas\s*\(\s*)?(?<![\w.])args\b(?P<steps>(?:{_STEP.pattern})*)"
    rf"|(?P<name>{_TEXT})\s*in\s+(?P<holder>run\.tools|args)\b(?![.\[])"
    r"""|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|//.*"""
)


class Use(NamedTuple):
    line: int
    path: tuple[str, ...]
    only_if_present: bool = False


class Lint(NamedTuple):
    faults: list[Line]
    notes: list[Line]
    not_granted: list[str]

    def lines(self) -> Iterator[str]:
        for heading, found in (("Faults", self.faults), ("Notes", self.notes)):
            if found:
                yield heading
                yield from (f"  line {line}: {why}" for line, why in found)
        if self.not_granted:
            yield f"Tools that are not granted: {', '.join(self.not_granted)}"
        if not self.faults:
            yield "Every tool and argument that the policy names exists."


def lint(policy: Policy, tools: Sequence[Tool]) -> Lint:
    names = [tool.name for tool in tools]
    matched: dict[Entry, list[Tool]] = {entry: [] for entry in policy.document.entries if entry.kind == "tool"}
    for tool in tools:
        for entry in policy.entries(tool.name):
            matched[entry].append(tool)

    found = Lint([], [], sorted({name for name in names if not is_granted(policy, name)}))
    for entry, its_tools in matched.items():
        if not its_tools:
            found.faults.append(Line(entry.line, f"no tool matches `{entry.name}`{_hint(entry.name, names)}"))
        _check_arguments(entry, [tool for tool in its_tools if is_granted(policy, tool.name)], found)
        for rule in entry.rules:
            for use in _USE.finditer(rule.text):
                if use["holder"] == "run.tools" and (name := use["name"][1:-1]) not in names:
                    found.faults.append(Line(rule.line, f"there is no tool `{name}`{_hint(name, names)}"))
    return Lint(sorted(set(found.faults)), sorted(set(found.notes)), found.not_granted)


def _check_arguments(entry: Entry, tools: list[Tool], found: Lint) -> None:
    uses = [use for rule in entry.rules for use in _uses(rule)]
    tested = {use.path for use in uses if use.only_if_present}
    for line, path, only_if_present in [*uses, *(Use(entry.line, (name,), True) for name in entry.record)]:
        is_tested = only_if_present or any(path[:length] in tested for length in range(1, len(path) + 1))
        lacking = [why for tool in tools if (why := _lack(tool, path))]
        # Under a pattern, a rule may be for only some of the tools, if it first asks whether the argument is there.
        if not is_tested or len(lacking) == len(tools):
            found.faults.extend(Line(line, why) for why in lacking)
        if not is_tested:
            for tool in tools:
                if path[0] in (tool.arguments() or ()) and tool.may_omit(path[0]):
                    why = f"`{path[0]}` is optional for {tool.name}, and a call without it may be denied: see has()"
                    found.notes.append(Line(line, why))


def _uses(rule: Rule) -> Iterator[Use]:
    for use in _USE.finditer(rule.text):
        if use["holder"] == "args":
            yield Use(rule.line, (use["name"][1:-1],), True)
        elif use["steps"]:
            path = tuple(name or quoted[1:-1] for name, quoted in _STEP.findall(use["steps"]))
            yield Use(rule.line, path, bool(use["tested"]))


def _lack(tool: Tool, path: tuple[str, ...]) -> str | None:
    for depth, name in enumerate(path):
        known = tool.arguments(path[:depth])
        if known is None:
            break
        if name not in known:
            return f"{tool.name} has no argument `{'.'.join(path[: depth + 1])}`{_hint(name, known)}"
    return None


def _hint(name: str, known: Iterable[str]) -> str:
    close = get_close_matches(name, list(known), 1)
    return f". Did you mean `{close[0]}`?" if close else ""
