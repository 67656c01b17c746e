"""`csoai-min audit` on whole trails and on harmed ones."""

import errno
import gc
import itertools
import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csoai_extras.cli import main
from csoai_extras.sealing import BatchSealer, audit, find_trails, tail
from csoai_extras.sealing.recorder import Recorder
from csoai_extras.sealing.trail import Link
from csoai_extras.signing.keys import SigningKey
from csoai_min import load_keys, verify_each
from tests.sealing.support import batches, ended, leave_unsealed, make_trail, ruling, run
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
        sealer("lookup", first := ruling(), {"order": "A-1"})
        sealer.result(ended(first))
        sealer("find", second := ruling(version="8", subagent="helper"), {"order": "A-2"})
        sealer("refund", ruling("approved", approver="night shift", capability="refund"), {})
        sealer.result(ended(second, "raised", TimeoutError()))
        sealer("wipe", ruling("denied", reason="not granted", capability="wipe"), {})
    done = cli(tmp_path)
    lines = done.stdout.splitlines()
    assert (done.returncode, done.stderr) == (0, "")
    assert [" ".join(line.split()[1:]) for line in lines[:4]] == [
        'CONSISTENT granted lookup governance version 7; finished after 0.250 s; arguments {"order":"A-1"}',
        "CONSISTENT granted find as capability lookup; subagent helper; governance version 8; "
        'failed with TimeoutError after 0.250 s; arguments {"order":"A-2"}',
        'PARTIAL approved refund by "night shift"; governance version 7; no result recorded; arguments {}',
        "DIVERGENT denied wipe governance version 7; arguments {}; not granted",
    ]
    assert lines[5:] == [
        "4 decisions in 2 batches: 2 CONSISTENT, 1 DIVERGENT, 1 PARTIAL",
        f"signed by {KEY.key_id}",
        f"head {digest(tmp_path / '00000002')}",
        "1 allowed call with no result recorded",
        f"governance for environment test, said to be signed by {KEY.key_id}",
        "the policy was not checked: --policy-did verifies it, and decides each call again",
        "The trail is intact. Only --head can show that its end was not removed.",
    ]
    assert cli(tmp_path, "--summary").stdout.splitlines() == lines[5:]
    *rows, last = map(json.loads, cli(tmp_path, "--json").stdout.splitlines())
    assert [row["time"] for row in rows] == [line.split()[0] for line in lines[:4]]
    assert (rows[2]["type"], rows[2]["observed"]["approver"]) == ("decision", "night shift")
    assert [row["result"] and row["result"]["status"] for row in rows] == ["returned", "raised", None, None]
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
    report = audit(trail, KEYS)
    assert [(f.kind, f.verification, f.message[:8]) for f in report.findings] == [("unverified", "INVALID", name)]
    assert len(list(report.calls())) == 8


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


@pytest.mark.parametrize(("key", "found"), [(KEY, ["foreign"]), (OTHER_KEY, ["unverified", "missing"])])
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
    assert [f.message for f in audit(trail, KEYS).findings] == ["forked is another version of batch 6, in 00000006"]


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
        ([trail / "journal"], 3, "holds no batch"),
        ([trail, "--since", "soon"], 2, "is not like 2027-01-31"),
    ]:
        done = cli(*words)
        assert (done.returncode, message in done.stdout + done.stderr) == (status, True), done
        assert "Traceback" not in done.stderr


def long_trail(folder, count):
    previous, recorder = None, Recorder(b"k", None, False)
    for number in range(1, count + 1):
        link = Link("a" * 32, number, previous, f"{number:032x}")
        events = [json.loads(recorder.decision("t", ruling(), {}).line)]
        previous = digest(forge_batch(folder / f"{number:08}", events, trail=link.member()))
    return folder


def test_a_long_trail_takes_no_more_memory_and_any_number_of_workers(tmp_path):
    def peak(folder):
        tracemalloc.start()
        try:
            report = audit(folder, KEYS)
            assert sum(call.lacks_result for call in report.calls()) == report.without_result == report.batches
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    short, long = long_trail(tmp_path / "short", 150), long_trail(tmp_path / "long", 900)
    gc.disable()  # A collection empties Python's lists of spare tuples, and filling them again would look like growth.
    try:
        for _ in range(3):  # This fills them, and imports modules.
            peak(long)
        peaks = peak(short), peak(long)
    finally:
        gc.enable()
    assert peaks[1] < peaks[0] + 200_000, peaks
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


