"""Constructed hard streams and real captures, played over a socket."""

import json
from pathlib import Path

import pytest

from midstream.messages import ToolSpec
from midstream.models import CallOpened, ModelError, Truncated
from tests.models.talk import Reply, ask
from tests.support.loopback import HttpError, Raw

CASES = Path(__file__).parents[1] / "cases"
STREAMS = [json.loads(line) for line in (CASES / "streams.jsonl").read_text().splitlines()]
CAPTURES = sorted(path.stem for path in (CASES / "captures").glob("*.sse"))
PREFIXES = {"completions": "openai-chat", "messages": "anthropic", "responses": "openai"}
RUN_PYTHON = ToolSpec("run_python", "", {"type": "object"})
ERRORS = {"incomplete-stream": "ended before", "provider-error": "worker pool is full"}


@pytest.mark.parametrize("bytewise", [False, True])
@pytest.mark.parametrize("case", STREAMS, ids=lambda case: case["id"])
async def test_hard_streams(server, connect, case, bytewise):
    pieces = [piece.encode() for piece in case["sse"]]
    pieces = [bytes([byte]) for byte in b"".join(pieces)] if bytewise else pieces
    server.replies.append([Raw(piece) for piece in pieces])
    tools = [ToolSpec(tool["name"], "", tool["parameters"]) for tool in case["tools"]]
    expect, reply = case["expect"], Reply()
    if expect.get("error") in ERRORS:
        with pytest.raises(ModelError, match=ERRORS[expect["error"]]) as caught:
            await ask(connect(), tools=tools, into=reply)
        assert caught.value.kind == "transient"
        return
    await ask(connect(), tools=tools, into=reply)
    if "error" in expect:
        assert reply.of(Truncated) and reply.of(CallOpened) and not reply.calls
        return
    calls = [{"name": name, "arguments": arguments} for name, arguments in reply.calls]
    assert json.dumps({"text": reply.text, "calls": calls}) == json.dumps(expect)
    assert not reply.of(Truncated)


def written(events):
    """The reply's text, read from any of the formats without the code under test."""
    for event in events:
        if event.get("choices"):
            yield event["choices"][0]["delta"].get("content") or ""
        elif event.get("type") == "response.output_text.delta":
            yield event["delta"]
        elif event.get("type") == "content_block_delta":
            yield event["delta"].get("text", "")


@pytest.mark.parametrize("name", CAPTURES)
async def test_captures(server, connect, name):
    asked = json.loads((CASES / "captures" / f"{name}.request.json").read_text())
    body = (CASES / "captures" / f"{name}.sse").read_text()
    model = connect(PREFIXES[asked["path"].rpartition("/")[2]])
    if asked["status"] != 200:
        server.replies += [HttpError(asked["status"], json.loads(body)["error"]["message"])] * 3
        with pytest.raises(ModelError, match="Failed to parse tool call"):
            await ask(model)
        return
    server.replies.append(Raw(body.encode()))
    limit = asked["body"].get("max_tokens") or asked["body"].get("max_output_tokens")
    reply = await ask(model, tools=[RUN_PYTHON], max_tokens=limit)
    if name.endswith("_tool"):
        [(tool, arguments)] = reply.calls
        assert (tool, arguments["code"].replace(" ", "")) == ("run_python", "x=17*23\nprint(x)")
        assert not reply.text.strip() and not reply.of(Truncated)
    else:
        events = [json.loads(line[6:]) for line in body.splitlines() if line.startswith("data: {")]
        assert reply.text == "".join(written(events)) != ""
        limited = name.endswith("prefill") or (name.startswith("ollama") and name.endswith("text"))
        assert bool(reply.of(Truncated)) == limited and not reply.calls


@pytest.mark.parametrize(
    "name", ["llamacpp_chat_tool", "llamacpp_messages_tool", "llamacpp_responses_tool"]
)
async def test_a_capture_that_ends_early_closes_no_call(server, connect, name):
    events = (CASES / "captures" / f"{name}.sse").read_bytes().split(b"\n\n")
    endings = (b'"finish_reason":"', b'"stop_reason":"', b"response.completed")
    last = next(n for n, event in enumerate(events) if any(end in event for end in endings))
    model = connect({"chat": "openai-chat", **PREFIXES}[name.split("_")[1]])
    for count in range(last + 1):
        server.replies.append(Raw(b"\n\n".join([*events[:count], events[count][:30]])))
        reply = Reply()
        with pytest.raises(ModelError):
            await ask(model, tools=[RUN_PYTHON], into=reply)
        assert not reply.calls
