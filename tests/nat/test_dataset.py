"""`csoai-min dataset`."""

import json
import shutil
import subprocess
import sys

import pytest

from csoai_extras.cli import main
from csoai_extras.nat import dataset
from tests.nat.support import judged
from tests.support.evidence import BULK_KINDS, FIXTURES, bulk_events, event, forge_batch, line_of


@pytest.fixture(autouse=True)
def batch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(FIXTURES / "batches" / "1-valid", tmp_path / "tree" / "batch")


def make(*words):
    assert main(["dataset", *map(str, words), "--out", "new/out.json"]) == 0
    with open("new/out.json", encoding="utf-8") as file:
        return json.load(file)


def words_of(rows):
    answers = [row["generated_answer"] for row in rows]
    return [row["verification"] for row in judged(answers, roots=["tree"])]


@pytest.mark.parametrize("mode", [[], ["--by-folder"]])
def test_every_event_of_a_tree_is_one_item_that_nat_will_keep(batch, mode):
    shutil.copytree(batch, "tree/deeper/copié 東京")
    forge_batch("tree/twice", [event(), event()])
    forge_batch("tree/crlf", [event()], raw=b"\xef\xbb\xbf" + line_of(event()).replace(b"\n", b"\r\n"))
    for kind in BULK_KINDS:
        forge_batch(f"tree/{kind}", bulk_events(1, kind))
    for name in ("tree/report.json", "tree/report.signed.json"):
        shutil.copy(batch / "batch.json", name)
    rows = make("tree", "tree/batch", *mode)
    assert words_of(rows) == ["VALID"] * (9 + len(BULK_KINDS))
    assert len({row["id"] for row in rows}) == len(rows)
    assert all(row["question"].strip() for row in rows)


@pytest.mark.parametrize("mode", [[], ["--by-folder"]])
@pytest.mark.parametrize("record", [b'{"schema": "cs', b"[]", b'{"event_ids": []}', b'{"event_ids": [7]}', b""])
def test_a_damaged_batch_stays_in_the_dataset(batch, record, mode):
    (batch / "batch.json").write_bytes(record)
    assert words_of(make("tree", *mode)) == ["INVALID"]


def test_a_batch_with_no_events_is_mentioned(capsys):
    forge_batch("tree/empty")
    assert len(make("tree")) == 3
    assert "tree/empty holds no events" in capsys.readouterr().err.replace("\\", "/")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tree absent --out out.json", "absent"),
        ("tree nothing --out out.json", "nothing holds no batch"),
        ("tree out.json --out out.json", "out.json is not a batch folder"),
        ("no-events --out out.json", "no events to make a dataset of"),
        ("tree partial --out out.json", "events.jsonl is missing"),
        ("tree binary --out out.json", "events.jsonl is not UTF-8"),
        ("tree --out out.txt", "must end in .json, .jsonl or .csv"),
        ("tree --out tree/batch/events.jsonl", "must not be named events.jsonl"),
        ("tree --out out.json/below.json", "out.json"),
    ],
)
def test_bad_input_is_named_and_loses_nothing(tmp_path, capsys, words, message):
    (tmp_path / "nothing").mkdir()
    forge_batch("no-events")
    (forge_batch("partial", [event()]) / "events.jsonl").unlink()
    forge_batch("binary", [event()], raw=b"\xff")
    (tmp_path / "out.json").write_text("earlier")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert main(["dataset", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_a_dataset_too_large_to_load_is_refused_for_the_folder_form(capsys):
    forge_batch("tree/large", bulk_events(1100))
    assert main(["dataset", "tree", "--out", "out.json"]) == 2
    assert f"{dataset.MAX_INLINE >> 20:,} MiB. Use --by-folder" in capsys.readouterr().err
    assert len(make("tree", "--by-folder")) == 1103


def test_a_batch_too_large_for_one_item_is_refused_for_the_folder_form(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(dataset, "MAX_BUNDLE", 1000)
    assert main(["dataset", "tree", "--out", "out.json"]) == 2
    assert "does not fit in an evidence bundle" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["tree"]


def test_it_needs_no_nat():
    hide = "import sys; sys.modules.update(dict.fromkeys(['nat', 'click', 'pandas', 'pydantic', 'tqdm']))"
    program = f"{hide}; from csoai_extras.cli import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", program, "dataset", "tree", "--out", "out.csv"], check=True)
