"""The event loop's side of a local model. All slow work goes to one thread."""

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

T = TypeVar("T")

# Conversations take turns on this thread, a token or a piece of prompt at a time.
model_thread = ThreadPoolExecutor(1, "midstream-model")


class LocalModel:
    protocol = "fence"

    def __init__(self, source: str, /, **settings: Any) -> None:
        self._options = Options.take_from(settings)
        known = [field.name for field in fields(Settings)]
        if unknown := sorted(settings.keys() - known):
            raise ModelError(f"local: has no setting {unknown[0]!r}. It has: {', '.join(known)}.")
        self._source, self._settings = source, Settings(**settings)
        self._engine: Engine | None = None
        self._told_blind = False
        self.name = f"local:{source}"
        self.size = self._options.size or size_by_name(os.path.basename(source), "small")
        self.starts_in_think = self._options.starts_in_think
        self.context_tokens = self._options.context_tokens
        """Unless it was given, it is known once the model is loaded."""

    def price(self, usage: Usage) -> float | None:
        return self._options.price(usage)

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        if self._engine is None:
            async with aclosing(self._load()) as notices:
                async for notice in notices:
                    yield notice
        assert self._engine and self.context_tokens
        has_images = any(without_images(each) != each for each in request.messages)
        if has_images and not (self._engine.sight or self._told_blind):
            self._told_blind = True
            yield Notice(
                f"{self.name} reads only text here, so it goes on without images. "
                "One that sees them is local:HuggingFaceTB/SmolVLM-256M-Instruct."
            )
        generation = await self._run(self._engine.begin, request, self._settings)
        room = self.context_tokens - generation.prompt_length
        if room <= 0:
            raise ModelError(
                f"{self.name}: the prompt has {generation.prompt_length} tokens, "
                f"and the context window holds {self.context_tokens}.",
                "overflow",
            )
        limit = min(room, request.max_tokens or self._settings.max_tokens)
        calls = Calls(request)
        leaks = Leaks(request.tools, calls, self.starts_in_think)
        try:
            await self._run(generation.reuse_cache)
            yield self._usage(generation, estimated=True)
            if generation.in_think and not self.starts_in_think:
                for delta in leaks.feed("<think>\n"):
                    yield delta
            while not generation.ended and generation.written < limit:
                if text := await self._run(generation.step):
                    yield self._usage(generation, estimated=True)
                    for delta in leaks.feed(text):
                        yield delta
        finally:
            with suppress(RuntimeError):  # The interpreter is shutting down.
                model_thread.submit(generation.keep_cache)
        yield self._usage(generation, estimated=False)
        for delta in leaks.finish(whole=generation.ended):
            yield delta
        for delta in calls.settle() if generation.ended else [Truncated()]:
            yield delta

    def _usage(self, generation: "Generation", *, estimated: bool) -> Usage:
        counts = generation.prompt_length, generation.written, generation.reused
        return Usage(*counts, self.price(Usage(*counts)), estimated)

    async def _run(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(model_thread, work, *arguments)
        except (RuntimeError, MemoryError) as error:
            said = str(error).strip().partition("\n")[0][:300]
            fix = " Pick a smaller model." if "memory" in repr(error).lower() else ""
            raise ModelError(f"{self.name} failed: {said}{fix}") from error

    async def _load(self) -> AsyncGenerator[Notice, None]:
        if not (find_spec("torch") and find_spec("transformers")):
            raise ModelError(str(missing_extra(self.name, "local")))
        loop, abandoned = asyncio.get_running_loop(), threading.Event()
        news: asyncio.Queue[str | None] = asyncio.Queue()

        def tell(text: str) -> None:
            if not abandoned.is_set():
                loop.call_soon_threadsafe(news.put_nowait, text)

        def load() -> "Engine":
            from midstream.models.local.loading import load_engine

            settings = self._settings
            return load_engine(self._source, settings.device, settings.dtype, tell, abandoned)

        loading = asyncio.ensure_future(self._run(load))
        loading.add_done_callback(lambda _: news.put_nowait(None))
        try:
            while (text := await news.get()) is not None:
                yield Notice(text)
        finally:
            abandoned.set()
            loading.cancel()
        self._engine = loading.result()
        self.context_tokens = self.context_tokens or self._engine.context_tokens
