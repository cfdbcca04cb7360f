"""Writes out what the code has buffered: at a task's end, and when the worker exits."""

from __future__ import annotations

import atexit
import io
import os
import signal
import sys
import threading
from contextlib import suppress
from types import FunctionType, ModuleType

from .cells import SOURCES
from .descriptors import instances, writable_files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

THREAD_SECONDS = 2
"""How long the exit waits for the code's threads. The host bounds the exit as a whole."""


def flush(ours: set[int]) -> list[str]:
    """Flush the code's open files. Returns a sentence for each one that could not be written."""
    failures = {}
    for file in buffered_files(writable_files(ours)):
        try:
            file.flush()
        except OSError as error:
            failures[file.name] = f"{file.name} could not be written: {error.strerror}."
        except ValueError:
            pass  # Another thread has just closed it.
    if ctypes := sys.modules.get("ctypes"):
        ctypes.CDLL(None).fflush(None)
    return list(failures.values())


def buffered_files(numbers: set[int]) -> list[Any]:
    """The file objects that write to these descriptors, each wrapper before what it wraps."""
    if not numbers:
        return []
    found = []
    for file in instances(io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
        with suppress(Exception):
            if file.fileno() in numbers:
                found.append(file)
    return sorted(found, key=lambda file: not isinstance(file, io.TextIOWrapper))


def exit_like_cpython(namespace: dict[str, Any], ours: set[int]) -> NoReturn:
    """Join threads, run `atexit` handlers, finalise objects and close files, in CPython's order.

    Unloading the modules is left out, as it has no effect outside the process and is slow.
    """
    try:
        flush(ours)  # In case the rest runs out of time.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with suppress(BaseException):
            signal.alarm(THREAD_SECONDS)
            threading._shutdown()  # type: ignore[attr-defined]
        signal.alarm(0)
        atexit._run_exitfuncs()
        numbers = writable_files(ours)
        if numbers or any("__del__" in line for lines in SOURCES.values() for line in lines):
            finalise(namespace, buffered_files(numbers))
        flush(ours)
    finally:
        os._exit(0)


def finalise(namespace: dict[str, Any], files: list[Any]) -> None:
    """Holding `files` keeps the collector from closing one before the object that writes to it."""
    import gc

    # A `__del__` method may use other globals, so the objects that have one go first.
    kept = (ModuleType, FunctionType, type, str, int, float)
    names = [name for name, value in namespace.items() if not issubclass(type(value), kept)]
    for name in sorted(names, key=lambda name: not hasattr(type(namespace[name]), "__del__")):
        if name != "__builtins__" and not any(namespace.get(name) is file for file in files):
            namespace.pop(name, None)
    gc.collect()
    for file in files:
        with suppress(Exception):
            file.close()
