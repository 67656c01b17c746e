"""`csoai-min audit` on whole trails and on harmed ones."""

import gc
import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csoai_extras.sealing import BatchSealer, audit
from csoai_extras.sealing.timeline import text_lines
from csoai_extras.sealing.trail import Link
from csoai_extras.signing.keys import SigningKey
from csoai_min import load_keys, verify_dir
from tests.sealing.support import batches, findings, make_trail, ruling, run
from tests.support.evidence import DID_JSON, KEY, KEYS, event, forge_batch

OTHER_KEY = SigningKey("did:web:other.invalid#key", bytes(range(32)))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return make_trail(tmp_path_factory.mktemp("original"), decisions=10)


@pytest.fixture
def trail(original, tmp_path):
    """Five batches of two decisions."""
    return Path(shutil.copytree(original, tmp_path / "trail"))


def cli(folder, *words):
    return run("csoai-min", "audit", folder, "--did", DID_JSON, *words)


def digest(batch):
    return sha256((batch / "batch.json").read_bytes()).hexdigest()


def link_of(batch):
    return json.loads((batch / "batch.json").read_bytes())["trail"]


def resign(batch, key=KEY, events=(), **changes):
    link = link_of(batch) | changes
    shutil.rmtree(batch)
    forge_batch(batch, events, key=key, trail=link)


def verdict(folder, keys=KEYS, **options):
    report = audit(folder, keys, **options)
    return report.exit_status, [finding.kind for finding in report.findings]


def test_the_timeline_says_what_the_agent_tried(tmp_path):
    with BatchSealer(tmp_path, key=KEY, max_events=2, keep_arguments=True) as sealer:
        sealer("lookup", ruling(), {"order": "A-1"})
        sealer("lookup", ruling(version="8"), {"order": "A-2"})
        sealer("refund", ruling("approved", approver="night shift"), {})
        sealer("wipe", ruling("denied", reason="not granted"), {})
    done = cli(tmp_path)
    lines = done.stdout.splitlines()
    assert (done.returncode, done.stderr) == (0, "")
    assert [" ".join(line.split()[1:]) for line in lines[:4]] == [
        'CONSISTENT granted lookup governance version 7; arguments {"order":"A-1"}',
        'CONSISTENT granted lookup governance version 8; arguments {"order":"A-2"}',
        'PARTIAL approved refund by "night shift"; governance version 7; arguments {}',
        "DIVERGENT denied wipe governance version 7; not granted; arguments {}",
    ]
    assert lines[5:8] == [
        "4 decisions in 2 batches: 2 CONSISTENT, 1 DIVERGENT, 1 PARTIAL",
        f"signed by {KEY.key_id}",
        f"head {digest(tmp_path / '00000002')}",
    ]
    assert cli(tmp_path, "--summary").stdout.splitlines() == lines[5:]
    *rows, last = map(json.loads, cli(tmp_path, "--json").stdout.splitlines())
    assert [row["time"] for row in rows] == [line.split()[0] for line in lines[:4]]
    assert (rows[2]["type"], rows[2]["observed"]["approver"]) == ("decision", "night shift")
    assert (last["type"], last["intact"], last["head"], last["findings"]) == ("trail", True, sealer.head, [])


def test_a_models_text_cannot_forge_a_line_or_a_column(tmp_path):
    fake = {"outcome": "granted", "tool": "harmless", "arguments": 1, "tool_call_id": "x", "arguments_digest": "\u202e"}
    with BatchSealer(tmp_path, key=KEY, keep_arguments=True) as sealer:
        sealer("x\nThe trail is broken.\x1b[2J\u202e\x9b", ruling("denied", reason="\r\x07"), fake)
        sealer("wipe  by ops", ruling("denied"), fake)
    output = cli(tmp_path).stdout
    assert output.replace("\n", "").isprintable()
    first, second, blank, *_ = output.splitlines()
    assert (first.split()[1:3], blank) == (["DIVERGENT", "denied"], "")
    assert '  "wipe  by ops"  ' in second


def test_the_quick_timeline_is_the_one_that_parsing_each_event_gives(tmp_path):
    with BatchSealer(tmp_path, key=KEY) as sealer:
        for change in [{}, {"approver": "a"}, {"approver": "b"}, {"reason": "r"}, {"version": "9"}] * 2:
            sealer("one", ruling("rejected", **change), {})
            sealer("two", ruling("approved", **change), {})
    result = verify_dir(tmp_path / "00000001", KEYS)
    spaced = tuple(event._replace(line=json.dumps(event.data).encode()) for event in result.events)
    assert text_lines(result) == text_lines(result._replace(events=spaced))


