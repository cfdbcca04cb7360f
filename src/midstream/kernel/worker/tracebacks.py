"""Tracebacks for a reader who pays for every token."""

from __future__ import annotations

import linecache
import os
import traceback

from .cells import SOURCES
from .environment import WORKSPACE

MAX_FRAMES = 8
MAX_LINE = 200
MAX_MESSAGE = 1500


def clip(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[: size * 2 // 3]} ... {text[-size // 3 :]}"


def describe(error: BaseException, current: str) -> str:
    """`current` is the file name of the running block."""
    steps = frames(error, current)
    if isinstance(error, SyntaxError) and error.filename in SOURCES:
        steps = [place(error.filename, error.lineno or 1, "<module>", current)]
        summary = f"{type(error).__name__}: {error.msg}"
    else:
        summary = message(error)
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if cause is not None and (earlier := frames(cause, current, own_only=True)):
        summary += f"\nwhile handling {clip(message(cause), MAX_LINE)}, from {earlier[-1]}"
    return "\n".join(["Traceback:", *(f"  {step}" for step in steps), summary])


def message(error: BaseException) -> str:
    try:
        # With the traceback, newer versions add "Did you mean".
        report = traceback.TracebackException(
            type(error), error, error.__traceback__, lookup_lines=False
        )
        text = "".join(report.format_exception_only()).strip()
        members = [clip(message(item), MAX_LINE) for item in getattr(error, "exceptions", ())[:3]]
    except Exception:
        return type(error).__name__
    return clip("\n  ".join([text, *members]), MAX_MESSAGE)


def frames(error: BaseException, current: str, own_only: bool = False) -> list[str]:
    steps: list[str] = []
    library = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        path, function = frame.f_code.co_filename, frame.f_code.co_name
        if frame.f_globals.get("__package__") == __package__:
            continue
        if path in SOURCES or (path.startswith(WORKSPACE + os.sep) and "-packages" not in path):
            step, library = place(path, line or 1, function, current), ""
            if step not in steps[-2:]:
                steps.append(step)
        elif steps and not library and not path.startswith("<"):
            # Where the model's code entered a library says more than where the library gave up.
            library = f"in {frame.f_globals.get('__name__', path)}.{function}"
    if len(steps) > MAX_FRAMES:
        half = MAX_FRAMES // 2
        steps[half:-half] = [f"... {len(steps) - MAX_FRAMES} more"]
    return [*steps, library] if library and not own_only else steps


def place(path: str, line: int, function: str, current: str) -> str:
    where = f"line {line}"
    if path.startswith("<toolbox "):
        where += f" of the toolbox's {path[:-1].split(' ', 2)[2]}"
    elif path != current:
        where += " of " + ("an earlier block" if path in SOURCES else path[len(WORKSPACE) + 1 :])
    if not function.startswith("<"):
        where += f", in {function}"
    lines = SOURCES.get(path) or linecache.getlines(path)
    return f"{where}: {clip(''.join(lines[line - 1 : line]).strip(), MAX_LINE)}"
