"""The parts of the process that a visit borrows. Each is given back as it was."""

from __future__ import annotations

import asyncio
import builtins
import ctypes
import getpass
import os
import sys
import threading
import weakref
from contextlib import ExitStack, suppress
from typing import Any

from midstream.kernel.worker import environment

C_LIBRARY = ctypes.CDLL(None)
FORCED_COLOUR = {"CLICOLOR_FORCE", "FORCE_COLOR"}
"""ipykernel sets these, and programs would send the model escape codes."""


def replace(undo: ExitStack, owner: Any, name: str, value: object) -> None:
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, value)


def keep(undo: ExitStack, owner: Any, *names: str) -> None:
    """Put back what other code is about to replace."""
    for name in names:
        replace(undo, owner, name, getattr(owner, name))


def no_input(*_: object, **__: object) -> Any:
    return environment.NoInput().read()


def flush_c_streams() -> None:
    C_LIBRARY.fflush(None)


def borrow_event_loop(undo: ExitStack) -> None:
    """The kernel's loop stands still during a cell, so the code awaits on one of ours."""
    keep(undo, asyncio.events, "get_running_loop")
    if loop := asyncio.events._get_running_loop():
        undo.callback(asyncio.set_event_loop, loop)


class Streams:
    """Sends the host what our code prints, and the notebook what its owner's threads print."""

    def __init__(self, pipe: int) -> None:
        self.pipe, self.borrowed = pipe, False
        self.threads = weakref.WeakSet([threading.main_thread()])

    def is_ours(self) -> bool:
        return self.borrowed and threading.current_thread() in self.threads

    def borrow(self, undo: ExitStack) -> None:
        flush_c_streams()
        with open(os.devnull) as nothing:
            for descriptor, source in ((0, nothing.fileno()), (1, self.pipe), (2, self.pipe)):
                undo.callback(os.close, original := os.dup(descriptor))
                undo.callback(os.dup2, original, descriptor)
                os.dup2(source, descriptor)
        for name in os.environ.keys() & FORCED_COLOUR:
            undo.callback(os.environ.update, {name: os.environ.pop(name)})
        self.share(undo, "stdout", 1)
        self.share(undo, "stderr", 2)
        replace(undo, sys, "stdin", environment.NoInput())
        replace(undo, builtins, "input", no_input)
        replace(undo, getpass, "getpass", no_input)
        start = threading.Thread.start

        def start_and_note(thread: threading.Thread) -> None:
            if self.is_ours():
                self.threads.add(thread)
            start(thread)

        replace(undo, threading.Thread, "start", start_and_note)
        replace(undo, self, "borrowed", True)

    def share(self, undo: ExitStack, name: str, descriptor: int) -> None:
        """Both streams choose by thread, as a logger may hold either for longer than a visit."""
        theirs, ours = getattr(sys, name), environment.stream(descriptor)
        their_write, our_write = theirs.write, ours.write

        def write(text: str) -> int:
            return (our_write if self.is_ours() else their_write)(text)

        vars(ours)["write"] = write
        with suppress(TypeError):  # A stream that is written in C may take no attribute.
            replace(undo, theirs, "write", write)
        replace(undo, sys, name, ours)
        replace(undo, sys, f"__{name}__", ours)
