import asyncio
import json
import signal
import threading

import anthropic.types
import openai.types.chat
import openai.types.responses
import pytest
from openai.types.responses.response_input_param import FunctionCallOutput
from pydantic import TypeAdapter

from midstream.errors import MidstreamError
from midstream.messages import Image
from midstream.tools import aanswer_calls, answer_calls, as_history
from midstream.tools.tool import tool


@tool(read_only=True)
def tide(harbour: str = "Orvik"):
    if harbour == "Atlantis":
        raise LookupError("no such harbour")
    return {"harbour": harbour}


def functions(calls):
    return [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in calls
    ]


def chat(calls, cut=False):
    message = {"role": "assistant", "content": None, "tool_calls": functions(calls)}
    return {"choices": [{"message": message, "finish_reason": "length" if cut else "tool_calls"}]}


def responses(calls, cut=False):
    items = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": text}
        for id, name, text in calls
    ]
    reasoning = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "sealed"}
    return {"status": "incomplete" if cut else "completed", "output": [reasoning, *items]}


def assistants(calls):
    action = {
        "type": "submit_tool_outputs",
        "submit_tool_outputs": {"tool_calls": functions(calls)},
    }
    return {"object": "thread.run", "required_action": action}


def messages(calls, cut=False):
    blocks = [
        {"type": "tool_use", "id": id, "name": name, "input": json.loads(text or "{}")}
        for id, name, text in calls
    ]
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "sealed"}
    ending = "max_tokens" if cut else "tool_use"
    return {"role": "assistant", "content": [thinking, *blocks], "stop_reason": ending}


def wrapper(*uses):
    members = [{"recipient_name": f"functions.{name}", "parameters": each} for name, each in uses]
    return "multi_tool_use.parallel", json.dumps({"tool_uses": members})


def texts(outputs):
    return [each.get("content") or each["output"] for each in outputs]


SDK_TYPES = {
    chat: openai.types.chat.ChatCompletion,
    responses: openai.types.responses.Response,
    messages: anthropic.types.Message,
}
ORVIK = '{"harbour": "Orvik"}'


@pytest.mark.parametrize("as_object", [False, True])
@pytest.mark.parametrize(
    ("api", "output"),
    [
        (chat, {"role": "tool", "tool_call_id": "a", "content": ORVIK}),
        (responses, {"type": "function_call_output", "call_id": "a", "output": ORVIK}),
        (
            messages,
            {"type": "tool_result", "tool_use_id": "a", "content": ORVIK, "is_error": False},
        ),
    ],
)
def test_each_api_gets_its_own_shape(api, output, as_object):
    def build(calls):
        return SDK_TYPES[api].construct(**api(calls)) if as_object else api(calls)

    assert answer_calls(build([("a", "functions.tide", "{}")]), [tide]) == [output]
    assert answer_calls(build([]), [tide]) == []


def test_assistants_runs_and_their_required_action():
    run = assistants([("a", "tide", "")])
    for given in (run, run["required_action"]):
        assert answer_calls(given, [tide]) == [{"tool_call_id": "a", "output": ORVIK}]
    assert answer_calls({"object": "thread.run", "required_action": None}, [tide]) == []


@pytest.mark.parametrize("api", [chat, responses, assistants, messages])
def test_every_id_gets_exactly_one_output(api):
    calls = [
        ("a", *wrapper(("tide", {"Harbour": "Selna"}), ("ferry", {}), ("tide", {}))),
        ("b", "tide", '{"harbour": "Atlantis"}'),
        ("c", "ferry", "{}"),
        ("d", "tide", "{}"),
        ("d", "tide", "{}"),
    ]
    wrapped, raised, unknown, repeated = texts(answer_calls(api(calls), [tide]))
    assert json.loads(wrapped) == [
        {"tool": "tide", "result": {"harbour": "Selna"}},
        {
            "tool": "functions.ferry",
            "error": "There is no tool named 'functions.ferry'. The tools are: tide.",
        },
        {"tool": "tide", "result": {"harbour": "Orvik"}},
    ]
    assert raised == "Error: LookupError: no such harbour"
    assert unknown.startswith("Error: There is no tool")
    assert repeated == ORVIK


@pytest.mark.parametrize("api", [chat, responses, messages])
@pytest.mark.parametrize("arrived", ["", "{}"])
def test_a_token_limit_stops_the_last_call_even_if_it_looks_whole(api, arrived):
    outputs = answer_calls(api([("a", "tide", "{}"), ("b", "tide", arrived)], cut=True), [tide])
    assert texts(outputs)[0] == ORVIK
    assert "nothing ran" in texts(outputs)[1]


