"""Each way of installing, with each extra, does its main job in a clean environment outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.llamastack.support import Server
from tests.mcp.client import HANDSHAKE, StdioClient
from tests.mcp.support import SERVER, Setup
from tests.support.docs import assert_shown, blocks, run_page
from tests.support.evidence import FIVE_RESULTS, FIXTURES, ROOT

PINS = ROOT / "tests/pins/frameworks.txt"
EVIDENCE = ("fixtures/batches/1-valid", "--did", "fixtures/did.json")
PAGES = {
    "": ["verify", "check", "signing"],
    "governance": ["governance", "policy", "gate"],
    "nat": ["nat"],
}


def run(*words, cwd, status=0, env=None):
    clean = {
        name: value for name, value in os.environ.items() if name not in ("UV_CONSTRAINT", "PYTHONPATH", "VIRTUAL_ENV")
    }
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 900}
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=clean | (env or {}), **options)
    assert done.returncode == status, done.stdout[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the working tree, less what git ignores."""
    folder = tmp_path_factory.mktemp("clone")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for words in ("init -q", "add -A", "-c user.name=tests -c user.email=tests@example.org commit -qm Snapshot"):
        run("git", *words.split(), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def sources(clone, tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "--directory", dist, cwd=clone)
    [wheel], [sdist] = dist.glob("*.whl"), dist.glob("*.tar.gz")
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{clone.as_uri()}", "file": wheel}


def install(folder, source, extras="", python=sys.executable, status=0):
    """A new environment in `folder`, and a function that runs a command there with only that environment active."""
    run("uv", "venv", "-q", "-p", python, "env", cwd=folder)
    pins = ["-c", os.path.relpath(PINS, folder), "-b", os.path.relpath(PINS, folder)]
    said = run(
        "uv", "pip", "install", "-q", "-p", "env", *pins, f"csoai-min[{extras}] @ {source}", cwd=folder, status=status
    )
    shutil.copytree(FIXTURES, folder / "fixtures")
    env = {
        "PATH": f"{folder / 'env/bin'}{os.pathsep}{os.defpath}",
        "HOME": str(folder),
        "NAT_TELEMETRY_ENABLED": "false",
    }
    return said if status else lambda *words, status=0: run(*words, cwd=folder, status=status, env=env)


def do_job(extra, folder, inside):
    python = folder / "env/bin/python"
    if extra == "llamastack":
        config = inside("python", "-m", "csoai_extras.llamastack").strip()
        assert config.startswith(str(folder))
        with Server(folder, "fixtures/did.json", config, python=python) as server:
            assert [row["state"] for row in server.rows(["fixtures/batches"])] == FIVE_RESULTS
    elif extra == "deepagents":
        shutil.copytree(ROOT / "examples", folder / "examples", dirs_exist_ok=True)
        said = inside("python", "examples/governed_agent.py", "demo")
        assert ("lookup_order ran" in said, "delete_customer ran" in said, "DIVERGENT" in said) == (True, False, True)
    elif extra == "fast":
        assert "msgspec" in inside("csoai-min", "--version")
        assert "1 DIVERGENT" in inside("csoai-min", "verify", *EVIDENCE)
    elif extra == "report":
        for name in ("report.html", "report.md", "report.sarif", "report.xml", "report.csv"):
            inside("csoai-min", "report", *EVIDENCE, "--out", name)
            assert "payments.example.org" in (folder / name).read_text(encoding="utf-8")
    elif extra == "mcp":
        setup = Setup(folder / "proxy", "schema: csoai-min.policy/1\ntools: {echo: allow}")
        words = [folder / "env/bin/csoai-min", *setup.words[1:], "--", *SERVER]
        with subprocess.Popen(words, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:
            client = StdioClient(proxy, HANDSHAKE, False).open()
            client.call("echo", {"text": "hello"})
            client.call("delete", {"path": "orders"})
            proxy.terminate()
        assert setup.story() == [("echo", "granted", "returned"), ("delete", "denied", None)]
    else:
        for page in PAGES[extra]:
            (folder / page).mkdir()
            run_page(f"docs/{page}.md", folder / page, {"NAT_TELEMETRY_ENABLED": "false"}, python)


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
@pytest.mark.parametrize("extra", ["", "fast", "report", "governance", "deepagents", "mcp", "nat", "llamastack"])
def test_the_main_job(sources, source, extra, tmp_path):
    do_job(extra, tmp_path, install(tmp_path, sources[source], extra))


def test_a_nat_workflow_is_governed_with_the_packages_that_its_page_names(sources, tmp_path):
    install(tmp_path, sources["wheel"], "nat")
    pins = os.path.relpath(PINS, tmp_path)
    run("uv", "pip", "install", "-q", "-p", "env", "-c", pins, "nvidia-nat-langchain", cwd=tmp_path)
    run_page("docs/nat-governance.md", tmp_path, {"NAT_TELEMETRY_ENABLED": "false"}, tmp_path / "env/bin/python")


def test_all_extras_together(sources, tmp_path):
    inside = install(tmp_path, sources["wheel"], "nat,llamastack,deepagents,mcp,report")
    run("uv", "pip", "check", "-p", "env", cwd=tmp_path)
    for name in ("deepagents", "mcp", "nat", "llamastack"):
        do_job(name, tmp_path, inside)


def test_llamastack_on_an_older_python_fails_clearly(sources, tmp_path):
    assert re.search(r"Python\s*>=\s*3\.12", install(tmp_path, sources["wheel"], "llamastack", "3.11", status=1))


@pytest.mark.parametrize(
    ("extra", "code"),
    [
        ("nat", "import csoai_extras.nat.register"),
        ("llamastack", "import csoai_extras.llamastack.provider"),
        ("deepagents", "from csoai_extras.deepagents import build"),
        ("governance", "from csoai_extras.governance import Policy; Policy('- a')"),
        ("governance", "from csoai_extras.gate import Gate; Gate(environment='', bundle_source=str, did_json='')"),
    ],
)
def test_a_missing_extra_is_named(sources, extra, code, tmp_path):
    inside = install(tmp_path, sources["wheel"])
    assert f'pip install ".[{extra}]"' in inside("python", "-c", code, status=1).splitlines()[-1]


def test_a_command_names_its_missing_extra_in_one_line(sources, tmp_path):
    inside = install(tmp_path, sources["wheel"])
    (tmp_path / "SKILL.md").write_text("- a\n")
    for words in (
        ("governance", "check", "SKILL.md"),
        ("report", *EVIDENCE, "--out", "report.html"),
        ("mcp", "--environment", "prod", "--bundle", "bundle.json", "--did", "fixtures/did.json", "--", "true"),
    ):
        said = inside("csoai-min", *words, status=2)
        assert (said.count("\n"), f"[{words[0]}]" in said) == (1, True), said


def test_a_users_type_checker_sees_our_types(sources, tmp_path):
    install(tmp_path, sources["wheel"])
    (tmp_path / "user.py").write_text(
        "import csoai_min\n"
        "from csoai_extras.signing import load_key\n"
        "reveal_type(csoai_min.verify_dir('b', csoai_min.load_keys('d')).events[0].state)\n"
        "reveal_type(load_key('k').sign(b''))\n"
        "csoai_min.verify_dir('b', 'not keys')\n"
    )
    said = run(
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--python-executable",
        "env/bin/python",
        "user.py",
        cwd=tmp_path,
        status=1,
    )
    assert re.findall(r'Revealed type is "(?:builtins\.)?(\w+)"', said) == ["str", "bytes"]
    assert re.findall(r"(\S+): error: .*\[(.*)\]", said) == [("user.py:5", "arg-type")]


def test_the_wheel_holds_only_our_names(sources):
    top = {name.split("/")[0] for name in zipfile.ZipFile(sources["file"]).namelist() if ".dist-info/" not in name}
    assert top == {"csoai_min.py", "csoai_min-stubs", "csoai_extras"}


def test_the_readmes_commands_work_in_a_clean_clone(clone, tmp_path):
    """All but the test command, which is what runs this. pip installs here, as it does for a reader."""
    run("git", "clone", "-q", clone, "copy", cwd=tmp_path)
    shown = list(blocks("README.md"))
    assert ("sh", {"norun": ""}, "tests/run\n") in shown
    assert "\ntests/run\n" in (ROOT / ".ci/run").read_text()
    assert ("yaml", {}, (ROOT / "examples/support/policy.yaml").read_text()) in shown
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(os.path.realpath(sys.executable))
    env = {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.defpath}", "PIP_CONSTRAINT": PINS.as_uri()}
    same_shell = "[ ! -d .venv ] || . .venv/bin/activate\n"
    for language, options, text in shown:
        if language == "sh" and "norun" not in options:
            status = int(options.get("exit", 0))
            printed = run("bash", "-e", "-c", same_shell + text, cwd=tmp_path / "copy", env=env, status=status)
        elif language == "text":
            assert_shown(text, printed)


def test_every_link_between_pages_leads_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [
        (page, link) for page in pages for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"\s]+)', page.read_text())
    ]
    assert links
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name}: {link}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                f"{page.name}: {link}"
            )
