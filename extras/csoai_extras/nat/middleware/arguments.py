"""Turn the one input of a NAT function into named JSON arguments, as the function will get them.

NAT has applied the function's schema by now. A model's own `model_dump` is not used, because a field can exclude or
rewrite itself there, and a rule would then judge something that the function does not get.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from csoai_extras.gate import Args


def arguments_of(function: Any, value: object, of_mcp: bool) -> Args:
    """A function that takes a model, or several parameters, has their names. Any other has its one parameter's."""
    schema = function.input_schema
    named: dict[str, object]
    if isinstance(value, (BaseModel, Mapping)) and _takes_a_model(function):
        named = dict(value)
    else:
        named = {next(iter(schema.model_fields), "value"): value}
    if of_mcp:  # NAT's MCP client sends only the declared arguments, and leaves out any field that is None.
        named = {name: each for name, each in named.items() if name in schema.model_fields and each is not None}
    try:
        arguments: Args = to_jsonable_python(_fields(named, of_mcp), fallback=repr)
    except (ValueError, TypeError, RecursionError):  # A policy denies what is not JSON, if a rule needs to read it.
        return named
    return arguments


def _takes_a_model(function: Any) -> bool:
    return isinstance(function.input_class, type) and issubclass(function.input_class, BaseModel)


def _fields(value: object, without_none: bool) -> object:
    """The value, with each model in it replaced by the values of its fields."""
    if isinstance(value, (str, int, float)):
        return value
    if isinstance(value, RootModel):
        return _fields(value.root, without_none)
    if isinstance(value, BaseModel):
        value = {name: each for name, each in value if not (without_none and each is None)}
    if isinstance(value, Mapping):
        return {name: _fields(each, without_none) for name, each in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_fields(each, without_none) for each in value]
    return repr(value) if isinstance(value, Iterator) else value  # To read an iterator would use it up.
