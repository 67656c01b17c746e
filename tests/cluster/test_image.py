"""What can be checked of the image without building it."""

import shutil
import subprocess
import sys
import zipfile

import yaml

import csoai_min
from tests.cluster.programs import CHART
from tests.support.evidence import ROOT


def test_the_build_context_is_enough_for_the_wheel_and_holds_no_key(tmp_path):
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert rules[0] == "*"
    for name in (rule[1:] for rule in rules if rule.startswith("!")):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    assert not list(tmp_path.rglob("*key*.json"))
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=tmp_path, check=True)
    [wheel] = tmp_path.glob("dist/*.whl")
    needed = {"csoai_min.py", "csoai_extras/llamastack/providers.d/remote/eval/csoai.yaml"}
    assert needed <= set(zipfile.ZipFile(wheel).namelist())


def test_the_default_image_tag_is_this_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == csoai_min.__version__
