"""Check each adapter against the newest upstream releases, in a fresh environment of its own: `tox -e drift`.

With `--lowest`, check it against the lowest versions that pyproject.toml allows: `tox -e lowest`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tomllib
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
# These need [mcp] as well, and run in the `governance` environment.
NEED_MCP = [f"--deselect=tests/governance/test_check_tools.py::test_a_{name}" for name in ("server", "live_server")]
# For each adapter: its oldest Python, what its tests need, and what the lowest versions must pass besides drift.
ADAPTERS = {
    "nat": ("3.11", ["test", "nat-plugins"], []),
    "mcp": ("3.11", ["test", "tooling"], []),
    "llamastack": ("3.12", ["test", "client"], []),
    "deepagents": (
        "3.11",
        ["test", "agents"],
        ["tests/deepagents", "tests/gate", "tests/governance", "tests/core/test_keys.py", *NEED_MCP],
    ),
}


class InstallError(Exception):
    pass


def uv(*words, stdin=None):
    done = subprocess.run(["uv", *map(str, words)], input=stdin, capture_output=True, text=True, cwd=ROOT)
    if done.returncode:
        raise InstallError(done.stderr.strip()[-1500:])
    return done.stdout


def declared(extra):
    """What the extra requires, with the core's requirements and those of any extra that it includes."""
    found = {}
    for text in PROJECT["project"]["dependencies"] + PROJECT["project"]["optional-dependencies"][extra]:
        requirement = Requirement(text)
        for included in requirement.extras if requirement.name == "csoai-min" else ():
            found |= declared(included)
        found[requirement.name] = requirement
    found.pop("csoai-min", None)
    return found


def newest(names):
    words = [
        "pip",
        "compile",
        "-",
        "--refresh",
        "--no-deps",
        "--no-header",
        "--no-annotate",
        "--python-version",
        "3.13",
    ]
    return dict(line.split("==") for line in uv(*words, stdin="\n".join(names)).split())


def installed(environment):
    return {p["name"]: p["version"] for p in json.loads(uv("pip", "list", "-p", environment, "--format", "json"))}


