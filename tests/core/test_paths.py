"""What people have: folders, trees, single files and saved bundles."""

import io
import json
import os
import shutil
from hashlib import sha256

import pytest

import csoai_min
from csoai_extras.roots import Roots
from csoai_extras.signing import envelope
from csoai_min import BATCH_FILES, verify_dir, verify_each, verify_file
from tests.support.evidence import KEY, KEYS, bulk_events, bundle_of, event, forge_batch, forge_files


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def found(*paths, **options):
    return [(result.bundle, result.verification) for result in verify_each(paths, KEYS, **options)]


def sign_file(path, envelope_name, data=b"report\n", /, **artifact):
    path.write_bytes(data)
    path.with_name(envelope_name).write_bytes(envelope(data, KEY, artifact))
    return path


def test_a_tree_is_walked_in_name_order_with_hidden_and_nested_batches(tmp_path):
    for name in ("t/b", "t/a/inner", "t/a", "t/.hidden"):
        forge_batch(name, [event()])
    sign_file(tmp_path / "t/b/notes.json", "notes.signed.json")
    (tmp_path / "t/README.md").write_text("no evidence")
    assert found("t") == [(name, "VALID") for name in ("t/.hidden", "t/a", "t/a/inner", "t/b", "t/b/notes.json")]
    assert [result.bundle for result in verify_each("t/a/inner", KEYS)] == ["t/a/inner"]


@pytest.mark.parametrize(
    "lost", [*([name] for name in BATCH_FILES), BATCH_FILES[:2], BATCH_FILES[1:], BATCH_FILES[::2]]
)
def test_a_folder_that_lost_files_is_reported(lost):
    forge_batch("t/whole", [event()])
    folder = forge_batch("t/part", [event()])
    for name in lost:
        (folder / name).unlink()
    assert found("t") == [("t/part", "UNCHECKABLE"), ("t/whole", "VALID")]
    assert any(name in verify_dir(folder, KEYS).reason for name in lost)


def test_finding_nothing_is_not_success(tmp_path):
    (tmp_path / "empty/deeper").mkdir(parents=True)
    paths = ["empty", "absent", "", "nul\0/x"]
    assert found(*paths) == found(*paths, workers=2) == [(path, "UNCHECKABLE") for path in paths]
    reasons = [result.reason for result in verify_each(paths[:2], KEYS)]
    assert reasons == ["empty holds no batch and no signed file", "cannot read absent: No such file or directory"]
    assert [verify(path, KEYS).verification for verify in (verify_dir, verify_file) for path in paths] == [
        "UNCHECKABLE"
    ] * 8


def test_a_folder_that_cannot_be_listed_is_reported(monkeypatch):
    forge_batch("t/a", [event()])
    forge_batch("t/b", [event()])
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listdir("absent" if path == "t/a" else path))
    assert found("t") == [("t/a", "UNCHECKABLE"), ("t/b", "VALID")]


@pytest.mark.parametrize("name", BATCH_FILES)
def test_any_file_of_a_batch_means_the_whole_batch(name, tmp_path):
    forge_batch(".", [event()])
    sign_file(tmp_path / "events.jsonl", "events.signed.json", b"signed alone, but not by the batch")
    assert found(name) == [(".", "INVALID")]
    assert verify_file(tmp_path / name, KEYS).verification == "INVALID"
    assert verify_file(forge_batch("b", [event()]) / name, KEYS).events[0].data == event()


def test_a_batch_counts_once_however_it_is_named(tmp_path):
    forge_batch("t/a", [event()])
    os.symlink(tmp_path / "t/a", "t/link")
    os.symlink("..", "t/a/up")
    os.symlink("loop", "t/loop")
    names = ["t/a", "t/a/", "t", tmp_path / "t/link", *(f"t/a/{name}" for name in BATCH_FILES)]
    assert found(*names) == [("t/a", "VALID")]


def test_a_linked_batch_is_not_passed_over(tmp_path):
    forge_batch("elsewhere", [event()], event_ids=[])
    forge_batch("t/a", [event()])
    os.symlink(tmp_path / "elsewhere", "t/link")
    assert found("t") == [("t/a", "VALID"), ("t/link", "INVALID")]


