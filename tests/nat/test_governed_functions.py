"""One `csoai_governance` entry governs every function, however NAT builds or calls it."""

import asyncio
import importlib
import json
import sys
from collections.abc import Iterable
from datetime import date
from enum import Enum
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, field_serializer

from csoai_extras.gate import GovernanceDenied
from csoai_extras.nat.middleware.arguments import arguments_of
from tests.nat.workflows import (
    governance,
    records,
    run_calls,
    run_once,
    run_script,
    scripted,
    started,
    story,
    tools,
    write_workflow,
)

importlib.import_module("odd_components")
importlib.import_module("scripted_model")

RAN = scripted.RAN
UNDER_100 = {"require": "args.amount < 100"}
REFUSED = "GovernanceDenied: Governance refused"


def refund(amount, name="refund"):
    return [name, {"order": "A-17", "amount": amount}]


def amounts():
    return [arguments["amount"] for _, arguments in RAN]


def test_calls_are_judged_and_recorded_with_their_results(tmp_path):
    entry = governance(tmp_path, {"refund": UNDER_100 | {"record": ["amount"]}, "fail": "allow"}, agent="support")
    config = write_workflow(tmp_path, entry, functions=tools("refund", "fail", "delete_customer"))
    results = run_script(config, [refund("50"), refund("900"), ["delete_customer", "c"], ["fail", "no stock"]])
    assert [results[0], results[3]] == ["refunded 50", "RuntimeError: no stock"]
    assert results[1].startswith(REFUSED) and "args.amount < 100" in results[1]
    assert [name for name, _ in RAN] == ["refund", "fail"]
    assert story(tmp_path) == [
        ("refund", "granted", "returned"),
        ("refund", "denied", None),
        ("delete_customer", "denied", None),
        ("fail", "granted", "raised"),
    ]
    first = records(tmp_path)[0]
    assert (first.arguments, first.agent, first.subagent) == ({"amount": 50}, "support", None)


GROUPS = {
    "no include": {"_type": "tools", "tools": ["refund"]},
    "include": {"_type": "tools", "tools": ["refund"], "include": ["refund"]},
    "not included": {"_type": "tools", "tools": ["refund", "fail"], "include": ["fail"]},
    "excluded": {"_type": "tools", "tools": ["refund", "fail"], "exclude": ["refund"]},
    "listing the entry too": {"_type": "tools", "tools": ["refund"], "middleware": ["governance"]},
    "per user": {"_type": "per_user_tools", "tools": ["refund"]},
    "added later": {"_type": "growing"},
}


@pytest.mark.parametrize("group", GROUPS.values(), ids=GROUPS)
def test_a_member_of_a_group(tmp_path, group):
    workflow = {"_type": "per_user_script" if "per_user" in group["_type"] else "script"}
    entry = governance(tmp_path, {"shop__refund": UNDER_100})
    sections = {"function_groups": {"shop": group}, "functions": tools("fail"), "workflow": workflow}
    run_script(write_workflow(tmp_path, entry, **sections), [refund(5, "shop__refund"), refund(900, "shop__refund")])
    assert amounts() == [5]
    assert story(tmp_path) == [("shop__refund", "granted", "returned"), ("shop__refund", "denied", None)]


def test_each_users_own_function_and_a_shared_one(tmp_path):
    functions = tools("refund", _type="per_user_tool") | tools("lookup_order")
    entry = governance(tmp_path, {"refund": UNDER_100})
    config = write_workflow(tmp_path, entry, functions=functions, workflow={"_type": "per_user_script"})

    async def main():
        async with started(config) as sessions:
            for user in ("Ana", "Bo", "Ana"):
                await run_once(sessions, [refund(5), refund(900), ["lookup_order", "A-17"]], user=user)

    asyncio.run(main())
    assert amounts() == [5, 5, 5]
    assert [outcome for _, outcome, _ in story(tmp_path)] == ["granted", "denied", "denied"] * 3


