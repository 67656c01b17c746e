# SPDX-License-Identifier: Apache-2.0
"""Verify signed CSOAI evidence offline: `python csoai_min.py verify PATH... --did FILE`.

This file stands alone and fetches nothing. It needs Python 3.10 or later and PyNaCl.
Trust runs from a pinned key to the envelope's payload, then to batch.json, then to events.jsonl. The checks run
in this order, the first failure decides, and the code carries the same numbers:

 1. The envelope is JSON that reads one way, in a known version, with the algorithm Ed25519.
 2. The key that it names is pinned, and its DID document lets it sign now.
 3. That key's signature over the payload verifies.
 4. The signed file has the digest in the payload. For a file that is not a batch, this is the last check.
 5. batch.json is in a known version.
 6. events.jsonl has the digest in batch.json.
 7. Every event's id recomputes, and the ids are those that batch.json lists, in order.
 8. Every count in batch.json is true.
 9. Each event supports its state word. One that does not is UNCHECKABLE, and its batch stays VALID.
"""

from __future__ import annotations

import argparse
import base64
import errno
import gc
import io
import json
import os
import re
import signal
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime, timezone
from decimal import Decimal
from functools import cache, partial
from hashlib import sha256
from itertools import chain, islice
from math import inf
from typing import Any, BinaryIO, Final, Literal, NamedTuple, Union

__version__ = "0.2.0"
__all__ = [  # noqa: RUF022 (docs/verify.md describes the first three lines, and docs/auditing.md the rest)
    "VALID", "INVALID", "UNVERIFIABLE_KEY", "UNCHECKABLE", "STATES", "Event", "InputError", "Keys", "Result",
    "load_keys", "verify_bundle", "verify_bytes", "verify_dir", "verify_each", "verify_file", "link_corrections",
    "canonical_json",
    "BATCH_FILES", "BATCH_SCHEMA", "ENVELOPE_SCHEMA", "EVENT_SCHEMA", "OUTSIDE_ID", "StrPath", "Verification",
    "MAX_BUNDLE", "MAX_DEPTH", "MAX_LOADED", "MAX_SMALL", "MAX_STREAMED", "MIB", "JsonPair", "Refusal", "Target",
    "did_of", "find_evidence", "id_bytes", "judge_event", "parse_json", "parse_time", "read_bundle",
    "exit_status", "main", "printable", "process_map", "usable_cores", "write_lines",
]  # fmt: skip

# ======== Part 1 decides every verdict, and uses nothing from part 2. First come the results.

StrPath = Union[str, os.PathLike[str]]  # noqa: UP007 (with `|`, Python 3.9 would exit 1, which means INVALID)
Verification = Literal["VALID", "INVALID", "UNVERIFIABLE_KEY", "UNCHECKABLE"]
VALID: Final = "VALID"
INVALID: Final = "INVALID"
UNVERIFIABLE_KEY: Final = "UNVERIFIABLE_KEY"
UNCHECKABLE: Final = "UNCHECKABLE"
STATES: Final = ("CONSISTENT", "DIVERGENT", "PARTIAL", "UNMEASURED", "UNCHECKABLE", "NOT_DISCRIMINATING")
ENVELOPE_SCHEMA: Final = "csoai.signed-run/0.1"
BATCH_SCHEMA: Final = "csoai.evidence-batch/0.1"
EVENT_SCHEMA: Final = "csoai.evidence-event/0.1"
BATCH_FILES: Final = ("batch.json", "batch.signed.json", "events.jsonl")
OUTSIDE_ID: Final = ("event_id", "signature", "anchors")

MIB: Final = 1 << 20
MAX_STREAMED: Final = 4096 * MIB  # events.jsonl, or any other signed file
MAX_LOADED: Final = 512 * MIB  # batch.json, which is parsed only once it is known to be signed
MAX_BUNDLE: Final = 32 * MIB  # an evidence bundle's text, which is not signed, and may take 50 times this in memory
MAX_SMALL: Final = 16 * MIB  # an envelope, a DID document, or one line of events.jsonl
MAX_DEPTH: Final = 200  # objects and arrays inside each other
_CHUNK = MIB // 4  # how much of a file is read, or sent to a worker, at a time


class InputError(ValueError):
    """Something that the caller chose, such as a DID document, cannot be used. Bad evidence never raises this."""


class Refusal(Exception):
    """A failed check. The verify functions turn it into a Result."""

    def __init__(self, verification: Verification, reason: str) -> None:
        super().__init__(verification, reason)
        self.verification: Verification = verification
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


class Event(NamedTuple):
    """One event of a VALID batch. `reason` says why its state or value is not the one that was signed."""

    event_id: str
    state: str
    subject: str | None
    method: str | None
    value: float | None
    reason: str | None
    superseded_by: str | None
    line: bytes | None
    read_at: str | None = None

    @property
    def data(self) -> dict[str, Any]:
        """The whole event as signed, parsed anew from the verified bytes."""
        if self.line is None:
            raise ValueError("the whole event is not held, since it was verified with keep_events=False")
        return dict(json.loads(self.line))

    def otel(self) -> dict[str, Any]:
        """The attributes of an OpenTelemetry `gen_ai.evaluation.result` event."""
        attributes = {
            "gen_ai.evaluation.name": self.method or "csoai-evidence",
            "gen_ai.evaluation.score.label": self.state,
            "gen_ai.evaluation.score.value": None if self.value is None else float(self.value),
            "gen_ai.evaluation.explanation": _text(self.data, "claim", "text"),
            "csoai.event_id": self.event_id,
        }
        return {name: value for name, value in attributes.items() if value is not None}


