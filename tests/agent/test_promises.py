"""Nothing runs twice or in half, what is reported is true, and every task ends."""

import asyncio
import threading

import anyio
import pytest
from pydantic import BaseModel, field_serializer

from midstream import Agent, Limits, TaskFailed, tool
from midstream import events as e
from midstream.models import ModelError, ScriptedModel
from tests.support.agents import call, python, run
from tests.support.loopback import End, Loopback

DROP = ModelError("It dropped.", "transient")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(who: str) -> str:
        paid.append(who)
        return "ok"

    return pay


def until(condition):
    async def wait():
        while not condition():
            await asyncio.sleep(0.005)

    return wait


async def test_a_block_that_is_resent_after_two_drops_pays_each_once(tmp_path, pay, paid):
    a, b, c = (f"_ = pay({who!r})\n" for who in "abc")
    await run(
        tmp_path,
        ["```python\n" + a + "_ = p", until(lambda: paid), DROP],
        ["```python\n" + a + b + "_ = p", until(lambda: len(paid) > 1), DROP],
        python(a + b + c),
        "Paid.",
        tools=[pay],
    )
    assert paid == ["a", "b", "c"]


async def test_a_reply_that_is_resent_after_a_drop_in_its_second_block(tmp_path, pay, paid):
    start = python("_ = pay('a')") + "```python\n_ = pay('b')\n"
    dropped = [start + "_ = p", until(lambda: len(paid) > 1), DROP]
    await run(tmp_path, dropped, start + "_ = pay('c')\n```\n", "Paid.", tools=[pay])
    assert paid == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("prefix", "reason"),
    [
        ("gemini", "content_filter: RECITATION"),
        ("openai-chat", "a_reason_of_next_year"),
        ("anthropic", "a_reason_of_next_year"),
        ("anthropic", "refusal"),
        ("openai", "a_reason_of_next_year"),
    ],
)
async def test_only_a_normal_stop_reason_proves_the_last_line_whole(tmp_path, prefix, reason):
    (tmp_path / "build").mkdir()
    with Loopback(["```bash\nrm -r build", End(reason)], default="Stopped.") as server:
        ran = await run(tmp_path, model=server.model(prefix), protocol="fence")
    assert (tmp_path / "build").exists() and ran.endings[0] == "limit"


async def test_a_refused_call_is_not_listed_as_called_even_if_the_code_catches_it(tmp_path, pay):
    code = python("try:\n    pay('a')\nexcept Exception:\n    pass\nprint('on')")
    ran = await run(tmp_path, code, "Fine.", tools=[pay], ask=["pay"], approve=lambda _: False)
    assert "Tools called" not in ran.feedback(1) and "Not called: pay('a')" in ran.feedback(1)
    assert not ran.of(e.CallStarted)


async def test_a_call_that_is_cut_while_it_waits_for_approval_was_not_made(tmp_path, pay):
    def cut(chat, event):
        if isinstance(event, e.ApprovalRequested):
            chat.cut("Wait.")

    async def never(_):
        await asyncio.Event().wait()

    options = {"tools": [pay], "ask": ["pay"], "approve": never, "on_event": cut}
    ran = await run(tmp_path, python("pay('a')"), "Fine.", **options)
    told = ran.history[2].text
    assert "Tools called" not in told and "Not called: pay('a')" in told
    assert ran.of(e.ApprovalAnswered)[0].cancelled


async def test_a_sync_tool_that_outlives_a_cut_is_running_and_its_end_is_reported(tmp_path):
    began, release, seen = threading.Event(), threading.Event(), []

    def transfer() -> str:
        began.set()
        release.wait()
        return "sent"

    model = ScriptedModel(python("transfer()"), "It was sent.")
    agent = Agent(model, tools=[transfer], workspace=tmp_path)
    async with agent.conversation(on_event=seen.append) as chat:
        async for event in chat.send("Send it."):
            if isinstance(event, e.CallStarted):
                await until(began.is_set)()
                chat.cut()
        kinds = {type(event) for event in seen}
        assert e.CallDetached in kinds and e.CallEnded not in kinds
        assert "still running" in chat.history[-1].text
        release.set()
        await until(lambda: isinstance(seen[-1], e.CallEnded))()
        assert (seen[-1].status, seen[-1].result) == ("done", '"sent"')
        _ = [event async for event in chat.send("Well?")]
    assert "sent" in "".join(message.text for message in model.requests[-1].messages[2:])


async def test_a_task_that_is_stopped_before_its_first_token_is_no_part_of_the_next(tmp_path):
    model = ScriptedModel([asyncio.Event().wait], "Nine.")
    async with Agent(model, workspace=tmp_path).conversation() as chat:
        async for event in chat.send("Delete the orders table"):
            if isinstance(event, e.StepStarted):
                await until(lambda: model.requests)()
                chat.cut()
        _ = [event async for event in chat.send("How many customers are there?")]
    text = "\n".join(message.text for message in model.requests[-1].messages)
    assert text.index("Delete") < text.index("Do not do it") < text.index("How many")


async def test_a_stop_by_the_program_is_not_put_down_to_the_user(tmp_path):
    def shut_down(chat, event):
        if isinstance(event, e.StatementStarted):
            chat.abort("The server shut down.")

    ran = await run(tmp_path, python("import time; time.sleep(60)"), on_event=shut_down)
    assert (ran.result.status, ran.result.detail) == ("failed", "The server shut down.")
    assert ran.endings == ["stopped"] and "user" not in ran.history[-1].text


