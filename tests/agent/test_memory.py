"""Resuming, compaction and traces."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from midstream import Agent, Limits, MidstreamError, tool
from midstream import events as e
from midstream.messages import Usage
from midstream.models import ModelError, ScriptedModel
from midstream.store.log import Log
from tests.support import loopback
from tests.support.agents import python, run


def test_resume_brings_back_history_and_variables_and_runs_nothing_again(tmp_path):
    code = """import math
open('runs', 'a').write('x')
class Boat:
    def area(self): return math.pi * size
boat, size, numbers = Boat(), 1, (n for n in range(3))
final_answer('set')"""
    first = Agent(ScriptedModel(python(code)), workspace=tmp_path).run("Set up.")
    model = ScriptedModel(python("size = 2\nfinal_answer(round(boat.area()))"))
    second = Agent(model, workspace=tmp_path).run("Area?", resume=first.conversation)
    assert (second.answer, second.conversation) == (6, first.conversation)
    assert (tmp_path / "runs").read_text() == "x"
    texts = [message.text for message in model.requests[0].messages]
    assert (texts[0], texts[-1]) == ("Set up.", "Area?")
    assert "numbers could not be kept" in texts[-2] and "was not saved" not in texts[-2]


async def test_a_conversation_has_one_writer(tmp_path):
    agent = Agent(ScriptedModel(), workspace=tmp_path)
    async with agent.conversation() as chat:
        with pytest.raises(MidstreamError, match="open elsewhere"):
            await agent.arun("Go.", resume=chat.id)


def is_summary(request):
    return "Summarise it" in request.messages[-1].text


async def test_a_long_conversation_is_compacted_before_it_overflows(tmp_path):
    steps = iter(range(60))

    def reply(request):
        if is_summary(request):
            return "Counting is under way."
        return python(
            f"count = {next(steps)}\nprint('x' * 400)\nif count == 59: final_answer(count)"
        )

    ran = await run(tmp_path, *[reply] * 99, limits=Limits(steps=99, context_tokens=3000))
    assert ran.result.answer == 59
    requests = ran.model.requests
    sizes = [len(each.system) + sum(len(m.text) for m in each.messages) for each in requests]
    assert max(sizes) < 3000 * 4
    compactions = ran.of(e.HistoryCompacted)
    assert 1 <= len(compactions) <= 5
    summary = compactions[-1].messages[0].text
    assert (
        "Counting is under way." in summary and "count: " in summary and "Do the task." in summary
    )
    ordinary = [each.messages for each in requests if not is_summary(each)]
    rewritten = [b for a, b in zip(ordinary, ordinary[1:], strict=False) if b[: len(a)] != a]  # noqa: RUF007
    assert len(rewritten) == len(compactions)

    id = ran.result.conversation
    assert sum(isinstance(event, e.StepEnded) for _, event in Log().events(id)) == 60
    assert Log().conversations()[0].usage.input_tokens == ran.result.usage.input_tokens
    async with Agent(ScriptedModel(), workspace=tmp_path).conversation(resume=id) as chat:
        assert chat.history[: len(ran.history)] == ran.history


@pytest.mark.parametrize("summary", ["We set x.", loopback.HttpError(400, "No.")])
async def test_it_is_compacted_when_the_provider_says_so(tmp_path, summary):
    full = loopback.HttpError(400, "Too long.", "context_length_exceeded")
    script = python("x = 5\nprint('y' * 7000)"), full, summary, python("final_answer(x)")
    with loopback.Loopback(*script) as server:
        ran = await run(tmp_path, model=server.model())
    assert ran.result.answer == 5
    assert len(str(server.requests[3].body)) < len(str(server.requests[1].body)) / 2


async def test_a_task_that_can_never_fit_says_so(tmp_path):
    ran = await run(tmp_path, ModelError("Too long.", "overflow"))
    assert ran.result.status == "failed" and "do not fit" in ran.result.detail


async def test_spans_follow_the_genai_conventions(tmp_path, monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)

    @tool
    def fail(secret: str) -> None:
        with provider.get_tracer("app").start_as_current_span("query"):
            pass
        raise ValueError

    scout = Agent(ScriptedModel(python("fail('hush')"), "No."), name="scout", tools=[fail])
    with provider.get_tracer("app").start_as_current_span("request"):
        await run(tmp_path, [Usage(70, 9), python("final_answer(scout('Go.'))")], tools=[scout])
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
    tree = {(spans[s.parent.span_id].name, s.name) for s in spans.values() if s.parent}
    assert tree == {
        ("request", "invoke_agent agent"),
        ("invoke_agent agent", "chat scripted"),
        ("invoke_agent agent", "execute_tool scout"),
        ("execute_tool scout", "invoke_agent scout"),
        ("invoke_agent scout", "chat scripted"),
        ("invoke_agent scout", "execute_tool fail"),
        ("execute_tool fail", "query"),
    }
    attributes = [dict(span.attributes) for span in spans.values()]
    assert any(each.get("gen_ai.usage.input_tokens") == 70 for each in attributes)
    assert [each["gen_ai.tool.name"] for each in attributes if "error.type" in each] == ["fail"]
    assert "hush" not in str(attributes)
