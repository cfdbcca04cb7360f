"""One reply from llama.cpp, which a guide may take back and continue."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING

import httpx2

from midstream.models.local.settings import Settings
from midstream.models.protocol import ModelError, Request

if TYPE_CHECKING:
    from midstream.models.local.llama_server import LlamaServer

_RANDOM_SEED = -1
_RESAMPLING = 0.7
"""The temperature at which a guide asks for something different."""


class LlamaReply:
    """Await `begin`, and then read `text`."""

    def __init__(self, server: "LlamaServer", request: Request, settings: Settings) -> None:
        self._server, self._request, self._settings = server, request, settings
        self.prompt_length = self.reused = self.written = self._limit = 0
        self.in_think = self.ended = False

    async def begin(self) -> None:
        server, thinking = self._server, self._settings.thinking
        try:
            self._prompt = await asyncio.to_thread(
                server.template.render, self._request, thinking=thinking
            )
            self.prompt_length = await asyncio.to_thread(server.count, self._prompt)
        except httpx2.TransportError as error:
            raise _lost() from error
        self.in_think = self._prompt.rstrip().endswith("<think>")

    async def text(self, limit: int) -> AsyncGenerator[str, None]:
        request, self._limit = self._request, limit
        may_guide = not (request.tools or self.in_think or self._settings.thinking)
        yield ""  # So that a cut while the prompt is read has a count of it.
        try:
            if request.may_store and request.system:
                before, system, _ = self._prompt.partition(request.system)
                await self._server.read_opening(before + system if system else "")
            guide = request.guide if may_guide else None
            async with aclosing(
                guide(self._decode) if guide else self._decode("", None, None)
            ) as texts:
                async for text in texts:
                    yield text
        except httpx2.TransportError as error:
            raise _lost() from error

    async def _decode(
        self, start: str, grammar: str | None, seed: int | None
    ) -> AsyncGenerator[str, None]:
        settings, before, self.ended = self._settings, self.written, False
        if before >= self._limit:
            return
        start = self._server.template.escape(start).encode(errors="replace").decode()
        body = {
            "prompt": self._prompt + start,
            "n_predict": self._limit - before,
            "grammar": f"%llguidance {{}}\n{grammar}" if grammar else "",
            "samplers": ["temperature", "top_p"],
            "temperature": settings.temperature or _RESAMPLING * (seed is not None),
            "top_p": settings.top_p,
            "seed": seed or (_RANDOM_SEED if settings.seed is None else settings.seed),
            "return_progress": True,
        }
        async with aclosing(self._server.complete(body)) as events:
            async for event in events:
                if progress := event.get("prompt_progress"):
                    self.reused = self.reused if before else progress["cache"]
                    continue
                self.written = before + event["tokens_predicted"]
                self.ended = event.get("stop_type") == "eos"
                if event["content"]:
                    yield event["content"]


def _lost() -> ModelError:
    return ModelError("llama.cpp stopped. If memory ran out, pick a smaller model.", "transient")
