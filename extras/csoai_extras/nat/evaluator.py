"""Translate between NAT's items and the core's results.

NAT's base evaluator classes are not used, because they report an error as a score of 0.0.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

from nat.data_models.evaluator import EvalInput
from nat.plugins.eval.data_models.evaluator_io import EvalOutput, EvalOutputItem
from nat.plugins.eval.evaluator.atif_evaluator import AtifEvalSample
from nat.plugins.eval.utils.tqdm_position_registry import TqdmPositionRegistry
from pydantic import BaseModel, computed_field
from tqdm import tqdm

from csoai_extras.nat.answers import NoAnswer
from csoai_extras.nat.release_check import ReleaseCheck
from csoai_extras.nat.run import EvalRun
from csoai_extras.nat.verifying import Verified, verify_answers
from csoai_extras.roots import Roots
from csoai_min import Keys

logger = logging.getLogger(__name__)


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # tqdm's watching thread would keep the core from using workers.


class ReleaseCheckOutput(BaseModel):
    passed: bool
    failures: list[str]


class EvidenceOutput(EvalOutput):
    """NAT's output, with a count of each word and, when the release check is on, its finding."""

    state_counts: dict[str, int]
    verification_counts: dict[str, int]
    release_check: ReleaseCheckOutput | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def gate(self) -> ReleaseCheckOutput | None:
        """The older name of `release_check`."""
        return self.release_check


class Evaluator:
    def __init__(self, keys: Keys, roots: Roots, run: EvalRun | None = None, check: ReleaseCheck | None = None) -> None:
        self._keys, self._roots, self._run, self._check = keys, roots, run, check

    async def evaluate(self, eval_input: EvalInput) -> EvidenceOutput:
        """NAT's usual lane."""
        items = eval_input.eval_input_items
        answers = [item.output_obj for item in items]
        for position, reason in (self._run.workflow_failures(eval_input) if self._run else {}).items():
            answers[position] = NoAnswer(reason)
        return await self._evaluate([item.id for item in items], answers)

    async def evaluate_atif(self, samples: Sequence[AtifEvalSample]) -> EvidenceOutput:
        """The lane of NAT's ATIF harness."""
        return await self._evaluate([sample.item_id for sample in samples], list(map(_atif_answer, samples)))

    async def _evaluate(self, ids: list[Any], answers: list[object]) -> EvidenceOutput:
        position = TqdmPositionRegistry.claim()
        try:
            with _Bar(total=len(ids), desc="Evaluating evidence", position=position) as bar:
                output = self._output(ids, await verify_answers(answers, self._keys, self._roots, bar.update))
        finally:
            TqdmPositionRegistry.release(position)
        logger.info("Evidence states: %s", _tally(output.state_counts))
        logger.info("Evidence verification: %s", _tally(output.verification_counts))
        return output

    def _output(self, ids: list[Any], verified: Verified) -> EvidenceOutput:
        items = [EvalOutputItem(id=name, score=None, reasoning=verified.items[n].row) for n, name in enumerate(ids)]
        failures = self._check.judge(ids, verified) if self._check else None
        return EvidenceOutput(
            average_score=None,
            eval_output_items=items,
            state_counts=Counter(item.reasoning["state"] for item in items),
            verification_counts=Counter(item.reasoning["verification"] for item in items),
            release_check=None if failures is None else ReleaseCheckOutput(passed=not failures, failures=failures),
        )


def _atif_answer(sample: AtifEvalSample) -> object:
    """A sample need not have an output. Then the answer is the trajectory's last step, if the agent took it."""
    steps = sample.trajectory.steps
    if sample.output_obj is not None or not steps or steps[-1].source != "agent":
        return sample.output_obj
    message = steps[-1].message
    return message if isinstance(message, str) else "\n".join(part.text for part in message if part.text)


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {word}" for word, count in counts.items()) or "no items"
