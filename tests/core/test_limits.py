"""Input at or past each stated limit gets its answer from a process that is capped in memory and processor time."""

import json
import os
import resource
import subprocess
import sys

import pytest

import csoai_min
from csoai_extras.signing import envelope
from csoai_min import MAX_BUNDLE, MAX_DEPTH, MAX_LOADED, MAX_SMALL, MAX_STREAMED, MIB
from tests.support.evidence import DID_JSON, KEY, event, forge_batch


def sparse(name, size):
    def make(folder):
        os.truncate(forge_batch(folder, [event()]) / name, size)
        return folder

    return make


def lone_file(signed):
    def make(folder):
        (folder / "big.bin").touch()
        os.truncate(folder / "big.bin", (MAX_STREAMED if signed else MAX_BUNDLE) + 1)
        if signed:
            (folder / "big.bin.signed.json").write_bytes(envelope(b"", KEY))
        return folder / "big.bin"

    return make


def signed_line(make_line):
    return lambda folder: forge_batch(folder, [event()], raw=make_line())


def signed_event(make_observed):
    return lambda folder: forge_batch(folder, [event(observed=make_observed())])


CASES = {
    "events.jsonl": (sparse("events.jsonl", MAX_STREAMED + 1), "limit of 4096 MiB"),
    "one endless line": (sparse("events.jsonl", MAX_STREAMED), "limit of 16 MiB"),
    "batch.json": (sparse("batch.json", MAX_LOADED + 1), "limit of 512 MiB"),
    "envelope": (sparse("batch.signed.json", MAX_SMALL + 1), "limit of 16 MiB"),
    "signed file": (lone_file(signed=True), "limit of 4096 MiB"),
    "bundle": (lone_file(signed=False), "limit of 32 MiB"),
    "nesting": (signed_line(lambda: b"[" * MAX_SMALL), f"limit of {MAX_DEPTH}"),
    "digits": (signed_line(lambda: b'{"a":' + b"9" * (MAX_SMALL - 6) + b"}"), "limit on digits"),
    "longest line": (signed_event(lambda: "x" * (MAX_SMALL - 1000)), "as signed"),
    "longest line of emoji": (signed_event(lambda: "\uff0c" + '🙂"' * (MAX_SMALL // 6 - 200)), "as signed"),
    "emoji, then escapes": (signed_event(lambda: "\uff0c🙂" + "\n" * (MAX_SMALL // 2 - 500)), "as signed"),
    "deepest event": (signed_event(lambda: json.loads("[" * (MAX_DEPTH - 1) + "]" * (MAX_DEPTH - 1))), "as signed"),
}


def verify_capped(path, mib):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (mib * MIB, mib * MIB))
        resource.setrlimit(resource.RLIMIT_CPU, (120, 120))

    words = [sys.executable, csoai_min.__file__, "verify", path, "--did", DID_JSON, "--json"]
    done = subprocess.run(words, capture_output=True, preexec_fn=cap)
    assert done.stderr == b""
    return done.returncode, json.loads(done.stdout)["reason"]


@pytest.mark.parametrize("name", CASES)
def test_under_a_cap(name, tmp_path):
    make, reason = CASES[name]
    status, found = verify_capped(make(tmp_path), 500)
    assert (status, reason in found) == (0 if reason == "as signed" else 3, True), found


def test_the_costliest_unsigned_json_is_read_within_2_gib_and_a_lower_cap_accuses_nobody(tmp_path):
    """Arrays of one item take the most memory for their size, and one emoji makes the text four bytes a character."""
    piece = "[" * 100 + "]" * 100 + ","
    (tmp_path / "bundle").write_text('["🙂",' + piece * (MAX_BUNDLE // len(piece) - 1) + "0]", encoding="utf-8")
    status, reason = verify_capped(tmp_path / "bundle", 2048)
    assert (status, "not a bundle" in reason) == (3, True), reason
    assert verify_capped(tmp_path / "bundle", 300) == (3, "the verifier failed with MemoryError()")
