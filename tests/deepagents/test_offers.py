"""Which tools the model is offered."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain.agents.structured_output import ToolStrategy
from pydantic import BaseModel

from tests.deepagents.support import ScriptedModel, call, delegate, scripted
from tests.deepagents.world import small

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")


def offers(world, **options):
    model = scripted()
    world.run(world.agent(model, factory=create_agent, **options))
    return model.offers[0]


@pytest.mark.parametrize("kind", ["general-purpose", "declared", "fork", "compiled", "deep"])
def test_an_agent_and_its_subagents_are_offered_only_what_could_be_allowed(world, kind):
    world.policy({"task": "allow", "lookup": "allow", "refund": "ask", "wipe": "deny"})
    model = scripted(delegate("work", kind))
    world.run(world.agent(model, subagents=world.subagents(kind, model)))
    assert model.offers[0] == {"task", "lookup", "refund"}
    assert model.offers[1] - {"task"} == {"lookup", "refund"}


def test_mappings_exemptions_and_conditions(world):
    assert offers(world) == {"lookup"}
    assert offers(world, gate=world.gate(conditions_asserter=small)) == {"lookup", "refund"}
    gate = world.gate(capability_map={"wipe": "lookup", "lookup": "other"}, ungoverned_tools={"refund"})
    assert offers(world, gate=gate) == {"wipe", "refund"}


def test_a_new_policy_changes_the_next_request(world):
    model = scripted(call("change"))
    world.policy({"change": "allow"})
    change = world.tool(lambda: world.policy({"wipe": "allow"}), name="change")
    world.run(world.agent(model, factory=create_agent, tools=[change]))
    assert model.offers == [{"change"}, {"wipe"}]


def test_with_no_governance_yet_the_tools_stay_so_that_the_model_is_told_why(world):
    world.bundle = None
    assert offers(world) == {"lookup", "refund", "wipe"}


def test_a_remote_subagents_tools_go_unless_exempt(world):
    world.policy({"*_async_task": "allow"})
    model = scripted()
    remote = {"name": "far", "description": "Remote.", "graph_id": "graph"}
    world.run(world.agent(model, subagents=[remote], gate=world.gate(ungoverned_tools={"update_async_task"})))
    assert model.offers == [{"check_async_task", "cancel_async_task", "update_async_task"}]


def test_structured_output_needs_no_grant(world):
    class Verdict(BaseModel):
        good: bool

    world.policy({"other": "allow"})
    model = scripted(call("Verdict", good=True))
    state = world.run(
        world.agent(model, factory=create_agent, response_format=ToolStrategy(Verdict), checkpointer=None)
    )
    assert (model.offers, state["structured_response"]) == ([{"Verdict"}], Verdict(good=True))


def test_a_tool_that_the_request_demands_stays(world):
    class Demands(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return handler(request.override(tool_choice="wipe"))

        async def awrap_model_call(self, request, handler):
            return await self.wrap_model_call(request, handler)

    assert offers(world, after=[Demands()]) == {"lookup", "wipe"}


def test_an_agent_with_no_gate_is_offered_everything(world):
    world.gate()
    world.run(create_agent(model := scripted(), world.tools))
    assert model.offers == [{"lookup", "refund", "wipe"}]


def test_with_nothing_to_offer_the_model_is_bound_to_no_tools(world):
    class Strict(ScriptedModel):
        def bind_tools(self, tools, **kwargs):
            assert tools, "a provider refuses an empty list"
            return super().bind_tools(tools, **kwargs)

    world.policy({"other": "allow"})
    world.run(world.agent(model := Strict(scripts={}), factory=create_agent))
    assert model.offers == [set()]


def test_a_model_that_a_tool_binds_for_itself_keeps_its_schema(world):
    helper = scripted()
    ask = world.tool(lambda: helper.bind_tools([{"name": "Verdict"}]).invoke("Judge.").text, name="ask")
    world.policy({"ask": "allow"})
    world.run(world.agent(scripted(call("ask")), factory=create_agent, tools=[ask]))
    assert helper.offers == [{"Verdict"}]
