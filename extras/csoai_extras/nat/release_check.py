"""Why a run fails the release check. `command` turns that into the exit status."""

from collections.abc import Sequence

from csoai_extras.expectations import Expectations, judge
from csoai_extras.nat.run import EvalRun
from csoai_extras.nat.verifying import Verified
from csoai_min import printable

_MOST_SHOWN = 20  # Of each kind of failure. The output file has them all.


class ReleaseCheck:
    """Fails until it has seen a run's items, so an evaluator that never finished cannot pass."""

    def __init__(self, expectations: Expectations, run: EvalRun | None, config: object) -> None:
        self._expectations, self._run, self._config = expectations, run, config
        self._shown = ["the evaluator did not finish"]
        try:  # Count the dataset's rows now, while the file is still the one that NAT read.
            dropped = run.dropped_rows() if run else []
        except Exception as error:
            dropped = [f"cannot tell whether NAT dropped rows: reading the dataset again failed with {error!r}"]
        self._dropped = list(map(printable, dropped))

    def judge(self, ids: Sequence[object], verified: Verified) -> list[str]:
        """A sentence for each reason to fail these items."""
        results = [verified.items[n].result._replace(bundle=f"item {name}") for n, name in enumerate(ids)]
        outcome = judge(self._expectations, results, context=verified.corrections)
        more = [f"and {len(self._dropped) - _MOST_SHOWN:,} more dropped rows"] if self._dropped[_MOST_SHOWN:] else []
        self._shown = [*self._dropped[:_MOST_SHOWN], *more, *outcome.sentences(_MOST_SHOWN)]
        return [*self._dropped, *outcome.sentences(outcome.failure_count)]

    def final_failures(self) -> list[str]:
        """What to print once the run is over, when its results should be on disk."""
        if self._run and self._run.wrote_output(self._config):
            return self._shown
        return ["this run wrote no output file", *self._shown]
