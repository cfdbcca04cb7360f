"""An agent behind someone's own API: deps, history, hooks, failures, types and replays."""

import asyncio
import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from midstream import LATER, TEMPORARY, Abort, Agent, Context, MidstreamError, TaskFailed, tool
from midstream import events as e
from midstream.models import ModelError, ReplayModel, ScriptedModel
from midstream.store.export import to_jsonl
from midstream.store.log import Log
from tests.support.agents import call, python


class Ticket(BaseModel):
    title: str


def agent(*replies, **options):
    return Agent(ScriptedModel(*replies), **{"workspace": TEMPORARY} | options)


def test_deps_reach_tools_roles_and_hooks_and_nothing_else():
    seen = []

    def whose(ctx: Context[dict]) -> int:
        seen.append(("tool", ctx.deps["secret"]))
        return 1

    helper = Agent(
        name="helper",
        tools=[whose],
        instructions=lambda ctx: seen.append(("role", ctx.deps["secret"])) or "",
    )
    main = agent(
        python("final_answer(helper('Look.'))"),
        python("final_answer(whose())"),
        tools=[helper],
        check=lambda ctx, answer: seen.append(("check", ctx.deps["secret"])),
    )
    result = main.run("Go.", deps={"secret": "walrus"})
    assert seen == [("role", "walrus"), ("tool", "walrus"), ("check", "walrus")]
    assert "walrus" not in repr(main.model.requests) + to_jsonl(Log().events(result.conversation))
    assert "whose() -> int" in main.model.requests[1].system


