"""Reads a repository's instructions for agents. They go to the model, and set nothing."""

import os
from pathlib import Path

from midstream.util.files import FileError, read_file

_NAMES = ("AGENTS.md", "CLAUDE.md")
_MOST_BYTES = 1_000_000
_MOST_CHARS = 40_000
_OPENING = "The project's instructions follow. Where they differ, the later file holds."


def read_guidance(workspace: Path) -> tuple[str, list[str]]:
    """The text for the system prompt, and what to tell the person.

    Each folder from the repository's root down to the workspace gives its AGENTS.md, or else its
    CLAUDE.md. A link out of its folder is refused, as the model's code may have made it.
    """
    upwards = [workspace, *workspace.parents]
    root = next((n for n, each in enumerate(upwards) if os.path.lexists(each / ".git")), 0)
    sections, loaded, notes = [], [], []
    for folder in reversed(upwards[: root + 1]):
        if not (name := _file_in(folder)):
            continue
        shown = os.path.relpath(folder / name, workspace)
        try:
            text = "\n".join(read_file(folder, name, _MOST_BYTES).decode("utf-8-sig").splitlines())
        except (FileError, UnicodeError) as error:
            why = error if isinstance(error, FileError) else "Save it as UTF-8."
            notes.append(f"{shown} was not loaded. {why}")
            continue
        if len(text) > _MOST_CHARS:
            notes.append(
                f"{shown} is long, so the model gets its first {_MOST_CHARS:,} characters."
            )
        if text.strip():
            sections.append(f'<file path="{shown}">\n{text[:_MOST_CHARS].strip()}\n</file>')
            loaded.append(shown)
    if not loaded:
        return "", notes
    return "\n\n".join([_OPENING, *sections]), [f"Instructions: {', '.join(loaded)}", *notes]


def _file_in(folder: Path) -> str | None:
    try:
        present = {name.casefold(): name for name in sorted(os.listdir(folder), reverse=True)}
    except OSError:
        return None
    return next(filter(None, (present.get(name.casefold()) for name in _NAMES)), None)
