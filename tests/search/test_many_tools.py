import json
from dataclasses import asdict

import pytest

from midstream import Agent, Limits, Tool
from midstream import events as e
from midstream.apps.mcp.offer import run_code_listed
from midstream.messages import Call
from midstream.models import ScriptedModel
from tests.support.agents import call, python, run

TASK = "Book a ferry from Oslo."
STUB = "book_ferry(from_: str, seats: int = 1)"
SETUPS = {"fence": {"protocol": "fence"}, "native": {"protocol": "native"}, "no": {"code": False}}


def make(name, description, properties, function=lambda **_: 0, **options):
    schema = {"type": "object", "properties": properties, "required": [*properties][:1]}
    return Tool(function, name=name, description=description, parameters=schema, **options)


FERRY = make(
    "book_ferry",
    "Book seats on a ferry.",
    {"from": {"type": "string"}, "seats": {"type": "integer", "default": 1}},
    lambda **given: f"booked from {given['from']}",
)
TIDES = make("tides", "When the water is high.", {}, lambda: "noon", read_only=True)
FILLER = [
    make(f"gauge_{n}", f"Reads gauge {n}. " + "It is a dial. " * 30, {"unit": {"type": "string"}})
    for n in range(998)
]
TOOLS = [*FILLER, FERRY, TIDES]
FEW = {"tools": TOOLS[-5:], "limits": Limits(listed_tools=4)}


def using(setup, name, **arguments):
    if setup == "fence":
        return python(f"print({name}(**{arguments}))")
    if name == "search_tools":
        return call(name, **arguments)
    return call("call_tool", name=name, arguments=arguments)


async def do(chat, task):
    return [event async for event in chat.send(task)]


@pytest.mark.parametrize("setup", SETUPS)
async def test_a_thousand_tools_are_found_and_called_under_one_short_prompt(tmp_path, setup):
    model = ScriptedModel(
        using(setup, "book_ferry", from_="Oslo"),
        using(setup, "search_tools", query="high water"),
        using(setup, "tides"),
        "Done.",
        "Read.",
    )
    async with Agent(
        model, tools=TOOLS, workspace=tmp_path, **SETUPS[setup]
    ).conversation() as chat:
        events = await do(chat, TASK)
        await do(chat, "Read every gauge.")
    told = [request.messages[-1].text for request in model.requests]
    assert STUB in told[0] and told[0].endswith(f"Task: {TASK}") and "tides" not in told[0]
    assert "booked from Oslo" in told[1] and "When the water is high." in told[2]
    assert "noon" in told[3]
    called = [event.tool for event in events if isinstance(event, e.CallStarted)]
    assert called == ["book_ferry", "search_tools", "tides"]

    (system, specs), *others = {
        (r.system, json.dumps([*map(asdict, r.tools)])) for r in model.requests
    }
    assert not others and "gauge" not in system + specs and "print(search_tools" not in system
    assert told[4].count("gauge_") == 5 and len(system + specs + told[4]) < 6_000
    # A provider may refuse a history that calls a tool which the request does not have.
    parts = [part for message in model.requests[-1].messages for part in message.parts]
    assert all(f'"{part.name}"' in specs for part in parts if isinstance(part, Call))


async def test_at_the_threshold_all_are_listed(tmp_path):
    ran = await run(tmp_path, "Done.", tools=TOOLS[-5:], limits=Limits(listed_tools=5), code=False)
    assert [spec.name for spec in ran.model.requests[0].tools] == [t.name for t in TOOLS[-5:]]
    assert ran.history[0].text == "Do the task."


async def test_roles_and_tools_with_pythons_names_stay_listed(tmp_path):
    tools = [*FEW["tools"], Agent(name="clerk"), make("sum", "Adds.", {})]
    ran = await run(tmp_path, "Done.", **FEW | {"tools": tools}, code=False)
    names = [spec.name for spec in ran.model.requests[0].tools]
    assert names == ["sum", "clerk", "search_tools", "call_tool"]


async def test_a_dispatched_call_is_checked_and_approved_as_the_real_one(tmp_path):
    ran = await run(
        tmp_path,
        using("no", "book_boat"),
        using("no", "book_ferry", seats=2),
        using("no", "call_tool"),
        using("no", "book_ferry", from_="Oslo"),
        call("tides"),
        "Done.",
        ask=["book_*"],
        code=False,
        **FEW,
    )
    assert "no function named 'book_boat'. Find one with search_tools." in ran.feedback(1)
    assert f"Usage: {STUB}" in ran.feedback(2)
    assert "Call call_tool directly." in ran.feedback(3)
    assert [(x.tool, x.arguments) for x in ran.of(e.ApprovalRequested)] == [
        ("book_ferry", {"from": "Oslo", "seats": 1})
    ]
    assert [event.tool for event in ran.of(e.CallStarted)] == ["tides"]


@pytest.mark.parametrize("setup", ["fence", "no"])
async def test_they_are_found_after_a_resume(tmp_path, setup):
    options = {"workspace": tmp_path, **FEW, **SETUPS[setup]}
    first = await Agent(ScriptedModel("Which day?"), **options).arun(TASK)
    model = ScriptedModel(using(setup, "book_ferry", from_="Oslo"), "Done.")
    await Agent(model, **options).arun("Today's ferry, at high water.", resume=first.conversation)
    task = model.requests[0].messages[-1].text
    assert "tides(" in task and STUB not in task and STUB in model.requests[0].messages[0].text
    assert "booked from Oslo" in model.requests[1].messages[-1].text


async def test_a_summary_keeps_the_tools_for_the_task(tmp_path):
    model = ScriptedModel(
        python("print('x' * 7900)"),
        "I printed.",
        using("fence", "book_ferry", from_="Oslo"),
        "Done.",
    )
    limits = Limits(listed_tools=4, context_tokens=2_500)
    await Agent(model, tools=FEW["tools"], workspace=tmp_path, limits=limits).arun(TASK)
    (summary,) = model.requests[2].messages
    assert "I printed." in summary.text and STUB in summary.text
    assert "booked from Oslo" in model.requests[3].messages[-1].text


async def test_they_outlive_the_worker_and_a_near_miss_is_named(tmp_path):
    replies = ["book_ferries('Oslo')", "import os; os._exit(1)", "final_answer(tides())"]
    ran = await run(tmp_path, *map(python, replies), tools=TOOLS)
    assert "The nearest functions that exist: book_ferry." in ran.feedback(1)
    assert ran.result.answer == "noon"


async def test_an_mcp_client_is_offered_the_search_and_not_the_list(tmp_path):
    async with Agent(ScriptedModel(), tools=TOOLS, workspace=tmp_path).conversation() as chat:
        description = run_code_listed(str(tmp_path), chat.tools).description
    assert "def search_tools(query: str)" in description and "1,000" in description
    assert len(description) < 1_000