def test_an_ungoverned_workflow_in_the_same_process_is_left_alone(tmp_path):
    sections = {"functions": tools("refund", _type="per_user_tool"), "workflow": {"_type": "per_user_script"}}

    async def main():
        async with started(write_workflow(tmp_path, governance(tmp_path, {"fail": "allow"}), **sections)) as governed:
            async with started(write_workflow(tmp_path, None, **sections)) as free:
                await run_once(free, [refund(1)])
            await run_once(governed, [refund(2)])

    asyncio.run(main())
    assert amounts() == [1]


def test_functions_built_before_the_entry_or_after_the_start(tmp_path):
    from nat.builder.workflow_builder import WorkflowBuilder

    from csoai_extras.nat.register import GovernanceConfig

    async def main():
        RAN.clear()
        async with WorkflowBuilder() as builder:
            early = await builder.add_function("early", scripted.ToolConfig(tool="fail"))
            group = await builder.add_function_group("shop", scripted.GroupConfig(tools=["fail"]))
            [member] = (await group.get_all_functions()).values()
            await builder.set_workflow(scripted.ScriptConfig())
            await builder.add_middleware("governance", GovernanceConfig(**governance(tmp_path, {"other": "allow"})))
            await builder.build()
            late = await builder.add_function(name="late", config=scripted.ToolConfig(tool="fail"))
            late.configure_middleware([])
            for function in (early, member, late):
                with pytest.raises(GovernanceDenied):
                    await function.acall_invoke("now")

    asyncio.run(main())
    assert (RAN, [tool for tool, _, _ in story(tmp_path)]) == ([], ["early", "shop__fail", "late"])


@pytest.mark.parametrize("order", [["governance", "inflate"], ["inflate", "governance"]])
def test_the_call_is_judged_as_other_middleware_changed_it(tmp_path, order):
    config = write_workflow(tmp_path, governance(tmp_path, {"refund": UNDER_100}), functions=tools("refund"))
    content = json.loads(config.read_text())
    content["middleware"]["inflate"] = {"_type": "inflate", "register_workflow_functions": True}
    content["middleware"] = {name: content["middleware"][name] for name in order}
    config.write_text(json.dumps(content))
    run_script(config, [refund(0.5), refund(9)])
    assert amounts() == [50]


@pytest.mark.parametrize("at_once", [False, True])
def test_each_repeat_of_a_call_needs_its_own_approval(tmp_path, at_once):
    replies = iter(["yes", "no", "no"])

    async def answer(text):
        return next(replies)

    sections = {"middleware": {"again": {"_type": "repeat", "at_once": at_once}}}
    entry, functions = governance(tmp_path, {"refund": "ask"}), tools("refund", middleware=["again"])
    run_script(write_workflow(tmp_path, entry, functions=functions, **sections), [refund(900)], answer=answer)
    assert amounts() == [900]
    outcomes = [record.outcome for record in records(tmp_path)]
    assert (outcomes.count("approved"), outcomes.count("rejected")) == (1, 2 if at_once else 1)


def test_an_answer_from_a_cache_is_not_recorded_as_a_start(tmp_path):
    middleware = {"cache": {"_type": "cache", "enabled_mode": "always"}}
    entry, functions = governance(tmp_path, {"refund": "allow"}), tools("refund", middleware=["cache"])
    results = run_script(write_workflow(tmp_path, entry, functions=functions, middleware=middleware), [refund(5)] * 2)
    assert (results, amounts()) == (["refunded 5"] * 2, [5])
    assert story(tmp_path) == [("refund", "granted", "returned")]


def test_a_call_that_is_stopped_is_recorded_as_cancelled(tmp_path):
    config = write_workflow(tmp_path, governance(tmp_path, {"hang": "allow"}), functions=tools("hang"))

    async def main():
        async with started(config) as sessions:
            task = asyncio.create_task(run_once(sessions, [["hang", "x"]]))
            while not RAN:
                await asyncio.sleep(0.005)
            task.cancel()
            await asyncio.wait([task])

    asyncio.run(main())
    assert story(tmp_path) == [("hang", "granted", "cancelled")]


