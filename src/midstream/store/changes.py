"""Compares two scans of a workspace: what changed, what moved, and what they could not see."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from midstream.store import git
from midstream.store.scan import CACHES, FileEntry, Tree, is_skipped, same, sees
from midstream.util.files import opened_folder

_MOST_CHECKED = 200_000

Changes = dict[str, tuple[FileEntry | None, FileEntry | None]]
"""Each changed path's entry before and after."""


def changes_between(before: Tree, after: Tree) -> Changes:
    def is_visible(path: str) -> bool:
        if inside := git.split(path):
            return _has_refs(inside[0], before, after)
        return sees(before, path) and sees(after, path)

    changes: Changes = {
        path: (before.get(path), after.get(path))
        for path in before.keys() | after.keys()
        if not same(before.get(path), after.get(path)) and is_visible(path)
    }
    # A folder such as node_modules is left as it is, unless it moved along with its project.
    moved = {path for pair in moves_in(changes).items() for path in pair}
    return {path: pair for path, pair in changes.items() if path in moved or not is_skipped(path)}


def moves_in(changes: Changes) -> dict[str, str]:
    """For each file or unscanned folder that was only renamed, its new path by its old one."""
    arrived = {_identity(new): (path, new) for path, (_, new) in changes.items() if new}
    moves = {}
    for path, (old, _) in changes.items():
        if old and old.inode and not git.split(path) and _identity(old) in arrived:
            new_path, new = arrived.pop(_identity(old))
            if new_path != path and (
                old.content == new.content or None in (old.content, new.content)
            ):
                moves[path] = new_path
    return moves


def unscanned_folders(before: Tree, after: Tree, changes: Changes) -> dict[str, bool]:
    """The folders whose content is in neither scan, and whether each one came or went."""
    return {
        path: (path in before) != (path in after)
        for tree in (before, after)
        for path, entry in tree.items()
        if entry.is_unscanned and path not in changes and not _has_refs(path, before, after)
        if path.rpartition("/")[2] not in CACHES
    }


def changed_within(workspace: Path, folder: str, start: float, end: float) -> bool:
    """Whether anything in a folder last changed between two times, or it is too big to tell."""
    with suppress(OSError):
        for count, changed in enumerate(_change_times(workspace, folder)):
            if start <= changed <= end or count > _MOST_CHECKED:
                return True
    return False


def _change_times(workspace: Path, path: str) -> Iterator[int]:
    *parents, name = (path or ".").split("/")
    with opened_folder(workspace, parents) as parent:
        yield os.stat(name, dir_fd=parent, follow_symlinks=False).st_ctime_ns
        for _, folders, files, folder in os.fwalk(name, dir_fd=parent):
            folders[:] = [each for each in folders if each not in CACHES]
            for each in (*folders, *files):
                with suppress(FileNotFoundError):
                    yield os.stat(each, dir_fd=folder, follow_symlinks=False).st_ctime_ns


def _identity(entry: FileEntry) -> tuple[str, int, int, int]:
    return entry.kind, entry.inode, entry.size, entry.modified


def _has_refs(repository: str, *trees: Tree) -> bool:
    return all(f"{repository}/HEAD" in tree for tree in trees)
