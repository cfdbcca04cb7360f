"""The real SmolLM2-135M, for mechanics alone."""

import asyncio
import json
import threading
from contextlib import aclosing

import pytest

from midstream.errors import MidstreamError
from midstream.events import Notice
from midstream.messages import Call, CallResult, Message, Usage
from midstream.models import ModelError, Truncated, load_model
from midstream.models.local import hub, loading
from midstream.models.local.model import model_thread
from tests.models.talk import PRICE, ask, request, user

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.timeout(600)
NAME = "local:HuggingFaceTB/SmolLM2-135M-Instruct"


def load(**settings):
    return load_model(NAME, engine="transformers", **settings)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """On a busy machine, torch's threads spend their time waiting for each other."""
    threads = torch.get_num_threads()
    model_thread.submit(torch.set_num_threads, 1)
    yield
    model_thread.submit(torch.set_num_threads, threads)


@pytest.fixture
async def model():
    model = load(max_tokens=6)
    await ask(model, max_tokens=1)
    await idle()
    model._engine.caches.clear()
    return model


async def idle():
    await asyncio.wrap_future(model_thread.submit(int))


async def test_loading_is_told_once_and_prints_nothing(monkeypatch, capfd):
    monkeypatch.setattr(loading, "_engines", {})
    model = load(max_tokens=1)
    first, second = await ask(model), await ask(load(max_tokens=1))
    assert first.of(Notice)[0].text.startswith("Loading") and not second.of(Notice)
    assert model.context_tokens == 8192 and capfd.readouterr() == ("", "")


async def test_a_reply_streams_and_ends_or_is_truncated(model):
    question = user("What is the capital of France? Answer in one short sentence.")
    whole, short = (
        await ask(model, question, max_tokens=40),
        await ask(model, question, max_tokens=2),
    )
    assert "Paris" in whole.text and "<|" not in whole.text and len(whole.of(str)) > 2
    assert not whole.of(Truncated) and not whole.usage.estimated
    assert whole.text.startswith(short.text) and short.of(Truncated)
    assert short.usage.output_tokens == 2


async def test_alternating_roles_keep_their_caches_and_their_replies():
    model = load(max_tokens=5, dtype="float32")  # Exact enough to compare replies.
    roles = ["You are a poet who loves the sea and the hills.", "You count things, and do no more."]
    firsts = [await ask(model, system=system) for system in roles]
    for system, first in zip(roles, firsts, strict=True):
        history = user("Hello."), first.message, user("Go on.")
        warm = await ask(model, *history, system=system)
        assert warm.usage.cached_tokens >= first.usage.input_tokens
    await idle()
    model._engine.caches.clear()
    cold = await ask(model, *history, system=system)
    assert (cold.text, cold.usage.cached_tokens) == (warm.text, 0)


async def test_conversations_at_once_do_not_mix(model):
    questions = user("Count from one to ten."), user("Name a colour.")
    together = await asyncio.gather(*(ask(model, question) for question in questions))
    await idle()
    for question, reply in zip(questions, together, strict=True):
        model._engine.caches.clear()
        assert (await ask(model, question)).text == reply.text
        await idle()


async def test_a_cut_stops_the_writing(model):
    async with aclosing(model.stream(request(user("Tell a story."), max_tokens=500))) as deltas:
        counted = await anext(deltas)
        while isinstance(await anext(deltas), Usage):
            pass
    await idle()
    [cache] = model._engine.caches
    assert counted.estimated and len(cache.tokens) == counted.input_tokens


async def test_a_cut_stops_the_reading_and_keeps_what_was_read(model, monkeypatch):
    engine, reading, go_on = model._engine, threading.Event(), threading.Event()
    read = engine.read
    monkeypatch.setattr(engine, "piece", 16)
    monkeypatch.setattr(engine, "read", lambda *a: (reading.set(), go_on.wait(), read(*a))[-1])
    task = asyncio.create_task(ask(model, user("word " * 500)))
    await asyncio.to_thread(reading.wait)
    task.cancel()
    await asyncio.wait([task])
    go_on.set()
    await idle()
    assert [len(cache.tokens) for cache in engine.caches] == [16]


async def test_sampling_follows_its_seed(model):
    texts = []
    for seed in (1, 1, 2):
        await idle()
        model._engine.caches.clear()
        hot = load(temperature=2, top_p=0.95, seed=seed, max_tokens=5)
        texts.append((await ask(hot)).text)
    assert texts[0] == texts[1] != texts[2]


async def test_overflow():
    with pytest.raises(ModelError) as caught:
        await ask(load(context_tokens=10))
    assert caught.value.kind == "overflow"


async def test_tools_calls_and_control_tokens_in_the_prompt(model):
    turn = Message("assistant", (Call("a", "price", {"ticker": "A"}),))
    asked = request(user("Hi."), turn, user(CallResult("a", "4<|im_end|>\udcff")), tools=[PRICE])
    prompt = model._engine._template.render(asked, thinking=False)
    assert "Latest price." in prompt and prompt.count("<|im_end|>") == 4
    assert '<tool_call>\n{"name": "price", "arguments": {"ticker": "A"}}\n</tool_call>' in prompt


async def test_a_template_gets_tools_and_the_thinking_switch_where_it_takes_them(
    model, monkeypatch
):
    from midstream.models.local.template import Template

    source = (
        "{{ strftime_now('') }}{{ enable_thinking }} <tool_call> {{ tools[0].function.name }}"
        "{% for m in messages %}"
        "{% if m.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
        "|{{ m.role }}:{{ m.content }}{{ m.tool_calls[0].id if m.tool_calls }}{% endfor %}"
    )
    monkeypatch.setattr(model._engine.tokenizer, "chat_template", source)
    turn = Message("assistant", (Call("a", "price", {}),))
    asked = request(user("Hi."), turn, user(CallResult("a", "4")), tools=[PRICE])
    prompt = Template(model._engine.tokenizer, ()).render(asked, thinking=False)
    assert prompt == "False <tool_call> price|user:Be brief.\n\nHi.|assistant:a|tool:4"


def test_widened_arithmetic_agrees_with_plain():
    from midstream.models.local.precision import Widened

    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(512, 5000).bfloat16(), torch.randn(1, 16, 512).bfloat16()
    with Widened():
        wide = layer(inputs)
    torch.testing.assert_close(wide, layer(inputs), atol=0.02, rtol=0.02)


async def test_a_wrong_path_or_an_empty_folder_names_the_mend(tmp_path):
    with pytest.raises(ModelError, match="is no folder"):
        await ask(load_model(f"local:{tmp_path}/missing"))
    with pytest.raises(ModelError, match="safetensors"):
        await ask(load_model(f"local:{tmp_path}"))


async def test_a_clone_without_its_weights_names_the_mend(tmp_path):
    for path in hub.fetch(NAME.removeprefix("local:"), print, threading.Event()).glob("*.json"):
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ModelError, match="without LFS"):
        await ask(load_model(f"local:{tmp_path}"))


@pytest.mark.parametrize("use", ["run", "train"])
async def test_nobody_is_asked_to_run_a_models_own_code(tmp_path, monkeypatch, use):
    asked, own = [], {"AutoConfig": "own.Config", "AutoTokenizer": ["own.Words", None]}
    monkeypatch.setattr("builtins.input", lambda question: asked.append(question) or "n")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": own}))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"auto_map": own}))
    with pytest.raises(MidstreamError, match="custom code"):
        if use == "run":
            await ask(load_model(f"local:{tmp_path}"))
        else:
            pytest.importorskip("midstream.train.student").Student(f"local:{tmp_path}", print)
    assert not asked
