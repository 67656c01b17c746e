"""Read policy.yaml. Whatever is not understood makes the whole file unusable, since it may have been a restriction."""

import re
from datetime import date, datetime, time, timezone
from decimal import Decimal
from typing import cast, get_args

from csoai_extras import require_extra

from .decision import Kind, Period
from .document import (
    POLICY_FILE,
    POLICY_SCHEMA,
    SECTIONS,
    Budget,
    Document,
    Effect,
    Entry,
    Rule,
    Unusable,
    excerpt,
    plain_text,
)
from .expressions import compile_expression
from .names import is_usable_name
from .uris import NOT_PLAIN, is_plain
from .yaml_tree import Node, parse_yaml

with require_extra("governance"):
    import yaml

_COUNT = re.compile(r"0|[1-9](?:_?[0-9]){0,17}")  # No leading zero, which YAML reads as octal.
_AMOUNT = re.compile(rf"(?:{_COUNT.pattern})(?:\.[0-9]{{1,9}})?")
_MOMENT = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[Tt ][0-9:.Z +-]{8,30})?")


def read_policy_file(text: str) -> Document:
    """Say what a policy.yaml holds. Raises Unusable."""
    root = parse_yaml(plain_text(text))
    if root is None or "schema" not in root.members:
        raise Unusable(root.line if root else 1, f"the file must have the line `schema: {POLICY_SCHEMA}`")
    root.members["schema"][1].as_choice("`schema`", POLICY_SCHEMA)
    fields = root.as_fields("the file", "schema", "expires", "mode", *SECTIONS.values())
    if fields.keys().isdisjoint(SECTIONS.values()):
        raise Unusable(root.line, "the file has no `tools`, `resources` or `prompts`")
    return Document(
        POLICY_FILE,
        entries=tuple(
            entry for kind, name in SECTIONS.items() if name in fields for entry in _section(kind, fields[name])
        ),
        expires=read_moment(fields["expires"], "`expires`") if "expires" in fields else None,
        observe="mode" in fields and fields["mode"].as_choice("`mode`", "enforce", "observe") == "observe",
    )


def read_moment(node: Node, what: str) -> float:
    """Seconds since 1970. A date stands for the end of that day, and UTC is the zone unless one is given."""
    try:
        moment = yaml.safe_load(node.text) if _MOMENT.fullmatch(node.text) else None
    except (ValueError, yaml.YAMLError):
        moment = None
    if not isinstance(moment, date) or not 1970 <= moment.year <= 9998:
        raise Unusable(node.line, f"{what} must be a date, such as 2030-06-30, or a time, as in 2030-06-30T17:00:00Z")
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time.max)
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def _section(kind: Kind, node: Node) -> list[Entry]:
    if node.kind != "mapping":
        raise Unusable(node.line, f"`{SECTIONS[kind]}` must map names to entries. For none, write {{}}")
    return [_entry(kind, key, value) for key, value in node.members.values()]


def _entry(kind: Kind, key: Node, value: Node) -> Entry:
    name = key.text
    if not is_usable_name(name):
        raise Unusable(key.line, f"the name {name!a:.70} is empty or too long, or holds a character that is not seen")
    what = f"the entry `{excerpt(name)}`"
    if kind == "resource" and "*" in name and value.text != "deny" and not is_plain(name):
        raise Unusable(key.line, f"{what} cannot grant: {NOT_PLAIN}")
    if value.kind == "text" and value.text in ("allow", "ask", "deny"):
        return Entry(kind, name, key.line, cast(Effect, value.text))
    if not value.members:
        raise Unusable(key.line, f"{what} must be allow, ask or deny, or hold rules such as `require`")
    fields = value.as_fields(what, "require", "ask_if", "budgets", "record")
    parts = {part: node.one_or_many() for part, node in fields.items()}
    for part, nodes in parts.items():
        if not nodes:
            raise Unusable(fields[part].line, f"`{part}` is empty")
    return Entry(
        kind,
        name,
        key.line,
        require=tuple(map(_rule, parts.get("require", ()))),
        ask_if=tuple(map(_rule, parts.get("ask_if", ()))),
        budgets=_budgets(parts.get("budgets", [])),
        record=tuple(map(_argument, parts.get("record", ()))),
    )


def _argument(node: Node) -> str:
    if "," in node.text and not node.style:
        raise Unusable(node.line, "put the names of `record` in square brackets")
    return node.as_text("an argument's name in `record`")


def _rule(node: Node) -> Rule:
    text = node.as_text("a rule").strip()
    try:
        expression = compile_expression(text)
    except ValueError as error:
        raise Unusable(node.line, f"the rule `{excerpt(text)}` does not compile: {excerpt(str(error), 200)}") from None
    if "//" in text and node.last_line > node.line and node.style != "|":
        try:
            compile_expression(f"({' '.join(text.splitlines())})")  # A comment would swallow the closing bracket.
        except ValueError:
            why = "YAML joins this rule's lines, so its // comment would hide the lines after it. Start it with |"
            raise Unusable(node.line, why) from None
    return Rule(node.line, expression)


def _budgets(nodes: list[Node]) -> tuple[Budget, ...]:
    budgets: dict[object, Budget] = {}
    for node in nodes:
        fields = node.as_fields("a budget", "max", "per", "sum")
        if "max" not in fields or "per" not in fields:
            raise Unusable(node.line, "a budget needs `max` and `per`")
        limit, is_sum = fields["max"], "sum" in fields
        if limit.style or not (_AMOUNT if is_sum else _COUNT).fullmatch(limit.text):
            raise Unusable(limit.line, f"`max` must be a {'' if is_sum else 'whole '}number in digits, and 0 or more")
        per = cast(Period, fields["per"].as_choice("`per`", *get_args(Period)))
        budget = Budget(node.line, Decimal(limit.text), per, _rule(fields["sum"]) if is_sum else None)
        if budgets.setdefault(budget.account, budget) is not budget:
            raise Unusable(node.line, "this budget counts the same thing, in the same period, as an earlier one")
    return tuple(budgets.values())
