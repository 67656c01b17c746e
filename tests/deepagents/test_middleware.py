"""An agent's own calls."""

import asyncio
import subprocess
import sys
import threading
from typing import Annotated

import pydantic.v1
import pytest
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend, LocalShellBackend
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import HumanMessage
from langchain_core.tools import StructuredTool
from langgraph.prebuilt import InjectedState
from pydantic import BaseModel, field_validator

from tests.deepagents.support import call, scripted, tool_messages
from tests.deepagents.world import World, said, small
from tests.support.docs import run_page

FACTORIES = pytest.mark.parametrize("factory", [create_deep_agent, create_agent])
PROMPT = {"messages": [HumanMessage("go")]}


@FACTORIES
def test_only_granted_calls_run_and_the_run_goes_on(world, factory):
    model = scripted([call("wipe"), call("lookup", order="1"), call("refund", amount=5)], call("lookup", order="2"))
    state = world.run(world.agent(model, factory=factory))
    assert world.ran == ["lookup 1", "lookup 2"]
    wipe, lookup, refund, _ = tool_messages(state)
    assert [message.status for message in (wipe, lookup, refund)] == ["error", "success", "error"]
    assert (
        wipe.text == 'Governance refused "wipe", and it did not run: SKILL.md does not grant "wipe"\nClauses: SKILL.md'
    )
    assert "nobody asserted them\nClauses: SKILL.md#refund\nConditions:\n- under 100 EUR" in refund.text
    assert sorted(world.outcomes) == ["lookup granted", "lookup granted", "refund denied", "wipe denied"]
    assert "csoai_gate" not in state


def test_the_same_calls_run_without_the_gate(world):
    world.gate()
    world.run(create_deep_agent(scripted(call("wipe"), call("refund", amount=500)), world.tools))
    assert world.ran == ["wipe", "refund 500"]
    assert world.sealed == []


def test_built_in_tools_need_a_grant(world, tmp_path):
    backend = LocalShellBackend(root_dir=tmp_path, virtual_mode=True)
    model = scripted(call("write_file", file_path="/a", content="x"), call("execute", command="echo > b"))
    world.run(world.agent(model, backend=backend))
    assert list(tmp_path.iterdir()) == []
    world.publish("- write_file\n- execute\n")
    world.run(world.agent(model, backend=backend))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_every_built_in_tool_is_denied_by_default(world, tmp_path):
    world.publish("- nothing\n")
    backend = FilesystemBackend(root_dir=tmp_path, virtual_mode=True)
    names = list(world.agent(scripted(), backend=backend).nodes["tools"].bound.tools_by_name)
    assert {"task", "ls", "read_file", "write_file"} <= set(names)
    world.run(world.agent(scripted(*map(call, names)), backend=backend))
    assert world.outcomes == [f"{name} denied" for name in names]


def test_mapping_and_exemption(world):
    gate = world.gate(capability_map={"wipe": "lookup", "lookup": "other"}, ungoverned_tools={"refund"})
    world.run(world.agent(scripted(call("wipe"), call("lookup"), call("refund", amount=500)), gate=gate))
    assert world.ran == ["wipe", "refund 500"]
    assert world.outcomes == ["wipe granted", "lookup denied", "refund exempt"]


def test_a_revocation_takes_effect_within_a_run(world):
    def revoke():
        world.publish("- task\n")

    gate = world.gate(ungoverned_tools={"revoke"})
    model = scripted(call("lookup", order="1"), call("revoke"), call("lookup", order="2"))
    world.run(world.agent(model, gate=gate, tools=[world.tool(revoke)]))
    assert world.ran == ["lookup 1"]


def test_unsigned_files_grant_nothing(world):
    gate = world.gate(bundle_source=lambda environment: {"SKILL.md": "- lookup\n"})
    assert "governance is unavailable" in said(world.run(world.agent(scripted(call("lookup")), gate=gate)))
    assert (world.ran, world.outcomes) == ([], ["lookup unavailable"])