JUNK = {
    "a stray file": {"events.jsonl": b""},
    "an envelope that nobody signed": {"batch.signed.json": None, "events.jsonl": b""},
    "a later format": {
        "batch.json": b"{}",
        "batch.signed.json": b'{"schema": "csoai.signed-run/9"}',
        "events.jsonl": b"",
    },
    "a link that claims the place": {"batch.json": None},
}


@pytest.mark.parametrize("junk", JUNK.values(), ids=JUNK)
@pytest.mark.parametrize("name", ["00000003", "00000005"])
@pytest.mark.parametrize("junk_name", [None, "other"])
def test_a_junk_folder_does_not_hide_that_a_batch_was_removed(trail, junk, name, junk_name):
    head, link, removed = digest(trail / "00000005"), link_of(trail / name), digest(trail / name)
    lookalikes = {
        "batch.json": {"trail": link},
        "batch.signed.json": {
            "payload": {"artifact": {"sha256": removed}},
            "signature": {"did": KEY.key_id, "sig_ed25519": "00" * 64},
        },
    }
    shutil.rmtree(trail / name)
    (folder := trail / (junk_name or name)).mkdir()
    for file, content in junk.items():
        (folder / file).write_bytes(json.dumps(lookalikes[file]).encode() if content is None else content)
    (trail / "batch.json").touch()
    status, found = verdict(trail, head=head)
    assert status == 1
    assert "missing" in found or junk is JUNK["an envelope that nobody signed"], "that one is INVALID itself"


def test_batches_under_a_key_that_is_not_pinned_are_not_called_missing(tmp_path):
    make_trail(tmp_path, key=SigningKey(f"{KEY.did}#old", bytes(32)))
    assert verdict(make_trail(tmp_path)) == (3, ["unverified"] * 3)
    shutil.rmtree(tmp_path / "00000002")
    assert [f.message for f in audit(tmp_path, KEYS).findings if f.kind == "missing"] == [
        "batch 2 is not here, though 00000004 is batch 4"
    ]


def test_two_batches_of_one_journal_file_are_found(trail):
    resign(trail / "00000005", segment=link_of(trail / "00000002")["segment"])
    assert verdict(trail) == (1, ["repeated"])


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_a_running_agents_tail_is_no_finding_until_it_is_overdue(trail, monkeypatch):
    with BatchSealer(trail, key=KEY, max_age=3600) as sealer:
        sealer("waiting", ruling(bundle=b"{}"), {})
        before, done = snapshot(trail), cli(trail)
        assert snapshot(trail) == before
        assert (done.returncode, "waiting" in done.stdout) == (0, False)
        assert "an agent is running, and has journalled 1 record not yet due" in done.stdout
        monkeypatch.setattr(tail, "_GRACE_SECONDS", -3600)
        assert verdict(trail) == (3, ["unsealed"])


def test_a_dead_agents_tail_is_a_finding_and_nothing_is_changed(trail):
    leave_unsealed(trail)
    before, done = snapshot(trail), cli(trail)
    assert snapshot(trail) == before
    assert (done.returncode, "UNSEALED  the journal holds 3 records that" in done.stdout) == (3, True)


def test_questions_are_joined_with_their_answers_across_batches(tmp_path):
    with BatchSealer(tmp_path, key=KEY, max_events=1) as sealer:
        for outcome, question in [("asked", "a"), ("asked", "b"), ("asked", "c"), ("rejected", "c"), ("approved", "a")]:
            sealer("refund", ruling(outcome, question_id=question, approver="Ana" * (outcome != "asked")), {})
    report = audit(tmp_path, KEYS)
    assert [call.words for call in report.calls()] == [
        "put to a human",
        "put to a human, not answered",
        "put to a human",
        "rejected by Ana",
        "approved by Ana",
    ]
    assert (report.without_answer, report.without_result, bool(report)) == (1, 1, True)


def test_the_calls_of_several_sealers_are_in_order_of_time(tmp_path, monkeypatch):
    clock = itertools.count(1_800_000_000)
    monkeypatch.setattr("csoai_extras.sealing.recorder.time", SimpleNamespace(time=lambda: next(clock)))
    with BatchSealer(tmp_path, KEY, max_events=3) as one, BatchSealer(tmp_path, KEY, max_events=7) as two:
        for number in range(30):
            (one, two)[number % 2]("t", ruling(tool_call_id=str(number)), {})
    assert [call.tool_call_id for call in audit(tmp_path, KEYS).calls()] == list(map(str, range(30)))


