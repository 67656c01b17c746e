"""`governance draft`: write a policy.yaml for a person to review."""

import argparse
from pathlib import Path

from csoai_extras.files import write_new
from csoai_min import InputError, load_keys, printable, write_lines

from ..authoring.draft import MARK, Draft, mark
from ..authoring.from_calls import Seen, draft_from_calls
from ..authoring.from_tools import draft_from_offer
from ..document import POLICY_FILE, SKILL_FILE, Unusable
from .inputs import add_did, read_files
from .servers import add_tools, given_offer


def configure(parser: argparse.ArgumentParser) -> None:
    source = f"a {SKILL_FILE}, its folder, a signed bundle that holds one, or a trail or a folder of trails"
    parser.add_argument("path", nargs="?", type=Path, metavar="PATH", help=source)
    add_did(parser)
    add_tools(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="a new file to write, instead of printing the draft")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    out: Path | None = arguments.out
    if (arguments.path is None) != bool(arguments.tools or arguments.server):
        raise InputError("give either a PATH, or the tools with --tools or --server")
    if out is not None and out.exists():
        raise InputError(f"{out} exists, and a draft never replaces a file")
    offer = given_offer(arguments)
    text = (_from_path(arguments.path, arguments.did) if offer is None else draft_from_offer(offer)).text()
    if out is None:
        write_lines(text.splitlines())
        return 0
    out.parent.mkdir(parents=True, exist_ok=True)
    write_new(out, [text.encode()])
    marks = sum(MARK in line for line in text.splitlines())
    advice = f"Settle and delete each `{MARK}` comment ({marks:,} in all), since `sign` refuses a file that has any."
    write_lines([printable(f"Wrote {out}"), *([f"  {advice}"] if marks else [])])
    return 0


def _from_path(path: Path, dids: list[str] | None) -> Draft:
    from csoai_extras.sealing import find_trails

    from ..authoring.from_skill import draft_from_skill  # It needs the extra, which --help must not.

    if path.is_dir() and not (path / SKILL_FILE).exists() and (trails := find_trails(path)):
        return _from_trails(trails, dids)
    files = read_files(path, dids)
    if SKILL_FILE not in files:
        raise InputError(f"{path} has no {SKILL_FILE} and no trail, so there is nothing to turn into a {POLICY_FILE}")
    try:
        return draft_from_skill(files[SKILL_FILE])
    except Unusable as error:
        raise InputError(f"cannot read the {SKILL_FILE} of {path}: {error}") from None


def _from_trails(trails: list[Path], dids: list[str] | None) -> Draft:
    from csoai_extras.sealing import audit

    if not dids:
        raise InputError(f"{trails[0]} is a trail, so give --did with the DID document of the agent that signed it")
    keys = load_keys(*dids)
    audits = [audit(trail, keys) for trail in trails]
    for trail, found in zip(trails, audits, strict=True):
        if found.exit_status == 1 or (not found and next(iter(found.calls()), None) is None):
            raise InputError(f"nothing was drafted, since {trail} fails its audit. {found.verdict}")
    seen = (
        Seen(call.kind or "tool", call.capability or call.tool, call.outcome, call.run_id, call.arguments)
        for found in audits
        for call in found.calls()
    )
    draft = draft_from_calls(seen)
    for trail, found in zip(trails, audits, strict=True):
        if not found or found.pending:
            draft.note(mark(f"Some calls in {trail} are not verified, so they are left out. See `csoai-min audit`."))
    return draft
