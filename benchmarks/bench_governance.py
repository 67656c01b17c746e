"""Decisions beside getvda-evaluator's, the one-off reading of a SKILL.md, and the `governance` commands."""

import importlib
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Figure, command, peer_path, script, side_by_side
from csoai_extras import governance
from tests.governance.support import DID_JSON, KEY_FILE

PEER = "getvda-evaluator"
SIZES = (5, 50, 500, 5000)


def skill(size, form):
    """Every other capability has a condition."""
    if form == "body":
        return "".join(f"- tool_{n}\n" + f"  - under {n} EUR\n" * (n % 2) for n in range(size))
    entries = (
        f"  - capability: tool_{n}\n" + f"    conditions:\n      - under {n} EUR\n" * (n % 2) for n in range(size)
    )
    return f"---\ncapabilities:\n{''.join(entries)}---\n"


def _decide_all(module, files, actions):
    evaluate = module.evaluate_action
    for action in actions:
        evaluate(files, action)


def _decide_with(policy, actions):
    for action in actions:
        policy.decide(action)


def _decisions(peer, size, form):
    files, label = {"SKILL.md": skill(size, form)}, f"{size:,} capabilities, {form}"
    names = ("tool_0", f"tool_{size // 2}", f"tool_{size - 1}", "not_granted")
    ours, theirs = ([m.ProposedAction(name, met) for name in names for met in (None, True)] for m in (governance, peer))
    assert [governance.evaluate_action(files, action).allowed for action in ours] == [
        peer.evaluate_action(files, action).allowed for action in theirs
    ]
    ours, theirs = ours * 2000, theirs * max(1, 1000 // size)
    by_files, by_policy, by_peer, reading = side_by_side(
        partial(_decide_all, governance, files, ours),
        partial(_decide_with, governance.Policy(files["SKILL.md"]), ours),
        partial(_decide_all, peer, files, theirs),
        partial(governance.Policy, files["SKILL.md"]),
    )
    each = by_peer / len(theirs)
    goal = {50: "goal: 50x", 5000: "goal: no slower than with 50"}.get(size, "")
    yield Figure("`evaluate_action`", label, by_files / len(ours), PEER, each, note=goal)
    if form == "body":
        yield Figure("`Policy.decide`", label, by_policy / len(ours), PEER, each)
    note = f"once a file, where the peer reads at every decision; repaid after {reading / each:.0f} decisions"
    yield Figure("Reading SKILL.md", label, reading, PEER, each, note=note)


def _commands(work, size):
    folder, bundle, label = work / f"rules-{size}", work / f"bundle-{size}.json", f"{size:,} capabilities"
    folder.mkdir()
    (folder / "SKILL.md").write_text(skill(size, "body"), encoding="utf-8")
    ours = partial(command, script("csoai-min"), "governance")
    signing, checking, verifying = side_by_side(
        ours("sign", folder, "--key", KEY_FILE, "--environment", "bench", "--version", 1, "--out", bundle),
        ours("check", folder),
        ours("check", bundle, "--did", DID_JSON),
        repeat=3,
    )
    yield Figure("`csoai-min governance sign`", label, signing)
    yield Figure("`csoai-min governance check`", f"{label}, folder", checking)
    yield Figure("`csoai-min governance check`", f"{label}, bundle", verifying)


def run(work: Path) -> Iterator[Figure]:
    sys.path.append(os.fspath(peer_path(PEER)))
    peer = importlib.import_module("getvda_evaluator")
    for form in ("body", "frontmatter"):
        for size in SIZES:
            yield from _decisions(peer, size, form)
    for size in SIZES:
        yield from _commands(work, size)