@settings(max_examples=40)
@given(st.sets(st.integers(1, 4)), st.sets(st.integers(1, 5)), st.permutations(range(1, 6)))
def test_removals_and_copies_are_found_and_folder_names_do_not_matter(
    original, tmp_path_factory, removed, copied, names
):
    folder = tmp_path_factory.mktemp("shuffled")
    for number, name in enumerate(names, 1):
        if number not in removed:
            for copy in ["", " (copy)"][: 1 + (number in copied)]:
                shutil.copytree(original / f"{number:08}", folder / f"{name:08}{copy}")
    report = audit(folder, KEYS)
    kinds = [finding.kind for finding in report.findings]
    runs = sum(number - 1 not in removed for number in removed)
    assert sorted(kinds) == ["missing"] * runs + ["repeated"] * len(copied - removed)
    assert (report.exit_status, report.states.total()) == (int(bool(kinds)), 10 - 2 * len(removed))


def test_the_command_names_what_is_missing(trail):
    for name in ("00000001", "00000003", "00000004"):
        shutil.rmtree(trail / name)
    done = cli(trail)
    assert done.returncode == 1
    assert "MISSING  batch 1 is not here" in done.stdout
    assert "MISSING  batches 3 to 4 are not here" in done.stdout


def test_only_a_head_proves_that_the_last_batch_was_removed(trail):
    head, earlier = digest(trail / "00000005"), digest(trail / "00000002")
    assert verdict(trail, head=f" sha256:{head.upper()}\n") == (0, [])
    assert "the given head is batch 2" in cli(trail, "--head", earlier).stdout
    shutil.rmtree(trail / "00000005")
    assert verdict(trail) == (3, ["missing"]), "the unsigned journal gives a hint, which is no proof"
    shutil.rmtree(trail / "journal")
    assert verdict(trail) == (0, [])
    assert cli(trail, "--head", head).returncode == 1
    assert verdict(make_trail(trail), head=head) == (1, ["missing"])
    for batch in batches(trail):
        shutil.rmtree(batch)
    assert verdict(trail, head=head) == (1, ["missing"])


@pytest.mark.parametrize("name", ["00000001", "00000003", "00000005"])
@pytest.mark.parametrize("file", ["events.jsonl", "batch.json"])
def test_an_edited_batch_is_invalid_and_its_neighbours_are_not_accused(trail, name, file):
    path = trail / name / file
    path.write_bytes(path.read_bytes().replace(b"CONSISTENT", b"DIVERGENT"))
    lines = []
    report = audit(trail, KEYS, render=text_lines, write=lines.append)
    assert [(f.kind, f.verification, f.message[:8]) for f in report.findings] == [("unverified", "INVALID", name)]
    assert "\n".join(lines).count("lookup") == 8


@pytest.mark.parametrize("file", ["events.jsonl", "batch.json", "batch.signed.json"])
@pytest.mark.parametrize("name", ["00000003", "00000005"])
def test_an_unreadable_batch_is_no_accusation(trail, name, file):
    head = digest(trail / name)
    (trail / name / file).unlink()
    assert verdict(trail) == (3, ["unverified"])
    os.mkfifo(trail / name / file)
    assert verdict(trail, head=head) == (3, ["unverified"] * 2)


def test_an_unpinned_trail_is_no_accusation(tmp_path):
    assert verdict(make_trail(tmp_path, key=OTHER_KEY)) == (3, ["unverified"] * 3)


@pytest.mark.parametrize("name", ["00000001", "00000003", "00000005"])
def test_a_batch_of_another_trail_is_foreign_in_any_place(trail, tmp_path, name):
    other = make_trail(tmp_path / "other", decisions=10, tool="stranger")
    shutil.copytree(other / name, trail / "extra")
    assert verdict(trail) == (1, ["foreign"])
    shutil.rmtree(trail / name)
    (trail / "extra").rename(trail / name)
    done = cli(trail)
    assert (done.returncode, "stranger" in done.stdout) == (1, False)
    assert f"FOREIGN  {name} belongs to another trail" in done.stdout


def test_unpinned_strangers_cannot_outvote_the_trail(tmp_path):
    trail, other = make_trail(tmp_path / "trail", 2), make_trail(tmp_path / "other", key=OTHER_KEY)
    for name in ("00000002", "00000003"):
        shutil.copytree(other / name, trail / name)
    assert verdict(trail) == (3, ["unverified", "foreign"] * 2)
    assert audit(trail, KEYS).batches == 1


def test_a_batch_of_no_trail_is_foreign(trail):
    forge_batch(trail / "report", [event()])
    assert verdict(trail) == (1, ["foreign"])


@pytest.mark.parametrize(("key", "found"), [(KEY, ["foreign"]), (OTHER_KEY, ["unverified", "foreign"])])
def test_a_rewritten_batch_is_not_the_one_that_its_successor_names(trail, key, found):
    resign(trail / "00000003", key)
    assert verdict(trail) == (1, found)


def test_another_pinned_signer_cannot_continue_the_trail(trail, tmp_path):
    resign(trail / "00000005", OTHER_KEY)
    (tmp_path / "other.json").write_bytes(OTHER_KEY.did_document())
    status, found = verdict(trail, load_keys(DID_JSON, tmp_path / "other.json"))
    assert (status, found[0]) == (1, "foreign")


