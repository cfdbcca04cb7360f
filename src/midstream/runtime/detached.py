"""Follows the sync tools that were running at a cut, as a thread cannot be stopped."""

import asyncio
from typing import Any

from midstream.runtime.feedback import signature
from midstream.text import MESSAGE_CHARS, clip
from midstream.tools.executor import CallRecord, ToolExecutor

_GRACE_SECONDS = 1.0


class DetachedCalls:
    """Reports each such call's real end: as an event, and in `news` for the model."""

    def __init__(self, news: list[str]) -> None:
        self._news = news
        self._running: dict[asyncio.Future[Any], tuple[ToolExecutor, CallRecord]] = {}

    def add(self, executor: ToolExecutor, call: CallRecord, thread: asyncio.Future[Any]) -> None:
        self._running[thread] = executor, call
        thread.add_done_callback(self._ended)

    async def close(self) -> None:
        """Wait a moment. A call that is still running then stays unknown in the log."""
        if self._running:
            await asyncio.wait(self._running, timeout=_GRACE_SECONDS)
        self._running.clear()

    def _ended(self, thread: asyncio.Future[Any]) -> None:
        if found := self._running.pop(thread, None):
            executor, call = found
            said = clip(executor.settle(call, thread), MESSAGE_CHARS)
            verb = "returned" if call.result else "failed with"
            name = signature(call.tool.name, call.arguments)
            self._news.append(f"The call {name}, which was still running, has {verb}: {said}")
