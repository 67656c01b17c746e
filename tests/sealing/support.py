"""Decisions to seal, and ways to read a trail back."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from csoai_extras.governance.ruling import CallResult, NegativeControl, Ruling
from csoai_extras.sealing import BatchSealer, audit
from csoai_min import verify_dir
from tests.support.evidence import KEY, KEYS, ROOT

ALLOWING = ("granted", "asserted", "approved", "exempt", "observed")


def ruling(outcome="granted", call_id=None, **changes):
    """A decision as the gate makes it. Each has a call id of its own, unless one is given."""
    facts = {"outcome": outcome, "capability": "lookup", "environment": "test", "tool_call_id": "call-1"}
    if outcome not in ("exempt", "unavailable"):
        facts |= {"version": "7", "content_hash": "sha256:" + "ab" * 32, "signer": KEY.key_id}
        facts |= {"control": NegativeControl("never-granted", True), "governing_clause_refs": ("SKILL.md#lookup",)}
    if outcome == "denied":
        facts["governing_clause_refs"] = ("SKILL.md",)
    if outcome in ("asserted", "approved", "rejected"):
        facts["required_conditions"] = ("under 100 EUR",)
    facts |= {"allowed": outcome in ALLOWING, "reason": f"it is {outcome}"}
    facts["decision_id"] = os.urandom(16).hex()
    return Ruling(**facts | {"call_id": os.urandom(16).hex() if call_id is None else call_id} | changes)


def ended(decision, status="returned", value="done", seconds=0.25):
    return CallResult("lookup", decision, status, seconds, value)


def journal_file(folder):
    [path] = Path(folder).glob("*/entries-2.*.sqlite")
    return path


def make_trail(folder, decisions=6, max_events=2, key=KEY, tool="lookup"):
    with BatchSealer(folder, key=key, max_events=max_events) as sealer:
        for number in range(decisions):
            sealer(tool, ruling(tool_call_id=str(number)), {"n": number})
    return folder


def batches(folder):
    return sorted(path.parent for path in Path(folder).glob("[0-9]*/batch.json"))


def events(folder, keys=KEYS):
    """Every event of a trail, as the core verified it."""
    results = [verify_dir(batch, keys) for batch in batches(folder)]
    assert all(results), results
    assert not [event.reason for result in results for event in result.events if event.reason]
    return [event.data for result in results for event in result.events]


def call_ids(folder):
    return [event["observed"]["tool_call_id"] for event in events(folder) if event["method"]["id"] == "csoai-min.gate"]


def findings(folder, keys=KEYS, **options):
    return [finding.kind for finding in audit(folder, keys, **options).findings]


def everything_in(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.01)


def run(program, *words, **options):
    """Run a command that is installed beside this Python."""
    words = [Path(sys.executable).with_name(program), *map(str, words)]
    return subprocess.run(words, capture_output=True, encoding="utf-8", timeout=120, cwd=ROOT, **options)


def python(code, *words):
    """Run code in a process of its own, where the names that most tests need are already imported."""
    start = "import os, sys\nfrom tests.sealing.support import *\n"
    return run(Path(sys.executable).name, "-c", start + code, *words)


def leave_unsealed(folder, decisions=3, key="KEY"):
    """Journal some decisions in a process that then dies. Returns its journal file."""
    done = python(
        f"from csoai_extras.signing.keys import load_key\nsealer = BatchSealer(sys.argv[1], key={key})\n"
        f"for n in range({decisions}): sealer('lookup', ruling(tool_call_id=str(n)), {{}})\n"
        "os._exit(0)",
        folder,
    )
    assert done.returncode == 0, done.stderr
    return journal_file(folder)


def assert_issuer_accepts(folder, did_json):
    """The issuer's own command verifies and validates every batch."""
    assert batches(folder)
    for batch in batches(folder):
        files = [batch / name for name in ("batch.json", "batch.signed.json", "events.jsonl")]
        verified = run("csoai-evidence", "verify", *files, "--did", did_json, "--tamper-control")
        assert (verified.returncode, json.loads(verified.stdout)["result"]) == (0, "VALID"), verified.stdout
        for words in (["validate"], ["verify", "--structure"]):
            checked = run("csoai-evidence", *words, files[2])
            assert checked.returncode == 0, checked.stdout[:2000] + checked.stderr
