# SPDX-License-Identifier: Apache-2.0
"""Verify signed CSOAI evidence offline. This file stands alone; it needs Python 3.10 or later and PyNaCl.

    python csoai_min.py verify PATH... --did FILE

Trust runs from a pinned key to the envelope's payload, then to batch.json, then to events.jsonl. The checks run
in this order, the first failure decides, and the code carries the same numbers:

 1. The envelope is JSON that reads one way, in a known version, with the algorithm Ed25519.
 2. The key it names is pinned, may sign evidence, and is neither revoked nor expired.
 3. payload_sha256 is the digest of the payload, and the key's signature over those bytes verifies.
 4. The signed file has the digest in the payload. For a file that is not a batch, this is the last check.
 5. batch.json is in a known version.
 6. events.jsonl has the digest in batch.json.
 7. Every event's id recomputes, and the ids are those that batch.json lists, in order.
 8. Every count in batch.json is true.
 9. Each event supports its state word. One that does not is UNCHECKABLE, and its batch stays VALID.

The bytes that are hashed are the bytes that are reported. Nothing is fetched. The sections down to "Bundles and
bytes" decide every verdict; the rest finds files, shares out work and prints.
"""

from __future__ import annotations

import argparse
import base64
import errno
import gc
import json
import os
import pickle
import re
import stat
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from hashlib import sha256
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, Final, Literal, NamedTuple

from nacl.bindings import crypto_core_ed25519_is_valid_point, crypto_sign_open
from nacl.exceptions import BadSignatureError

__version__ = "0.1.0"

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
MAX_LOADED: Final = 512 * MIB  # batch.json, or a bundle
MAX_SMALL: Final = 16 * MIB  # an envelope, a DID document, or one line of events.jsonl
MAX_DEPTH: Final = 200  # objects and arrays inside each other

StrPath = str | os.PathLike[str]


# ---- Results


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

    def __bool__(self) -> bool:
        return self.verification == VALID

    def __repr__(self) -> str:
        return f"<Result {self.verification} {self.bundle!r}: {self.reason}>"

    def rows(self) -> Iterator[dict[str, Any]]:
        """A row for each event, or one row when there is no event to show."""
        shared: dict[str, Any] = {"bundle": self.bundle, "verification": self.verification}
        shared |= {"state": None if self else self.verification, "event_id": None, "subject": None, "method": None}
        shared |= {"reason": self.reason, "signer": self.signer}
        if not self.events:
            yield shared
        for event in self.events:
            row = shared.copy()
            row["event_id"], row["state"], row["subject"], row["method"], value, reason, superseded_by, _ = event
            if reason:
                row["reason"] = reason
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
    """Mark each event that a correction in any of these results supersedes, when one DID signed both."""
    linked = list(results)
    by_did: dict[str, dict[str, str]] = {}
    for result in linked:
        by_did.setdefault(_did_of(result.signer), {}).update(result.corrections)
    for index, result in enumerate(linked):
        if newer := by_did.get(_did_of(result.signer)):
            events = (e._replace(superseded_by=newer[e.event_id]) if e.event_id in newer else e for e in result.events)
            linked[index] = result._replace(events=tuple(events))
    return linked


def _did_of(key_id: str | None) -> str:
    return (key_id or "").partition("#")[0]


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


# ---- JSON: written canonically, read strictly

_quote = json.encoder.encode_basestring  # Escapes exactly what RFC 8785 §3.2.2.2 says to.


def canonical_json(value: Any) -> bytes:
    """The RFC 8785 bytes of a value, except that an integer keeps all its digits. Raises ValueError if it has none."""
    try:
        return _spell(value, _rfc_number, _rfc_order).encode()
    except (TypeError, RecursionError) as error:
        raise ValueError(f"not representable as JSON: {error}") from None


def _spell(value: Any, number: Callable[[float], str], order: Callable[[Any], list[str]]) -> str:
    if isinstance(value, dict):
        members = []
        for name in order(value):
            item = value[name]
            text = _quote(item) if type(item) is str else "null" if item is None else _spell(item, number, order)
            members.append(f"{_quote(name)}:{text}")
        return f"{{{','.join(members)}}}"
    if type(value) is int:
        return f"{value}"
    if isinstance(value, float):
        return number(value)
    if isinstance(value, (list, tuple)):
        return f"[{','.join([_quote(v) if type(v) is str else _spell(v, number, order) for v in value])}]"
    if isinstance(value, str):
        return _quote(value)
    if isinstance(value, int):
        return "true" if value is True else "false" if value is False else int.__repr__(value)
    if value is None:
        return "null"
    raise TypeError(f"a value of type {type(value).__name__}")


def _rfc_order(members: Iterable[str]) -> list[str]:
    """RFC 8785 §3.2.3: by UTF-16 code unit."""
    if "".join(members).isascii():
        return sorted(members)
    return sorted(members, key=lambda name: name.encode("utf-16-be", "surrogatepass"))


def _javascript_order(members: Iterable[str]) -> list[str]:
    """A JavaScript object lists array indexes first, in numeric order."""
    indexes = {name: int(name) for name in members if re.fullmatch("0|[1-9][0-9]{0,9}", name)}
    return sorted(_rfc_order(members), key=lambda name: min(indexes.get(name, 2**32 - 1), 2**32 - 1))


def _rfc_number(number: float) -> str:
    """RFC 8785 §3.2.2.3: Python's shortest digits, laid out as ECMAScript does."""
    text = repr(float(number))
    if "e" not in text:
        if "n" in text:  # "nan" or "inf"
            raise ValueError(f"JSON has no number {text}")
        return text.removesuffix(".0") if number else "0"
    mantissa, exponent = text.split("e")
    power = int(exponent)
    if not -7 < power < 21:
        return f"{mantissa}e{power:+}"
    sign, digits = "-" * (number < 0), mantissa.lstrip("-").replace(".", "")
    return sign + (digits.ljust(power + 1, "0") if power > 0 else "0." + "0" * (-power - 1) + digits)


