"""Through HTTP, from posting a job to holding its result, beside llama-stack-provider-csoai in the same server."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx

from benchmarks.harness import Figure, peer_path, side_by_side, tree_mib
from tests.llamastack.support import Server, scores, shipped_config
from tests.support.evidence import DID_JSON, bulk_events, forge_batch

PEER = "llama-stack-provider-csoai"
JOB = "Llama Stack job over HTTP"


def peer_server(work):
    config = shipped_config()
    config["providers"]["eval"][0] |= {"module": "llama_stack_provider_csoai", "config": {"did_json": str(DID_JSON)}}
    return Server(work, config=config, env={"PYTHONPATH": str(peer_path(PEER))})


def fetch(server, benchmark):
    """Ends when the whole body has arrived."""
    return server.result(server.job(benchmark)).raise_for_status()


def worst_during(work, measure):
    """The largest value that `measure` gives while `work` runs."""
    with ThreadPoolExecutor(1) as threads:
        running, worst = threads.submit(work), 0
        while not running.done():
            worst = max(worst, measure())
            time.sleep(0.01)
        running.result()
    return worst


def slowest_health(server, benchmark):
    def work():  # The body is dropped as it comes, so that this process is free to time the probe.
        with server.http.stream("GET", f"{server.job(benchmark)}/result") as response:
            for _ in response.raise_for_status().iter_raw():
                pass

    with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as probe:
        return worst_during(work, lambda: probe.get("/v1/health").raise_for_status().elapsed.total_seconds())


def compare(servers, label, bundles, events, repeat):
    jobs = [partial(fetch, server, server.benchmark(bundles)) for server in servers]
    for job in jobs:
        counts = scores(job())["aggregated_results"]
        assert (list(counts["verification_counts"]), sum(counts["state_counts"].values())) == (["VALID"], events)
    ours, theirs = side_by_side(*jobs, repeat=repeat)
    return Figure(JOB, label, ours, PEER, theirs)


def large(work, servers):
    bundles = [forge_batch(work / "large", bulk_events(100_000))]
    label, ours = "100,000 events", servers[0]
    names = [server.benchmark(bundles) for server in servers]
    jobs = [partial(fetch, server, name) for server, name in zip(servers, names, strict=True)]
    # Memory first: the peer keeps every result, so its first job is its smallest.
    peaks = [worst_during(job, partial(tree_mib, s.process.pid)) for job, s in zip(jobs, servers, strict=True)]
    seconds = side_by_side(*jobs, repeat=3)
    yield Figure(JOB, label, seconds[0], PEER, seconds[1], *peaks, note="goal: 2x, in half the memory")

    seconds = side_by_side(*(lambda job=job: job().json() for job in jobs), repeat=2)
    yield Figure(f"{JOB}, parsed by the client", label, seconds[0], PEER, seconds[1])

    worst = [slowest_health(server, name) for server, name in zip(servers, names, strict=True)]
    yield Figure("slowest `/v1/health` during a job", label, worst[0], PEER, worst[1], note="goal: 100 ms")

    held, start = [], time.perf_counter()
    for _ in range(10):
        jobs[0]()
        held.append(tree_mib(ours.process.pid))
    note = f"{held[0]:.0f} MiB held after the first, {held[-1]:.0f} after the tenth; goal: no growth"
    yield Figure(f"{JOB}, ten in a row", label, time.perf_counter() - start, note=note)


def run(work):
    with Server(work, DID_JSON) as ours, peer_server(work) as peer:
        servers = [ours, peer]
        for count, repeat in ((3, 20), (10_000, 3)):
            folder = forge_batch(work / str(count), bulk_events(count))
            yield compare(servers, f"{count:,} events", [folder], count, repeat)
        for kind, count in (("long", 500), ("numbers", 5000), ("non-latin", 10_000), ("deep", 10_000)):
            folder = forge_batch(work / kind, bulk_events(count, kind))
            yield compare(servers, f"{count:,} events, {kind}", [folder], count, 3)
        tiny = [forge_batch(work / "tiny" / str(n), [event]) for n, event in enumerate(bulk_events(2000))]
        yield compare(servers, "2,000 batches of one event", tiny, 2000, 3)
    with Server(work, DID_JSON) as ours, peer_server(work) as peer:
        yield from large(work, [ours, peer])
