"""Audit a trail: the core verifies each batch, and this checks that together they are one unbroken chain."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import csoai_min
from csoai_extras.fast import verify_dir
from csoai_min import INVALID, MIB, UNCHECKABLE, UNVERIFIABLE_KEY, InputError, Keys, Refusal, Result, StrPath

from .calls import Contents, read_contents
from .findings import Audit, PolicyUsed, count
from .record import GAP_METHOD
from .survey import Folder, Survey
from .tail import Waiting, read_tail
from .trail import DIGEST, JOURNAL, Head, Link, UnknownVersion, read_bundles, read_head, read_link

_GROUP_SIZE = 40_000  # Bytes of batch.json, so about 500 events: enough to be worth sending to another process.


class _Checked(NamedTuple):
    folder: Folder
    result: Result  # Without its events.
    link: Link | None = None
    contents: Contents | None = None


def audit(
    directory: StrPath,
    keys: Keys,
    head: str | None = None,
    *,
    policy_keys: Keys | None = None,
    workers: int = 1,
    verified: Iterable[Result] | None = None,
) -> Audit:
    """Audit the trail in a folder, which a sealer may be writing to. Nothing in the folder is changed.

    `head` is the digest of a batch that the trail must still hold. With `policy_keys`, the governance that the trail
    keeps is verified, and each call is decided again. `workers` above 1 allows that many processes.

    A caller that has verified the batches already, and wants only the findings, passes the results as `verified`.
    """
    directory, report = Path(directory), Audit(os.fspath(directory))
    if head is not None and not DIGEST.fullmatch(head := head.strip().lower().removeprefix("sha256:")):
        raise InputError("a head is 64 hex digits, as audit prints it")
    try:
        noted, tail = _read_journal(directory / JOURNAL, report)  # First: what leaves the journal is then in a batch.
        with closing(Survey(directory, noted)) as survey:
            survey.scan()
            if next(survey.folders(), None) is None and (directory / "batch.json").exists():
                raise InputError(f"{directory} is one batch. Give audit the folder that holds it, or use verify")
            chain = _Chain(report, survey, survey.main_trail(keys, head), head)
            for checked in _check_all(directory, survey, keys, workers, verified):
                chain.add(checked)
            chain.finish(noted, tail)
        report.without_result, report.without_answer = report.store.without_result(), report.store.without_answer()
        if policy_keys is not None:
            from .replay import decide_again  # It needs the [governance] extra.

            decide_again(report, policy_keys)
    except OSError as error:
        report.report("unverified", UNCHECKABLE, f"cannot read {error.filename}: {error.strerror}")
    except sqlite3.Error as error:
        report.report("unverified", UNCHECKABLE, f"cannot keep the audit's temporary file: {error}")
    if not report.batches and not report.findings:
        report.report("unverified", UNCHECKABLE, f"{directory} holds no batch{' yet' if report.pending else ''}")
    return report


def _read_journal(journal: Path, report: Audit) -> tuple[Head | None, list[Waiting]]:
    try:
        return read_head(journal), read_tail(journal)
    except (OSError, InputError) as error:
        report.report("unsealed", UNCHECKABLE, f"the journal could not be read: {error}")
        return None, []


class _Chain:
    """Takes the batches in the order that they claim."""

    def __init__(self, report: Audit, survey: Survey, trail: str | None, head: str | None) -> None:
        self._audit, self._report, self._survey, self._trail, self._given = report, report.report, survey, trail, head
        self._sequence, self._name = 0, ""  # Of the last batch that was accepted.
        self._unverified: list[_Checked] = []  # Since then.
        self._head_may_be_unverified = False

    def add(self, checked: _Checked) -> None:
        folder, result, link, _ = checked
        signers = self._audit.signers
        if not result:
            self._report("unverified", result.verification, f"{folder.name}: {result.reason}")
            self._head_may_be_unverified |= folder.unreadable or folder.sha256 == self._given
            if result.verification == UNVERIFIABLE_KEY and self._trail and folder.trail not in (None, self._trail):
                self._report("foreign", UNVERIFIABLE_KEY, f"{folder.name} says that it belongs to another trail")
            else:
                self._unverified.append(checked)
        elif link is None or link.id != self._trail:
            self._report("foreign", INVALID, f"{folder.name} belongs to {'another' if link else 'no'} trail")
        elif signers and _did(result.signer) != _did(signers[0]):
            message = f"{folder.name} is signed by {result.signer}, and the trail by {signers[0]}"
            self._report("foreign", INVALID, message)
        elif link.sequence <= self._sequence:
            what = "a copy of" if result.sha256 == self._audit.head else "another version of"
            self._report("repeated", INVALID, f"{folder.name} is {what} batch {link.sequence}, in {self._name}")
        else:
            self._check_link(folder.name, link)
            self._accept(checked, link)

    def _check_link(self, name: str, link: Link) -> None:
        """Follow the signed digests back to the last accepted batch.

        A folder that did not verify, as under a key that is not pinned, stands for a batch only if it has the digest
        that its successor names. So a junk folder cannot hide that a batch was removed.
        """
        if earlier := self._survey.sealed_in(link.segment):
            self._report("repeated", INVALID, f"{name} seals the same part of the journal as batch {earlier}")
        by_digest = {checked.folder.sha256: checked.folder for checked in self._unverified}
        successor, place, digest = name, link.sequence - 1, link.previous
        while place > self._sequence and digest and digest in by_digest:  # A digest of None is not known.
            successor, place, digest = by_digest[digest].name, place - 1, by_digest[digest].previous
        if place == self._sequence:
            if digest not in (None, self._audit.head):
                self._report("foreign", INVALID, f"{self._name} is not the batch that {successor} names before it")
            return
        present = {
            folder.place or 0
            for folder, result, _, _ in self._unverified
            if folder.place != place or digest is None or folder.unreadable or result.verification == INVALID
        }
        first = self._sequence + 1
        for end in [*sorted(other for other in present if first <= other <= place), place + 1]:
            if end > first:
                span = f"batch {first} is" if end == first + 1 else f"batches {first} to {end - 1} are"
                self._report("missing", INVALID, f"{span} not here, though {name} is batch {link.sequence}")
            first = end + 1

    def _accept(self, checked: _Checked, link: Link) -> None:
        report, result, name = self._audit, checked.result, checked.folder.name
        self._survey.note_sealed(link.segment, link.sequence)
        self._sequence, self._name, report.head = link.sequence, name, result.sha256
        self._unverified.clear()
        report.batches += 1
        if result.signer and result.signer not in report.signers:
            report.signers.append(result.signer)
        if result.sha256 == self._given:
            report.given_head = link.sequence
        if contents := checked.contents:
            report.store.add(contents, read_bundles(result.record or b""))
            report.states.update(contents.states)
            report.policies += [PolicyUsed(*used) for used in contents.policies if used not in report.policies]
            for gap in contents.gaps:
                self._report("gap", UNCHECKABLE, f"{name}: {_describe_gap(gap)}")
            if contents.unread:
                message = f"{name} holds {count(contents.unread, 'event')} of a kind that this release cannot show"
                self._report("unverified", UNCHECKABLE, message)

    def finish(self, noted: Head | None, tail: list[Waiting]) -> None:
        last = max([self._sequence, *(checked.folder.place or 0 for checked in self._unverified)])
        if self._given and not self._audit.given_head:
            message = "no verified batch has the given head"
            if self._head_may_be_unverified:
                self._report("unverified", UNCHECKABLE, message)
            else:
                message += ": the trail's end was removed, or the head is another trail's"
                self._report("missing", INVALID, message)
        elif noted and noted.link.sequence > last and self._trail in (None, noted.link.id):
            message = f"the journal, which is not signed, notes {count(noted.link.sequence, 'batch')}"
            self._report("missing", UNCHECKABLE, f"{message}, and the last one here is batch {last}")
        tail = [waiting for waiting in tail if not self._survey.sealed_in(waiting.segment)]
        self._audit.pending = sum(waiting.records for waiting in tail if waiting.in_time)
        if left := sum(waiting.records for waiting in tail if not waiting.in_time):
            message = f"the journal holds {count(left, 'record')} that a sealer stopped or failed before signing"
            self._report("unsealed", UNCHECKABLE, f"{message}. The next sealer to start on the folder signs them")
        if lost := sum(waiting.lost for waiting in tail):
            self._report("gap", UNCHECKABLE, f"the journal notes that {count(lost, 'record')} went missing")


def _did(key_id: str | None) -> str:
    return (key_id or "").partition("#")[0]


def _describe_gap(observed: object) -> str:
    gap = observed if isinstance(observed, dict) else {}
    when = f"from {gap.get('first')} to {gap['last']}" if gap.get("last") else f"at or after {gap.get('first')}"
    return f"{count(gap.get('lost'), 'record')} went missing {when}, since {gap.get('reason')}"[:500]


def _check_all(
    directory: Path, survey: Survey, keys: Keys, workers: int, verified: Iterable[Result] | None
) -> Iterator[_Checked]:
    if verified is None:
        for group in csoai_min.process_map(partial(_check_group, directory, keys), _groups(survey.folders()), workers):
            yield from group
        return
    known = {os.path.realpath(result.bundle): result for result in verified}
    for folder in survey.folders():
        result = known.get(os.path.realpath(directory / folder.name))
        if not result or any(event.method == GAP_METHOD for event in result.events):
            yield from _check_group(directory, keys, [folder])
        else:
            yield _with_link(folder, result)


def _groups(folders: Iterable[Folder]) -> Iterator[list[Folder]]:
    group, size = [], 0
    for folder in folders:
        group.append(folder)
        if (size := size + folder.size) >= _GROUP_SIZE:
            yield group
            group, size = [], 0
    if group:
        yield group


def _check_group(directory: Path, keys: Keys, folders: list[Folder]) -> list[_Checked]:
    group = []
    for folder in folders:
        # Not `/`: pathlib interns each name, and Python 3.12 then keeps it for good.
        result = verify_dir(os.path.join(directory, folder.name), keys)
        if not result and folder.sha256 is None:
            folder = folder._replace(sha256=_signed_digest(directory / folder.name / "batch.signed.json", keys))
        checked = _with_link(folder, result)
        group.append(checked._replace(contents=read_contents(result)) if checked.link else checked)
    return group


def _signed_digest(path: Path, keys: Keys) -> str | None:
    """Which batch a folder is, if it has lost its batch.json and still has the envelope that a pinned key signed."""
    with suppress(OSError, ValueError, TypeError, KeyError, Refusal):
        if path.is_file() and path.stat().st_size <= MIB:
            envelope = csoai_min.parse_json(path.read_bytes())
            signature, payload = envelope["signature"], envelope["payload"]
            keys.verify(signature["did"], csoai_min.canonical_json(payload), bytes.fromhex(signature["sig_ed25519"]))
            return str(payload["artifact"]["sha256"])
    return None


def _with_link(folder: Folder, result: Result) -> _Checked:
    try:
        return _Checked(folder, result._replace(events=()), read_link(result.record or b""))
    except UnknownVersion as error:
        return _Checked(folder, Result(result.bundle, UNCHECKABLE, str(error)))
