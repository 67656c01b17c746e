"""Sign a policy, run a deep agent that is allowed one tool and refused another, and audit its trail.

    pip install ".[deepagents]"
    python examples/governed_agent.py [NEW_FOLDER]

It runs offline: the model is a script. Put your own in its place, and nothing else changes.
"""

import json
import sys
import tempfile
from pathlib import Path

from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from csoai_extras.cli import main as csoai_min
from csoai_extras.deepagents import build
from csoai_extras.governance import FileSource, sign_governance
from csoai_extras.sealing import BatchSealer
from csoai_extras.signing.keys import generate_key

SKILL = """\
# Support agent

## Capabilities

- lookup_order
"""


@tool
def lookup_order(order: str) -> str:
    """Look up an order."""
    print(f"lookup_order ran for {order}")
    return f"{order} was delivered"


@tool
def delete_customer(customer: str) -> str:
    """Delete a customer and their orders."""
    print(f"delete_customer ran for {customer}")
    return "deleted"


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools: object, **kwargs: object) -> "ScriptedModel":
        return self


def main(folder: Path) -> int:
    # 1. The policy's owner signs it. The agent gets another key, so that it cannot sign a policy of its own.
    owner_key = generate_key("did:web:owner.example.org", folder / "owner-key.json", folder / "owner-did.json")
    agent_key = generate_key("did:web:agent.example.org", folder / "agent-key.json", folder / "agent-did.json")
    bundle = sign_governance({"SKILL.md": SKILL}, owner_key, environment="demo", version="1")
    (folder / "governance.json").write_text(json.dumps(bundle))

    # 2. The agent tries both tools. Each decision is on disk before its tool can run.
    turns = [
        AIMessage("", tool_calls=[{"name": "lookup_order", "args": {"order": "A-17"}, "id": "call-1"}]),
        AIMessage("", tool_calls=[{"name": "delete_customer", "args": {"customer": "C-4"}, "id": "call-2"}]),
        AIMessage("The order was delivered. I may not delete the customer."),
    ]
    with BatchSealer(folder / "trail", key=agent_key) as sealer:
        gate = build(
            environment="demo",
            bundle_source=FileSource(folder / "governance.json"),
            did_json=folder / "owner-did.json",
            sealer=sealer,
        )
        model = ScriptedModel(messages=iter(turns))
        agent = create_deep_agent(model=model, tools=[lookup_order, delete_customer], middleware=[gate])
        agent.invoke({"messages": [{"role": "user", "content": "Check order A-17, then delete customer C-4."}]})

    # 3. Anyone who has the agent's DID document can audit what it tried.
    command = ["audit", str(folder / "trail"), "--did", str(folder / "agent-did.json")]
    print("\n$ csoai-min", *command)
    return csoai_min(command)


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp(prefix="governed-agent-"))
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        sys.exit(f"{folder} is in use: name a new folder")
    sys.exit(main(folder))
