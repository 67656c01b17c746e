"""`csoai-min report` beside the issuer's `render`, which verifies nothing, and the HTML report in Chromium."""

import time

from benchmarks.harness import Figure, command, peak_mib, script, side_by_side
from tests.report.browser import chromium
from tests.report.example import Agent
from tests.support.evidence import DID_JSON, bulk_events, forge_batch

INPUTS = [("usual", 50_000), ("usual", 5_000), ("usual", 3), ("long", 1_000), ("numbers", 1_000), ("non-latin", 1_000)]
PEER_FORMATS = {"sarif": "sarif", "otlp": "otel"}
OTHER_FORMATS = ("html", "markdown", "csv", "junit")


def report(path, form, out):
    return [script("csoai-min"), "report", path, "--did", DID_JSON, "--format", form, "--out", out]


def formats(work, kind, count):
    batch, label = forge_batch(work / f"{kind}-{count}", bulk_events(count, kind)), f"{count:,} {kind} events"
    large = count == 50_000
    for form, peer_form in PEER_FORMATS.items():
        ours = report(batch, form, work / "out")
        theirs = [script("csoai-evidence"), "render", peer_form, batch / "events.jsonl"]
        times = side_by_side(command(*ours), command(*theirs), repeat=1 if large else 2)
        peaks = (peak_mib(*ours), peak_mib(*theirs)) if large else ()
        note = "goal: 4x, in a quarter of the memory" if large else ""
        yield Figure(f"`report`, {form}", label, times[0], "`csoai-evidence render`", times[1], *peaks, note=note)
    for form in OTHER_FORMATS if kind == "usual" and not large else ():
        [seconds] = side_by_side(command(*report(batch, form, work / "out")), repeat=2)
        yield Figure(f"`report`, {form}", label, seconds)


def opening(browser, work, path, label):
    """From asking for the file to the first frame that shows the list, and then the first and slowest search."""
    out = work / "report.html"
    [making] = side_by_side(command(*report(path, "html", out)), repeat=1)
    best = [float("inf")] * 2
    for _ in range(3):
        page = browser.new_page()
        for index, step in enumerate((page.goto, page.get_by_label("Search").fill)):
            start = time.perf_counter()
            step((out.as_uri(), "77")[index])
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            best[index] = min(best[index], time.perf_counter() - start)
            assert page.locator(".list .item").count()
        page.close()
    note = f"{out.stat().st_size / 2**20:.1f} MiB, made in {making:.1f} s; the first search takes {best[1]:.2f} s"
    return Figure("opening the HTML report", label, best[0], note=note + ("; goal: 2 s" if "100,000" in label else ""))


def make_trail(folder, count):
    agent, start = Agent(folder), time.time() - 30 * count
    for number in range(count):
        agent.call("refund", {"order": f"A-{number}", "amount": number % 120}, at=start + 30 * number)
    agent.sealer.close()
    return folder


def run(work):
    pages = [(forge_batch(work / f"page-{n}", bulk_events(n)), f"{n:,} usual events") for n in (100_000, 10_000, 100)]
    pages.append((make_trail(work / "trail", 5_000), "a trail of 5,000 calls"))
    with chromium() as browser:
        figures = [opening(browser, work, path, label) for path, label in pages]
    yield from figures
    for kind, count in INPUTS:
        yield from formats(work, kind, count)
