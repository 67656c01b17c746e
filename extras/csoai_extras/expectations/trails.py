"""An agent's trail must be whole. Each batch that is left would still be VALID if the DIVERGENT one were removed."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from csoai_extras import sealing
from csoai_extras.expectations.outcome import Failure
from csoai_extras.sealing.trail import JOURNAL
from csoai_min import Keys, Result


def trail_failures(
    paths: Iterable[str], results: list[Result], keys: Keys, allow: Callable[[Path], bool] | None = None
) -> Iterator[Failure]:
    """What an audit finds in the trails at or under these paths. `results` are those of verifying the paths."""
    if not all(results):  # The check fails anyway, and a path that was refused must not be searched now.
        return
    for folder, batches in _trails(paths, results):
        if allow and not all(map(allow, Path(folder, JOURNAL).glob("*"))):
            yield Failure("trail", f"the journal of the trail {folder} leads outside the allowed folders")
            continue
        audit = sealing.audit(folder, keys, verified=batches)
        for finding in audit.findings:
            yield Failure("trail", f"the trail {folder} is not whole: {finding.message}")
        if audit.pending:
            yield Failure("trail", f"the trail {folder} has records that are not signed yet; close its sealer first")


def _trails(paths: Iterable[str], results: list[Result]) -> Iterator[tuple[str, list[Result]]]:
    """Each folder that holds a trail's batch or journal, with its batches. No batch is read again to find them."""
    batches = {result.bundle: result for result in results if result.record}
    visited = set()
    for path in paths:
        for folder, names, _ in () if path in batches else os.walk(path, followlinks=True):
            if (real := os.path.realpath(folder)) in visited:
                names.clear()
                continue
            visited.add(real)
            inside = [batches[child] for name in names if (child := os.path.join(folder, name)) in batches]
            perhaps = JOURNAL in names or any(b'"trail"' in (batch.record or b"") for batch in inside)
            if perhaps and Path(folder) in sealing.find_trails(folder):
                yield folder, inside
            names[:] = sorted(name for name in names if os.path.join(folder, name) not in batches)
