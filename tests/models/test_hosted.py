"""Money, waiting and refusals, on constructed streams from a loopback server."""

import asyncio
import json
import subprocess
import sys
import time

import pytest
from openai import AsyncOpenAI
from pydantic import Field

from midstream import Agent, Limits, TaskFailed, Tool
from midstream import events as e
from midstream.messages import Image
from midstream.models import Fallback, ModelError, ScriptedModel, load_model
from midstream.models.failures import http_failure, stream_failure
from midstream.models.providers import PROVIDERS
from tests.models.talk import ask, user
from tests.support.agents import python, run
from tests.support.command import midstream
from tests.support.loopback import (
    DROP,
    LIMIT,
    STALL,
    End,
    Hidden,
    HttpError,
    Loopback,
    Raw,
    ToolCall,
    call,
)
from tests.support.wires import Wire


def notices(ran):
    return " ".join(event.text for event in ran.of(e.Notice))


async def test_a_cost_limit_holds_when_replies_are_cut_and_reasoning_is_hidden(
    server, connect, tmp_path
):
    rest = "More words, which are never read. " * 5
    server.replies += [[Hidden(4_000), python(f"{n} / 0") + rest, 0.2] for n in range(30)]
    model = connect(prices={"input": 0, "output": 3})
    ran = await run(tmp_path, model=model, limits=Limits(cost=0.05))
    billed = sum(each.wait().tokens_sent for each in server.requests) * 3 / 1e6
    assert ran.result.status == "limit" and len(server.requests) == 5
    assert ran.result.usage.cost == pytest.approx(billed, rel=0.05)


async def test_a_call_that_the_token_limit_keeps_cutting_is_not_asked_for_again_and_again(
    server, connect, tmp_path
):
    server.replies += [[ToolCall("edit_file", '{"path": "a", "repl'), LIMIT]] * 30
    ran = await run(tmp_path, model=connect("anthropic"))
    assert ran.result.status == "limit" and len(server.requests) == 3
    assert "token limit" in json.dumps(server.requests[1].body)


async def test_a_refusal_ends_the_task_with_its_explanation(server, connect, tmp_path):
    server.replies.append(["I will", End("refusal", "It asks for malware.")])
    ran = await run(tmp_path, model=connect("anthropic"))
    assert "It asks for malware." in ran.result.detail and len(server.requests) == 1


@pytest.mark.parametrize(
    ("error", "seconds"),
    [
        ({"code": "rate_limit_exceeded", "message": "Please try again in 11.054s. See"}, 11.054),
        ({"code": "rate_limit_exceeded", "message": "Please try again in 1m30s."}, 90),
        ({"code": "rate_limit_exceeded", "message": "Please try again in 250ms."}, 0.25),
        ({"code": 429, "message": "Quota.", "details": [{"retryDelay": "37s"}]}, 37),
        ({"code": 429, "message": "Please retry after 6 seconds."}, 6),
        ({"type": "overloaded_error", "message": "Overloaded"}, 0),
    ],
)
def test_a_delay_is_read_from_the_body_in_or_out_of_the_stream(error, seconds):
    over_http = http_failure(429, {}, [{"error": error}], PROVIDERS["gemini"], "toy", "url")
    for failure in (stream_failure(error), over_http):
        assert (failure.kind, failure.retry_after) == ("transient", pytest.approx(seconds))


async def test_a_lasting_rate_limit_draws_eight_requests_and_uses_no_step(
    server, connect, tmp_path
):
    server.replies += [*[HttpError(429)] * 7, "At last.", *[HttpError(429)] * 20]
    ran = await run(tmp_path, model=connect(), limits=Limits(steps=1))
    assert ran.result.answer == "At last."
    assert (await run(tmp_path, model=connect())).result.status == "failed"
    assert (await run(tmp_path, model=connect(max_retries=0))).result.status == "failed"
    assert len(server.requests) == 8 + 8 + 1


