"""Find the entries that match a resource's URI.

A server may take many URIs to mean one resource, and we cannot know which. So an entry grants only a URI that it
matches however that is read, while its rules, or its `deny`, apply to a URI that it matches on any reading.
"""

import re
import unicodedata
from collections.abc import Sequence
from urllib.parse import unquote

from .document import Entry
from .names import Index, matches

NOT_PLAIN = "no pattern grants a URI that holds `..`, `//` in its path, an encoded separator or the like"

_HOST = re.compile(r"[^:/?#]+://([^/?#]*)")
_QUERY = re.compile(r"[?#]")
_ENCODED_SEPARATOR = re.compile(r"%(?:2f|3f|23|25)", re.IGNORECASE)  # / ? # and % itself
_DOT_SEGMENT = re.compile(r"(?:^|[/:=?&#])\.[. ]*(?:[/;?&#]|$)")


def is_plain(uri: str) -> bool:
    """Whether a URI has nothing that could lead a server out of the place that it seems to name."""
    decoded, host = unquote(uri), _HOST.match(uri)
    address = _address(uri)
    return (
        decoded.isprintable()
        and decoded == decoded.strip()
        and not any(mark in decoded for mark in "\\\ufffd")  # The second stands for bytes that are not UTF-8.
        and not _DOT_SEGMENT.search(decoded)
        and not _ENCODED_SEPARATOR.search(address)
        and "//" not in address[host.end() if host else 0 :]
        and not (host and "@" in unquote(host[1]))
    )


class Uris:
    """The entries for resources."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._folded = Index(([_fold(part) for part in _parts(entry.name)], entry) for entry in entries)
        self._one_rule_for_all = all(entry.name == "*" for entry in entries)

    def find(self, uri: str) -> list[Entry]:
        """Every entry that applies to the URI. None at all means that it is not granted."""
        whole, address = _fold(unquote(uri)), _fold(unquote(_address(uri))).rstrip("/")
        readings = {whole, address, address + "/"}
        found = list({entry.name: entry for reading in readings for entry in self._folded.find(reading)}.values())
        if self._one_rule_for_all or any(_names_for_sure(entry.name, uri) for entry in found):
            return found
        return [entry for entry in found if not entry.grants]


def _names_for_sure(pattern: str, uri: str) -> bool:
    if "*" not in pattern and pattern == uri:
        return True
    if not is_plain(uri) or not matches(_parts(pattern), unquote(uri)):
        return False
    # A star must not reach into the query or out of the host: `/docs/*.md` is not `/docs/key?.md`.
    if not matches(_parts(_address(pattern)), unquote(_address(uri))):
        return False
    wanted, host = _HOST.match(pattern), _HOST.match(uri)
    return not wanted or (host is not None and matches(_parts(wanted[1]), unquote(host[1])))


def _parts(pattern: str) -> list[str]:
    return [unquote(part) for part in pattern.split("*")]


def _address(uri: str) -> str:
    """The URI without its query and fragment."""
    return _QUERY.split(uri, maxsplit=1)[0]


def _fold(text: str) -> str:
    """Text as a file system that ignores case would compare it."""
    return unicodedata.normalize("NFD", text.casefold())
