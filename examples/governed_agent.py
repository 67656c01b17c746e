"""Sign a support agent's policy, run the agent under it, and audit its trail.

    pip install ".[deepagents]"
    python examples/governed_agent.py [NEW_FOLDER]

Every limit is in support/policy.yaml, and none is in this file. It runs offline: the model and the manager are scripts.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from csoai_extras.cli import main as csoai_min
from csoai_extras.deepagents import build
from csoai_extras.governance import FileSource, sign_governance
from csoai_extras.sealing import BatchSealer
from csoai_extras.signing import generate_key

POLICY = Path(__file__).parent / "support" / "policy.yaml"

# What the model tries, one call a turn. `read_file` is built into every deep agent.
CALLS: list[tuple[str, dict[str, Any]]] = [
    ("lookup_order", {"order": "A-17"}),
    ("read_file", {"file_path": "/handbook/refunds.md"}),
    ("read_file", {"file_path": "/payroll.csv"}),
    ("refund", {"order": "A-17", "amount": 40}),
    ("refund", {"order": "A-18", "amount": 9000}),
    ("refund", {"order": "A-18", "amount": 900}),
    ("refund", {"order": "A-19", "amount": 15}),
    ("refund", {"order": "A-20", "amount": 20}),
    ("send_email", {"to": "accounts@example.org", "text": "Three refunds were paid."}),
    ("send_email", {"to": "someone@example.net", "text": "Three refunds were paid."}),
    ("delete_customer", {"customer": "C-4"}),
]


@tool
def lookup_order(order: str) -> str:
    """Look up an order."""
    print(f"lookup_order ran for {order}")
    return f"{order} was delivered"


@tool
def refund(order: str, amount: int) -> str:
    """Pay money back, in EUR."""
    print(f"refund ran for {order}: {amount} EUR")
    return "refunded"


@tool
def send_email(to: str, text: str) -> str:
    """Send a message."""
    print(f"send_email ran for {to}")
    return "sent"


@tool
def delete_customer(customer: str) -> str:
    """Delete a customer and their orders."""
    print(f"delete_customer ran for {customer}")
    return "deleted"


class ScriptedModel(GenericFakeChatModel):
    """Put a real model in its place, and nothing else changes."""

    def bind_tools(self, tools: object, **kwargs: object) -> "ScriptedModel":
        return self


def main(folder: Path) -> int:
    # 1. The policy's owner signs it. The agent gets another key, so that it cannot sign a policy of its own.
    owner_key = generate_key("did:web:owner.example.org", folder / "owner-key.json", folder / "owner-did.json")
    agent_key = generate_key("did:web:agent.example.org", folder / "agent-key.json", folder / "agent-did.json")
    files = {"policy.yaml": POLICY.read_text(encoding="utf-8")}
    bundle = sign_governance(files, owner_key, environment="demo", version="1")
    (folder / "governance.json").write_text(json.dumps(bundle))
    (folder / "files" / "handbook").mkdir(parents=True)
    (folder / "files" / "handbook" / "refunds.md").write_text("Refund what arrived broken.\n")
    (folder / "files" / "payroll.csv").write_text("Not for the support agent.\n")

    # 2. The agent runs. Each ruling is on disk before its tool can start.
    turns = [AIMessage("", tool_calls=[{"name": n, "args": a, "id": f"call-{i}"}]) for i, (n, a) in enumerate(CALLS)]
    with BatchSealer(folder / "trail", key=agent_key) as sealer:
        gate = build(
            environment="demo",
            bundle_source=FileSource(folder / "governance.json"),
            did_json=folder / "owner-did.json",
            sealer=sealer,
            state=folder / "state.sqlite",
        )
        agent = create_deep_agent(
            model=ScriptedModel(messages=iter([*turns, AIMessage("Done.")])),
            tools=[lookup_order, refund, send_email, delete_customer],
            backend=FilesystemBackend(folder / "files", virtual_mode=True),
            middleware=[gate],
            checkpointer=InMemorySaver(),
        )
        thread: RunnableConfig = {"configurable": {"thread_id": "ticket-1"}}
        state = agent.invoke({"messages": [{"role": "user", "content": "Sort out today's complaints."}]}, thread)
        while "__interrupt__" in state:
            [request] = state["__interrupt__"][0].value["action_requests"]
            print(f"the manager approves {request['name']} {request['args']}")
            state = agent.invoke(Command(resume={"decisions": [{"type": "approve", "approver": "manager"}]}), thread)

    # 3. With the two DID documents, anyone can verify the trail and decide each call again.
    command = ["audit", str(folder / "trail"), "--did", str(folder / "agent-did.json")]
    command += ["--policy-did", str(folder / "owner-did.json")]
    print("\n$ csoai-min", *command)
    return csoai_min(command)


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp(prefix="governed-agent-"))
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        sys.exit(f"{folder} is in use: name a new folder")
    sys.exit(main(folder))