def _issuer_number(number: float) -> str:
    """The issuer's event builder writes a whole float with its exact digits. That differs from the RFC past 2^53."""
    return str(int(number)) if number.is_integer() and abs(number) < 1e21 else _rfc_number(number)


def parse_json(data: bytes | str, name: str = "the text") -> Any:
    """Parse JSON that can be read in only one way. Raises Refusal: INVALID, or UNCHECKABLE past a limit."""
    try:
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
        value = _strict_decoder.decode(text)
        if text.count("{") + text.count("[") > MAX_DEPTH and _too_deep(value):
            raise RecursionError
    except RecursionError:
        raise Refusal(UNCHECKABLE, f"{name} nests deeper than the limit of {MAX_DEPTH} levels") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}" if "\n" in text else f"column {error.colno}"
        raise Refusal(INVALID, f"{name} is not well-formed JSON at {place}: {error.msg}") from error
    except (UnicodeError, Refusal) as error:
        raise Refusal(INVALID, f"{name} is not well-formed JSON: {error}") from None
    except ValueError:
        raise Refusal(UNCHECKABLE, f"{name} holds an integer past Python's limit on digits") from None
    return value


def _unique_members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise Refusal(INVALID, f"the member {_show(name)} is repeated, so it reads two ways")
    return members


def _no_constant(word: str) -> None:
    raise Refusal(INVALID, f"{word} is not a JSON number")


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inside = chain.from_iterable(v.values() if type(v) is dict else v for v in level if type(v) in (dict, list))
        if not (level := [item for item in inside if type(item) in (dict, list)]):
            return False
    return True


_strict_decoder = json.JSONDecoder(object_pairs_hook=_unique_members, parse_constant=_no_constant)


# ---- Pinned keys

_OTHER_PURPOSES = ("authentication", "keyAgreement", "capabilityInvocation", "capabilityDelegation")
_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"


class _Key(NamedTuple):
    public: bytes
    ends: float  # From this time on, the key vouches for nothing,
    why: str  # for this reason.


class Keys:
    """The keys of the pinned DID documents, by whole id. Made by `load_keys`."""

    def __init__(self, keys: Mapping[str, _Key]) -> None:
        self._keys = dict(keys)

    def find(self, key_id: str) -> bytes:
        """Check 2. The time of signing is not signed, so a key's life is judged by the clock now."""
        key = self._keys.get(key_id)
        if key is None:
            raise Refusal(UNVERIFIABLE_KEY, f"no pinned DID document has the Ed25519 key {_show(key_id)}")
        if time.time() >= key.ends:
            raise Refusal(UNVERIFIABLE_KEY, f"the key {_show(key_id)} {key.why}")
        return key.public

    def pinned(self) -> dict[str, bytes]:
        """Every pinned public key by its id, whether or not it may still sign."""
        return {key_id: key.public for key_id, key in self._keys.items()}

    def verify(self, key_id: str, message: bytes, signature: bytes) -> None:
        """Raise Refusal unless that key signed the message. libsodium refuses malleable and small-order forms."""
        public = self.find(key_id)
        with suppress(BadSignatureError):
            if len(signature) == 64:
                crypto_sign_open(signature + message, public)
                return
        raise Refusal(INVALID, f"the signature does not verify with the pinned key {_show(key_id)}")


def load_keys(*paths: StrPath) -> Keys:
    """Pin the keys of these DID documents. Where two list one key, the earlier end of life holds."""
    if not paths:
        raise InputError("no DID document was given")
    keys: dict[str, _Key] = {}
    for path in paths:
        try:
            with open(path, "rb") as file:
                data = file.read(MAX_SMALL + 1)
            _check_size("it", len(data), MAX_SMALL)
            if data.lstrip().startswith(b"<"):
                raise ValueError("it is HTML or XML, perhaps a saved error page")
            if not (found := list(_document_keys(parse_json(data, "it")))):
                raise ValueError("it holds no usable Ed25519 key of its own DID")
            for key_id, key in found:
                if keys.setdefault(key_id, key).public != key.public:
                    raise ValueError(f"two different keys are pinned as {_show(key_id)}")
                keys[key_id] = min(keys[key_id], key)
        except (OSError, ValueError, Refusal) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"cannot use {os.fspath(path)} as a DID document: {cause}") from None
    return Keys(keys)


def _document_keys(document: Any) -> Iterator[tuple[str, _Key]]:
    did = _text(document, "id") or ""
    if not did.startswith("did:"):
        raise ValueError('it has no "id" that starts with "did:"')

    def listed(*sections: str) -> Iterator[tuple[str, Any]]:
        for entries in map(document.get, sections):
            for entry in entries if isinstance(entries, list) else [entries]:
                key_id = _text(entry) or _text(entry, "id") or ""
                yield did + key_id if key_id.startswith("#") else key_id, entry

    # A key under no relationship may sign, because the CSOAI issuer has published its key that way.
    other_purpose = dict(listed(*_OTHER_PURPOSES)).keys() - dict(listed("assertionMethod")).keys()
    for key_id, method in listed("verificationMethod", "assertionMethod", *_OTHER_PURPOSES):
        if _did_of(key_id) == did and (public := _public_key(method)):
            ends = [(float("inf"), ""), *_ends_of_life(method)]
            if key_id in other_purpose or _text(method, "publicKeyJwk", "use") not in (None, "sig"):
                ends.append((0, "is listed only for another purpose than signing evidence"))
            yield key_id, _Key(public, *min(ends))


