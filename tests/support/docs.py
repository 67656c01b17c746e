"""Run the examples on a docs page, as a reader would.

Every `sh` and `python` block runs, in order, in one folder that starts with `fixtures/` and `examples/`.
Words after the language change that: `file=NAME` saves the block, `exit=N` expects that status, `norun` passes it over.
A `text output` block must match what the block before it printed, where `...` stands for anything.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.evidence import ROOT

_FENCE = re.compile(r"^(`{3,})(\w*)([^\n]*)\n(.*?)^\1$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """(language, options, text) for each fenced block."""
    for _, language, words, text in _FENCE.findall((ROOT / page).read_text(encoding="utf-8")):
        yield language, dict(word.partition("=")[::2] for word in words.split()), text


def assert_shown(text, printed):
    pattern = ".*?".join(re.escape(part.strip("\n")) for part in text.split("..."))
    assert re.search(pattern, printed, re.DOTALL), f"the docs show:\n{text}\nbut this was printed:\n{printed}"


def run_page(page, folder, env=None, python=sys.executable):
    for name in ("fixtures", "examples"):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, dirs_exist_ok=True)
    if any("cp csoai_min.py" in text for _, _, text in blocks(page)):  # Elsewhere it would shadow the installed one.
        shutil.copy(ROOT / "csoai_min.py", folder)
    path = os.pathsep.join([str(Path(python).parent), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, **(env or {})}
    printed, ran = None, 0
    for language, options, text in blocks(page):
        if "file" in options:
            (folder / options["file"]).parent.mkdir(parents=True, exist_ok=True)
            (folder / options["file"]).write_text(text, encoding="utf-8")
        elif "norun" in options:
            printed = None
        elif language in ("sh", "python"):
            words = ["bash", "-e", "-c", text] if language == "sh" else [python, "-c", text]
            done = subprocess.run(words, cwd=folder, env=env, capture_output=True, encoding="utf-8", timeout=600)
            printed, ran = done.stdout + done.stderr, ran + 1
            assert done.returncode == int(options.get("exit", 0)), f"{page}:\n{text}\nprinted:\n{printed}"
        elif "output" in options and printed is not None:
            assert_shown(text, printed)
    assert ran, f"{page} has no example to run"
