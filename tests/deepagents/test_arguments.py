"""Rules see the arguments as the tool will get them."""

import datetime
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from typing import Annotated

import pydantic.v1
import pytest
from langchain.agents import create_agent
from langchain_core.tools import BaseTool, Tool
from langgraph.prebuilt import InjectedState
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PlainSerializer,
    RootModel,
    SecretStr,
    computed_field,
    create_model,
)

from csoai_extras.deepagents.arguments import as_received
from tests.deepagents.support import call, scripted
from tests.deepagents.world import World, said

Masked = Annotated[int, PlainSerializer(lambda amount: 0)]
SCHEMA = {"type": "object", "properties": {"amount": {"type": "integer"}, "callbacks": {"type": "string"}}}


class Line(BaseModel):
    amount: Masked
    hidden: int = Field(7, exclude=True)

    @computed_field
    def total(self) -> int:
        return 1


@dataclass
class Pair:
    amount: Masked


class Speed(Enum):
    FAST = "fast"


@pytest.mark.parametrize(
    ("kind", "sent", "seen"),
    [
        (Masked, "900", 900),
        (Annotated[int, AfterValidator(lambda euros: euros * 100)], 9, 900),
        (list[Line], [{"amount": "900"}], [{"amount": 900, "hidden": 7}]),
        (dict[int, Pair], {"1": {"amount": 900}}, {"1": {"amount": 900}}),
        (RootModel[list[Masked]], [900], [900]),
        (SecretStr, "root", "root"),
        (Speed, "fast", "fast"),
        (set[str], ["b", "a", "b"], ["a", "b"]),
        (tuple[int, bool], ["1", "yes"], [1, True]),
        (Decimal, 1.5, "1.5"),
        (datetime.date, "2027-01-02", "2027-01-02"),
    ],
)
def test_a_value_is_converted_but_never_masked(kind, sent, seen):
    tool = World().tool(lambda value: None, args_schema=create_model("Args", value=(kind, ...)))
    assert repr(as_received(tool, {"value": sent})) == repr({"value": seen})


class Aliased(BaseModel):
    amount: int = Field(alias="sum", serialization_alias="other")
    tags: list[str] = Field(default_factory=list)
    dropped: int = Field(0, exclude=True)


class OldWithState(pydantic.v1.BaseModel):
    amount: int
    state: Annotated[dict, InjectedState]

    @pydantic.v1.validator("amount")
    def cents(cls, value):
        return value * 100


@pytest.mark.parametrize(("schema", "sent"), [(Aliased, {"sum": "5", "dropped": 1}), (OldWithState, {"amount": 5})])
def test_what_is_recorded_is_what_the_tool_got(world, schema, sent):
    world.policy({"pay": {"record": ["amount", "sum", "other", "tags", "dropped", "state"]}})
    pay = world.tool(lambda state=None, **args: world.ran.append(args), name="pay", args_schema=schema)
    world.run(world.agent(scripted(call("pay", **sent)), factory=create_agent, tools=[pay]))
    assert [world.sealed[0][1].recorded_arguments] == world.ran


def test_a_key_that_the_model_chose_is_not_in_the_reason(world):
    world.policy({"pay": {"require": "args.amount < 100"}})
    schema = create_model("Args", amount=(int, ...), __config__={"extra": "forbid"})
    pay = world.tool(lambda amount: None, name="pay", args_schema=schema)
    world.run(world.agent(scripted(call("pay", amount=1, secret=2)), factory=create_agent, tools=[pay]))
    assert world.sealed[0][1].reason == "the arguments do not fit the tool's schema"


@pytest.mark.parametrize("kind", ["JSON Schema", "no schema"])
def test_arguments_that_nothing_converts_are_validated_before_a_rule_sees_them(world, kind):
    class Plain(BaseTool):
        name: str = "pay"
        description: str = "Pays."

        def _run(self, amount: int):
            world.ran.append(amount)

    world.policy({"pay": {"require": "args.amount != 900"}})
    pay = Plain() if kind == "no schema" else world.tool(Plain()._run, name="pay", args_schema=SCHEMA)
    model = scripted(*(call("pay", amount=amount) for amount in ("900", 900, 5)))
    assert "is not of type 'integer'" in said(world.run(world.agent(model, factory=create_agent, tools=[pay])))
    assert world.ran == [5]


def test_a_tool_of_one_string_cannot_be_given_it_under_another_name_past_a_rule(world):
    world.policy({"shell": {"require": 'args.__arg1 == "ls"'}})
    model = scripted(call("shell", __arg1="ls"), call("shell", other="rm"), call("shell", __arg1=["ls"]))
    world.run(world.agent(model, factory=create_agent, tools=[Tool("shell", world.ran.append, "Runs.")]))
    assert world.ran == ["ls"]


def test_code_that_calls_a_tool_itself(world):
    def outer():
        pay.invoke({"amount": 1, "callbacks": "https://example.org"})
        world.refund.invoke("7")

    world.policy({"outer": "allow", "pay": {"record": ["callbacks"]}, "refund": {"record": ["amount"]}})
    pay = world.tool(lambda **args: None, name="pay", args_schema=SCHEMA)
    world.run(world.agent(scripted(call("outer")), factory=create_agent, tools=[world.tool(outer)]))
    recorded = [ruling.recorded_arguments for _, ruling, _ in world.sealed]
    assert recorded == [None, {"callbacks": "https://example.org"}, {"amount": "7"}]
