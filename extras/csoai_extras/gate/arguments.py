"""A call's arguments: as the tool will receive them, as a digest, and as a copy that a callback cannot change."""

import copy
import json
import os
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from .calls import Args, Call

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_MAX_DETAIL = 500


class UnfitArguments(ValueError):
    """The arguments do not fit the tool. `reason` quotes none of them, so it may be recorded; `detail` may."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason, self.detail = reason, detail


def as_received(call: Call) -> Args:
    """The arguments as the tool will receive them. Raises UnfitArguments."""
    if not isinstance(call.args, dict):
        raise UnfitArguments("the arguments are not an object")
    if call.parse is not None:
        try:
            return call.parse(call.args)
        except UnfitArguments:
            raise
        except ValueError as error:
            raise UnfitArguments("the arguments do not fit the tool's schema", str(error)[:_MAX_DETAIL]) from None
    if call.schema is not None:
        _validate(call.args, call.schema)
    return call.args


def _validate(args: Args, schema: Mapping[str, Any]) -> None:
    try:
        error = next(_validator(json.dumps(schema, default=dict)).iter_errors(args), None)
    except Exception as failure:  # A malformed schema, a reference that leads nowhere, or nesting without end.
        raise UnfitArguments(f"the tool's schema cannot be applied ({type(failure).__name__})") from None
    if error is not None:
        # The place in the schema, and not in the arguments: the model chooses the names there as well as the values.
        place = ".".join(map(str, error.absolute_schema_path))
        detail = f"At {error.json_path}: {error.message}"[:_MAX_DETAIL]
        raise UnfitArguments(f"the arguments do not fit the tool's schema ({place})", detail)


@lru_cache(maxsize=4096)
def _validator(schema_text: str) -> "Validator":
    from .schemas import validator_for  # It needs the [governance] extra.

    return validator_for(json.loads(schema_text))


def call_digest(tool: str, args: Args) -> str:
    """The same for equal calls, in any process. It tells 1 from 1.0 and from true, and ignores the order of keys."""
    try:
        text = json.dumps([tool, args], sort_keys=True, default=lambda value: {"$python": repr(value)})
    except Exception:  # Arguments that cannot be written down are like no others.
        text = os.urandom(16).hex()
    return sha256(text.encode()).hexdigest()


def private_copy(args: Args) -> Args:
    """A copy for a callback, so that it cannot change the call that runs."""
    try:
        return copy.deepcopy(args)
    except Exception:  # An object that cannot be copied, or nesting past the recursion limit.
        return copy.copy(args)
