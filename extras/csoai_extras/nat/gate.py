"""Which runs fail the gate. `command` turns that into the exit status."""

import asyncio
from collections.abc import Collection, Iterable
from typing import Any

from csoai_extras.nat.run import Run
from csoai_min import VALID, printable


class Gate:
    """Fails until it has seen a run's items, so an evaluator that never finished cannot pass."""

    def __init__(self, fail_on: Collection[str], dropped: list[str], run: Run | None, config: object) -> None:
        self._fail_on, self._dropped, self._run, self._config = fail_on, dropped, run, config
        self._failures = ["the evaluator did not finish"]

    @classmethod
    async def open(cls, fail_on: Collection[str], run: Run | None, config: object) -> "Gate":
        """Count the dataset's rows now, while the file is still the one that NAT read."""
        try:
            dropped = await asyncio.to_thread(run.dropped_rows) if run else []
        except Exception as error:
            dropped = [f"cannot tell whether NAT dropped rows: reading the dataset again failed with {error!r}"]
        return cls(fail_on, dropped, run, config)

    def judge(self, items: Iterable[Any]) -> list[str]:
        """A sentence for each reason to fail these output items."""
        failures, empty = list(self._dropped), True
        for item in items:
            row, empty = item.reasoning, False
            if row["verification"] != VALID:
                failures.append(f"item {item.id} is {row['verification']}: {row['reason']}")
            elif row["state"] in self._fail_on:
                failures.append(f"item {item.id} is {row['state']}, which fail_on lists ({row['subject']})")
        self._failures = ["there were no items"] if empty else list(map(printable, failures))
        return self._failures

    def final_failures(self) -> list[str]:
        """The same once the run is over, when its results should be on disk."""
        if self._run and self._run.wrote_output(self._config):
            return self._failures
        return ["this run wrote no output file; one that is there is from an earlier run", *self._failures]
