"""What each word in a report means, for a reader who has not met it before."""

from typing import Literal, NamedTuple

Tone = Literal["good", "bad", "warn", "info", "human", "plain"]


class Word(NamedTuple):
    tone: Tone
    meaning: str


# In the order in which they need a reader's attention.
STATE_WORDS = {
    "DIVERGENT": Word("bad", "What was observed differs from what was declared."),
    "UNCHECKABLE": Word("warn", "No check was possible, or the event does not support its own word."),
    "PARTIAL": Word("warn", "Only part of the claim was checked."),
    "NOT_DISCRIMINATING": Word("info", "The method could not tell a true claim from a false one."),
    "UNMEASURED": Word("info", "Nothing was measured. That is neither a pass nor a failure."),
    "CONSISTENT": Word("good", "Observed agrees with declared, and a negative control held."),
}
CORRECTED = Word("plain", "The signer replaced it with a later event, which is counted instead.")

TERMS = {
    "State": "The signer's own word for what they found. The chart above explains each.",
    "Declared": "What the subject, or its owner, says about it.",
    "Observed": "What the signer found when they looked.",
    "Negative control": "A case known to be wrong, run to show that the method can catch a fault.",
    "Limits": "What the signer says that the event does not show.",
    "Batch": "Events that were signed together.",
}

# The worst first.
VERIFICATION_WORDS = {
    "INVALID": Word("bad", "The bytes differ from what was signed, or the signed parts contradict each other."),
    "UNVERIFIABLE_KEY": Word("warn", "The key is not one of those trusted here, or it is revoked or has expired."),
    "UNCHECKABLE": Word("warn", "No check was possible, as when a file is missing. That is no sign of tampering."),
    "VALID": Word("good", "A trusted key signed exactly these bytes. That does not show that a claim in them is true."),
}

DECISION_WORDS = {
    "Allowed": Word("good", "The signed policy let the call run, outright or on conditions that were asserted."),
    "Approved": Word("info", "A person approved the call. The name is the one given, and is not authenticated."),
    "Blocked": Word("bad", "The call was refused, and did not run."),
    "Rejected": Word("human", "A person refused the call, and it did not run."),
    "Unanswered": Word("warn", "A person was asked, and the trail holds no answer."),
    "Not enforced": Word("warn", "The policy would have stopped the call, but it only observes, so the call went on."),
    "Exempt": Word("plain", "The operator took this tool out of the policy's reach."),
}

RESULT_WORDS = {
    "Succeeded": Word("good", "The tool returned without an error. What it returned is not judged."),
    "Failed": Word("bad", "The tool ended with an error."),
    "Cancelled": Word("warn", "The tool was stopped while it ran."),
    "Paused": Word("plain", "The tool stopped to wait for a person. If it starts again, that is a new call."),
    "No result": Word("warn", "The call was allowed, but the trail does not say how it ended. It may have run."),
    "Not recorded": Word("plain", "The call was allowed by release 0.1, which did not record how calls ended."),
    "Did not run": Word("plain", "The tool never started."),
}

# What follows a finding's path, by its word: a verification word, or one of the audit's.
FAULTS = {
    "INVALID": "is not as it was signed. Do not rely on it.",
    "UNVERIFIABLE_KEY": "has a signature that could not be traced to a trusted key.",
    "UNCHECKABLE": "could not be checked.",
    "MISSING": "appears to lack a part.",
    "REPEATED": "holds a part twice.",
    "FOREIGN": "holds a part that does not belong to it.",
    "UNSEALED": "has records that were not signed.",
    "GAP": "has a gap, where records were lost.",
    "POLICY": "names a policy that did not verify.",
    "DIFFERS": "has a call that the signed policy decides otherwise.",
    "OVERSPENT": "has calls that went past a budget.",
    "ROLLBACK": "went back to an older policy.",
}
