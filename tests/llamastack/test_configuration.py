"""The ways to configure and start the provider."""

import subprocess
import sys

import pytest
import yaml

from csoai_extras.llamastack.config import CsoaiConfig
from csoai_extras.signing.keys import generate_key, load_key
from csoai_min import InputError
from tests.llamastack.support import BENCHMARKS, SHIPPED, Server, StartError, shipped_config, states
from tests.support.evidence import DID_JSON, FIVE_RESULTS, event, forge_batch


def shipped_path(*name):
    return subprocess.check_output([sys.executable, "-m", "csoai_extras.llamastack", *name], text=True).strip()


def declaring(**bundles):
    benchmarks = [
        {"benchmark_id": name, "dataset_id": name, "provider_id": "csoai", "scoring_functions": ["csoai::state"]}
        | {"metadata": {"bundles": paths}}
        for name, paths in bundles.items()
    ]
    return shipped_config() | {"registered_resources": {"benchmarks": benchmarks}}


def test_the_shipped_file_can_be_found():
    with open(shipped_path()) as file:
        assert file.read() == (SHIPPED / "run.yaml").read_text()


def test_the_external_providers_dir_form_with_several_documents_and_roots(home, tmp_path):
    generate_key("did:web:other.invalid", tmp_path / "key", tmp_path / "did.json")
    forge_batch(tmp_path / "root/other", [event()], key=load_key(tmp_path / "key"))
    config = shipped_config(did_json=[str(DID_JSON), "did.json"], bundle_roots=[str(home / "batches"), "root"])
    config["external_providers_dir"] = shipped_path("providers.d")
    del config["providers"]["eval"][0]["module"]
    with Server(tmp_path, config=config) as server:
        assert [row["state"] for row in server.rows([home / "batches", "root"])] == [*FIVE_RESULTS, "CONSISTENT"]
        assert server.register("working-folder", {"bundles": ["."]}).status_code == 400


def test_did_json_is_the_only_setting_needed_and_evidence_cannot_supply_code(tmp_path):
    """With no `storage` either, as in a file written for llama-stack-provider-csoai."""
    config = shipped_config()
    config["providers"]["eval"][0]["config"] = {"did_json": str(DID_JSON)}
    del config["storage"]
    folder = forge_batch(tmp_path / "served", [event()])
    for module in ("csoai_min", "pickle"):
        (folder / f"{module}.py").write_text("raise SystemExit('imported from the working folder')")
    with Server(folder, config=config) as server:
        assert [row["state"] for row in server.rows(["."])] == ["CONSISTENT"]
        assert server.register("parent", {"bundles": [".."]}).status_code == 400


def test_declared_benchmarks_follow_the_configuration(home):
    with Server(home, DID_JSON, declaring(changed=["batches/2-tampered"], removed=["batches"])) as server:
        posted = server.benchmark(["batches"])
        old, dropped = server.job("changed"), server.job("removed")
        assert server.result(old).is_success
        server.stop()

        server.config = declaring(changed=["batches"], bad=["/"])
        with pytest.raises(StartError, match=r"benchmark 'bad': .* outside this server's bundle_roots"):
            server.start()
        server.kill()

        server.config = declaring(changed=["batches"], added=["batches/3-unknown-key"])
        server.start()
        assert {b["identifier"] for b in server.http.get(BENCHMARKS).json()["data"]} == {"changed", "added", posted}
        assert states(server.result(server.job("changed"))) == FIVE_RESULTS
        assert states(server.result(old)) == ["INVALID"]
        assert server.register("removed", {"bundles": []}).is_success
        assert server.result(dropped).status_code == 404


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"did_json": "absent.json"}, r"did_json is unusable: .*absent\.json"),
        ({"bundle_roots": ["absent"]}, "bundle_roots names .*absent, which is not a folder"),
        ({"bundle_root": "."}, "config.bundle_root: Extra inputs"),
    ],
)
def test_an_unusable_setting_stops_the_start(home, settings, message):
    server = Server(home, DID_JSON, shipped_config(**settings))
    with pytest.raises(StartError, match=f"remote::csoai cannot start: {message}") as caught, server:
        pass
    assert server.process.returncode == 1
    assert "Traceback" not in str(caught.value)


@pytest.mark.parametrize(
    "setting",
    [
        {"bundle_root": "/evidence"},
        {"bundle_roots": []},
        {"bundle_roots": None},
        {"bundle_roots": [""]},
        {"max_concurrent_jobs": 0},
        {"job_ttl_seconds": 0},
    ],
)
def test_a_bad_setting_is_named(setting, monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    with pytest.raises(InputError, match=next(iter(setting))):
        CsoaiConfig(did_json="did.json", **setting)


LIBRARY = """
import sys
from llama_stack.core.library_client import LlamaStackAsLibraryClient
from tests.llamastack.support import BENCHMARK_CONFIG

with LlamaStackAsLibraryClient(sys.argv[1]) as client:
    job = client.alpha.eval.run_eval("all", benchmark_config=BENCHMARK_CONFIG)
    result = client.alpha.eval.jobs.retrieve(job.job_id, benchmark_id="all")
    print(len(result.generations), result.scores["csoai::state"].aggregated_results["verification_counts"])
"""


def test_the_stack_as_a_library(home, large, tmp_path):
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(declaring(all=[str(home / large)])))
    unstarted = Server(home, DID_JSON, env={"CSOAI_BUNDLE_ROOT": str(home)})
    command = [sys.executable, "-c", LIBRARY, tmp_path / "run.yaml"]
    done = subprocess.run(command, env=unstarted.env, capture_output=True, text=True, timeout=300)
    unstarted.close()
    assert "8000 {'VALID': 1}" in done.stdout, done.stderr
