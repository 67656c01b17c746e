"""Audit a trail: the core verifies each batch, and this checks that together they are one unbroken chain."""

import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import csoai_min
from csoai_min import (
    INVALID,
    MIB,
    UNCHECKABLE,
    UNVERIFIABLE_KEY,
    VALID,
    InputError,
    Keys,
    Result,
    StrPath,
    Verification,
)

from .survey import Folder, Survey, Tail, read_tail
from .timeline import count, describe_gap
from .trail import DIGEST, GAP_METHOD, JOURNAL, Head, Link, UnknownVersion, read_head, read_link

Kind = Literal["unverified", "missing", "repeated", "foreign", "unsealed", "gap"]
Render = Callable[[Result], list[str]]


class Finding(NamedTuple):
    """Something wrong with a trail. It is INVALID only if signed bytes, or the head that was given, prove it."""

    kind: Kind
    verification: Verification
    message: str


class Audit:
    """The verdict on a trail. It is truthy only when there is no finding."""

    def __init__(self, *findings: Finding) -> None:  # No dataclass: importing that costs a tenth of a short audit.
        self.findings = list(findings)
        self.batches = 0
        self.states: Counter[str] = Counter()  # Of the decisions in those batches.
        self.signers: list[str] = []
        self.head: str | None = None  # The digest of the last verified batch.
        self.given_head: int | None = None  # The number of the batch that has the digest that was given.

    def __repr__(self) -> str:
        return f"<Audit of {count(self.batches, 'batch')}: {self.findings or 'intact'}>"

    @property
    def exit_status(self) -> int:
        return csoai_min.exit_status([finding.verification for finding in self.findings] or [VALID])

    def __bool__(self) -> bool:
        return not self.findings


class _Checked(NamedTuple):
    folder: Folder
    result: Result  # Without its events.
    link: Link | None = None
    states: Counter[str] | None = None
    gaps: tuple[str, ...] = ()
    timeline: str = ""


def audit(
    directory: StrPath,
    keys: Keys,
    *,
    head: str | None = None,
    workers: int = 1,
    render: Render | None = None,
    write: Callable[[str], object] = print,
) -> Audit:
    """Audit the trail in a folder, which a sealer may be writing to. Nothing in the folder is changed.

    `head` is the digest of a batch that the trail must still hold. `render` turns a verified batch into lines, which
    go to `write` in the order of the trail. `workers` above 1 allows that many processes.
    """
    directory = Path(directory)
    if head is not None and not DIGEST.fullmatch(head := head.strip().lower().removeprefix("sha256:")):
        raise InputError("a head is 64 hex digits, as audit prints it")
    try:
        if (directory / "batch.json").exists():
            raise InputError(f"{directory} is one batch. Give audit the folder that holds it, or use verify")
        noted, tail, unread = _read_journal(directory / JOURNAL)  # First: what leaves the journal is then in a batch.
        with closing(Survey(directory, noted)) as survey:
            survey.scan()
            chain = _Chain(survey, survey.main_trail(keys, head), head)
            for group in _check_all(directory, survey, keys, workers, render):
                timeline = [checked.timeline for checked in group if chain.add(checked) and checked.timeline]
                if timeline:
                    write("\n".join(timeline))
            chain.finish(noted, tail)
    except OSError as error:
        if error.filename is None:  # From `write`.
            raise
        return Audit(Finding("unverified", UNCHECKABLE, f"cannot read {error.filename}: {error.strerror}"))
    except sqlite3.Error as error:
        return Audit(Finding("unverified", UNCHECKABLE, f"cannot keep a temporary list of the batches: {error}"))
    chain.audit.findings += unread
    if not chain.audit.batches and not chain.audit.findings:
        chain.audit.findings.append(Finding("unverified", UNCHECKABLE, f"{directory} holds no batch"))
    return chain.audit


def _read_journal(journal: Path) -> tuple[Head | None, Tail, list[Finding]]:
    try:
        return read_head(journal), read_tail(journal), []
    except (OSError, InputError) as error:
        return None, Tail({}, 0), [Finding("unsealed", UNCHECKABLE, f"the journal could not be read: {error}")]