@pytest.mark.parametrize(
    ("name", "envelope_name"),
    [
        ("r.json", "r.signed.json"),
        ("r.v2.json", "r.v2.signed.json"),
        ("r.pdf", "r.pdf.signed.json"),
        ("r.pdf", "r.signed.json"),
        ("SUMS", "SUMS.signed.json"),
        ("events.jsonl", "events.signed.json"),
    ],
)
def test_any_signed_file_is_found_by_either_name(name, envelope_name, tmp_path):
    path = sign_file(tmp_path / name, envelope_name, path=f"elsewhere/{name}")
    assert found(name, envelope_name, ".") == found(envelope_name) == [(name, "VALID")]
    result = verify_file(path, KEYS)
    assert name in result.reason
    assert (result.signer, result.sha256) == (KEY.key_id, sha256(b"report\n").hexdigest())
    path.write_bytes(b"changed\n")
    assert found(name) == found(envelope_name) == [(name, "INVALID")]
    path.write_bytes(b"report\r\n")
    assert "line ends" in verify_file(path, KEYS).reason
    path.unlink()
    assert [verification for _, verification in found(".")] == ["UNCHECKABLE"]


def test_an_envelope_in_another_folder_finds_its_own_file(tmp_path):
    (tmp_path / "d").mkdir()
    for name in ("a.csv", "a", "b.csv"):
        (tmp_path / "d" / name).write_text("a namesake")
    sign_file(tmp_path / "d/a.json", "a.signed.json")
    sign_file(tmp_path / "d/b", "b.signed.json")
    sign_file(tmp_path / "d/c.pdf", "c.signed.json")
    sign_file(tmp_path / "d/lost.json", "lost.signed.json").unlink()
    expected = [("d/a.json", "VALID"), ("d/b", "VALID"), ("d/c.pdf", "VALID"), ("d/lost.json", "UNCHECKABLE")]
    assert found("d") == found("d", allow=Roots(["d"]).allows) == expected
    assert found("d/a.json", "d/c.pdf") == expected[:3:2]
    assert all(
        verify_file(name, KEYS).verification == "UNCHECKABLE" for name in ("no/x.signed.json", "\0/x.signed.json")
    )


def test_a_repeat_does_not_end_the_walk(tmp_path):
    forge_batch("t/a", [event()])
    os.symlink("a", "t/b")
    forge_batch("t/c", [event()], event_ids=[])
    forge_batch("other", [event()])
    os.symlink("../other", "t/d")
    assert found("t", "other") == [("t/a", "VALID"), ("t/c", "INVALID"), ("t/d", "VALID")]


def test_a_namesake_of_a_signed_file_is_not_accused(tmp_path):
    sign_file(tmp_path / "r.json", "r.signed.json", path="r.json")
    forge_batch(".", [event()])
    for name in ("r.md", "batch.md"):
        (tmp_path / name).write_text("another file")
    assert verify_file("r.md", KEYS).reason == "r.signed.json signs 'r.json', and not r.md"
    assert found("r.md", "batch.md", "r.signed.json") == [
        ("r.md", "UNCHECKABLE"),
        ("batch.md", "UNCHECKABLE"),
        ("r.json", "VALID"),
    ]


@pytest.mark.parametrize(
    ("name", "envelope_name", "signed_path"),
    [
        ("r.json", "r.signed.json", "/elsewhere/other.json"),
        ("r.json", "r.signed.json", "https://example.org/records/7"),
        ("r.pdf", "r.signed.json", "other.pdf"),
        ("r.pdf", "r.signed.json", ""),
        ("r.json", "r.json.signed.json", "other.txt"),
        ("r.pdf", "r.pdf.signed.json", "other.txt"),
    ],
)
def test_renaming_cannot_excuse_a_change(name, envelope_name, signed_path, tmp_path):
    sign_file(tmp_path / name, envelope_name, path=signed_path).write_bytes(b"changed")
    assert found(name) == found(envelope_name) == [(name, "INVALID")]


@pytest.mark.parametrize("namesake", ["r.json", "r", "r.csv", "r.txt"])
@pytest.mark.parametrize("signed_path", ["r.pdf", "/interop/r.pdf"])
def test_files_are_paired_by_what_the_payload_names(namesake, signed_path, tmp_path):
    path = sign_file(tmp_path / "r.pdf", "r.signed.json", path=signed_path)
    (tmp_path / namesake).write_text("{}")
    assert (found("r.signed.json"), found(namesake)) == ([("r.pdf", "VALID")], [(namesake, "UNCHECKABLE")])
    (tmp_path / namesake).write_bytes(path.read_bytes())  # A good copy does not hide a change.
    path.write_bytes(b"changed")
    assert found(".") == [("./r.pdf", "INVALID")]
    (tmp_path / namesake).write_text("{}")
    path.unlink()
    assert [verification for _, verification in found(".")] == ["UNCHECKABLE"]


def test_a_renamed_pair_is_told_by_its_ending(tmp_path):
    sign_file(tmp_path / "r.pdf", "r.signed.json", path="original.pdf")
    (tmp_path / "r.json").write_text("{}")
    assert found("r.signed.json", "r.json") == [("r.pdf", "VALID"), ("r.json", "UNCHECKABLE")]


