"""What the loop may rely on, for every provider, over real sockets."""

import asyncio
import json
import threading
from contextlib import aclosing

import pytest

from midstream.messages import Call, CallResult, Image, Message, Reasoning, Text, Usage
from midstream.models import CallClosed, CallGrew, CallOpened, ModelError, Thinking, Truncated
from tests.models.talk import PRICE, Reply, ask, request, user
from tests.support.loopback import DROP, LIMIT, STALL, HttpError, Raw, Think, ToolCall, call

PREFIXES = ["openai", "openai-chat", "anthropic", "ollama", "openrouter", "gemini", "azure"]
pytestmark = pytest.mark.parametrize("prefix", PREFIXES)


@pytest.fixture
def model(connect, prefix):
    return connect(prefix)


async def failure(model, **fields):
    with pytest.raises(ModelError) as caught:
        await ask(model, **fields)
    return caught.value


async def test_text_and_usage(server, model):
    server.replies.append("Héllo\u2028there 🌊")
    reply = await ask(model)
    assert reply.text == "Héllo\u2028there 🌊"
    assert reply.usage == Usage(100, 4, 40)
    assert all(usage.estimated for usage in reply.of(Usage)[:-1])
    assert "Be brief." in json.dumps(server.requests[0].body)
    assert server.requests[0].headers["content-type"] == "application/json"


async def test_settings_go_into_the_request_and_ours_do_not(server, connect, prefix):
    server.replies.append("Hi.")
    prices = {"input": 10, "output": 1000, "cached": 1}
    model = connect(prefix, temperature=0.3, max_tokens=77, context_tokens=900, prices=prices)
    reply = await ask(model)
    body = server.requests[0].body
    assert body["temperature"] == 0.3 and not {"prices", "context_tokens"} & body.keys()
    assert [value for key, value in body.items() if key.startswith("max_")] == [77]
    assert reply.usage.cost == pytest.approx((600 + 1000 + 40) / 1e6)
    assert model.context_tokens == 900


async def test_a_round_of_reasoning_and_calls_is_accepted_back(server, model):
    calls = [call("price", ticker="ACME"), ToolCall("price", ""), call("price", ticker="B")]
    server.replies += [[Think("Two prices."), "Looking.", *calls], "Done."]
    first = await ask(model, tools=[PRICE])
    assert "".join(delta.text for delta in first.of(Thinking)) == "Two prices."
    assert [part.text for part in first.of(Reasoning)] == ["Two prices."]
    assert first.text == "Looking."
    assert first.calls == [("price", {"ticker": "ACME"}), ("price", {}), ("price", {"ticker": "B"})]
    second = await ask(model, user("Hi."), first.message, first.results(), tools=[PRICE])
    assert second.text == "Done." and not server.requests[1].rejected
    assert "Two prices." in json.dumps(server.requests[1].body)


@pytest.mark.parametrize("other", ["openai", "anthropic", "openai-chat"])
async def test_a_conversation_may_switch_model(server, connect, prefix, other):
    server.replies += [[Think("Private."), "Looking.", call("price")], "Done."]
    first = await ask(connect(other), tools=[PRICE])
    await ask(connect(prefix), user("Hi."), first.message, first.results(), tools=[PRICE])
    assert not server.requests[1].rejected
    assert ("Private." in json.dumps(server.requests[1].body)) == (prefix == other)


async def test_awkward_history_is_made_acceptable(server, model):
    server.replies.append("Fine.")
    history = [
        user("One."),
        Message("assistant", ()),
        user(" "),
        Message("assistant", (Reasoning("Cut here.", {"responses": {"type": "reasoning"}}),)),
        user("Two."),
        Message("assistant", (Text("\n"), Call("functions.price:0", "price", {}))),
        user(CallResult("functions.price:0", "", failed=True)),
        user("Three."),
        Message("assistant", (Image("image/png", "AAAA"),)),
        user(""),
    ]
    assert (await ask(model, *history, tools=[PRICE])).text == "Fine."


async def test_images_reach_the_model_from_people_and_from_calls(server, model):
    server.replies += [call("price"), "Seen."]
    first = await ask(model, tools=[PRICE])
    results = first.results(images=(Image("image/png", "Q0hBUlQ="),))
    await ask(model, user("Look.", Image("image/jpeg", "UEhPVE8=")), first.message, results)
    sent = json.dumps(server.requests[1].body)
    assert sent.count("Q0hBUlQ=") == sent.count("UEhPVE8=") == 1


async def test_text_that_utf8_cannot_hold_is_still_sent(server, model):
    server.replies.append("Fine.")
    assert (await ask(model, user("A file name: \udcff.csv"))).text == "Fine."


async def test_a_call_streams_and_closes_as_soon_as_the_next_begins(server, model):
    closed = threading.Event()
    server.replies.append([call("price", ticker="ACME"), call("price", ticker="B"), closed])
    reply = Reply()
    async for delta in model.stream(request(tools=[PRICE])):
        reply.deltas.append(delta)
        if isinstance(delta, CallClosed):
            closed.set()
    assert len(reply.of(CallGrew)) > 4
    assert "".join(d.text for d in reply.of(CallGrew)) == '{"ticker": "ACME"}{"ticker": "B"}'


async def test_ids_are_unique_in_the_conversation(server, model):
    same = ToolCall("price", "{}", id="call_0")
    server.replies += [same, same]
    first = await ask(model, tools=[PRICE])
    second = await ask(model, user("Hi."), first.message, first.results(), tools=[PRICE])
    assert first.of(CallOpened)[0].id == "call_0" != second.of(CallOpened)[0].id


