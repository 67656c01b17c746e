"""An approval lets one call start once, and no question or answer goes unrecorded."""

import pytest

from csoai_extras.gate import Call, case
from tests.gate.support import Human, Paused, Sealer, Source, gate, policy

RULES = policy("{refund: {require: args.amount <= 5000, ask_if: args.amount >= 100}}")


def refund(human, amount=900):
    return Call("refund", {"amount": amount}, reviewer=human)


def approval_in_hand(subject, check):
    """A human whose approval has been given but not used, as in a checkpoint."""
    human = Human()
    assert check(subject, refund(human)).cause == "no_approver"
    human.given.append(human.questions.pop().answer(True, "duty-manager"))
    return human


def test_a_question_is_recorded_before_it_is_put(check):
    subject, human = gate(RULES, sealer=(sealer := Sealer())), Human(True)
    human.meanwhile = lambda: seen.extend(sealer.outcomes)
    seen = []
    ruling = check(subject, refund(human))
    [question] = human.questions
    assert (seen, sealer.outcomes, ruling.approver) == (["asked"], ["asked", "approved"], "duty-manager")
    assert [r.question_id for r in sealer.rulings] == [question.id] * 2
    assert question.args == {"amount": 900} and "args.amount >= 100" in question.description


def test_a_question_that_cannot_be_recorded_is_not_put(check):
    subject, human = gate(RULES, sealer=(sealer := Sealer())), Human(True)
    sealer.broken = True
    assert (check(subject, refund(human)).outcome, human.questions) == ("unrecorded", [])


def test_nobody_is_asked_about_a_call_that_breaks_a_rule_or_a_budget(check):
    human = Human(True)
    assert check(gate(RULES), refund(human, 9000)).cause == "policy"
    source = Source(RULES)
    source.publish(policy("{refund: {ask_if: 'true', budgets: [{sum: args.amount, max: 1000, per: day}]}}"))
    assert check(gate(source), refund(Human(True), 1))
    assert check(gate(source), refund(human, 1000)).cause == "budget"
    assert not human.questions
    assert check(gate(source), refund(human, 999))


def test_with_no_way_to_ask_the_call_is_denied(check):
    ruling = check(gate(RULES), refund(None))
    assert (ruling.outcome, ruling.cause, ruling.needs_approval) == ("denied", "no_approver", True)


def test_a_second_start_is_asked_again_even_after_a_restart(check):
    human = Human(True, False)
    assert check(gate(RULES), refund(human))
    assert check(gate(RULES), refund(human)).outcome == "rejected"
    assert len({question.id for question in human.questions}) == 2


def test_an_approval_covers_no_other_arguments(check):
    human = approval_in_hand(subject := gate(RULES), check)
    assert not check(subject, refund(human, 901))
    assert check(subject, refund(human, 900))


def test_an_answer_to_another_question_is_not_taken(check):
    human = Human()
    human.ask = lambda question: question._replace(id="another").answer(True)
    assert check(gate(RULES), refund(human)).cause == "no_approver"


def test_a_revocation_while_the_human_thinks_denies_and_names_the_approver(check):
    source, human = Source(RULES), Human(True)
    human.meanwhile = lambda: source.publish(policy("{lookup: allow}"))
    ruling = check(gate(source, refresh_seconds=0), refund(human))
    assert (ruling.outcome, ruling.version, ruling.approver) == ("denied", "2", "duty-manager")


def test_changed_conditions_are_put_again_and_the_first_approver_is_kept(check):
    source = Source(RULES)
    subject = gate(source, refresh_seconds=0, sealer=(sealer := Sealer()))
    human = approval_in_hand(subject, check)
    source.publish(policy("{refund: {ask_if: args.amount >= 10}}"))
    sealer.rulings.clear()
    assert not check(subject, refund(human))
    assert [(r.outcome, r.approver) for r in sealer.rulings[:2]] == [("denied", "duty-manager"), ("asked", None)]
    source.publish(RULES)
    assert not check(subject, refund(human))


def test_a_looser_policy_keeps_the_approver_and_spends_the_approval(check):
    source = Source(RULES)
    human = approval_in_hand(subject := gate(source, refresh_seconds=0), check)
    source.publish(policy("{refund: allow}"))
    assert check(subject, refund(human)).approver == "duty-manager"
    source.publish(RULES)
    assert not check(subject, refund(human))


def test_a_rejection_stands_whatever_the_policy_becomes(check):
    source, human = Source(RULES), Human(False)
    subject = gate(source, refresh_seconds=0)
    assert not check(subject, refund(human))
    source.publish(policy("{refund: allow}"))
    assert check(subject, refund(human)).outcome == "rejected"
    assert subject.admit(refund(human)).outcome == "rejected"


def test_an_approval_that_could_not_be_recorded_is_not_spent(check):
    human = approval_in_hand(subject := gate(RULES, sealer=(sealer := Sealer())), check)
    sealer.broken = True
    assert check(subject, refund(human)).outcome == "unrecorded"
    sealer.broken = False
    assert check(subject, refund(human)).outcome == "approved"


def test_an_approval_waits_out_a_brief_outage(check):
    source = Source(RULES)
    human = approval_in_hand(subject := gate(source, refresh_seconds=0), check)
    good, source.answer = source.answer, OSError()
    source.before = lambda: setattr(source, "answer", good)
    assert check(subject, refund(human)).outcome == "approved"


def test_a_longer_outage_pauses_the_run_or_names_the_approver(check, monkeypatch):
    monkeypatch.setattr(case, "OUTAGE_SECONDS", 0)
    source = Source(RULES)
    human = approval_in_hand(subject := gate(source, refresh_seconds=0), check)
    good, source.answer = source.answer, OSError()
    with pytest.raises(Paused, match="unavailable"):
        check(subject, refund(human))
    human.postpone = lambda reason: None
    ruling = check(subject, refund(human))
    assert (ruling.outcome, ruling.approver) == ("unavailable", "duty-manager")
    source.answer = good
    assert check(subject, refund(human)).outcome == "approved"


def test_one_ruling_starts_the_tool_once(check):
    subject, call = gate(RULES), refund(Human(True))
    ruling = check(subject, call)
    subject.running(call, ruling).end("raised")
    with pytest.raises(RuntimeError, match="Call `check` again"):
        subject.running(call, ruling)


def test_a_ruling_that_spent_and_recorded_nothing_starts_no_tool():
    subject, call = gate(RULES), refund(None, 1)
    for ruling in subject.decide(call.tool, call.args), subject.admit(call), gate(RULES).check(call):
        with pytest.raises(RuntimeError, match="Call `check` again"):
            subject.running(call, ruling)


@pytest.mark.parametrize("reply", ["no", 1, ["reject"]])
def test_only_true_approves(check, reply):
    assert check(gate(RULES), refund(Human(reply))).outcome == "rejected"


def test_a_reviewer_that_returns_no_answer_is_told_what_to_return(check):
    human = Human()
    human.ask = lambda question: True
    with pytest.raises(TypeError, match=r"must return question.answer\(...\) or None, got a bool"):
        check(gate(RULES), refund(human))
