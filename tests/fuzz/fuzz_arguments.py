"""Random arguments against rules: the policy must answer as a plain Python model of those rules does."""

import contextlib
import json
import math
import random

import csoai_extras.governance.policy_file  # noqa: F401  A policy imports it too late to be instrumented.
from csoai_extras.governance import Policy, ProposedAction

POLICY = Policy(
    """\
schema: csoai-min.policy/1
tools:
  refund:
    require: args.amount > 0 && args.amount <= 5000
    ask_if: args.amount >= 100
  tip: {budgets: [{sum: args.amount, max: 50, per: day}]}
  mail:
    require: ['args.to.all(a, a.endsWith("@example.org"))', '!("fetch" in run.tools)']
  read: {require: 'within(args.path, "/docs")'}
  write: {require: '!within(args.path, "/etc")'}
  push: {require: '!has(args.force) || args.force == false'}
  pick: {require: 'args.choice in ["a", 1]'}
  "*": {require: 'args.user != "root"'}
""",
    file="policy.yaml",
)
TOOLS = ("refund", "tip", "mail", "read", "write", "push", "pick")
SEEDS = [
    b'{"user": "ana", "amount": 20.5, "to": ["a@example.org"], "path": "/docs/a", "force": false, "choice": "a"}',
    b'{"user": "\\u00e9", "amount": 100, "to": {"b@example.org": [1]}, "path": "/docs/../etc/.", "choice": 1.0}',
    b'{"user": "root\\u0000", "amount": -Infinity, "to": ["\\ud800"], "path": "//etc", "force": 0}',
]

_NUMBERS = [0, -0.0, 1, 1.0, -1, 50, 50.000001, 99, 99.99, 100, 5000, 5001, 1e308, 5e-324, 2**53 + 1, 2**63 - 1]
_UNFIT = [2**63, -(2**63) - 1, 10**30, math.inf, -math.inf, math.nan, "\0", "\ud800", (1,), b"a", {1: 2}]
_PIECES = ["/", "/", "/docs", "/etc", "/..", "/.", "a", "-old", "@example.org", "@x", "root", "é", "\n", "\\", "20"]


def _is_number(value):
    return type(value) in (int, float)


def _fits(value, depth=0):
    if isinstance(value, dict):
        return depth <= 64 and all(type(k) is str and _fits(k) and _fits(v, depth + 1) for k, v in value.items())
    if isinstance(value, list):
        return depth <= 64 and all(_fits(item, depth + 1) for item in value)
    if isinstance(value, str):
        return not any(c == "\0" or "\ud800" <= c <= "\udfff" for c in value)
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or (isinstance(value, int) and -(2**63) <= value < 2**63)


def _top_folder(path):
    """The first part of an absolute path, or None for anything else."""
    if not isinstance(path, str) or path[:1] != "/" or "\\" in path:
        return None
    parts = []
    for part in path.split("/"):
        if part == "..":
            del parts[-1:]
        elif part not in ("", "."):
            parts.append(part)
    return parts[0] if parts else ""


def model(tool, args, ran):
    if not _fits(args) or args.get("user", "root") == "root":
        return "deny"
    amount, to, choice = args.get("amount"), args.get("to"), args.get("choice")
    if tool == "refund" and _is_number(amount) and 100 <= amount <= 5000:
        return "ask"
    allowed = {
        "refund": _is_number(amount) and 0 < amount < 100,
        "tip": _is_number(amount) and 0 <= amount <= 50,
        "mail": isinstance(to, (list, dict))  # CEL walks a map's keys. The gate's schema check keeps a map out.
        and all(isinstance(one, str) and one.endswith("@example.org") for one in to)
        and "fetch" not in ran,
        "read": _top_folder(args.get("path")) == "docs",
        "write": _top_folder(args.get("path")) not in ("etc", None),
        "push": args.get("force", False) is False,
        "pick": choice == "a" or (_is_number(choice) and choice == 1),
    }
    return "allow" if allowed[tool] else "deny"


def _value(dice, depth=0):
    roll = dice.random()
    if roll < 0.02:
        return dice.choice(_UNFIT)
    if roll < 0.3:
        return dice.choice([*_NUMBERS, dice.uniform(-10, 200)])
    if roll < 0.4:
        return dice.choice([None, True, False])
    if roll < 0.8 or depth > 2:
        return "".join(dice.choices(_PIECES, k=dice.randrange(5)))
    items = [_value(dice, depth + 1) for _ in range(dice.randrange(3))]
    return items if roll < 0.95 else {str(item): item for item in items}


def check(data):
    """Returns the answers, so that a test can see that each kind was reached."""
    dice, answers = random.Random(data), []
    names = ("user", "amount", "to", "path", "force", "choice")
    samples = [{name: _value(dice) for name in names if dice.random() < 0.9}]
    with contextlib.suppress(ValueError, RecursionError):
        samples.append(json.loads(data))
    for args in filter(lambda sample: isinstance(sample, dict), samples):
        for tool in TOOLS:
            ran = dice.choice([set(), {"read"}, {"fetch", "read"}])
            decision = POLICY.decide(ProposedAction(tool, True, None, args, ran))
            answer = "allow" if decision.allowed else "ask" if decision.needs_approval else "deny"
            assert answer == model(tool, args, ran), (tool, args, ran, decision)
            answers.append((tool, answer))
            if not decision.unfit_arguments:
                read = {name: args[name] for name in POLICY.arguments_read(tool) if name in args}
                assert POLICY.decide(ProposedAction(tool, True, None, read, ran)) == decision
    return answers
