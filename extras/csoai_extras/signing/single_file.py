"""Sign any one file, such as a PDF: the Python API and the `sign-file` command."""

import argparse
import os
from datetime import date, datetime, timezone
from hashlib import sha256
from pathlib import Path

from csoai_extras.files import write_atomically
from csoai_extras.signing.batches import sign_artifact
from csoai_extras.signing.dates import utc_text
from csoai_extras.signing.keys import SigningKey, load_key
from csoai_min import BATCH_FILES, MAX_STREAMED, MIB, InputError, StrPath, printable, write_lines


def sign_file(
    path: StrPath, key: SigningKey | StrPath, *, as_of: str | date | None = None, replace: bool = False
) -> Path:
    """Write a file's signature beside it, and return the signature's path. The file is not changed."""
    key = key if isinstance(key, SigningKey) else load_key(key)
    file = Path(path)
    if file.is_dir():
        raise InputError(f"{file} is a folder; sign each file in it, or an archive of it")
    signature = file.with_name(file.name.removesuffix(".json") + ".signed.json")
    if file.name in BATCH_FILES or signature.name in BATCH_FILES:
        raise InputError(f"{file} would be taken for part of a batch; rename it, or make a batch with `sign`")
    if file.name.endswith(".signed.json"):
        raise InputError(f"{file} is named like a signature; sign the file that it belongs to")
    if printable(file.name) != file.name:
        raise InputError(f"the name of {file} has a character that cannot be shown; rename it")
    if os.path.lexists(signature) and not replace:
        raise InputError(f"{signature} exists; to replace that signature, pass --replace")
    artifact = {"path": file.name, "as_of": utc_text(as_of or datetime.now(timezone.utc), "as_of")}
    write_atomically(signature, [sign_artifact({**artifact, "sha256": _digest(file)}, key)])
    return signature


def _digest(file: Path) -> str:
    if file.stat().st_size > MAX_STREAMED:
        raise InputError(f"{file} is larger than the limit of {MAX_STREAMED // MIB} MiB")
    if not file.is_file():
        raise InputError(f"{file} is not a regular file")
    digest = sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(MIB):
            digest.update(chunk)
    return digest.hexdigest()


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="any file; its signature is written beside it")
    parser.add_argument("--key", required=True, metavar="FILE", help="a private key from `keygen`")
    parser.add_argument("--as-of", metavar="DATE", help="the date to sign with it (default: now)")
    parser.add_argument("--replace", action="store_true", help="replace the file's earlier signature")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    key = load_key(arguments.key)
    as_of = None if arguments.as_of is None else utc_text(arguments.as_of, "--as-of")
    signature = sign_file(arguments.file, key, as_of=as_of, replace=arguments.replace)
    write_lines(map(printable, [f"Signed {arguments.file} with {key.key_id}", f"Keep {signature} beside it."]))
    return 0