def _public_key(method: Any) -> bytes | None:
    """A verification method's Ed25519 key. Other types, and damaged keys, are passed over."""
    public = b""
    with suppress(ValueError):
        if (_text(method, "publicKeyJwk", "kty"), _text(method, "publicKeyJwk", "crv")) == ("OKP", "Ed25519"):
            public = base64.urlsafe_b64decode((_text(method, "publicKeyJwk", "x") or "") + "==")
        elif (text := _text(method, "publicKeyMultibase") or "").startswith("z"):
            prefixed = _from_base58(text[1:])
            public = prefixed[2:] if prefixed[:2] == b"\xed\x01" else b""
        elif (_text(method, "type") or "").startswith("Ed25519"):
            public = _from_base58(_text(method, "publicKeyBase58") or "")
    return public if len(public) == 32 and crypto_core_ed25519_is_valid_point(public) else None


def _from_base58(text: str) -> bytes:
    number = 0
    for character in text[:64]:  # Longer text is no key, and still decodes to more than one.
        number = number * 58 + _BASE58.index(character)
    return bytes(len(text) - len(text.lstrip("1"))) + number.to_bytes((number.bit_length() + 7) // 8, "big")


def _ends_of_life(method: dict[str, Any]) -> Iterator[tuple[float, str]]:
    """A mark that cannot be understood has already taken effect."""
    if (status := method.get("status")) is not None and str(status).lower() != "active":
        yield 0, f"has the status {_show(status)}"
    for member, verb in (("revoked", "is revoked"), ("expires", "has expired"), ("validUntil", "has expired")):
        if (mark := method.get(member)) is not None and mark is not False:
            from datetime import datetime, timezone

            ends = 0.0
            with suppress(ValueError, TypeError):
                moment = datetime.fromisoformat(re.sub(r"\.\d+", "", mark).upper().replace("Z", "+00:00"))
                ends = moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
            yield ends, f"{verb} ({member}: {_show(mark)})"


# ---- The checks. They take bytes from a reader, and open nothing themselves.

_Reader = Callable[[str, int], Iterable[bytes]]  # (a file's name, its size limit) -> its bytes, in chunks
_CHUNK = MIB // 4


def _check_envelope(read: _Reader, name: str, keys: Keys) -> tuple[str, dict[str, str]]:
    """Checks 1 to 3. Returns the signer and the payload's `artifact`. Nothing else in an envelope is reported."""
    envelope = parse_json(b"".join(read(name, MAX_SMALL)), name)
    if (schema := _text(envelope, "schema")) not in (None, ENVELOPE_SCHEMA):  # 1
        raise Refusal(UNCHECKABLE, f"{name} has the schema {_show(schema)}, which this version does not know")
    key_id, algorithm = _text(envelope, "signature", "did"), _text(envelope, "signature", "alg")
    signature, digest = _text(envelope, "signature", "sig_ed25519"), _text(envelope, "signature", "payload_sha256")
    if not (key_id and signature and digest and _text(envelope, "payload", "artifact", "sha256")):
        needed = "payload.artifact.sha256, signature.did, signature.sig_ed25519 and signature.payload_sha256"
        raise Refusal(INVALID, f"{name} is malformed: it must hold {needed} as text")
    if algorithm != "Ed25519":
        raise Refusal(INVALID, f"{name} names the algorithm {_show(algorithm)}, but this format has only Ed25519")
    try:
        keys.find(key_id)  # 2
        message = _signed_message(envelope["payload"], digest.lower())  # 3
        if not re.fullmatch("[0-9a-fA-F]{128}", signature):
            raise Refusal(INVALID, "sig_ed25519 is not 128 hex digits")
        keys.verify(key_id, message, bytes.fromhex(signature))
    except Refusal as refusal:
        raise Refusal(refusal.verification, f"{name}: {refusal}") from None
    return key_id, envelope["payload"]["artifact"]


def _signed_message(payload: Any, digest: str) -> bytes:
    """Signers spell a payload in three ways. Each spells the whole value, so the choice cannot hide an edit."""
    with suppress(ValueError):  # A number too large for a float has no spelling.
        for number, order in ((_rfc_number, _rfc_order), (_rfc_number, _javascript_order), (float.__repr__, sorted)):
            # JavaScript writes half a surrogate pair as an escape, and so does this error handler.
            message = _spell(payload, number, order).encode(errors="backslashreplace")
            if sha256(message).hexdigest() == digest:
                return message
    raise Refusal(INVALID, "the payload does not have the digest in payload_sha256")


def _check_digest(read: _Reader, name: str, found: str, signed: str, fault: Refusal | None = None) -> None:
    """Checks 4 and 6. The second read only words the reason: signed bytes are never normalised."""
    if found == signed.lower():
        return
    reason = f"{name} differs from what was signed"
    with suppress(Refusal):
        if signed.lower() in _digests_before_resaving(read(name, MAX_STREAMED), found):
            reason += ", but only in line ends (CRLF or LF) or a byte order mark, as a Windows checkout or an editor"
            reason += " leaves it. Copy it as binary, or mark it -text in .gitattributes"
    raise Refusal(INVALID, f"{reason} ({fault})" if fault else reason)


def _digests_before_resaving(chunks: Iterable[bytes], found: str) -> Iterator[str]:
    """The file's digests with LF or CRLF, with or without a last one, and no BOM. Nothing, if it changed meanwhile."""
    again, hashes, held = sha256(), {b"\n": sha256(), b"\r\n": sha256()}, b""
    for index, chunk in enumerate(chunks):
        again.update(chunk)
        text = held + (chunk if index else chunk.removeprefix(b"\xef\xbb\xbf")).replace(b"\r", b"")
        body = text.removesuffix(b"\n")
        held = text[len(body) :]
        for line_end, digest in hashes.items():
            digest.update(body.replace(b"\n", line_end))
    for line_end, digest in hashes.items() if again.hexdigest() == found else ():
        yield digest.hexdigest()
        digest.update(line_end)
        yield digest.hexdigest()


def _check_file(bundle: str, read: _Reader, name: str, envelope: str, keys: Keys) -> Result:
    signer, artifact = _check_envelope(read, envelope, keys)
    digest = sha256()
    for chunk in read(name, MAX_STREAMED):
        digest.update(chunk)
    # X.signed.json may belong to X.json and not to the X.pdf beside it. That is no reason to accuse X.pdf.
    sure = envelope in (name + ".signed.json", name.removesuffix(".json") + ".signed.json")
    meant = os.path.splitext(_text(artifact, "path") or name)[1]
    if digest.hexdigest() != artifact["sha256"].lower() and not sure and meant != os.path.splitext(name)[1]:
        raise Refusal(UNCHECKABLE, f"{envelope} signs a {_show(meant)} file, and not {name}")
    _check_digest(read, name, digest.hexdigest(), artifact["sha256"])  # 4
    reason = f"{name} is as signed; no file that it names was checked"
    return Result(bundle, VALID, reason, signer, sha256=digest.hexdigest())


def _check_batch(bundle: str, read: _Reader, keys: Keys, keep_events: bool, workers: int) -> Result:
    signer, artifact = _check_envelope(read, "batch.signed.json", keys)
    record = b"".join(read("batch.json", MAX_LOADED))
    record_digest = sha256(record).hexdigest()
    _check_digest(read, "batch.json", record_digest, artifact["sha256"])  # 4
    batch = parse_json(record, "batch.json")
    if (schema := _text(batch, "schema")) != BATCH_SCHEMA:  # 5
        raise Refusal(UNCHECKABLE, f"batch.json has the schema {_show(schema)}, which this version does not know")
    if not _text(batch, "events_file", "sha256") or type(listed := batch.get("event_ids")) is not list:
        raise Refusal(INVALID, "batch.json lacks events_file.sha256 or event_ids")

    digest, size = sha256(), 0

    def hashed() -> Iterator[bytes]:
        nonlocal size
        for chunk in read("events.jsonl", MAX_STREAMED):  # Never `events_file.name`, which could point anywhere.
            digest.update(chunk)
            size += len(chunk)
            yield chunk

    chunks, fault = hashed(), None
    events: list[Event] = []
    words: list[str] = []
    corrections: list[tuple[str, str]] = []
    with closing(process_map(partial(_read_block, keep_events), _blocks(chunks), workers)) as blocks:
        for ids, rows, signed_words, superseded, fault in blocks:
            expected = listed[len(events) : len(events) + len(ids)]
            if ids != expected:
                fault = Refusal(INVALID, "events.jsonl does not hold the events that batch.json lists, in that order")
            if fault:
                break
            events += [tuple.__new__(Event, (event_id, *row)) for event_id, row in zip(expected, rows, strict=True)]
            words += signed_words
            corrections += superseded
    deque(chunks, 0)  # Hash the rest: a fault counts only once the bytes are known to be the signed ones.
    _check_digest(read, "events.jsonl", digest.hexdigest(), batch["events_file"]["sha256"], fault)  # 6
    if fault:  # 7
        raise fault
    if len(listed) != len(events):
        raise Refusal(INVALID, f"batch.json lists {len(listed)} events, but events.jsonl holds {len(events)}")
    _check_counts(batch, len(events), size, words)  # 8
    reason = "batch.json and events.jsonl are as signed" + ("" if events else ", and hold no events")
    result = Result(bundle, VALID, reason, signer, tuple(events), tuple(corrections), record_digest, record)
    return link_corrections([result])[0] if corrections else result


def _check_counts(batch: dict[str, Any], n_events: int, size: int, words: list[str]) -> None:
    for name, true in (("n_events", n_events), ("bytes", size)):
        if (count := batch["events_file"].get(name)) is not None and not _is_count(count, true):
            raise Refusal(INVALID, f"batch.json gives events_file.{name} as {_show(count)}, but it is {true}")
    if (counts := batch.get("state_counts")) is not None:
        tally = Counter(words)
        if type(counts) is not dict or not all(_is_count(counts.get(w, 0), tally[w]) for w in {*counts, *tally}):
            raise Refusal(INVALID, f"batch.json gives state_counts as {_show(counts)}, not {_show(dict(tally))}")


def _is_count(claimed: Any, true: int) -> bool:
    return bool(claimed == true) and type(claimed) is not bool


def _blocks(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Regroup chunks as whole lines, each block with the number of its first line. Only LF ends a line."""
    number, rest = 1, b""
    for chunk in chunks:
        head, line_end, tail = chunk.rpartition(b"\n")
        first_line = len(rest) + (chunk.find(b"\n") if line_end else len(chunk))  # Any other is shorter than a chunk.
        _check_size(f"events.jsonl line {number}", first_line, MAX_SMALL)
        if line_end:
            yield number, rest + head
            number, rest = number + head.count(b"\n") + 1, b""
        rest += tail
    if rest:
        yield number, rest


def _check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(UNCHECKABLE, f"{name} is larger than the limit of {limit // MIB} MiB")


def _read_block(keep_events: bool, block: tuple[int, bytes]) -> tuple[Any, ...]:
    """Checks 7 and 9 on some lines. Gives plain lists, which pass cheaply between processes, and the first fault."""
    ids, rows, words, superseded = [], [], [], []
    for number, line in enumerate(block[1].split(b"\n"), block[0]):
        try:
            found = line and (_identify_quickly(line) or _identify(line, f"events.jsonl line {number}"))
        except Refusal as fault:
            return [], [], [], [], fault
        if found:
            event_id, event = found
            ids.append(event_id)
            state, subject, method, value, reason = judge_event(event)
            reason = reason and f"events.jsonl line {number}: {reason}"
            rows.append((state, subject, method, value, reason, None, line if keep_events else None))
            if type(word := event.get("state")) is str:
                words.append(sys.intern(word))
            if event.get("supersedes") and (older := _text(event, "supersedes", "event_id")):
                superseded.append((older, event_id))
    return ids, rows, words, superseded, None


def id_bytes(event: Mapping[str, Any]) -> bytes:
    """The bytes whose digest is an event's id. Raises ValueError if it has an id and neither spelling gives it."""
    body = {name: value for name, value in event.items() if name not in OUTSIDE_ID}
    spelt = canonical_json(body)
    if event.get("event_id") not in (None, "sha256:" + sha256(spelt).hexdigest()):
        spelt = _spell(body, _issuer_number, _rfc_order).encode()
        if event["event_id"] != "sha256:" + sha256(spelt).hexdigest():
            raise ValueError("its event_id is not the digest of its content")
    return spelt


def _identify(line: bytes, name: str) -> tuple[str, dict[str, Any]] | None:
    """Check 7 for one line: its id and its event, or None if it is blank."""
    try:
        if not (text := line.decode("utf-8-sig")).strip():
            return None
        event = parse_json(text, name)
        if not _text(event, "event_id"):
            raise ValueError("it is not an object with an event_id")
        id_bytes(event)
    except ValueError as error:
        raise Refusal(INVALID, f"{name}: {error}") from None
    return event["event_id"], event


def judge_event(event: dict[str, Any]) -> tuple[str, str | None, str | None, float | None, str | None]:
    """Check 9: the state, subject, method and value to report, and what is wrong with the event, if anything.

    Real events break the issuer's own schema in other members, so only what a row rests on is checked.
    """
    state, value = event.get("state"), event.get("value")
    subject, method = _text(event, "subject", "locator"), _text(event, "method", "id")
    method = method and sys.intern(method)  # Many rows share it.
    if event.get("schema") != EVENT_SCHEMA:
        fault = f"its schema is {_show(_text(event, 'schema'))}, not {EVENT_SCHEMA}"
    elif state not in STATES:
        fault = f"its state is {_show(_text(state))}, not one of {', '.join(STATES)}"
    elif not (subject and method):
        fault = f"it says {state}, but lacks subject.locator or method.id"
    elif state == "CONSISTENT" and not _control_held(event):
        fault = "it says CONSISTENT, but has no negative control that was run and gave what was expected"
    elif value is None:
        return sys.intern(state), subject, method, None, None
    elif type(value) in (int, float, complex) and abs(value) <= sys.float_info.max and state not in _NO_NUMBER:
        return sys.intern(state), subject, method, value.real, None  # A complex is a float from `_quick_float`.
    else:
        return state, subject, method, None, f"its value is not a number that a {state} event can carry"
    return UNCHECKABLE, subject, method, None, fault


_NO_NUMBER = ("UNMEASURED", "UNCHECKABLE")


def _control_held(event: dict[str, Any]) -> bool:
    got = _text(event, "negative_control", "got")
    return got not in (None, "NOT_RUN") and got == event["negative_control"].get("expected")


# ---- A short cut for check 7, through the standard library's C parser and encoder


def _identify_quickly(line: bytes) -> tuple[str, dict[str, Any]] | None:
    """Accept a line that `_identify` would accept, or give None to leave it to `_identify`. It refuses nothing."""
    try:
        text = line.decode()
        event, end = _scan(text, 0)
        members, event_id = len(event), event.pop("event_id")
        outside = [event.pop("signature", None), event.pop("anchors", None)]
        spelt = _spell_quickly(event).encode()
        quotes_kept = spelt.count(b'"') + _spell_quickly(outside).count('"') + 2 * (members - len(event)) + 2
        marks = line.translate(None, _ALL_BUT_QUOTES_AND_OPENERS)
        if (
            event_id == "sha256:" + sha256(spelt).hexdigest()
            and not text[end:].strip(" \t\r")
            # A repeated member, or a string taken for a marked number, loses quotes. Only \u0022 could add any.
            and quotes_kept == marks.count(b'"')
            and ("\\" not in text or "\\u0022" not in text)
            # The encoder sorts by code point. UTF-16 order differs only between U+E000..U+FFFF and what lies above.
            and not ((0xEE in spelt or 0xEF in spelt) and b":" in _AFTER_STRINGS_ABOVE_FFFF(spelt))
            and (len(marks) - quotes_kept <= MAX_DEPTH or not _too_deep([*event.values(), *outside]))
        ):
            return event_id, event
    except Exception:
        pass
    return None


def _quick_float(text: str) -> float | complex:
    """Where the encoder would spell a float unlike RFC 8785, give it an int, or a complex, which goes to its hook."""
    number = float(text)
    if number.is_integer():
        return int(number) if abs(number) < 1e15 else complex(number)
    return complex(number) if 1e-9 <= abs(number) < 1e-4 else number


def _spell_quickly(value: Any) -> str:
    """The encoder quotes its hook's answer, so the hook marks a number, and the marks take those quotes away."""
    return "".join(_encode(value, 0)).replace('"\ud800', "").replace('\ud800"', "")


_scan = json.JSONDecoder(parse_float=_quick_float, parse_constant=_no_constant).scan_once  # type: ignore[attr-defined]
_encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]  # What json.dumps(sort_keys=True) makes each time.
    None, lambda marked: f"\ud800{_rfc_number(marked.real)}\ud800", _quote, None, ":", ",", True, False, False
)
_ALL_BUT_QUOTES_AND_OPENERS = bytes(set(range(256)) - set(b'"[{'))
_AFTER_STRINGS_ABOVE_FFFF = re.compile(rb'[\xf0-\xf4][^"\\]*(?:\\.[^"\\]*)*"(.)').findall  # After a name comes ":".


