"""Edits as editors want them: the text before and the text after."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from acp.schema import FileEditToolCallContent as Diff

from midstream.events import FileEdited
from midstream.reply.edits import EditError, edited, lines_of
from midstream.util.files import FileError, read_file

_LARGEST_SENT_WHOLE = 500_000
_HUNK = re.compile(r"@@ -\S+ \+(\d+)(,0)?")


@dataclass
class _Hunk:
    start: int
    """How many lines of the new file come before it."""
    old: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)


def applied(workspace: Path, edit: FileEdited) -> tuple[list[Diff], int | None]:
    """The diffs, and the line where they start.

    The log keeps only the changed parts. While the file still holds those, the rest of it comes
    from disk, so that the editor's line numbers are right. Otherwise each part is its own diff.
    """
    path, hunks = str(workspace / edit.path), _hunks(edit.diff)
    if not hunks:
        return [], None
    if edit.diff.startswith("--- /dev/null"):
        return [Diff(path=path, new_text="".join(hunks[0].new))], 1
    text, line = _text(workspace, edit.path), hunks[0].start + 1
    lines = lines_of(text or "")
    for hunk in reversed(hunks):
        span = slice(hunk.start, hunk.start + len(hunk.new))
        if text is None or lines[span] != hunk.new:
            parts = [("".join(each.old), "".join(each.new)) for each in hunks]
            return [Diff(path=path, old_text=old, new_text=new) for old, new in parts], line
        lines[span] = hunk.old
    return [Diff(path=path, old_text="".join(lines), new_text=text or "")], line


def proposed(workspace: Path, arguments: dict[str, Any]) -> list[Diff]:
    """What an edit would do, for a person to approve. Nothing, if that cannot be worked out."""
    name, search, replace = (str(arguments.get(key) or "") for key in ("path", "search", "replace"))
    name = name.replace("\\", "/")
    try:
        old: str | None = _read(workspace, name)
    except (FileError, UnicodeError) as error:
        if getattr(error, "cause", "") != "not-found":
            return []
        old = None
    try:
        new = edited(name, old or "", (search, replace))
        new.encode()  # as the edit would have to
    except (EditError, UnicodeError):
        return []
    return [Diff(path=str(workspace / name), old_text=old, new_text=new)]


def _read(workspace: Path, path: str) -> str:
    return read_file(workspace, path, _LARGEST_SENT_WHOLE).decode("utf-8-sig")


def _text(workspace: Path, path: str) -> str | None:
    try:
        return _read(workspace, path)
    except (FileError, UnicodeError):
        return None


def _hunks(diff: str) -> list[_Hunk]:
    hunks: list[_Hunk] = []
    sides: list[list[str]] = []
    for line in lines_of(diff):
        if header := _HUNK.match(line):
            hunks.append(_Hunk(int(header[1]) - (not header[2])))
        elif line.startswith("\\"):  # the line before has no ending in the file
            for side in sides:
                side[-1] = side[-1].removesuffix("\n")
        elif hunks:
            old, new = hunks[-1].old, hunks[-1].new
            sides = {"-": [old], "+": [new]}.get(line[0], [old, new])
            for side in sides:
                side.append(line[1:])
    return hunks
