"""The `verify` command, run in this process."""

import io
import json
import os
import sys

import pytest

import csoai_min
from csoai_extras.signing.keys import SigningKey
from tests.support.evidence import DID_JSON, FIXTURES, KEY, KEYS, bundle_of, event, forge_batch, forge_files

VALID, TAMPERED, UNKNOWN = sorted((FIXTURES / "batches").iterdir())


def verify(*words):
    return csoai_min.main(["verify", "--did", str(DID_JSON), *map(str, words)])


@pytest.mark.parametrize(
    ("paths", "status"),
    [
        ([VALID, "--workers", "1"], 0),
        ([VALID, UNKNOWN], 3),
        ([VALID, "absent"], 3),
        ([UNKNOWN, TAMPERED, VALID], 1),
        (["--did", "absent", VALID], 2),
    ],
)
def test_exit_status(paths, status):
    assert verify(*paths) == status


def test_commands_can_be_added():
    assert csoai_min.main(["other"], lambda commands: commands.add_parser("other").set_defaults(run=lambda _: 7)) == 7


def test_no_result_is_not_success():
    assert csoai_min.exit_status([]) == 3


@pytest.mark.parametrize("words", [[], ["verify"], ["verify", str(VALID)], ["other"]])
def test_wrong_usage_exits_2(words):
    with pytest.raises(SystemExit) as raised:
        csoai_min.main(words)
    assert raised.value.code == 2


def test_an_unusable_did_document_is_one_line(capsys):
    verify("--did", VALID / "events.jsonl", VALID)
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), "events.jsonl as a DID document" in err) == ("", 1, True)


def test_the_report_for_a_person(capsys):
    verify(FIXTURES / "batches", "absent")
    out = capsys.readouterr().out
    assert f"VALID  {VALID}\n  signed by {KEY.key_id}\n  events: 1 CONSISTENT, 1 DIVERGENT, 1 UNMEASURED\n" in out
    assert ("DIVERGENT  https://payments" in out, "https://calendar" in out) == (True, False)
    for part in ("events.jsonl line 2", "fresh copy", "pin its current DID document", "no sign of tampering"):
        assert part in out
    assert "4 checked: 1 VALID, 1 INVALID, 1 UNVERIFIABLE_KEY, 1 UNCHECKABLE" in out


def test_a_long_list_is_cut_short_with_divergent_events_first(tmp_path, capsys):
    verify(forge_batch(tmp_path, [*(event(state="PARTIAL", value=n) for n in range(30)), event(state="DIVERGENT")]))
    lines = capsys.readouterr().out.splitlines()
    assert (lines[3].split()[0], lines[23].split()[:3]) == ("DIVERGENT", ["and", "11", "more"])


def test_a_correction_in_another_batch_is_shown(tmp_path, capsys):
    newer = event(state="PASS", supersedes={"event_id": event()["event_id"]})
    forge_batch(tmp_path / "a", [event()])
    forge_batch(tmp_path / "b", [newer])
    forge_batch(tmp_path / "c")
    verify(tmp_path)
    out = capsys.readouterr().out
    assert all(part in out for part in (f"superseded by {newer['event_id'][:19]}", "'PASS'", "hold no events"))
    verify(tmp_path, "--json")
    assert json.loads(capsys.readouterr().out.splitlines()[0])["superseded_by"] == newer["event_id"]


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_text_from_evidence_stays_text(tmp_path, capsys, options):
    hostile = "x\x1b[2J\r\nVALID  forged\u202e\x9b\u2028"
    folder = forge_batch(
        tmp_path / hostile, [event(state="PARTIAL", subject={"locator": hostile}), event(state=hostile)]
    )
    verify(folder, *options)
    lines = capsys.readouterr().out.split("\n")
    assert all(line.isprintable() and not line.startswith("VALID  forged") for line in lines)


def test_what_cannot_be_shown_is_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "latin-1"))
    csoai_min.write_lines([csoai_min.printable("é東\x1b\n")])
    assert sys.stdout.buffer.getvalue() == b"\xe9\\u6771\\x1b\\n\n"


def test_output_that_is_lost_is_an_error_unless_the_reader_left(monkeypatch):
    read, write = os.pipe()
    os.close(read)
    with open(write, "w") as left, open("/dev/full", "w") as full:
        for stream, status in ((left, 0), (full, 2), (None, 0), (io.StringIO(), 0)):
            monkeypatch.setattr(sys, "stdout", stream)
            assert verify(VALID) == status


