"""llama.cpp's server, in a child process that is reached through a private socket."""

import atexit
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import AsyncGenerator
from contextlib import suppress
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import httpx2
import psutil

from midstream.kernel.sandbox.interpreter import HOST_PYTHON
from midstream.models.local.settings import Settings
from midstream.models.local.template import Template
from midstream.models.protocol import ModelError
from midstream.util.home import home
from midstream.util.private import make_private, storing

# The whole window's cache is allocated at the start: 1.2 GB for a 3B model.
USUAL_CONTEXT = 16_384
_LOOKUP = 4, 6
"""When the last 4 tokens occur earlier in the context, the 6 after them are tried in one pass."""
_PROMPTS_KEPT = 8
_SAVED_CHARS = range(400, 12_000)
_MARKER = re.compile(r"<\|[^\s<>]+\|>|</?\w+_\w+>|<｜[^<>]+｜>|\[/?[A-Z_]{3,}\]")


class LlamaServer:
    """One for each model in a process. Requests take turns, a reply at a time."""

    def __init__(self, weights: Path, settings: Settings, context_tokens: int | None) -> None:
        self._weights = weights
        with storing(home()):
            self._prompts = make_private(home() / "prompts")
        self._folder = tempfile.mkdtemp(prefix="midstream-")
        self.socket = os.path.join(self._folder, "llama.sock")
        self._read_prompts: set[str] = set()
        self._replies = 0
        self._process = self._start(settings, context_tokens or USUAL_CONTEXT)
        atexit.register(self.close)
        transport = httpx2.HTTPTransport(uds=self.socket)
        self._client = httpx2.Client(transport=transport, base_url="http://llama", timeout=None)
        facts = self._client.get("/props").json()
        self.context_tokens: int = facts["default_generation_settings"]["n_ctx"]
        self.chat_template: str = facts["chat_template"]
        ends = facts["bos_token"], facts["eos_token"]
        markers = {*_MARKER.findall(self.chat_template), *filter(None, ends)}
        self.template = Template(self, markers)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._process.kill()
        with self._process:  # This closes its pipes, and waits for it.
            shutil.rmtree(self._folder, ignore_errors=True)

    def apply_chat_template(
        self, messages: list[Any], *, tools: Any, enable_thinking: bool, **_: Any
    ) -> str:
        """As a tokenizer of transformers does."""
        from jinja2 import TemplateError

        options = {"chat_template_kwargs": {"enable_thinking": enable_thinking}, "tools": tools}
        text = json.dumps({"messages": messages, **options}, ensure_ascii=False)
        reply = self._client.post("/apply-template", content=text.encode(errors="replace"))
        if reply.is_error:
            raise TemplateError(reply.json()["error"]["message"])
        return str(reply.json()["prompt"])

    def count(self, text: str) -> int:
        body = {"content": text, "add_special": True}
        return len(self._client.post("/tokenize", json=body).json()["tokens"])

    async def read_opening(self, opening: str) -> None:
        """Have the start that a prompt shares with others in the cache, from disk if it can be."""
        if opening in self._read_prompts or len(opening) not in _SAVED_CHARS:
            return
        self._read_prompts.add(opening)
        status = self._weights.stat()
        name = sha256(f"{self._weights}{status.st_mtime_ns}{opening}".encode()).hexdigest()[:32]
        async with self._connect() as client:
            if (await client.post("/slots/0?action=restore", json={"filename": name})).is_error:
                await client.post("/completion", json={"prompt": opening, "n_predict": 1})
                if not self._replies:  # Else the cache may hold another conversation by now.
                    await client.post("/slots/0?action=save", json={"filename": name})
        with suppress(OSError):  # Another process may be clearing up too.
            os.utime(self._prompts / name)
            for old in sorted(self._prompts.iterdir(), key=os.path.getmtime)[:-_PROMPTS_KEPT]:
                old.unlink()

    async def complete(self, body: dict[str, Any]) -> AsyncGenerator[dict[str, Any], None]:
        """The events of one completion. Closing them stops it."""
        self._replies += 1
        try:
            async with (
                self._connect() as client,
                client.stream("POST", "/completion", json={**body, "stream": True}) as reply,
            ):
                if reply.is_error:
                    raise _failure(json.loads(await reply.aread())["error"])
                async for line in reply.aiter_lines():
                    if line.startswith("data: "):
                        if error := (event := json.loads(line[6:])).get("error"):
                            raise _failure(error)
                        yield event
        finally:
            self._replies -= 1

    def _connect(self) -> httpx2.AsyncClient:
        transport = httpx2.AsyncHTTPTransport(uds=self.socket, verify=False)  # It has no TLS.
        return httpx2.AsyncClient(transport=transport, base_url="http://llama", timeout=None)

    def _start(self, settings: Settings, context_tokens: int) -> subprocess.Popen[bytes]:
        spec = find_spec("xllamacpp")
        assert spec and spec.origin
        cores = psutil.cpu_count(logical=False) or 1
        if hasattr(os, "sched_getaffinity"):
            cores = min(cores, len(os.sched_getaffinity(0)))
        options = {
            "site": str(Path(spec.origin).parents[1]),
            "weights": str(self._weights),
            "socket": self.socket,
            "prompts": str(self._prompts),
            "context_tokens": context_tokens,
            "gpu": settings.device != "cpu",
            "threads": settings.threads or cores,
            "lookup": settings.prompt_lookup and _LOOKUP,
        }
        program = Path(__file__).with_name("llama_main.py")
        with open(Path(self._folder, "log"), "w+b") as log:
            process = subprocess.Popen(
                [HOST_PYTHON, "-I", "-S", program, json.dumps(options)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd="/",
                start_new_session=True,  # So that a terminal's Ctrl-C misses it.
            )
            assert process.stdout
            if b"ready\n" in process.stdout:
                return process
            process.communicate()
            log.seek(0)
            said = log.read().decode(errors="replace").strip().partition("\n")[0][-300:]
        shutil.rmtree(self._folder)
        raise ModelError(f"llama.cpp cannot load {self._weights}: {said or 'it crashed.'}")


def _failure(error: dict[str, Any]) -> ModelError:
    full = error.get("type") == "exceed_context_size_error"
    return ModelError(f"llama.cpp failed: {error.get('message')}", "overflow" if full else "fatal")
