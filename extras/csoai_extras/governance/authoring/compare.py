"""Say how two policies differ in what they allow. Expressions are compared as text, and never reasoned about."""

from collections.abc import Iterable, Iterator
from math import inf
from typing import Literal, NamedTuple

from ..decision import Kind
from ..document import SECTIONS, Budget, Entry
from ..policy import Policy, format_moment
from .describe import label, one_line, terms

Way = Literal["widens", "narrows", "changes", "other"]
_Found = Iterator[tuple[Way, str]]


class Change(NamedTuple):
    way: Way
    """`changes` may widen or narrow. `other` alters no decision."""
    subject: str
    what: str


def compare(old: Policy, new: Policy) -> list[Change]:
    changes = [Change(way, "the policy", what) for way, what in _whole_file(old, new)]

    def differences(kind: Kind, *names: str) -> list[tuple[Way, str]]:
        before, after = ([*dict.fromkeys(e for name in names for e in p.entries(name, kind))] for p in (old, new))
        return list(_for_name(before, after))

    # A pattern stands for the names that match it and nothing narrower, since only a star matches a star.
    subjects = dict.fromkeys((entry.kind, entry.name) for policy in (new, old) for entry in policy.document.entries)
    found = {subject: differences(*subject) for subject in subjects}
    for (kind, name), its in found.items():
        changes += [Change(way, label(kind, name), what) for way, what in its]

    # The rules of a resource apply to its other forms too, such as in another case, which a pattern may grant.
    if any(entry.kind == "resource" and entry.grants for entry in new.document.entries):
        for entry in old.document.entries:
            is_restriction = entry.kind == "resource" and (entry.effect == "ask" or entry.rules or entry.budgets)
            if is_restriction and not new.entries(entry.name, "resource"):
                changes.append(Change("changes", label("resource", entry.name), "its rules are gone for any spelling"))

    # Where two patterns overlap, removing one can lift its rules from names that the other still grants.
    for kind in SECTIONS:
        for first, second in _overlapping([name for of, name in subjects if of == kind and "*" in name]):
            if said := found[kind, first] + found[kind, second]:
                subject = f"what matches both {label(kind, first)} and {second}"
                its = differences(kind, first, second)
                changes += [Change(way, subject, what) for way, what in its if not _is_said(way, what, said)]
    return changes


def _overlapping(patterns: list[str]) -> Iterator[tuple[str, str]]:
    """The pairs that some name matches. Only their ends must agree, since all else fits in between the stars."""
    ends = sorted((name.partition("*")[0], name.rpartition("*")[2], name) for name in patterns)
    for index, (start, end, name) in enumerate(ends):
        for later in range(index + 1, len(ends)):
            other_start, other_end, other = ends[later]
            if not other_start.startswith(start):
                break
            if end.endswith(other_end) or other_end.endswith(end):
                yield name, other


def _is_said(way: Way, what: str, said: list[tuple[Way, str]]) -> bool:
    """Whether what was said of the two patterns covers this. Who hears "is now granted" of one expects it of both."""
    return any(way == other_way and what.partition(" (")[0] == other.partition(" (")[0] for other_way, other in said)


def _whole_file(old: Policy, new: Policy) -> _Found:
    if new.problem:
        yield "other" if old.problem else "narrows", f"grants nothing: {new.problem}"
    elif old.problem:
        yield "widens", f"granted nothing before: {old.problem.partition(', which')[0]}"
    if old.observe != new.observe:
        yield ("widens", "only observes, so every call runs") if new.observe else ("narrows", "is now enforced")
    if old.expires != new.expires:
        was, now = ("never" if policy.expires is None else format_moment(policy.expires) for policy in (old, new))
        before, after = (inf if policy.expires is None else policy.expires for policy in (old, new))
        yield "widens" if after > before else "narrows", f"expires: was {was}, and is now {now}"
    old_prose, new_prose = ([line.text for line in policy.document.prose] for policy in (old, new))
    yield from (("other", f"no longer has the prose: {text}") for text in _only_in(old_prose, new_prose))
    yield from (("other", f"has new prose, which nothing enforces: {text}") for text in _only_in(new_prose, old_prose))


