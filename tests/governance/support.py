"""Signed governance for tests, made with the published test key."""

import base64
import json
import textwrap

from csoai_extras.governance import sign_governance
from csoai_min import canonical_json, load_keys
from tests.support.evidence import DID_JSON, FIXTURES, KEY, KEY_FILE

__all__ = ["DID_JSON", "ENVIRONMENT", "FIXTURES", "KEY_FILE", "pinned_keys", "resign", "signed_bundle", "write_bundle"]

ENVIRONMENT = "test"


def pinned_keys():
    return load_keys(DID_JSON)


def signed_bundle(skill, *, version="1", environment=ENVIRONMENT, key=None):
    """A signed bundle, as a dict. `skill` is the text of SKILL.md, or a mapping of names to text."""
    files = {"SKILL.md": skill} if isinstance(skill, str) else skill
    return sign_governance(files, key or KEY, environment=environment, version=str(version))


def resign(bundle, **changes):
    """The bundle with these changes to its manifest, signed whether or not they make sense."""
    manifest = {**bundle["manifest"], **changes}
    value = base64.urlsafe_b64encode(KEY.sign(canonical_json(manifest))).rstrip(b"=").decode()
    return {**bundle, "manifest": manifest, "signature": {**bundle["signature"], "value": value}}


def write_bundle(path, skill, **options):
    """Write a signed bundle to `path` in one step, so that a reader never sees half of it."""
    draft = path.with_name(path.name + ".draft")
    draft.write_text(json.dumps(signed_bundle(skill, **options)), encoding="utf-8")
    return draft.replace(path)


def rules(tools, top=""):
    """The text of a policy.yaml, given its `tools`. The first of them is on line 4."""
    return f"schema: csoai-min.policy/1\n{top}\ntools:\n{textwrap.indent(tools, '  ')}\n"


def answer(decision):
    return "allow" if decision.allowed else "ask" if decision.needs_approval else "deny"


SUPPORT_AGENT = """\
schema: csoai-min.policy/1
expires: 2999-06-30
tools:
  lookup_order: allow
  crm_*: allow
  crm_delete_*: deny
  close_account: ask
  read_file:
    require: within(args.file_path, "/workspace/docs")
  send_email:
    require:
      - args.to.all(a, a.endsWith("@example.org"))
      - '!("read_file" in run.tools)'
  refund:
    require: args.amount > 0 && args.amount <= 5000
    ask_if: args.amount >= 100
    budgets:
      - {max: 3, per: run}
      - {sum: args.amount, max: 10000, per: day}
    record: [order, amount]
"""
SUPPORT_CASES = """\
- {tool: lookup_order, expect: allow}
- {tool: crm_delete_user, expect: deny}
- {tool: close_account, expect: ask}
- name: three refunds a run
  calls:
    - {tool: refund, args: {amount: 20.5}, times: 2, expect: allow}
    - {tool: refund, args: {amount: 900}, times: 5, expect: ask}
    - {tool: refund, args: {amount: 1_000}, approved: true, expect: ask}
    - {tool: refund, args: {amount: 1}, expect: deny, because: at most 3 calls}
- name: no mail after a file was read
  calls:
    - {tool: send_email, args: {to: [ana@example.org]}, expect: allow}
    - {tool: read_file, args: {file_path: /workspace/docs/a.md}, expect: allow}
    - {tool: send_email, args: {to: [ana@example.org]}, expect: deny}
- {tool: send_email, args: {to: []}, after: read_file, expect: deny}
- {tool: lookup_order, at: 2999-07-01, expect: deny, because: expired}
"""
SUPPORT_TOOLS = [
    {
        "name": name,
        "description": f"The tool {name}.",
        "inputSchema": {"type": "object", "properties": {one: {"type": "string"} for one in names}, "required": names},
        "annotations": {"readOnlyHint": name in ("lookup_order", "read_file")},
    }
    for name, names in {
        "lookup_order": ["order"],
        "crm_get": [],
        "crm_delete_user": [],
        "close_account": [],
        "read_file": ["file_path"],
        "send_email": ["to"],
        "refund": ["order", "amount"],
    }.items()
]