@pytest.mark.parametrize("arguments", ["", '{"ticker": "AC', '{"ticker": "ACME"}'])
async def test_a_call_at_the_token_limit_is_never_closed(server, model, arguments):
    server.replies.append([call("price", ticker="A"), ToolCall("price", arguments), LIMIT])
    reply = await ask(model, tools=[PRICE])
    assert reply.calls == [("price", {"ticker": "A"})]
    assert reply.of(Truncated) == [Truncated("length")] and not reply.usage.estimated


async def test_a_drop_is_transient_and_closes_no_call(server, model):
    server.replies.append(["So far.", call("price", ticker="A"), DROP])
    reply = Reply()
    assert (await failure(model, tools=[PRICE], into=reply)).kind == "transient"
    assert reply.text == "So far." and reply.calls == []


async def test_a_leaked_call_counts_only_when_tools_were_offered(server, model):
    markup = '<tool_call>\n{"name": "price", "arguments": {"ticker": "A"}}\n</tool_call>'
    server.replies += [markup, markup]
    offered, plain = await ask(model, tools=[PRICE]), await ask(model)
    assert (offered.text, offered.calls) == ("", [("price", {"ticker": "A"})])
    assert (plain.text, plain.calls) == (markup, [])


async def test_closing_stops_the_stream(server, model):
    server.replies.append(["Once", STALL])
    async with aclosing(model.stream(request())) as deltas:
        while isinstance(await anext(deltas), Usage):
            pass
    assert server.requests[0].wait().hung_up


async def test_cancelling_stops_the_stream(server, model):
    server.replies += [["Once", STALL], "Again."]
    reply = Reply()
    task = asyncio.create_task(ask(model, into=reply))
    while not reply.text:
        await asyncio.sleep(0.001)
    task.cancel()
    await asyncio.wait([task])
    assert server.requests[0].wait().hung_up
    assert (await ask(model)).text == "Again."


async def test_a_stalled_stream_times_out(server, connect, prefix):
    server.replies += [["Once", STALL]] * 3
    error = await failure(connect(prefix, stall_timeout=0.2))
    assert error.kind == "transient" and "stall_timeout" in str(error)


async def test_finished_replies_share_a_connection(server, connect, prefix, monkeypatch):
    monkeypatch.setattr("midstream.models.remote._DRAIN_SECONDS", 60)  # The machine may be busy.
    server.replies += ["One.", "Two."]
    model = connect(prefix, context_tokens=1000)
    await ask(model), await ask(model)
    assert server.connections == 1


async def test_many_conversations_stream_at_once(server, model):
    everyone = threading.Event()

    def reply(exchange):
        if len(server.requests) == 12:
            everyone.set()
        return [everyone, "Together."]

    server.replies += [reply] * 12
    replies = await asyncio.gather(*(ask(model) for _ in range(12)))
    assert {reply.text for reply in replies} == {"Together."}


async def test_closing_the_model_spares_a_running_stream(server, model):
    closed = threading.Event()
    server.replies.append(["Once", closed, " more"])
    reply = Reply()
    async for delta in model.stream(request()):
        reply.deltas.append(delta)
        await model.aclose()
        closed.set()
    assert reply.text == "Once more"


def test_one_model_serves_event_loops_in_turn(server, prefix, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-test-key")
    server.replies += ["One.", "Two."]
    model = server.model(prefix)

    async def run():
        async with aclosing(model):
            return (await ask(model)).text

    assert [asyncio.run(run()), asyncio.run(run())] == ["One.", "Two."]


async def test_a_busy_server_is_asked_once_and_its_hint_is_passed_on(server, model):
    server.replies += [HttpError(429), HttpError(529), HttpError(500)]
    errors = [await failure(model) for _ in range(3)]
    assert [(each.kind, each.retry_after) for each in errors] == [
        *[("transient", 0.001)] * 2,
        ("transient", None),
    ]


async def test_a_wrong_model_name_names_the_mend(server, model, prefix):
    server.replies.append(HttpError(404, "model not found"))
    error = await failure(model)
    mend = "ollama pull toy" if prefix == "ollama" else "Check the model's name, 'toy'"
    assert error.kind == "fatal" and mend in str(error)


async def test_overflow_is_told_from_other_faults(server, model):
    server.replies += [HttpError(400, "prompt is too long: 9 > 8"), HttpError(400, "bad top_p")]
    assert [(await failure(model)).kind for _ in range(2)] == ["overflow", "fatal"]


@pytest.mark.parametrize("data", [b'{"error": {"message": "Overloaded"}}', b"[1, 2", b"7"])
async def test_errors_and_nonsense_under_http_200_are_transient(server, model, data):
    server.replies.append(Raw(b"data: %s\n\n" % data))
    assert (await failure(model)).kind == "transient"


@pytest.mark.parametrize("status", [400, 401])
async def test_no_error_shows_the_key(server, connect, prefix, monkeypatch, status):
    name = {"openai-chat": "openai", "azure": "azure_openai"}.get(prefix, prefix).upper()
    monkeypatch.setenv(f"{name}_API_KEY", "made-up-secret")
    server.replies.append(HttpError(status, "We dislike made-up-secret"))
    error = await failure(connect(prefix))
    assert "made-up-secret" in str(server.requests[0].headers)
    assert "made-up-secret" not in str(error) and error.__suppress_context__
    assert (f"{name}_API_KEY" in str(error)) == (status == 401)
