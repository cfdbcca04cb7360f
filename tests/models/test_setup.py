"""Names, keys, addresses and connections."""

import asyncio
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import aclosing
from pathlib import Path

import pytest
import trustme

from midstream.models import ModelError, connection, load_model
from tests.models.talk import ask, request
from tests.support.loopback import DROP, STALL, HttpError, Loopback


def test_loading_a_model_imports_nothing_heavy():
    code = (
        "import sys; from midstream.models import load_model\n"
        "for prefix in 'openai anthropic ollama azure local'.split(): load_model(prefix + ':x')\n"
        "print({'openai', 'anthropic', 'httpx2', 'pydantic', 'torch'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_hosted_providers_default_to_native():
    prefixes = [
        "openai",
        "openai-chat",
        "anthropic",
        "ollama",
        "openrouter",
        "gemini",
        "azure",
        "local",
    ]
    native = [prefix for prefix in prefixes if load_model(f"{prefix}:x").protocol == "native"]
    assert native == ["openai", "anthropic", "openrouter", "gemini", "azure"]


@pytest.mark.parametrize(
    ("name", "settings", "mend"),
    [
        ("gpt-5", {}, "PROVIDER:NAME"),
        ("olama:smollm3:3b", {}, "Did you mean 'ollama:smollm3:3b'"),
        ("openai: ", {}, "openai:NAME"),
        ("openai:x", {"api_key": 7}, "must be text"),
        ("openai:x", {"extra_headers": {"a": "b\r\nc: d"}}, "one line"),
        ("openai:x", {"max_retries": -1}, "a count"),
        ("openai:x", {"prices": {"input": 1}}, "million tokens"),
        ("openai:x", {"stall_timeout": "9"}, "above 0"),
        ("openai:x", {"stop": {"a"}}, "must be JSON"),
        ("openai:x", {"max_tokens": "4k"}, "max_tokens must be a count"),
        ("ollama:x", {"starts_in_think": "no"}, "true or false"),
        ("local:x", {"thinking": "off"}, "true or false"),
        ("local:x", {"base_url": "http://127.0.0.1"}, "openai-chat:x"),
        ("local:x", {"temprature": 1}, "temperature"),
        ("local:x", {"temperature": "hot"}, "must be a number"),
    ],
)
def test_bad_names_and_settings_are_refused_at_once(name, settings, mend):
    with pytest.raises(ModelError, match=mend):
        load_model(name, **settings)


@pytest.mark.parametrize("prefix", ["openai", "anthropic", "openrouter", "gemini", "azure"])
async def test_a_missing_key_names_its_variable(prefix, server, monkeypatch, tmp_path):
    monkeypatch.delenv("GOOGLE_API_KEY", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.origin)
    monkeypatch.setattr(connection.ModelConnection, "post", None)  # Nothing may be sent.
    with pytest.raises(ModelError, match=rf"Set {prefix.upper()}\w*_API_KEY"):
        await ask(load_model(f"{prefix}:x"))


async def test_the_sdks_own_complaints_are_model_errors(monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))
    monkeypatch.setattr(connection.ModelConnection, "post", None)
    with pytest.raises(ModelError, match="Config file not found"):
        await ask(load_model("anthropic:x"))


async def test_a_dead_server_names_the_mend():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        async with aclosing(load_model("ollama:x", base_url=address)) as model:
            with pytest.raises(ModelError, match=rf"{address}.*ollama serve") as caught:
                await ask(model)
    assert caught.value.kind == "fatal"


async def test_an_address_needs_its_scheme():
    with pytest.raises(ModelError, match="Write it like http://"):
        await ask(load_model("openai-chat:x", base_url="localhost/v1"))


@pytest.mark.parametrize("form", ["{host}", "http://{host}/", "http://{host}/v1", ":{port}"])
async def test_ollama_host_and_window(server, monkeypatch, form):
    host = server.origin.removeprefix("http://")
    monkeypatch.setenv("OLLAMA_HOST", form.format(host=host, port=host.partition(":")[2]))
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-ollama")
    monkeypatch.setenv("OPENAI_ORG_ID", "not-for-ollama")
    server.pages["/api/ps"] = {"models": [{"name": "toy:latest", "context_length": 4096}]}
    server.replies.append("Hi.")
    async with aclosing(load_model("Ollama:toy")) as model:
        await ask(model)
    assert (server.requests[0].path, model.context_tokens) == ("/v1/chat/completions", 4096)
    assert "not-for-ollama" not in str(server.requests[0].headers)


async def test_azure_goes_through_its_own_client(server, connect):
    server.replies.append("Hi.")
    await ask(connect("azure", "mine"), max_tokens=9)
    [sent] = server.requests
    assert sent.path.startswith("/openai/deployments/mine/chat/completions?api-version=")
    assert (sent.headers["api-key"], sent.body["max_completion_tokens"]) == ("azure-test-key", 9)


