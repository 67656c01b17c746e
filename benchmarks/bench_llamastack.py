"""Through HTTP, from posting a job to holding its result, beside llama-stack-provider-csoai in the same server."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx

from benchmarks.harness import Figure, peer_path, side_by_side, tree_mib
from tests.llamastack.support import BENCHMARKS, Server, scores, shipped_config
from tests.support.evidence import DID_JSON, KEY, bulk_events, forge_batch

PEER = "llama-stack-provider-csoai"
JOB = "Llama Stack job over HTTP"
EXPECTATIONS = {"subject": "https://*", "require": "https://s0.example.org/mcp", "max_age": "36500d", "signer": KEY.did}
AS_OF = "2027-01-01T00:00:00Z"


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
        running, worst = threads.submit(work), measure()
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
    return Figure(JOB, label, ours, PEER, theirs, note="goal: 1x" if events >= 1000 else "the peer stores nothing")


def own_features(server, label, folder, repeat):
    """The peer has neither of these, so they stand beside a plain job of ours."""
    plain, judged = server.benchmark([folder]), f"judged-{folder.name}"
    server.register(judged, {"bundles": [str(folder)]} | EXPECTATIONS).raise_for_status()
    job, with_expectations, rows = side_by_side(
        partial(fetch, server, plain),
        partial(fetch, server, judged),
        lambda: server.evaluate(plain, [{"bundle": str(folder)}]).raise_for_status(),
        repeat=repeat,
    )
    yield Figure(f"{JOB}, with expectations", label, with_expectations, "without them", job)
    yield Figure("`evaluate_rows`", label, rows, "a job", job)


def large(servers, folder):
    label, names = "100,000 events", [server.benchmark([folder]) for server in servers]
    jobs = [partial(fetch, server, name) for server, name in zip(servers, names, strict=True)]
    # Memory first: the peer keeps every result, so its first job is its smallest.
    peaks = [worst_during(job, partial(tree_mib, s.process.pid)) for job, s in zip(jobs, servers, strict=True)]
    seconds = side_by_side(*jobs, repeat=3)
    yield Figure(JOB, label, seconds[0], PEER, seconds[1], *peaks, note="goal: 2.5x")

    worst = [slowest_health(server, name) for server, name in zip(servers, names, strict=True)]
    yield Figure("slowest `/v1/health` during a job", label, worst[0], PEER, worst[1])

    held, start = [], time.perf_counter()
    for _ in range(5):
        jobs[0]()
        held.append(tree_mib(servers[0].process.pid))
    note = f"{held[0]:.0f} MiB held after the first, {held[-1]:.0f} after the last"
    yield Figure(f"{JOB}, five in a row", label, time.perf_counter() - start, note=note)
    yield from own_features(servers[0], label, folder, 2)


def oversized(server):
    body = b'{"input_rows": [' + b"{}," * 10_000_000 + b"{}]}"

    def post():
        headers = {"content-type": "application/json"}
        assert server.http.post(f"{BENCHMARKS}/any/evaluations", content=body, headers=headers).status_code == 413

    peak = worst_during(post, partial(tree_mib, server.process.pid))
    return Figure("Refusing a request that is too large", "30 MB", *side_by_side(post), mib=peak)


def run(work):
    with Server(work, DID_JSON) as ours, peer_server(work) as peer:
        yield from large([ours, peer], forge_batch(work / "large", bulk_events(100_000), as_of=AS_OF))
    with Server(work, DID_JSON) as ours, peer_server(work) as peer:  # Anew, without the peer's kept results.
        servers = [ours, peer]
        for count, repeat in ((3, 20), (1000, 10), (10_000, 5)):
            folder = forge_batch(work / str(count), bulk_events(count), as_of=AS_OF)
            yield compare(servers, f"{count:,} events", [folder], count, repeat)
            if count != 1000:
                yield from own_features(ours, f"{count:,} events", folder, repeat)
        kinds = [("long", 1000), ("numbers", 1000), ("numbers", 10_000), ("non-latin", 1000), ("non-latin", 10_000)]
        for kind, count in [*kinds, ("deep", 1000)]:
            folder = forge_batch(work / f"{kind}-{count}", bulk_events(count, kind))
            yield compare(servers, f"{count:,} events, {kind}", [folder], count, 3)
        tiny = [forge_batch(work / "tiny" / str(n), [event]) for n, event in enumerate(bulk_events(1000))]
        yield compare(servers, "1,000 batches of one event", tiny, 1000, 3)
        yield oversized(ours)