# ---- Bundles and bytes

_BUNDLE_MEMBERS = ("batch", "signed", "events", "event_id")


def verify_bytes(batch: bytes, signed: bytes, events: bytes, keys: Keys) -> Result:
    """Verify a batch from the contents of batch.json, batch.signed.json and events.jsonl."""
    files = dict(zip(BATCH_FILES, (batch, signed, events), strict=True))

    def read(name: str, limit: int) -> Iterator[bytes]:
        _check_size(name, len(files[name]), limit)
        return (files[name][start : start + _CHUNK] for start in range(0, len(files[name]), _CHUNK))

    return _verdict("<bundle>", _check_batch, read, keys, True, 1)


def read_bundle(bundle: object) -> dict[str, str]:
    """The four members of a NAT bundle. Raises Refusal: INVALID only for a bundle that was damaged or cut."""
    if isinstance(bundle, (str, bytes)):
        _check_size("the bundle", len(bundle), MAX_LOADED)
        text = bundle if isinstance(bundle, str) else bundle.decode(json.detect_encoding(bundle), "replace")
        try:
            bundle = parse_json(text := text.removeprefix("\ufeff"), "the bundle")
        except Refusal as refusal:
            begun = re.match(r'\s*\{\s*"(batch|signed|events|event_id)"\s*:\s*"', text)
            if refusal.verification == UNCHECKABLE or (begun and getattr(refusal.__cause__, "msg", "") != "Extra data"):
                raise
            raise Refusal(UNCHECKABLE, "the text is not a bundle: it is not one JSON object") from None
    members = {name: bundle.get(name) for name in _BUNDLE_MEMBERS} if isinstance(bundle, Mapping) else {}
    texts = {name: value for name, value in members.items() if isinstance(value, str)}
    if lacking := [name for name in _BUNDLE_MEMBERS if name not in texts]:
        raise Refusal(UNCHECKABLE, f"this is not a whole bundle: it has no text for {', '.join(lacking)}")
    return texts


