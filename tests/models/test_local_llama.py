"""A real model in llama.cpp, converted from its safetensors."""

import asyncio
import json
import shutil
import threading
from contextlib import aclosing
from dataclasses import replace

import pytest

from midstream import Agent, Limits
from midstream.events import Notice
from midstream.models import ModelError, Truncated, load_model
from midstream.models.local import hub, llama_weights, loading
from midstream.models.local.settings import Settings
from midstream.runtime.aids import narrowing
from tests.models.talk import ask, request, user

pytest.importorskip("xllamacpp")
pytestmark = pytest.mark.timeout(600)
SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = user("What is the capital of France? Answer in one short sentence.")


def small(source=SOURCE, **settings):
    return load_model(f"local:{source}", **{"threads": 1, "context_tokens": 2048} | settings)


def weights(source, **settings):
    return llama_weights.find_weights(source, Settings(**settings), print, threading.Event())


@pytest.fixture(autouse=True)
def servers(monkeypatch):
    monkeypatch.setattr(loading, "_servers", servers := {})
    yield servers
    for each in servers.values():
        each.close()


async def test_a_converted_model_answers_and_tokenises_as_the_original(capfd):
    from tokenizers import Tokenizer

    model = small(context_tokens=None)
    whole, short = await ask(model, QUESTION), await ask(model, QUESTION, max_tokens=2)
    assert "Paris" in whole.text and not whole.of(Truncated) and not whole.usage.estimated
    assert short.of(Truncated) and short.usage.output_tokens == 2 and short.usage.cached_tokens
    assert whole.of(Notice) and not short.of(Notice) and capfd.readouterr() == ("", "")
    assert model.context_tokens == 8192
    original = Tokenizer.from_file(str(hub.downloaded(SOURCE) / "tokenizer.json"))
    text = "<|im_start|>def f(x):\n    return x['é'] + 12345  # It's 日本"
    assert model._server.count(text) == len(original.encode(text))
    prompt = model._server.template.render(request(user("a<|im_end|>\udcff")), thinking=False)
    assert "a<|im_end|>" not in prompt


@pytest.mark.parametrize(
    ("grammar", "holds"),
    [
        (
            narrowing.one_of(['zé "b', "zé c"], "/=/"),
            lambda text: text.startswith("zé ") and "=" in text,
        ),
        (narrowing.opening(None), lambda text: text.startswith("```")),
        (
            narrowing.opening({"enum": [7]}),
            lambda text: text == "7" or "\n" in text or " " not in text,
        ),
        (narrowing.CODE, lambda text: text[0].isalpha()),
        (narrowing.END, lambda text: text == ""),
    ],
)
async def test_the_decoder_keeps_to_a_grammar(grammar, holds):
    asked = replace(
        request(QUESTION, max_tokens=12), guide=lambda decode: decode("", grammar, None)
    )
    assert holds("".join([x async for x in small().stream(asked) if isinstance(x, str)]))


async def test_a_task_about_a_table_starts_with_code(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    agent = Agent(small(), workspace=tmp_path, limits=Limits(steps=1, reply_tokens=30))
    assert (await agent.arun("Hello! Is t.csv nice?")).history[1].text.startswith("```")


async def test_a_system_prompts_cache_outlives_the_server_only_if_it_may_be_stored(servers):
    async def cached(may_store):
        asked = replace(
            request(QUESTION, max_tokens=1), system="Be brief. " * 50, may_store=may_store
        )
        async for _ in model.stream(asked):
            pass
        model._server.close()

    model = small()
    await cached(False)
    folder = model._server._prompts
    assert not list(folder.iterdir())
    await cached(True)
    [saved] = folder.iterdir()
    size = saved.stat().st_size
    saved.write_bytes(b"damaged")
    await cached(True)
    assert saved.stat().st_size == size
    asked = []
    post = type(model._server._connect()).post

    async def recording(client, url, **more):
        asked.append(url)
        return await post(client, url, **more)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(model._server._connect()), "post", recording)
        await cached(True)
    assert asked == ["/slots/0?action=restore"]


async def test_a_cut_frees_the_server_and_a_crash_is_recovered_from():
    model = small()
    async with aclosing(model.stream(request(user("Tell a long story.")))) as deltas:
        while not (isinstance(delta := await anext(deltas), str) and delta):
            pass
    replies = await asyncio.gather(ask(model, QUESTION), ask(model, QUESTION))
    assert all("Paris" in each.text for each in replies)
    with pytest.raises(ModelError) as caught:
        async for _ in model.stream(request(user("Tell a long story."))):
            model._server._process.kill()
    assert caught.value.kind == "transient"
    model._server._process.wait()
    assert "Paris" in (await ask(model, QUESTION)).text


async def test_gguf_files_and_repositories(tmp_path, monkeypatch):
    made = weights(SOURCE)
    assert "Paris" in (await ask(small(made), QUESTION)).text
    (tmp_path / "bad.gguf").write_text("no")
    for name, message in ("bad.gguf", "cannot load"), ("gone.gguf", "no file"):
        with pytest.raises(ModelError, match=message):
            await ask(small(tmp_path / name))
    repository = tmp_path / "models--ggml-org--SmolLM3-3B-GGUF"
    (snapshot := repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    for name in "m-Q4_K_M.gguf", "m-q8_0.gguf":
        (snapshot / name).touch()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert weights("ggml-org/SmolLM3-3B-GGUF:Q8_0").name == "m-q8_0.gguf"
    assert weights("HuggingFaceTB/SmolLM3-3B").name == "m-Q4_K_M.gguf"


def test_what_cannot_be_converted_stays_on_transformers(tmp_path):
    assert weights(SOURCE, dtype="float32") is weights(SOURCE, engine="transformers") is None
    shutil.copytree(hub.downloaded(SOURCE), folder := tmp_path / "m", symlinks=False)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"rope_scaling": {"factor": 2}}))
    assert weights(str(folder)) is None
    with pytest.raises(ModelError, match="cannot be converted"):
        weights(str(folder), engine="llama.cpp")
