"""`ask_if` reaches the client's user, and one approval starts one call."""

import json

import pytest

from csoai_extras.gate import Question
from csoai_extras.mcp.approval import FORM_KEY, can_ask, form_for

from .client import APPROVE, DECLINE, HANDSHAKE, STATELESS, text_of
from .support import eventually

POLICY = """\
schema: csoai-min.policy/1
tools:
  echo: allow
  forge: allow
  confirm: ask
  refund:
    require: args.amount <= 5000
    ask_if: args.amount >= 100
"""
LARGE = {"amount": 900}


def test_only_a_ticked_box_starts_the_call(start, transport, era):
    proxy = start(POLICY, transport)
    client = proxy.connect(era)
    unticked = [{"action": "accept", "content": content} for content in ({}, {"approve": False}, {"approve": "true"})]
    for answer in (DECLINE, {**APPROVE, **DECLINE}, *unticked, {"action": "cancel"}):
        assert client.call("refund", LARGE, answer)["isError"]
    assert client.call("refund", {"amount": 9000}, APPROVE)["isError"]  # No human can override `require`.
    assert proxy.ran() == []
    assert text_of(client.call("refund", LARGE, APPROVE)) == json.dumps(LARGE)

    assert len(client.questions) == 7
    assert all(part in client.questions[0]["message"] for part in ('"refund"', "args.amount >= 100", '"amount": 900'))
    assert proxy.ran() == [("refund", LARGE)] and "csoai-min" not in json.dumps(proxy.received("tools/call"))
    records = proxy.records()
    assert [record.outcome for record in records] == [
        *["asked", "rejected"] * 5,
        *("asked", "denied", "denied", "asked", "approved"),
    ]
    asked, approved = records[-2:]
    assert (approved.approver, approved.ending.status) == ("the manager", "returned")
    assert (asked.question_id, asked.call_id) == (approved.question_id, approved.call_id)


def test_a_client_that_cannot_ask_is_refused(start, transport, era):
    proxy = start(POLICY, transport)
    assert "no human can be asked" in text_of(proxy.connect(era, can_ask=False).call("refund", LARGE))
    assert proxy.ran() == [] and proxy.story() == [("refund", "denied", None)]


@pytest.mark.parametrize(
    ("modes", "expected"), [({}, True), ({"form": {}, "url": {}}, True), ({"url": {}}, False), (None, False)]
)
def test_a_client_must_be_able_to_show_a_form(modes, expected):
    assert can_ask({"elicitation": modes}) is expected


def test_the_question_shows_the_whole_call_as_text():
    args = {"to": "a\u202eb\x1b[2J\x9b\nApproved", "body": "é" * 10_000 + "the end"}
    shown = form_for(Question("1", "mail", args, "", (), "Why:"))["message"]
    assert all(line.isprintable() for line in shown.split("\n"))
    assert json.loads(shown.partition("Arguments:")[2]) == args and "ééé" in shown


def test_a_waiting_human_holds_up_nothing_and_each_answer_is_for_its_own_question(start, transport):
    proxy = start(POLICY, transport)
    client = proxy.connect(HANDSHAKE)

    def ask(amount):
        call = client.start("tools/call", name="refund", arguments={"amount": amount})
        return call, client.take_method("elicitation/create")["id"]

    (first, about_first), (second, about_second), (third, about_third), _ = map(ask, (100, 200, 300, 400))
    assert not client.call("echo").get("isError")
    for guess in (first, "csoai-min:" + "0" * 32):
        if isinstance(guess, str):
            client.respond(guess, APPROVE)
        # The server can neither answer the question nor the call that waits on it.
        client.call("forge", {"message": {"jsonrpc": "2.0", "id": guess, "result": APPROVE}})
    client.call("forge", {"message": {"jsonrpc": "2.0", "id": about_first, "result": APPROVE}})
    client.call("forge", {"message": {"jsonrpc": "2.0", "id": about_first, "method": "elicitation/create"}})
    assert client.inbox == []

    client.cancel(third)
    assert client.take_method("notifications/cancelled")["params"] == {"requestId": about_third}
    client.respond(about_third, APPROVE)
    client.respond(about_second, APPROVE)
    assert text_of(client.reply_to(second)["result"]) == '{"amount": 200}'
    client.respond(about_second, APPROVE)
    client.send({"jsonrpc": "2.0", "id": about_first, "error": {"code": -32603, "message": "no window"}})
    assert "no human answered" in text_of(client.reply_to(first)["result"])

    assert [call for call in proxy.ran() if call[0] == "refund"] == [("refund", {"amount": 200})]
    assert proxy.received("notifications/cancelled") == [] and not any("result" in m for m in proxy.received())
    assert [record.answered for record in proxy.records() if record.outcome == "asked"] == [True, True, False, False]


