"""Run the real `nat eval`."""

import asyncio
import json
import os
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from csoai_extras.nat.verifying import verify_answers
from csoai_extras.roots import Roots
from tests.support.evidence import DID_JSON, FIXTURES, KEYS, bulk_events, bundle_of, forge_files

NAT = Path(sysconfig.get_path("scripts")) / "nat"
QUIET = {"NAT_TELEMETRY_ENABLED": "false", "LANGSMITH_TRACING": "false"}
PLUGIN = Path(__file__).with_name("plugin")


@dataclass
class NatRun:
    returncode: int
    log: str
    output: dict | None  # The evaluator's output file, if there is one.

    @property
    def reasoning(self):
        assert self.output, self.log
        return {item["id"]: item["reasoning"] for item in self.output["eval_output_items"]}

    @property
    def states(self):
        return [reasoning["state"] for reasoning in self.reasoning.values()]


def rows_of(answers):
    """Dataset rows from {id: answer}."""
    return [{"id": name, "question": "verify", "generated_answer": answer} for name, answer in answers.items()]


def write_config(folder, dataset, *, workflow=None, general=None, dataset_options=None, **options):
    """Write eval.yml for a dataset, given as a path or as rows. `options` are the evaluator's; None leaves one out."""
    if isinstance(dataset, list):
        (folder / "dataset.json").write_text(json.dumps(dataset))
        dataset = folder / "dataset.json"
    options = {name: value for name, value in ({"did_json": DID_JSON} | options).items() if value is not None}
    source = {"_type": Path(dataset).suffix[1:], "file_path": dataset, **(dataset_options or {})}
    config = {
        "eval": {
            "general": {"output_dir": folder / "out", "dataset": source, **(general or {})},
            "evaluators": {"evidence": {"_type": "csoai_evidence", **options}},
        }
    }
    if workflow:
        config["workflow"] = {"_type": workflow}
    (folder / "eval.yml").write_text(json.dumps(config, default=str))  # JSON is YAML.
    return folder / "eval.yml"


def nat_environment():
    """With the components of `plugin/` on offer."""
    path = os.pathsep.join(filter(None, [str(PLUGIN), os.environ.get("PYTHONPATH")]))
    return os.environ | QUIET | {"PYTHONPATH": path}


def run_nat(folder, *arguments, program=NAT, typed=""):
    """Run `nat` in a folder. The evaluator's output is read from `out/`."""
    done = subprocess.run(
        [program, *arguments],
        cwd=folder,
        env=nat_environment(),
        input=typed,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=600,
    )
    file = folder / "out" / "evidence_output.json"
    log = done.stdout.replace("\x1b[0m", "")  # NAT resets the colours; where that lands depends on buffering.
    return NatRun(done.returncode, log, json.loads(file.read_bytes()) if file.is_file() else None)


def nat_eval(folder, dataset, *arguments, **config):
    """Evaluate a dataset's own answers, or with `workflow="replay"` a workflow's. See `write_config`."""
    skip = [] if config.get("workflow") or "--endpoint" in arguments else ["--skip_workflow"]
    return run_nat(folder, "eval", "--config_file", write_config(folder, dataset, **config), *skip, *arguments)


def fixture_answers():
    """The five-item fixture's bundle texts, by the state that each should give."""
    return {row["answer"]: row["generated_answer"] for row in json.loads((FIXTURES / "dataset.json").read_bytes())}


def batch_bundles(count, kind="usual", seed=0):
    """A bundle for each event of one signed batch."""
    events = list(bulk_events(count, kind, seed))
    bundle = bundle_of(forge_files(events), "")
    return [bundle | {"event_id": event["event_id"]} for event in events]


def judged(answers, keys=KEYS, roots=()):
    """The reasoning that the evaluator gives for each answer."""
    items = asyncio.run(verify_answers(answers, keys, Roots(roots))).items
    return [items[position].row for position in range(len(answers))]


def eval_input(answers):
    """Answers as NAT hands them to an evaluator."""
    from nat.data_models.evaluator import EvalInput, EvalInputItem

    fields = {"input_obj": "verify", "expected_output_obj": "", "full_dataset_entry": {}}
    items = [EvalInputItem(id=number, output_obj=answer, **fields) for number, answer in enumerate(answers)]
    return EvalInput(eval_input_items=items)


def in_atif_harness(samples):
    """The output of NAT's ATIF harness, with the evaluator made by NAT's builder."""
    from nat.plugins.eval.runtime.builder import WorkflowEvalBuilder
    from nat.plugins.eval.runtime.eval_harness import EvaluationHarness

    from csoai_extras.nat.register import EvidenceConfig

    async def run():
        async with WorkflowEvalBuilder() as builder:
            await builder.add_evaluator("evidence", EvidenceConfig(did_json=DID_JSON))
            return await EvaluationHarness().evaluate({"evidence": builder.get_evaluator("evidence")}, samples)

    return asyncio.run(run())["evidence"]


def atif_sample(name, output=None, steps=()):
    from nat.plugins.eval.evaluator.atif_evaluator import AtifEvalSample

    steps = [{"step_id": n, "source": source, "message": message} for n, (source, message) in enumerate(steps, 1)]
    trajectory = {"session_id": name, "agent": {"name": "test", "version": "1"}, "steps": steps}
    return AtifEvalSample(item_id=name, trajectory=trajectory, output_obj=output)