def verify_bundle(bundle: object, keys: Keys) -> Result:
    """Verify a NAT bundle, given as a mapping or as JSON text. A VALID result holds the one event that it cites."""
    return _verdict("<bundle>", _check_bundle, bundle, keys)


def _check_bundle(label: str, bundle: object, keys: Keys) -> Result:
    members = read_bundle(bundle)
    batch, signed, events = (members[name].encode(errors="surrogatepass") for name in _BUNDLE_MEMBERS[:3])
    return verify_bytes(batch, signed, events, keys).select(members["event_id"])._replace(bundle=label)


def _verdict(bundle: str, check: Callable[..., Result], *arguments: Any) -> Result:
    """Run a check so that it gives a Result whatever happens. Our own error is never VALID and never an accusation."""
    try:
        return check(bundle, *arguments)
    except Refusal as refusal:
        return Result(bundle, refusal.verification, refusal.reason)
    except Exception as error:
        return Result(bundle, UNCHECKABLE, f"the verifier failed with {_show(error)}")


# ---- Files and folders

_Progress = Callable[[int], None] | None


class Target(NamedTuple):
    """One thing to verify: a batch folder, a signed file, or (with no envelope) a saved bundle."""

    path: str
    envelope: str | None = None
    refusal: str | None = None  # why it cannot be read

    @property
    def is_batch(self) -> bool:
        return self.envelope == "batch.signed.json"

    def files(self) -> list[str]:
        """The files that it is read from."""
        if self.is_batch:
            return [os.path.join(self.path, name) for name in BATCH_FILES]
        return [os.path.join(os.path.dirname(self.path), self.envelope), self.path] if self.envelope else [self.path]


