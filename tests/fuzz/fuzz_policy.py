"""policy.yaml: no text raises, an unusable file denies all, and a usable one is what an ordinary YAML loader sees."""

import json
import re
from pathlib import Path

import yaml

import csoai_extras.governance.policy_file  # noqa: F401  A policy imports it too late to be instrumented.
from csoai_extras.governance import Policy, ProposedAction
from csoai_extras.governance.authoring.compare import compare
from csoai_extras.governance.authoring.describe import as_json, describe
from csoai_extras.governance.authoring.lint import lint
from csoai_extras.governance.authoring.tools import Tool
from csoai_extras.governance.document import SECTIONS
from tests.governance.support import SUPPORT_AGENT

_CASES = json.loads((Path(__file__).parents[1] / "governance/rules.json").read_bytes())
_SHARED = """\
schema: csoai-min.policy/1
mode: observe
tools:
  a: &small {require: [args.amount < 5], budgets: {max: 1.5, per: hour, sum: args.amount}}
  b: {<<: *small, ask_if: 'has(args.to)'}
resources: {"file:///docs/*.md": allow, "https://*.example.org/a%20b?c=*": ask, "*/.env": deny}
prompts:
  "*":
    require: |
      args.path.matches("^/") // a comment
      && true
"""
SEEDS = [text.encode() for text in (SUPPORT_AGENT, _SHARED, *(case["policy"] for case in _CASES))]
_BASE = Policy(SUPPORT_AGENT, file="policy.yaml")
_ARGUMENTS = {"amount": 7, "path": "/docs/a", "to": ["a@example.org"]}
_TOOLS = [Tool(name, {"properties": {"amount": {}}}) for name in ("t", "refund")]


def check(data):
    text = data.decode(errors="replace")
    policy = Policy(text, file="policy.yaml")
    assert list(describe(policy)) and json.dumps(as_json(policy))
    compare(_BASE, policy)
    if policy.problem:
        assert not text or re.match(r"line [1-9]", policy.problem)
        assert not any(policy.decide(ProposedAction(name, True, None, _ARGUMENTS)) for name in ("t", "a", "lookup"))
        return
    lint(policy, _TOOLS)
    assert not compare(policy, policy)
    for entry in policy.document.entries:
        decision = policy.decide(ProposedAction(entry.name, True, None, _ARGUMENTS, kind=entry.kind))
        assert entry in policy.entries(entry.name, entry.kind)  # Or `check` and `diff` would not show it.
        assert decision.reason and all(0 <= charge.amount <= charge.limit for charge in decision.charges)
        assert entry.effect == "allow" or not decision.allowed or decision.observed
    if "<<" not in text:
        _compare_with_a_loader(policy, yaml.load(text.lstrip("\ufeff"), yaml.CBaseLoader))


def _compare_with_a_loader(policy, loaded):
    ours = {(entry.kind, entry.name): entry for entry in policy.document.entries}
    theirs = {(kind, name): value for kind, key in SECTIONS.items() for name, value in loaded.get(key, {}).items()}
    assert ours.keys() == theirs.keys() and policy.observe == (loaded.get("mode") == "observe")
    for key, value in theirs.items():
        assert ours[key].effect == (value if isinstance(value, str) else "allow")
        for part in ("require", "ask_if"):
            texts = [] if isinstance(value, str) else value.get(part, [])
            texts = [texts] if isinstance(texts, str) else texts
            assert [rule.text for rule in getattr(ours[key], part)] == [text.strip() for text in texts]
