"""A sleeping copy of the worker, which takes over if the worker dies."""

from __future__ import annotations

import gc
import os
import signal
import stat
import sys
import threading
from contextlib import suppress

from .descriptors import open_descriptors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

THREADED = "polars duckdb torch jax tensorflow cupy sklearn xgboost lightgbm grpc onnxruntime"
"""Libraries with native threads or devices, which hang or crash in a forked copy."""


class Standby:
    """The worker's handle on its copy. In a copy that has taken over, it says what was closed."""

    def __init__(self, wake: int, ours: set[int]) -> None:
        self.wake, self.ours = wake, ours
        self.pid = 0
        self.closed_files: dict[str, str] = {}

    def dismiss(self) -> None:
        pid, self.pid = self.pid, 0
        with suppress(OSError):
            if pid and not os.waitpid(pid, os.WNOHANG)[0]:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)

    def replace(self, namespace: dict[str, Any]) -> dict[str, Any] | None:
        """Returns the reply for the host or, much later and in the new copy, `None`."""
        self.dismiss()
        if why := obstacle():
            return refusal(why)
        collecting = gc.isenabled()
        gc.disable()  # A collection could close a file that has just been listed.
        try:
            return self._fork(namespace)
        finally:
            if collecting:
                gc.enable()

    def _fork(self, namespace: dict[str, Any]) -> dict[str, Any] | None:
        connections, files = [], []
        for number, status in open_descriptors(self.ours).items():
            if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
                from . import handles

                files.append(handles.OpenFile(number, status))
            elif (
                stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode) or os.isatty(number)
            ):
                connections.append(number)
        random = getattr(sys.modules.get("random"), "_inst", None)
        state = random and random.getstate()  # Forking seeds it afresh.
        try:
            released, releasing = os.pipe()
        except OSError as error:
            return refusal(f"a fork failed: {error.strerror}")
        try:
            self.pid = os.fork()
        except OSError as error:
            os.close(released)
            os.close(releasing)
            return refusal(f"a fork failed: {error.strerror}")
        if self.pid:
            # The next block's processes get a group of their own, to be stopped alone. A new
            # group needs a new pid, so the standby lends its own and then leaves the group.
            os.setpgid(self.pid, self.pid)
            os.setpgid(0, self.pid)
            os.setpgid(self.pid, os.getppid())
            os.close(releasing)
            if files or connections:  # The next block may close one, and expect it to be free.
                os.read(released, 1)
            os.close(released)
            return {"standby": self.pid, "obstacle": "", "connections": bool(connections)}

        # Libraries close some of their own at a fork, as matplotlib does its fonts.
        still_open = open_descriptors(self.ours)
        files = [file for file in files if file.number in still_open]
        for number in still_open.keys() & connections:  # Each becomes a pipe that has ended.
            os.dup2(released, number, inheritable=False)
        os.close(released)
        for file in files:
            file.release()
        os.close(releasing)
        if not os.read(self.wake, 1):
            os._exit(0)
        os.setpgid(0, 0)
        if random:
            random.setstate(state)
        self.closed_files = handles.restore(files, namespace) if files else {}
        return None


def obstacle() -> str:
    """Why a forked copy would not work, if it would not."""
    # The thread that tqdm leaves behind only sleeps, and nothing waits for it.
    if sum(type(thread).__module__ != "tqdm._monitor" for thread in threading.enumerate()) > 1:
        return "other threads were running"
    return next((f"{name} was loaded" for name in THREADED.split() if name in sys.modules), "")


def refusal(why: str) -> dict[str, Any]:
    return {"standby": 0, "obstacle": why, "connections": False}
