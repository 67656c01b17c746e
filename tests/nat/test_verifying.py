"""A batch is verified once, and no verdict outlives what it was about."""

import asyncio
import json
import shutil
import subprocess
import sys

import pytest

import csoai_min
from csoai_extras.nat import verifying
from csoai_extras.nat.verifying import verify_answers
from csoai_extras.roots import Roots
from tests.nat.support import batch_bundles, fixture_answers, judged
from tests.support.evidence import FIXTURES, KEYS, ROOT, bundle_of, event, forge_batch, forge_files

VALID_FOLDER = FIXTURES / "batches" / "1-valid"
EVENT_IDS = json.loads((VALID_FOLDER / "batch.json").read_bytes())["event_ids"]


def spy(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(name) or real(*arguments))
    return calls


def words(answers, roots=(), keys=KEYS):
    return [row["verification"] for row in judged(answers, keys, roots)]


def cite(folder, event_id=EVENT_IDS[0]):
    return {"folder": str(folder), "event_id": event_id}


def test_a_batch_is_verified_once_in_any_order_and_form(monkeypatch):
    calls = spy(monkeypatch, verifying, "verify_bytes")
    forms = [dict, json.dumps, lambda b: json.dumps(b, sort_keys=True), lambda b: f"```\n{json.dumps(b)}\n```"]
    batches = [batch_bundles(size, seed=seed) for seed, size in enumerate([2, 2, 12, 12])]
    cited = [(form, batch[index]) for index in range(2) for form in forms for batch in batches]
    rows = judged([form(bundle) for form, bundle in cited])
    assert [row["event_id"] for row in rows] == [bundle["event_id"] for _, bundle in cited]
    assert len(calls) == len(batches)


@pytest.mark.parametrize("form", [dict, json.dumps])
@pytest.mark.parametrize("member", ["batch", "signed", "events"])
def test_a_changed_copy_between_good_ones_is_invalid(form, member):
    good = batch_bundles(12)[0]
    changed = good | {member: good[member].replace('sha256"', 'sha257"', 1)}
    assert words(list(map(form, [good, changed, good]))) == ["VALID", "INVALID", "VALID"]


def test_an_error_in_one_item_is_uncheckable_for_that_item(monkeypatch):
    class Unreadable(dict):
        def get(self, name):
            raise RuntimeError("no \ud800")

    def verify_bytes(batch, signed, events, keys):
        if b"stranger" in signed:
            raise MemoryError
        return csoai_min.verify_bytes(batch, signed, events, keys)

    otel = csoai_min.Event.otel
    monkeypatch.setattr(verifying, "verify_bytes", verify_bytes)
    monkeypatch.setattr(csoai_min.Event, "otel", lambda self: 1 / 0 if self.state == "DIVERGENT" else otel(self))
    five = fixture_answers()
    rows = judged([Unreadable(), five["UNVERIFIABLE_KEY"], five["DIVERGENT"], five["CONSISTENT"]])
    assert [row["state"] for row in rows] == ["UNCHECKABLE"] * 3 + ["CONSISTENT"]
    for row, error in zip(rows, ["RuntimeError", "MemoryError", "ZeroDivisionError"], strict=False):
        assert f"failed with {error}".encode() in row["reason"].encode()


def test_a_correction_in_another_batch_marks_the_event():
    old, kept = event(), event(limits=["Another."])
    new = event(state="DIVERGENT", supersedes={"event_id": old["event_id"], "sha256": "0" * 64})
    first, second = forge_files([old, kept]), forge_files([new, kept])
    answers = [bundle_of(first, old["event_id"]), None, bundle_of(second, kept["event_id"])]
    rows = judged(answers)
    assert [row.get("superseded_by") for row in rows] == [new["event_id"], None, None]


def test_a_folder_gives_what_its_bundle_gives_and_is_read_once(monkeypatch):
    calls = spy(monkeypatch, verifying, "verify_dir")
    monkeypatch.chdir(FIXTURES)
    answers = [cite(VALID_FOLDER), json.dumps(cite("batches/./1-valid/", EVENT_IDS[1])), cite(VALID_FOLDER, "sha256:0")]
    rows = judged(answers, roots=["batches"])
    assert [row["state"] for row in rows] == ["CONSISTENT", "DIVERGENT", "INVALID"]
    assert rows[0] | {"bundle": "<bundle>"} == judged([fixture_answers()["CONSISTENT"]])[0]
    assert len(calls) == 1


def test_no_folder_is_read_outside_the_roots(tmp_path):
    root, outside = tmp_path / "root", shutil.copytree(VALID_FOLDER, tmp_path / "root-2")
    inside, linked = shutil.copytree(VALID_FOLDER, root / "inside"), shutil.copytree(VALID_FOLDER, root / "linked")
    (root / "link").symlink_to(outside)
    (linked / "events.jsonl").unlink()
    (linked / "events.jsonl").symlink_to(outside / "events.jsonl")
    assert words([cite(inside)], [root]) == ["VALID"]
    assert words([cite(inside)]) == ["UNCHECKABLE"]
    for folder in (outside, root / ".." / "root-2", root / "link", linked, tmp_path / "absent", f"{inside}\0"):
        [row] = judged([cite(folder)], roots=[root])
        assert row["verification"] == "UNCHECKABLE"
        assert "`roots`" in row["reason"]


def test_a_missing_folder_is_no_accusation(tmp_path):
    assert words([cite(tmp_path / "absent"), cite(tmp_path)], [tmp_path]) == ["UNCHECKABLE"] * 2


def test_progress_counts_every_item_once(tmp_path):
    counts = []
    answers = [*fixture_answers().values(), None, cite(forge_batch(tmp_path, [event()]))]
    asyncio.run(verify_answers(answers, KEYS, Roots([tmp_path]), counts.append))
    assert sum(counts) == len(answers)


IN_WORKERS = """
import json, os, sys
from csoai_extras.nat import verifying
from tests.nat.support import judged

forks = []
os.register_at_fork(before=lambda: forks.append(1))
verifying._TASK, verifying.usable_cores = 1, lambda: 2
json.dump([judged(json.load(sys.stdin)), len(forks)], sys.stdout)
"""


def test_workers_give_what_one_process_gives():
    old = event()
    new = event(state="DIVERGENT", supersedes={"event_id": old["event_id"], "sha256": "0" * 64})
    answers = [bundle_of(forge_files([each]), each["event_id"]) for each in (old, new)]
    answers += [*fixture_answers().values(), None, *(batch_bundles(2, seed=seed)[1] for seed in range(10))]
    done = subprocess.run(
        [sys.executable, "-c", IN_WORKERS], input=json.dumps(answers).encode(), cwd=ROOT, stdout=subprocess.PIPE
    )
    assert json.loads(done.stdout) == [judged(answers), 2]
