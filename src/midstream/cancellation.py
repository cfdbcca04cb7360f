"""Stopping asynchronous work, and making sure that its clean-up still runs."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Cancelled(Exception):
    """Raised out of `CancelToken.interruptible` when the token is cancelled."""


class CancelToken(Generic[T]):
    """Holds the one reason why some work must stop. The first reason given is final.

    The work registers how it is to be stopped, with `on_cancel` or `interruptible`.
    """

    def __init__(self) -> None:
        self.reason: T | None = None
        self._callbacks: list[Callable[[], object]] = []

    @property
    def cancelled(self) -> bool:
        return self.reason is not None

    def cancel(self, reason: T) -> None:
        if self.reason is None:
            self.reason = reason
            for callback in list(self._callbacks):
                callback()

    @contextmanager
    def on_cancel(self, callback: Callable[[], object]) -> Iterator[None]:
        """Within this, a cancellation calls back. One that came earlier calls back at once."""
        if self.cancelled:
            callback()
        self._callbacks.append(callback)
        try:
            yield
        finally:
            self._callbacks.remove(callback)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Within this, a cancellation interrupts what is being awaited, and raises `Cancelled`."""
        if self.cancelled:
            raise Cancelled
        task = asyncio.current_task()
        assert task
        earlier, inside, sent = task.cancelling(), True, False

        def interrupt() -> None:
            nonlocal sent
            if asyncio.current_task() is task:
                # A task that cancels itself is interrupted at its next wait, wherever that is.
                task.get_loop().call_soon(interrupt)
            elif inside:
                sent = task.cancel()

        try:
            with self.on_cancel(interrupt):
                yield
        except asyncio.CancelledError:
            if sent and task.cancelling() == earlier + 1:
                raise Cancelled from None
            raise
        finally:
            inside = False
            if sent:
                task.uncancel()


async def run_to_end(
    work: Coroutine[Any, Any, T] | asyncio.Task[T], on_cancel: Callable[[], object] = lambda: None
) -> T:
    """Await work that must not be abandoned.

    If the caller is cancelled, `on_cancel` is called, and the cancellation is raised only once
    the work has ended.
    """
    task = asyncio.ensure_future(work)
    cancellation = None
    with _anyio_shield():
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancellation = error
                on_cancel()
    if cancellation:
        raise cancellation from (None if task.cancelled() else task.exception())
    return task.result()


def _anyio_shield() -> AbstractContextManager[object]:
    """Inside a cancelled anyio scope, as in Starlette, every wait is cancelled again at once."""
    if "anyio" not in sys.modules:
        return nullcontext()
    import anyio

    is_cancelled = anyio.current_effective_deadline() == float("-inf")
    return anyio.CancelScope(shield=True) if is_cancelled else nullcontext()


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A task group that raises its first error as it is, so that callers can catch it by class."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__
