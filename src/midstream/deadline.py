"""The time limit on one statement, call or task."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from midstream.cancellation import CancelToken


class Deadline(CancelToken[Literal["expired", "stopped"]]):
    """A token that cancels itself when its time is up. Waiting for a person need not count."""

    def __init__(self, seconds: float | None) -> None:
        super().__init__()
        self._seconds = seconds
        self._left: float | None = None
        self._pauses = 0
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def expired(self) -> bool:
        return self.reason == "expired"

    def stop(self) -> None:
        self.cancel("stopped")

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the clock, from the full time."""
        self._left = self._seconds
        self._set_alarm()
        try:
            yield
        finally:
            self._clear_alarm()
            self._left = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        self._clear_alarm()
        try:
            yield
        finally:
            self._pauses -= 1
            self._set_alarm()

    def _set_alarm(self) -> None:
        if self._left is not None and not self._pauses:
            self._alarm = asyncio.get_running_loop().call_later(self._left, self._expire)

    def _clear_alarm(self) -> None:
        if self._alarm:
            self._left = self._alarm.when() - asyncio.get_running_loop().time()
            self._alarm.cancel()
            self._alarm = None

    def _expire(self) -> None:
        self.cancel("expired")
