"""The `governance check` and `governance sign` commands."""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from csoai_extras.files import write_atomically
from csoai_extras.signing.keys import load_key
from csoai_min import VALID, InputError, exit_status, load_keys, printable, write_lines

from .bundle import MAX_BUNDLE, GovernanceError, sign_governance, split_bundle, verify_governance
from .document import SKILL_FILE
from .grants import Skill
from .skill import read_grants
from .sources import read_limited
from .versions import version_key

_AMBIGUOUS = 3  # As for anything else that could not be checked.
_EXCERPT = 70


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="{check,sign}")

    summary = "show what governance grants, on which conditions, and what it passes over"
    check = commands.add_parser("check", help=summary, description=summary)
    check.add_argument("path", type=Path, metavar="PATH", help=f"a folder, its {SKILL_FILE}, or a signed bundle")
    check.add_argument("--did", action="append", metavar="FILE", help="a DID document that pins a bundle's signer")
    check.add_argument("--environment", metavar="NAME", help="refuse a bundle for any other environment")
    check.add_argument("--json", action="store_true", help="print one JSON object")
    check.set_defaults(run=_check)

    summary = "make a signed bundle with your own key"
    sign = commands.add_parser("sign", help=summary, description=summary)
    sign.add_argument("path", type=Path, metavar="PATH", help=f"a folder of .md files, or a lone {SKILL_FILE}")
    sign.add_argument("--key", required=True, metavar="FILE", help="a private key from `csoai-min keygen`")
    sign.add_argument("--environment", required=True, metavar="NAME", help="the only environment that may use it")
    sign.add_argument("--version", required=True, help="higher than any signed before for this environment")
    sign.add_argument("--commit", default="", metavar="SHA", help="the commit that the files come from")
    sign.add_argument("--out", required=True, type=Path, metavar="FILE", help="the bundle to write")
    sign.set_defaults(run=_sign)


def _check(arguments: argparse.Namespace) -> int:
    path: Path = arguments.path
    facts: dict[str, Any] = {"path": str(path), "verification": None}
    if path.is_dir() or path.suffix.lower() == ".md":
        if arguments.did or arguments.environment:
            raise InputError(f"{path} is not a signed bundle, so --did and --environment have nothing to check")
        skill = read_grants(_read_text(_skill_path(path)))
        heading = [f"Unsigned  {path}"]
    else:
        bundle = _read(path)
        if not arguments.did:
            raise InputError(f"{path} is not a folder or a .md file. To check it as a signed bundle, give --did")
        keys = load_keys(*arguments.did)
        try:
            environment = arguments.environment
            if environment is None:
                environment = str(split_bundle(bundle)[0].get("environment"))
            governance = verify_governance(bundle, keys, environment)
        except GovernanceError as error:
            facts |= {"verification": error.verification, "reason": error.reason, **_as_json(Skill())}
            lines = [f"{error.verification}  {path}", f"  {error.reason}.", "  It grants nothing."]
            write_lines([json.dumps(facts)] if arguments.json else map(printable, lines))
            return exit_status([error.verification])
        skill = read_grants(governance.files.get(SKILL_FILE, ""))
        facts["verification"] = VALID
        facts |= {name: getattr(governance, name) for name in ("environment", "version", "content_hash", "signer")}
        heading = [
            f"{VALID}  {path}",
            f"  version {governance.version} for {environment}, signed by {governance.signer}",
        ]
    write_lines(
        [json.dumps(facts | _as_json(skill))] if arguments.json else map(printable, [*heading, *_report(skill)])
    )
    return _AMBIGUOUS if skill.problem else 0


def _as_json(skill: Skill) -> dict[str, Any]:
    return {
        "problem": skill.problem,
        "grants": [
            {"capability": name, "line": line, "conditions": [condition._asdict() for condition in conditions]}
            for name, conditions, line in skill.grants
        ],
        "withheld": [{"capability": name, "line": line, "why": why} for line, name, why in skill.withheld],
        "passed_over": [note._asdict() for note in skill.passed_over],
    }