def verify_dir(path: StrPath, keys: Keys, *, workers: int = 1, keep_events: bool = True) -> Result:
    """Verify the batch in one folder. For the options, see `verify_each`."""
    return _verify(keys, keep_events, Target(os.fspath(path), "batch.signed.json"), None, workers)


def verify_file(path: StrPath, keys: Keys) -> Result:
    """Verify a signed file, its envelope, or a saved bundle. Any of a batch's three files means the whole batch."""
    return _verify(keys, True, _file_target(os.fspath(path)))


def verify_each(
    paths: Iterable[StrPath],
    keys: Keys,
    *,
    workers: int = 1,
    keep_events: bool = True,
    progress: _Progress = None,
    allow: Callable[[str], bool] | None = None,
) -> Iterator[Result]:
    """Verify all that `find_evidence` finds. Pass the results to `link_corrections` to see corrections across them.

    `workers` above 1 allows that many processes. `keep_events=False` saves memory and gives up `Event.data`.
    `progress` is told of bytes as they are checked.
    """
    targets, verify = find_evidence(paths, allow), partial(_verify, keys, keep_events)
    sizes = {target: _size(target) for target in targets} if workers > 1 else {}
    if sum(sizes.values()) < 2 * MIB:
        yield from (verify(target, progress) for target in targets)
        return
    # Workers run the same checks: on the blocks of a large batch, or on groups of whole small ones.
    for large, run in groupby(targets, lambda target: sizes[target] > 8 * MIB or len(targets) < 2 * workers):
        if large:
            yield from (verify(target, progress, workers) for target in run)
            continue
        groups: dict[int, list[Target]] = {}
        total = 0
        for target in run:
            groups.setdefault((total := total + sizes[target]) // MIB, []).append(target)
        for done in process_map(lambda group: [verify(target) for target in group], groups.values(), workers):
            yield from done
            if progress:
                progress(MIB)


def _size(target: Target) -> int:
    """The work in a target, in bytes of events. A signature costs as much as 10 kB of them."""
    with suppress(OSError, ValueError):
        return 10_000 + os.stat(f"{target.path}/events.jsonl" if target.is_batch else target.path).st_size
    return 0


def find_evidence(paths: Iterable[StrPath], allow: Callable[[str], bool] | None = None) -> list[Target]:
    """What these files, batch folders and trees hold, in order and each once. Nothing is read where `allow` is false.

    A path that cannot be searched or holds nothing, and a folder with only part of a batch, are targets too.
    """
    targets: dict[str, Target] = {}
    for path in [paths] if isinstance(paths, (str, os.PathLike)) else paths:
        top = os.fspath(path)
        nothing = Target(top, refusal=f"{top} holds no batch and no signed file")
        for real_path, target in list(_search(top, allow)) or [(top, nothing)]:
            if allow and not target.refusal and not all(map(allow, target.files())):
                target = Target(target.path, refusal=f"a file of {target.path} lies outside the allowed folders")
            targets.setdefault(real_path, target)
    return list(targets.values())


def _search(top: str, allow: Callable[[str], bool] | None) -> Iterator[tuple[str, Target]]:
    """Walk in name order, through symlinks. Each target comes with its real path, by which repeats are told."""
    stack, visited = [(top, "")], set()
    while stack:
        path, real = stack.pop()
        try:
            if allow and not allow(path):
                raise ValueError("it lies outside the allowed folders")
            if (real := real or os.path.realpath(path)) in visited:
                continue
            visited.add(real)
            if path == top and not stat.S_ISDIR(os.stat(path).st_mode):
                files = [path]
            else:
                names = {}
                for entry in sorted(os.scandir(path), key=attrgetter("name"), reverse=True):
                    if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                        stack.append((entry.path, "" if entry.is_symlink() else os.path.join(real, entry.name)))
                    else:
                        names[entry.name] = entry.path
                if "batch.json" in names or "batch.signed.json" in names:
                    yield real, Target(path, "batch.signed.json")
                    names = {name: names[name] for name in names if name not in BATCH_FILES}
                files = [names[name] for name in names if name.endswith(".signed.json") or name == "events.jsonl"]
            for target in map(_file_target, reversed(files)):
                yield os.path.realpath(target.path), target
        except (OSError, ValueError) as error:
            yield path, Target(path, refusal=f"cannot read {path}: {getattr(error, 'strerror', error)}")


def _file_target(path: str) -> Target:
    """Pair a file with its envelope. X.signed.json belongs to X.json, or else to X, or else to X with any ending."""
    folder, name = os.path.split(path)

    def present(*names: str) -> list[str]:
        return [name for name in names if os.path.isfile(os.path.join(folder, name))]

    if name.endswith(".signed.json") and name not in BATCH_FILES:
        stem, envelopes = name.removesuffix(".signed.json"), [name]
        signed = present(stem + ".json", stem)
        with suppress(OSError, ValueError):
            signed = signed or present(*sorted(n for n in os.listdir(folder or ".") if os.path.splitext(n)[0] == stem))
        name = signed[0] if signed else stem + ".json"
    else:
        envelopes = present(name + ".signed.json", os.path.splitext(name)[0] + ".signed.json")
        envelopes = [envelope for envelope in envelopes if envelope not in BATCH_FILES]
    if name in BATCH_FILES and (not envelopes or present(*BATCH_FILES[:2])):
        return Target(folder or ".", "batch.signed.json")
    return Target(os.path.join(folder, name), envelopes[0] if envelopes else None)


def _verify(keys: Keys, keep_events: bool, target: Target, progress: _Progress = None, workers: int = 1) -> Result:
    if target.refusal:
        return Result(target.path, UNCHECKABLE, target.refusal)
    folder, name = (target.path, "") if target.is_batch else os.path.split(target.path)
    read = partial(_read_file, os.path.join(folder, ""), progress)
    if target.is_batch:
        return _verdict(target.path, _check_batch, read, keys, keep_events, workers)
    if target.envelope:
        return _verdict(target.path, _check_file, read, name, target.envelope, keys)
    return _verdict(target.path, _check_saved_bundle, read, name, keys)


def _check_saved_bundle(path: str, read: _Reader, name: str, keys: Keys) -> Result:
    data = b"".join(read(name, MAX_LOADED))
    try:
        return _check_bundle(path, data, keys)
    except Refusal as refusal:
        unsigned = "" if refusal.verification == INVALID else " has no .signed.json beside it"
        raise Refusal(refusal.verification, f"{name}{unsigned}: {refusal}") from None


_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)  # A named pipe must not hang us.


