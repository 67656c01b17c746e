"""What the commands that read evidence share: their arguments, and verifying what those name."""

import argparse
import gc
from typing import Any

from csoai_extras.fast import verify_each
from csoai_extras.progress import terminal_progress
from csoai_min import Keys, Result, link_corrections, load_keys, usable_cores


def add_evidence_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a batch, a tree of them, a signed file or a bundle")
    parser.add_argument("--did", required=True, action="append", metavar="FILE", help="a DID document that you trust")
    parser.add_argument("--workers", type=int, default=usable_cores(), metavar="N", help="processes for large inputs")


def verify_with_progress(paths: list[str], keys: Keys, **options: Any) -> list[Result]:
    gc.disable()  # Results hold no cycles, and to look for them would take a tenth of the time.
    try:
        with terminal_progress() as progress:
            return list(verify_each(paths, keys, progress=progress, **options))
    finally:
        gc.freeze()  # Or the next collection would look at each of them.
        gc.enable()


def verify_arguments(
    arguments: argparse.Namespace, keep_events: bool = False, keys: Keys | None = None
) -> tuple[list[Result], str]:
    """The results, with corrections marked, and a sentence about the files that nothing signs, if there are any."""
    unsigned: set[str] = set()
    options = {"workers": arguments.workers, "keep_events": keep_events, "unsigned": unsigned}
    results = link_corrections(verify_with_progress(arguments.paths, keys or load_keys(arguments.did), **options))
    note = f"Files that nothing signs ({len(unsigned):,}): {', '.join(sorted(unsigned)[:5])}"
    return results, note if unsigned else ""