def pytest(environment, *paths):
    """Whether the tests passed, their account of each failure, and all that they printed."""
    words = [environment / "bin/python", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", *paths]
    env = {**os.environ, "PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(words, cwd=ROOT, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    marks = ("DRIFT ", "  what changed:", "  depends on it:", "  users suffer:")
    account = [line for line in done.stdout.splitlines() if line.startswith(marks)]
    return done.returncode == 0, "\n".join(account) or done.stdout[-1500:], done.stdout


def lowest_pins(environment, requirements, groups):
    """The lowest of what we declare. The rest prefers our pins, so that upstream cannot turn this run red."""
    pins, resolve = environment / "pins.txt", ["pip", "compile", "-", "-q", "-p", environment, "--no-annotate"]
    lines = (ROOT / "tests/pins/frameworks.txt").read_text(encoding="utf-8").splitlines()
    pins.write_text("\n".join(line for line in lines if line.partition("==")[0] not in requirements))
    wanted = [*map(str, requirements.values()), *(text for g in groups for text in PROJECT["dependency-groups"][g])]
    uv(*resolve, "--resolution", "lowest-direct", "-o", pins, stdin="\n".join(wanted))
    return pins


def check(adapter, wheel, environment, lowest):
    """Whether the adapter holds, and its part of the summary."""
    oldest_python, groups, more_tests = ADAPTERS[adapter]
    requirements, tests = declared(adapter), f"tests/drift/test_{adapter}.py"
    install = ["pip", "install", "-q", "-p", environment]
    try:
        uv("venv", "-q", "-p", oldest_python if lowest else sys.executable, environment)
        if lowest:
            pins = lowest_pins(environment, requirements, groups)
            uv(*install, "--no-deps", wheel, "-r", pins)
        else:
            uv(*install, "--refresh", f"{wheel}[{adapter}]")
            # Test tools come second, so that they cannot choose a framework's version.
            held = [f"{name}=={version}" for name, version in installed(environment).items() if name in requirements]
            uv(*install, *(f"--group={group}" for group in groups), *held)
        versions = installed(environment)
    except InstallError as error:
        harm = f'  depends on it: pyproject.toml\n  users suffer:  pip install ".[{adapter}]" fails'
        return False, [f"## {adapter}: FAILED", f"```\n  what changed:  {error}\n{harm}\n```"]
    passed, account, printed = pytest(environment, tests, *(more_tests if lowest else []))
    print(printed, flush=True)
    lines = [f"## {adapter}: {'passed' if passed else 'FAILED'}"]
    lines.append("Tried " + ", ".join(f"{name} {versions[name]}" for name in requirements) + ".")
    if not passed:
        lines.append(f"```\n{account}\n```")
    if not lowest:
        lines += noted(lambda: newer_releases(requirements, versions, environment, tests))
    return passed, lines


def newer_releases(requirements, versions, environment, tests):
    """Try each release that our range, or another package, kept out of the environment."""
    for name, version in newest(requirements).items():
        if version == versions[name]:
            continue
        requirement = requirements[name]
        if version in requirement.specifier:
            yield f"{name} {version} is out, but another package holds it at {versions[name]}."
            continue
        frozen = [f"{n}=={v}" for n, v in versions.items() if n != "csoai-min"]
        uv("pip", "install", "-q", "-p", environment, f"{name}=={version}")
        passed, *_ = pytest(environment, "-x", tests)
        uv("pip", "install", "-q", "-p", environment, "--no-deps", *frozen)
        verdict = (
            "pass with it, so the cap may no longer be needed" if passed else "fail with it, so the cap is still needed"
        )
        yield f"{name} {version} is beyond our range `{requirement}`. The drift tests {verdict}."


def ogx(folder):
    """Llama Stack continues as OGX, which dropped the API that our provider serves."""
    uv("pip", "install", "-q", "--refresh", "--no-deps", "-p", sys.executable, "--target", folder, "ogx-api")
    [version] = (path.stem.partition("-")[2] for path in folder.glob("ogx_api-*.dist-info"))
    names = {path.stem for path in (folder / "ogx_api").iterdir()}
    has = "has an eval API again" if names & {"eval", "evals", "evaluation"} else "has no eval API"
    yield f"OGX (ogx-api {version}) {has}."


def noted(notes):
    """Notes inform and never fail the run, even when they cannot be made."""
    lines = []
    try:
        lines.extend(f"Note: {note}" for note in notes())
    except (InstallError, OSError, ValueError) as error:
        lines.append(f"Note: a look-up failed: {' '.join(str(error).split())}")
    return lines


def main(argv=None):
    parser = argparse.ArgumentParser(prog="tox -e drift --", description=__doc__)
    parser.add_argument("adapters", nargs="*", metavar="ADAPTER", help=f"any of {', '.join(ADAPTERS)}; all by default")
    parser.add_argument("--lowest", action="store_true")
    parser.add_argument("--summary", type=Path, metavar="FILE", help="also write the summary here, as Markdown")
    arguments = parser.parse_args(argv)
    os.environ.pop("UV_CONSTRAINT", None)  # The pins are for this script, and not for the environments that it makes.
    if not arguments.lowest:
        os.environ["DRIFT_NEWEST"] = "1"  # The MCP tests install clients and servers of their own.
    results, lines = [], []
    with tempfile.TemporaryDirectory() as work:
        uv("build", "-q", "--wheel", "--out-dir", work)
        [wheel] = Path(work).glob("*.whl")
        for adapter in arguments.adapters or ADAPTERS:
            passed, part = check(adapter, wheel, Path(work, adapter), arguments.lowest)
            results.append(passed)
            lines += part
            if adapter == "llamastack" and not arguments.lowest:
                lines += noted(lambda: ogx(Path(work, "ogx")))
    summary = "\n\n".join(lines) + "\n"
    print(summary)
    if arguments.summary:
        arguments.summary.write_text(summary, encoding="utf-8")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