def _report(skill: Skill) -> Iterator[str]:
    if skill.problem:
        yield f"{SKILL_FILE} grants nothing: {skill.problem}."
        return
    yield "Granted" if skill.grants else f"{SKILL_FILE} grants nothing."
    for name, conditions, line in skill.grants:
        yield f"  line {line}: {name}" + (", on conditions" if conditions else "")
        yield from (f"    line {condition.line}: {condition.text}" for condition in conditions)
    for title, notes in (("Withheld", skill.withheld), ("Passed over", skill.passed_over)):
        if notes:
            yield title
        for line, text, why in notes:
            yield f"  line {line}: {text if len(text) <= _EXCERPT else text[: _EXCERPT - 3] + '...'}"
            yield f"    {why}"


def _sign(arguments: argparse.Namespace) -> int:
    path: Path = arguments.path
    files = {SKILL_FILE: _read_text(_skill_path(path))}
    if path.is_dir():  # Only Markdown, since a bundle is public and the folder may hold a key.
        others = (file for file in sorted(path.glob("[!.]*.md")) if file.name != SKILL_FILE)
        files |= {file.name: _read_text(file) for file in others}
    skill = read_grants(files[SKILL_FILE])
    if skill.problem:
        raise InputError(f"nothing was signed, since {SKILL_FILE} would grant nothing: {skill.problem}")
    if not re.search("[0-9]", arguments.version) or re.fullmatch("(?=.*[a-f])[0-9a-f]{7,}", arguments.version):
        raise InputError("--version must rise from one bundle to the next, as 1, 2, 3 do. A commit goes in --commit")

    key = load_key(arguments.key)
    bundle = sign_governance(
        files, key, environment=arguments.environment, version=arguments.version, commit_sha=arguments.commit
    )
    data = json.dumps(bundle, indent=2, ensure_ascii=False).encode() + b"\n"
    if len(data) > MAX_BUNDLE:
        raise InputError(f"the bundle would be larger than the limit of {MAX_BUNDLE:,} bytes")
    if arguments.out.exists():
        _check_replaceable(arguments.out, bundle["manifest"])
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(arguments.out, [data])

    heading = [
        f"Wrote {arguments.out}, which holds {', '.join(sorted(files))}",
        f"  version {arguments.version} for {arguments.environment}, signed by {key.key_id}",
    ]
    write_lines(map(printable, [*heading, *_report(skill)]))
    return 0


def _check_replaceable(path: Path, new: dict[str, Any]) -> None:
    """Agents may be reading this file, and would deny every call on finding a bundle that they must refuse."""
    try:
        old = split_bundle(_read(path))[0]
        old_key, new_key = version_key(str(old.get("version"))), version_key(new["version"])
    except (GovernanceError, ValueError):
        raise InputError(f"{path} exists and is not a governance bundle, so it is not overwritten") from None
    if old.get("environment") != new["environment"]:
        raise InputError(f"{path} holds the bundle of the environment {old.get('environment')!r:.100}")
    if new_key < old_key or (new_key == old_key and old.get("contentHash") != new["contentHash"]):
        raise InputError(f"{path} holds version {old.get('version')}, so --version must be higher")


def _skill_path(path: Path) -> Path:
    if not path.is_dir():
        if path.suffix.lower() != ".md":
            raise InputError(f"{path} is not a folder or a .md file")
        return path
    names = sorted(file.name for file in path.iterdir() if SKILL_FILE.lower() in file.name.lower())
    if SKILL_FILE not in names:
        raise InputError(f"{path} has no {SKILL_FILE}" + (f" ({names[0]} needs exactly that name)" if names else ""))
    return path / SKILL_FILE


def _read(path: Path) -> bytes:
    try:
        return read_limited(path)
    except GovernanceError as error:
        raise InputError(error.reason) from None


def _read_text(path: Path) -> str:
    try:
        return _read(path).decode()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8: save it again in that encoding") from None
