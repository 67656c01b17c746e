"""A benchmark's expectations, and the result's word on whether they hold."""

import json
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.llamastack.support import refusal, scores
from tests.sealing.support import batches, make_trail
from tests.support.evidence import DID_JSON, bundle_of, event, forge_files

CALENDAR = "https://calendar.example.org/mcp"


def registered(server, **metadata):
    server.register(name := uuid.uuid4().hex, {"bundles": ["batches/1-valid"]} | metadata).raise_for_status()
    return name


def reported(response):
    return scores(response)["aggregated_results"].get("expectations")


@pytest.mark.parametrize(
    ("metadata", "hold"),
    [
        ({"fail_on": ["DIVERGENT"]}, False),
        ({"fail_on": "PARTIAL"}, True),
        ({"require": CALENDAR}, False),  # DIVERGENT fails by default.
        ({"subject": "https://calendar.*"}, True),
        ({"subject": "https://calendar.*", "bundles": ["batches"]}, False),
        ({"subject": "https://calendar.*", "require": ["absent"]}, False),
        ({"subject": CALENDAR, "max_age": "1s"}, False),
        ({"subject": CALENDAR, "signer": "did:web:fixtures.invalid"}, True),
        ({"subject": CALENDAR, "signer": ["did:web:other.invalid"]}, False),
    ],
)
def test_the_result_says_what_the_check_command_says(server, home, metadata, hold):
    found = reported(server.result(server.job(registered(server, **metadata))))
    command = [Path(sys.executable).with_name("csoai-min"), "check", "--did", DID_JSON]
    for name, value in ({"bundles": ["batches/1-valid"]} | metadata).items():
        for each in value if isinstance(value, list) else [value]:
            command += [each] if name == "bundles" else [f"--{name.replace('_', '-')}={each}"]
    done = subprocess.run(command, cwd=home, capture_output=True, text=True)
    assert (found["hold"], done.returncode) == (hold, 0 if hold else 1)
    assert found["failures"] == [line.strip() for line in done.stdout.splitlines() if line.startswith("  ")]
    assert found["failure_count"] == len(found["failures"])


def test_it_shows_what_diverged_and_what_was_expected(server):
    found = reported(server.result(server.job(registered(server, fail_on="DIVERGENT"))))
    assert found["failures"][0].endswith("is DIVERGENT: tools declared 4, observed 6")
    assert found["expected"] == {"fail_on": ["DIVERGENT"], "subject": [], "require": [], "max_age": None, "signer": []}


def test_metadata_of_the_users_own_is_kept_and_expects_nothing(server):
    own = dict.fromkeys(
        ["description", "owner", "project", "tags", "version", "team", "source", "stage", "region"], "x"
    )
    assert reported(server.result(server.job(registered(server, **own)))) is None


MISSPELT = ["failon", "fail-on", "failOn", "FAIL_ON", "fails_on", "fial_on", "fail_if", "maxAge", "max-age", "max_ag"]
MISSPELT += ["max_age_days", "requires", "required", "requier", "required_subjects", "subjects", "subjet", "signers"]
MISSPELT += ["singer", "signed_by", "expectations", "expect"]


@pytest.mark.parametrize("name", MISSPELT)
def test_a_misspelt_expectation_is_refused(server, name):
    message = refusal(server.register("misspelt", {"bundles": ["batches"], name: "DIVERGENT"}), 400)
    assert f"{name!r}, which looks like a misspelt expectation" in message


@pytest.mark.parametrize(
    "given",
    [
        {"fail_on": ["DIVERGNT"]},
        {"max_age": 30},
        {"signer": "us"},
        {"require": [""]},
        {"subject": {"a": 1}},
        {"signer": None},
    ],
)
def test_an_unusable_expectation_is_named(server, given):
    assert f"metadata.{next(iter(given))}:" in refusal(server.register("bad", {"bundles": ["batches"]} | given), 400)


@pytest.mark.parametrize(
    ("first", "then", "hold"), [("CONSISTENT", "DIVERGENT", False), ("DIVERGENT", "PARTIAL", True)]
)
def test_rows_are_judged_too_and_a_cited_event_by_its_correction(server, first, then, hold):
    old = event(state=first)
    bundle = bundle_of(forge_files([old, event(state=then, supersedes={"event_id": old["event_id"]})]), old["event_id"])
    response = server.evaluate(registered(server, fail_on="DIVERGENT"), [{"bundle": json.dumps(bundle)}])
    assert len(scores(response)["score_rows"]) == 1
    assert reported(response)["hold"] is hold
    assert all("is DIVERGENT" in failure for failure in reported(response)["failures"])


def test_a_trail_must_be_whole_and_inside_the_roots(server, scratch, tmp_path):
    name = registered(server, bundles=[str(make_trail(scratch / "trail"))], fail_on="DIVERGENT")
    assert reported(server.result(server.job(name)))["hold"] is True
    shutil.rmtree(batches(scratch / "trail")[1])
    assert "is not whole" in reported(server.result(server.job(name)))["failures"][0]
    (tmp_path / "outside").touch()
    (scratch / "trail/journal/link").symlink_to(tmp_path / "outside")
    found = reported(server.result(server.job(name)))
    assert not found["hold"] and "outside the allowed folders" in found["failures"][0]
