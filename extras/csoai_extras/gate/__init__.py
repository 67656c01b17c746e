"""The life of a call: judge it, ask a human, record the ruling, run the tool and record the result.

This knows no agent framework. Importing it needs only PyNaCl; making a `Gate` needs the [governance] extra.
"""

from .arguments import UnfitArguments, call_digest
from .calls import Answer, Args, Call, Question, Reviewer, Run
from .gate import Gate
from .judge import Asserter
from .recording import Running, Sealer
from .refresh import BundleSource, DidJson
from .refusals import GovernanceDenied, refusal_text

__all__ = [
    "Answer",
    "Args",
    "Asserter",
    "BundleSource",
    "Call",
    "DidJson",
    "Gate",
    "GovernanceDenied",
    "Question",
    "Reviewer",
    "Run",
    "Running",
    "Sealer",
    "UnfitArguments",
    "call_digest",
    "refusal_text",
]
