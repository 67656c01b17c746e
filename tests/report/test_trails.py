import json
import shutil
from pathlib import Path

import junitparser
import pytest

from tests.report.example import POLICY, Agent, Person
from tests.report.readers import junit_cases, otlp_records, sarif_results
from tests.report.support import ENDINGS, about, rows_of, run, text_of
from tests.support.evidence import DID_JSON, KEY, ROOT, forge_batch


def test_each_refund_has_its_policy_approver_and_result(example):
    names = ("decision", "approver", "result", "error", "policy_version")
    refunds = [row for row in rows_of(example / "trail") if row["tool"] == "refund"]
    assert [tuple(row[name] for name in names) for row in refunds] == [
        ("Approved", "finance-lead", "Succeeded", "", "1"),
        ("Allowed", "", "Succeeded", "", "1"),
        ("Approved", "shift-manager", "Succeeded", "", "2"),
        ("Blocked", "", "Did not run", "", "2"),
        ("Approved", "finance-lead", "Failed", "ConnectionError", "2"),
        ("Rejected", "shift-manager", "Did not run", "", "2"),
        ("Allowed", "", "Succeeded", "", "2"),
    ]
    assert json.loads(refunds[0]["arguments"]) == {"amount": 900, "order": "A-101"}


def test_otlp_has_the_tool_outcome_approver_and_policy_version(example):
    [failed] = [found for _, found in otlp_records(example / "trail") if "error.type" in found]
    expected = {
        "gen_ai.tool.name": "refund",
        "gen_ai.agent.name": "support",
        "gen_ai.evaluation.name": "csoai-min.gate",
        "csoai.signer": KEY.key_id,
        "csoai.outcome": "approved",
        "csoai.approver": "finance-lead",
        "csoai.policy_version": "2",
        "csoai.status": "raised",
        "error.type": "ConnectionError",
    }
    assert expected.items() <= failed.items()


def test_calls_that_did_not_end_well_are_not_shown_as_fine():
    agent = Agent("trail")
    with pytest.raises(InterruptedError):
        agent.call("refund", {"order": "1", "amount": 200}, person=Person("nobody", approves=None))
    agent.call("send_email", {}, ends=False)
    agent.call("send_email", {}, error=ConnectionError())
    agent.publish("mode: observe\n" + POLICY.format(most=1))
    agent.call("delete_customer", {})
    agent.sealer.close()
    found = [(row["decision"], row["result"]) for row in rows_of("trail")]
    assert found[-3:] == [("Allowed", "No result"), ("Allowed", "Failed"), ("Not enforced", "Succeeded")]
    assert found[0] == ("Unanswered", "Did not run")
    assert not any(case.is_passed for case in junit_cases("trail"))


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_removed_batch_is_a_finding_in_every_format(ending, example):
    shutil.copytree(example / "trail", "trail")
    shutil.rmtree("trail/00000001")
    text = text_of("trail", ending=ending, status=1)
    assert "MISSING" in text and "batch 1 is not here" in text


def test_the_calls_of_an_edited_batch_are_not_shown(example):
    shutil.copytree(example / "trail", "trail")
    for events in Path("trail").glob("*/events.jsonl"):
        events.write_bytes(events.read_bytes().replace(b"A-101", b"A-666"))
    assert not any("A-666" in text_of("trail", ending=ending, status=1) for ending in ENDINGS)
    assert isinstance(junit_cases("trail", status=1)[0].result[0], junitparser.Error)
    assert sarif_results("trail", status=1)[0]["ruleId"] == "verification/INVALID"


def test_evidence_and_trails_share_a_report_and_nothing_is_shown_twice(example):
    shutil.copytree(example / "trail", "all/agents/trail")
    forge_batch("all/00000001", [about("model")])
    rows = rows_of("all", "all/agents/trail")
    assert [row["subject"] for row in rows if row["kind"] != "call"] == ["model"]
    assert len(rows) == len(rows_of(example / "trail")) + 1


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_trail_can_be_the_earlier_evidence(ending, example):
    assert "tool:refund" in text_of(example / "november", "--since", example / "trail", ending=ending)


def test_one_batch_of_a_trail_is_not_passed_off_as_audited(example):
    assert "To audit the trail" in text_of(example / "trail/00000001", ending="html")


def test_head_and_policy_did_are_passed_to_the_audit(example):
    assert "--policy-did" in text_of(example / "trail", ending="html")
    assert "decided again" in text_of(example / "trail", "--policy-did", DID_JSON, ending="html")
    assert rows_of(example / "trail", "--head", "0" * 64, status=1)[0]["finding"] == "MISSING"
    for option in (["--head", "0" * 64], ["--policy-did", DID_JSON]):
        assert run(example / "november", *option, out="report.html") == 2


def test_a_trail_of_the_first_release_claims_no_result():
    shutil.copytree(ROOT / "tests/sealing/stored/1/trail", "trail", ignore=shutil.ignore_patterns("journal"))
    assert {row["result"] for row in rows_of("trail")} <= {"Not recorded", "Did not run"}
    assert "Not recorded" in text_of("trail", ending="html")
