"""Decisions beside Microsoft's toolkit and getvda-evaluator, the one-off reading of a file, and the commands."""

import importlib
import json
import os
import random
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Figure, command, peer_path, script, side_by_side
from csoai_extras import governance
from csoai_extras.governance.expressions import compile_expression
from tests.governance.support import DID_JSON, KEY_FILE

GETVDA = "getvda-evaluator"
TOOLKIT = ("agent-governance-toolkit-core", "email-validator", "dnspython")
SIZES = (5, 50, 500, 5000)
CALLS = 5000

SUPPORT = """\
schema: csoai-min.policy/1
expires: 2099-01-01
tools:
  lookup: allow
  read_file: {require: 'within(args.path, "/docs")'}
  send_email:
    require: ['args.to.all(a, a.endsWith("@example.org"))', '!("fetch_url" in run.tools)']
  refund:
    require: args.amount > 0 && args.amount <= 5000
    ask_if: args.amount >= 100
    budgets: [{max: 3, per: run}, {sum: args.amount, max: 10000, per: day}]
resources:
  file:///docs/*: allow
"""


def rules(size, star=""):
    """Each tool has a limit of its own."""
    entries = (f"  tool_{n}_{star}:\n    require: args.amount < {100 + n}\n" for n in range(size))
    return f"schema: csoai-min.policy/1\ntools:\n{''.join(entries)}"


def calls(size):
    """Calls spread over all the tools. About half are over the limit."""
    dice = random.Random(size)
    tools = [dice.randrange(size) for _ in range(CALLS)]
    return [(f"tool_{n}_", {"order": f"A-{dice.randrange(9999)}", "amount": n + dice.randrange(200)}) for n in tools]


def _evaluator(size):
    """It compares one field in each rule. So each tool's amount gets a field, which is the least work that can do."""
    module = importlib.import_module("agent_os.policies")
    conditions = ({"field": f"tool_{n}_", "operator": "lt", "value": 100 + n} for n in range(size))
    document = module.PolicyDocument(
        rules=[{"name": c["field"], "condition": c, "action": "allow"} for c in conditions]
    )
    contexts = [{tool: args["amount"], "order": args["order"]} for tool, args in calls(size)]
    return module.PolicyEvaluator([document]).evaluate, contexts


def _engine(size):
    module = importlib.import_module("agentmesh.governance.policy")
    conditions = (f"tool == 'tool_{n}_' and args.amount < {100 + n}" for n in range(size))
    listed = [{"name": str(n), "condition": condition, "action": "allow"} for n, condition in enumerate(conditions)]
    engine = module.PolicyEngine()
    engine.load_policy(module.Policy(name="bench", agents=["*"], rules=listed))
    return partial(engine.evaluate, "did:mesh:bench"), [{"tool": tool, "args": args} for tool, args in calls(size)]


def _each(function, inputs):
    for one in inputs:
        function(one)


def _read(text):
    compile_expression.cache_clear()
    return governance.Policy(text, file="policy.yaml")