def test_streams(tmp_path):
    entry = governance(tmp_path, {"count": {"require": "args.up_to < 5"}, "fail": "allow"})
    config = write_workflow(tmp_path, entry, functions=tools("count", "fail"))

    async def main():
        async with started(config) as sessions:
            count, fail = await sessions.shared_builder.get_functions(["count", "fail"])
            assert [number async for number in count.astream(3)] == [1, 2, 3]
            with pytest.raises(GovernanceDenied):
                await anext(count.astream(9))
            with pytest.raises(RuntimeError):
                await anext(fail.astream("no"))
            await anext(count.astream(4))  # Its reader leaves.
            await anext(kept := count.astream(2))
        assert story(tmp_path)[-1] == ("count", "granted", "cancelled")
        await kept.aclose()

    asyncio.run(main())
    assert [list(arguments.values()) for _, arguments in RAN] == [[3], ["no"], [4], [2]]
    assert [status for _, _, status in story(tmp_path)] == ["returned", None, "raised", "cancelled", "cancelled"]


def test_a_streams_reader_is_not_taken_for_the_stream(tmp_path):
    entry = governance(tmp_path, {"count": "allow", "lookup_order": "allow"})
    config = write_workflow(tmp_path, entry, functions=tools("count", "lookup_order"), workflow={"_type": "streamer"})

    async def main():
        async with started(config) as sessions:
            return await run_once(sessions, "go", stream=True)

    assert asyncio.run(main()) == "1 was shipped2 was shipped"
    assert [record.subagent for record in records(tmp_path)] == [None] * 3
    assert len({record.run_id for record in records(tmp_path)}) == 1


def test_a_function_class_has_one_record_for_each_start(tmp_path):
    config = write_workflow(
        tmp_path, governance(tmp_path, {"mirror": "allow"}), functions={"mirror": {"_type": "echo"}}
    )

    async def main():
        async with started(config) as sessions:
            mirror = await sessions.shared_builder.get_function("mirror")
            return [[chunk async for chunk in mirror.astream("once")], await mirror.ainvoke("again")]

    assert asyncio.run(main()) == [["once"], "inner"]
    assert [(r.tool, r.subagent) for r in records(tmp_path)] == [("mirror", None), ("mirror", None), ("mirror",) * 2]


def test_a_budget_counts_within_one_run_and_its_nested_functions(tmp_path):
    from nat.builder.context import Context

    policy = {"helper": "allow", "refund": {"budgets": [{"max": 3, "per": "run"}]}}
    functions = tools("refund") | {"helper": {"_type": "script"}}
    config = write_workflow(tmp_path, governance(tmp_path, policy), functions=functions)
    calls = [[refund(1), refund(1)], ["helper", json.dumps([refund(2), refund(3)])]]

    async def main():
        async with started(config) as sessions:
            with Context.scope(workflow_run_id="chosen by the client"):
                await asyncio.gather(run_once(sessions, calls), run_once(sessions, calls))
                await run_once(sessions, calls)

    asyncio.run(main())
    assert sorted(amounts()) == [1] * 6 + [2] * 3
    assert {r.subagent for r in records(tmp_path) if not r.allowed} == {"helper"}


def test_repeating_the_entry_function_does_not_renew_a_runs_budget(tmp_path):
    entry = governance(tmp_path, {"refund": {"budgets": [{"max": 1, "per": "run"}]}})
    sections = {"middleware": {"again": {"_type": "repeat"}}, "workflow": {"_type": "script", "middleware": ["again"]}}
    run_script(write_workflow(tmp_path, entry, functions=tools("refund"), **sections), [refund(1)])
    assert amounts() == [1]


def test_the_gates_options(tmp_path):
    options = {"capability_map": {"refund": "pay"}, "ungoverned_tools": "lookup_order", "state": tmp_path / "state.db"}
    entry = governance(tmp_path, {"pay": UNDER_100}, keep_arguments=True, **options)
    config = write_workflow(tmp_path, entry, functions=tools("refund", "lookup_order"))
    run_script(config, [refund(5), ["lookup_order", "A-17"]])
    assert [(r.capability, r.outcome) for r in records(tmp_path)] == [("pay", "granted"), ("lookup_order", "exempt")]
    assert records(tmp_path)[1].arguments == {"order": "A-17"}
    assert (tmp_path / "state.db").is_file()


class Speed(Enum):
    FAST = "fast"


class Line(BaseModel):
    amount: int = Field(exclude=True)
    to: str = Field(alias="recipient")

    @field_serializer("to")
    def hide(self, to):
        return "hidden"


