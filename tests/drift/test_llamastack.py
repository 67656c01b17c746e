"""What the `remote::csoai` provider needs from Llama Stack."""

import importlib
import inspect
import json

import pytest
from llama_stack_client import LlamaStackClient

from tests.llamastack.support import BENCHMARK_CONFIG, BENCHMARKS, SHIPPED, Server, shipped_config, states
from tests.support.evidence import DID_JSON, FIVE_RESULTS, FIXTURES, bulk_events, forge_batch


def drift(file, harm):
    return pytest.mark.drift(ours=f"extras/csoai_extras/llamastack/{file}", harm=harm)


def upstream(dotted):
    module, _, name = dotted.rpartition(".")
    return getattr(importlib.import_module(module), name)


def methods(cls):
    found = inspect.getmembers(cls, inspect.iscoroutinefunction)
    return {name: list(inspect.signature(method).parameters)[1:] for name, method in found if name[0] != "_"}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return forge_batch(tmp_path_factory.mktemp("large"), bulk_events(5000))


@pytest.fixture(scope="module")
def server(large):
    with Server(FIXTURES, DID_JSON, shipped_config(bundle_roots=[".", str(large)])) as running:
        yield running


@drift("adapter.py", "an eval request would reach a method that the provider lacks")
def test_the_eval_protocol():
    expected = {name: ["request"] for name in ("run_eval", "evaluate_rows", "job_status", "job_cancel", "job_result")}
    assert methods(upstream("llama_stack_api.Eval")) == expected, "the Eval protocol's methods changed"
    hooks = set(methods(upstream("llama_stack_api.BenchmarksProtocolPrivate")))
    assert hooks <= {"register_benchmark", "unregister_benchmark"}, f"benchmark providers have new hooks: {hooks}"
    words = {status.value for status in upstream("llama_stack_api.JobStatus")}
    assert words >= {"scheduled", "in_progress", "completed", "failed", "cancelled"}, f"JobStatus is now {words}"


@drift("response.py", "results are written as bytes, so clients would get a shape that they no longer expect")
def test_the_result_has_exactly_the_fields_that_we_write():
    for model, fields in [
        ("EvaluateResponse", {"generations", "scores"}),
        ("ScoringResult", {"score_rows", "aggregated_results"}),
    ]:
        found = set(upstream(f"llama_stack_api.{model}").model_fields)
        assert found == fields, f"{model} now has the fields {found}"


@drift("adapter.py", "the server would not start, or every request would fail")
@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("llama_stack_api.EvaluateRowsRequest", "benchmark_id input_rows"),
        ("llama_stack_api.JobResultRequest", "benchmark_id job_id"),
        ("llama_stack_api.BenchmarkInput", "benchmark_id provider_id provider_benchmark_id metadata"),
        ("llama_stack.core.datatypes.BenchmarkWithOwner", "identifier provider_resource_id metadata owner"),
        ("llama_stack.core.datatypes.StackConfig", "providers storage registered_resources"),
        ("llama_stack.core.storage.datatypes.ServerStoresConfig", "metadata conversations"),
        (
            "llama_stack.core.storage.datatypes.PostgresKVStoreConfig",
            "host port db user password ssl_mode ca_cert_path",
        ),
    ],
)
def test_the_fields_that_we_read(model, fields):
    lost = set(fields.split()) - set(upstream(model).model_fields)
    assert not lost, f"{model} no longer has {lost}"


@drift("benchmarks.py", "replicas would refuse each other's benchmarks")
def test_the_registry_that_we_replace():
    registry = methods(upstream("llama_stack.core.store.registry.DiskDistributionRegistry"))
    expected = {"initialize": [], "get_all": [], "register": ["obj"], "update": ["obj"]}
    assert registry == expected | {name: ["type", "identifier"] for name in ("get", "delete")}, "the registry changed"
    route = methods(upstream("llama_stack.core.routing_tables.benchmarks.BenchmarksRoutingTable"))["get_provider_impl"]
    assert route == ["routing_key", "provider_id"], f"get_provider_impl now takes {route}"