def _for_name(old: list[Entry], new: list[Entry]) -> _Found:
    was_granted, is_granted = (bool(entries) and all(entry.grants for entry in entries) for entries in (old, new))
    was_denied, is_denied = (any(entry.effect == "deny" for entry in entries) for entries in (old, new))
    if was_granted and is_granted:
        yield from _for_granted(old, new)
    elif is_granted:
        limits = [text for entry in new for _, text in terms(entry)] + ["a human must approve"] * _always_asks(new)
        limits += [f"the trail keeps {name} in clear" for name in _recorded(new)]
        yield "widens", f"is now granted ({'; '.join(limits) or 'with no rules'})"
    elif is_denied and not was_denied:
        yield "narrows", "is now denied"
    elif was_granted:
        yield "narrows", "is no longer granted"
    elif was_denied and not is_denied:
        yield "widens", "is no longer denied, so `capability_map` or `ungoverned_tools` could let it run"


def _for_granted(old: list[Entry], new: list[Entry]) -> _Found:
    yield from _restrictions(*(_requirements(entries) for entries in (old, new)))
    if _always_asks(old) != _always_asks(new):
        if _always_asks(new):
            yield "narrows", "now always asks a human"
        else:
            yield "widens", f"no longer always asks a human ({'; '.join(_questions(new)) or 'it now never asks'})"
    else:
        yield from _restrictions(_questions(old), _questions(new))

    before, after = _budgets(old), _budgets(new)
    for key, budget in after.items():
        if key in before and (limit := before[key].limit) != budget.limit:
            yield "widens" if budget.limit > limit else "narrows", f"{one_line(budget.text)}, where it was {limit}"
    yield from _restrictions(*(_budget_texts(a, b) for a, b in ((before, after), (after, before))))

    yield from (("other", f"the trail now keeps {name} in clear") for name in _only_in(_recorded(new), _recorded(old)))
    yield from (("other", f"the trail no longer keeps {name}") for name in _only_in(_recorded(old), _recorded(new)))


def _restrictions(old: list[str], new: list[str]) -> _Found:
    """Restrictions add up. So dropping one widens, adding one narrows, and doing both could be either."""
    dropped, added = _only_in(old, new), _only_in(new, old)
    if dropped and added:
        yield from (("changes", f"was: {one_line(text)}") for text in dropped)
        yield from (("changes", f"now: {one_line(text)}") for text in added)
    else:
        yield from (("widens", f"dropped: {one_line(text)}") for text in dropped)
        yield from (("narrows", f"added: {one_line(text)}") for text in added)


def _only_in(texts: Iterable[str], others: Iterable[str]) -> list[str]:
    known = set(others)
    return [text for text in dict.fromkeys(texts) if text not in known]


def _requirements(entries: list[Entry]) -> list[str]:
    conditions = [f'the condition "{line.text}"' for entry in entries for line in entry.conditions]
    return conditions + [f"requires {rule.text}" for entry in entries for rule in entry.require]


def _questions(entries: list[Entry]) -> list[str]:
    return [f"asks a human if {rule.text}" for entry in entries for rule in entry.ask_if]


def _always_asks(entries: list[Entry]) -> bool:
    return any(entry.effect == "ask" for entry in entries)


def _recorded(entries: list[Entry]) -> list[str]:
    return [name for entry in entries for name in entry.record]


def _budgets(entries: list[Entry]) -> dict[tuple[str, ...], Budget]:
    """Each budget, under its entry's name and what it counts. If either changes, its spending starts from nothing."""
    return {
        (entry.name, budget.per, budget.sum.text if budget.sum else ""): budget
        for entry in entries
        for budget in entry.budgets
    }


def _budget_texts(budgets: dict[tuple[str, ...], Budget], others: dict[tuple[str, ...], Budget]) -> list[str]:
    return [f"{budget.text}, for {key[0]}" for key, budget in budgets.items() if key not in others]
