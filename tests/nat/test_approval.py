"""A question of the gate reaches NAT's user, and only a plain yes approves."""

import asyncio

import pytest

from tests.nat.workflows import governance, records, run_script, scripted, story, tools, write_workflow

ASKED = ("refund", "asked", None)


def refunds(folder, answer, *calls, **options):
    entry = governance(folder, {"refund": {"ask_if": "args.amount >= 100"}}, **options)
    calls = calls or [["refund", {"order": "A-17", "amount": 900}]]
    return run_script(write_workflow(folder, entry, functions=tools("refund")), calls, answer=answer)


def saying(reply, prompts=None):
    async def answer(text):
        if prompts is not None:
            prompts.append(text)
        return reply

    return answer


def test_an_approval_names_the_user(tmp_path):
    prompts = []
    assert refunds(tmp_path, saying(" Yes\n", prompts)) == ["refunded 900"]
    assert "args.amount >= 100" in prompts[0] and 'refund {"order": "A-17", "amount": 900.0}' in prompts[0]
    assert story(tmp_path) == [ASKED, ("refund", "approved", "returned")]
    assert records(tmp_path)[1].approver == "Ana"


@pytest.mark.parametrize("reply", ["no", "", "yes, but only 50"])
def test_any_other_reply_rejects_and_is_passed_on(tmp_path, reply):
    [result] = refunds(tmp_path, saying(reply))
    assert "rejected" in result and reply in result
    assert (scripted.RAN, story(tmp_path)) == ([], [ASKED, ("refund", "rejected", None)])


def test_with_no_user_nothing_is_asked(tmp_path):
    assert "no human can be asked" in refunds(tmp_path, None)[0]
    assert story(tmp_path) == [("refund", "denied", None)]


def test_a_prompt_that_fails_is_no_answer(tmp_path):
    async def answer(text):
        raise TimeoutError

    assert "no human answered" in refunds(tmp_path, answer)[0]
    assert story(tmp_path) == [ASKED, ("refund", "denied", None)]


def test_arguments_cannot_forge_the_prompt(tmp_path):
    prompts = []
    refunds(tmp_path, saying("no", prompts), ["refund", {"order": "é\n\x1b[2J\u202e\u2028\x9b", "amount": 900}])
    lines = prompts[0].split("\n")
    assert len(lines) == 4 and all(map(str.isprintable, lines)) and "é" in lines[2]


def test_one_question_is_open_at_a_time_and_holds_up_no_other_call(tmp_path):
    waiting, most = [], []

    async def answer(text):
        waiting.append(text)
        while not scripted.RAN:  # The small refund needs no approval.
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.1)
        most.append(len(waiting))
        waiting.remove(text)
        return "yes" if "200" in text else "no"

    refunds(tmp_path, answer, [["refund", {"order": "A", "amount": amount}] for amount in (900, 200, 5)])
    assert (most, [arguments["amount"] for _, arguments in scripted.RAN]) == ([1, 1], [5, 200])