async def test_an_ask_pattern_forgives_separators_and_warns_if_it_matches_nothing(tmp_path):
    def delete_user(name: str) -> None: ...

    seen, model = [], ScriptedModel(call("delete_user", name="a"), "No.")
    agent = Agent(model, tools=[delete_user], ask=["delete-user", "dorp_*"], code=False)
    await agent.arun("Go.", on_event=seen.append)
    [warning] = [event.text for event in seen if isinstance(event, e.Notice)]
    assert "dorp_*" in warning and any(isinstance(event, e.ApprovalRequested) for event in seen)


async def test_approve_on_a_tool_is_a_predicate_of_its_arguments(tmp_path):
    @tool(approve=lambda amount: amount > 100)
    def refund(order: str, amount: int) -> None: ...

    code = python("refund('a', 5)\nrefund('b', 500)")
    ran = await run(tmp_path, code, "Done.", tools=[refund], approve=lambda _: True)
    assert [event.arguments["order"] for event in ran.of(e.ApprovalRequested)] == ["b"]


@pytest.mark.parametrize(("own", "callers"), [(False, True), (True, False), (True, True)])
async def test_a_role_and_its_caller_must_both_approve(tmp_path, pay, paid, own, callers):
    model = ScriptedModel(python("pay('a')"), "Over.")
    clerk = Agent(model, name="clerk", tools=[pay], ask=["pay"], approve=lambda _: own)
    await run(tmp_path, python("clerk('Pay.')"), "Done.", tools=[clerk], approve=lambda _: callers)
    assert paid == ["a"] * (own and callers)


async def test_an_answer_that_cannot_be_serialised_ends_the_task(tmp_path):
    class Odd(BaseModel):
        n: int

        @field_serializer("n")
        def fail(self, _):
            raise ValueError("no JSON for you")

    model = ScriptedModel(call("final_answer", value={"n": 1}))
    with pytest.raises(TaskFailed, match="no JSON for you"):
        await Agent(model, output=Odd, code=False, limits=Limits(seconds=60)).arun("Go.")


async def test_a_listener_that_raises_at_the_start_stops_the_task(tmp_path):
    def refuse(event):
        if isinstance(event, e.TaskStarted):
            raise PermissionError("Over quota.")

    model = ScriptedModel("Hi.")
    with pytest.raises(TaskFailed) as failed:
        await Agent(model, workspace=tmp_path).arun("Go.", on_event=refuse)
    assert isinstance(failed.value.__cause__, PermissionError) and not model.requests


async def test_an_async_listener_is_awaited_and_may_cut_at_the_start(tmp_path):
    async def cut(event):
        await asyncio.sleep(0.01)
        if isinstance(event, e.TaskStarted):
            chat.cut()

    model = ScriptedModel("Hi.")
    async with Agent(model, workspace=tmp_path).conversation(on_event=cut) as chat:
        _ = [event async for event in chat.send("Go.")]
    assert chat.result.status == "cut" and not model.requests


async def test_a_cancel_scope_ends_the_task_and_keeps_its_variables(tmp_path):
    first = python("total = 42\nprint('set')\nimport time; time.sleep(60)")
    model = ScriptedModel(first, python("final_answer(total)"))
    agent = Agent(model, workspace=tmp_path)
    with anyio.CancelScope() as scope:  # As Starlette's is, when the client hangs up.
        async with agent.conversation() as chat:
            async for event in chat.send("Go."):
                if isinstance(event, e.OutputWritten):
                    scope.cancel()
    assert chat.result.status == "cut"
    assert (await agent.arun("And?", resume=chat.id)).answer == 42
    assert "killed" not in "".join(message.text for message in model.requests[-1].messages)


async def test_a_read_only_tool_that_is_added_to_ask_is_asked_about(tmp_path):
    @tool(read_only=True)
    def price(ticker: str) -> int:
        return 2

    model = ScriptedModel(python("final_answer([price(t) for t in 'AB'])"))
    agent = Agent(model, tools=[price], workspace=tmp_path, approve=lambda _: True)
    async with agent.conversation() as chat:
        chat.ask.append("price")
        asked = [x async for x in chat.send("Go.") if isinstance(x, e.ApprovalRequested)]
    assert chat.result.answer == [2, 2] and len(asked) == 2


async def test_a_cut_reaches_a_role_inside_a_role_before_its_tool_starts(tmp_path):
    def pay() -> None:
        paid.append(1)

    def cut_at_the_yes(chat, event):
        if isinstance(event, e.ApprovalAnswered):
            chat.cut()

    paid, role = [], Agent(name="r0", tools=[tool(pay, approve=True)])
    for number in 1, 2, 3:
        role = Agent(name=f"r{number}", tools=[role])
    replies = [python(f"r{number}('Go.')") for number in (3, 2, 1, 0)] + [python("pay()")]
    options = {"tools": [role], "approve": lambda _: True, "on_event": cut_at_the_yes}
    assert (await run(tmp_path, *replies, **options)).result.status == "cut" and not paid


async def test_a_listener_that_raised_hears_the_next_task(tmp_path):
    def listen(event):
        heard.append(event)
        if len(heard) == 1:
            raise ValueError("once")

    heard, agent = [], Agent(ScriptedModel("Two."), workspace=tmp_path, code=False)
    async with agent.conversation(on_event=listen) as chat:
        for task in "First.", "Second.":
            _ = [event async for event in chat.send(task)]
    assert [each.task for each in heard if isinstance(each, e.TaskStarted)] == ["First.", "Second."]
    assert [each.status for each in heard if isinstance(each, e.TaskEnded)] == ["answered"]
