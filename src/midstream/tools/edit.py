"""Applies SEARCH/REPLACE edits to workspace files. See docs/edits.md."""

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, takewhile
from pathlib import Path

from midstream.events import FileEdited
from midstream.reply.edits import EditError, check, edited, lines_of
from midstream.util.files import FileError, locate, read_file, write_file

__all__ = ["EditError", "apply_edit", "check_search", "require_whole"]

LARGEST_FILE = 10_000_000
_CONTEXT = 3
_MOST_FOLDERS = 2_000
_BOM = "\ufeff"


def check_search(workspace: Path, path: str | None, search: str) -> None:
    """Raises `EditError` only if no edit that starts with this SEARCH text can apply now."""
    with _refusals():
        name, text = _read(workspace, path, search)
    check(name, (text or "").removeprefix(_BOM), search)


def require_whole(sections: Sequence[str], terminated: bool) -> None:
    if not terminated:
        raise EditError("unterminated-edit", "The edit has no >>>>>>> REPLACE line to end it.")
    if len(sections) < 2:
        raise EditError("missing-divider", "The edit has no ======= line after its SEARCH text.")


def apply_edit(
    workspace: Path, path: str | None, sections: Sequence[str], terminated: bool = True
) -> FileEdited:
    """Applies one edit atomically, or raises `EditError` and changes nothing.

    `sections` is `(search, replacement)`, or more where dividers leave the split open.
    """
    require_whole(sections, terminated)
    with _refusals():
        name, text = _read(workspace, path, sections[0])
        old = (text or "").removeprefix(_BOM)
        new = edited(name, old, sections)
        if new != old or text is None:
            bom = _BOM if text and text.startswith(_BOM) else ""
            write_file(workspace, name, (bom + new).encode())
    return FileEdited(
        name, unified_diff("/dev/null" if text is None else f"a/{name}", name, old, new)
    )


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except FileError as error:
        raise EditError(error.cause, str(error)) from None
    except UnicodeError:
        raise EditError("not-text", "Edits are for UTF-8 text. Change this with code.") from None


def _read(workspace: Path, path: str | None, search: str) -> tuple[str, str | None]:
    """The file's real name, and its text unless it is to be created."""
    if not path:
        raise EditError(
            "missing-filename",
            "The edit names no file. Put the path alone on the line before <<<<<<< SEARCH.",
        )
    name = locate(workspace, path.replace("\\", "/"))
    try:
        return name, read_file(workspace, name, LARGEST_FILE).decode()
    except FileError as error:
        if error.cause != "not-found":
            raise
    if search.strip():
        advice = "Paths start at the workspace, whatever folder a shell is in."
        if others := ", ".join(islice(_ending_in(workspace, name), 3)):
            advice += f" Did you mean {others}?"
        raise EditError("not-found", f"{name} does not exist. {advice}")
    return name, None


def _ending_in(workspace: Path, name: str) -> Iterator[str]:
    for folder, inner, _ in islice(os.walk(workspace), _MOST_FOLDERS):
        inner[:] = sorted(each for each in inner if each[0] != "." and each != "node_modules")
        if os.path.lexists(path := os.path.join(folder, name)):
            yield os.path.relpath(path, workspace)


def unified_diff(source: str, name: str, old: str, new: str) -> str:
    before, after = lines_of(old), lines_of(new)
    # difflib can take quadratic time, so it gets only the changed part and its context.
    head = max(0, _shared(before, after) - _CONTEXT)
    before, after = before[head:], after[head:]
    tail = max(0, _shared(before[::-1], after[::-1]) - 2 * _CONTEXT)
    before, after = before[: len(before) - tail], after[: len(after) - tail]
    lines = []
    for line in difflib.unified_diff(before, after, source, f"b/{name}", n=_CONTEXT):
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda start: str(int(start[0]) + head), line)
        ended = line.endswith(("\n", "\r"))
        lines.append(line if ended else line + "\n\\ No newline at end of file\n")
    return "".join(lines)


def _shared(one: list[str], other: list[str]) -> int:
    """How many lines the two start with in common."""
    return sum(takewhile(bool, map(str.__eq__, one, other)))
