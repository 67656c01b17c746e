"""A NAT workflow with no model: its question says what to answer. Also the hooks that tests name in their configs."""

import json
import os
import signal
from pathlib import Path
from typing import Any

from nat.builder.function_info import FunctionInfo
from nat.cli.register_workflow import register_function
from nat.data_models.evaluator import EvalInput, EvalInputItem
from nat.data_models.function import FunctionBaseConfig


class ReplayConfig(FunctionBaseConfig, name="replay"):
    pass


@register_function(config_type=ReplayConfig)
async def replay(config, builder):
    async def answer(question: str) -> Any:
        verb, _, rest = question.partition(" ")
        if verb == "crash":
            raise RuntimeError("the model is down")
        if verb == "exit":
            raise SystemExit(0)
        return json.loads(rest) if verb == "object" else rest

    yield FunctionInfo.from_fn(answer, description="Answers `say TEXT`, `object JSON`, `crash` or `exit`.")


def load_pairs(file_path):
    """A custom dataset: a JSON list of [id, answer]."""
    items = [
        EvalInputItem(id=name, input_obj="verify", expected_output_obj="", output_obj=answer, full_dataset_entry={})
        for name, answer in json.loads(Path(file_path).read_text())
    ]
    return EvalInput(eval_input_items=items)


def die(file_path):
    """A custom dataset that is never read to its end."""
    os.kill(os.getpid(), signal.SIGKILL)


def pad_answer(item):
    """A pre-evaluation function, which hands the evaluator copies of the items."""
    return item.copy_with_updates(output_obj=f" {item.output_obj} ")