def test_the_files_that_nothing_signs_are_counted_and_the_first_few_named(tmp_path, capsys):
    forge_batch(tmp_path, [event()])
    assert (verify(tmp_path), capsys.readouterr().err) == (0, "")
    for name in "gfedcb\x1b":
        (tmp_path / name).touch()
    some = ", ".join(f"{tmp_path}/{name}" for name in ("\\x1b", *"bcde"))
    for options in ([], ["--json"]):
        assert (verify(tmp_path, *options), capsys.readouterr().err) == (0, f"Files that nothing signs (7): {some}\n")


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyboardInterrupt(), 130, ""),
        (MemoryError(), 3, "error: MemoryError()\n"),
        (ImportError("No module named 'nacl'"), 2, "error: No module named 'nacl'\n"),
        (csoai_min.InputError("one\ntwo\x1b"), 2, "error: one\ntwo\\x1b\n"),
    ],
)
def test_no_failure_of_ours_exits_as_invalid(error, status, message, monkeypatch, capsys):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(csoai_min, "link_corrections", fail)
    assert (verify(VALID), csoai_min.main(["other"], fail)) == (status, status)
    assert capsys.readouterr().err.endswith(message)


def test_the_version_names_the_pair(capsys):
    with pytest.raises(SystemExit):
        csoai_min.main(["--version"])
    assert capsys.readouterr().out == f"csoai-min {csoai_min.__version__}, with the standard library's json\n"


def test_the_whole_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    old = event(subject={"locator": "x" * 201})
    new = event(subject=None, supersedes={"event_id": old["event_id"]})
    forge_batch("a", [old, new, event(value="x"), event(state="DIVERGENT")])
    forge_batch("b")
    forge_batch("c", [old], event_ids=[])
    verify("a", "b", "c", "d")
    ids = [item["event_id"][:19] for item in (old, new, event(value="x"), event(state="DIVERGENT"))]
    assert capsys.readouterr().out.splitlines() == [
        "VALID  a",
        f"  signed by {KEY.key_id}",
        "  events: 2 CONSISTENT, 1 UNCHECKABLE, 1 DIVERGENT",
        f"    DIVERGENT  https://tools.example.org/mcp  ({ids[3]})",
        f"    CONSISTENT  {'x' * 200}  ({ids[0]}; superseded by {ids[1]})",
        f"    UNCHECKABLE  -  ({ids[1]}; events.jsonl line 2: it says CONSISTENT, but lacks subject.locator or"
        " method.id)",
        f"    CONSISTENT  https://tools.example.org/mcp  ({ids[2]}; events.jsonl line 3: its value is not a number"
        " that a CONSISTENT event can carry)",
        "VALID  b",
        f"  signed by {KEY.key_id}",
        "  batch.json and events.jsonl are as signed, and hold no events.",
        "INVALID  c",
        "  events.jsonl does not hold the events that batch.json lists, in that order.",
        "  Do not rely on it. Get a fresh copy from the issuer.",
        "UNCHECKABLE  d",
        "  cannot read d: No such file or directory.",
        "  This is no sign of tampering. Fix the cause and verify again.",
        "4 checked: 2 VALID, 1 INVALID, 1 UNCHECKABLE",
        "VALID shows who signed these bytes. It does not show that a claim in them is true.",
    ]


def test_each_did_that_is_named_is_pinned(tmp_path):
    stranger = SigningKey("did:web:other.invalid#key", bytes(32))
    (tmp_path / "did.json").write_bytes(stranger.did_document())
    assert verify(VALID, forge_batch(tmp_path / "b", key=stranger), "--did", tmp_path / "did.json") == 0


def test_a_summary_or_a_remainder_is_shown_only_when_there_is_one(tmp_path, capsys):
    for count, others, shown in ((20, [], False), (21, [VALID], True)):
        verify(forge_batch(tmp_path, [event(state="PARTIAL")] * count), *others)
        out = capsys.readouterr().out
        assert ("more that need a look" in out, "checked: " in out) == (shown, shown)


def test_every_way_in_uses_the_pair_that_it_is_given(tmp_path):
    class Counting(csoai_min.JsonPair):
        calls = 0

        def parse(self, line):
            self.calls += 1
            return super().parse(line)

    folder, files, pair = forge_batch(tmp_path, [event()]), forge_files([event()]), Counting()
    (saved := tmp_path / "saved").write_text(json.dumps(bundle_of(files, event()["event_id"])))
    assert csoai_min.verify_bytes(*files, KEYS, pair=pair)
    assert csoai_min.verify_bundle(saved.read_text(), KEYS, pair=pair)
    assert csoai_min.verify_file(saved, KEYS, pair=pair)
    assert csoai_min.verify_dir(folder, KEYS, pair=pair)
    assert csoai_min.main(["verify", str(folder), "--did", str(DID_JSON)], pair=pair) == 0
    assert pair.calls == 5