def test_two_continuations_of_one_trail_are_found(trail, tmp_path):
    fork = make_trail(shutil.copytree(trail, tmp_path / "fork"), 2)
    shutil.copytree(fork / "00000006", make_trail(trail, 2) / "forked")
    assert [f.message for f in audit(trail, KEYS).findings] == [
        "forked is another version of batch 6, which is in 00000006"
    ]


def test_a_journal_that_is_put_back_and_sealed_again_is_found(tmp_path):
    with BatchSealer(tmp_path, key=KEY) as sealer:
        sealer("lookup", ruling(), {})
        saved = (tmp_path / "journal/open.log").read_bytes()
    (make_trail(tmp_path) / "journal/open.log").write_bytes(saved)
    assert findings(tmp_path) == []
    BatchSealer(tmp_path, key=KEY).close()
    assert verdict(tmp_path) == (1, ["repeated"])


def test_an_unsealed_tail_is_reported_and_nothing_is_changed(trail):
    def snapshot():
        return {path: path.is_file() and path.read_bytes() for path in trail.rglob("*")}

    with BatchSealer(trail, key=KEY) as sealer:
        sealer("waiting", ruling(), {})
        before, done = snapshot(), cli(trail)
        assert snapshot() == before
    assert (done.returncode, "waiting" in done.stdout) == (3, False)
    assert "UNSEALED  the journal holds 1 decision that" in done.stdout


def test_a_later_trail_format_is_unchecked_and_not_accused(trail):
    resign(trail / "00000005", schema="csoai-min.trail/2")
    [finding] = audit(trail, KEYS).findings
    assert (finding.verification, "trail/2" in finding.message) == ("UNCHECKABLE", True)


@pytest.mark.parametrize(
    "change",
    [{"sequence": True}, {"sequence": 10**30}, {"sequence": "5"}, {"previous": None}, {"id": []}, {"schema": 1}],
)
def test_a_malformed_link_joins_no_trail(trail, change):
    resign(trail / "00000005", **change)
    assert verdict(trail)[0] == 1


def test_events_of_any_shape_can_be_shown(trail):
    odd = [event(), event(method={"id": "csoai-min.gate"}, observed=[1], declared=None, claim=3)]
    resign(trail / "00000005", events=[*odd, event(method={"id": "csoai-min.gap"}, observed={"lost": "x"})])
    for words in ([], ["--json"]):
        done = cli(trail, *words)
        assert (done.returncode, done.stderr) == (3, "")


def test_other_files_in_the_folder_are_passed_over(trail):
    for name in ("notes", ".git", os.fsdecode(b"caf\xe9")):
        (trail / name).mkdir()
    (trail / "README.txt").touch()
    assert verdict(trail) == (0, [])


def test_wrong_usage_and_empty_folders(trail, tmp_path):
    for words, status, message in [
        ([trail, "--head", "abc"], 2, "64 hex digits"),
        ([trail / "00000002"], 2, "is one batch"),
        ([trail, "--did", tmp_path / "absent.json"], 2, "cannot use"),
        ([tmp_path / "absent"], 3, "No such file"),
        ([DID_JSON], 3, "Not a directory"),
        ([tmp_path], 3, "holds no batch"),
    ]:
        done = cli(*words)
        assert (done.returncode, message in done.stdout + done.stderr) == (status, True), done
        assert "Traceback" not in done.stderr


def long_trail(folder, count):
    previous = None
    for number in range(1, count + 1):
        link = Link("a" * 32, number, previous, f"{number:032x}")
        previous = digest(forge_batch(folder / f"{number:08}", [event()], trail=link.member()))
    return folder


def test_a_long_trail_takes_no_more_memory_and_any_number_of_workers(tmp_path):
    def peak(folder):
        held = []

        def write(text):
            gc.collect()  # Empties Python's free lists too.
            held.append(tracemalloc.get_traced_memory()[0])

        tracemalloc.start()
        try:
            assert audit(folder, KEYS, render=text_lines, write=write)
        finally:
            tracemalloc.stop()
        return max(held)

    short, long = long_trail(tmp_path / "short", 150), long_trail(tmp_path / "long", 900)
    assert peak(long) < peak(short) + 40_000
    shutil.rmtree(long / "00000800")
    alone, shared = cli(long, "--workers", "1"), cli(long, "--workers", "3")
    assert (shared.returncode, shared.stdout) == (1, alone.stdout)
    words = [Path(sys.executable).with_name("csoai-min"), "audit", long, "--did", DID_JSON]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.wait() == 1, "a reader that has left must not cut the audit short"


def test_audit_needs_no_posix_locks(trail):
    code = "import sys; sys.modules['fcntl'] = None; from csoai_extras.cli import main; sys.exit(main(sys.argv[1:]))"
    assert run("python", "-c", code, "audit", trail, "--did", DID_JSON).returncode == 0
    done = run("python", "-c", "import sys; sys.modules['fcntl'] = None; from csoai_extras.sealing import BatchSealer")
    assert "need POSIX" in done.stderr
