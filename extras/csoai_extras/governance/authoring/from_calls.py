"""Draft a policy from the calls in a trail."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..decision import Kind
from ..document import SECTIONS, excerpt
from .draft import Draft, Effect, comment, mark

_RAN = ("granted", "asserted", "approved", "exempt", "observed")
_FEW = 5  # Up to this many different texts are shown for an argument.


class Seen(NamedTuple):
    """One ruling of the gate."""

    kind: str
    name: str
    outcome: str
    run_id: str | None
    arguments: object
    """Those that the trail keeps in clear."""


@dataclass
class _Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    runs: Counter[str] = field(default_factory=Counter)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    texts: dict[str, set[str]] = field(default_factory=dict)

    def count(self, call: Seen) -> None:
        self.outcomes[call.outcome] += 1
        if call.outcome not in _RAN:
            return
        if call.run_id is not None:
            self.runs[call.run_id] += 1
        arguments: dict[str, Any] = call.arguments if isinstance(call.arguments, dict) else {}
        for name, value in arguments.items():
            if type(value) in (int, float):
                low, high = self.ranges.get(name, (value, value))
                self.ranges[name] = min(low, value), max(high, value)
            elif isinstance(value, str) and len(texts := self.texts.setdefault(name, set())) <= _FEW:
                texts.add(value)

    def effect(self) -> Effect | None:
        """A call that needed someone's word before still needs one."""
        if not any(self.outcomes[outcome] for outcome in _RAN):
            return None
        return "ask" if any(self.outcomes[word] for word in ("asserted", "approved", "asked", "rejected")) else "allow"

    def comments(self) -> Iterator[str]:
        yield comment("Seen: " + ", ".join(f"{count:,} {outcome}" for outcome, count in self.outcomes.most_common()))
        if self.effect() is None:
            yield comment("It never ran, so it is not granted.")
        elif self.outcomes["denied"]:
            yield mark("Some calls to this were denied. The entry below does not have the rule that stopped them.")
        if self.runs:
            yield comment(f"The busiest run would fit in `budgets: [{{max: {max(self.runs.values())}, per: run}}]`.")
        for name, (low, high) in self.ranges.items():
            yield comment(f"args.{name} ranged from {low} to {high}.")
        for name, texts in self.texts.items():
            shown = ", ".join(f'"{excerpt(text, 50)}"' for text in sorted(texts)[:_FEW])
            yield comment(f"args.{name} was {shown}{' and more' * (len(texts) > _FEW)}.")


def draft_from_calls(calls: Iterable[Seen]) -> Draft:
    tallies: dict[Kind, defaultdict[str, _Tally]] = {kind: defaultdict(_Tally) for kind in SECTIONS}
    for call in calls:
        for kind, by_name in tallies.items():
            if kind == call.kind:
                by_name[call.name].count(call)
    draft = Draft("the calls in a trail")
    draft.note(
        mark("This grants whatever the agent ran, which is not the same as what it should run."),
        mark("Delete the tools that the agent does not need, and add rules on the arguments of the others."),
    )
    for kind, by_name in tallies.items():
        for name, tally in sorted(by_name.items()):
            draft.add(name, tally.effect(), *tally.comments(), kind=kind)
    return draft
