"""The tools that an agent has, and the arguments that their JSON Schemas name."""

from collections.abc import Sequence
from typing import Any, NamedTuple

_SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters")  # As MCP, Anthropic and OpenAI name it.
_SHAPES = "expected a reply to tools/list, a list of tools, or an object that maps each tool's name to its JSON Schema"


class Tool(NamedTuple):
    name: str
    schema: dict[str, Any]
    description: str = ""
    read_only: bool = False
    """The server's own word for it."""

    def arguments(self, path: Sequence[str] = ()) -> dict[str, Any] | None:
        """The members that the object at this path may have, with their schemas. None if the schema leaves it open."""
        schemas = self._alternatives([self.schema])
        for name in path:
            schemas = self._alternatives([_object(schema.get("properties")).get(name) for schema in schemas])
        if any(map(_is_open, schemas)) or not any(map(_lists_members, schemas)):
            return None
        return {name: member for schema in schemas for name, member in _object(schema.get("properties")).items()}

    def may_omit(self, name: str) -> bool:
        """Whether the schema lets a call leave this argument out."""
        required = (schema.get("required") for schema in self._alternatives([self.schema]))
        return not any(isinstance(names, list) and name in names for names in required)

    def _alternatives(self, pending: list[Any]) -> list[dict[str, Any]]:
        """These schemas, and all that they refer to or combine."""
        found: dict[int, dict[str, Any]] = {}
        while pending:
            schema = pending.pop()
            if isinstance(schema, dict) and id(schema) not in found:
                found[id(schema)] = schema
                for key in ("allOf", "anyOf", "oneOf"):
                    pending += schema[key] if isinstance(schema.get(key), list) else []
                pending += [schema.get("then"), schema.get("else")]
                if "$ref" in schema:
                    pending.append(self._target(schema["$ref"]) or {"additionalProperties": True})
        return list(found.values())

    def _target(self, reference: object) -> dict[str, Any]:
        """What a `$ref` within the schema names. Nothing is fetched."""
        start, *names = str(reference).split("/")
        schema = self.schema if start == "#" else {}
        for name in names:
            schema = _object(schema.get(name))
        return schema


class Offer(NamedTuple):
    """What one or more servers list."""

    tools: list[Tool]
    resources: list[str]
    """URIs, and templates for them."""
    prompts: list[str]

    def add(self, listing: Any) -> None:
        """Take in parsed JSON. Raises ValueError."""
        self.tools.extend(read_tools(listing))
        self.resources.extend(_texts(listing, "resources", "uri") + _texts(listing, "resourceTemplates", "uriTemplate"))
        self.prompts.extend(_texts(listing, "prompts", "name"))


def _texts(listing: Any, key: str, member: str) -> list[str]:
    items = _object(listing).get(key)
    values = [_object(item).get(member) for item in items] if isinstance(items, list) else []
    return [value for value in values if isinstance(value, str)]


def read_tools(listing: Any) -> list[Tool]:
    """The tools in parsed JSON. Raises ValueError."""
    if isinstance(listing, dict) and "jsonrpc" in listing:
        listing = listing.get("result")
    if isinstance(listing, dict) and isinstance(listing.get("tools"), list):
        if listing.get("nextCursor"):
            raise ValueError("it is only one page of the tools. Join the pages, or give --server")
        listing = listing["tools"]
    if isinstance(listing, dict) and all(isinstance(schema, dict) for schema in listing.values()):
        return [Tool(name, schema) for name, schema in listing.items()]
    if not isinstance(listing, list):
        raise ValueError(_SHAPES)
    return [_tool(_object(_object(item).get("function", item))) for item in listing]


def _tool(item: dict[str, Any]) -> Tool:
    name, description = item.get("name"), item.get("description")
    if not isinstance(name, str):
        raise ValueError(f"a tool has no name: {_SHAPES}")
    schema = next((_object(item[key]) for key in _SCHEMA_KEYS if key in item), {})
    read_only = _object(item.get("annotations")).get("readOnlyHint") is True
    return Tool(name, schema, description if isinstance(description, str) else "", read_only)


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _is_open(schema: dict[str, Any]) -> bool:
    return schema.get("additionalProperties", False) is not False or "patternProperties" in schema


def _lists_members(schema: dict[str, Any]) -> bool:
    return "properties" in schema or schema.get("additionalProperties") is False
