"""A gate over governance that a test can change, a sealer that remembers, and a scripted human."""

import asyncio

from csoai_extras.gate import Gate, Reviewer
from tests.governance.support import DID_JSON, ENVIRONMENT, signed_bundle

SKILL = "- lookup\n- refund\n  - under 100 EUR\n"
CONDITIONS = ("under 100 EUR",)


def policy(tools, top=""):
    """The files of a policy.yaml, given its `tools` in YAML's flow style."""
    return {"policy.yaml": f"schema: csoai-min.policy/1\n{top}\ntools: {tools}\n"}


class Source:
    """Serves `answer`, or raises it."""

    def __init__(self, files=SKILL):
        self.version = self.fetches = 0
        self.before = lambda: None
        self.publish(files)

    def publish(self, files, **options):
        self.version += 1
        self.answer = signed_bundle(files, version=self.version, **options)

    def __call__(self, environment):
        assert environment == ENVIRONMENT
        self.fetches += 1
        answer = self.answer
        self.before()
        if isinstance(answer, Exception):
            raise answer
        return answer


def gate(source=SKILL, **options):
    source = source if callable(source) else Source(source)
    return Gate(**{"environment": ENVIRONMENT, "did_json": DID_JSON, "bundle_source": source, **options})


class Sealer:
    def __init__(self):
        self.rulings, self.results, self.broken = [], [], False

    def __call__(self, tool, ruling, args):
        if self.broken:
            raise OSError("secret")
        self.rulings.append(ruling)

    def result(self, result):
        self.results.append(result)

    @property
    def outcomes(self):
        return [ruling.outcome for ruling in self.rulings]


class Paused(Exception):
    pass


class Human(Reviewer):
    """Gives these replies in turn, and then none. Like a checkpoint, it offers its earlier answers again."""

    def __init__(self, *replies):
        self.replies, self.questions, self.given = list(replies), [], []
        self.meanwhile = lambda: None

    def answers(self):
        return list(self.given)

    def ask(self, question):
        self.questions.append(question)
        self.meanwhile()
        if not self.replies:
            return None
        self.given.append(question.answer(self.replies.pop(0), "duty-manager"))
        return self.given[-1]

    def postpone(self, reason):
        raise Paused(reason)


def fail(*args):
    raise RuntimeError("secret")


def in_thread(subject, call):
    return subject.check(call)


def in_loop(subject, call):
    return asyncio.run(subject.acheck(call))
