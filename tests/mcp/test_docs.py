import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.docs import run_page
from tests.support.evidence import ROOT

from . import peers
from .support import COMMAND


def test_the_examples_run(tmp_path):
    path = os.pathsep.join([str(peers.python("2").parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    run_page("docs/mcp.md", tmp_path, env={"PATH": path}, python=str(peers.python("2")))
    assert "git_status: allow" in (tmp_path / "draft.yaml").read_text()


def test_every_option_is_on_the_page():
    options = set(re.findall(r"--[a-z-]+", subprocess.check_output([*COMMAND, "--help"], text=True))) - {"--help"}
    page = (ROOT / "docs/mcp.md").read_text(encoding="utf-8")
    assert len(options) > 15 and [option for option in options if f"`{option}" not in page] == []