@drift("adapter.py", "jobs would fail, or report the wrong states")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_fixture_job(server):
    name = server.benchmark(["batches"])
    response = server.result(server.job(name))
    assert states(response) == FIVE_RESULTS, "the job's states changed"
    assert states(server.evaluate(name, [{"bundle": "batches/2-tampered"}])) == ["INVALID"], "input_rows are lost"
    with LlamaStackClient(base_url=server.url, max_retries=0, timeout=180) as client:
        job = client.alpha.eval.run_eval(name, benchmark_config=BENCHMARK_CONFIG)
        result = client.alpha.eval.jobs.retrieve(job.job_id, benchmark_id=name)
    assert result.to_dict() == response.json(), "llama-stack-client reads the result differently"


@drift("response.py", "a large result would fail or be cut short")
def test_a_large_result_is_streamed_as_we_wrote_it(server, large):
    response = server.result(server.job(server.benchmark([large])))
    assert response.is_success, f"the route no longer passes a Response through: {response.text[:200]}"
    model = upstream("llama_stack_api.EvaluateResponse").model_validate_json(response.content)
    assert len(model.generations) == 5000, "rows were lost"


@drift("inputs.py", "a benchmark with unusable or forbidden bundles would be accepted in silence")
def test_the_provider_can_refuse_a_benchmark(server):
    response = server.register("refused", {"bundles": None})
    assert response.status_code == 400, f"register_benchmark's refusal came back as {response.status_code}"
    assert "metadata.bundles" in response.text, "the refusal lost its message"
    assert "refused" not in server.http.get(BENCHMARKS).text, "a refused benchmark is now stored"


@drift("web.py", "one large request could exhaust the server's memory")
def test_a_large_request_is_refused_before_it_is_parsed(server):
    response = server.http.post(BENCHMARKS, content=b"x" * (9 << 20), headers={"content-type": "application/json"})
    assert response.status_code == 413, f"our middleware is no longer in the application: {response.text[:200]}"
    assert "max_request_bytes" in response.json()["error"]["message"], "the refusal lost its message"


@drift("adapter.py", "whoever registers an old benchmark id could read its former owner's results")
def test_the_provider_hears_of_unregistering(server):
    name = server.benchmark(["batches"])
    job = server.job(name)
    server.http.delete(f"{BENCHMARKS}/{name}").raise_for_status()
    server.register(name, {"bundles": []}).raise_for_status()
    assert server.http.get(job).status_code == 404, "unregister_benchmark is no longer called"


@drift("benchmarks.py", "a replica or a restarted server would refuse a benchmark, or verify its old folders")
def test_another_server_on_the_same_store(server):
    """This one is found through providers.d, and finds a stored benchmark that differs from its configuration."""
    server.register("declared", {"bundles": []}).raise_for_status()
    declared = {"benchmark_id": "declared", "dataset_id": "d", "provider_id": "csoai", "scoring_functions": []}
    config = shipped_config() | {"external_providers_dir": str(SHIPPED / "providers.d")}
    config["registered_resources"] = {"benchmarks": [declared | {"metadata": {"bundles": ["batches"]}}]}
    del config["providers"]["eval"][0]["module"]
    with Server(FIXTURES, DID_JSON, config, env={"SQLITE_STORE_DIR": str(server.home)}) as other:
        response = other.result(server.job(server.benchmark(["batches"])))
        assert response.is_success, f"a request is no longer routed through get_provider_impl: {response.text}"
        assert states(other.result(server.job("declared"))) == FIVE_RESULTS, "the stack served a stale benchmark"


@drift("run.yaml", "the shipped server, which has no authentication, would listen on every interface")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_host_setting_reaches_the_web_server(monkeypatch):
    calls = []
    monkeypatch.setattr("uvicorn.run", lambda _, **options: calls.append(options))
    monkeypatch.setenv("LLAMA_STACK_CONFIG", "")
    monkeypatch.setattr("sys.argv", ["llama", "stack", "run", str(SHIPPED / "run.yaml")])
    upstream("llama_stack.cli.llama.main")()
    assert [call["host"] for call in calls] == ["127.0.0.1"], f"server.host is ignored: {json.dumps(calls)}"
