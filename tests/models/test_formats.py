"""What is particular to one provider. All streams here are constructed."""

import json
from dataclasses import replace

import pytest

from midstream.events import Notice
from midstream.messages import Call, CallResult, Image, Message, Reasoning, Text, Usage
from midstream.models import CallOpened, ModelError, Truncated
from tests.models.talk import PRICE, ask, user
from tests.support.loopback import HttpError, Raw, Think, call


def events(*values):
    return [Raw(f"data: {json.dumps(value)}\n\n".encode()) for value in values]


def chunks(*deltas, finish="stop", **last):
    choices = [{"choices": [{"delta": delta}]} for delta in deltas]
    return events(*choices, {"choices": [{"finish_reason": finish}], **last})


def fragment(name=None, arguments="{}", **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


async def send_back(server, model, first):
    server.replies.append("Done.")
    await ask(model, user("Hi."), first.message, first.results(), tools=[PRICE])
    assert not server.requests[-1].rejected
    return server.requests[-1].body


async def test_anthropic_caches_streams_calls_finely_and_counts_input_first(server, connect):
    server.replies.append([Think("Hm."), call("price")])
    model = connect("anthropic")
    first = await ask(model, tools=[PRICE])
    assert first.deltas[0] == Usage(100, 1, 40, estimated=True)
    body = await send_back(server, model, first)
    assert body["tools"][0]["eager_input_streaming"] is True
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "seal-0"}
    assert body["messages"][1]["content"][0] == thinking
    ends = [body["system"][-1], *(message["content"][-1] for message in body["messages"])]
    assert ["cache_control" in block for block in ends] == [True, True, False, True]


async def test_anthropic_redacted_thinking_refusal_and_cache_writes(server, connect):
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 1000, "output_tokens": 1}
    redacted = {"type": "redacted_thinking", "data": "opaque"}
    server.replies += [
        events(
            {"type": "message_start", "message": {"usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": redacted},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "refusal"}},
        ),
        "Done.",
    ]
    model = connect("anthropic", prices={"input": 1, "output": 0, "cache_write": 2})
    first = await ask(model)
    assert first.usage == Usage(1010, 1, 0, 2010 / 1e6) and first.of(Truncated) == [
        Truncated("filter", "refusal")
    ]
    turn = Message("assistant", (*first.message.parts, Text("No.")))
    await ask(model, user("Hi."), turn, user("Why?"))
    assert server.requests[1].body["messages"][1]["content"][0] == redacted


@pytest.mark.parametrize("prefix", ["anthropic", "openai"])
async def test_refused_reasoning_is_dropped_for_good(server, connect, prefix):
    server.replies += [[Think("Hm."), call("price")], "One.", "Two."]
    model = connect(prefix)
    first = await ask(model, tools=[PRICE])
    thought, *rest = first.message.parts
    forged = json.loads(json.dumps(thought.extra).replace("seal-0", "another's"))
    history = user("Hi."), Message("assistant", (replace(thought, extra=forged), *rest))
    replies = [await ask(model, *history, first.results()) for _ in range(2)]
    assert [(reply.text, len(reply.of(Notice))) for reply in replies] == [("One.", 1), ("Two.", 0)]
    assert [bool(sent.rejected) for sent in server.requests] == [False, True, False, False]


async def test_responses_sends_back_the_finished_seal_ids_and_phase(server, connect):
    server.replies.append([Think("Hm."), "Looking.", call("price")])
    model = connect("openai", tools=[{"type": "web_search"}])
    body = await send_back(server, model, await ask(model, tools=[PRICE]))
    _, reasoning, message, made, _ = body["input"]
    assert (reasoning["encrypted_content"], message["phase"]) == ("seal-0", "commentary")
    assert [item["id"] for item in (reasoning, message, made)] == [f"item_1_{n}" for n in range(3)]
    assert body["store"] is False
    assert [tool.get("strict") for tool in body["tools"]] == [False, None]


async def test_responses_images_and_failures(server, connect):
    item = {"type": "image_generation_call", "result": "QUJD", "output_format": "webp"}
    error = {"code": "context_length_exceeded", "message": "Too long."}
    server.replies += [
        events(
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {}},
        ),
        events({"type": "response.failed", "response": {"error": error}}),
    ]
    assert (await ask(connect("openai"))).deltas == [Image("image/webp", "QUJD")]
    with pytest.raises(ModelError) as caught:
        await ask(connect("openai"))
    assert caught.value.kind == "overflow"


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ({"code": "server_error"}, "transient"),
        ({"code": "rate_limit_exceeded", "message": "Reduce the context length."}, "transient"),
        ({"code": "image_too_large"}, "fatal"),
        ({"code": "invalid_base64_image"}, "fatal"),
        ({"code": "data_residency_mismatch"}, "fatal"),
        ({"type": "not_found_error"}, "fatal"),
    ],
)
async def test_an_error_in_the_stream_is_retried_only_if_it_may_pass(server, connect, error, kind):
    server.replies.append(events({"type": "response.failed", "response": {"error": error}}))
    with pytest.raises(ModelError) as caught:
        await ask(connect("openai"))
    assert caught.value.kind == kind


