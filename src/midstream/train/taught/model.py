"""A taught model, as the loop sees it: text, and ordinary native calls."""

import json
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from midstream.events import Notice
from midstream.messages import Usage
from midstream.models.calls import CallIds
from midstream.models.local.model import LocalModel, model_thread
from midstream.models.protocol import (
    CallClosed,
    CallGrew,
    CallOpened,
    Delta,
    ModelError,
    Request,
    Truncated,
)
from midstream.train.taught.arithmetic import BUILT_IN
from midstream.train.taught.manifest import WEIGHTS, Base, Manifest, fingerprint
from midstream.train.taught.settings import CallSettings
from midstream.train.taught.text import FINAL
from midstream.train.taught.transcript import FINAL_ANSWER, FORMAT, Transcript, transcribe

if TYPE_CHECKING:
    from midstream.train.taught.writer import Taught, Writer

_OWN_SETTINGS = {"toolken": ("max_calls", "bias"), "toolformer": ("max_calls", "call_rank")}


class TaughtModel(LocalModel):
    protocol = "native"

    def __init__(self, source: str, /, **settings: Any) -> None:
        self._folder = Path(source).expanduser().absolute()
        self._manifest = manifest = Manifest.read(self._folder)
        own = {key: settings.pop(key) for key in _OWN_SETTINGS[manifest.method] if key in settings}
        if manifest.method == "toolken":
            weights = str(settings.pop("base", manifest.base.name))
        else:
            weights, own = str(self._folder / WEIGHTS), {"max_calls": 1} | own
        super().__init__(weights, **settings | {"engine": "transformers"})
        self.name, self._calling = f"local:{source}", CallSettings(**own)
        built_in = {tool.name for tool in manifest.tools if tool.built_in}
        self.tools = [tool for name, tool in BUILT_IN.items() if name in built_in]
        self._taught: Taught | None = None

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        if self._taught is None:
            async with aclosing(self._load()) as notices:
                async for notice in notices:
                    yield notice
        transcript, offered = transcribe(request.messages), {tool.name for tool in request.tools}
        missing = [tool.name for tool in self._manifest.tools if tool.name not in offered]
        if missing and len(request.messages) == 1:
            yield Notice(
                f"{self.name} was taught {', '.join(missing)}, and cannot call what it is not "
                "offered. Pass --tools, and keep the native protocol.",
                "warning",
            )
        writer = await self._run(self._begin, transcript, offered)
        try:
            assert self.context_tokens
            if (room := self.context_tokens - writer.prompt_length) <= 0:
                raise ModelError(f"{self.name}: the text fills the context window.", "overflow")
            limit = min(room, request.max_tokens or self._settings.max_tokens)
            while not writer.ended and writer.written < limit:
                text = await self._run(writer.step)
                yield self._count(writer, estimated=True)
                if text:
                    yield text
        finally:
            with suppress(RuntimeError):  # The interpreter is shutting down.
                model_thread.submit(writer.close)
        yield self._count(writer, estimated=False)
        for delta in _ending(writer, transcript, request) if writer.ended else [Truncated()]:
            yield delta

    def _begin(self, transcript: Transcript, offered: set[str]) -> "Writer":
        from midstream.train.taught.toolformer import ToolformerWriter
        from midstream.train.taught.toolken import ToolkenWriter

        self._taught = self._taught or self._attach()
        kind = ToolkenWriter if self._manifest.method == "toolken" else ToolformerWriter
        return kind(self._taught, transcript, offered, self._settings, self._calling)

    def _attach(self) -> "Taught":
        from midstream.train.taught.writer import Taught

        assert self._engine
        if self._manifest.method == "toolken":
            found = Base(self._source, fingerprint(Path(self._engine.tokenizer.name_or_path)))
            self._manifest.base.require(found, self._folder)
        return Taught(self._engine, self._folder, self._manifest)

    def _count(self, writer: "Writer", *, estimated: bool) -> Usage:
        counts = writer.prompt_length, writer.written, writer.reused
        return Usage(*counts, self.price(Usage(*counts)), estimated)


def _ending(writer: "Writer", transcript: Transcript, request: Request) -> Iterator[Delta]:
    """The call, if one is wanted. Else the answer, unless this reply's text is just that."""
    extra: dict[str, Any] = {}
    if writer.call:
        (name, arguments), extra = writer.call, {FORMAT: {"before": writer.text}}
    elif transcript.calls or FINAL in writer.answer:
        working, _, value = writer.answer.rpartition(FINAL)
        name, arguments = FINAL_ANSWER, {"value": value.strip() or working.strip()}
    else:
        return
    text = json.dumps(arguments)
    yield from (
        CallOpened(CallIds(request).claim(""), name, extra),
        CallGrew(text),
        CallClosed(text),
    )
