"""The HTML report: one file that loads nothing.

The template writes the overview, and the first events and calls for a reader without JavaScript. All events and calls
are also there as JSON, from which report.js builds a list that can be searched.
"""

import base64
from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import chain
from typing import Any, NamedTuple

from csoai_extras.report import words
from csoai_extras.report.cards import Card, card_of
from csoai_extras.report.model import Entry, Report
from csoai_extras.report.overview import Overview, by_attention
from csoai_extras.report.templating import render_template, template_text
from csoai_extras.report.text import count

STATIC_ITEMS = 200  # Shown without JavaScript.
PRINTED_ITEMS = 500
_MOST_CHOICES = 500  # A filter with more is left out. The search still finds them.
# Characters for a card's parts: all cards share the first, within the other two. This keeps a large page quick to open.
_ROOM, _LEAST_ROOM, _MOST_ROOM = 40_000_000, 400, 50_000


class Section(NamedTuple):
    """The events, or the calls."""

    noun: str
    size: int
    static: list[Card]
    filters: dict[str, dict[str, int]]  # a filter's name -> a choice -> its number in the data
    data: dict[str, Any]


def render(report: Report) -> Iterator[bytes]:
    room = min(max(_ROOM // (len(report.events) + len(report.calls) + 1), _LEAST_ROOM), _MOST_ROOM)
    style, script = template_text("report.css"), template_text("report.js")
    return render_template(
        "report.html",
        report=report,
        overview=Overview(report),
        events=_section("event", by_attention(report.events), room, report.made),
        calls=_section("call", report.calls[::-1], room, report.made),
        words=words,
        by_tool=_by_tool,
        policy=_content_security_policy(style, script),
        style=style,
        script=script,
    )


def _content_security_policy(style: str, script: str) -> str:
    """Only our own style and script may be used, nothing may be fetched, and no script may turn text into markup."""
    hashes = [base64.b64encode(sha256(text.encode()).digest()).decode() for text in (style, script)]
    return (
        f"default-src 'none'; style-src 'sha256-{hashes[0]}'; script-src 'sha256-{hashes[1]}'; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )


def _section(noun: str, entries: list[Entry], room: int, made: float) -> Section:
    """Most texts are repeated, so each is stored once and the items hold its number."""
    numbers: dict[str, int] = {}
    filters: dict[str, dict[str, int]] = {}
    facets: dict[tuple[str, str], int] = {}

    def numbered(texts: Iterable[str]) -> list[int]:
        return [numbers.setdefault(text, len(numbers)) for text in texts]

    def pack(card: Card) -> list[Any]:
        return [
            None if card.time is None else round(card.time, 3),
            [facets.setdefault(facet, len(facets)) for facet in card.facets],
            numbered(chain.from_iterable(card.labels)),
            numbers.setdefault(card.title, len(numbers)),
            numbered(card.lines),
            [number for *texts, differs in card.sides for number in (int(differs), *numbered(map(str, texts)))],
            numbered(chain.from_iterable(card.facts)),
        ]

    items = [pack(card_of(entry, room)) for entry in entries]
    for (name, choice), number in facets.items():
        filters.setdefault(name, {})[choice] = number
    # A filter that every item matches would choose nothing, but the overview links to these three.
    uses = Counter(chain.from_iterable(item[1] for item in items))
    filters = {
        name: dict(sorted(choices.items()))
        for name, choices in filters.items()
        if name in ("State", "Decision", "Result", "Change")
        or (len(choices) <= _MOST_CHOICES and any(uses[number] < len(items) for number in choices.values()))
    }
    data = {"noun": noun, "made": made, "printed": PRINTED_ITEMS, "texts": list(numbers), "items": items}
    return Section(noun, len(entries), [card_of(entry, room) for entry in entries[:STATIC_ITEMS]], filters, data)


def _by_tool(entries: list[Entry]) -> str:
    """The tools that these calls were to, the most frequent first."""
    tools = Counter(entry.call.tool for entry in entries if entry.call)
    named = [f"{tool} ({number:,})" for tool, number in tools.most_common(5)]
    return ", ".join(named) + (f", and {count(len(tools) - 5, 'other tool')}" if len(tools) > 5 else "")