async def test_a_wait_that_is_past_the_budget_fails_at_once():
    model = ScriptedModel([ModelError("Come back tomorrow.", "transient", 86_400)])
    with pytest.raises(TaskFailed, match="tomorrow"):
        await Agent(model, code=False).arun("Go.")


async def test_all_of_a_models_tasks_share_its_pause():
    asked, refused = [], asyncio.Event()

    def reply(_):
        asked.append(time.monotonic())
        return [ModelError("Busy.", "transient", 0.2)] if len(asked) == 1 else "Done."

    agent = Agent(ScriptedModel(reply, reply, reply), code=False)

    async def second():
        await refused.wait()
        await agent.arun("Two.")

    first = agent.arun("One.", on_event=lambda x: isinstance(x, e.Notice) and refused.set())
    await asyncio.gather(first, second())
    assert min(asked[1:]) >= asked[0] + 0.2


async def test_a_silent_server_is_remarked_on(server, connect, tmp_path, monkeypatch):
    monkeypatch.setattr("midstream.runtime.stream._WATCH_SECONDS", 0.0625)
    server.replies.append(STALL)

    def stop(chat, event):
        if isinstance(event, e.Notice):
            chat.cut()

    assert "sent nothing for" in notices(await run(tmp_path, model=connect(), on_event=stop))


async def test_a_fallback_passes_on_a_failed_request_and_a_reply_that_broke_off(
    server, connect, tmp_path
):
    server.replies += [HttpError(401, "No such key."), ["It is", DROP]]
    for said in ("No such key.", "Trying again"):
        ran = await run(tmp_path, model=Fallback(connect(), ScriptedModel("Nine.")))
        assert ran.result.answer == "Nine." and said in notices(ran)
    assert len(server.requests) == 2


async def test_a_clients_options_stay_out_of_the_body(server, connect):
    server.replies += [HttpError(401, "The key made-up-key was revoked."), "Hi."]
    options = {"extra_headers": {"X-Team": "a"}, "extra_query": {"v": "2"}, "timeout": 30}
    model = connect(api_key="made-up-key", max_retries=1, extra_body={"top_k": 5}, **options)
    with pytest.raises(ModelError, match=r"The key \[key\] was revoked"):
        await ask(model)
    assert (await ask(model)).text == "Hi."
    sent = server.requests[-1]
    assert (sent.headers["authorization"], sent.headers["x-team"]) == ("Bearer made-up-key", "a")
    assert sent.path.endswith("?v=2") and sent.body["top_k"] == 5


@pytest.mark.parametrize("own_client", [False, True])
def test_sync_runs_keep_their_connection(server, own_client):
    server.replies += ["One.", "Two.", "Three."]
    client = AsyncOpenAI(base_url=server.url, api_key="made-up")
    model = load_model("openai-chat:toy", client=client) if own_client else server.model()
    answers = [Agent(model, code=False).run("Go.").answer for _ in range(3)]
    assert answers == ["One.", "Two.", "Three."] and server.connections == 1


@pytest.mark.parametrize("prefix", ["openai", "openai-chat", "anthropic"])
async def test_tuples_and_odd_keys_are_sent_as_providers_take_them(
    server, connect, tmp_path, prefix
):
    def near(point: tuple[float, float], km: int = Field(ge=0)) -> list[dict[str, int]]:
        return []

    keys = {"$filter": {"type": "string"}, "ids[]": {"type": "array"}}
    search = Tool(lambda **given: given, name="search", parameters={"properties": keys})
    server.replies += [call("search", filter="a", ids=[1]), "Done."]
    ran = await run(tmp_path, model=connect(prefix), tools=[near, search], protocol="native")
    assert ran.of(e.CallStarted)[0].arguments == {"$filter": "a", "ids[]": [1]}
    assert not ran.of(e.CallRepaired) and ran.result.answer == "Done."
    assert "Returns: list[dict[str, int]]" in json.dumps(server.requests[0].body["tools"])
    assert "km: (>= 0)" in (await run(tmp_path, "Hi.", tools=[near])).model.requests[0].system


