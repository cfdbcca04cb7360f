"""The one layer of retries: how long to wait after a failed request, and when to give up."""

import asyncio
import random
import time
from collections.abc import Callable

from midstream.events import Event, Notice
from midstream.models.protocol import Model, ModelError

_AFTER_A_FAULT = (0.2, 1.0, 4.0, 10.0)
_WHILE_BUSY = (1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 45.0)
_BUDGET_SECONDS = 125
_JITTER = 0.25

_paused_until: dict[int, tuple[Model, float]] = {}
"""By the id of each busy model. All of its tasks wait, as more requests would prolong the limit."""


class Retries:
    """Counts one task's failed requests in a row."""

    def __init__(self, model: Model, emit: Callable[[Event], None]) -> None:
        self._model, self._emit = model, emit
        self._failures, self._first_failure, self._next_try = 0, 0.0, 0.0

    def reset(self) -> None:
        self._failures = 0

    def allow(self, error: ModelError) -> bool:
        """Whether to try again. If so, `wait` pauses first."""
        now, pauses = time.monotonic(), _AFTER_A_FAULT if error.retry_after is None else _WHILE_BUSY
        self._first_failure = self._first_failure if self._failures else now
        self._failures += 1
        most = getattr(self._model, "max_retries", None)
        if error.kind == "fatal" or self._failures > (len(pauses) if most is None else most):
            return False
        if error.kind == "overflow":
            return True
        pause = max(error.retry_after or 0, pauses[min(self._failures, len(pauses)) - 1])
        if most is None and now + pause > self._first_failure + _BUDGET_SECONDS:
            return False
        self._next_try = now + pause
        if error.retry_after is not None:
            _paused_until[id(self._model)] = self._model, max(self._next_try, self._shared_pause())
        when = f" in {pause:.0f} s" if pause >= 2 else ""
        self._emit(Notice(f"{error} Trying again{when}.", "warning"))
        return True

    async def wait(self) -> None:
        """Return when the next request may go."""
        while (left := max(self._next_try, self._shared_pause()) - time.monotonic()) > 0:
            if not self._failures and left >= 2:
                self._emit(Notice(f"The model is busy. Waiting for {left:.0f} s."))
            await asyncio.sleep(left * (1 + random.uniform(0, _JITTER)))

    def _shared_pause(self) -> float:
        _, until = _paused_until.get(id(self._model), (None, 0.0))
        if until and until < time.monotonic():
            _paused_until.pop(id(self._model), None)
        return until
