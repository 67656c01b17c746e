"""Check what a client asks to have verified, before any work is queued."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from csoai_extras.roots import Roots

from .errors import HttpError
from .worker import Inline

MAX_ENTRIES = 100_000
MAX_PATH = 4096
_BUNDLE_MEMBERS = {"batch", "signed", "events"}


def benchmark_paths(metadata: Mapping[str, Any]) -> list[str]:
    """The paths that a benchmark lists."""
    return _paths(metadata.get("bundles"), "metadata.bundles")


def check_benchmark(metadata: Mapping[str, Any], roots: Roots) -> None:
    _confine(benchmark_paths(metadata), roots)


def _confine(paths: Sequence[str], roots: Roots) -> None:
    """Refuse early what a job would refuse to read. The job checks again, since links can change."""
    for path in paths:
        if path not in roots:
            raise _bad(f"{path!r} cannot be among the bundles: it lies outside this server's bundle_roots")


def row_sources(rows: Sequence[Mapping[str, Any]], roots: Roots) -> list[list[str] | Inline]:
    """What each of `input_rows` names: paths, or a bundle carried in the row."""
    if len(rows) > MAX_ENTRIES:
        raise _bad(f"input_rows may hold at most {MAX_ENTRIES:,} rows")
    sources = [_row_source(row, f"input_rows[{number}]") for number, row in enumerate(rows)]
    _confine([path for source in sources if isinstance(source, list) for path in source], roots)
    return sources


def _row_source(row: Mapping[str, Any], name: str) -> list[str] | Inline:
    carried = not _BUNDLE_MEMBERS.isdisjoint(row)
    if ("bundle" in row) + ("bundles" in row) + carried != 1:
        raise _bad(f"{name} must hold just one of: `bundle`; `bundles`; or `batch`, `signed`, `events` and `event_id`")
    if "bundles" in row:
        return _paths(row["bundles"], f"{name}.bundles")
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