class Payment(BaseModel):
    lines: list[Line]
    day: date
    speed: Speed = Speed.FAST
    tags: Iterable[str] = ()


def test_rules_see_the_values_that_the_function_gets(tmp_path):
    def pay(payment: Payment) -> str:
        return "".join(payment.tags)

    def note(fields: dict) -> str:
        return "noted"

    def blob(data: bytes) -> str:
        return "stored"

    policy = {"pay": {"record": ["lines", "day", "speed"]}, "note": {"record": ["fields"]}, "blob": "allow"}
    payment = {"lines": [{"amount": "900", "recipient": "Bo"}], "day": "2027-01-02", "tags": ["a", "b"]}
    calls = [("pay", payment), ("note", {"a": 1}), ("blob", {"data": "x"})]
    assert run_calls(tmp_path, calls, [pay, note, blob], **governance(tmp_path, policy)) == ["ab", "noted", "stored"]
    assert [record.arguments for record in records(tmp_path)[:2]] == [
        {"lines": [{"amount": 900, "to": "Bo"}], "day": "2027-01-02", "speed": "fast"},
        {"fields": {"a": 1}},
    ]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


class Anything(BaseModel, extra="allow"):
    value: Any


@given(JSON, JSON)
def test_json_arguments_reach_the_gate_unchanged(value, extra):
    function = SimpleNamespace(input_schema=Anything, input_class=Anything)
    arguments = arguments_of(function, Anything(value=Anything(value=value), extra=extra), of_mcp=False)
    assert json.dumps(arguments) == json.dumps({"value": {"value": value}, "extra": extra})


def agent(model, *tool_names):
    return {"_type": "tool_calling_agent", "llm_name": model, "tool_names": tool_names}


@pytest.mark.parametrize("stream", [False, True])
def test_a_real_agent_and_its_subagent_read_their_refusals(tmp_path, stream):
    llms = {
        "boss": {"_type": "scripted", "calls": [["clerk", {"input_message": "Go."}], ["fail", {"message": "x"}]]},
        "clerk": {"_type": "scripted", "calls": [refund(5, "shop__refund"), refund("900", "shop__refund")]},
    }
    config = write_workflow(
        tmp_path,
        governance(tmp_path, {"clerk": "allow", "shop__refund": UNDER_100}),
        llms=llms,
        function_groups={"shop": GROUPS["no include"]},
        functions=tools("fail") | {"clerk": agent("clerk", "shop")},
        workflow=agent("boss", "clerk", "fail"),
    )

    async def main():
        async with started(config) as sessions:
            return await run_once(sessions, "Go.", stream=stream)

    said = asyncio.run(main())
    assert "refunded 5" in said and "args.amount < 100" in said and said.count("did not run") >= 2
    assert [name for name, _ in RAN] == ["refund"]
    assert {(r.tool, r.outcome, r.subagent) for r in records(tmp_path)} == {
        ("clerk", "granted", None),
        ("fail", "denied", None),
        ("shop__refund", "granted", "clerk"),
        ("shop__refund", "denied", "clerk"),
    }


@pytest.mark.parametrize(("client", "workflow"), [("mcp_client", "script"), ("per_user_mcp_client", "per_user_script")])
def test_nats_mcp_client_reaches_a_real_server_only_as_allowed(tmp_path, client, workflow):
    words = [Path(__file__).with_name("mcp_shop.py"), tmp_path / "done.txt"]
    shop = {"_type": client, "server": {"transport": "stdio", "command": sys.executable, "args": words}}
    entry = governance(tmp_path, {"shop__refund": {"require": "args.amount == null || args.amount < 100"}})
    config = write_workflow(tmp_path, entry, function_groups={"shop": shop}, workflow={"_type": workflow})
    # NAT does not send a null, so for None the server would use its default of 1000.
    calls = [
        *(refund(amount, "shop__refund") for amount in (5, 900, None)),
        ["shop__delete_customer", {"customer": "c"}],
    ]
    results = run_script(config, calls)
    assert (tmp_path / "done.txt").read_text() == "refunded 5 of A-17\n"
    assert [result.startswith(REFUSED) for result in results] == [False, True, True, True]