def test_filters_narrow_the_timeline_and_not_the_checks(tmp_path, monkeypatch, capsys):
    def shown(*words):
        assert main(["audit", str(tmp_path), "--did", str(DID_JSON), "--json", *words]) == 1
        *rows, last = map(json.loads, capsys.readouterr().out.splitlines())
        assert sum(last["states"].values()) == 4
        return "".join(row["observed"]["tool_call_id"] for row in rows)

    make_trail(tmp_path, 1)
    calls = [("a", "crm_read", "granted"), ("b", "crm_wipe", "denied"), ("c", "pay", "approved"), ("d", "pay", "asked")]
    with monkeypatch.context() as patch, BatchSealer(tmp_path, key=KEY) as sealer:
        for day, (name, tool, outcome) in enumerate(calls):
            patch.setattr("csoai_extras.sealing.recorder.time", SimpleNamespace(time=lambda d=day: d * 86400 + 3600))
            sealer(tool, decision := ruling(outcome, tool_call_id=name), {})
            if name == "c":
                sealer.result(ended(decision, "raised"))
    shutil.rmtree(tmp_path / "00000001")
    assert shown("--tool", "crm_*") == "ab"
    assert shown("--outcome", "denied", "--outcome", "asked") == "bd"
    assert shown("--outcome", "allowed", "--tool", "pay") == shown("--outcome", "raised") == "c"
    assert shown("--outcome", "no_result") == "a"
    assert shown("--since", "1970-01-02", "--until", "1970-01-03") == "bc"
    assert shown("--since", "1970-01-02T03:00+02:00", "--until", "1970-01-03T01:00Z") == "b"
    assert (shown("--since", "7d"), shown("--until", "12h")) == ("", "abcd")


def test_several_trails_or_a_folder_of_them(tmp_path):
    one, two = make_trail(tmp_path / "agents/one"), make_trail(tmp_path / "agents/eu/two")
    forge_batch(tmp_path / "agents/reports/00000001", [event()])
    (tmp_path / "agents/loop").symlink_to(tmp_path / "agents")
    shutil.rmtree(two / "journal")
    assert find_trails(tmp_path) == [two, one]
    assert (find_trails(one), find_trails(tmp_path / "agents/reports")) == ([one], [])
    done = cli(tmp_path, "--summary")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "2 of 2 trails are intact.")
    assert cli(tmp_path, "--head", "0" * 64).returncode == 2
    shutil.rmtree(two / "00000002")
    done = run("csoai-min", "audit", one, two, one, "--did", DID_JSON, "--json", "--summary")
    trails = [(row["directory"], row["intact"]) for row in map(json.loads, done.stdout.splitlines())]
    assert (done.returncode, trails) == (1, [(str(one), True), (str(two), False)])


def test_results_that_are_verified_already_give_the_same_findings(trail, monkeypatch):
    shutil.rmtree(trail / "00000002")
    results, expected = list(verify_each([trail], KEYS, keep_events=False)), audit(trail, KEYS).findings
    monkeypatch.setattr("csoai_extras.sealing.auditor.verify_dir", None)
    assert audit(trail, KEYS, verified=results).findings == expected != []


def test_a_batch_that_was_moved_into_a_subfolder_is_missing(trail):
    head = digest(trail / "00000005")
    (trail / "old").mkdir()
    (trail / "00000005").rename(trail / "old/00000005")
    assert cli(trail, "--head", head).returncode == 1


def test_a_folder_that_may_not_be_read_is_neither_passed_over_nor_accused(trail, monkeypatch):
    def scandir(path, real=os.scandir):
        if Path(path).name in ("closed", "00000003"):
            raise PermissionError(errno.EACCES, "Permission denied", os.fspath(path))
        return real(path)

    for folder in (trail / "closed", trail.with_name("closed")):
        folder.mkdir()
    (trail / "00000003/events.jsonl").unlink()
    monkeypatch.setattr(os, "scandir", scandir)
    assert find_trails(trail.parent) == [trail.with_name("closed"), trail]
    assert verdict(trail.with_name("closed")) == verdict(trail) == (3, ["unverified"])


def test_a_record_that_contradicts_itself_is_not_shown(trail):
    decision = json.loads(Recorder(b"k", None, False).decision("wipe", ruling("denied"), {}).line)
    parts = {"declared": decision["declared"], "observed": decision["observed"] | {"allowed": True}}
    resign(trail / "00000005", events=[event(method=decision["method"], **parts)])
    report = audit(trail, KEYS)
    assert (report.exit_status, {(call.tool, call.signed_by) for call in report.calls()}) == (
        3,
        {("lookup", KEY.key_id)},
    )
