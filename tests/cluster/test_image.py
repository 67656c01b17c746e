"""What can be checked of the image without building it."""

import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import requires

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import csoai_min
from tests.cluster.programs import CHART
from tests.support.evidence import ROOT


def test_the_build_context_is_enough_for_the_wheel_and_holds_no_key(tmp_path):
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert rules[0] == "*"
    for name in (rule[1:] for rule in rules if rule.startswith("!")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    assert not list(tmp_path.rglob("*key*.json"))
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=tmp_path, check=True)
    [wheel] = tmp_path.glob("dist/*.whl")
    needed = {"csoai_min.py", "csoai_extras/llamastack/providers.d/remote/eval/csoai.yaml"}
    assert needed <= set(zipfile.ZipFile(wheel).namelist())


def installed_with(*wanted):
    """The names of all that these requirements bring in."""
    waiting, seen = list(map(Requirement, wanted)), set()
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        for extra in {"", *requirement.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                needs = map(Requirement, requires(name) or [])
                waiting += [need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})]
    return {name for name, _ in seen}


def test_every_package_in_the_image_is_pinned():
    """A constraints file lets a package that it does not list through at any version."""
    [path] = re.findall(r"^ENV PIP_CONSTRAINT=/src/(\S+)", (CHART / "Dockerfile").read_text(), re.MULTILINE)
    assert f"!{path}" in (ROOT / ".dockerignore").read_text().splitlines()
    pins = (ROOT / path).read_text()
    assert "://" not in pins
    pinned = set(map(canonicalize_name, re.findall(r"^(\S+)==", pins, re.MULTILINE)))
    assert installed_with("csoai-min[llamastack]", "hatchling") - pinned == {"csoai-min"}


def test_the_default_image_tag_is_this_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == csoai_min.__version__
