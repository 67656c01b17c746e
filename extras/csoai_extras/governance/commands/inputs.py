"""Read the policy that a command is given: a folder, a policy.yaml, a SKILL.md, or a signed governance bundle."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from csoai_min import InputError, load_keys

from ..authoring.draft import MARK
from ..bundle import Governance, GovernanceError, split_bundle, verify_governance
from ..document import POLICY_FILE, SKILL_FILE, Line
from ..sources import read_limited

POLICY_HELP = f"a folder, its {POLICY_FILE} or {SKILL_FILE}, or a signed bundle"
UNUSABLE = 3  # The exit status, as for anything else that could not be checked.

_BY_ENDING = {".yaml": POLICY_FILE, ".yml": POLICY_FILE, ".md": SKILL_FILE}


class Source(NamedTuple):
    files: Mapping[str, str]
    governance: Governance | None = None
    """None for files that are not signed."""


def add_did(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--did", action="append", metavar="FILE", help="a DID document that pins the signer")


def is_unsigned(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in _BY_ENDING


def open_source(path: Path, dids: list[str] | None, environment: str | None = None) -> Source:
    """Raises GovernanceError for a bundle that does not verify. Without an environment, the bundle's own will do."""
    if is_unsigned(path):
        return Source(read_policy(path))
    bundle = read_bytes(path)
    if not dids:
        raise InputError(f"{path} is not a folder, a .yaml or a .md file. To read it as a signed bundle, give --did")
    keys = load_keys(*dids)
    if environment is None:
        environment = str(split_bundle(bundle)[0].get("environment"))
    governance = verify_governance(bundle, keys, environment)
    return Source(governance.files, governance)


def read_files(path: Path, dids: list[str] | None) -> Mapping[str, str]:
    """The files of a source, for a command that can do nothing with a bundle that does not verify."""
    try:
        return open_source(path, dids).files
    except GovernanceError as error:
        raise InputError(f"{path} is {error.verification}: {error.reason}") from None


def read_policy(path: Path) -> dict[str, str]:
    """The one policy file at an unsigned path, under the name that it has in a bundle."""
    if not path.is_dir():
        if path.exists() and path.suffix.lower() not in _BY_ENDING:
            raise InputError(f"{path} is not a folder, a .yaml or a .md file")
        text = read_text(path)
        return {_BY_ENDING[path.suffix.lower()]: text}
    names = sorted(file.name for file in path.iterdir())
    found = [name for name in names if name in (POLICY_FILE, SKILL_FILE)]
    if len(found) == 2:
        raise InputError(f"{path} has both {POLICY_FILE} and {SKILL_FILE}. Remove one, or give the path of the other")
    if not found:
        near = [name for name in names if any(part in name.lower() for part in ("skill.md", "policy.y"))]
        hint = f" ({near[0]} needs exactly that name)" if near else ""
        raise InputError(f"{path} has no {POLICY_FILE} or {SKILL_FILE}{hint}")
    return {found[0]: read_text(path / found[0])}


def marked_lines(files: Mapping[str, str]) -> list[Line]:
    """The lines of a draft that nobody has reviewed yet."""
    lines = enumerate(files.get(POLICY_FILE, "").splitlines(), 1)
    return [Line(number, text.strip()) for number, text in lines if MARK in text]


def read_bytes(path: Path) -> bytes:
    try:
        return read_limited(path)
    except GovernanceError as error:
        raise InputError(error.reason) from None


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8: save it again in that encoding") from None