def _read_file(prefix: str, progress: _Progress, name: str, limit: int) -> Iterator[bytes]:
    try:
        descriptor = os.open(prefix + name, _OPEN_FLAGS)
        try:
            status, size = os.fstat(descriptor), 0
            if not stat.S_ISREG(status.st_mode):
                raise ValueError("it is not a regular file")
            while chunk := os.read(descriptor, min(_CHUNK, status.st_size + 1024)):
                _check_size(name, max(status.st_size, size := size + len(chunk)), limit)
                yield chunk
                if progress:
                    progress(len(chunk))
        finally:
            os.close(descriptor)
    except (OSError, ValueError) as error:
        raise Refusal(UNCHECKABLE, f"cannot read {name}: {getattr(error, 'strerror', error)}") from None


# ---- Several processes


def usable_cores() -> int:
    """A good value for `workers`. Past 8, the one process that reads and hashes is the limit."""
    return min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def process_map(function: Callable[[Any], Any], items: Iterable[Any], workers: int) -> Generator[Any, None, None]:
    """`map` across forked processes, where forking is safe. Work that a process fails to do is done here."""
    threading = sys.modules.get("threading")
    if workers < 2 or not hasattr(os, "fork") or (threading and threading.active_count() > 1):
        yield from map(function, items)
        return
    busy: deque[_Worker] = deque()
    with ExitStack() as stack:
        for item in items:
            done = [busy[0].answer()] if len(busy) == workers else []
            busy.append(busy.popleft() if done else stack.enter_context(closing(_Worker(function))))
            busy[-1].ask(item)
            yield from done
        yield from (worker.answer() for worker in busy)


