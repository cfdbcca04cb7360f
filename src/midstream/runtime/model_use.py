"""Using a model outside a step: keeping its connections open, and asking for one whole reply."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from midstream.messages import Text, Usage
from midstream.models.protocol import (
    Delta,
    Model,
    Request,
)
from midstream.runtime.retry import Retries
from midstream.runtime.settings import AgentSettings, walk_agents
from midstream.runtime.stream import ReplyStream
from midstream.runtime.usage import UsageEstimator
from midstream.text import CHARS_PER_TOKEN
from midstream.util.threads import is_lasting

_leases: Counter[tuple[int, asyncio.AbstractEventLoop]] = Counter()
_idle: dict[tuple[int, asyncio.AbstractEventLoop], Model] = {}
"""Held so that their connections are closed by us, and not with a warning by the collector."""
_MOST_IDLE = 4


@asynccontextmanager
async def lease_models(agent: AgentSettings, model: Model) -> AsyncIterator[None]:
    """Close each model's connections once no conversation on this event loop needs them.

    Sync runs share a loop, so a hosted model keeps its connections from one to the next.
    """
    loop = asyncio.get_running_loop()
    models = {
        (id(each), loop): each for each in (model, *(a.model for a in walk_agents(agent))) if each
    }
    _leases.update(models.keys())
    for key in [key for key in list(_idle) if key in models or key[1].is_closed()]:
        _idle.pop(key, None)
    try:
        yield
    finally:
        _leases.subtract(models.keys())
        for key in [key for key in models if not _leases[key]]:
            del _leases[key]
            if is_lasting(loop) and getattr(models[key], "hosted", False):
                _idle[key] = models[key]
            else:
                await _close(models[key])
        for key in [key for key in list(_idle) if key[1] is loop][:-_MOST_IDLE]:
            if idle := _idle.pop(key, None):
                await _close(idle)


async def _close(model: Model) -> None:
    if close := getattr(model, "aclose", None):
        await close()


async def reply_text(
    model: Model, request: Request, max_chars: int, spend: Callable[[Usage], None] | None = None
) -> str:
    """One whole reply, less its reasoning. Raises `ModelError`."""
    texts: list[str] = []

    def keep(delta: Delta) -> None:
        if isinstance(delta, str | Text):
            texts.append(delta if isinstance(delta, str) else delta.text)

    retries = Retries(model, lambda _: None)
    read = sum(len(each.text) for each in request.messages) // CHARS_PER_TOKEN
    while True:
        await retries.wait()
        texts.clear()
        stream = ReplyStream(model, request, max_chars, keep, lambda _: None)
        try:
            await stream.read()
        finally:
            if spend:
                spend(stream.usage(UsageEstimator(), read))
        if not stream.error:
            return "".join(texts).rpartition("</think>")[2]
        if stream.error.kind == "overflow" or not retries.allow(stream.error):
            raise stream.error
