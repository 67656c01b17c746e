"""`governance sign`: make a signed governance bundle, unless agents would be the worse for it."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from csoai_extras.files import write_atomically
from csoai_extras.signing.keys import load_key
from csoai_min import InputError, printable, write_lines

from ..authoring.describe import describe, grants_anything, prose_lines
from ..authoring.draft import MARK
from ..bundle import MAX_BUNDLE, GovernanceError, sign_governance, split_bundle
from ..document import POLICY_FILE, SKILL_FILE
from ..policy import Policy, compile_policy
from ..versions import version_key
from .inputs import marked_lines, read_bytes, read_policy, read_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help=f"a folder, or a lone {POLICY_FILE} or {SKILL_FILE}")
    parser.add_argument("--key", required=True, metavar="FILE", help="a private key from `csoai-min keygen`")
    parser.add_argument("--environment", required=True, metavar="NAME", help="the only environment that may use it")
    parser.add_argument("--version", required=True, help="higher than any signed before for this environment")
    parser.add_argument("--commit", default="", metavar="SHA", help="the commit that the files come from")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="the bundle to write")
    parser.add_argument("--accept-prose", action="store_true", help="sign a SKILL.md whose prose nothing enforces")
    parser.add_argument("--allow-empty", action="store_true", help="replace a bundle with one that grants nothing")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    path: Path = arguments.path
    files = read_policy(path)
    if path.is_dir():  # Only Markdown joins the policy, since a bundle is public and the folder may hold a key.
        files |= {file.name: read_text(file) for file in sorted(path.glob("[!.]*.md")) if file.name not in files}
    policy = compile_policy(files, arguments.accept_prose)
    _check_ready(policy, files)
    if not re.search("[0-9]", arguments.version) or re.fullmatch("(?=.*[a-f])[0-9a-f]{7,}", arguments.version):
        raise InputError("--version must rise from one bundle to the next, as 1, 2, 3 do. A commit goes in --commit")

    key = load_key(arguments.key)
    bundle = sign_governance(
        files,
        key,
        environment=arguments.environment,
        version=arguments.version,
        commit_sha=arguments.commit,
        accept_prose=bool(policy.document.prose),
    )
    data = json.dumps(bundle, indent=2, ensure_ascii=False).encode() + b"\n"
    if len(data) > MAX_BUNDLE:
        raise InputError(f"the bundle would be larger than the limit of {MAX_BUNDLE:,} bytes")
    if arguments.out.exists():
        _check_replaceable(arguments.out, bundle["manifest"], arguments.allow_empty or grants_anything(policy))
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(arguments.out, [data])

    heading = [
        f"Wrote {arguments.out}, which holds {', '.join(sorted(bundle['files']))}",
        f"  version {arguments.version} for {arguments.environment}, signed by {key.key_id}",
    ]
    write_lines(map(printable, [*heading, *describe(policy)]))
    return 0


def _check_ready(policy: Policy, files: dict[str, str]) -> None:
    document = policy.document
    if document.problem:
        raise InputError(f"nothing was signed, since {document.file} would grant nothing: {document.problem}")
    if policy.problem:
        write_lines(map(printable, prose_lines(document)))
        raise InputError(
            f"nothing was signed, since {SKILL_FILE} has prose, from line {document.prose[0].number} on. "
            "Read the lines listed. If none is a restriction, add --accept-prose. "
            f"Otherwise `csoai-min governance draft` starts a {POLICY_FILE} that can enforce it"
        )
    if marks := marked_lines(files):
        write_lines(printable(f"  line {number}: {text}") for number, text in marks)
        raise InputError(
            f"nothing was signed, since this is a draft, with marks from line {marks[0].number} on. "
            f"Settle each `{MARK}` comment, and delete it"
        )
    if policy.expired():
        raise InputError(f"nothing was signed, since {POLICY_FILE} has already expired: change `expires`")


def _check_replaceable(path: Path, new: dict[str, Any], may_replace_grants: bool) -> None:
    """Agents may be reading this file, and would deny every call on finding a bundle that they must refuse."""
    try:
        old, old_files, _ = split_bundle(read_bytes(path))
        old_key, new_key = version_key(str(old.get("version"))), version_key(new["version"])
    except (GovernanceError, ValueError):
        raise InputError(f"{path} exists and is not a governance bundle, so it is not overwritten") from None
    if old.get("environment") != new["environment"]:
        raise InputError(f"{path} holds the bundle of the environment {old.get('environment')!r:.100}")
    if new_key < old_key or (new_key == old_key and old.get("contentHash") != new["contentHash"]):
        raise InputError(f"{path} holds version {old.get('version')}, so --version must be higher")
    if not may_replace_grants and grants_anything(compile_policy(old_files, accept_prose=True)):
        raise InputError(
            f"nothing was signed, since the new policy grants nothing and {path} holds one that works. "
            "To take every tool away, add --allow-empty"
        )