def test_reads_overlap_and_writes_keep_their_place():
    barrier, stored = threading.Barrier(2, timeout=60), []

    @tool(read_only=True)
    def read():
        barrier.wait()
        return list(stored)

    async def write(n: int):
        for _ in range(10 - n):
            await asyncio.sleep(0)
        stored.append(n)

    reads = [("read", "{}")] * 2
    order = [*reads, ("write", '{"n": 1}'), ("write", '{"n": 2}'), *reads]
    outputs = answer_calls(chat([(str(n), *call) for n, call in enumerate(order)]), [read, write])
    assert texts(outputs) == ["[]", "[]", "null", "null", "[1, 2]", "[1, 2]"]


async def agree(request):
    return (request.id, request.tool, request.arguments) == ("a", "pay", {"euros": 5})


@pytest.mark.parametrize(
    ("approve", "said"),
    [
        (agree, "paid"),
        (lambda request: True, "paid"),
        (None, "nobody to ask"),
        (lambda request: False, "did not approve"),
        (lambda request: None, "did not approve"),
        (lambda request: "Too dear.", "did not run. Too dear."),
        (lambda request: 1 / 0, "ZeroDivisionError"),
    ],
)
async def test_only_a_yes_runs_a_call_that_needs_approval(approve, said):
    paid = []

    @tool(approve=True)
    def pay(euros: int):
        paid.append(euros)
        return "paid"

    outputs = await aanswer_calls(chat([("a", "pay", '{"euros": "5"}')]), [pay], approve=approve)
    assert said in outputs[0]["content"]
    assert paid == ([5] if said == "paid" else [])


async def test_the_blocking_form_works_inside_a_running_loop():
    assert texts(answer_calls(chat([("a", "tide", "{}")]), [tide])) == [ORVIK]


def test_images_fit_the_types_of_the_sdks():
    def chart():
        return Image("image/png", "iVBO")

    (output,) = answer_calls(responses([("a", "chart", "{}")]), [chart])
    assert output["output"][1]["image_url"] == "data:image/png;base64,iVBO"
    adapter = TypeAdapter(FunctionCallOutput)
    assert adapter.validate_python(output)["call_id"] == "a"
    (output,) = answer_calls(messages([("a", "chart", "{}")]), [chart])
    block = output["content"][1]
    assert TypeAdapter(anthropic.types.ImageBlockParam).validate_python(block) == block


@pytest.mark.parametrize("api", [chat, responses, messages])
def test_history_has_legal_names_and_one_call_for_each_id(api):
    name, arguments = wrapper(("tide", {}))
    sent = api([("a", name, arguments), ("b", "my-tool", "{}"), ("b", "my-tool", "{}")])
    kept = api([("a", "multi_tool_use_parallel", arguments), ("b", "my-tool", "{}")])
    history = as_history(SDK_TYPES[api].construct(**sent))
    if api is chat:
        assert history == [
            {"role": "assistant", "tool_calls": kept["choices"][0]["message"]["tool_calls"]}
        ]
    elif api is responses:
        assert history == kept["output"]
    else:
        assert history == [{"role": "assistant", "content": kept["content"]}]
    assert answer_calls(kept, [tide])[0] == answer_calls(sent, [tide])[0]


def test_history_holds_broken_arguments_inside_an_object():
    (message,) = as_history(chat([("a", "tide", '{"harb')], cut=True))
    assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == {"as_sent": '{"harb'}


@pytest.mark.parametrize("given", ["text", {}, {"choices": []}, {"choices": [{"delta": {}}]}])
def test_anything_else_is_a_clear_error(given):
    with pytest.raises(MidstreamError, match="final response"):
        answer_calls(given, [tide])


def test_an_interrupt_in_a_notebook_stops_the_calls_that_remain():
    ran = []

    async def slow():
        await asyncio.sleep(0.05)  # Mostly, the caller has then begun to wait.
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.sleep(30)

    def pay():
        ran.append("pay")

    async def cell():
        uses = [{"type": "tool_use", "id": n, "name": n, "input": {}} for n in ("slow", "pay")]
        with pytest.raises(KeyboardInterrupt):
            answer_calls({"content": uses}, [slow, pay])

    # Background jobs start with SIGINT ignored, and `asyncio.run` would take it for itself.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    loop = asyncio.new_event_loop()
    try:
        loop.run_until_complete(cell())
    finally:
        loop.close()
        signal.signal(signal.SIGINT, before)
    assert not ran
