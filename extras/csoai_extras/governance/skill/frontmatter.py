"""Read the two frontmatter forms, `permitted_tools` and `capabilities`, and account for every other key."""

from ..grants import Condition
from . import words
from .ledger import Ambiguous, Ledger
from .prose import Context, read_prose
from .tree import Node, parse_yaml

_FORMS = ("permitted_tools", "capabilities")
_SHARED = "invocation_conditions"


def read_frontmatter(text: str, first_line: int, ledger: Ledger) -> None:
    root = parse_yaml(text, first_line)
    if root is None or root.kind == "null":
        return
    if root.kind != "map":
        raise Ambiguous(root.line, "the frontmatter must be a mapping of keys to values")

    ledger.form = next((form for form in _FORMS if root.values(form)), None)
    for condition in _conditions(root.values(_SHARED)):
        ledger.require(None, condition)
    for form in _FORMS:
        for value in root.values(form)[:1]:  # As YAML says, a mapping's own key overrides a merged one.
            _read_form(form, value, ledger)

    others = [(key, value) for key, value in root.members if key.text not in (*_FORMS, _SHARED)]
    read = {node.origin for key in (*_FORMS, _SHARED) for value in root.values(key) for node in value.walk()}
    for key, value in others:
        # A key may only be the home of anchors that the forms use. An alias has its anchor's line, which is earlier.
        scalars = (node for node in value.walk() if node.kind not in ("map", "seq"))
        is_home = all(node.origin in read and node.line >= key.line for node in scalars)
        label = words.key_words(key.text)
        if not is_home or "invocation" in label or words.sets_aside(label):
            _read_other_key(key, value, ledger)


def _read_form(form: str, value: Node, ledger: Ledger) -> None:
    entries = value.items
    if value.kind == "str":  # `permitted_tools: lookup, search`
        entries = [Node(value.line, "str", value.origin, name.strip()) for name in value.text.split(",")]
        if not all(words.is_identifier(entry.text) for entry in entries):
            raise Ambiguous(value.line, f"`{form}` must be a list")
    elif value.kind not in ("seq", "null"):
        raise Ambiguous(value.line, f"`{form}` must be a list")

    after_mapping = False
    for entry in entries:
        text = str(entry)
        if entry.values("capability"):
            _read_entry(form, entry, ledger)
        elif form == "capabilities" and (after_mapping or not words.is_name(entry.text)):
            raise Ambiguous(entry.line, "this entry has no `capability`, and may be a condition of another")
        elif entry.kind == "str" and words.is_name(text):
            ledger.declare(text, entry.line, form=form)
        elif entry.kind == "seq" or (entry.kind in ("str", "map") and words.opens_with_rule(text)):
            raise Ambiguous(entry.line, f"this entry of `{form}` is not a name, and may restrict the others")
        else:
            why = "not a plain name" if entry.kind in ("str", "map") else "YAML does not read it as text: quote it"
            ledger.pass_over(entry.line, text, why)
            ledger.withhold(text, entry.line, "it is listed with something more than its name")
        after_mapping = after_mapping or entry.kind == "map"


def _read_entry(form: str, entry: Node, ledger: Ledger) -> None:
    name = entry.values("capability")[0]
    if name.kind != "str" or not name.text.strip() or "*" in name.text:
        ledger.pass_over(name.line, str(name), "`capability` must be one name, as text and with no wildcard")
        ledger.withhold(str(name), name.line, "it is listed with something more than its name")
        return
    # Conditions that `<<` brings are kept even where the entry has its own.
    ledger.declare(str(name), name.line, _conditions(entry.values("conditions")), form)
    for key, value in entry.members:
        if key.text not in ("capability", "conditions") and not _describes(key, value, str(name), ledger):
            ledger.withhold(str(name), key.line, f"`{key}` is not understood, and may restrict it: use `conditions`")


def _conditions(values: list[Node]) -> list[Condition]:
    """Whatever stands under a conditions key is a condition, be it text, a number or a mapping."""
    found = []
    for value in values:
        if value.kind == "map":
            found += [Condition(f"{key}: {item}", key.line) for key, item in value.members]
        elif value.kind != "null":
            for item in value.items if value.kind == "seq" else [value]:
                if not str(item):
                    raise Ambiguous(item.line, "a condition is empty (YAML reads what follows # as a comment)")
                found.append(Condition(str(item), item.line))
    return found


def _describes(key: Node, value: Node, subject: str | None, ledger: Ledger) -> bool:
    """Whether a member is only metadata. A note in it is read as prose would be."""
    inner = (words.key_words(name.text) for node in value.walk() for name, _ in node.members)
    if not words.is_metadata(key.text) or any(
        words.spells_conditions(n) or words.names_conditions(n) or words.restricts(n) for n in inner
    ):
        return False
    label, text = words.key_words(key.text), str(value)
    # The file's own description says when to load it ("Use when..."), which is no condition.
    if label in ("note", "notes", "comment", "comments") or (subject and label == "description"):
        read_prose(text, value.line, Context(subject=subject, general=True), ledger)
    if label in ("status", "title", "type", "kind", "approved"):  # These can set the whole file aside.
        return words.is_plain_title(text) and text.lower() != "false"
    return True


def _read_other_key(key: Node, value: Node, ledger: Ledger) -> None:
    label, text = words.key_words(key.text), str(value)
    if _describes(key, value, None, ledger):
        return
    if words.is_metadata(key.text):
        raise Ambiguous(
            key.line, f"what `{key}` holds may restrict what is granted: a condition goes under `{_SHARED}`"
        )
    if words.spells_conditions(label) or words.names_conditions(label):
        raise Ambiguous(key.line, f"`{key}` is not read: conditions for all capabilities go under `{_SHARED}`")
    names = [name.strip() for name in text.replace("*", "x").split(",") if name]
    lists_names = value.kind in ("seq", "str", "null") and all(map(words.is_identifier, names))
    lists_tools = words.LISTS_TOOLS.search(label)
    if words.declares_capabilities(label) and value.kind != "bool":
        # Another tool's allow-list, or a misspelt form. Either way the author meant no more than it lists.
        ledger.withhold_others(text, key.line, f"`{key}` lists what is allowed, and leaves it out")
        if not lists_names and (value.kind == "map" or "(" in text or words.restricts(text)):
            ledger.withhold(text, key.line, f"`{key}` lists it with something more than its name")
    elif words.is_deny_list(label) and (value.kind in ("seq", "null") or (value.kind == "str" and lists_tools)):
        ledger.withhold(None if text == "*" else text, key.line, f"it is also listed under `{key}`")
    elif lists_names and lists_tools:
        if ledger.form is None:
            raise Ambiguous(key.line, f"`{key}` is not read: capabilities go under `permitted_tools`")
        ledger.withhold(text, key.line, f"it is also listed under `{key}`")
    else:
        raise Ambiguous(
            key.line,
            f"the key `{key}` is not understood, and may restrict what is granted: "
            f"move it under `{_SHARED}` if it does, or under `metadata` if not",
        )
    ledger.pass_over(key.line, f"{key}: {text}", "only `permitted_tools` and `capabilities` grant")
