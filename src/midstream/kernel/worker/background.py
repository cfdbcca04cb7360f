"""Stops the work that the code has handed to threads and pools, when the code is stopped.

An interrupt reaches only the main thread. Python has no public way to list pools or to stop a
thread, so this reads the standard library's own registries, which are the same from 3.9 to 3.15.
"""

from __future__ import annotations

import ctypes
import sys
import threading
import time
from contextlib import suppress
from queue import Empty
from types import FrameType
from typing import Any

from .cells import SOURCES
from .descriptors import instances

PATIENCE_SECONDS = 0.25
"""How long to wait for threads to stop, before saying that they have yet to."""


class BackgroundStop:
    """Cancels the queued jobs of pools, and raises an exception in running ones.

    Threads in `older` keep running unless they work for a pool: an earlier block or task started
    them, as it might a server. Threads that run no code of the model's belong to libraries.
    """

    def __init__(self, threads: list[threading.Thread], older: set[threading.Thread]) -> None:
        self.threads = [thread for thread in threads if thread is not threading.main_thread()]
        self.older = older
        self.cancelled = 0
        self.interrupted: set[threading.Thread] = set()

    def begin(self) -> None:
        """Does not wait, so that a signal handler can call it."""
        for thread, queue in registry("concurrent.futures.thread", "_threads_queues"):
            if thread in self.threads:
                self.cancel_queued(queue)
        for thread, _ in registry("concurrent.futures.process", "_threads_wakeups"):
            if thread in self.threads and (jobs := len(thread.pending_work_items)):
                self.cancelled += jobs
                self.threads.remove(thread)
                for process in list(thread.processes.values()):
                    process.kill()  # It would catch an interrupt, and take the next job.
        for thread in self.threads:
            if thread not in self.interrupted and self.is_working(thread):
                self.interrupted.add(thread)
                # A job keeps its exception for its future. Any other thread would print one.
                error = KeyboardInterrupt if is_in_job(stack(thread)) else SystemExit
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread.ident or 0), ctypes.py_object(error)
                )

    def finish(self) -> str:
        """Returns what to tell the model and the person, if there was anything to stop."""
        if module := sys.modules.get("multiprocessing.pool"):
            for pool in instances(module.Pool):
                if getattr(pool, "_task_handler", None) in self.threads and pool._cache:
                    self.cancelled += len(pool._cache)
                    pool.terminate()
        deadline = time.monotonic() + PATIENCE_SECONDS
        self.begin()
        while (busy := sum(map(self.is_working, self.interrupted))) and time.monotonic() < deadline:
            time.sleep(0.005)
        if not (self.cancelled or self.interrupted):
            return ""
        told = (
            f"Work in threads and pools was stopped too ({len(self.interrupted)} running,"
            f" {self.cancelled} queued)."
        )
        return f"{told} {busy} will stop only when a blocking call returns." if busy else told

    def cancel_queued(self, queue: Any) -> None:
        jobs = []
        with suppress(Empty):
            while True:
                jobs.append(queue.get_nowait())
        for job in jobs:
            if job is None:  # It tells a thread to end.
                queue.put(None)
            elif job.future.cancel():
                job.future.set_running_or_notify_cancel()
                self.cancelled += 1

    def is_working(self, thread: threading.Thread) -> bool:
        frames = stack(thread)
        # It waits for a tool, whose answer stops it. An exception there could lose a message.
        if any(frame.f_globals.get("__name__") == f"{__package__}.channel" for frame in frames):
            return False
        in_code = any(frame.f_code.co_filename in SOURCES for frame in frames)
        return is_in_job(frames) or (in_code and thread not in self.older)


def is_in_job(frames: list[FrameType]) -> bool:
    places = [(frame.f_globals.get("__name__"), frame.f_code.co_name) for frame in frames]
    return ("concurrent.futures.thread", "run") in places


def registry(module: str, name: str) -> list[tuple[Any, Any]]:
    return list(getattr(sys.modules.get(module), name, {}).items())


def stack(thread: threading.Thread) -> list[FrameType]:
    frames, frame = [], sys._current_frames().get(thread.ident or 0)
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames
