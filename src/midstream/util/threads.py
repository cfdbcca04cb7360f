"""Crosses between sync and async code, without blocking an event loop."""

import asyncio
import atexit
import contextvars
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")
OnAbandoned = Callable[[asyncio.Future[Any]], object] | None

_MOST_IDLE_LOOPS = 8
_idle_runners: list[asyncio.Runner] = []
"""Event loops that sync callers have finished with. A client's connections belong to one."""
_lasting: WeakSet[asyncio.AbstractEventLoop] = WeakSet()


def is_lasting(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether sync callers use this loop again."""
    return loop in _lasting


async def call(function: Callable[[], Any], on_abandoned: OnAbandoned = None) -> Any:
    """Run a coroutine function here, and any other on a thread."""
    is_async = inspect.iscoroutinefunction(function)
    result = function() if is_async else await on_thread(function, on_abandoned)
    return await result if inspect.isawaitable(result) else result


async def on_thread(function: Callable[[], T], on_abandoned: OnAbandoned = None) -> T:
    """Run on a daemon thread of its own, as a pool would cap the overlap and hold up an exit.

    If this is cancelled, the thread runs on, and `on_abandoned` gets the future of its result.
    """
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[T] = loop.create_future()

    def work() -> None:
        try:
            report = partial(ended.set_result, function())
        except StopIteration as error:  # A future cannot hold one.
            report = partial(ended.set_exception, RuntimeError(f"StopIteration: {error}"))
        except BaseException as error:
            report = partial(ended.set_exception, error)
        with suppress(RuntimeError):  # The loop has closed, and nobody waits.
            loop.call_soon_threadsafe(report)

    # Reading the exception keeps asyncio from logging that of an abandoned thread.
    ended.add_done_callback(asyncio.Future.exception)
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(work,), name="midstream-tool", daemon=True).start()
    try:
        await asyncio.wait([ended])
    except asyncio.CancelledError:
        if on_abandoned:
            on_abandoned(ended)
        raise
    return ended.result()


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine from sync code, also inside a notebook. Ctrl-C cancels it.

    Calls in turn share one event loop, so that async clients can keep their connections.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _wait_on_a_thread(work)
    return _run(work, contextvars.copy_context())


def _run(work: Coroutine[Any, Any, T], context: contextvars.Context) -> T:
    try:
        runner = _idle_runners.pop()
    except IndexError:
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    reusable = True
    _lasting.add(runner.get_loop())
    try:
        return runner.run(work, context=context)
    except (KeyboardInterrupt, SystemExit):  # The work may be unfinished, and closing ends it.
        reusable = False
        raise
    finally:
        if reusable and len(_idle_runners) < _MOST_IDLE_LOOPS:
            _idle_runners.append(runner)
        else:
            runner.close()


def _wait_on_a_thread(work: Coroutine[Any, Any, T]) -> T:
    """This thread's event loop is busy with our caller."""
    started: Future[asyncio.Task[Any] | None] = Future()

    async def main() -> T:
        started.set_result(asyncio.current_task())
        return await work

    with ThreadPoolExecutor(1) as pool:
        try:
            future = pool.submit(_run, main(), contextvars.copy_context())
            while not future.done():
                wait([future], 0.2)  # A Ctrl-C that comes just as a wait begins does not end it.
            return future.result()
        except KeyboardInterrupt:
            if task := started.result():
                with suppress(RuntimeError):  # It has ended, and its loop is closed.
                    task.get_loop().call_soon_threadsafe(task.cancel)
            raise


@atexit.register
def _close_idle_runners() -> None:
    while _idle_runners:
        # Python 3.12 starts no thread at exit, which closing a loop's thread pool takes.
        with suppress(RuntimeError):
            _idle_runners.pop().close()


def _forget_parents_runners() -> None:
    """A forked child shares their selectors with its parent, so it must not use or close them."""
    _inherited.extend(_idle_runners)
    _idle_runners.clear()


_inherited: list[asyncio.Runner] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_runners)
