"""Cuts, approvals, typed answers and limits."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import aclosing, closing
from datetime import date

import pytest
from pydantic import BaseModel

from midstream import Agent, Limits, MidstreamError, Sandbox, Tool, tool
from midstream import events as e
from midstream.messages import Usage
from midstream.models import ModelError, ScriptedModel
from tests.support.agents import call, python, run

SPIN = "x = 1\nwhile True:\n    pass\nopen('late', 'w')"
NO_IMAGE = Sandbox(launcher="sh -c 'echo no such image >&2' sh")


def never():
    return asyncio.Event().wait()


def cut_at(kind, number=1, note=""):
    seen = []

    def on_event(chat, event):
        if isinstance(event, kind):
            seen.append(event)
            if len(seen) == number:
                chat.cut(note)

    return on_event


async def drain(events):
    return [event async for event in events]


async def test_variables_and_history_last_between_tasks(tmp_path):
    model = ScriptedModel(python("x = 20\nfinal_answer('set')"), python("final_answer(x + 1)"))
    async with Agent(model, workspace=tmp_path).conversation() as chat:
        await drain(chat.send("Set it."))
        assert (await drain(chat.send("Add one.")))[-1].answer == 21
        assert list(await chat.variables()) == ["x"]
    first, second = (request.messages for request in model.requests)
    assert second[: len(first)] == first


async def test_a_cut_with_a_note_stops_the_statement_and_goes_on(tmp_path):
    ran = await run(
        tmp_path,
        python(SPIN),
        python("final_answer(x)"),
        on_event=cut_at(e.StatementStarted, 2, "Just give x."),
    )
    assert ran.endings == ["person", "answer"] and ran.result.answer == 1
    assert ran.feedback(1) == "Just give x." and "late" not in ran.reply(1).text
    assert not (tmp_path / "late").exists()


async def test_no_statement_starts_after_a_cut(tmp_path):
    class Lump:
        async def stream(self, request):
            yield python("x = 1\nopen('late', 'w')")

    ran = await run(tmp_path, model=Lump(), on_event=cut_at(e.StatementEnded))
    assert ran.result.status == "cut"
    assert [status for _, status in ran.statements] == ["done", "skipped"]


async def test_a_cut_while_the_model_writes_keeps_what_it_wrote(tmp_path):
    ran = await run(tmp_path, ["I will", never], "Fine.", on_event=cut_at(e.TextWritten, 2, "No."))
    assert [message.text for message in ran.history[1:4:2]] == ["I will", "No."]


async def test_a_cut_before_the_first_token(tmp_path):
    ran = await run(tmp_path, [never], on_event=cut_at(e.StepStarted))
    assert ran.result.status == "cut"
    assert "stopped before you replied" in ran.history[1].text


async def test_a_cut_call_is_reported_as_unknown(tmp_path):
    started = asyncio.Event()

    @tool
    async def pay():
        started.set()
        await never()

    model = ScriptedModel(python("pay()"))
    async with Agent(model, tools=[pay], workspace=tmp_path).conversation() as chat:
        task = asyncio.create_task(drain(chat.send("Pay.")))
        await started.wait()
        chat.cut()
        await task
        assert "whether it took effect is unknown" in chat.history[-1].text


async def test_leaving_the_events_cuts_the_task(tmp_path):
    model = ScriptedModel(python(SPIN), "Next.")
    async with Agent(model, workspace=tmp_path).conversation() as chat:
        async with aclosing(chat.send("Spin.")) as events:
            async for event in events:
                if isinstance(event, e.StatementEnded):
                    break
        assert (await drain(chat.send("Go on.")))[-1].answer == "Next."


async def test_a_person_can_run_code_in_the_kernel(tmp_path):
    model = ScriptedModel(python("final_answer(rate)"))
    async with Agent(model, workspace=tmp_path).conversation() as chat:
        assert (await drain(chat.execute("rate = 3\nrate * 2")))[-1].answer == "Output:\n6"
        assert (await drain(chat.execute("1 / 0")))[-1].status == "failed"
        await drain(chat.execute("unsaid = 1", remember=False))
        assert len(chat.history) == 2 and "unsaid" in await chat.variables()
        assert (await drain(chat.send("The rate?")))[-1].answer == 3
    assert "rate = 3" in model.requests[0].messages[0].text


@pytest.fixture
def pay():
    paid = []

    @tool(approve=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    pay.paid = paid
    return pay


async def test_an_approval_pauses_one_call_and_its_wait_is_not_timed(tmp_path, pay, clock):
    async def approve(request):
        clock.advance(3)
        return request.arguments["amount"] < 100 or "Too much."

    code = "for amount in (5, 500, 6):\n    try: pay(amount)\n    except Exception: pass"
    options = {"tools": [pay], "approve": approve, "limits": Limits(timeout=2)}
    ran = await run(tmp_path, python(code), "Done.", **options)
    assert pay.paid == [5] and ran.endings[0] == "refused" and "Too much." in ran.feedback(1)


@pytest.mark.parametrize("reply", [python("pay(1)"), call("pay", amount=1)])
async def test_with_nobody_to_ask_the_answer_is_no(tmp_path, pay, reply):
    ran = await run(tmp_path, reply, "Done.", tools=[pay])
    assert not pay.paid and "nobody to ask" in ran.feedback(1)


async def test_a_pattern_asks_and_such_a_read_never_starts_early(tmp_path):
    asked = []

    @tool(read_only=True)
    def get_secret(name: str) -> str:
        return name

    code = python("a = get_secret('a')\nb = get_secret('b')")
    ran = await run(tmp_path, code, "Ok.", tools=[get_secret], ask="get_*", approve=asked.append)
    assert [each.arguments for each in asked] == [{"name": "a"}] and not ran.of(e.CallStarted)


async def test_asking_about_run_code_steps_through_statements(tmp_path):
    def approve(request):
        return "2" not in request.arguments["code"]

    ran = await run(tmp_path, python("a = 1\nb = 2\nc = 3"), "Ok.", ask="run_code", approve=approve)
    assert ran.statements[:2] == [("a = 1", "done"), ("b = 2", "skipped")]
    assert len(ran.of(e.StatementStarted)) == 1


async def test_a_cut_ends_a_wait_for_approval(tmp_path, pay):
    async def approve(request):
        await never()

    options = {"approve": approve, "on_event": cut_at(e.ApprovalRequested)}
    ran = await run(tmp_path, python("pay(1)"), tools=[pay], **options)
    assert ran.result.status == "cut" and not pay.paid


class Booking(BaseModel):
    berth: int
    day: date


@pytest.mark.parametrize(
    ("protocol", "wrong", "right"),
    [
        (
            "fence",
            python("final_answer({'berth': 'x'})"),
            python("import datetime\nfinal_answer({'berth': 4, 'day': datetime.date(2031, 5, 6)})"),
        ),
        ("fence", "Berth four.", '```json\n{"berth": 4, "day": "2031-05-06"}\n```'),
        (
            "native",
            call("final_answer", value={"berth": 4}),
            call("final_answer", value={"berth": 4, "day": "2031-05-06"}),
        ),
    ],
)
async def test_an_answer_is_validated(tmp_path, protocol, wrong, right):
    ran = await run(tmp_path, wrong, right, output=Booking, protocol=protocol)
    assert ran.result.answer == Booking(berth=4, day=date(2031, 5, 6))
    assert ran.events[-1].answer == {"berth": 4, "day": "2031-05-06"}
    assert "value" in ran.feedback(1)
    request = ran.model.requests[0]
    assert "berth" in request.system + str(request.tools)


@pytest.mark.parametrize(
    ("limits", "steps"),
    [(Limits(steps=2), 2), (Limits(tokens=2500), 3), (Limits(cost=0.15), 2)],
)
async def test_a_limit_is_a_result_and_the_work_stays(tmp_path, limits, steps):
    reply = [Usage(900, 100, cost=0.1), python("open('work', 'a').write('x');")]
    ran = await run(tmp_path, *[reply] * 5, limits=limits)
    assert ran.result.status == "limit" and "limit" in ran.result.detail
    assert (tmp_path / "work").read_text() == "x" * steps
    assert ran.result.usage.input_tokens == 900 * steps and not ran.result.usage.estimated


async def test_the_time_limit_stops_a_running_statement(tmp_path):
    ran = await run(tmp_path, python(SPIN), limits=Limits(seconds=0.5))
    assert ran.result.status == "limit"


async def test_a_reply_that_never_ends_is_ended(tmp_path):
    class Endless:
        async def stream(self, request):
            while True:
                yield "and on "

    ran = await run(tmp_path, model=Endless(), limits=Limits(reply_tokens=500))
    assert ran.result.status == "limit" and len(ran.result.answer) <= 4000


async def test_a_cost_limit_without_a_price_is_said_to_have_no_effect(tmp_path):
    ran = await run(tmp_path, "Hi.", limits=Limits(cost=1))
    assert any("no price" in notice.text for notice in ran.of(e.Notice))


def test_run_raises_a_fault_that_a_person_must_mend(tmp_path):
    with pytest.raises(MidstreamError, match="Set the key"):
        Agent(ScriptedModel(ModelError("Set the key.")), workspace=tmp_path).run("Go.")


def test_a_bug_in_a_users_model_is_raised(tmp_path):
    with pytest.raises(ZeroDivisionError):
        Agent(ScriptedModel(["```python\nx = 1\n", ZeroDivisionError()]), workspace=tmp_path).run(
            "?"
        )


async def test_run_works_inside_a_running_event_loop(tmp_path):
    assert Agent(ScriptedModel(python("final_answer(3)")), workspace=tmp_path).run("?").answer == 3


@pytest.mark.parametrize(
    "options", [{"protocol": "xml"}, {"kernel": "mine"}, {"model": 3}, {"tools": ["price"]}]
)
def test_wrong_options_are_refused(options):
    with pytest.raises(MidstreamError):
        Agent(**options)


def test_importing_loads_no_heavy_dependency():
    code = "import sys; from midstream import *; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    heavy = {"pydantic", "jsonschema", "openai", "anthropic", "mcp", "rich", "torch", "typer"}
    assert "midstream.agent" in loaded.split() and not heavy & set(loaded.split())


async def test_another_model_takes_over_the_kernel_history_and_tools(tmp_path):
    @tool
    def ping() -> str:
        """Answers."""
        return "pong"

    second = ScriptedModel(call("run_code", code="final_answer([x, ping()])"))
    second.protocol = "native"
    agent = Agent(ScriptedModel(python("x = 7"), "Set."), tools=[ping], workspace=tmp_path)
    async with agent.conversation() as chat:
        [_ async for _ in chat.send("Set x.")]
        before = chat.history
        await chat.switch_model(second)
        [_ async for _ in chat.send("Read x.")]
        assert chat.tools == (ping,)
        assert chat.backend in ("bubblewrap", "landlock", "seatbelt")
    assert chat.result.answer == [7, "pong"]
    assert second.requests[0].messages[:-1] == before and second.requests[0].tools


def test_a_lone_task_asks_the_model_while_its_kernel_starts(tmp_path):
    def reply(request):
        (tmp_path / "asked").touch()
        return python("final_answer(6 * 7)")

    waiting = """sh -c 'until [ -e asked ]; do sleep 0.01; done; exec "$@"' sh"""
    sandbox = Sandbox(launcher=waiting, python=sys.executable)
    assert Agent(ScriptedModel(reply), workspace=tmp_path, sandbox=sandbox).run("Go.").answer == 42


def test_a_kernel_that_cannot_start_fails_only_a_task_that_needs_it(tmp_path):
    paid, events = [], []
    pay = Tool(lambda: paid.append(1), name="pay", description="", parameters={"type": "object"})
    model = ScriptedModel(python("pay()"), call("pay"), "Done.")
    agent = Agent(model, tools=[pay], workspace=tmp_path, sandbox=NO_IMAGE)
    with pytest.raises(MidstreamError, match=r"did not start.*no such image.*the launcher"):
        agent.run("Go.", on_event=events.append)
    assert not paid and isinstance(events[-1], e.TaskEnded)
    assert (agent.run("Go.").answer, paid) == ("Done.", [1])


def test_a_kernel_that_cannot_start_is_not_taken_for_unreadable_docs(tmp_path):
    agent = Agent(ScriptedModel(), docs="json", workspace=tmp_path, sandbox=NO_IMAGE)
    with pytest.raises(MidstreamError, match=r"did not start.*no such image"):
        agent.run("Go.")


async def test_cancelling_a_lone_task_does_not_wait_for_its_kernel_to_start(tmp_path):
    events = []
    silent = Sandbox(launcher="sh -c 'touch launched; cat >/dev/null' sh")
    agent = Agent(ScriptedModel(python("x = 1")), workspace=tmp_path, sandbox=silent)
    task = asyncio.create_task(agent.arun("Go.", on_event=events.append))
    while not ((tmp_path / "launched").exists() and e.ReplyEnded in map(type, events)):
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task], timeout=60)
    assert task.cancelled() and isinstance(events[-1], e.TaskEnded)


async def test_a_conversation_that_is_not_open_cannot_be_marked(tmp_path):
    with pytest.raises(MidstreamError, match="not open"):
        await Agent(ScriptedModel(), workspace=tmp_path).conversation().mark(True)


async def test_a_step_is_committed_while_the_model_thinks(tmp_path, private_home, monkeypatch):
    monkeypatch.setattr("midstream.store.journal.LONGEST_DELAY", 3600)

    async def until_it_is_stored():
        with closing(sqlite3.connect(private_home / "log.db")) as reader:
            while not reader.execute("SELECT 1 FROM events WHERE type = 'step_ended'").fetchall():
                await asyncio.sleep(0.01)

    ran = await run(tmp_path, python("print(1)"), [until_it_is_stored, "Done."])
    assert ran.result.answer == "Done."


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Eager tasks came with Python 3.12.")
async def test_it_runs_on_a_loop_that_starts_tasks_eagerly_as_textuals_does(tmp_path):
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    agent = Agent(ScriptedModel(python("final_answer(x + 1)")), workspace=tmp_path)
    async with agent.conversation() as chat:
        assert (await drain(chat.execute("x = 1\nx")))[-1].answer == "Output:\n1"
        events = await drain(chat.send("Add one."))
    assert chat.result.answer == 2 and isinstance(events[3], e.StepStarted)
