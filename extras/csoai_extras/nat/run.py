"""What NAT knows about a run and does not tell its evaluators: which workflows failed, which rows it dropped."""

import inspect
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from nat.data_models.dataset_handler import EvalDatasetCustomConfig, EvalDatasetJsonConfig
from nat.plugins.eval.dataset_handler.dataset_filter import DatasetFilter
from nat.plugins.eval.runtime.evaluate import EvaluationRun

from csoai_extras.nat.answers import is_blank


class EvalRun:
    """A view of NAT's `EvaluationRun`, taken after it loads the dataset and before it starts the workflow."""

    def __init__(self, run: Any) -> None:
        self._run = run
        self._before = [(item, item.output_obj, item.trajectory) for item in run.eval_input.eval_input_items]

    @classmethod
    def current(cls) -> "EvalRun | None":
        """The run that is building its evaluators. NAT passes no reference to it, but it is among our callers."""
        frame = inspect.currentframe()
        while frame and frame.f_code is not EvaluationRun.run_and_evaluate.__code__:
            frame = frame.f_back
        return cls(frame.f_locals["self"]) if frame else None

    def workflow_failures(self, eval_input: object) -> dict[int, str]:
        """Why the workflow gave nothing, by the item's position.

        When a workflow raises, NAT leaves the dataset's own answer in the item. That answer must not be judged.
        """
        run = self._run
        if eval_input is not run.eval_input:
            return {}
        failures = {}
        for position, (item, answer, trajectory) in enumerate(self._before):
            if run.config.endpoint:
                if item.output_obj is None:
                    failures[position] = "the remote workflow crashed, could not be reached, or sent nothing"
            elif run.workflow_interrupted and item.trajectory is trajectory:  # A finished workflow replaces it.
                kept = run.config.skip_completed_entries and not is_blank(answer)
                if not kept:
                    failures[position] = "the workflow crashed on this item, or was stopped by a crash on another"
        return failures

    def dropped_rows(self) -> list[str]:
        """A sentence for each row that NAT left out unasked. What the config's `filter` removes was asked for."""
        dataset = self._run.eval_config.general.dataset
        rows = DatasetFilter(dataset.filter).apply_filters(self._read_again(dataset)).dropna(how="all")
        id_key, question_key = dataset.id_key, dataset.structure.question_key
        repeated = rows.duplicated(id_key) if id_key in rows else pd.Series(False, rows.index)
        dropped = dict.fromkeys(rows.index[repeated], f"its {id_key} repeats an earlier row's")
        if not dataset.structure.disable:
            dropped |= dict.fromkeys(rows.index[rows[question_key].map(is_blank)], f"its {question_key} is empty")
        ids = rows.get(id_key, {})
        sentences = [
            f"NAT dropped row {row}{f' ({ids[row]})' if row in ids else ''} of the dataset: {cause}"
            for row, cause in sorted(dropped.items())
        ]
        # NAT may drop rows for a cause not known here, so they are counted too.
        if (missing := (len(rows) - len(dropped)) * self._run.config.reps - len(self._before)) > 0:
            sentences.append(f"NAT dropped {missing:,} of the dataset's rows")
        return sentences

    def _read_again(self, dataset: Any) -> pd.DataFrame:
        """The dataset's rows as NAT read them, numbered from 1. It does not keep those that it drops."""
        path = self._run.config.dataset  # From --dataset, which is read as JSON unless the config names a function.
        if isinstance(dataset, EvalDatasetCustomConfig):
            load, options = dataset.parser()
            rows = pd.DataFrame(
                {**(item.full_dataset_entry or {}), dataset.id_key: item.id}
                | {dataset.structure.question_key: item.input_obj}
                for item in load(file_path=Path(path or dataset.file_path), **options).eval_input_items
            )
        else:
            load, options = (EvalDatasetJsonConfig if path else dataset).parser()
            rows = load(path or dataset.file_path, **options)
        return rows.set_axis(range(1, len(rows) + 1))

    def remove_earlier_output(self, config: object) -> None:
        """Under NAT's Python API, this is the first chance. `nat eval` has done it already; see `command`."""
        if self._run.config.write_output:
            for path in self._output_files(config):
                with suppress(OSError):
                    path.unlink()

    def wrote_output(self, config: object) -> bool:
        """Whether this run wrote the output file of the evaluator with this config. NAT only logs a failure to."""
        return any(path in self._run.evaluator_output_files for path in self._output_files(config))

    def _output_files(self, config: object) -> list[Path]:
        settings = self._run.eval_config
        names = [name for name, other in settings.evaluators.items() if other is config]
        return [settings.general.output_dir / f"{name}_output.json" for name in names]