async def test_a_given_client_is_used_and_left_open(server):
    import openai

    server.replies.append("Hi.")
    async with openai.AsyncOpenAI(base_url=server.url, api_key="mine") as client:
        async with aclosing(load_model("openai:x", client=client)) as model:
            assert (await ask(model)).text == "Hi."
        assert not client.is_closed()
    assert server.requests[0].headers["authorization"] == "Bearer mine"
    with (
        openai.OpenAI(base_url=server.url, api_key="mine") as blocking,
        pytest.raises(ModelError, match="async client"),
    ):
        await ask(load_model("openai:x", client=blocking))


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (HttpError(400, "Too much.", "context_length_exceeded"), "overflow"),
        (HttpError(400, "This model's maximum context length is 8192 tokens."), "overflow"),
        (HttpError(400, "the request exceeds the available context size"), "overflow"),
        (HttpError(400, "The input token count (9) exceeds the maximum"), "overflow"),
        (HttpError(413), "overflow"),
        (HttpError(429, "Too many tokens a minute; reduce the context length"), "transient"),
        (HttpError(429, "Out of quota.", "insufficient_quota"), "fatal"),
        (HttpError(400, "\x1b[2J" + "long " * 999), "fatal"),
    ],
)
async def test_errors_are_sorted_and_short(server, connect, error, kind):
    server.replies += [error] * 3
    with pytest.raises(ModelError) as caught:
        await ask(connect())
    assert caught.value.kind == kind
    assert len(str(caught.value)) < 450 and str(caught.value).isprintable()


async def test_the_step_after_a_cut_needs_no_handshake(monkeypatch):
    authority = trustme.CA()
    ours, theirs = ssl.create_default_context(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.configure_trust(ours)
    authority.issue_cert("127.0.0.1").configure_cert(theirs)
    monkeypatch.setattr(connection, "_tls", lambda: ours)
    with Loopback(default=["Once", STALL], tls=theirs) as server:
        async with aclosing(server.model()) as model:
            for step in range(3):
                open_before = server.connections
                async with aclosing(model.stream(request())) as deltas:
                    await anext(deltas)
                    await asyncio.gather(*model._connections[asyncio.get_running_loop()]._warming)
                assert (await asyncio.to_thread(server.requests[step].wait)).hung_up
                assert step == 0 or server.requests[step].connection <= open_before
    assert server.probes == [("HEAD", "/v1/")] * 3


@pytest.fixture
def no_proxies(monkeypatch):
    for name in ("http", "https", "all", "no"):
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.delenv(f"{name.upper()}_PROXY", raising=False)


@pytest.mark.parametrize("prefix", ["openai-chat", "anthropic"])
@pytest.mark.parametrize("exempt", [False, True])
async def test_a_proxy_is_used_unless_the_host_is_exempt(
    server, connect, no_proxies, monkeypatch, prefix, exempt
):
    server.replies.append("Direct.")
    with Loopback("By proxy.") as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.origin)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1" * exempt)
        assert (await ask(connect(prefix))).text == ("Direct." if exempt else "By proxy.")


async def test_a_certificate_is_checked():
    theirs = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(theirs)
    with Loopback("Hi.", tls=theirs) as server:
        async with aclosing(server.model()) as model:
            with pytest.raises(ModelError, match=r"Cannot reach.*(?i:certificate)"):
                await ask(model)
    assert not server.requests


async def test_a_password_in_the_address_is_sent_as_a_header(server):
    server.replies.append("Hi.")
    address = server.url.replace("//", "//ann:made-up@")
    async with aclosing(load_model("openai-chat:x", base_url=address)) as model:
        await ask(model)
    assert server.requests[0].headers["authorization"] == "Basic YW5uOm1hZGUtdXA="


async def test_what_came_before_a_drop_is_kept_for_a_slow_reader(server, connect):
    seen = threading.Event()
    server.replies.append(["One.", seen, "Two.", DROP])
    text = ""
    with pytest.raises(ModelError, match="dropped"):
        async for delta in connect().stream(request()):
            text += delta
            seen.set()
            await asyncio.to_thread(server.requests[0].wait)
            await asyncio.sleep(0.05)
    assert text == "One.Two."


def test_a_model_that_nobody_closed_leaves_no_complaint(server):
    server.replies.append("Hi.")
    code = (
        "import asyncio, sys; from midstream.models import load_model\n"
        "from tests.models.talk import ask\n"
        "asyncio.run(ask(load_model('openai-chat:x', base_url=sys.argv[1])))"
    )
    root = Path(__file__).parents[2]
    ran = subprocess.run([sys.executable, "-c", code, server.url], capture_output=True, cwd=root)
    assert (ran.returncode, ran.stderr) == (0, b"")
