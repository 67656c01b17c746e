"""Other people's programs, each in an environment of its own: both major versions of the SDK, and npm's packages.

The pinned versions are installed once, under .tools. With DRIFT_NEWEST set, the newest are installed for each run.
"""

import atexit
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.evidence import ROOT

SDK = Path(__file__).with_name("sdk")
# For each: the pinned versions, and what drift installs.
PYTHONS = {
    "1": (["mcp==1.30.0"], ["mcp<2"]),
    "2": (["mcp==2.4.1", "mcp-server-git==2026.10.19"], ["mcp>=2", "mcp-server-git"]),
}
NPM = {"@modelcontextprotocol/conformance": "0.1.16", "@modelcontextprotocol/server-filesystem": "2026.8.31"}


def is_newest():
    return bool(os.environ.get("DRIFT_NEWEST"))


def run(*words):
    env = {name: value for name, value in os.environ.items() if name not in ("UV_CONSTRAINT", "PYTHONPATH")}
    done = subprocess.run(list(map(str, words)), env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, f"{words}\n{done.stderr[-3000:]}"


def installed(packages, install):
    if is_newest():
        folder = Path(tempfile.mkdtemp(prefix="csoai-min-mcp-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    else:
        folder = ROOT / ".tools/mcp" / hashlib.sha256(repr([packages, sys.version]).encode()).hexdigest()[:12]
    if not (folder / "complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        install(folder)
        (folder / "complete").touch()
    return folder


def python_with(*packages):
    def install(folder):
        run("uv", "venv", "-q", "--python", Path(sys.executable).resolve(), folder)
        run("uv", "pip", "install", "-q", "--compile-bytecode", "--python", folder, *packages)

    return installed(packages, install) / "bin/python"


@functools.cache
def python(major):
    """A Python that has this major version of the SDK."""
    return python_with(*PYTHONS[major][is_newest()])


@functools.cache
def npm_programs():
    packages = [f"{name}@{'latest' if is_newest() else version}" for name, version in NPM.items()]
    words = ["npm", "install", "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund"]
    return installed(packages, lambda folder: run(*words, "--prefix", folder, *packages)) / "node_modules/.bin"
