"""One model stream: read to its end or closed early, with its usage counted or estimated."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing, nullcontext

from midstream.cancellation import Cancelled, CancelToken
from midstream.events import Event, Notice, ReplyEnded
from midstream.messages import Reasoning, Text, Usage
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
from midstream.runtime.usage import StreamSize, UsageEstimator

_LINGER_SECONDS = 0.1
_DELTAS_BETWEEN_TURNS = 16
_READ_ON_SECONDS, _READ_ON_CHARS = 10, 8_000
_WATCH_SECONDS = 10
_CROWD = 32
_HOLD_SECONDS = 0.025
_reading: set["ReplyStream"] = set()


class ReplyStream:
    """One model reply, passed to `on_delta` as it arrives, until it ends or is closed.

    Text that arrives together is passed on as one delta, so a busy host does less for each token.
    In a crowd of streams, text waits a moment for more, unless it ends a line. That leaves the
    loop free for statements, each of which needs several turns of it.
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
        self._model, self._request, self._max_chars = model, request, max_chars
        self._on_delta, self._emit = on_delta, emit
        self._seen = StreamSize()
        self._deltas = self._last_char = 0
        self._lingering = False
        self._timer: asyncio.TimerHandle
        self._held: Delta | None = None
        self._fault: Exception | None = None
        self._closed = CancelToken[bool]()

    def close(self) -> None:
        self._lingering = True
        self._closed.cancel(True)

    def close_unless_ending(self) -> None:
        """A reply that is about to end may do so, which saves its usage and its connection."""
        if not self._lingering:
            self._lingering = True
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.close)

    def read_on(self) -> None:
        """Pass nothing more on, but let the reply end, within bounds, for the sake of its usage."""
        if not self._lingering:
            self._lingering, self._last_char = True, self._seen.chars + _READ_ON_CHARS
            self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_later(_READ_ON_SECONDS, self.close)

    def usage(self, estimator: UsageEstimator, input_estimate: int) -> Usage:
        if self._seen.reported is None and self.error and not self._deltas:
            return Usage()
        return estimator.usage(self._model, self._seen, input_estimate)

    async def read(self) -> None:
        """Read to the end. A `ModelError` is kept in `error`, and any other fault is raised."""
        _reading.add(self)
        self._began = time.monotonic()
        self._watch_for_silence(self._deltas, 0)
        try:
            with self._closed.interruptible():
                ended = await self._read_deltas()
            lingered = self._lingering
            self._pass_on()
            self.finished = ended and not (self.truncated or lingered or self._fault)
        except Cancelled:
            pass
        except ModelError as error:
            self.error = error
        except (ConnectionError, TimeoutError) as error:
            self.error = ModelError(f"The stream dropped: {error!r}", "transient")
        finally:
            _reading.remove(self)
            self._timer.cancel()
            if not self._deltas:
                self._seen.silent_seconds = time.monotonic() - self._began
            self._pass_on()
            self._emit(ReplyEnded())
            if self._fault:
                raise self._fault

    def _watch_for_silence(self, deltas: int, seconds: float) -> None:
        """Tell the person of a silent model: soon, and then every minute."""
        seconds = seconds if deltas == self._deltas else 0
        if seconds and (seconds == 2 * _WATCH_SECONDS or seconds % (6 * _WATCH_SECONDS) == 0):
            self._emit(Notice(f"The model has sent nothing for {seconds:g} s. Still waiting."))
        self._timer = asyncio.get_running_loop().call_later(
            _WATCH_SECONDS, self._watch_for_silence, self._deltas, seconds + _WATCH_SECONDS
        )

    async def _read_deltas(self) -> bool:
        """Returns whether the stream came to its own end."""
        deltas = self._model.stream(self._request)
        async with aclosing(deltas) if hasattr(deltas, "aclose") else nullcontext():  # type: ignore[type-var]
            async for delta in deltas:
                if not self._take(delta):
                    return False
                if self._deltas % _DELTAS_BETWEEN_TURNS == 0:
                    await asyncio.sleep(0)  # A stream that never waits must not hog the loop.
        return True

    def _take(self, delta: Delta) -> bool:
        """Returns whether to read on."""
        match delta:
            case str():
                return self._take_part(delta, delta)
            case Text() | Thinking() | CallGrew():
                return self._take_part(delta, delta.text)
            case Usage():
                self._seen.reported = delta
            case Notice():
                self._emit(delta)
            case Truncated():
                self.truncated = delta
            case Reasoning(extra=extra):
                self._seen.sealed_chars += len(str(extra)) if extra else 0
                return self._take_part(delta, "")
            case _:
                return self._take_part(delta, "")
        return True

    def _take_part(self, delta: Delta, text: str) -> bool:
        if not self._deltas:
            self._seen.silent_seconds = time.monotonic() - self._began
        self._deltas += 1
        self._seen.chars += len(text)
        if self._last_char:
            return self._seen.chars < self._last_char
        if self._lingering:
            return not (isinstance(delta, CallOpened) or text.strip(' \n`~"}\\n'))
        if self._seen.chars > self._max_chars:
            self.truncated = Truncated()
            return False
        self._hold(delta, text)
        return True

    def _hold(self, delta: Delta, text: str) -> None:
        joined = self._held and _joined(self._held, delta)
        if not joined:
            self._pass_on()
        self._held = joined or delta
        loop = asyncio.get_running_loop()
        if not text:
            self._pass_on()
        elif len(_reading) < _CROWD or "\n" in text or "\\n" in text:
            loop.call_soon(self._pass_on)
        elif not joined:
            loop.call_later(_HOLD_SECONDS, self._pass_on)

    def _pass_on(self) -> None:
        delta, self._held = self._held, None
        if delta and not self._lingering:
            try:
                self._on_delta(delta)
            except Exception as error:  # In a callback, it would reach only the loop's handler.
                self._fault = error
                self.close()


def _joined(first: Delta, second: Delta) -> Delta | None:
    match first, second:
        case str(), str():
            return first + second
        case Thinking(start), Thinking(end):
            return Thinking(start + end)
        case CallGrew(start), CallGrew(end):
            return CallGrew(start + end)
        case Text(start, extra), Text(end, same) if extra == same:
            return Text(start + end, extra)
    return None