class Result(NamedTuple):
    """The verdict on one batch, file or bundle. Only a VALID one is truthy or has the fields after `reason`."""

    bundle: str
    verification: Verification
    reason: str
    signer: str | None = None
    events: tuple[Event, ...] = ()
    corrections: tuple[tuple[str, str], ...] = ()  # (the id superseded, the id of its correction)
    sha256: str | None = None  # of the signed file
    record: bytes | None = None  # batch.json
    as_of: str | None = None

    def __bool__(self) -> bool:
        return self.verification == VALID

    def __repr__(self) -> str:
        return f"<Result {self.verification} {self.bundle!r}: {self.reason}>"

    def rows(self) -> Iterator[dict[str, Any]]:
        """A row for each event, or one row when there is no event to show."""
        bare = {"bundle": self.bundle, "verification": self.verification, "state": None if self else self.verification}
        bare |= {"event_id": None, "subject": None, "method": None, "reason": self.reason, "signer": self.signer}
        if not self.events:
            yield bare
        for event_id, state, subject, method, value, reason, superseded_by, _, _ in self.events:
            row: dict[str, Any] = dict(bare, event_id=event_id, state=state, subject=subject, method=method)
            row["reason"] = reason or self.reason
            if value is not None:
                row["value"] = value
            if superseded_by:
                row["superseded_by"] = superseded_by
            yield row

    def otel(self) -> list[dict[str, Any]]:
        """OpenTelemetry attributes for each row."""
        bare = {"gen_ai.evaluation.name": "csoai-evidence", "gen_ai.evaluation.score.label": self.verification}
        return [event.otel() for event in self.events] or [bare]

    def select(self, event_id: str) -> Result:
        """This result for one event alone. To cite an event that a VALID batch does not hold is INVALID."""
        for event in self.events:
            if event.event_id == event_id:
                return self._replace(events=(event,))
        return Result(self.bundle, INVALID, f"event_id {_show(event_id)} is not in the signed batch") if self else self


def link_corrections(results: Iterable[Result]) -> list[Result]:
    """Mark each event that a correction by the same DID supersedes. Of several, the latest signed `as_of` wins."""
    linked = list(results)
    by_did: dict[str, dict[str, str]] = defaultdict(dict)
    correcting = [result for result in linked if result.corrections]
    for result in sorted(correcting, key=lambda result: (parse_time(result.as_of) or -inf, result.sha256 or "")):
        by_did[did_of(result.signer)].update(result.corrections)
    for index, result in enumerate(linked):
        if newer := by_did[did_of(result.signer)]:
            events = (e._replace(superseded_by=newer[e.event_id]) if e.event_id in newer else e for e in result.events)
            linked[index] = result._replace(events=tuple(events))
    return linked


def did_of(key_id: str | None) -> str:
    """The DID that a key's id belongs to."""
    return (key_id or "").partition("#")[0]


def parse_time(text: Any) -> float | None:
    """An ISO 8601 date or time in seconds since 1970, or None if it is not one. With no zone it is in UTC."""
    try:
        if sys.version_info < (3, 11):  # It needs six digits in a fraction, and reads no Z.
            text = re.sub(r"\.\d+", lambda fraction: fraction[0].ljust(7, "0")[:7], text)
        moment = datetime.fromisoformat(text.upper().replace("Z", "+00:00"))
    except (AttributeError, TypeError, ValueError):
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)).timestamp()


def _show(value: object) -> str:
    """Untrusted content as it may stand in a reason: quoted, escaped and short."""
    text = repr(value)
    return text if len(text) <= 200 else text[:200] + "..."


def _text(value: Any, *names: str) -> str | None:
    """The non-empty string at a path of members, if there is one."""
    try:
        for name in names:
            value = value[name]
    except (KeyError, TypeError):
        return None
    return value if type(value) is str and value else None


def _check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(UNCHECKABLE, f"{name} is larger than the limit of {limit // MIB} MiB")


# ---- JSON: written canonically, read strictly. In a string, `_dumps` escapes just what RFC 8785 §3.2.2.2 says to.

_dumps = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, sort_keys=True, separators=(",", ":")
).encode


def canonical_json(value: Any) -> bytes:
    """The RFC 8785 bytes of a value, except that an integer keeps all its digits. Raises ValueError if it has none."""
    try:
        return _serialise(value, _rfc_number, _rfc_order).encode()
    except (TypeError, RecursionError) as error:
        raise ValueError(f"not representable as JSON: {error}") from None


def _serialise(value: Any, number: Callable[[float], str], order: Callable[[Any], list[str]]) -> str:
    if type(value) is str:
        return _dumps(value)
    if isinstance(value, dict):
        members = [f"{_dumps(name)}:{_serialise(value[name], number, order)}" for name in order(value)]
        return "{" + ",".join(members) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join([_serialise(item, number, order) for item in value]) + "]"
    if isinstance(value, float):
        return number(value)
    if type(value) is int:
        return str(value)
    return "null" if value is None else _dumps(value)


def _rfc_order(members: Iterable[str]) -> list[str]:
    """RFC 8785 §3.2.3: by UTF-16 code unit."""
    if "".join(members).isascii():
        return sorted(members)
    return sorted(members, key=lambda name: name.encode("utf-16-be", "surrogatepass"))


def _javascript_order(members: Iterable[str]) -> list[str]:
    """A JavaScript object lists array indexes first, in numeric order."""
    indexes = {name for name in members if re.fullmatch("0|[1-9][0-9]{0,9}", name) and int(name) < 2**32 - 1}
    return sorted(indexes, key=int) + [name for name in _rfc_order(members) if name not in indexes]


def _rfc_number(number: float) -> str:
    """RFC 8785 §3.2.2.3: Python's shortest digits, laid out as ECMAScript does."""
    if 1e-6 <= abs(number) < 1e21:
        text = repr(float(number))
        return f"{Decimal(text):f}" if "e" in text else text.removesuffix(".0")
    return _dumps(number).replace("e-0", "e-") if number else "0"


def _issuer_number(number: float) -> str:
    """The issuer's event builder writes a whole float with its exact digits. That differs from the RFC past 2^53."""
    return str(int(number)) if number.is_integer() and abs(number) < 1e21 else _rfc_number(number)


def parse_json(data: bytes | str, name: str = "the text") -> Any:
    """Parse JSON that can be read in only one way. Raises Refusal: INVALID, or UNCHECKABLE past a limit."""
    try:
        with suppress(RecursionError):
            value = json.loads(data, object_pairs_hook=_unique_members, parse_constant=_no_constant)
            if not _too_deep(value, data):
                return value
    except json.JSONDecodeError as error:  # Only some Pythons get to the end of very many unclosed brackets.
        if sum(map(error.doc.count, "[{")) - sum(map(error.doc.count, "]}")) <= MAX_DEPTH:
            place = f"line {error.lineno}, column {error.colno}" if "\n" in error.doc else f"column {error.colno}"
            raise Refusal(INVALID, f"{name} is not well-formed JSON at {place}: {error.msg}") from error
    except (UnicodeError, Refusal) as error:
        raise Refusal(INVALID, f"{name} is not well-formed JSON: {error}") from None
    except ValueError:
        raise Refusal(UNCHECKABLE, f"{name} holds an integer past Python's limit on digits") from None
    raise Refusal(UNCHECKABLE, f"{name} nests deeper than the limit of {MAX_DEPTH} levels")


