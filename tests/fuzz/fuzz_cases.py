"""The files that `governance test` and `governance check --tools` read: each is used, or refused with a reason."""

import json

from csoai_extras.governance import Policy
from csoai_extras.governance.authoring.cases import read_cases
from csoai_extras.governance.authoring.lint import lint
from csoai_extras.governance.authoring.tools import read_tools
from csoai_extras.governance.authoring.trial import run_cases
from csoai_extras.governance.document import Unusable
from tests.governance.support import SUPPORT_AGENT, SUPPORT_CASES, SUPPORT_TOOLS

SEEDS = [
    SUPPORT_CASES.encode(),
    b"cases:\n- {prompt: a, expect: deny, at: 2030-01-01T00:00:00+01:00, asserted: true, args: {a: [1e3, ~, {b: c}]}}",
    json.dumps({"tools": SUPPORT_TOOLS}).encode(),
    b'{"refund": {"$ref": "#/$defs/a", "$defs": {"a": {"anyOf": [{"properties": {"amount": {}}}, {"$ref": "#"}]}}}}',
]
_POLICY = Policy(SUPPORT_AGENT, file="policy.yaml")


def check(data):
    try:
        tools = read_tools(json.loads(data))
    except (ValueError, RecursionError):
        pass
    else:
        assert list(lint(_POLICY, tools).lines())
    try:
        cases = read_cases(data.decode(errors="replace"))
    except Unusable as error:
        assert str(error).startswith("line ")
        return
    if sum(step.times for case in cases for step in case.steps) < 200:
        outcome = run_cases(_POLICY, cases)
        assert 0 <= len(outcome.failures) <= outcome.cases == len(cases) and list(outcome.lines())
