"""The evaluator beside nat-csoai-evidence's, alone and inside the whole `nat eval`, and `csoai-min dataset`."""

import asyncio
import contextlib
import importlib
import io
import json
import os
import subprocess
import sys

from benchmarks.harness import Figure, command, peak_mib, peer_path, script, side_by_side
from csoai_extras.nat.evaluator import Evaluator
from csoai_extras.roots import Roots
from tests.nat.support import NAT, QUIET, batch_bundles, eval_input, rows_of, write_config
from tests.support.evidence import BULK_KINDS, DID_JSON, KEYS, bulk_events, forge_batch

PEER = "nat-csoai-evidence"


def distinct(count, size=3):
    return [batch_bundles(size, seed=seed)[0] for seed in range(count)]


def texts(bundles):
    return [json.dumps(bundle) for bundle in bundles]


def peer_evaluator():
    sys.path.append(str(peer_path(PEER)))
    try:
        module = importlib.import_module("nat_csoai_evidence.register")
    finally:
        sys.path.pop()
    return module.CsoaiEvidenceEvaluator(json.loads(DID_JSON.read_bytes()))


def evaluating(evaluator, answers):
    items = eval_input(answers)

    def run():
        with contextlib.redirect_stderr(io.StringIO()):
            output = asyncio.run(evaluator.evaluate(items))
        assert [item.reasoning["verification"] for item in output.eval_output_items] == ["VALID"] * len(answers)

    return run


def evaluator_figures(work):
    ours, theirs = Evaluator(KEYS, Roots([work])), peer_evaluator()

    def compare(name, answers, repeat=3, note=""):
        seconds = side_by_side(evaluating(ours, answers), evaluating(theirs, answers), repeat=repeat)
        return Figure("evaluator", name, seconds[0], PEER, seconds[1], note=note)

    yield compare("5 items from one batch", texts(batch_bundles(5)), 50)
    yield compare("50 items from one batch", texts(batch_bundles(50)))
    yield compare("500 items from one batch", texts(batch_bundles(500)), 1, "goal: 8x")
    yield compare("500 items from one batch, as objects", batch_bundles(500), 1)
    yield compare("50 items from one 5,000-event batch", texts(batch_bundles(5000)[:50]), 1)
    yield compare("200 distinct 3-event bundles", texts(distinct(200)), 5)
    yield compare("2,000 distinct 3-event bundles", texts(distinct(2000)), 5, "goal: no slower")
    yield compare("2,000 distinct 1-event bundles", texts(distinct(2000, 1)), 5, "goal: no slower")
    yield compare("20,000 distinct 3-event bundles", texts(distinct(20000)), 1)
    yield compare("100 distinct 100-event bundles", texts(distinct(100, 100)))
    for kind in BULK_KINDS[1:]:
        yield compare(f"20 items from one batch, {kind} events", texts(batch_bundles(20, kind)))
    for count in (500, 5000):
        events = list(bulk_events(count))
        folder = forge_batch(work / f"batch-{count}", events)
        answers = [json.dumps({"folder": str(folder), "event_id": event["event_id"]}) for event in events]
        yield Figure("evaluator", f"{count:,} items that name one folder", *side_by_side(evaluating(ours, answers)))


def whole_command_figures(work):
    """Both plugins are on the peer's path, so there it is chosen by its full name."""
    env = os.environ | QUIET
    path = os.pathsep.join(filter(None, [str(peer_path(PEER)), env.get("PYTHONPATH")]))

    def words(name, dataset, **options):
        (work / name).mkdir(exist_ok=True)
        return NAT, "eval", "--config_file", write_config(work / name, dataset, **options), "--skip_workflow"

    inputs = {
        "5 items from one batch": lambda: batch_bundles(5),
        "2,000 distinct 3-event bundles": lambda: distinct(2000),
        "500 items from one batch": lambda: batch_bundles(500),
    }
    dataset = work / "inline.json"
    for name, bundles in inputs.items():
        dataset.write_text(json.dumps(rows_of({f"item-{n}": text for n, text in enumerate(texts(bundles()))})))
        ours = command(*words("ours", dataset), env=env)
        peer_words = words("peer", dataset, _type="nat_csoai_evidence/csoai_evidence")
        theirs = command(*peer_words, env=env | {"PYTHONPATH": path})
        seconds = side_by_side(ours, theirs, repeat=1 if name.startswith("500") else 2)
        yield Figure("`nat eval`", name, seconds[0], PEER, seconds[1])
    inline = f"{PEER}, inline"
    gated = side_by_side(command(*words("ours", dataset, gate=True), env=env), repeat=1)
    yield Figure("`nat eval` with the gate", name, *gated, f"{PEER}, no gate", seconds[1])

    for count in (500, 5000):
        dataset = work / "by-folder.json"
        make = command(script("csoai-min"), "dataset", work / f"batch-{count}", "--by-folder", "--out", dataset)
        yield Figure("`csoai-min dataset --by-folder`", f"{count:,} events", *side_by_side(make, repeat=3))
        run = words("ours", dataset, gate=True, roots=[work])
        beside = (inline, seconds[1]) if count == 500 else ()
        mib = peak_mib(*run, env=env, stderr=subprocess.DEVNULL)
        time = side_by_side(command(*run, env=env), repeat=1)
        yield Figure("`nat eval` with the gate", f"{count:,} items that name one folder", *time, *beside, mib=mib)
    make = command(script("csoai-min"), "dataset", work / "batch-500", "--out", work / "inline.json")
    yield Figure("`csoai-min dataset`", "500 events, inline", *side_by_side(make, repeat=1))


def run(work):
    yield from evaluator_figures(work)
    yield from whole_command_figures(work)
