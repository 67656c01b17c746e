"""What a journal holds that no batch may hold yet. Nothing here is signed, and nothing here writes to the journal."""

from pathlib import Path
from typing import NamedTuple


class Waiting(NamedTuple):
    segment: str
    records: int
    in_time: bool = False  # A running sealer has it, and it is not yet due to be signed.
    lost: int = 0


def read_tail(journal: Path) -> list[Waiting]:
    from .gaps import marked_gaps
    from .segments import header_of

    logs = [Waiting(header_of(p).id, p.read_bytes().count(b"\n") - 1) for p in journal.glob("*.log")]
    return logs + [Waiting(gap.id, 0, lost=gap.lost) for _, gap in (marked_gaps(journal) if journal.is_dir() else [])]
