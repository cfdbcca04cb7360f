"""One model stream: read to its end or closed early, with its usage counted or estimated."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, nullcontext
from dataclasses import replace

from midstream.events import Event, Notice, ReplyEnded
from midstream.messages import Text, Usage
from midstream.models.protocol import (
    CallGrew,
    CallOpened,
    Delta,
    Model,
    ModelError,
    Request,
    Thinking,
    Truncated,
)

CHARS_PER_TOKEN = 4
_LINGER_SECONDS = 0.1
_DELTAS_BETWEEN_TURNS = 16


class Stream:
    """Reads in a task of its own, which `done` is. `on_delta` is not called once it is closed.

    Text that arrives together is passed on as one delta, so a busy host does less for each token.
    """

    def __init__(
        self,
        model: Model,
        request: Request,
        max_chars: int,
        on_delta: Callable[[Delta], None],
        emit: Callable[[Event], None],
    ) -> None:
        self.finished = False
        """Whether the reply ended normally."""
        self.truncated: Truncated | None = None
        self.error: ModelError | None = None
        self._model, self._max_chars = model, max_chars
        self._on_delta, self._emit = on_delta, emit
        self._usage: Usage | None = None
        self._chars = self._deltas = 0
        self._lingering = False
        self._texts: list[str] = []
        self.done = asyncio.create_task(self._read(request))

    def close(self) -> None:
        self._lingering = True
        if not self.done.cancelling():
            self.done.cancel()

    def close_unless_ending(self) -> None:
        """A reply that is about to end may do so, which saves its usage and its connection."""
        if not self._lingering:
            self._lingering = True
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.close)

    def usage(self, input_estimate: int) -> Usage:
        usage = self._usage
        if usage is None and self.error and not self._deltas:
            return Usage()
        if usage is None or usage.estimated:
            known = usage or Usage()
            usage = replace(
                known,
                input_tokens=known.input_tokens or input_estimate,
                output_tokens=max(known.output_tokens, -(-self._chars // CHARS_PER_TOKEN)),
                cost=None,
                estimated=True,
            )
        if usage.cost is None and (price := getattr(self._model, "price", None)):
            return replace(usage, cost=price(usage))
        return usage

    async def _read(self, request: Request) -> None:
        try:
            deltas = self._model.stream(request)
            async with aclosing(deltas) if hasattr(deltas, "aclose") else nullcontext():  # type: ignore[type-var]
                async for delta in deltas:
                    if not self._take(delta):
                        return
                    if self._deltas % _DELTAS_BETWEEN_TURNS == 0:
                        await asyncio.sleep(0)  # a stream that never waits must not hog the loop
            self.finished = not (self.truncated or self._lingering)
        except ModelError as error:
            self.error = error
        except (ConnectionError, TimeoutError) as error:
            self.error = ModelError(f"The stream dropped: {error!r}", "transient")
        finally:
            self._pass_on_text()
            self._emit(ReplyEnded())

    def _take(self, delta: Delta) -> bool:
        """Returns whether to read on."""
        match delta:
            case Usage():
                self._usage = delta
            case Notice():
                self._emit(delta)
            case Truncated():
                self.truncated = delta
            case _:
                text = _text(delta)
                self._deltas += 1
                self._chars += len(text)
                if self._lingering:
                    return not (isinstance(delta, CallOpened) or text.strip(' \n`~"}\\n'))
                if self._chars > self._max_chars:
                    self.truncated = Truncated()
                    return False
                if not isinstance(delta, str):
                    self._pass_on_text()
                    self._on_delta(delta)
                    return True
                if not self._texts:
                    asyncio.get_running_loop().call_soon(self._pass_on_text)
                self._texts.append(delta)
        return True

    def _pass_on_text(self) -> None:
        text, self._texts = "".join(self._texts), []
        if text and not self._lingering:
            self._on_delta(text)


def _text(delta: Delta) -> str:
    if isinstance(delta, Text | Thinking | CallGrew):
        return delta.text
    return delta if isinstance(delta, str) else ""
