"""The evaluator beside nat-csoai-evidence's, alone and in the whole `nat eval`; `csoai-min dataset`; the middleware.

No NAT middleware does the work of ours. So its peer is Microsoft's toolkit, put in a plain NAT middleware here.
"""

import asyncio
import contextlib
import importlib
import io
import json
import os
import sys

from nat.middleware.function_middleware import FunctionMiddleware

from benchmarks.harness import Figure, command, peer_path, script, side_by_side
from csoai_extras.nat.evaluator import Evaluator
from csoai_extras.roots import Roots
from tests.nat.support import NAT, QUIET, batch_bundles, eval_input, nat_environment, rows_of, write_config
from tests.nat.workflows import governance, scripted, started, tools, write_workflow
from tests.support.evidence import BULK_KINDS, DID_JSON, KEYS, bulk_events, forge_batch

PEER = "nat-csoai-evidence"
TOOLKIT = ("agent-governance-toolkit-core", "email-validator", "dnspython")
CALLS = 300


def distinct(count, size=3, kind="usual"):
    return [batch_bundles(size, kind, seed)[0] for seed in range(count)]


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


def evaluator_figures():
    ours, theirs = Evaluator(KEYS, Roots([])), peer_evaluator()

    def compare(name, answers, repeat=3):
        seconds = side_by_side(evaluating(ours, answers), evaluating(theirs, answers), repeat=repeat)
        return Figure("evaluator", name, seconds[0], PEER, seconds[1])

    for count, size in ((200, 3), (2000, 3), (20000, 3), (2000, 1), (100, 100)):
        answers = texts(distinct(count, size))
        yield compare(f"{count:,} distinct {size}-event bundles", answers, 1 if count > 2000 else 3)
    for kind in BULK_KINDS[1:]:
        yield compare(f"350 distinct 3-event bundles, {kind} events", texts(distinct(350, 3, kind)))
    for count, repeat in ((5, 50), (50, 3), (500, 1)):
        yield compare(f"{count} items from one batch", texts(batch_bundles(count)), repeat)


def whole_command_figures(work):
    """Both plugins are on the peer's path, so there it is chosen by its full name."""
    env = os.environ | QUIET
    path = os.pathsep.join(filter(None, [str(peer_path(PEER)), env.get("PYTHONPATH")]))

    def words(name, dataset, **options):
        (work / name).mkdir(exist_ok=True)
        return NAT, "eval", "--config_file", write_config(work / name, dataset, **options), "--skip_workflow"

    dataset = work / "dataset.json"
    for name, bundles, repeat in (
        ("2,000 distinct 3-event bundles", distinct(2000), 3),
        ("500 items from one batch", batch_bundles(500), 1),
    ):
        dataset.write_text(json.dumps(rows_of({f"item-{n}": text for n, text in enumerate(texts(bundles))})))
        ours = command(*words("ours", dataset), env=env)
        peer_words = words("peer", dataset, _type="nat_csoai_evidence/csoai_evidence")
        theirs = command(*peer_words, env=env | {"PYTHONPATH": path})
        seconds = side_by_side(ours, theirs, repeat=repeat)
        yield Figure("`nat eval`", name, seconds[0], PEER, seconds[1])

    for count in (500, 5000):
        folder = forge_batch(work / f"batch-{count}", bulk_events(count))
        make = command(script("csoai-min"), "dataset", folder, "--by-folder", "--out", dataset)
        yield Figure("`csoai-min dataset --by-folder`", f"{count:,} events", *side_by_side(make, repeat=3))
        checked = command(*words("ours", dataset, release_check=True, fail_on=[], roots=[work]), env=env)
        beside = (f"{PEER}, inline", seconds[1]) if count == 500 else ()
        label = f"{count:,} items that name one folder"
        yield Figure("`nat eval` with the release check", label, *side_by_side(checked, repeat=1), *beside)


