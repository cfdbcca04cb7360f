"""The clock on one statement or call."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Timer:
    """Calls back after so many seconds of not being paused."""

    def __init__(self, seconds: float, on_expiry: Callable[[], object]) -> None:
        self.expired = False
        self._on_expiry = on_expiry
        self._pauses = 0
        self._stopped = False
        self._loop = asyncio.get_running_loop()
        self._left = seconds
        self._handle = self._loop.call_later(seconds, self._expire)

    def _expire(self) -> None:
        self.expired = True
        self._on_expiry()

    def close(self) -> None:
        self._stopped = True
        self._handle.cancel()

    @contextmanager
    def paused(self) -> Iterator[None]:
        if not self._pauses:
            self._left = self._handle.when() - self._loop.time()
            self._handle.cancel()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not (self._pauses or self._stopped or self.expired):
                self._handle = self._loop.call_later(self._left, self._expire)
