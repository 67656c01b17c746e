"""The life of a call: judge it, ask a human, record the ruling, run the tool and record the result."""

from .calls import Answer, Args, Call, Question, Reviewer, Run

__all__ = ["Answer", "Args", "Call", "Question", "Reviewer", "Run"]
