"""Read the file of calls and expected answers that `governance test` runs."""

import json
import re
from typing import Any, Literal, NamedTuple, cast

from ..decision import Kind
from ..document import SECTIONS, Unusable, plain_text
from ..policy_file import read_moment
from ..yaml_tree import Node, parse_yaml

MAX_CALLS = 100_000
Answer = Literal["allow", "ask", "deny"]

_CALL_KEYS = (*SECTIONS, "args", "expect", "because", "times", "approved", "asserted")
_CASE_KEYS = ("name", "after", "at")
_NUMBER = re.compile(r"[-+]?(?:0|[1-9][0-9_]{0,99})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")


class Step(NamedTuple):
    """A call, and the answer that it should get."""

    line: int
    kind: Kind
    name: str
    arguments: dict[str, Any]
    expect: Answer
    because: str
    """Text that the reason must hold."""
    times: int
    approved: bool
    asserted: bool


class Case(NamedTuple):
    """One run of an agent, which starts with nothing spent."""

    name: str
    after: frozenset[str]
    """The tools that have run before it starts."""
    at: float | None
    steps: list[Step]


def read_cases(text: str) -> list[Case]:
    """Raises Unusable."""
    root = parse_yaml(plain_text(text))
    if root is not None and "cases" in root.members:
        root = root.as_fields("the file", "cases")["cases"]
    if root is None or not root.items:
        raise Unusable(root.line if root else 1, "the file must be a list of cases, each with `tool` and `expect`")
    cases = [_case(node) for node in root.items]
    if sum(step.times for case in cases for step in case.steps) > MAX_CALLS:
        raise Unusable(root.line, f"the cases make more than the limit of {MAX_CALLS:,} calls")
    return cases


def _case(node: Node) -> Case:
    if "calls" in node.members:
        fields = node.as_fields("a case with `calls`", *_CASE_KEYS, "calls")
        if not fields["calls"].items:
            raise Unusable(fields["calls"].line, "`calls` must be a list of calls")
        steps = [_step(call.line, call.as_fields("a call", *_CALL_KEYS)) for call in fields["calls"].items]
    else:
        fields = node.as_fields("a case", *_CASE_KEYS, *_CALL_KEYS, "calls")
        steps = [_step(node.line, fields)]
    after = fields["after"].one_or_many() if "after" in fields else []
    return Case(
        fields["name"].as_text("`name`") if "name" in fields else "",
        frozenset(tool.as_text("a tool in `after`") for tool in after),
        read_moment(fields["at"], "`at`") if "at" in fields else None,
        steps,
    )


def _step(line: int, fields: dict[str, Node]) -> Step:
    kinds = [kind for kind in SECTIONS if kind in fields]
    if len(kinds) != 1 or "expect" not in fields:
        raise Unusable(line, "a call needs `expect`, and one of `tool`, `resource` and `prompt`")
    arguments = _value(fields["args"]) if "args" in fields else {}
    if not isinstance(arguments, dict):
        raise Unusable(fields["args"].line, "`args` must be a mapping")
    times = _value(fields["times"]) if "times" in fields else 1
    if type(times) is not int or times < 1:
        raise Unusable(fields["times"].line, "`times` must be a whole number, and 1 or more")

    def is_set(key: str) -> bool:
        return key in fields and fields[key].as_choice(f"`{key}`", "true", "false") == "true"

    return Step(
        line,
        kinds[0],
        fields[kinds[0]].as_text(f"`{kinds[0]}`"),
        arguments,
        cast(Answer, fields["expect"].as_choice("`expect`", "allow", "ask", "deny")),
        fields["because"].as_text("`because`") if "because" in fields else "",
        times,
        is_set("approved"),
        is_set("asserted"),
    )


def _value(node: Node) -> Any:
    """A JSON value, as a model would send it. So `no`, `007` and `2030-06-30` are text."""
    if node.kind == "mapping":
        return {name: _value(value) for name, (_, value) in node.members.items()}
    if node.kind == "list":
        return [_value(item) for item in node.items]
    if node.is_null:
        return None
    if not node.style and node.text.lower() in ("true", "false"):
        return node.text.lower() == "true"
    if not node.style and _NUMBER.fullmatch(node.text):
        return json.loads(node.text.removeprefix("+").replace("_", ""))
    return node.text
