"""Top-level `await`, on an event loop that outlives the statement."""

from __future__ import annotations

import asyncio
import selectors
import threading
from asyncio import events
from contextlib import suppress
from inspect import CO_COROUTINE
from types import CodeType
from typing import Any

LOOPS: list[asyncio.AbstractEventLoop] = []
"""The first is the lasting one. The others serve roles that are called from a running loop."""
running_loop = events.get_running_loop


def free_loop() -> asyncio.AbstractEventLoop:
    LOOPS[:] = [loop for loop in LOOPS if not loop.is_closed()]
    if all(loop.is_running() for loop in LOOPS):
        # A standby would share the state of an epoll selector with its worker.
        LOOPS.append(asyncio.SelectorEventLoop(selectors.PollSelector()))
    return next(loop for loop in LOOPS if not loop.is_running())


def running_or_lasting_loop() -> asyncio.AbstractEventLoop:
    if events._get_running_loop() or threading.current_thread() is not threading.main_thread():
        return running_loop()
    return free_loop()


def install() -> None:
    """Let `create_task` and `gather` work outside a coroutine, while `asyncio.run` still does."""
    events.get_running_loop = running_or_lasting_loop
    if threading.current_thread() is threading.main_thread():
        asyncio.set_event_loop(free_loop())


def evaluate(code: CodeType, namespace: dict[str, Any]) -> object:
    caller = events._get_running_loop()
    task = caller and asyncio.current_task()
    if caller and task:  # From Python 3.14, a thread is in one task at a time, whatever its loop.
        asyncio.tasks._leave_task(caller, task)
    events._set_running_loop(None)
    try:
        install()
        value = eval(code, namespace)
        return complete(value) if code.co_flags & CO_COROUTINE else value
    finally:
        events._set_running_loop(caller)
        if caller and task:
            asyncio.tasks._enter_task(caller, task)


def complete(coroutine: Any) -> object:
    loop = free_loop()
    task = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(task)
    finally:
        # An interrupt stops the loop, not the task, which a later statement would resume.
        if task.cancel():
            with suppress(BaseException):
                loop.run_until_complete(task)
