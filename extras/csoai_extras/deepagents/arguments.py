"""Work out the arguments that a LangChain tool will receive, after its schema has converted them."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from typing import Any

import pydantic
import pydantic.v1
from langchain_core.tools import BaseTool, Tool
from pydantic_core import to_jsonable_python

from csoai_extras.gate import Args, UnfitArguments

_SECRETS = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes, pydantic.v1.SecretStr, pydantic.v1.SecretBytes)


def converts(tool: BaseTool | None) -> bool:
    """Whether the tool has a pydantic schema. Otherwise LangChain passes its arguments on as they are."""
    return tool is not None and isinstance(tool.args_schema, type)


def json_schema(tool: BaseTool | None) -> Mapping[str, Any] | None:
    """What the model was told of the arguments of a tool that does not convert them."""
    if tool is None:
        return None
    if isinstance(tool.args_schema, dict):
        return tool.args_schema
    if isinstance(tool, Tool):  # It passes on any one value, whatever that is called.
        return {"additionalProperties": {"type": "string"}, "maxProperties": 1}
    inferred: Any = tool.tool_call_schema
    try:
        return dict(inferred.model_json_schema())
    except pydantic.PydanticUserError:  # It takes Python objects, so no model calls it.
        return None


def as_received(tool: BaseTool | None, args: Args) -> Args:
    """The arguments as JSON values, with defaults filled in. Raises UnfitArguments, quoting none of them."""
    if tool is None or not converts(tool):
        return args
    try:
        parsed, injected = _validate(tool, args)
        # LangChain hands on the fields that a dump lists, but not the dumped values: a serialiser may change those.
        listed = parsed.model_dump(exclude=injected) if isinstance(parsed, pydantic.BaseModel) else parsed.dict()
        handed_on = listed.keys() - injected
        return {name: _plain(value) for name, value in _fields(parsed).items() if name in handed_on}
    except (pydantic.ValidationError, pydantic.v1.ValidationError) as error:
        # The reason is recorded. So it names only the schema's own fields: the model chooses any other name.
        known = tool.args.keys()
        fields = sorted({str(problem["loc"][0]) for problem in error.errors() if problem["loc"]} & known)
        named = f" ({', '.join(fields)})" if fields else ""
        raise UnfitArguments(f"the arguments do not fit the tool's schema{named}") from None
    except Exception as error:
        raise UnfitArguments(f"the tool's schema raised {type(error).__name__}") from error


def _validate(tool: Any, args: Args) -> tuple[Any, set[str]]:
    schema, injected = _without_injected(tool.args_schema, tool.tool_call_schema)
    given = {name: value for name, value in args.items() if name not in injected}
    parsed = schema.model_validate(given) if issubclass(schema, pydantic.BaseModel) else schema.parse_obj(given)
    return parsed, set(injected)


@lru_cache(maxsize=1024)
def _without_injected(full: Any, shown: Any) -> tuple[Any, frozenset[str]]:
    """A schema with all its validators, but with no need of the fields that LangGraph injects, and those fields."""
    library: Any = pydantic if issubclass(full, pydantic.BaseModel) else pydantic.v1
    injected = frozenset(_declared(full).keys() - _declared(shown).keys())
    optional: dict[str, Any] = dict.fromkeys(injected, (Any, None))
    return library.create_model(full.__name__, __base__=full, **optional) if injected else full, injected


@lru_cache(maxsize=1024)
def _declared(schema: Any) -> Mapping[str, Any]:
    return dict(schema.model_fields if issubclass(schema, pydantic.BaseModel) else schema.__fields__)


def _fields(model: Any) -> Args:
    """A model's values. A default that differs each time, such as a new UUID, is left out: the tool gets another."""
    values = dict(model)
    schema: type = model.__class__
    new = isinstance(model, pydantic.BaseModel)
    given = model.model_fields_set if new else model.__fields_set__
    for name, field in _declared(schema).items():
        if field.default_factory is not None and name not in given:
            again = field.get_default(call_default_factory=True, validated_data=values) if new else field.get_default()
            if again != values[name]:
                del values[name]
    return values


def _plain(value: Any) -> Any:
    """A value as JSON. Nothing in it is masked, renamed or left out, as it might be by pydantic's own dump."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, _SECRETS):
        return _plain(value.get_secret_value())
    if isinstance(value, pydantic.RootModel):
        return _plain(value.root)
    if isinstance(value, pydantic.BaseModel | pydantic.v1.BaseModel):
        return _plain(_fields(value))
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)  # In the same order in every process.
    if isinstance(value, list | tuple | deque):
        return [_plain(item) for item in value]
    return to_jsonable_python(value, fallback=repr)
