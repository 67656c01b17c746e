"""A real `llama stack run` on loopback, for tests and benchmarks.

with Server(folder, did_json) as server:      # the shipped run.yaml; `folder` is its working folder
    rows = server.rows(["batches"])           # registers a benchmark, runs a job, and returns its rows
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import httpx
import yaml

SHIPPED = files("csoai_extras.llamastack")
BENCHMARKS = "/v1alpha/eval/benchmarks"
BENCHMARK_CONFIG = {"eval_candidate": {"type": "model", "model": "never-called", "sampling_params": {}}}
DEADLINE = 180


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(condition, what):
    """Return the first truthy value of `condition()`."""
    deadline = time.monotonic() + DEADLINE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def shipped_config(**settings):
    """The shipped run.yaml as a dict, with these settings added to the provider's."""
    config = yaml.safe_load((SHIPPED / "run.yaml").read_text())
    config["providers"]["eval"][0]["config"].update(settings)
    return config


def scores(response):
    assert response.status_code == 200, response.text
    return response.json()["scores"]["csoai::state"]


def states(response):
    return [row["state"] for row in scores(response)["score_rows"]]


class StartError(Exception):
    """The server exited before it was ready. The message is its log."""


class Server:
    """`config` is a dict or a path, by default the shipped run.yaml. What is stored outlives `kill()` and `start()`."""

    def __init__(self, folder, did_json=None, config=None, *, env=None, python=sys.executable):
        self.folder, self.config, self.python = folder, config or SHIPPED / "run.yaml", python
        self._home = tempfile.TemporaryDirectory(prefix="csoai-server-")
        self.home = Path(self._home.name)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "CSOAI_BUNDLE"))}
        self.env |= {"OTEL_SDK_DISABLED": "true", "COLUMNS": "200", "LLAMA_STACK_CONFIG_DIR": str(self.home)}
        self.env |= {"SQLITE_STORE_DIR": str(self.home), "CSOAI_DID_JSON": str(did_json or "")} | (env or {})
        self.process = self.http = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def launch(self):
        """Start the process without waiting for it."""
        config = self.config
        if isinstance(config, dict):
            config = self.home / "run.yaml"
            config.write_text(yaml.safe_dump(self.config))
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        command = [Path(self.python).with_name("llama"), "stack", "run", str(config), "--port", str(self.port)]
        with open(self.home / "log", "wb") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=log, stderr=log)
        self.http = httpx.Client(base_url=self.url, timeout=DEADLINE, trust_env=False)
        return self

    def ready(self):
        def answers():
            if self.process.poll() is not None:
                raise StartError(self.log)
            with suppress(httpx.TransportError):
                return self.http.get("/v1/health").is_success

        wait_for(answers, "the server to start")
        return self

    def start(self):
        return self.launch().ready()

    def kill(self):
        """As `kill -9` does."""
        self.process.kill()
        self.process.wait()
        self.http.close()

    def stop(self):
        """As Kubernetes or systemd does."""
        self.http.close()
        self.process.terminate()
        self.process.wait(DEADLINE)

    def close(self):
        if self.process:
            self.kill()
        self._home.cleanup()

    @property
    def log(self):
        return (self.home / "log").read_text(errors="replace")

    def register(self, name, metadata):
        body = {"benchmark_id": name, "dataset_id": name, "scoring_functions": ["csoai::state"], "provider_id": "csoai"}
        return self.http.post(BENCHMARKS, json=body | {"metadata": metadata})

    def benchmark(self, bundles):
        """Register these paths under a new id, and return it."""
        name = uuid.uuid4().hex
        response = self.register(name, {"bundles": [str(path) for path in bundles]})
        assert response.is_success, response.text
        return name

    def post_job(self, benchmark):
        return self.http.post(f"{BENCHMARKS}/{benchmark}/jobs", json={"benchmark_config": BENCHMARK_CONFIG})

    def job(self, benchmark):
        """Post a job, and return its URL path."""
        response = self.post_job(benchmark)
        assert response.is_success, response.text
        return f"{BENCHMARKS}/{benchmark}/jobs/{response.json()['job_id']}"

    def status(self, job):
        response = self.http.get(job)
        assert response.is_success, response.text
        return response.json()["status"]

    def result(self, job):
        return self.http.get(f"{job}/result")

    def rows(self, bundles):
        return scores(self.result(self.job(self.benchmark(bundles))))["score_rows"]

    def evaluate(self, benchmark, rows):
        body = {"input_rows": rows, "scoring_functions": ["csoai::state"], "benchmark_config": BENCHMARK_CONFIG}
        return self.http.post(f"{BENCHMARKS}/{benchmark}/evaluations", json=body)


def refusal(response, status):
    """The message of an answer that must have this status."""
    assert response.status_code == status, response.text[:500]
    return response.json()["error"]["message"]