def test_no_record_no_run_and_the_next_call_tries_again(world, caplog):
    def sealer(tool, ruling, args):
        world.ran.append(f"seal {args['order']}")
        if args.pop("order") == "1":
            raise OSError("disk full")

    model = scripted(call("lookup", order="1"), call("lookup", order="2"))
    assert "could not be recorded" in said(world.run(world.agent(model, gate=world.gate(sealer=sealer))))
    assert world.ran == ["seal 1", "seal 2", "lookup 2"]
    assert "disk full" in caplog.text


def test_a_reused_tool_call_id_is_a_new_call(world):
    agent = world.agent(scripted(call("lookup", call_id="same"), call("lookup", call_id="same")))
    for thread in "ab":
        world.run(agent, thread=thread)
    assert len(world.ran) == len({ruling.call_id for _, ruling, _ in world.sealed}) == 4
    assert {ruling.tool_call_id for _, ruling, _ in world.sealed} == {"same"}


def test_a_refused_return_direct_tool_returns_the_refusal(world):
    world.wipe.return_direct = True
    assert said(world.run(world.agent(scripted(call("wipe"))))).startswith('Governance refused "wipe"')
    assert world.ran == []


class Transfer(BaseModel):
    amount: int = 9999
    currency: str = "EUR"
    state: Annotated[dict, InjectedState]

    @field_validator("currency")
    @classmethod
    def upper(cls, value):
        return value.upper()


class OpenTransfer(BaseModel, extra="allow"):
    amount: float


class OldTransfer(pydantic.v1.BaseModel):
    amount: int = 9999
    currency: str = "EUR"


@pytest.mark.parametrize(
    ("schema", "sent", "received"),
    [
        (Transfer, {"amount": "9999"}, {"amount": 9999, "currency": "EUR"}),
        (Transfer, {}, {"amount": 9999, "currency": "EUR"}),
        (Transfer, {"amount": 5.0, "currency": "usd", "state": {}, "other": 1}, {"amount": 5, "currency": "USD"}),
        (OpenTransfer, {"amount": "inf", "force": True}, {"amount": float("inf"), "force": True}),
        (OldTransfer, {"amount": "7"}, {"amount": 7, "currency": "EUR"}),
        ({"type": "object", "properties": {}}, {"amount": "7"}, {"amount": "7"}),
    ],
)
def test_the_asserter_sees_what_the_tool_receives(world, schema, sent, received):
    seen = []

    def transfer(state=None, **args):
        seen.append(args)

    gate = world.gate(capability_map={"transfer": "refund"}, conditions_asserter=lambda _, args: not seen.append(args))
    tool = world.tool(transfer, args_schema=schema)
    world.run(world.agent(scripted(call("transfer", **sent)), gate=gate, tools=[tool]))
    assert repr(seen) == repr([received, received])
    assert world.sealed[0][2] == sent


def test_the_asserter_is_not_shown_the_runtime(world):
    def pay(amount: int, runtime: ToolRuntime):
        world.ran.append(runtime.tool_call_id)

    gate = world.gate(capability_map={"pay": "refund"}, conditions_asserter=lambda _, args: args == {"amount": 5})
    tool = StructuredTool.from_function(pay, description="Pay.")
    world.run(world.agent(scripted(call("pay", call_id="c", amount="5")), gate=gate, tools=[tool]))
    assert world.ran == ["c"]


def test_arguments_that_do_not_fit_are_neither_asserted_nor_escalated(world):
    gate = world.gate(conditions_asserter=lambda *_: True, escalate=True)
    state = world.run(world.agent(scripted(call("refund", amount="secret")), gate=gate))
    assert "do not fit the tool's schema (amount)" in said(state)
    assert world.outcomes == ["refund denied"]
    assert "secret" not in world.sealed[0][1].reason


