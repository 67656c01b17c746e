"""Run `csoai-min report`, and make the evidence and trails that it is run on."""

import csv
import io
from pathlib import Path

from csoai_extras.cli import main
from tests.support.evidence import DID_JSON, event

ENDINGS = ("html", "md", "csv", "xml", "sarif", "json")
# Each is text that some format, or some viewer of it, would otherwise act on.
HOSTILE = [
    '</script><img src=x onerror="document.title=1"><!--<script>',
    "]]></failure><x>&amp;&#0;",
    "[click](https://evil.invalid) ![i](https://evil.invalid/i.png) <https://evil.invalid> www.evil.invalid",
    "@octocat fixes #1 a@evil.invalid :tada: `code` ``two`` \\` **bold** $x$ | cell |\n# heading\n\n<b>x</b>",
    "=cmd|' /C calc'!A0",
    ' +1+1;=2+2;"@SUM(1)',
    "\t-2+3",
    "＝1+1",
    "\x1b[2J\x00\x08\x7f\x85\r\n\u202egnp.exe\u2066\u2028\ufffe\U000e0041",
    "{0} {{1}} [link](1) \\[a\\\\](2) {{ 7 * 7 }} {% raw %}",
    "[[ATTACHMENT|/etc/hostname]]",
]


def run(*words, out, did=DID_JSON):
    return main(["report", *map(str, words), "--did", str(did), "--out", str(out)])


def text_of(*words, ending, status=0, **options):
    assert run(*words, out=f"report.{ending}", **options) == status
    return Path(f"report.{ending}").read_bytes().decode()


def rows_of(*words, **options):
    return list(csv.DictReader(io.StringIO(text_of(*words, ending="csv", **options).removeprefix("\ufeff"))))


def about(name, state="CONSISTENT", when="2027-01-01T00:00:00Z", corrects=None, **changes):
    """An event about the subject `name`."""
    members = {
        "subject": {"kind": "model_run", "locator": name},
        "claim": {"text": f"{name} lists 3 tools.", "read_at": when},
        "observed": {"tools": 5 if state == "DIVERGENT" else 3},
        "supersedes": corrects and {"event_id": corrects["event_id"], "sha256": corrects["event_id"][7:]},
    }
    return event(state=state, **members | changes)


def hostile_event(text, state="DIVERGENT"):
    """An event with this text wherever an event can hold text."""
    return event(
        subject={"kind": text, "locator": text},
        claim={"text": text, "read_at": text, "source_url": text},
        method={"id": text, "version": text, "holder": text},
        declared={text: text},
        observed={text: [text]},
        negative_control={"id": text, "expected": text, "got": text},
        limits=[text],
        supersedes={"event_id": text},
        state=state,
    )
