"""The `report` command."""

import argparse
import gc
import os
import sys
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path

from csoai_extras.commands import add_evidence_arguments
from csoai_extras.files import write_atomically
from csoai_extras.report.changes import mark_changes
from csoai_extras.report.model import Report
from csoai_extras.report.reading import read_report
from csoai_extras.report.text import count
from csoai_min import BATCH_FILES, InputError, printable, write_lines

# Each format's module, and the endings that choose it. The first ending that fits decides.
_FORMATS = {
    "html": ("page", ".html", ".htm"),
    "markdown": ("markdown", ".md", ".markdown"),
    "csv": ("spreadsheet", ".csv"),
    "junit": ("junit", ".xml", ".junit"),
    "sarif": ("sarif", ".sarif", ".sarif.json"),
    "otlp": ("otlp", ".otlp", ".json", ".jsonl"),
}
_STANDARD_OUTPUT = ("-", "/dev/stdout")
_SHOWN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exit status, as for verify and audit: 0 all verified; 1 something is INVALID; 3 something else did not verify."
        " The report is written in each case. 2 means wrong usage, and no report. State words never change the status."
    )
    add_evidence_arguments(parser)
    add = parser.add_argument
    add("--out", required=True, metavar="FILE", help="the report to write, or - for standard output")
    add("--format", choices=_FORMATS, help="by default, the one that the file's ending names")
    add("--since", action="append", metavar="PATH", help="earlier evidence, to show what is new, changed or gone")
    add("--head", metavar="DIGEST", help="for a trail: an earlier head, which it must still hold")
    add("--policy-did", action="append", metavar="FILE", help="for a trail: verify its policy and decide again")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    form = arguments.format or _format_of(arguments.out)
    report = read_report(arguments.paths, arguments.did, arguments.workers, arguments.head, arguments.policy_did)
    inputs = [*arguments.did, *(arguments.policy_did or ()), *(source.file for source in report.sources)]
    if arguments.since:
        earlier = read_report(arguments.since, arguments.did, arguments.workers)
        inputs += [source.file for source in earlier.sources]
        mark_changes(report, earlier)
    gc.disable()  # Rendering makes many small objects and no cycles, so collecting would only cost time.
    try:
        _write(arguments.out, import_module(f"csoai_extras.report.{_FORMATS[form][0]}").render(report), inputs)
    finally:
        gc.enable()
    summary = map(printable, _summary(report, arguments.out, form))
    if arguments.out in _STANDARD_OUTPUT:
        print(*summary, sep="\n", file=sys.stderr)
    else:
        write_lines(summary)
    return report.exit_status


def _format_of(out: str) -> str:
    for form, (_, *endings) in _FORMATS.items():
        if out.lower().endswith(tuple(endings)):
            return form
    raise InputError(f"the name {out} does not tell the format; give --format, as one of {', '.join(_FORMATS)}")


def _write(out: str, chunks: Iterable[bytes], inputs: list[str]) -> None:
    path = Path(os.path.realpath(out))
    if out in _STANDARD_OUTPUT:
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
    elif path.name in BATCH_FILES or path.name.endswith(".signed.json") or _is_among(path, inputs):
        raise InputError(f"--out {out} would replace evidence or a DID document; choose another name")
    elif os.path.exists(out) and not path.is_file():  # A pipe or a device, which must not be replaced by a file.
        with open(out, "wb") as stream:
            stream.writelines(chunks)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, chunks)


def _is_among(path: Path, inputs: list[str]) -> bool:
    return path.exists() and any(os.path.exists(other) and path.samefile(other) for other in inputs)


def _summary(report: Report, out: str, form: str) -> Iterator[str]:
    parts = {"event": report.events, "call": report.calls, "finding": report.findings}
    shown = ", ".join(count(len(entries), noun) for noun, entries in parts.items() if entries)
    yield f"Wrote {out} ({form}): {shown or 'no events'}"
    for finding in report.findings_worst_first()[:_SHOWN]:
        yield f"{finding.fault}  {finding.source.path}: {finding.reason}"
    if len(report.findings) > _SHOWN:
        yield f"and {len(report.findings) - _SHOWN:,} more, which the report lists"
    yield from report.remarks()[:_SHOWN]
