"""A model that follows a script, for tests."""

import asyncio
import inspect
import json
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, TypeAlias

from midstream.models.calls import CallIds
from midstream.models.protocol import CallClosed, CallGrew, CallOpened, Delta, ModelError, Request

Step: TypeAlias = "Delta | BaseException | Callable[[], object] | Sequence[Step]"
Reply: TypeAlias = "Step | Callable[[Request], Step | Awaitable[Step]]"

_CHUNK = 4
_call_numbers = count(1)


class ScriptedModel:
    """Gives its replies in order, in small chunks, and keeps what it was asked in `requests`.

    A reply is a string, a sequence of deltas, or a function of the request that returns either.
    In a sequence, an exception is raised, and a function is called and its result awaited.
    """

    name = "scripted"

    def __init__(self, *replies: Reply) -> None:
        self.requests: list[Request] = []
        self._replies = deque(replies)
        self._length = len(replies)

    @staticmethod
    def call(name: str, /, **arguments: Any) -> tuple[Delta, ...]:
        """The deltas of one native call: a reply of its own, or an item in a sequence."""
        text = json.dumps(arguments)
        return CallOpened(f"call_{next(_call_numbers)}", name), CallGrew(text), CallClosed(text)

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        self.requests.append(request)
        ids = CallIds(request)
        for step in _flatten(await self._next_reply(request)):
            await asyncio.sleep(0)
            if isinstance(step, BaseException):
                raise step
            if isinstance(step, CallOpened):
                yield replace(step, id=ids.claim(step.id))
            elif isinstance(step, Delta):
                yield step
            elif not callable(step):
                raise ModelError(f"A scripted reply cannot hold {step!r}. Use a string or a delta.")
            elif inspect.isawaitable(result := step()):
                await result

    async def _next_reply(self, request: Request) -> object:
        if not self._replies:
            last = request.messages[-1].text[-300:] if request.messages else ""
            raise ModelError(
                f"The script ran out: request {len(self.requests)} came, and ScriptedModel was "
                f"given {self._length}. Add a reply to this message: {last!r}"
            )
        reply: Any = self._replies.popleft()
        reply = reply(request) if callable(reply) else reply
        return await reply if inspect.isawaitable(reply) else reply


def _flatten(step: object) -> Iterator[object]:
    if isinstance(step, str):
        yield from _chunks(step)
    elif isinstance(step, CallGrew):
        yield from map(CallGrew, _chunks(step.text))
    elif isinstance(step, Sequence):
        for each in step:
            yield from _flatten(each)
    else:
        yield step


def _chunks(text: str) -> Iterator[str]:
    return (text[start : start + _CHUNK] for start in range(0, len(text), _CHUNK))
