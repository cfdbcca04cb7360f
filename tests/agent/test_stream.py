"""Text is passed on in batches, from callbacks. Nothing is lost there, not even a fault."""

import asyncio
import threading

import pytest

from midstream import Agent
from midstream.messages import Text
from midstream.models import CallClosed, CallGrew, CallOpened, Thinking
from midstream.reply.fences import ReplyParser
from midstream.runtime import stream
from tests.support.agents import python, run
from tests.support.loopback import STALL, Loopback


class Playing:
    """A model that gives deltas, and waits at each event among them."""

    def __init__(self, *steps):
        self.steps = steps

    async def stream(self, request):
        for step in self.steps:
            if isinstance(step, asyncio.Event):
                await step.wait()
            else:
                yield step


@pytest.mark.parametrize(
    ("broken", "reply"),
    [("feed", ["Some text.", STALL]), ("feed", ["Text."]), ("finish", ["Text."])],
    ids=["mid-reply", "in the last text", "at the end"],
)
async def test_a_fault_in_the_parser_fails_the_task(tmp_path, monkeypatch, broken, reply):
    monkeypatch.setattr(ReplyParser, broken, lambda *_: 1 / 0)
    unhandled = []
    asyncio.get_running_loop().set_exception_handler(lambda _, fault: unhandled.append(fault))
    with Loopback(reply) as server:
        agent = Agent(server.model(), workspace=tmp_path, code=False)
        async with agent.conversation() as chat:
            with pytest.raises(ZeroDivisionError):
                async for _ in chat.send("Say something."):
                    pass
        assert server.requests[0].wait().hung_up or STALL not in reply
    assert chat.result.status == "failed" and not unhandled


async def test_what_arrives_together_is_joined_by_kind_and_keeps_its_order():
    one, two, opened, closed = {"id": 1}, {"id": 2}, CallOpened("1", "f"), CallClosed("{}")
    thoughts, texts = [Thinking("a"), Thinking("b")], [Text("e", one), Text("f", one)]
    call = [opened, CallGrew("{"), CallGrew("}"), closed]
    model, got = Playing(*thoughts, "c", "d", *texts, Text("g", two), *call), []
    await stream.ReplyStream(model, None, 1000, got.append, lambda _: None).read()
    joined = [Thinking("ab"), "cd", Text("ef", one), Text("g", two)]
    assert got == [*joined, opened, CallGrew("{}"), closed]


@pytest.mark.parametrize(("crowd", "hold"), [(2, 3600), (1, 0.001)], ids=["alone", "in a crowd"])
async def test_text_does_not_wait_for_the_rest_of_its_line(monkeypatch, crowd, hold):
    monkeypatch.setattr(stream, "_CROWD", crowd)
    monkeypatch.setattr(stream, "_HOLD_SECONDS", hold)
    shown = asyncio.Event()
    await stream.ReplyStream(
        Playing("a", shown), None, 9, lambda _: shown.set(), lambda _: None
    ).read()


async def test_in_a_crowd_a_statement_starts_at_its_newline(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "_CROWD", 1)
    monkeypatch.setattr(stream, "_HOLD_SECONDS", 3600)
    printed = threading.Event()

    def note(chat, event):
        if event.type == "output_written":
            printed.set()

    opening, closing = python("print(6 * 7)").split(")\n")
    with Loopback([opening, 0.01, ")\n", printed, closing], "Done.") as server:
        ran = await run(tmp_path, model=server.model(), on_event=note)
    assert (ran.output, ran.result.answer) == ("42\n", "Done.")