class Microsoft(FunctionMiddleware):
    """The same rules in its `PolicyEngine`. With a folder, its `AuditLog` takes each decision, synced, and result."""

    def __init__(self, names, folder):
        super().__init__()
        sys.path += [str(peer_path(name)) for name in TOOLKIT]
        policy, audit, sinks = (
            importlib.import_module(f"agentmesh.governance.{name}") for name in ("policy", "audit", "audit_backends")
        )
        rules = [{"name": n, "condition": f"tool == '{n}' and args.amount < 100", "action": "allow"} for n in names]
        self.engine, self.path = policy.PolicyEngine(), folder and folder / "microsoft.log"
        self.engine.load_policy(policy.Policy(name="bench", agents=["*"], rules=rules))
        self.log = folder and audit.AuditLog(sink=sinks.FileAuditSink(self.path, b"k" * 32))

    def record(self, tool, data, sync):
        self.log.log("tool_invocation", "did:mesh:bench", tool, data=data)
        if sync:
            with open(self.path, "ab") as file:
                os.fdatasync(file.fileno())

    async def function_middleware_invoke(self, value, call_next, context):
        arguments = value.model_dump(mode="json")
        assert self.engine.evaluate("did:mesh:bench", {"tool": context.name, "args": arguments}).allowed
        if self.log:
            await asyncio.to_thread(self.record, context.name, arguments, True)
        result = await call_next(value)
        if self.log:
            await asyncio.to_thread(self.record, context.name, {"result": result}, False)
        return result


def call_figures(work, size, recorded, at_once=1):
    """What a call through `Function.ainvoke` takes more than the same call in an ungoverned workflow."""
    names = [f"refund_{number}" for number in range(size)]
    functions = {name: tools("refund")["refund"] for name in names}
    (folder := work / f"calls-{size}-{recorded}-{at_once}").mkdir()
    options = {"state": folder / "state"} | ({} if recorded else {"trail": None, "key": None})
    entry = governance(folder, {name: {"require": "args.amount < 100"} for name in names}, **options)
    with asyncio.Runner() as loop:
        stack = contextlib.AsyncExitStack()

        def built(entry):
            sessions = loop.run(stack.enter_async_context(started(write_workflow(folder, entry, functions=functions))))
            return loop.run(sessions.shared_builder.get_functions(names))

        async def calls(functions):
            async def in_turn(numbers):
                for number in numbers:
                    await functions[number * 7 % size].ainvoke({"order": "A-17", "amount": 19.99})

            scripted.RAN.clear()
            await asyncio.gather(*(in_turn(range(first, CALLS, at_once)) for first in range(at_once)))
            assert len(scripted.RAN) == CALLS

        ours, bare, theirs = built(entry), built(None), built(None)
        middleware = Microsoft(names, folder if recorded else None)
        for function in theirs:
            function.configure_middleware([middleware])
        timed = side_by_side(*(lambda each=each: loop.run(calls(each)) for each in (ours, bare, theirs)), repeat=4)
        loop.run(stack.aclose())
    ours, bare, theirs = (seconds / CALLS for seconds in timed)
    label = (
        f"{size} functions with a rule each{', and a trail' * recorded}{f', {at_once} calls at once' * (at_once > 1)}"
    )
    peer = "Microsoft's `PolicyEngine`" + " and `AuditLog`" * recorded
    note = f"an ungoverned call takes {bare * 1e6:.0f} µs"
    yield Figure("Added to a NAT function call", label, ours - bare, peer, theirs - bare, note=note)


def middleware_figures(work):
    for recorded in (False, True):
        for size in (5, 50, 500):
            yield from call_figures(work, size, recorded)
    yield from call_figures(work, 50, True, at_once=30)

    def nat_run(name, governed):
        (folder := work / name).mkdir()
        entry = governed and governance(folder, {"refund": {"require": "args.amount < 100"}}, state=folder / "state")
        config = write_workflow(folder, entry, functions=tools("refund"))
        calls = json.dumps([["refund", {"order": "A-17", "amount": 19.99}]] * 20)
        return command(NAT, "run", "--config_file", config, "--input", calls, env=nat_environment())

    seconds = side_by_side(nat_run("governed", True), nat_run("ungoverned", False), repeat=2)
    yield Figure("`nat run`", "20 calls, with a trail", seconds[0], "ungoverned", seconds[1])


def run(work):
    yield from evaluator_figures()  # First, since the middleware leaves threads, and those rule out workers.
    yield from whole_command_figures(work)
    yield from middleware_figures(work)
