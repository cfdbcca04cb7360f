"""What a conversation has changed in its workspace's files, for `/diff`."""

from pathlib import Path

from midstream.events import FileEdited
from midstream.store import undo
from midstream.tools.edit import LARGEST_FILE, unified_diff
from midstream.util.files import FileError, read_file


def changes(workspace: Path, conversation: str) -> tuple[list[FileEdited], list[tuple[str, str]]]:
    """A diff of each text file, and a word on each other."""
    edits, others = [], []
    for path, old in undo.originals(workspace, conversation).items():
        try:
            new = read_file(workspace, path, LARGEST_FILE)
        except FileError as error:
            if error.cause != "not-found" or old is not None:
                others.append((path, "deleted" if error.cause == "not-found" else "changed"))
            continue
        if old == new:
            continue
        if isinstance(old, str) or b"\0" in new + (old or b""):
            others.append((path, "created" if old is None else "changed"))
        else:
            before, after = ((each or b"").decode(errors="replace") for each in (old, new))
            source = "/dev/null" if old is None else f"a/{path}"
            edits.append(FileEdited(path, unified_diff(source, path, before, after)))
    return edits, others
