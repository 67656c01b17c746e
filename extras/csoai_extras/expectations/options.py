"""The five expectations, and how they are read from a command line, a config file or a benchmark's metadata."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from csoai_min import INVALID, STATES, UNVERIFIABLE_KEY, InputError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Expectations(NamedTuple):
    """Made by `read_expectations`. docs/check.md says what each one means."""

    fail_on: tuple[str, ...] = ("DIVERGENT",)
    subject: tuple[str, ...] = ()
    require: tuple[str, ...] = ()
    max_age: str | None = None
    signer: tuple[str, ...] = ()


OPTIONS = Expectations._fields


def read_expectations(options: Mapping[str, Any]) -> Expectations:
    """Check the options, or raise InputError. A list may be given as one text, and None leaves the default."""
    read: dict[str, Any] = {}
    for name, value in options.items():
        if name not in OPTIONS:
            raise InputError(f"there is no expectation {name!r}; they are {', '.join(OPTIONS)}")
        if value is not None:
            read[name] = value if name == "max_age" else _texts(name, value)
    expectations = Expectations(**read)
    for word in expectations.fail_on:
        if word not in (*STATES, INVALID, UNVERIFIABLE_KEY):  # The last two fail anyway, but are natural to list.
            raise InputError(f"fail_on: {word!r} is not one of {', '.join(STATES)}")
    for signer in expectations.signer:
        if not signer.startswith("did:"):
            raise InputError(f"signer: {signer!r} is not a DID, such as did:web:example.org")
    if expectations.max_age is not None:
        seconds_in(expectations.max_age)
    return expectations


def seconds_in(age: object) -> int:
    """The seconds in an age such as 90s, 15m, 12h or 30d. A bare number is refused, since its unit would be a guess."""
    match = re.fullmatch("([0-9]{1,12})([smhd])", age) if isinstance(age, str) else None
    if not match:
        raise InputError(f"max_age: {age!r} is not a whole number with a unit, such as 90s, 15m, 12h or 30d")
    return int(match[1]) * _SECONDS[match[2]]


def _texts(name: str, value: Any) -> tuple[str, ...]:
    values = value if isinstance(value, (list, tuple)) else [value]
    # An unset ${VARIABLE} becomes empty text, which must not turn an expectation off.
    if not all(isinstance(each, str) and each for each in values):
        raise InputError(f"{name}: give text or a list of texts, none of them empty")
    return tuple(dict.fromkeys(values))