def test_a_payload_that_names_no_file_is_paired_with_the_first_namesake(tmp_path):
    sign_file(tmp_path / "r.pdf", "r.signed.json")
    (tmp_path / "r.txt").touch()
    assert found(".") == [("./r.pdf", "VALID")]


def test_each_envelope_of_a_file_is_checked(tmp_path):
    sign_file(tmp_path / "r.pdf", "r.signed.json", b"older", path="r.pdf")
    sign_file(tmp_path / "r.pdf", "r.pdf.signed.json", path="r.pdf")
    assert found(".") == [("./r.pdf", "VALID"), ("./r.pdf", "INVALID")]


def test_another_programs_signed_json_is_not_accused(tmp_path):
    (tmp_path / "root.signed.json").write_text('{"signed": {}, "signatures": []}')
    assert [verification for _, verification in found(".")] == ["UNCHECKABLE"]


def test_a_folder_of_signed_files_is_listed_a_fixed_number_of_times(tmp_path, monkeypatch):
    for number in range(5):
        sign_file(tmp_path / f"{number}.pdf", f"{number}.signed.json")
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    assert found(".") == [(f"./{number}.pdf", "VALID") for number in range(5)]
    assert len(found(*(f"{number}.signed.json" for number in range(5)))) == 5
    assert len(listed) == 3


def test_the_side_files_of_a_macos_archive_are_not_evidence(tmp_path):
    forge_batch("t/b", [event()])
    (tmp_path / "t/__MACOSX/b").mkdir(parents=True)
    sides = [f"t/{folder}/._{name}" for folder in ("b", "__MACOSX/b") for name in (*BATCH_FILES, "r.signed.json")]
    for side in sides:
        (tmp_path / side).write_bytes(b"\0\5\26\7")
    unsigned = set()
    assert (found("t", unsigned=unsigned), unsigned) == ([("t/b", "VALID")], set())
    for side in sides:
        assert verify_file(side, KEYS)[:3] == (side, "UNCHECKABLE", f"{side} is a side file of macOS, and not evidence")


def test_the_files_that_nothing_signs_are_collected(tmp_path):
    forge_batch("t/b", [event()])
    sign_file(tmp_path / "t/r.pdf", "r.signed.json", path="r.pdf")
    for name in ("t/r.json", "t/b/notes.md", "t/other.zip"):
        (tmp_path / name).touch()
    unsigned = set()
    assert found("t", unsigned=unsigned) == [("t/b", "VALID"), ("t/r.pdf", "VALID")]
    assert unsigned == {"t/r.json", "t/b/notes.md", "t/other.zip"}


@pytest.mark.parametrize("name", ["e.zip", "e.tar", "e.tar.gz", "E.TGZ"])
def test_an_archive_is_to_be_unpacked_unless_it_is_signed(name, tmp_path):
    (tmp_path / name).write_bytes(b"PK")
    result = verify_file(name, KEYS)
    assert (result.bundle, result.verification, "Unpack" in result.reason) == (name, "UNCHECKABLE", True)
    assert verify_file(sign_file(tmp_path / name, name + ".signed.json", path=name), KEYS)


def test_a_renamed_file_with_the_signed_bytes_is_valid(tmp_path):
    assert verify_file(sign_file(tmp_path / "r.txt", "r.signed.json", path="r.json"), KEYS)


def test_a_saved_bundle(tmp_path):
    text = json.dumps(bundle_of(forge_files([event(), *bulk_events(2)]), event()["event_id"]))
    for name, content in (("whole", text), ("cut", text[:500]), ("other", '{"a": 1}')):
        (tmp_path / name).write_text(content, encoding="utf-8-sig")
    assert found("whole", "cut", "other") == [("whole", "VALID"), ("cut", "INVALID"), ("other", "UNCHECKABLE")]
    assert found("whole", allow=Roots(["."]).allows) == [("whole", "VALID")]
    assert [e.data for e in verify_file("whole", KEYS).events] == [event()]
    assert "no .signed.json" in verify_file("other", KEYS).reason


@pytest.mark.parametrize("name", BATCH_FILES)
@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("/dev/zero", path)])
def test_only_regular_files_are_read(name, make):
    path = forge_batch("b", [event()]) / name
    path.unlink()
    make(path)
    assert verify_dir("b", KEYS)[1:3] == ("UNCHECKABLE", f"cannot read {name}: it is not a regular file")


@pytest.fixture
def after_each_chunk(monkeypatch):
    """Call a function with a file's name each time that a chunk of the file has been read."""

    def watch(function):
        class Watched(io.BufferedReader):
            def readline(self, size):
                line = super().readline(size)
                function(os.path.basename(self.name))
                return line

        monkeypatch.setattr(csoai_min, "open", lambda path, mode: Watched(io.FileIO(path), 1), raising=False)

    return watch


