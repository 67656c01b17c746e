"""Validate arguments against a tool's JSON Schema."""

from collections.abc import Iterator
from typing import Any

from csoai_extras import require_extra

with require_extra("governance"):
    from jsonschema import Draft202012Validator, ValidationError, validators
    from jsonschema.protocols import Validator
    from referencing import Registry


def validator_for(schema: Any) -> Validator:
    dialect = validators.validator_for(schema, default=Draft202012Validator)

    def properties(validator: Validator, declared: Any, instance: Any, parent: Any) -> Iterator[ValidationError]:
        # Go's JSON reader ignores case. Given "path" and "Path", the rules would see one and the tool use the other.
        if isinstance(instance, dict) and (others := instance.keys() - declared.keys()):
            folded = {name.casefold(): name for name in declared}
            for name in others:
                if name.casefold() in folded:
                    yield ValidationError(f"{name!r} differs only in case from {folded[name.casefold()]!r}")
        yield from dialect.VALIDATORS["properties"](validator, declared, instance, parent)

    strict = validators.extend(dialect, {"properties": properties})  # type: ignore[no-untyped-call]
    if isinstance(schema, dict):
        schema.pop("$schema", None)  # Otherwise a reference to the root would go back to the plain dialect.
    # With a registry of its own, jsonschema does not fetch a `$ref` from the network.
    validator: Validator = strict(schema, registry=Registry())
    return validator