async def test_one_refused_image_does_not_end_the_conversation(server, connect):
    server.replies += [HttpError(400, "The image exceeds 5 MB."), "Unseen."]
    reply = await ask(connect(), user("Look.", Image("image/png", "QUJD")))
    assert (reply.text, len(reply.of(Notice))) == ("Unseen.", 1)
    assert "QUJD" not in json.dumps(server.requests[1].body)


async def test_gemini_signatures_come_early_and_go_back(server, connect):
    signed = {"google": {"thought_signature": "c2ln"}}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 45}
    deltas = fragment("price", id="", extra_content=signed), fragment("price", id="")
    server.replies.append(chunks(*deltas, usage=usage))
    model = connect("gemini")
    first = await ask(model, tools=[PRICE])
    assert first.of(CallOpened)[0].extra and first.usage.output_tokens == 35
    calls = (await send_back(server, model, first))["messages"][2]["tool_calls"]
    assert [each.get("extra_content") for each in calls] == [signed, None]
    assert "c2ln" not in json.dumps(await send_back(server, connect("openai-chat"), first))


async def test_gemini_is_told_when_a_call_is_not_its_own(server, connect):
    server.replies.append("Done.")
    turn = Message("assistant", (Call("a", "price", {}),))
    await ask(connect("gemini"), user("Hi."), turn, user(CallResult("a", "1")))
    assert "skip_thought_signature_validator" in json.dumps(server.requests[0].body)


async def test_openrouter_reasoning_details_cost_images_and_cache(server, connect):
    block = {"type": "reasoning.text", "index": 0}
    server.replies.append(
        chunks(
            {"reasoning": "H", "reasoning_details": [{**block, "text": "H", "signature": ""}]},
            {"reasoning": "m.", "reasoning_details": [{**block, "text": "m."}]},
            {"reasoning_details": [{**block, "signature": "c2ln"}]},
            {"images": [{"image_url": {"url": "data:image/png;base64,QUJD"}}]},
            fragment("price", id="a", index=0),
            usage={"prompt_tokens": 9, "completion_tokens": 3, "cost": 0.25},
        )
    )
    model = connect("openrouter", "anthropic/toy")
    first = await ask(model, tools=[PRICE])
    assert [part.text for part in first.of(Reasoning)] == ["Hm."] and first.usage.cost == 0.25
    assert first.of(Image) == [Image("image/png", "QUJD")]
    system, _, turn, result = (await send_back(server, model, first))["messages"]
    assert turn["reasoning_details"] == [{**block, "text": "Hm.", "signature": "c2ln"}]
    assert all("cache_control" in message["content"][-1] for message in (system, result))


async def test_listed_models_have_a_price_and_a_window(server, connect):
    server.replies.append("Hi.")
    model = connect("openai", "gpt-4o")
    usage = (await ask(model)).usage
    assert 0 < usage.cost == model.price(usage) < model.price(replace(usage, cached_tokens=0))
    assert model.context_tokens == 128_000


@pytest.mark.parametrize(
    ("deltas", "arguments"),
    [
        ([fragment("price", '{"days"', id="a"), fragment("price", ": 1}", id="a")], [1]),
        ([fragment("price", "{}", id="a"), fragment(None, '{"days": 1}')], [1]),
        ([fragment(None, '{"days"', id="a", index=0), fragment("price", ": 1}", index=0)], [1]),
        ([fragment("price", '{"days"', id="a", index=0), fragment(None, ": 1}", index=1)], [1]),
        ([fragment("price", '{"days": 1}', id="a"), fragment("price", "", id="a")], [1]),
        (
            [fragment("price", '{"days": 1}', id="a"), fragment("price", '{"days": 2}', id="a")],
            [1, 2],
        ),
    ],
)
async def test_more_ways_to_split_a_call(server, connect, deltas, arguments):
    server.replies.append(chunks(*deltas))
    reply = await ask(connect(), tools=[PRICE])
    assert reply.calls == [("price", {"days": days}) for days in arguments]