class _Chain:
    """Takes the batches in the order that they claim."""

    def __init__(self, survey: Survey, trail: str | None, head: str | None) -> None:
        self.audit = Audit()
        self._survey, self._trail, self._given = survey, trail, head
        self._sequence, self._name = 0, ""  # Of the last batch that was accepted.
        self._unverified: dict[int, _Checked] = {}  # Since then, by place. Such a batch is not also called missing.
        self._head_may_be_unverified = False

    def add(self, checked: _Checked) -> bool:
        """Returns whether the batch belongs to the trail."""
        folder, result, link = checked[:3]
        if not result:
            self._report("unverified", f"{folder.name}: {result.reason}", result.verification)
            self._head_may_be_unverified |= folder.sha256 in (None, self._given)
            if result.verification == UNVERIFIABLE_KEY and self._trail and folder.trail not in (None, self._trail):
                self._report("foreign", f"{folder.name} says that it belongs to another trail", UNVERIFIABLE_KEY)
            elif folder.place:
                self._unverified.setdefault(folder.place, checked)
        elif link is None or link.id != self._trail:
            self._report("foreign", f"{folder.name} belongs to {'another' if link else 'no'} trail")
        elif self.audit.signers and _did(result.signer) != _did(self.audit.signers[0]):
            self._report(
                "foreign", f"{folder.name} is signed by {result.signer}, and the trail by {self.audit.signers[0]}"
            )
        elif link.sequence <= self._sequence:
            what = "a copy of" if result.sha256 == self.audit.head else "another version of"
            self._report("repeated", f"{folder.name} is {what} batch {link.sequence}, which is in {self._name}")
        else:
            self._check_link(folder, link)
            self._accept(checked, link)
            return True
        return False

    def _check_link(self, folder: Folder, link: Link) -> None:
        first = self._sequence + 1
        for place in [*sorted(p for p in self._unverified if first <= p < link.sequence), link.sequence]:
            if place > first:
                span = f"batch {first} is" if place == first + 1 else f"batches {first} to {place - 1} are"
                self._report("missing", f"{span} not here, though {folder.name} is batch {link.sequence}")
            first = place + 1
        name, digest = None, None
        if link.sequence == self._sequence + 1:
            name, digest = self._name, self.audit.head
        elif (other := self._unverified.get(link.sequence - 1)) and other.result.verification == UNVERIFIABLE_KEY:
            name, digest = other.folder.name, other.folder.sha256
        if digest and digest != link.previous:
            self._report("foreign", f"{name} is not the batch that {folder.name} names as its predecessor")
        if earlier := self._survey.sealed_in(link.segment):  # As when an old copy of the journal is put back.
            self._report("repeated", f"{folder.name} seals the same part of the journal as batch {earlier}")

    def _accept(self, checked: _Checked, link: Link) -> None:
        audit, result = self.audit, checked.result
        self._survey.note_sealed(link.segment, link.sequence)
        self._sequence, self._name, audit.head = link.sequence, checked.folder.name, result.sha256
        self._unverified.clear()
        audit.batches += 1
        audit.states.update(checked.states)
        if result.signer and result.signer not in audit.signers:
            audit.signers.append(result.signer)
        if result.sha256 == self._given:
            audit.given_head = link.sequence
        for gap in checked.gaps:
            self._report("gap", f"{checked.folder.name}: {gap}", UNCHECKABLE)

    def finish(self, noted: Head | None, tail: Tail) -> None:
        last = max([self._sequence, *self._unverified])
        if self._given and not self.audit.given_head:
            message = "no verified batch has the given head"
            if self._head_may_be_unverified:
                self._report("unverified", message, UNCHECKABLE)
            else:
                self._report("missing", f"{message}: the trail's end was removed, or the head is another trail's")
        elif noted and noted.link.sequence > last and self._trail in (None, noted.link.id):
            message = f"the journal, which is not signed, notes {count(noted.link.sequence, 'batch')}"
            self._report("missing", f"{message}, and the last one here is batch {last}", UNCHECKABLE)
        if waiting := sum(lines for segment, lines in tail.lines.items() if not self._survey.sealed_in(segment)):
            message = f"the journal holds {count(waiting, 'decision')} that no verified batch does"
            self._report(
                "unsealed", f"{message}. A running sealer, or the next one to start, signs the rest", UNCHECKABLE
            )
        if tail.lost:
            self._report("gap", f"the journal notes that {count(tail.lost, 'decision')} went unrecorded", UNCHECKABLE)

    def _report(self, kind: Kind, message: str, verification: Verification = INVALID) -> None:
        self.audit.findings.append(Finding(kind, verification, message))


def _did(key_id: str | None) -> str:
    return (key_id or "").partition("#")[0]


def _check_all(
    directory: Path, survey: Survey, keys: Keys, workers: int, render: Render | None
) -> Iterator[list[_Checked]]:
    parallel = survey.size() > 2 * MIB
    check = partial(_check_group, directory, keys, render)
    return csoai_min.process_map(check, _groups(survey.folders()), workers if parallel else 1)


def _groups(folders: Iterable[Folder]) -> Iterator[list[Folder]]:
    """Enough work at a time to be worth sending to another process."""
    group, cost = [], 0
    for folder in folders:
        group.append(folder)
        if (cost := cost + folder.size) >= MIB // 2:
            yield group
            group, cost = [], 0
    if group:
        yield group


def _check_group(directory: Path, keys: Keys, render: Render | None, folders: list[Folder]) -> list[_Checked]:
    # Not `/`: pathlib interns each name, and Python 3.12 then keeps it for good.
    return [
        _check(folder, csoai_min.verify_dir(os.path.join(directory, folder.name), keys), render) for folder in folders
    ]


def _check(folder: Folder, result: Result, render: Render | None) -> _Checked:
    if not result:
        return _Checked(folder, result)
    try:
        link = read_link(result.record or b"")
    except UnknownVersion as error:
        return _Checked(folder, Result(result.bundle, UNCHECKABLE, str(error)))
    states = Counter([event.state for event in result.events if event.method != GAP_METHOD])
    gaps = tuple(describe_gap(event) for event in result.events if event.method == GAP_METHOD)
    timeline = "\n".join(render(result)) if render and link else ""
    return _Checked(folder, result._replace(events=(), corrections=(), record=None), link, states, gaps, timeline)