async def test_a_typed_answer_is_not_told_to_call_no_tool(tmp_path):
    ran = await run(tmp_path, "7", output=int, protocol="native")
    assert "call no tool" not in ran.model.requests[0].system


def stream(*blocks, reason):
    events = [Wire.event("message_start", message={"usage": {"input_tokens": 10}})]
    for index, block in enumerate(blocks):
        events.append(Wire.event("content_block_start", index=index, content_block=block))
        events.append(Wire.event("content_block_stop", index=index))
    ending = Wire.event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": 5})
    return Raw(b"".join([*events, ending, Wire.event("message_stop")]))


async def test_a_paused_turn_goes_on_with_the_servers_own_blocks(server, connect):
    use = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "x"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
    server.replies += [stream(use, reason="pause_turn")]
    server.replies += [stream(found, {"type": "text", "text": "Found."}, reason="end_turn"), "Bye."]
    reply = await ask(model := connect("anthropic"))
    assert (reply.text, reply.usage.input_tokens, reply.usage.output_tokens) == ("Found.", 20, 10)
    assert server.requests[1].body["messages"][-1] == {"role": "assistant", "content": [use]}
    await ask(model, user("Hello."), reply.message, user("Thanks."))
    assert server.requests[2].body["messages"][1]["content"][:2] == [use, found]


async def test_a_reply_that_fills_the_window_compacts(server, connect, tmp_path):
    full = ["It is", End("model_context_window_exceeded")]
    server.replies += [call("run_code", code="print(1)"), full, "A summary.", "Nine."]
    ran = await run(tmp_path, model=connect("anthropic"))
    assert ran.of(e.HistoryCompacted) and ran.result.answer == "Nine."


async def test_a_field_that_a_gateway_refuses_is_left_out(server, connect, tmp_path):
    refusal = HttpError(400, "tools.0.custom.eager_input_streaming: Extra inputs are not permitted")
    server.replies += [refusal, "Nine."]
    assert (await run(tmp_path, model=connect("anthropic"))).result.answer == "Nine."
    assert "eager" not in json.dumps(server.requests[1].body)


async def test_deepseek_gets_reasoning_content_on_every_reply(server, connect, tmp_path):
    server.replies += [python("print(1)"), python("print(2)"), "Nine."]
    assert (await run(tmp_path, model=connect(name="deepseek-v4"))).result.answer == "Nine."
    assert sum(bool(each.rejected) for each in server.requests) == 1
    assert PROVIDERS["openai-chat"].dialect_at("api.deepseek.com", "any").always_reasoning


async def test_a_server_that_refuses_tools_gets_fences(server, connect, tmp_path):
    server.replies += [HttpError(404, "No endpoints found that support tool use.")]
    server.replies += [python("final_answer(6 * 7)")]
    assert (await run(tmp_path, model=connect("openrouter"))).result.answer == 42
    assert "tools" not in server.requests[1].body


async def test_one_refused_image_blinds_no_other_conversation(server, connect):
    server.replies += [HttpError(400, "The image is damaged."), "One.", "Two.", "Three."]
    model, bad, good = connect(), Image("image/png", "YmFk"), Image("image/png", "Z29vZA==")
    assert (await ask(model, user("Look.", bad))).of(e.Notice)
    assert not (await ask(model, user("Look.", good))).of(e.Notice)
    assert good.data in json.dumps(server.requests[-1].body)
    assert (await ask(model, user("Again.", bad))).of(e.Notice)


async def test_azures_v1_endpoint_gets_no_second_path(server):
    server.replies.append("Hi.")
    model = load_model("azure:toy", base_url=f"{server.origin}/openai/v1/", api_key="made-up")
    await ask(model)
    await model.aclose()
    assert server.requests[0].path == "/openai/v1/chat/completions"


