"""`POST /agui`. Every event is checked against the official models, and every run's order."""

import asyncio
import json
from itertools import count

import pytest
from ag_ui.core import Event
from pydantic import BaseModel, TypeAdapter

from midstream import Agent, Limits, tool
from midstream.apps.server import feed
from midstream.messages import Image
from midstream.models import ScriptedModel
from midstream.models.protocol import ModelError, Thinking
from tests.apps.test_server import NO_CODE, answer, pay, serving
from tests.support.agents import call, python

EVENT = TypeAdapter(Event)
SPANS = {
    "TEXT_MESSAGE": "messageId",
    "REASONING_MESSAGE": "messageId",
    "REASONING": "messageId",
    "TOOL_CALL": "toolCallId",
    "STEP": "stepName",
    "SUBAGENT": "subagentRunId",
}
RUNS = count(1)


def asking(content="Go.", **members):
    messages = [{"id": "m", "role": "user", "content": content}]
    return {"threadId": "t", "runId": f"run-{next(RUNS)}", "messages": messages, **members}


def resuming(run, status="resolved", **payload):
    [interrupt] = run[-1]["outcome"]["interrupts"]
    return asking(resume=[{"interruptId": interrupt["id"], "status": status, "payload": payload}])


async def frames(client, body, last_id=None, stop=lambda line: False):
    """Each event with its id, up to the line that `stop` is true of."""
    headers, found = {"last-event-id": last_id} if last_id else {}, []
    async with client.stream("POST", "/agui", json=body, headers=headers) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        async for line in response.aiter_lines():
            if line.startswith("id: "):
                id = line.removeprefix("id: ")
            elif line.startswith("data: "):
                found.append((id, json.loads(line.removeprefix("data: "))))
            if stop(line):
                break
    return found


async def run(client, body):
    return conforming([event for _, event in await frames(client, body)], body)


def conforming(events, body):
    first, *middle, last = events
    assert first["type"] == "RUN_STARTED" and last["type"] in ("RUN_FINISHED", "RUN_ERROR")
    for event in events:
        assert_nothing_unknown(EVENT.validate_python(event))
        assert None not in event.values()
        if event["type"] in ("RUN_STARTED", "RUN_FINISHED"):
            assert (event["threadId"], event["runId"]) == (body["threadId"], body["runId"])
    opened, used, roles = set(), set(), {None}
    for event in middle:
        kind, _, phase = event["type"].rpartition("_")
        owner = event.get("subagentRunId")
        if event["type"] == "SUBAGENT_STARTED":
            assert event.get("parentSubagentRunId") in roles
            roles.add(owner)
        assert kind != "RUN" and owner in roles
        if kind not in SPANS:
            continue
        span = kind, event[SPANS[kind]], owner
        if phase in ("START", "STARTED"):
            assert span not in used
            opened.add(span)
            used.add(span)
        elif phase in ("END", "FINISHED", "ERROR"):
            opened.remove(span)
        else:
            assert (span in opened) == (phase != "RESULT")
            assert event.get("delta") != ""
    assert not opened or last["type"] == "RUN_ERROR"
    return events


def assert_nothing_unknown(value):
    if isinstance(value, BaseModel):
        assert not value.model_extra
        value = list(vars(value).values())
    for each in value if isinstance(value, list) else ():
        assert_nothing_unknown(each)


def of(events, kind):
    return [event for event in events if event["type"] == kind]


def text(events, kind="TEXT_MESSAGE_CONTENT"):
    return "".join(event["delta"] for event in of(events, kind))


def calls(events):
    """Each call's name, arguments and one result."""
    found = []
    for start in of(events, "TOOL_CALL_START"):
        own = [event for event in events if event.get("toolCallId") == start["toolCallId"]]
        [result] = of(own, "TOOL_CALL_RESULT")
        arguments = json.loads(text(own, "TOOL_CALL_ARGS"))
        found.append((start["toolCallName"], arguments, result["content"].strip()))
    return found


@tool(read_only=True)
def price(ticker: str) -> float:
    """A price."""
    return 2.5


async def test_a_run_has_text_reasoning_code_and_calls_and_resumes_at_any_event(tmp_path):
    code = 'print(price("é\\n"))\n'
    replies = [Thinking("Hm."), "Looking.\n", python(code)], python("1 / 0"), answer("{'a': 1}")
    async with serving(tmp_path, *replies, agent={"tools": [price]}) as client:
        whole = await frames(client, body := asking())
        for index, (id, _) in enumerate(whole):
            assert await frames(client, body, id) == whole[index + 1 :]
        assert await frames(client, body) == whole  # a retry does not run it again
        assert whole[-1][0].startswith(f"{(await client.logged('t'))[-1]['sequence']}.")
    events = conforming([event for _, event in whole], body)
    assert text(events, "REASONING_MESSAGE_CONTENT") == "Hm."
    assert text(events) == 'Looking.\n{"a": 1}'
    block, looked_up, failed, _ = calls(events)
    assert block == ("run_code", {"language": "python", "code": f"{code}\n"}, "2.5")
    assert looked_up == ("price", {"ticker": "é\n"}, "2.5")
    assert "ZeroDivisionError" in failed[2]
    assert "midstream.statement_started" in [each["name"] for each in of(events, "CUSTOM")]
    assert events[-1]["result"] == {"a": 1} and events[-1]["usage"][0]["outputTokens"]


