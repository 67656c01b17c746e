"""`governance draft`: whatever it is given, the draft is a usable policy.yaml that grants no more than it was shown."""

import contextlib
import json

from csoai_extras.governance import Policy, ProposedAction
from csoai_extras.governance.authoring.draft import MARK
from csoai_extras.governance.authoring.from_calls import Seen, draft_from_calls
from csoai_extras.governance.authoring.from_skill import draft_from_skill
from csoai_extras.governance.authoring.from_tools import draft_from_offer
from csoai_extras.governance.authoring.tools import Offer, Tool
from csoai_extras.governance.document import Unusable
from tests.fuzz import fuzz_skill
from tests.governance.skill_cases import grants
from tests.governance.support import SUPPORT_TOOLS

SEEDS = [
    *fuzz_skill.SEEDS,
    b"---\nallowed-tools: Read, Bash(git:*)\ndisallowed-tools: [rm*]\ntools: [{name: a}]\n---\n## My tools\n- `b`: c",
    b"## Prohibited\n| Why | Tool |\n|-|-|\n| no | `wipe` |\n## Other\nName | For\n--|--\nlookup | all",
    json.dumps(SUPPORT_TOOLS).encode(),
]


def _usable(draft):
    text = draft.text()
    policy = Policy(text, file="policy.yaml")
    assert policy.problem is None, (policy.problem, text)
    assert not any(entry.grants and "*" in entry.name for entry in policy.document.entries)
    return policy, text


def check(data):
    text = data.decode(errors="replace")
    _check_skill(text)
    tools = [Tool(text[:40], {"properties": {text[40:60]: {"type": text}}}, text, True), Tool(text, {})]
    offer = Offer(tools, [text[:60]], [text])
    with contextlib.suppress(ValueError, RecursionError):
        offer.add(json.loads(data))
    policy, _ = _usable(draft_from_offer(offer))
    assert {entry.name for entry in policy.document.entries} <= {tool.name for tool in tools}

    ran = Seen("resource", text[:30], "observed", text, {text[30:40]: text, text[40:50]: 1.5})
    policy, _ = _usable(draft_from_calls([ran, Seen("tool", text[:30], "denied", None, text)]))
    assert {(entry.kind, entry.name) for entry in policy.document.entries} <= {("resource", ran.name)}


def _check_skill(text):
    skill = Policy(text, accept_prose=True)
    try:
        policy, draft = _usable(draft_from_skill(text))
    except Unusable:
        assert skill.problem
        return
    marks = "\n".join(line for line in draft.split("\n") if line.lstrip().startswith(MARK))
    conditions = [line for entry in skill.document.entries for line in entry.conditions]
    assert all(f"line {line.number}:" in marks for line in (*skill.document.prose, *conditions))
    outright = {name for name, its in grants(skill).items() if not its}
    for entry in policy.document.entries:
        if policy.decide(ProposedAction(entry.name)):
            assert entry.name in outright or (marks and not skill.entries(entry.name))
    assert marks or all(policy.decide(ProposedAction(name)) for name in outright)
