"""Read the frontmatter: `permitted_tools`, `capabilities`, `invocation_conditions` and `forbidden_tools`."""

from ..document import Line, Unusable
from ..yaml_tree import Node, comment_lines, parse_yaml
from .findings import Findings
from .grammar import IDENTIFYING_KEYS, Form, read_name

_LISTS: dict[str, Form | None] = {
    "permitted_tools": "permitted_tools",
    "capabilities": "capabilities",
    "forbidden_tools": None,
}


def read_frontmatter(lines: list[Line], findings: Findings) -> None:
    text, first_line = "".join(f"{line.text}\n" for line in lines), lines[0].number
    root = findings.frontmatter = parse_yaml(text, first_line)
    findings.prose.update(comment_lines(text, first_line))
    if root is None or root.is_null:
        return
    if root.kind != "mapping":
        raise Unusable(root.line, "the frontmatter must be a mapping of keys to values")
    for name, (key, value) in root.members.items():
        if name in _LISTS:
            _read_list(name, value, findings)
        elif name == "invocation_conditions":
            findings.shared_conditions += _conditions(value)
        elif name not in IDENTIFYING_KEYS or value.kind != "text":
            _mark_prose(key, value, findings)


def _read_list(key: str, value: Node, findings: Findings) -> None:
    form = _LISTS[key]
    if form is not None:
        findings.listed.setdefault(form, {})  # An empty list is still a use of the form.
    if value.kind != "list" and not value.is_null:  # As in `permitted_tools: lookup, refund`.
        names = [name.strip() for name in value.text.split(",")]
        if not value.is_string or not all(read_name(name, pattern=form is None) for name in names):
            raise Unusable(value.line, f"`{key}` must be a list")
        for name in names:
            findings.add(name, value.line, form)

    after_mapping = False
    for item in value.items:
        if "capability" in item.members:
            _read_mapping(item, form, findings)
            after_mapping = True
        # A bare word after a mapping may be a condition of it that has lost its indentation.
        elif after_mapping or not item.is_string or not findings.add(item.text, item.line, form, bool(item.style)):
            _mark_prose(item, item, findings)


def _read_mapping(item: Node, form: Form | None, findings: Findings) -> None:
    _, node = item.members["capability"]
    name = findings.add(node.text, node.line, form, quoted=True) if node.is_string else None
    if name is None:
        _mark_prose(item, item, findings)
        return
    for key, value in item.members.values():
        if key.text == "conditions":
            findings.conditions(name).extend(_conditions(value))
        elif key.text != "capability":
            _mark_prose(key, value, findings)


def _conditions(value: Node) -> list[Line]:
    """Whatever stands under a key for conditions is one, be it text, a number or a mapping."""
    if value.kind == "mapping":
        return [Line(key.line, f"{key}: {item}") for key, item in value.members.values()]
    conditions = [] if value.is_null else [Line(item.line, str(item)) for item in value.one_or_many()]
    for line, text in conditions:
        if not text:
            raise Unusable(line, "a condition is empty. YAML reads what follows # as a comment")
    return conditions


def _mark_prose(first: Node, last: Node, findings: Findings) -> None:
    findings.prose.update(range(first.line, max(first.line, last.last_line) + 1))