def test_a_schema_that_breaks_denies_the_call(world):
    gate = world.gate(capability_map={"transfer": "refund"}, conditions_asserter=lambda *_: True)

    class Broken(BaseModel):
        amount: Annotated[int, pydantic.AfterValidator(len)]

    tool = world.tool(lambda amount: world.ran.append(amount), name="transfer", args_schema=Broken)
    state = world.run(world.agent(scripted(call("transfer", amount=1)), gate=gate, tools=[tool]))
    assert "schema raised TypeError" in said(state)
    assert world.ran == []


def test_the_asserter_may_use_a_tool_of_its_own(world):
    gate = world.gate(conditions_asserter=lambda *_: world.wipe.invoke({}) == "wiped")
    world.run(world.agent(scripted(call("refund", amount=5), call("wipe")), gate=gate))
    assert world.ran == ["wipe", "refund 5"]
    assert world.outcomes == ["refund asserted", "wipe denied"]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=40)
@given(name=st.sampled_from(["wipe", "Lookup", "lookup ", "refund"]) | st.text(min_size=1), value=JSON)
def test_any_call_gets_one_ruling_and_only_a_granted_one_runs(name, value):
    world = World()
    model = scripted(call(name, amount=value), call("lookup", extra=value))
    world.run(world.agent(model, factory=create_agent, checkpointer=None))
    assert world.ran == ["lookup 1"]
    assert world.outcomes == [f"{name} denied", "lookup granted"]


def test_streaming_is_governed_and_the_caller_is_not():
    world = World()
    agent = world.agent(scripted(call("wipe"), call("refund", amount=5)), checkpointer=None)
    chunks = [world.refund.invoke({"amount": 500}) for _ in agent.stream(PROMPT)]
    assert world.ran == ["refund 500"] * len(chunks)
    assert world.outcomes == ["wipe denied", "refund denied"]


def test_batches_and_event_streams_are_governed():
    world = World("ainvoke")
    agent = world.agent(scripted(call("wipe")), checkpointer=None)

    async def main():
        await agent.abatch([PROMPT, PROMPT])
        async for _ in agent.astream_events(PROMPT):
            pass
        async for _ in agent.astream(PROMPT):
            await world.refund.ainvoke({"amount": 500})
            break

    agent.batch([PROMPT, PROMPT])
    asyncio.run(main())
    assert (world.ran, world.outcomes) == (["refund 500"], ["wipe denied"] * 5)


@pytest.mark.parametrize("blocker", ["bundle_source", "conditions_asserter", "sealer"])
def test_a_blocking_callback_leaves_the_event_loop_free(blocker):
    world, loops = World("ainvoke"), []
    callbacks = {"bundle_source": lambda _: world.bundle, "conditions_asserter": small, "sealer": None}

    def blocking(*args):
        if not loops:  # The gate tries its source when it is built.
            return world.bundle
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loops[0]).result(20)  # Only a free loop can run this.
        world.sealed.append(blocker)
        return blocker == "sealer" or callbacks[blocker](*args)

    gate = world.gate(**{**callbacks, blocker: blocking}, refresh_seconds=0)
    agent = world.agent(scripted(call("refund", amount=5), call("refund", amount=6)), gate=gate, checkpointer=None)

    async def main():
        loops.append(asyncio.get_running_loop())
        await agent.ainvoke(PROMPT)

    asyncio.run(main())
    assert world.ran == ["refund 5", "refund 6"]
    assert len(world.sealed) >= 2 if blocker == "bundle_source" else len(world.sealed) == 2


def test_concurrent_async_calls_are_in_the_sealer_together():
    world, together = World("ainvoke"), threading.Barrier(40)
    gate = world.gate(sealer=lambda *_: world.sealed.append(together.wait(60)))
    world.run(world.agent(scripted([call("lookup") for _ in range(40)]), gate=gate))
    assert len(world.sealed) == len(world.ran) == 40


def test_without_the_framework_the_error_names_the_extra():
    code = "import sys; sys.modules['langchain'] = None; import csoai_extras.deepagents"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[deepagents]"' in done.stderr


def test_the_docs_page(tmp_path):
    run_page("docs/deepagents.md", tmp_path)