def _rule_decisions(size):
    label = f"{size:,} tools with a rule each"
    actions = [governance.ProposedAction(tool, arguments=args) for tool, args in calls(size)]
    exact, patterns = _read(rules(size)).decide, _read(rules(size, "*")).decide
    answers = [exact(action).allowed for action in actions]
    assert answers == [patterns(action).allowed for action in actions] and 0.4 < sum(answers) / CALLS < 0.6
    (evaluate, for_evaluator), (engine, for_engine) = _evaluator(size), _engine(size)
    for_evaluator, for_engine = for_evaluator[: 100_000 // size], for_engine[: 10_000 // size + 10]
    for peer, contexts in ((evaluate, for_evaluator), (engine, for_engine)):
        assert [peer(context).allowed for context in contexts] == answers[: len(contexts)]
    by_name, by_pattern, by_evaluator, by_engine = side_by_side(
        partial(_each, exact, actions),
        partial(_each, patterns, actions),
        partial(_each, evaluate, for_evaluator),
        partial(_each, engine, for_engine),
        repeat=9,
    )
    evaluator = "Microsoft's `PolicyEvaluator`", by_evaluator / len(for_evaluator)
    yield Figure("`Policy.decide`", label, by_name / CALLS, *evaluator)
    yield Figure("`Policy.decide`", label, by_name / CALLS, "Microsoft's `PolicyEngine`", by_engine / len(for_engine))
    yield Figure("`Policy.decide`", f"{size:,} patterns with a rule each", by_pattern / CALLS, *evaluator)
    yield Figure(
        "Reading policy.yaml", label, *side_by_side(partial(_read, rules(size)), repeat=3), note="once a version"
    )


def _kinds_of_rule():
    action, decide = governance.ProposedAction, _read(SUPPORT).decide
    for label, actions in {
        "a tool with no rules": [action("lookup")] * CALLS,
        "a folder": [action("read_file", arguments={"path": "/docs/a/../b.md"})] * CALLS,
        "a folder, beside 1 MB of text": [action("read_file", arguments={"path": "/docs", "text": "x" * 2**20})] * 50,
        "3 recipients and `run.tools`": [action("send_email", arguments={"to": ["a@example.org"] * 3})] * CALLS,
        "a limit, `ask_if` and two budgets": [action("refund", arguments={"amount": 20.5})] * CALLS,
        "a URI not seen before": [action(f"file:///docs/{n}.md", kind="resource") for n in range(CALLS)],
    }.items():
        assert all(map(decide, actions))
        yield Figure("`Policy.decide`", label, side_by_side(partial(_each, decide, actions))[0] / len(actions))


def skill(size, form):
    """Every other capability has a condition."""
    if form == "body":
        return "".join(f"- tool_{n}\n" + f"  - under {n} EUR\n" * (n % 2) for n in range(size))
    entries = (
        f"  - capability: tool_{n}\n" + f"    conditions:\n      - under {n} EUR\n" * (n % 2) for n in range(size)
    )
    return f"---\ncapabilities:\n{''.join(entries)}---\n"


def _decide_all(module, files, actions):
    evaluate = module.evaluate_action
    for action in actions:
        evaluate(files, action)


def _decide_with(policy, actions):
    for action in actions:
        policy.decide(action)


def _skill_decisions(peer, size, form):
    files, label = {"SKILL.md": skill(size, form)}, f"{size:,} capabilities, {form}"
    names = ("tool_0", f"tool_{size // 2}", f"tool_{size - 1}", "not_granted")
    ours, theirs = ([m.ProposedAction(name, met) for name in names for met in (None, True)] for m in (governance, peer))
    assert [governance.evaluate_action(files, action).allowed for action in ours] == [
        peer.evaluate_action(files, action).allowed for action in theirs
    ]
    ours, theirs = ours * 2000, theirs * max(1, 1000 // size)
    by_files, by_policy, by_peer, reading = side_by_side(
        partial(_decide_all, governance, files, ours),
        partial(_decide_with, governance.Policy(files["SKILL.md"]), ours),
        partial(_decide_all, peer, files, theirs),
        partial(governance.Policy, files["SKILL.md"]),
    )
    each = by_peer / len(theirs)
    yield Figure("`evaluate_action`", label, by_files / len(ours), GETVDA, each)
    if form == "body":
        yield Figure("`Policy.decide`", label, by_policy / len(ours), GETVDA, each)
    note = f"once a file, where the peer reads at every decision; repaid after {reading / each:.0f} decisions"
    yield Figure("Reading SKILL.md", label, reading, GETVDA, each, note=note)


def _commands(work, size):
    folder, label = work / str(size), f"{size:,} tools"
    folder.mkdir()
    schema = {"type": "object", "properties": {"order": {}, "amount": {}}, "required": ["amount"]}
    files = {
        "policy.yaml": rules(size),
        "wider.yaml": rules(size, "*"),
        "prose.md": skill(size, "body") + "\nBe brief.\n",
        "tools.json": json.dumps({"tools": [{"name": f"tool_{n}_", "inputSchema": schema} for n in range(size)]}),
        "cases.yaml": "".join(f"- {{tool: tool_{n}_, args: {{amount: 5}}, expect: allow}}\n" for n in range(size)),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    signing = "--key", KEY_FILE, "--environment", "bench", "--version", 1, "--out", "bundle.json"
    for words in (
        ("sign", "policy.yaml", *signing),
        ("check", "bundle.json", "--did", DID_JSON, "--tools", "tools.json"),
        ("test", "policy.yaml", "cases.yaml"),
        ("diff", "policy.yaml", "wider.yaml"),
        ("draft", "prose.md"),
    ):
        [seconds] = side_by_side(command(script("csoai-min"), "governance", *words, cwd=folder), repeat=2)
        yield Figure(f"`csoai-min governance {words[0]}`", label, seconds)


def run(work: Path) -> Iterator[Figure]:
    sys.path += [os.fspath(peer_path(name)) for name in (GETVDA, *TOOLKIT)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # The toolkit warns of its own package names.
        for size in (50, 5000, 500, 5):
            yield from _rule_decisions(size)
    yield from _kinds_of_rule()
    peer = importlib.import_module("getvda_evaluator")
    for form in ("body", "frontmatter"):
        for size in (5, 50, 500):
            yield from _skill_decisions(peer, size, form)
    for size in SIZES:
        yield from _commands(work, size)
