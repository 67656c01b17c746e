"""Check what a client asks to have verified, before any work is queued."""

import difflib
import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from csoai_extras.expectations import OPTIONS, Expectations, read_expectations
from csoai_extras.roots import Roots
from csoai_min import InputError

from .errors import HttpError
from .task import Inline, Source

MAX_ENTRIES = 100_000
MAX_PATH = 4096
MAX_ID = 255
_BUNDLE_MEMBERS = {"batch", "signed", "events"}
# How a name begins, in small letters alone, when its writer most likely meant an expectation.
_MEANT = re.compile(
    "fail(on|if)|maxage|requir(e|ed|es)(subjects?)?$|signedby|signerdid|subjectglob|expect(ations?|s)?$"
)


def check_benchmark(name: str, metadata: Mapping[str, Any], roots: Roots) -> None:
    """Refuse a benchmark that could never run, or would not run as its writer meant."""
    if not 0 < len(name) <= MAX_ID:
        raise _bad(f"benchmark_id must have 1 to {MAX_ID} characters, and has {len(name):,}")
    if "/" in name or name in (".", "..") or not name.isprintable():
        raise _bad(f"benchmark_id {name!r} cannot be part of a URL: it holds a / or a control code, or is only dots")
    _confine(_paths(metadata.get("bundles"), "metadata.bundles"), roots)
    expectations_of(metadata)


def job_sources(metadata: Mapping[str, Any]) -> list[Source]:
    """What a job of this benchmark verifies."""
    if paths := _paths(metadata.get("bundles"), "metadata.bundles"):
        return [paths]
    raise _bad("this benchmark's metadata.bundles is empty, so a job would verify nothing")


def expectations_of(metadata: Mapping[str, Any]) -> Expectations | None:
    """None if the metadata names none. Other members are the user's own, unless they look like a misspelt one."""
    for name in metadata.keys() - {"bundles", *OPTIONS}:
        letters = re.sub("[^a-z]", "", name[:100].lower())
        if _MEANT.match(letters) or difflib.get_close_matches(letters, OPTIONS, cutoff=0.76):
            raise _bad(
                f"metadata has {name!r}, which looks like a misspelt expectation. "
                f"They are {', '.join(OPTIONS)}, and stand beside bundles. If it is none, give it another name"
            )
    # The stack turns an empty ${env.NAME} into None, which must not switch an expectation off.
    given = {name: "" if metadata[name] is None else metadata[name] for name in OPTIONS if name in metadata}
    try:
        return read_expectations(given) if given else None
    except InputError as error:
        raise _bad(f"metadata.{error}") from None


def _confine(paths: Sequence[str], roots: Roots) -> None:
    """Refuse early what a job would refuse to read. The job checks again, since links can change."""
    for path in paths:
        if path not in roots:
            raise _bad(f"{path!r} cannot be among the bundles: it lies outside this server's bundle_roots")


def row_sources(rows: Sequence[Mapping[str, Any]], roots: Roots) -> list[Source]:
    """What each of `input_rows` names: paths, or a bundle carried in the row."""
    if not 0 < len(rows) <= MAX_ENTRIES:
        raise _bad(f"input_rows must hold 1 to {MAX_ENTRIES:,} rows")
    sources = [_row_source(row, f"input_rows[{number}]") for number, row in enumerate(rows)]
    _confine([path for source in sources if isinstance(source, list) for path in source], roots)
    return sources


def _row_source(row: Mapping[str, Any], name: str) -> Source:
    carried = not _BUNDLE_MEMBERS.isdisjoint(row)
    if ("bundle" in row) + ("bundles" in row) + carried != 1:
        raise _bad(f"{name} must hold just one of: `bundle`; `bundles`; or `batch`, `signed`, `events` and `event_id`")
    if "bundles" in row:
        if paths := _paths(row["bundles"], f"{name}.bundles"):
            return paths
        raise _bad(f"{name}.bundles is empty, so the row would verify nothing")
    bundle = row.get("bundle", row)
    if isinstance(bundle, Mapping):  # A bundle's members are all text, so nothing else need reach the child process.
        return Inline(name, {member: text for member, text in bundle.items() if isinstance(text, str)})
    if isinstance(bundle, str) and bundle.lstrip("\ufeff \t\r\n").startswith("{"):
        return Inline(name, bundle)
    return [_path(bundle, f"{name}.bundle")]


def _paths(value: object, name: str) -> list[str]:
    if not isinstance(value, list):
        raise _bad(f'{name} must be a list of batch folders, such as ["evidence/2026-10"]')
    if len(value) > MAX_ENTRIES:
        raise _bad(f"{name} may hold at most {MAX_ENTRIES:,} entries; list the folder that holds them instead")
    return [_path(entry, f"{name}[{number}]") for number, entry in enumerate(value)]


def _path(value: object, name: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_PATH:
        raise _bad(f"{name} must be a path: a string of 1 to {MAX_PATH:,} characters")
    if "\0" in value or value.encode(errors="replace").decode() != value:
        raise _bad(f"{name} must be a path, but holds a NUL or a lone surrogate")
    return value


def _bad(message: str) -> HttpError:
    return HttpError(HTTPStatus.BAD_REQUEST, message)