class _Worker:
    """A child process that answers one item at a time. It ends with its pipes, so it cannot outlive its parent."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        (asked, ask), (hear, reply) = os.pipe(), os.pipe()
        self.function, self.pid = function, None
        self.questions, self.answers = open(ask, "wb"), open(hear, "rb")  # noqa: SIM115
        with open(asked, "rb") as questions, open(reply, "wb") as answers, suppress(OSError):
            self.pid = os.fork()
            if self.pid == 0:
                try:
                    self.close()
                    gc.freeze()
                    while True:
                        pickle.dump(function(pickle.load(questions)), answers)
                        answers.flush()
                finally:
                    os._exit(0)

    def ask(self, item: Any) -> None:
        self.item = item
        with suppress(BrokenPipeError):
            pickle.dump(item, self.questions)
            self.questions.flush()

    def answer(self) -> Any:
        with suppress(EOFError, pickle.UnpicklingError):
            return pickle.load(self.answers)  # Only our own child writes to this pipe.
        return self.function(self.item)

    def close(self) -> None:
        if self.pid:
            with suppress(OSError):
                os.kill(self.pid, 9)
                os.waitpid(self.pid, 0)
        self.answers.close()
        with suppress(BrokenPipeError):
            self.questions.close()


# ---- The command

_ADVICE = {
    INVALID: "Do not rely on it. Get a fresh copy from the issuer.",
    UNVERIFIABLE_KEY: "Nothing was verified. If you trust this signer, pin its current DID document with --did.",
    UNCHECKABLE: "This is no sign of tampering. Mend the cause and verify again.",
}
_SHOWN = 20


def printable(text: object) -> str:
    """Text that cannot move a terminal's cursor, start a line or turn the writing direction."""
    text = str(text)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def write_lines(lines: Iterable[str]) -> None:
    """Print lines on any console. A reader that has left, as `head` does, changes no exit status."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if sys.stdout:
            sys.stdout.writelines(line + "\n" for line in lines)
            sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit.
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports a closed pipe as EINVAL.
            raise


def exit_status(verifications: Iterable[str]) -> int:
    """0 when all is VALID, 1 when anything is INVALID, and otherwise 3."""
    words = set(verifications)
    return 0 if words == {VALID} else 1 if INVALID in words else 3


def _report(results: list[Result]) -> Iterator[str]:
    for result in results:
        yield f"{result.verification}  {result.bundle}"
        if not result:
            yield from (f"  {result.reason}.", f"  {_ADVICE[result.verification]}")
            continue
        yield f"  signed by {result.signer}"
        counts = Counter(map(attrgetter("state"), result.events))
        yield f"  events: {_tally(counts)}" if counts else f"  {result.reason}."
        notable = [e for e in result.events if e.state != "CONSISTENT" or e.reason or e.superseded_by]
        notable.sort(key=lambda event: event.state != "DIVERGENT")
        for event in notable[:_SHOWN]:
            note = f"; superseded by {event.superseded_by[:19]}" if event.superseded_by else ""
            note += f"; {event.reason}" if event.reason else ""
            yield f"    {event.state}  {(event.subject or '-')[:200]}  ({event.event_id[:19]}{note})"
        if len(notable) > _SHOWN:
            yield f"    and {len(notable) - _SHOWN:,} more that need a look; --json lists every event"
    if len(results) > 1:
        yield f"{len(results):,} checked: {_tally(Counter(result.verification for result in results))}"
    if any(results):
        yield "VALID shows who signed these bytes. It does not show that a claim in them is true."


def _tally(counts: Mapping[Any, int]) -> str:
    return ", ".join([f"{count:,} {word}" for word, count in counts.items()])


@contextmanager
def terminal_progress() -> Iterator[Callable[[int], None] | None]:
    """A `progress` callback that keeps one line up to date on a terminal, once a run has lasted half a second."""
    total, due = 0, time.monotonic() + 0.5

    def advance(size: int) -> None:
        nonlocal total, due
        total += size
        if time.monotonic() >= due:
            due = time.monotonic() + 0.1
            print(f"\rchecked {total // MIB:,} MiB", end="", file=sys.stderr, flush=True)

    try:
        yield advance if sys.stderr and sys.stderr.isatty() else None
    finally:
        if total:
            print("\r" + " " * 24 + "\r", end="", file=sys.stderr, flush=True)


def _verify_command(arguments: argparse.Namespace) -> int:
    keys = load_keys(*arguments.did)
    gc.disable()
    with terminal_progress() as progress:
        results = link_corrections(
            verify_each(arguments.paths, keys, workers=arguments.workers, keep_events=False, progress=progress)
        )
    if arguments.json:
        write_lines(map(json.dumps, chain.from_iterable(map(Result.rows, results))))
    else:
        write_lines(map(printable, _report(results)))
    gc.enable()
    return exit_status(result.verification for result in results)


def main(argv: list[str] | None = None, add_commands: Callable[[Any], None] | None = None) -> int:
    """Run the command line. `add_commands` may add subcommands, each with a `run` default that gives the status."""
    parser = argparse.ArgumentParser(description="Verify signed evidence offline.")
    parser.add_argument("--version", action="version", version=f"csoai-min {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    verify = commands.add_parser(
        "verify",
        help="verify batches, signed files and bundles",
        epilog="Exit status: 0 all VALID; 1 something INVALID; 2 wrong usage or an unusable --did; 3 anything else.",
    )
    verify.add_argument("paths", nargs="+", metavar="PATH", help="a batch, a tree of them, a signed file or a bundle")
    verify.add_argument("--did", required=True, action="append", metavar="FILE", help="a DID document that you trust")
    verify.add_argument("--json", action="store_true", help="print a JSON line for each event")
    verify.add_argument("--workers", type=int, default=usable_cores(), metavar="N", help="processes for large inputs")
    verify.set_defaults(run=_verify_command)
    if add_commands:
        add_commands(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except (InputError, OSError) as error:
        print(*map(printable, f"{parser.prog}: error: {error}".split("\n")), sep="\n", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