def _unique_members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise Refusal(INVALID, f"the member {_show(name)} is repeated, so it reads two ways")
    return members


def _no_constant(word: str) -> None:
    raise Refusal(INVALID, f"{word} is not a JSON number")


def _too_deep(value: Any, source: Any) -> bool:
    """Whether a value nests past the limit. Most sources hold too few brackets for that, which is quicker to see."""
    square, curly = "[{" if isinstance(source, str) else b"[{"
    return source.count(square) + source.count(curly) > MAX_DEPTH and any(islice(_levels(value), MAX_DEPTH, None))


def _levels(value: Any) -> Iterator[list[Any]]:
    """The objects and arrays at each depth of a parsed value, from the outside in."""
    inside: Iterable[Any] = [value]
    while level := [item for item in inside if type(item) is dict or type(item) is list]:
        yield level
        inside = chain.from_iterable(item.values() if type(item) is dict else item for item in level)


# ---- Pinned keys. PyNaCl is imported where it is used, so that without it the command does not exit as for INVALID.

_OTHER_PURPOSES = ("authentication", "keyAgreement", "capabilityInvocation", "capabilityDelegation")
_NOT_ASSERTING = "is not in assertionMethod, so its purpose is not to sign. To trust it, add its id there in your copy"
_SECRET_NAME = r"(?i)seed|(private|secret)_?key_?(jwk|multibase|base58|base64|hex|pem)?"  # Our key file has a seed.


class Keys:
    """The keys of the pinned DID documents, by whole id. Made by `load_keys`."""

    def __init__(self) -> None:
        self._publics: dict[str, bytes] = {}
        self._bars: dict[str, list[tuple[float, float, str]]] = {}  # from when, until when and why each may not sign

    def pinned(self) -> dict[str, bytes]:
        """Every pinned public key by its id, whether or not it may still sign."""
        return dict(self._publics)

    def find(self, key_id: str) -> bytes:
        """Check 2. The time of signing is not signed, so a key's life is judged by the clock now."""
        if key_id not in self._publics:
            raise Refusal(UNVERIFIABLE_KEY, f"no pinned DID document has the Ed25519 key {_show(key_id)}")
        for start, end, why in self._bars[key_id]:
            if start <= time.time() < end:
                raise Refusal(UNVERIFIABLE_KEY, f"the key {_show(key_id)} {why}")
        return self._publics[key_id]

    def verify(self, key_id: str, message: bytes, signature: bytes) -> None:
        """Raise Refusal unless that key signed the message. libsodium refuses malleable and small-order forms."""
        from nacl import exceptions, signing

        try:
            signing.VerifyKey(self.find(key_id)).verify(message, signature)
        except (exceptions.BadSignatureError, exceptions.ValueError):
            raise Refusal(INVALID, f"the signature does not verify with the pinned key {_show(key_id)}") from None

    def _pin(self, data: bytes) -> None:
        """Add the keys of one DID document. Whatever any document says against a key holds."""
        _check_size("it", len(data), MAX_SMALL)
        if data.lstrip().startswith(b"<"):
            raise ValueError("it is HTML or XML, perhaps a saved error page")
        if b"PRIVATE KEY-----" in data or _holds_private_key(document := parse_json(data, "it")):
            raise ValueError("it holds private key material, which only the signer may have. Pin the public document")
        did = _text(document, "id") or ""
        if not did.startswith("did:"):
            raise ValueError('it has no "id" that starts with "did:"')

        def listed(*sections: str) -> Iterator[tuple[str, Any]]:
            for entries in map(document.get, sections):
                for entry in entries if isinstance(entries, list) else [entries]:
                    key_id = _text(entry) or _text(entry, "id") or ""
                    yield did + key_id if key_id.startswith("#") else key_id, entry

        asserting = dict(listed("assertionMethod"))
        other_purpose = dict(listed(*_OTHER_PURPOSES))
        methods = listed("verificationMethod", "assertionMethod", *_OTHER_PURPOSES)
        own = [(key_id, method) for key_id, method in methods if did_of(key_id) == did and _public_key(method)]
        if not own:
            raise ValueError("it holds no usable Ed25519 key of its own DID")
        for key_id, method in own:
            public = _public_key(method)
            if self._publics.setdefault(key_id, public) != public:
                raise ValueError(f"two different keys are pinned as {_show(key_id)}")
            self._bars.setdefault(key_id, []).extend(_bars(method, did))
            if key_id not in asserting and ("assertionMethod" in document or key_id in other_purpose):
                self._bars[key_id].append((-inf, inf, _NOT_ASSERTING))


def _holds_private_key(document: Any) -> bool:
    objects = [item for level in _levels(document) for item in level if type(item) is dict]
    jwk_secret = any("kty" in each and ("d" in each or "k" in each) for each in objects)
    return jwk_secret or any(each[name] and re.fullmatch(_SECRET_NAME, name) for each in objects for name in each)


def _bars(method: dict[str, Any], did: str) -> Iterator[tuple[float, float, str]]:
    """What a key's own entry says against it. A time that cannot be read bars the key at all times."""
    for member, verb in (("revoked", "is revoked"), ("expires", "has expired"), ("validUntil", "has expired")):
        if (mark := method.get(member)) is not None and mark is not False:
            yield parse_time(mark) or -inf, inf, f"{verb} ({member}: {_show(mark)})"
    if (mark := method.get("validFrom")) is not None:
        start = parse_time(mark)
        yield -inf, inf if start is None else start, f"is valid only from {_show(mark)}"
    if (status := method.get("status")) is not None and str(status).lower() != "active":
        yield -inf, inf, f"has the status {_show(status)}"
    if (controller := method.get("controller")) not in (None, did, [did]):
        yield -inf, inf, f"has the controller {_show(controller)}, which is not its own DID"
    if _text(method, "publicKeyJwk", "use") not in (None, "sig"):
        yield -inf, inf, "is listed only for another purpose than signing"


def _public_key(method: Any) -> bytes:
    """A verification method's Ed25519 key. Other types, and damaged keys, give no bytes."""
    from nacl.bindings import crypto_core_ed25519_is_valid_point

    public = b""
    with suppress(ValueError):
        if (_text(method, "publicKeyJwk", "kty"), _text(method, "publicKeyJwk", "crv")) == ("OKP", "Ed25519"):
            public = base64.urlsafe_b64decode((_text(method, "publicKeyJwk", "x") or "") + "==")
        elif (text := _text(method, "publicKeyMultibase") or "").startswith("z"):
            prefixed = _from_base58(text[1:])
            public = prefixed[2:] if prefixed.startswith(b"\xed\x01") else b""
        elif (_text(method, "type") or "").startswith("Ed25519"):
            public = _from_base58(_text(method, "publicKeyBase58") or "")
    return public if len(public) == 32 and crypto_core_ed25519_is_valid_point(public) else b""


