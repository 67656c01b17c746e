"""The drift tests can fail: break the pinned upstream in ways that matter, and see each go red."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib

from tests.support.evidence import ROOT

HERE = Path(__file__).parent
BREAKS = [
    pytest.param(adapter, entry, id=f"{adapter}: {entry['name']}")
    for path in sorted(HERE.glob("breaks_*.toml"))
    for adapter in [path.stem.removeprefix("breaks_")]
    for entry in tomllib.loads(path.read_text(encoding="utf-8"))["break"]
]


@pytest.mark.parametrize(("adapter", "entry"), BREAKS)
def test_a_broken_upstream_turns_drift_red(adapter, entry, tmp_path):
    mark = tmp_path / "applied"
    env = {**os.environ, "PYTHONPATH": str(HERE / "breaker"), "DRIFT_BREAK": json.dumps({**entry, "mark": str(mark)})}
    test = f"tests/drift/test_{adapter}.py::{entry['caught_by']}"
    words = [sys.executable, "-m", "pytest", "-x", "-q", "-p", "no:cacheprovider", test]
    done = subprocess.run(words, cwd=ROOT, env=env, capture_output=True, text=True, timeout=600)
    assert mark.exists(), f"{entry['module']} was not imported, or lacks the text to replace\n{done.stdout}"
    assert done.returncode == 1, done.stdout
    for part in (f"DRIFT {entry['caught_by']}", "what changed:", "depends on it: extras/", "users suffer:"):
        assert part in done.stdout