async def test_a_long_tool_gets_heartbeats_and_outlives_its_connection(tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "HEARTBEAT_SECONDS", 0.01)
    release, lines = asyncio.Event(), []

    async def slow() -> str:
        """Takes long."""
        await release.wait()
        return "at last"

    def beats_during_the_call(line):
        lines.append(line)
        return line.startswith(":") and "TOOL_CALL_END" in "".join(lines)

    agent = {"code": False, "tools": [slow]}
    async with serving(tmp_path, call("slow"), "Done.", agent=agent) as client:
        seen = await frames(client, body := asking(), stop=beats_during_the_call)
        release.set()
        seen += await frames(client, body, seen[-1][0])
    events = conforming([event for _, event in seen], body)
    assert calls(events) == [("slow", {}, '"at last"')] and text(events) == "Done."


async def test_an_approval_in_a_role_interrupts_and_the_next_run_goes_on(tmp_path):
    asked = asyncio.Event()
    clerk = ScriptedModel(
        ["```python\npaid = pay(1)\nfinal_", asked.wait, "answer(paid)\n```\n"],
    )
    agent = {"tools": [Agent(clerk, name="clerk", tools=[pay])]}
    async with serving(tmp_path, answer("clerk('Pay.')"), agent=agent) as client:
        first = await run(client, asking())
        asked.set()
        second = await run(client, body := resuming(first, approved=True))
        whole = await frames(client, body)
        assert await frames(client, body, whole[0][0]) == whole[1:]
    [interrupt] = first[-1]["outcome"]["interrupts"]
    assert interrupt["message"] == "Allow pay(amount=1)?"
    assert of(first, "SUBAGENT_FINISHED")[0]["outcome"] == {"type": "suspended"}
    assert of(second, "SUBAGENT_FINISHED")[0]["result"] == second[-1]["result"] == "paid 1"
    made = calls(first + second)
    assert ("pay", {"amount": 1}, '"paid 1"') in made
    assert "".join(each.get("code", "") for _, each, _ in made).endswith("final_answer(paid)\n")


@pytest.mark.parametrize(
    ("status", "approved"), [("resolved", False), ("resolved", "yes"), ("cancelled", True)]
)
async def test_nothing_but_a_plain_yes_approves(tmp_path, status, approved):
    agent = {"code": False, "tools": [pay]}
    async with serving(tmp_path, call("pay", amount=1), "Fine.", agent=agent) as client:
        first = await run(client, asking())
        assert (await client.post("/agui", json=asking("Never mind."))).status_code == 409
        second = await run(client, resuming(first, status, approved=approved, note="Not today."))
    assert calls(first + second) == [("pay", {"amount": 1}, "It was not approved. Not today.")]


async def test_a_fault_a_limit_and_a_cut_each_end_the_run_their_own_way(tmp_path):
    replies = ModelError("No key."), call("price", ticker="A"), ["So", asyncio.Event().wait]
    agent = {"code": False, "tools": [price], "limits": Limits(steps=1)}
    async with serving(tmp_path, *replies, agent=agent) as client:
        failed, limited = [(await run(client, asking()))[-1] for _ in range(2)]
        await frames(client, body := asking(), stop=lambda line: "MESSAGE_CONTENT" in line)
        await client.tell("t", type="cut")
        assert (await run(client, body))[-1]["outcome"] == {"type": "cancelled"}
    assert (failed["code"], failed["message"], limited["code"]) == ("failed", "No key.", "limit")


async def test_a_thread_keeps_its_history_and_takes_context_and_images(tmp_path):
    parts = [
        {"type": "text", "text": "What is this?"},
        {"type": "image", "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}},
        {"type": "audio", "source": {"type": "file", "value": "unusable"}},
    ]
    earlier = [{"id": "e", "role": "assistant", "content": "Welcome."}]
    first, second = asking(parts, context=[{"description": "Town", "value": "Oslo"}]), asking()
    async with serving(tmp_path, "One.", "Two.", agent=NO_CODE) as client:
        for body in (first, second):
            await run(client, body | {"messages": earlier + body["messages"], "threadId": "../T"})
    task, reply, follow_up = client.model.requests[1].messages
    assert all(word in task.text for word in ("What is this?", "Town: Oslo", "Welcome."))
    assert task.parts[1:] == (Image("image/png", "AAAA"),)
    assert (reply.text, follow_up.text) == ("One.", "Go.")
    assert [each.name for each in tmp_path.iterdir()] == ["conversations"]


async def test_bad_input_is_refused_before_any_run_starts(tmp_path):
    async with serving(tmp_path) as client:
        for body, last_id, status, reason in [
            ({"threadId": "t"}, "", 400, "runId"),
            (asking(messages=[]), "", 400, "must be the user's"),
            (asking(" "), "", 400, "empty"),
            (asking(threadId=""), "", 400, "threadId"),
            (asking(), "soon", 400, "Last-Event-ID"),
            (asking(), "7.0", 404, "no run"),
        ]:
            got = await client.post("/agui", json=body, headers={"last-event-id": last_id})
            assert got.status_code == status and reason in got.json()["error"]
    assert not list(tmp_path.iterdir())


async def test_a_message_replaces_a_run_whose_client_hung_up(tmp_path):
    replies = ["Wrong way", asyncio.Event().wait], "Right way."
    async with serving(tmp_path, *replies, agent={"code": False}) as client:
        async with client.stream("POST", "/agui", json=asking()) as response:
            await anext(line async for line in response.aiter_lines() if "TEXT_MESSAGE" in line)
        while any(each.streams for each in client.server.hub.awake):
            await asyncio.sleep(0.01)
        assert (await run(client, asking("Never mind.")))[-1]["result"] == "Right way."