async def test_commentary_is_shown_but_is_no_part_of_the_answer(server, connect, tmp_path):
    events = []
    for phase, text in [("commentary", "I'll add them up."), ("final_answer", "42")]:
        item = {"type": "message", "id": phase, "phase": phase}
        events.append(Wire.event("response.output_item.added", item=item))
        events.append(Wire.event("response.output_text.delta", delta=text))
    server.replies.append(Raw(b"".join([*events, Wire.event("response.completed", response={})])))
    ran = await run(tmp_path, model=connect("openai"))
    assert ran.result.answer == "42"
    assert "".join(each.text for each in ran.of(e.TextWritten)) == "I'll add them up.\n\n42"


async def test_a_socks_proxy_without_its_package_says_what_to_install(connect, monkeypatch):
    monkeypatch.setenv("all_proxy", "socks5://127.0.0.1:9")
    monkeypatch.setitem(__import__("sys").modules, "socksio", None)
    with pytest.raises(ModelError, match="pip install socksio"):
        await ask(connect())


async def test_a_parallel_wrapper_inside_another_keeps_its_members(tmp_path):
    def wrapper(*uses):
        return {"tool_uses": [{"recipient_name": name, "parameters": x} for name, x in uses]}

    def echo(n: int) -> int:
        return n

    inner = "multi_tool_use.parallel", wrapper(("echo", {"n": 2}), ("echo", {"n": 3}))
    reply = ScriptedModel.call("multi_tool_use.parallel", **wrapper(("echo", {"n": 1}), inner))
    ran = await run(tmp_path, reply, "Done.", tools=[echo], protocol="native")
    assert [each.result for each in ran.of(e.CallEnded)] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("prefix", "variables", "path", "credential"),
    [
        (
            "bedrock",
            {"AWS_ACCESS_KEY_ID": "MADEUP", "AWS_SECRET_ACCESS_KEY": "made-up"},
            "/model/toy/invoke-with-response-stream",
            "AWS4-HMAC-SHA256 Credential=MADEUP/",
        ),
        (
            "bedrock",
            {"AWS_BEARER_TOKEN_BEDROCK": "made-up"},
            "/model/toy/invoke-with-response-stream",
            "Bearer made-up",
        ),
        (
            "vertex",
            {"ANTHROPIC_VERTEX_ACCESS_TOKEN": "made-up", "ANTHROPIC_VERTEX_PROJECT_ID": "p"},
            "/v1/projects/p/locations/global/publishers/anthropic/models/toy:streamRawPredict",
            "Bearer made-up",
        ),
    ],
)
async def test_the_clouds_hold_a_conversation(
    server, connect, tmp_path, monkeypatch, prefix, variables, path, credential
):
    nowhere = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], "/dev/null")
    closed = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "eu-west-1", **nowhere}
    for name, value in (closed | variables).items():
        monkeypatch.setenv(name, value)
    server.replies += [call("run_code", code="print(6 * 7)"), "It is 42."]
    ran = await run(tmp_path, model=connect(prefix))
    assert (ran.output, ran.result.answer) == ("42\n", "It is 42.")
    assert server.requests[0].path == path and "anthropic_version" in server.requests[0].body
    assert server.requests[0].headers["authorization"].startswith(credential)


def test_doctor_live_reports_each_stage(server, tmp_path):
    server.replies += [["one\ntwo\n", STALL], python("final_answer(password())")]
    ran = midstream(tmp_path, "doctor", "--live", server=server)
    assert ran.returncode == 0 and ran.stdout.count(" ok: ") == 4, ran.stdout
    server.replies += [HttpError(401, "The key was revoked.")]
    ran = midstream(tmp_path, "doctor", "--live", server=server)
    assert ran.returncode == 1 and "FAILED" in ran.stdout and "revoked" in ran.stdout


def test_models_that_a_script_drops_leave_no_warning(tmp_path):
    script = """import gc, sys
from midstream import Agent
from midstream.models import load_model
for _ in range(6):
    Agent(load_model("openai-chat:toy", base_url=sys.argv[1]), code=False).run("Go.")
    gc.collect()"""
    with Loopback(default="Done.") as server:
        command = [sys.executable, "-c", script, server.url]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
