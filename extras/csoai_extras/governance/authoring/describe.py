"""Say what a policy holds, in lines for a person and as JSON."""

from collections.abc import Iterator
from typing import Any

from ..decision import Kind
from ..document import Document, Entry
from ..policy import Policy, format_moment

_NOTED = "it has a note beside its name: write conditions as indented bullets"
_NOT_ENFORCED = "it is prose, which nothing enforces"


def label(kind: str, name: str) -> str:
    return name if kind == "tool" else f"{kind} {name}"


def is_granted(policy: Policy, name: str, kind: Kind = "tool") -> bool:
    """Whether the entries grant a name, whatever the file's mode, expiry and prose.

    A pattern may stand for a name. Only a star matches a star, so the entries found are those that cover all of it.
    """
    entries = policy.entries(name, kind)
    return bool(entries) and all(entry.grants for entry in entries)


def grants_anything(policy: Policy) -> bool:
    return any(policy.could_allow(entry.name, entry.kind) for entry in policy.document.entries) or (
        policy.observe and not policy.expired()
    )


def terms(entry: Entry) -> Iterator[tuple[int, str]]:
    """Each thing that an entry asks of a call, with its line."""
    yield from entry.conditions
    yield from ((rule.line, f"requires {one_line(rule.text)}") for rule in entry.require)
    yield from ((rule.line, f"asks a human if {one_line(rule.text)}") for rule in entry.ask_if)
    yield from ((budget.line, one_line(budget.text)) for budget in entry.budgets)


def one_line(text: str) -> str:
    return " ".join(line.strip() for line in text.splitlines())


def describe(policy: Policy) -> Iterator[str]:
    document = policy.document
    if problem := _problem(policy):
        yield f"{document.file} grants nothing: {problem}."
        if document.problem:
            return
    elif not grants_anything(policy):
        yield f"{document.file} grants nothing."
    if policy.observe:
        yield "The mode is observe: every call runs, and the trail shows those that the rules would stop."
    if policy.expires is not None and not policy.expired():
        yield f"It expires at {format_moment(policy.expires)}."

    if granted := _granted(policy):
        yield "It would otherwise grant" if problem else "Granted"
    for entry in granted:
        how = ", on conditions" if entry.conditions else ", if a human approves" if entry.effect == "ask" else ""
        yield f"  line {entry.line}: {label(entry.kind, entry.name)}{how}"
        yield from (f"    line {line}: {text}" for line, text in terms(entry))
        if entry.record:
            yield f"    the trail keeps {', '.join(entry.record)} in clear"
    for heading, effect in (("Denied", "deny"), ("Withheld", "withhold")):
        if entries := [entry for entry in document.entries if entry.effect == effect]:
            yield heading
        for entry in entries:
            yield f"  line {entry.line}: {label(entry.kind, entry.name)}"
            if effect == "withhold":
                yield f"    {_NOTED}"
    yield from prose_lines(document)


def prose_lines(document: Document) -> Iterator[str]:
    """Every line of prose, whole, since a signer is asked to read them."""
    if document.prose:
        yield "Prose, which nothing enforces"
        yield from (f"  line {number}: {text.expandtabs(4)}" for number, text in document.prose)


def as_json(policy: Policy) -> dict[str, Any]:
    document, problem = policy.document, _problem(policy)
    return {
        "file": document.file,
        "problem": problem,
        "mode": "observe" if policy.observe else "enforce",
        "expires": None if policy.expires is None else format_moment(policy.expires),
        "grants": [] if problem else [_grant(entry) for entry in _granted(policy)],
        "denied": [_place(entry) for entry in document.entries if entry.effect == "deny"],
        "withheld": [_place(entry) | {"why": _NOTED} for entry in document.entries if entry.effect == "withhold"],
        "passed_over": [{"line": number, "text": text, "why": _NOT_ENFORCED} for number, text in document.prose],
    }


def _problem(policy: Policy) -> str | None:
    if policy.expires is not None and policy.expired():
        return f"it expired at {format_moment(policy.expires)}"
    return policy.problem


def _granted(policy: Policy) -> list[Entry]:
    return [entry for entry in policy.document.entries if is_granted(policy, entry.name, entry.kind)]


def _place(entry: Entry) -> dict[str, Any]:
    return {"capability": entry.name, "kind": entry.kind, "line": entry.line}


def _grant(entry: Entry) -> dict[str, Any]:
    return _place(entry) | {
        "conditions": [{"text": text, "line": line} for line, text in entry.conditions],
        "ask": entry.effect == "ask",
        "require": [{"text": rule.text, "line": rule.line} for rule in entry.require],
        "ask_if": [{"text": rule.text, "line": rule.line} for rule in entry.ask_if],
        "budgets": [{"text": budget.text, "line": budget.line} for budget in entry.budgets],
        "record": list(entry.record),
    }