def _from_base58(text: str) -> bytes:
    number = 0
    for character in text[:64]:  # Longer text is no key, and still decodes to more than one.
        number = number * 58 + "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz".index(character)
    return bytes(len(text) - len(text.lstrip("1"))) + number.to_bytes((number.bit_length() + 7) // 8, "big")


# ---- Events: checks 7 and 9


def id_bytes(event: Mapping[str, Any]) -> bytes:
    """The bytes whose digest is an event's id. Raises ValueError if it has an id and neither form gives it."""
    body = {name: value for name, value in event.items() if name not in OUTSIDE_ID}
    encoded = canonical_json(body)
    if event.get("event_id") not in (None, "sha256:" + sha256(encoded).hexdigest()):
        encoded = _serialise(body, _issuer_number, _rfc_order).encode()
        if event["event_id"] != "sha256:" + sha256(encoded).hexdigest():
            raise ValueError("its event_id is not the digest of its content")
    return encoded


def _identify(line: bytes, name: str) -> Any:
    """Check 7 for one line, by the reference path. Returns its event, or None if it is blank."""
    try:
        text = line.decode().removeprefix("\ufeff")
        if not text.strip():
            return None
        event = parse_json(text, name)
        if not _text(event, "event_id"):
            raise ValueError("it is not an object with an event_id")
        id_bytes(event)
    except ValueError as error:
        raise Refusal(INVALID, f"{name}: {error}") from None
    return event


# After a byte of a member's name, the next quote is either followed by a colon or escaped.
_EF_IN_A_NAME = re.compile(rb'\xef[^"\xef]*(":|\\")')


def _identify_quickly(line: bytes, pair: JsonPair) -> Any:
    """The short cut. It accepts a line that `_identify` would accept, or returns None to leave it to `_identify`."""
    try:
        event = pair.parse(line)
        body = {**event}
        outside = {name: body.pop(name) for name in OUTSIDE_ID if name in body}
        encoded = pair.encode(body)
        quotes = encoded.count(b'"') + pair.encode(outside).count(b'"')
    except Exception:
        return None
    if outside.get("event_id") != "sha256:" + sha256(encoded).hexdigest():
        return None
    # The parser drops a repeated member, which loses quotes. Only the escape \u0022 could make up for them.
    if quotes != line.count(b'"') or (0x5C in line and b"\\u0022" in line):
        return None
    # The encoder's order is RFC 8785's unless a name holds U+E000 to U+FFFF, which in UTF-8 start with EE or EF.
    if 0xEE in encoded or (0xEF in encoded and _EF_IN_A_NAME.search(encoded)):
        return None
    if type(event.get("value")) is Decimal or _too_deep(event, line):
        return None
    return event


def _read_float(text: str) -> float:
    number = float(text)
    if number and not 1e-4 <= abs(number) < 2**53:
        raise ValueError("Python and RFC 8785 may write this number differently")
    return int(number) if number.is_integer() else number


class JsonPair:
    """The short cut's parser and encoder. To get RFC 8785's digits, `parse` may turn a float into an int or Decimal."""

    name = "the standard library's json"
    _decoder = json.JSONDecoder(parse_float=_read_float)

    def parse(self, line: bytes) -> Any:
        return self._decoder.decode(line.decode())

    def encode(self, value: Any) -> bytes:
        return _dumps(value).encode()


_STDLIB = JsonPair()


def judge_event(event: dict[str, Any]) -> tuple[str, str | None, str | None, float | None, str | None]:
    """Check 9: the state, subject, method and value to report, and what is wrong with the event, if anything."""
    state, value = event.get("state"), event.get("value")
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # 3.0 and 3 give the same id, so they are reported alike.
    subject, method = _text(event, "subject", "locator"), _text(event, "method", "id")
    got = _text(event, "negative_control", "got")
    if event.get("schema") != EVENT_SCHEMA:
        fault = f"its schema is {_show(_text(event, 'schema'))}, not {EVENT_SCHEMA}"
    elif state not in STATES:
        fault = f"its state is {_show(_text(state))}, not one of {', '.join(STATES)}"
    elif not (subject and method):
        fault = f"it says {state}, but lacks subject.locator or method.id"
    elif state == "CONSISTENT" and (got in (None, "NOT_RUN") or got != event["negative_control"].get("expected")):
        fault = "it says CONSISTENT, but has no negative control that was run and gave what was expected"
    elif value is None or (state not in ("UNMEASURED", "UNCHECKABLE") and _is_number(value)):
        return state, subject, method, value, None  # Real events break the issuer's schema in other members.
    else:
        return state, subject, method, None, f"its value is not a number that a {state} event can carry"
    return UNCHECKABLE, subject, method, None, fault


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def _read_block(pair: JsonPair, keep_events: bool, block: tuple[int, bytes]) -> tuple[Any, ...]:
    """Checks 7 and 9 on some lines. Returns plain lists, which pass cheaply between processes, and the first fault."""
    first_number, data = block
    ids, rows, words, corrections = [], [], [], []
    share: Callable[[Any, Any], Any] = {}.setdefault  # Most rows repeat some texts. One copy of each saves memory.
    for number, line in enumerate(data.split(b"\n"), first_number):
        if len(line) > MAX_SMALL:
            _check_size(f"events.jsonl line {number}", len(line), MAX_SMALL)
        try:
            event = line and (_identify_quickly(line, pair) or _identify(line, f"events.jsonl line {number}"))
        except Refusal as fault:
            return [], [], [], [], fault
        if not event:
            continue
        state, subject, method, value, reason = judge_event(event)
        reason = reason and f"events.jsonl line {number}: {reason}"
        read_at = _text(event, "claim", "read_at")
        state, method, read_at = share(state, state), share(method, method), share(read_at, read_at)
        ids.append(event["event_id"])
        rows.append((state, subject, method, value, reason, None, line if keep_events else None, read_at))
        words.append(event.get("state"))
        if event.get("supersedes") and (older := _text(event, "supersedes", "event_id")):
            corrections.append((older, event["event_id"]))
    return ids, rows, Counter(word for word in words if type(word) is str), corrections, None


# ---- Envelopes, files, batches and bundles: checks 1 to 8

_Open = Callable[[str], BinaryIO]  # opens a file of one folder, by its name
_ReadBlocks = Callable[[Iterable[tuple[int, bytes]]], Iterable[Any]]  # maps `_read_block`, in one process or several


class _File:
    """One reading of a file. The bytes that are hashed are the bytes that are parsed."""

    def __init__(self, open_file: _Open, name: str, limit: int) -> None:
        self.open_file, self.name = open_file, name
        self.digest = sha256()
        self.size = 0
        self.line = 1  # where the chunk in hand starts
        self.chunks = self._read(limit)

    def _read(self, limit: int) -> Iterator[bytes]:
        """Each chunk ends with an LF, unless its last line ends the file or is too long."""
        try:
            with self.open_file(self.name) as file:
                _check_size(self.name, file.seek(0, os.SEEK_END), limit)
                file.seek(0)
                while chunk := file.read(_CHUNK) + file.readline(MAX_SMALL + 1):
                    self.digest.update(chunk)
                    self.size += len(chunk)
                    _check_size(self.name, self.size, limit)  # It may have grown.
                    yield chunk
                    self.line += chunk.count(b"\n")
        except (OSError, ValueError) as error:
            raise Refusal(UNCHECKABLE, f"cannot read {self.name}: {getattr(error, 'strerror', error)}") from None

    def check_digest(self, signed: str, fault: Refusal | None = None) -> None:
        """Checks 4 and 6. Signed bytes are never normalised."""
        deque(self.chunks, maxlen=0)  # Hash whatever is left.
        if self.digest.hexdigest() == signed.lower():
            return
        reason = f"{self.name} differs from what was signed"
        with suppress(Refusal):  # This second reading only words the reason.
            data = b"".join(_File(self.open_file, self.name, 64 * MIB).chunks)
            plain = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").removesuffix(b"\n")
            resaved = (sha256(plain.replace(b"\n", end) + last) for end in (b"\n", b"\r\n") for last in (b"", end))
            if sha256(data).digest() == self.digest.digest() and signed.lower() in [r.hexdigest() for r in resaved]:
                reason += ", but only in line ends (CRLF or LF) or a byte order mark, as a Windows checkout or an"
                reason += " editor leaves it. Copy it as binary, or mark it -text in .gitattributes"
        raise Refusal(INVALID, f"{reason} ({fault})" if fault else reason)


def _check_envelope(open_file: _Open, name: str, keys: Keys) -> tuple[str, dict[str, str]]:
    """Checks 1 to 3. Returns the signer and the payload's `artifact`. Nothing else in an envelope is reported."""
    envelope = parse_json(b"".join(_File(open_file, name, MAX_SMALL).chunks), name)
    schema, signs = _text(envelope, "schema"), _text(envelope, "payload", "artifact", "sha256")
    flat = schema == "csoai.signed-artifact/0.1"  # The issuer's other layout, with no `alg` and no `payload_sha256`.
    if not (flat or schema == ENVELOPE_SCHEMA or (schema is None and (signs or name in BATCH_FILES))):  # 1
        raise Refusal(UNCHECKABLE, f"{name} has the schema {_show(schema)}, which this version does not know")
    proof = envelope.get("signature") if signs and not flat else envelope
    key_id, signature = _text(proof, "key" if flat else "did"), _text(proof, "sig_ed25519")
    digest = _text(proof, "payload_sha256")
    if not (signs and key_id and signature and (digest or flat)):
        raise Refusal(INVALID, f"{name} is malformed: it lacks a digest, the key's id or the signature")
    if (algorithm := proof.get("alg", "Ed25519" if flat else None)) != "Ed25519":
        raise Refusal(INVALID, f"{name} names the algorithm {_show(algorithm)}, but this format has only Ed25519")
    keys.find(key_id)  # 2
    # 3. Signers serialise a payload in three ways. Each writes the whole value, so the choice cannot hide an edit.
    for number, order in ((_rfc_number, _rfc_order), (_rfc_number, _javascript_order), (_dumps, sorted)):
        with suppress(Refusal, ValueError):  # JavaScript escapes half a surrogate pair, as this error handler does.
            message = _serialise(envelope["payload"], number, order).encode(errors="backslashreplace")
            if digest is None or digest.lower() == sha256(message).hexdigest():
                keys.verify(key_id, message, base64.b16decode(signature, casefold=True))
                return key_id, envelope["payload"]["artifact"]
    keys.find(key_id)  # A key that expired just now is no reason for an accusation.
    raise Refusal(INVALID, f"{name}: the signature or payload_sha256 does not verify with the key {_show(key_id)}")


def _check_file(label: str, keys: Keys, open_file: _Open, name: str, envelope: str) -> Result:
    signer, artifact = _check_envelope(open_file, envelope, keys)
    signed_path = _text(artifact, "path") or ""
    try:
        _File(open_file, name, MAX_STREAMED).check_digest(artifact["sha256"])  # 4
    except Refusal:
        if _payload_means(name, envelope, signed_path):
            raise
        raise Refusal(UNCHECKABLE, f"{envelope} signs {_show(signed_path)}, and not {name}") from None
    reason = f"{name} is as signed; no file that it names was checked"
    return Result(label, VALID, reason, signer, sha256=artifact["sha256"].lower())


def _payload_means(name: str, envelope: str, signed_path: str) -> bool:
    """Whether this is the file that was signed. X.signed.json may belong to X.pdf, and not to the X.json beside it."""
    stem, signed_name = envelope.removesuffix(".signed.json"), os.path.basename(signed_path)
    if stem in (signed_name, os.path.splitext(signed_name)[0]):
        return name == signed_name
    return name == stem or os.path.splitext(signed_name)[1] in ("", os.path.splitext(name)[1])  # Both were renamed.


def _check_batch(label: str, keys: Keys, open_file: _Open, read_blocks: _ReadBlocks) -> Result:
    signer, artifact = _check_envelope(open_file, "batch.signed.json", keys)
    record_file = _File(open_file, "batch.json", MAX_LOADED)
    record = b"".join(record_file.chunks)
    record_file.check_digest(artifact["sha256"])  # 4
    batch = parse_json(record, "batch.json")
    if (schema := _text(batch, "schema")) != BATCH_SCHEMA:  # 5
        raise Refusal(UNCHECKABLE, f"batch.json has the schema {_show(schema)}, which this version does not know")
    listed = batch.get("event_ids")
    if type(listed) is not list or not _text(batch, "events_file", "sha256"):
        raise Refusal(INVALID, "batch.json lacks events_file.sha256 or event_ids")

    file = _File(open_file, "events.jsonl", MAX_STREAMED)  # Never `events_file.name`, which could point anywhere.
    events: list[Event] = []
    words: Counter[str] = Counter()
    corrections, fault = [], None
    for ids, rows, some_words, some_corrections, fault in read_blocks((file.line, chunk) for chunk in file.chunks):
        expected = listed[len(events) : len(events) + len(ids)]
        if ids != expected:
            fault = Refusal(INVALID, "events.jsonl does not hold the events that batch.json lists, in that order")
        if fault:  # It counts only once the bytes are known to be the signed ones.
            break
        events += [Event(event_id, *row) for event_id, row in zip(expected, rows, strict=True)]
        words.update(some_words)
        corrections += some_corrections
    file.check_digest(batch["events_file"]["sha256"], fault)  # 6
    if fault or len(listed) != len(events):  # 7
        raise fault or Refusal(INVALID, f"batch.json lists {len(listed)} events, but events.jsonl holds {len(events)}")
    _check_counts(batch, len(events), file.size, words)  # 8
    reason = "batch.json and events.jsonl are as signed" + ("" if events else ", and hold no events")
    digest, as_of = record_file.digest.hexdigest(), _text(batch, "as_of")
    result = Result(label, VALID, reason, signer, tuple(events), tuple(corrections), digest, record, as_of)
    return link_corrections([result])[0] if corrections else result


def _check_counts(batch: dict[str, Any], n_events: int, size: int, words: Counter[str]) -> None:
    for name, true in (("n_events", n_events), ("bytes", size)):
        count = batch["events_file"].get(name)
        if count is not None and not (_is_number(count) and count == true):
            raise Refusal(INVALID, f"batch.json gives events_file.{name} as {_show(count)}, but it is {true}")
    counts = batch.get("state_counts")
    well_formed = type(counts) is dict and all(map(_is_number, counts.values()))
    if counts is not None and not (well_formed and Counter(counts) == words):  # A word that is left out counts as 0.
        raise Refusal(INVALID, f"batch.json gives state_counts as {_show(counts)}, not {_show(dict(words))}")


def read_bundle(bundle: object) -> dict[str, str]:
    """The four members of an evidence bundle. Raises Refusal: INVALID only for a bundle that was damaged or cut."""
    names = ("batch", "signed", "events", "event_id")
    if isinstance(bundle, (str, bytes)):
        _check_size("the bundle", len(bundle), MAX_BUNDLE)
        source = bundle.removeprefix("\ufeff") if isinstance(bundle, str) else bundle
        try:
            bundle = parse_json(source, "the bundle")
        except Refusal as refusal:
            start = source[:200] if isinstance(source, str) else source[:200].decode("ascii", "ignore")
            begun = re.match(r'\s*\{\s*"(batch|signed|events|event_id)"\s*:\s*"', start.replace("\0", ""))  # UTF-16 too
            if refusal.verification == UNCHECKABLE or (begun and getattr(refusal.__cause__, "msg", "") != "Extra data"):
                raise
    members = bundle if isinstance(bundle, Mapping) else {}
    if lacking := [name for name in names if not isinstance(members.get(name), str)]:
        raise Refusal(UNCHECKABLE, f"this is not a bundle, which is one JSON object with text for {', '.join(lacking)}")
    return {name: members[name] for name in names}


def verify_bytes(batch: bytes, signed: bytes, events: bytes, keys: Keys, *, pair: JsonPair = _STDLIB) -> Result:
    """Verify a batch from the contents of batch.json, batch.signed.json and events.jsonl."""
    files = dict(zip(BATCH_FILES, (batch, signed, events), strict=True))
    read = partial(map, partial(_read_block, pair, True))
    return _verdict(_check_batch, "<bundle>", keys, lambda name: io.BytesIO(files[name]), read)


def verify_bundle(bundle: object, keys: Keys, *, pair: JsonPair = _STDLIB) -> Result:
    """Verify an evidence bundle, as a mapping or as JSON text. A VALID result holds the one event that it cites."""
    return _verdict(_check_bundle, "<bundle>", keys, bundle, pair)


def _check_bundle(label: str, keys: Keys, bundle: object, pair: JsonPair) -> Result:
    members = read_bundle(bundle)
    batch, signed, events = (members[name].encode(errors="surrogatepass") for name in ("batch", "signed", "events"))
    return verify_bytes(batch, signed, events, keys, pair=pair).select(members["event_id"])._replace(bundle=label)


class Target(NamedTuple):
    """One thing to verify: a batch's folder, a file with its envelope's name, or else a saved bundle."""

    path: str
    is_batch: bool = False
    envelope: str | None = None
    refusal: str | None = None  # why it cannot be read


def _check_target(
    path: str, keys: Keys, target: Target, open_file: _Open, pair: JsonPair, read_blocks: _ReadBlocks
) -> Result:
    name = os.path.basename(path)
    if target.refusal:
        raise Refusal(UNCHECKABLE, target.refusal)
    if target.is_batch:
        return _check_batch(path, keys, open_file, read_blocks)
    if target.envelope:
        return _check_file(path, keys, open_file, name, target.envelope)
    try:
        return _check_bundle(path, keys, b"".join(_File(open_file, name, MAX_BUNDLE).chunks), pair)
    except Refusal as refusal:
        raise Refusal(refusal.verification, f"{name} has no .signed.json beside it, and {refusal}") from None


def _verdict(check: Callable[..., Result], label: str, keys: Keys, *arguments: Any) -> Result:
    """Run a check so that it gives a Result whatever happens. Our own error is never VALID and never an accusation."""
    if not isinstance(keys, Keys):
        raise TypeError(f"keys must be what load_keys returns, not a {type(keys).__name__}")
    try:
        return check(label, keys, *arguments)
    except Refusal as refusal:
        return Result(label, refusal.verification, refusal.reason)
    except Exception as error:
        return Result(label, UNCHECKABLE, f"the verifier failed with {_show(error)}")


def exit_status(verifications: Iterable[str]) -> int:
    """0 when all is VALID, 1 when anything is INVALID, and otherwise 3."""
    words = set(verifications)
    return 0 if words == {VALID} else 1 if INVALID in words else 3


# ======== Part 2 finds and opens files, shares out work and prints. It decides no verdict.

_Document = Union[StrPath, bytes, Mapping[str, Any]]  # noqa: UP007


def load_keys(*documents: _Document | Sequence[_Document]) -> Keys:
    """Pin the keys of DID documents. Each is a path, a mapping, JSON as bytes or text, or a list of those."""
    keys = Keys()
    for given in chain.from_iterable(each if isinstance(each, (list, tuple)) else [each] for each in documents):
        name = "what was given"
        try:
            if isinstance(given, (str, os.PathLike)) and not re.search(r'\n|{\s*"', os.fspath(given)):
                name = os.fspath(given)
                with open(name, "rb") as file:
                    given = file.read(MAX_SMALL + 1)
            text = given if isinstance(given, (str, bytes)) else json.dumps(given, default=dict)
            keys._pin(text.encode() if isinstance(text, str) else text)
        except (OSError, TypeError, ValueError, Refusal) as error:
            raise InputError(f"cannot use {name} as a DID document: {getattr(error, 'strerror', error)}") from None
    if not keys.pinned():
        raise InputError("no DID document was given")
    return keys


def verify_dir(
    path: StrPath, keys: Keys, *, workers: int = 1, keep_events: bool = True, pair: JsonPair = _STDLIB
) -> Result:
    """Verify the batch in one folder. For the options, see `verify_each`."""
    return _verify(keys, pair, keep_events, Target(os.fspath(path), is_batch=True), workers)


def verify_file(path: StrPath, keys: Keys, *, pair: JsonPair = _STDLIB) -> Result:
    """Verify a signed file, its envelope, or a saved bundle. Any of a batch's three files means the whole batch."""
    return _verify(keys, pair, True, _file_target(os.fspath(path), _by_stem))


def verify_each(
    paths: Iterable[StrPath],
    keys: Keys,
    *,
    workers: int = 1,
    keep_events: bool = True,
    pair: JsonPair = _STDLIB,
    unsigned: set[str] | None = None,
    allow: Callable[[str], bool] | None = None,
) -> Iterator[Result]:
    """Verify all that `find_evidence` finds, in up to `workers` processes. `keep_events=False` gives up Event.data."""
    targets = find_evidence(paths, unsigned, allow)
    verify = partial(_verify, keys, pair, keep_events)
    if len(targets) < 128:  # The workers share the blocks of each batch, or else they take groups of whole batches.
        return (verify(target, workers) for target in targets)
    groups = (map(verify, targets[start : start + 16]) for start in range(0, len(targets), 16))
    return chain.from_iterable(process_map(list, groups, workers))


def _verify(keys: Keys, pair: JsonPair, keep_events: bool, target: Target, workers: int = 1) -> Result:
    folder = target.path if target.is_batch else os.path.dirname(target.path)
    read_blocks = partial(process_map, partial(_read_block, pair, keep_events), workers=workers)
    return _verdict(_check_target, target.path, keys, target, partial(_open, folder), pair, read_blocks)


def _open(folder: str, name: str) -> BinaryIO:
    path = os.path.join(folder, name)
    if not os.path.isfile(path) and os.path.exists(path):  # A named pipe would hang us.
        raise ValueError("it is not a regular file")
    return open(path, "rb")


def find_evidence(
    paths: Iterable[StrPath], unsigned: set[str] | None = None, allow: Callable[[str], bool] | None = None
) -> list[Target]:
    """What these files and trees hold, in order and each once. A tree's other files are added to `unsigned`."""
    targets: dict[object, Target] = {}
    by_stem, real_path = cache(_by_stem), cache(os.path.realpath)
    for top in [paths] if isinstance(paths, (str, os.PathLike)) else paths:
        for target in _search(os.fspath(top), set() if unsigned is None else unsigned, allow, by_stem, real_path):
            folder, name = (target.path, "") if target.is_batch else os.path.split(target.path)
            names = BATCH_FILES if target.is_batch else (name, target.envelope or name)
            if allow and not target.refusal and not all(allow(os.path.join(folder, each)) for each in names):
                target = Target(target.path, refusal=f"a file of {target.path} lies outside the allowed folders")
            targets.setdefault(target if target.refusal else (real_path(folder), name, target.envelope), target)
    return list(targets.values())


def _search(top: str, unsigned: set[str], allow: Any, by_stem: Any, real_path: Any) -> Iterable[Target]:
    """Walk in name order, through symlinks, and past the ._* files that macOS puts into archives."""
    found, stack, visited = [], [top], set()
    while stack:
        path = stack.pop()
        try:
            if allow and not allow(path):
                raise ValueError("it lies outside the allowed folders")
            if os.path.lexists(path) and not os.path.isdir(path):
                found.append(_file_target(path, by_stem))
                unsigned.discard(found[-1].path)
            elif real_path(path) not in visited:
                visited.add(real_path(path))
                for name in sorted(os.listdir(path), reverse=True):
                    inner, side_file = os.path.join(path, name), name.startswith("._")
                    if name in BATCH_FILES:
                        found.append(_file_target(inner, by_stem))
                    elif os.path.isdir(inner) or (name.endswith(".signed.json") and not side_file):
                        stack.append(inner)
                    elif not side_file:
                        unsigned.add(inner)
        except (OSError, ValueError) as error:
            found.append(Target(path, refusal=f"cannot read {path}: {getattr(error, 'strerror', error)}"))
    return dict.fromkeys(found) or [Target(top, refusal=f"{top} holds no batch and no signed file")]


def _file_target(path: str, by_stem: Callable[[str], dict[str, str]]) -> Target:
    """Pair a file with its envelope, or an envelope with the file that its payload names. The checks trust neither."""
    folder, name = os.path.split(path)
    if name in BATCH_FILES[:2]:
        return Target(folder or ".", is_batch=True)

    def present(name: str) -> bool:
        return os.path.isfile(os.path.join(folder, name))

    envelope = next(filter(present, (name + ".signed.json", os.path.splitext(name)[0] + ".signed.json")), None)
    if name.endswith(".signed.json"):
        envelope, signs = name, ""
        stem = name.removesuffix(".signed.json")
        names = [stem + ".json", stem]
        with suppress(Refusal, OSError, ValueError):
            names.append(by_stem(folder).get(stem, stem))
            content = parse_json(b"".join(_File(partial(_open, folder), name, MAX_SMALL).chunks))
            signs = _text(content, "payload", "artifact", "path") or ""
            names.append(stem + os.path.splitext(signs)[1])
        name = max(names, key=lambda name: (present(name), _payload_means(name, envelope, signs)))
    if name in BATCH_FILES and (not envelope or any(map(present, BATCH_FILES[:2]))):
        return Target(folder or ".", is_batch=True)
    if name.startswith("._"):
        return Target(path, refusal=f"{path} is a side file of macOS, and not evidence")
    if not envelope and re.search(r"(?i)\.(zip|tar|t?gz|t?bz2|t?xz|zst|7z|rar)$", name):
        return Target(path, refusal=f"{name} is an archive that nothing signs. Unpack it, and verify the folder")
    return Target(os.path.join(folder, name), envelope=None if envelope in BATCH_FILES else envelope)


def _by_stem(folder: str) -> dict[str, str]:
    return {os.path.splitext(name)[0]: name for name in sorted(os.listdir(folder or "."), reverse=True)}


def usable_cores() -> int:
    """Past 8 workers, the one process that reads and hashes is the limit."""
    return min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def process_map(function: Callable[[Any], Any], items: Iterable[Any], workers: int) -> Iterator[Any]:
    """`map`, across processes if there are enough items. From the first that a worker fails to do, all is done here."""
    items = iter(items)
    waiting = deque(islice(items, 2 * workers if workers > 1 else 0))
    # To fork beside threads can deadlock, and the other ways to start a worker would run the caller's script again.
    if len(waiting) >= 4 and sys.platform != "win32" and threading.active_count() == 1:
        from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
        from multiprocessing import active_children, get_context, parent_process

        def start_worker() -> None:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            threading.Thread(target=end_with, args=[parent_process()], daemon=True).start()

        def end_with(parent: Any) -> None:
            parent.join()
            signal.raise_signal(signal.SIGKILL)

        with ExitStack() as stack:
            futures: deque[Any] = deque()
            strangers = set(active_children())
            try:
                pool = stack.enter_context(ProcessPoolExecutor(workers, get_context("fork"), start_worker))
                futures += [pool.submit(function, item) for item in waiting]
            except Exception:  # The system refuses us a process. Any that did start would wait for ever.
                for child in set(active_children()) - strangers:
                    child.kill()
            while futures and futures[0].exception() is None:
                waiting.popleft()
                for item in islice(items, 1):
                    waiting.append(item)
                    with suppress(BrokenExecutor):
                        futures.append(pool.submit(function, item))
                yield futures.popleft().result()
    yield from map(function, chain(waiting, items))


def printable(text: object) -> str:
    """Text that cannot move a terminal's cursor, start a line or turn the writing direction."""
    text = str(text)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def write_lines(lines: Iterable[str]) -> None:
    """Print lines on any console. A reader that has left, as `head` does, changes no exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if sys.stdout:
            sys.stdout.writelines(line + "\n" for line in lines)
            sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit.
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports a closed pipe as EINVAL.
            raise


def _report(results: list[Result]) -> Iterator[str]:
    advice = {
        INVALID: "Do not rely on it. Get a fresh copy from the issuer.",
        UNVERIFIABLE_KEY: "Nothing was verified. If you trust this signer, pin its current DID document with --did.",
        UNCHECKABLE: "This is no sign of tampering. Fix the cause and verify again.",
    }

    def tally(words: Iterable[str]) -> str:
        return ", ".join(f"{count:,} {word}" for word, count in Counter(words).items())

    for result in results:
        yield f"{result.verification}  {result.bundle}"
        if not result:
            yield from (f"  {result.reason}.", f"  {advice[result.verification]}")
            continue
        yield f"  signed by {result.signer}"
        yield f"  events: {tally(event.state for event in result.events)}" if result.events else f"  {result.reason}."
        notable = [e for e in result.events if e.state != "CONSISTENT" or e.reason or e.superseded_by]
        for event in sorted(notable, key=lambda event: event.state != "DIVERGENT")[:20]:
            newer = event.superseded_by and f"superseded by {event.superseded_by[:19]}"
            notes = "; ".join(filter(None, (event.event_id[:19], newer, event.reason)))
            yield f"    {event.state}  {(event.subject or '-')[:200]}  ({notes})"
        if len(notable) > 20:
            yield f"    and {len(notable) - 20:,} more that need a look; --json lists every event"
    if len(results) > 1:
        yield f"{len(results):,} checked: {tally(result.verification for result in results)}"
    if any(results):
        yield "VALID shows who signed these bytes. It does not show that a claim in them is true."


def _verify_command(given: argparse.Namespace) -> int:
    unsigned: set[str] = set()
    options = {"workers": given.workers, "keep_events": False, "unsigned": unsigned}
    results = link_corrections(given.verify_each(given.paths, load_keys(given.did), **options))
    rows = chain.from_iterable(map(Result.rows, results))
    write_lines(map(json.dumps, rows) if given.json else map(printable, _report(results)))
    if some := printable(", ".join(sorted(unsigned)[:5])):
        print(f"Files that nothing signs ({len(unsigned):,}): {some}", file=sys.stderr)
    return exit_status(result.verification for result in results)


def main(
    argv: list[str] | None = None, add_commands: Callable[[Any], None] | None = None, pair: JsonPair = _STDLIB
) -> int:
    """Run the command line. `add_commands` may add subcommands, each with a `run` default that gives the status."""
    parser = argparse.ArgumentParser(description="Verify signed evidence offline.")
    parser.add_argument("--version", action="version", version=f"csoai-min {__version__}, with {pair.name}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    statuses = "Exit status: 0 all VALID; 1 something INVALID; 2 wrong usage or an unusable --did; 3 anything else."
    verify = commands.add_parser("verify", help="verify batches, signed files and evidence bundles", epilog=statuses)
    verify.add_argument("paths", nargs="+", metavar="PATH", help="a batch, a tree of them, a signed file or a bundle")
    verify.add_argument("--did", required=True, action="append", metavar="FILE", help="a DID document that you trust")
    verify.add_argument("--json", action="store_true", help="print a JSON line for each event")
    verify.add_argument("--workers", type=int, default=usable_cores(), metavar="N", help="processes for large inputs")
    verify.set_defaults(run=_verify_command, verify_each=partial(verify_each, pair=pair))
    try:
        if add_commands:
            add_commands(commands)
        arguments = parser.parse_args(argv)
        return int(arguments.run(arguments))
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # Left to Python, it would exit 1, which means INVALID.
        usage = isinstance(error, (InputError, OSError, ImportError))
        message = f"{parser.prog}: error: {error if usage else _show(error)}"
        print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)
        return 2 if usage else 3


if __name__ == "__main__":
    gc.disable()  # Results hold no cycles, and to look for them would take a tenth of the time.
    sys.exit(main())