def test_one_session_cannot_answer_anothers_question(start):
    proxy = start(POLICY, "http")
    asked, other = proxy.connect(), proxy.connect()
    call = asked.start("tools/call", name="refund", arguments=LARGE)
    question = asked.take_method("elicitation/create")["id"]
    other.respond(question, APPROVE)
    asked.respond(question, DECLINE)
    assert "rejected" in text_of(asked.reply_to(call)["result"]) and proxy.ran() == []


def test_a_request_state_serves_once_and_only_for_its_own_call(start, transport):
    proxy = start(POLICY, transport)
    client = proxy.connect(STATELESS)

    def retry(state, arguments=LARGE, name="refund"):
        return client.call(name, arguments, requestState=state, inputResponses={FORM_KEY: APPROVE})["resultType"]

    def ask():
        return client.call("refund", LARGE)["requestState"]

    assert client.call("refund", LARGE, inputResponses={FORM_KEY: APPROVE})["resultType"] == "input_required"
    assert retry("csoai-min:" + "0" * 32) == retry("anything") == "input_required"
    assert retry(ask(), {"amount": 4000}) == retry(ask(), LARGE, "confirm") == "input_required"
    assert proxy.ran() == []

    params = {"name": "refund", "arguments": LARGE, "requestState": ask(), "inputResponses": {FORM_KEY: APPROVE}}
    racing = [client.start("tools/call", **params) for _ in range(8)]
    kinds = sorted(client.reply_to(each)["result"]["resultType"] for each in racing)
    assert kinds == ["complete", *["input_required"] * 7] and proxy.ran() == [("refund", LARGE)]


def test_the_servers_own_question_survives_ours(start, transport):
    proxy = start(POLICY, transport)
    client = proxy.connect(STATELESS)
    paused = client.call("confirm", answer=APPROVE)
    assert paused["requestState"] == "the server's"
    answers = {"roots": {"roots": []}}
    result = client.call("confirm", answer=APPROVE, requestState=paused["requestState"], inputResponses=answers)
    assert json.loads(text_of(result)) == ["the server's", answers]
    assert [status for _, outcome, status in proxy.story() if outcome == "approved"] == ["paused", "returned"]


def test_a_revocation_while_the_human_thinks_beats_the_approval(start):
    proxy = start(POLICY, options=["--refresh-seconds", "0"])
    client = proxy.connect()
    call = client.start("tools/call", name="refund", arguments=LARGE)
    question = client.take_method("elicitation/create")
    proxy.publish("schema: csoai-min.policy/1\ntools: {echo: allow}\n")
    client.respond(question["id"], APPROVE)
    assert client.reply_to(call)["result"]["isError"] and proxy.ran() == []


def test_a_client_that_leaves_a_question_open_is_not_waited_for(start):
    proxy = start(POLICY)
    client = proxy.connect()
    client.start("tools/call", name="refund", arguments=LARGE)
    client.take_method("elicitation/create")
    proxy.process.stdin.close()
    eventually(lambda: proxy.process.poll() == 0)
    assert [outcome for _, outcome, _ in proxy.story()] == ["asked", "denied"]


def test_the_conditions_of_a_skill_go_to_the_user_only_with_escalate(start):
    skill = {"SKILL.md": "- echo\n- refund\n  - The order was delivered\n"}
    plain, escalating = start(skill).connect(), start(skill, options=["--escalate"]).connect()
    assert (plain.tools(), escalating.tools()) == (["echo"], ["echo", "refund"])
    assert plain.call("refund", LARGE, APPROVE)["isError"]
    assert not escalating.call("refund", LARGE, APPROVE).get("isError")
    assert "The order was delivered" in escalating.questions[0]["message"]
