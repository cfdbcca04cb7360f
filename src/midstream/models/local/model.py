"""The event loop's side of a local model. Slow work goes to llama.cpp, or to one thread."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from dataclasses import fields
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

from midstream.errors import missing_extra
from midstream.events import Notice
from midstream.messages import Usage
from midstream.models.calls import Calls
from midstream.models.images import without_images
from midstream.models.leaks import Leaks
from midstream.models.local.settings import Settings
from midstream.models.options import Options, size_by_name
from midstream.models.protocol import Delta, ModelError, Request, Truncated

if TYPE_CHECKING:
    from midstream.models.local.engine import Engine, Generation
    from midstream.models.local.llama_reply import LlamaReply
    from midstream.models.local.llama_server import LlamaServer

    Reply = Generation | LlamaReply

T = TypeVar("T")

# Conversations take turns on this thread, a token or a piece of prompt at a time.
model_thread = ThreadPoolExecutor(1, "midstream-model")


class LocalModel:
    protocol = "fence"
    takes_guide = True

    def __init__(self, source: str, /, **settings: Any) -> None:
        self._options = Options.take_from(settings)
        known = [field.name for field in fields(Settings)]
        if unknown := sorted(settings.keys() - known):
            raise ModelError(f"local: has no setting {unknown[0]!r}. It has: {', '.join(known)}.")
        self._source, self._settings = source, Settings(**settings)
        self._engine: Engine | None = None
        self._server: LlamaServer | None = None
        self._told_blind = False
        self.name = f"local:{source}"
        self.size = self._options.size or size_by_name(os.path.basename(source), "small")
        self.starts_in_think = self._options.starts_in_think
        self.context_tokens = self._options.context_tokens
        """Unless it was given, it is known once the model is loaded."""

    def price(self, usage: Usage) -> float | None:
        return self._options.price(usage)

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        if not (self._engine or (self._server and self._server.alive)):
            async with aclosing(self._load()) as notices:
                async for notice in notices:
                    yield notice
        has_images = any(without_images(each) != each for each in request.messages)
        if has_images and not ((self._engine and self._engine.sight) or self._told_blind):
            self._told_blind = True
            yield Notice(
                f"{self.name} reads only text here, so it goes on without images. "
                "One that sees them is local:HuggingFaceTB/SmolVLM-256M-Instruct."
            )
        reply, texts = await self._start_reply(request)
        calls = Calls(request)
        leaks = Leaks(request.tools, calls, self.starts_in_think)
        if reply.in_think and not self.starts_in_think:
            for delta in leaks.feed("<think>\n"):
                yield delta
        async with aclosing(texts):
            async for text in texts:
                yield self._usage(reply, estimated=True)
                for delta in leaks.feed(text) if text else ():
                    yield delta
        yield self._usage(reply, estimated=False)
        for delta in leaks.finish(whole=reply.ended):
            yield delta
        for delta in calls.settle() if reply.ended else [Truncated()]:
            yield delta

    async def _start_reply(self, request: Request) -> "tuple[Reply, AsyncGenerator[str, None]]":
        if self._server:
            from midstream.models.local.llama_reply import LlamaReply

            reply = LlamaReply(self._server, request, self._settings)
            await reply.begin()
            return reply, reply.text(self._limit(request, reply))
        assert self._engine
        generation = await self._run(self._engine.begin, request, self._settings)
        return generation, self._generate(generation, self._limit(request, generation))

    def _limit(self, request: Request, reply: "Reply") -> int:
        assert self.context_tokens
        if (room := self.context_tokens - reply.prompt_length) <= 0:
            raise ModelError(
                f"{self.name}: the prompt has {reply.prompt_length} tokens, "
                f"and the context window holds {self.context_tokens}.",
                "overflow",
            )
        return min(room, request.max_tokens or self._settings.max_tokens)

    async def _generate(self, generation: "Generation", limit: int) -> AsyncGenerator[str, None]:
        try:
            await self._run(generation.reuse_cache)
            yield ""  # So that a cut while the prompt is read has a count of it.
            while not generation.ended and generation.written < limit:
                if text := await self._run(generation.step):
                    yield text
        finally:
            with suppress(RuntimeError):  # The interpreter is shutting down.
                model_thread.submit(generation.keep_cache)

    def _usage(self, reply: "Reply", *, estimated: bool) -> Usage:
        counts = reply.prompt_length, reply.written, reply.reused
        return Usage(*counts, self.price(Usage(*counts)), estimated)

    async def _run(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(model_thread, work, *arguments)
        except (RuntimeError, MemoryError) as error:
            said = str(error).strip().partition("\n")[0][:300]
            fix = " Pick a smaller model." if "memory" in repr(error).lower() else ""
            raise ModelError(f"{self.name} failed: {said}{fix}") from error

    async def _load(self) -> AsyncGenerator[Notice, None]:
        loop, abandoned = asyncio.get_running_loop(), threading.Event()
        news: asyncio.Queue[str | None] = asyncio.Queue()

        def tell(text: str) -> None:
            if not abandoned.is_set():
                loop.call_soon_threadsafe(news.put_nowait, text)

        def load() -> None:
            from midstream.models.local.loading import load_engine, load_server

            source, settings, window = self._source, self._settings, self._options.context_tokens
            self._server = load_server(source, settings, window, tell, abandoned)
            if not self._server:
                if not (find_spec("torch") and find_spec("transformers")):
                    raise ModelError(str(missing_extra(self.name, "local")))
                self._engine = load_engine(source, settings.device, settings.dtype, tell, abandoned)
            loaded = self._server or self._engine
            assert loaded
            self.context_tokens = window or loaded.context_tokens

        loading = asyncio.ensure_future(self._run(load))
        loading.add_done_callback(lambda _: news.put_nowait(None))
        try:
            while (text := await news.get()) is not None:
                yield Notice(text)
        finally:
            abandoned.set()
            loading.cancel()
        loading.result()