async def test_tenants_share_no_files_and_sharing_the_default_warns(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    Path(".env").write_text("KEY=1")
    code = python("import os\nseen = os.listdir()\nopen('mine', 'w').close()\nfinal_answer(seen)")
    apart = agent(code, code)
    assert [each.answer for each in await asyncio.gather(apart.arun("A"), apart.arun("B"))] == [
        [],
        [],
    ]
    assert "TEMPORARY" not in caplog.text
    both = asyncio.Barrier(2)
    shared = agent([both.wait, code], [both.wait, code], workspace=None)
    await asyncio.gather(shared.arun("A"), shared.arun("B"))
    assert "TEMPORARY" in caplog.text


def test_history_goes_through_json_without_a_log(private_home):
    theirs = [
        {"role": "user", "content": "Price of A?"},
        {"role": "assistant", "content": None, "tool_calls": [
            {"id": "c1", "type": "function", "function": {"name": "price", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "c1", "content": "41"},
        {"role": "assistant", "content": "It is 41."},
    ]  # fmt: skip
    chat = agent("42.", "43.", log=False)
    stored = json.dumps([each.to_dict() for each in chat.run("Plus one?", history=theirs).history])
    chat.run("Again?", history=json.loads(stored))
    said = " ".join(each.text for each in chat.model.requests[1].messages)
    assert all(part in said for part in ("Price of A?", "41", "Plus one?", "42.", "Again?"))
    assert not (private_home / "log.db").exists()


def test_conversations_are_named_listed_resumed_and_deleted(any_store):
    desk = agent(
        python("rows = list(range(300_000))\nfinal_answer(1)"), python("final_answer(len(rows))")
    )
    desk.run("Count.", id="ticket-42")
    assert desk.run("Again.", resume="ticket-42").answer == 300_000
    assert [each.id for each in desk.list_conversations("count")] == ["ticket-42"]
    desk.delete_conversation("ticket-42")
    assert desk.list_conversations() == []


LATER_PROGRAM = """
import sys
from midstream import LATER, Agent, tool
from midstream.models import ScriptedModel

@tool(approve=True)
def pay(amount: int, fee: int = 1) -> str:
    print("PAID", amount, fee, file=open("ledger", "a"))
    return "receipt 7"

def reply(request):
    assert any("receipt 7" in each.text for each in request.messages)
    return "```python\\nfinal_answer(kept)\\n```"

agent = Agent(ScriptedModel(reply), tools=[pay], approve=LATER, workspace="work")
print(agent.run(resume="order", approvals={sys.argv[1]: True}).answer)
"""


def test_an_answer_sent_by_three_processes_at_once_makes_the_call_once(any_store, tmp_path):
    @tool(approve=True)
    def pay(amount: int, fee: int = 1) -> str:
        raise AssertionError

    (work := tmp_path / "work").mkdir()
    code = python("kept = 5\npay('20')\npay(30)")
    waiting = agent(code, tools=[pay], approve=LATER, workspace=work).run("Pay.", id="order")
    [asked] = waiting.pending
    assert (waiting.status, asked.arguments) == ("waiting", {"amount": 20, "fee": 1})
    command = [sys.executable, "-c", LATER_PROGRAM, asked.id]
    others = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) for _ in range(3)]
    assert [each.communicate()[0] for each in others] == [b"5\n"] * 3
    assert (tmp_path / "ledger").read_text() == "PAID 20 1\n"


def test_a_check_may_be_async_is_capped_and_its_bug_fails_at_once():
    async def long_enough(answer):
        return None if len(answer) > 3 else "Say more."

    checked = agent("No.", "Not today.", check=long_enough, code=False)
    assert checked.run("Go.").answer == "Not today."
    assert "Say more." in checked.model.requests[1].messages[-1].text
    stubborn = agent(*(f"{n}" for n in range(30)), check=long_enough, code=False)
    ended = stubborn.run("Go.")
    assert ended.status == "limit" and "Say more" in ended.detail
    assert len(stubborn.model.requests) < 6
    with pytest.raises(TaskFailed) as failed:
        agent("One.", check=lambda answer: 1 / 0, code=False).run("Go.")
    assert isinstance(failed.value.__cause__.__cause__, ZeroDivisionError)


def test_around_call_wraps_tools_and_roles_and_abort_ends_the_task():
    def double(n: int) -> int:
        return 2 * n

    async def around(call, proceed):
        seen.append(call.tool)
        if call.arguments.get("n") == 13:
            raise Abort("Unlucky.")
        return await proceed()

    seen, tools = [], [double, Agent(name="helper", code=False)]
    code = "double(1)\nhelper('Hi.')\ntry:\n    double(13)\nexcept Exception:\n    double(2)"
    with pytest.raises(TaskFailed, match="Unlucky") as failed:
        agent(python(code), "Hello.", tools=tools, around_call=around).run("Go.")
    assert seen == ["double", "helper", "double"] and failed.value.result.usage.output_tokens


def test_a_tools_fault_is_logged_in_full_and_scrubbed_for_the_model(caplog, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-test-4f9a1c77e2b04d6a")

    def fetch() -> str:
        raise ConnectionError("GET /?key=sk-test-4f9a1c77e2b04d6a")

    failing = agent(python("fetch()"), ModelError("No credit."), tools=[fetch])
    with caplog.at_level(logging.INFO), pytest.raises(TaskFailed) as failed:
        failing.run("Go.")
    assert "in fetch" in caplog.text and "4f9a1c" not in repr(failing.model.requests)
    assert isinstance(failed.value.__cause__, ModelError)
    logged = [event for _, event in Log().events(failed.value.result.conversation)]
    assert [each.text for each in logged if isinstance(each, e.SystemPromptSet)] == [
        failing.model.requests[0].system
    ]


def test_a_typed_answers_text_streams():
    events, typed = (
        [],
        agent(call("final_answer", value={"title": "A long title"}), output=Ticket, code=False),
    )
    assert typed.run("Go.", on_event=events.append).answer == Ticket(title="A long title")
    pieces = [each.text for each in events if isinstance(each, e.AnswerWritten)]
    assert len(pieces) > 1 and "A long title" in "".join(pieces)


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]],
    ids=lambda c: c[0],
)
def test_type_checkers_know_the_answers_type(tmp_path, checker):
    (tmp_path / "app.py").write_text(
        "from typing import assert_type\nfrom midstream import Agent\nclass Ticket: ...\n"
        "assert_type(Agent(output=Ticket).run('Go.').answer, Ticket)\n"
        "assert_type(Agent(output=list[Ticket]).run('Go.').answer, list[Ticket])\n"
    )
    cache = ["--cache-dir", str(Path(__file__).parents[2] / ".mypy_cache")] * (checker[0] == "mypy")
    command = [sys.executable, "-m", *checker, *cache, "app.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("native", [False, True])
def test_a_logged_run_replays_with_its_roles_cuts_and_fresh_tools(tmp_path, native):
    def price() -> int:
        return prices.pop()

    prices = [7, 5]
    blocks = [
        "x = price()\n1 / 0\nnever()",
        "final_answer([x, helper('Add.')])",
        "final_answer(x + 1)",
    ]
    replies = [call("run_code", code=each) if native else python(each) for each in blocks]
    live = agent(
        *replies, tools=[price, Agent(name="helper")], protocol="native" if native else None
    )
    first = live.run("Go.")
    (path := tmp_path / "run.jsonl").write_text(to_jsonl(Log().events(first.conversation)))
    model = ReplayModel(path if native else first.conversation)
    replay = live.replace(model=model, protocol=None)
    assert (first.answer, replay.run("Go.").answer, model.unused) == ([5, 6], [7, 8], 0)
    with pytest.raises(MidstreamError, match="left the recorded one"):
        replay.run("Stop.")