@pytest.mark.parametrize(("name", "mib"), [("batch.signed.json", 16), ("batch.json", 512), ("events.jsonl", 4096)])
def test_a_file_past_its_limit_is_refused_at_once(name, mib, after_each_chunk):
    os.truncate(forge_batch("b", [event()]) / name, mib * 2**20 + 1)
    read = []
    after_each_chunk(read.append)
    assert verify_dir("b", KEYS)[1:3] == ("UNCHECKABLE", f"{name} is larger than the limit of {mib} MiB")
    assert read.count(name) == 0


def test_a_file_of_exactly_its_limit_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(csoai_min, "MAX_STREAMED", 7)
    assert verify_file(sign_file(tmp_path / "r.json", "r.signed.json"), KEYS)


def test_a_file_that_grows_past_its_limit_is_refused(tmp_path, monkeypatch, after_each_chunk):
    path = sign_file(tmp_path / "r.json", "r.signed.json")
    monkeypatch.setattr(csoai_min, "MAX_STREAMED", 9000 - 1)
    after_each_chunk(lambda name: name == "r.json" and os.truncate(path, 9000))
    result = verify_file(path, KEYS)
    assert (result.verification, "limit" in result.reason) == ("UNCHECKABLE", True)


def test_a_file_swapped_while_it_is_read_is_never_valid_with_the_other_content(monkeypatch, after_each_chunk):
    monkeypatch.setattr(csoai_min, "_CHUNK", 1)
    signed, other = [event(value=1), event(value=2)], [event(value=3), event(value=4)]
    true_bytes, false_bytes = forge_files(signed)[2], forge_files(other)[2]
    for first, second in ((true_bytes, false_bytes), (false_bytes, true_bytes)):
        path = forge_batch("b", signed) / "events.jsonl"
        path.write_bytes(first)
        after_each_chunk(lambda name, path=path, second=second: name == "events.jsonl" and path.write_bytes(second))
        result = verify_dir("b", KEYS)
        assert (result.verification, "line ends" in result.reason) == ("INVALID", False)


def test_changed_bytes_stay_invalid_if_the_file_then_vanishes(tmp_path, after_each_chunk):
    path = sign_file(tmp_path / "r.json", "r.signed.json")
    path.write_bytes(b"changed")
    after_each_chunk(lambda name: name == "r.json" and path.unlink(missing_ok=True))
    assert verify_file(path, KEYS).verification == "INVALID"


def test_nothing_outside_the_allowed_folders_is_read(tmp_path):
    forge_batch("root/in", [event()])
    forge_batch("root-outside", [event()])
    os.symlink(tmp_path / "root-outside", "root/link")
    for name in BATCH_FILES:
        shutil.copytree("root/in", f"root/with-{name}")
        os.unlink(f"root/with-{name}/{name}")
        os.symlink(tmp_path / "root-outside" / name, f"root/with-{name}/{name}")
    sign_file(tmp_path / "root-outside/r.json", "r.signed.json")
    shutil.copy("root-outside/r.json", "root/r.json")
    os.symlink(tmp_path / "root-outside/r.signed.json", "root/r.signed.json")
    paths = ["root", "root/../root-outside", "root/../absent", "root/\0"]
    results = list(verify_each(paths, KEYS, allow=Roots(["root"]).allows))
    assert [result.bundle for result in results if result] == ["root/in"]
    assert ["outside the allowed" in result.reason for result in results if not result] == [True] * 8


@pytest.mark.parametrize(("linked", "given"), [("r.signed.json", "r.pdf"), ("r.pdf", "r.signed.json")])
def test_neither_half_of_a_pair_may_lie_outside_the_allowed_folders(linked, given, tmp_path):
    (tmp_path / "root").mkdir()
    sign_file(tmp_path / "root/r.pdf", "r.signed.json", path="r.pdf")
    os.rename(f"root/{linked}", linked)
    os.symlink(tmp_path / linked, f"root/{linked}")
    assert found(f"root/{given}") == [("root/r.pdf", "VALID")]
    assert found(f"root/{given}", allow=Roots(["root"]).allows) == [("root/r.pdf", "UNCHECKABLE")]


def test_a_file_may_take_many_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(csoai_min, "_CHUNK", 1)
    (tmp_path / "saved").write_text(json.dumps(bundle_of(forge_files([event()]), event()["event_id"]), indent=1))
    sign_file(tmp_path / "r.pdf", "r.signed.json", b"a\nb\n", path="r.pdf")
    (tmp_path / "r.json").touch()
    assert found("saved", "r.signed.json") == [("saved", "VALID"), ("r.pdf", "VALID")]
