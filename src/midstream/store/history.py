"""What undo stores for one workspace.

objects/HASH   a file's content
index          the last scan, which spares the next one from reading unchanged files
tasks/N.open   the scan before a task that has not finished
tasks/N.lock   held by that task's process, and touched while it lives
tasks/N.ref    which conversation's task it is, until it finishes
tasks/N.done   what a task changed: each path's entry before and after
dropped        for each conversation, the latest task whose record was pruned
trash/N/       what an undo or redo removed, and how to redo an undo
"""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from midstream.errors import MidstreamError, require_workspace
from midstream.store.changes import Changes, changes_between, unscanned_folders
from midstream.store.scan import FileEntry, Scan, Tree
from midstream.store.trash import TRASH_DAYS, Trash
from midstream.util.home import home
from midstream.util.private import is_locked, locked, make_private, storing, write_private

FORMAT = 2
MOST_TASKS = 20
MOST_KEPT_BYTES = 500_000_000
KEPT_DAYS = 30
HEARTBEAT = 0.2
_MOST_DROPPED = 1000

SINCE_THE_KILL = FileEntry("link", "")
"""Stands for a path's unknown state when its task was killed. Nothing on disk equals it."""


class TaskRef(NamedTuple):
    """Names a task by its conversation and the sequence number of its `TaskStarted` event."""

    conversation: str
    sequence: int


class Record(NamedTuple):
    """What one task, undo or redo did to the workspace."""

    changes: Changes
    task: TaskRef | None
    unscanned: dict[str, bool]
    """The folders that it may have changed unseen. True for one that came or went."""
    period: tuple[int, int] = (0, 0)
    """When it ran, in nanoseconds."""


class UndoHistory:
    """The stored scans, file copies and task records of one workspace. Use it inside `held`."""

    def __init__(self, workspace: Path) -> None:
        self.workspace = Path(os.path.realpath(workspace))
        require_workspace(workspace)
        self._folder = _folder_for(self.workspace)
        self._objects, self._tasks = self._folder / "objects", self._folder / "tasks"
        self._index, self._dropped = self._folder / "index", self._folder / "dropped"
        self._trash = self._folder / "trash"
        self._untidy = False

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other processes out, and prunes what is no longer needed at the end."""
        with storing(self._folder):
            for folder in (self._folder.parent, self._folder, self._objects, self._tasks):
                make_private(folder)
            os.utime(self._folder)
            with locked(self._folder / "lock"):
                yield
                if self._untidy:
                    self._prune()

    def scan(self) -> Scan:
        earlier = _load_tree(self._index)
        scan = Scan(self.workspace, self._objects, earlier)
        if scan.tree != earlier:
            _save(self._index, scan.tree)
            self._untidy = True
        return scan

    def begin(self, task: TaskRef | None) -> Path:
        """Starts a task's record from the last scan. Returns the path of its lock."""
        lock = _next_in(self._tasks).with_suffix(".lock")
        lock.touch()
        if task:
            _save(lock.with_suffix(".ref"), {}, task=task)
        shutil.copyfile(self._index, lock.with_suffix(".open"))
        return lock

    def end(self, path: Path, before: Tree, after: Tree, changes: Changes) -> None:
        unscanned = unscanned_folders(before, after, changes)
        if changes or unscanned:
            period = path.with_suffix(".open").stat().st_ctime_ns, time.time_ns()
            task = _load_record(path.with_suffix(".ref")).task
            self.add(Record(changes, task, unscanned, period), path.with_suffix(".done"))
        for suffix in ".open", ".ref", ".lock":
            path.with_suffix(suffix).unlink(missing_ok=True)

    def add(self, record: Record, path: Path | None = None) -> None:
        """Stores a record, by default as that of the latest task."""
        path = path or _next_in(self._tasks).with_suffix(".done")
        make_private(path.parent)
        changes, task, unscanned, period = record
        _save(path, changes, task=task, unscanned=unscanned, period=period)
        self._untidy = True

    def settle_killed(self, now: Tree) -> bool:
        """Ends the records of tasks whose process died. Returns whether any task still runs."""
        running = False
        for task in self._tasks.glob("*.open"):
            lock = task.with_suffix(".lock")
            if is_locked(lock):
                running = True
                continue
            died = lock.stat().st_mtime_ns + int(HEARTBEAT * 1.5e9)
            before = _load_tree(task)
            changes = changes_between(before, now) if before else {}
            for path, (old, new) in changes.items():
                # What is gone has no time. It counts as the task's, as restoring it loses nothing.
                if new and new.kind != "ref" and self._changed_at(path, new) > died:
                    changes[path] = old, SINCE_THE_KILL
            self.end(task, before, now if before else {}, changes)
        return running

    def finished(self) -> Iterator[tuple[Path, Record]]:
        """The tasks that can be undone, the latest first."""
        for path in sorted(self._tasks.glob("*.done"), reverse=True):
            yield path, _load_record(path)

    def undone(self) -> Iterator[tuple[Trash, Record]]:
        """The undos that can be redone, the latest first."""
        for path in sorted(self._trash.glob("*/redo"), reverse=True):
            yield Trash(path.parent), _load_record(path)

    def new_trash(self) -> Trash:
        return Trash(_next_in(make_private(self._trash)))

    def has_dropped(self, since: TaskRef) -> bool:
        """Whether the record of this task, or of a later one in its conversation, was pruned."""
        return bool(_load(self._dropped)["paths"].get(since.conversation, -1) >= since.sequence)

    def forget(self, task: Path) -> None:
        task.unlink()
        self._untidy = True

    def content(self, entry: FileEntry) -> bytes | None:
        """A kept file, unless it is lost or damaged."""
        with suppress(FileNotFoundError):
            data = (self._objects / str(entry.content)).read_bytes()
            if hashlib.sha256(data).hexdigest() == entry.content:
                return data
        return None

    def _changed_at(self, path: str, entry: FileEntry) -> int:
        if entry.kind != "folder":
            return entry.changed
        return os.lstat(self.workspace / path).st_ctime_ns

    def _prune(self) -> None:
        self._untidy = False
        trees = map(_load_tree, [self._index, *self._tasks.glob("*.open")])
        needed = {entry.content for tree in trees for entry in tree.values()}
        kept, changed, unchanged = 0, 0, 0
        for path, record in self.finished():
            olds = _copies(record)
            kept += sum(old.size for old in olds)
            changed, unchanged = changed + bool(record.changes), unchanged + (not record.changes)
            if (changed if record.changes else unchanged) > MOST_TASKS or kept > MOST_KEPT_BYTES:
                self._drop(path, record)
            else:
                needed.update(old.content for old in olds)
        for trash in self._trash.glob("*"):
            if trash.stat().st_mtime < time.time() - TRASH_DAYS * 86_400:
                shutil.rmtree(trash)
        for _, record in self.undone():  # Its files are in its trash, but for git's index.
            needed.update(old.content for old in _copies(record) if old.staged)
        for name in set(os.listdir(self._objects)) - needed:
            (self._objects / name).unlink()
        for other in self._folder.parent.iterdir():
            with suppress(OSError):
                if other.stat().st_mtime < time.time() - KEPT_DAYS * 86_400:
                    shutil.rmtree(other)

    def _drop(self, path: Path, record: Record) -> None:
        if record.changes and (task := record.task):
            dropped = _load(self._dropped)["paths"]
            dropped[task.conversation] = max(task.sequence, dropped.pop(task.conversation, 0))
            _save(self._dropped, dict(list(dropped.items())[-_MOST_DROPPED:]))
        path.unlink()


def forget_workspace(workspace: Path) -> None:
    shutil.rmtree(_folder_for(Path(os.path.realpath(workspace))), ignore_errors=True)


def _folder_for(workspace: Path) -> Path:
    return home() / "undo" / hashlib.sha256(bytes(workspace)).hexdigest()[:32]


def _copies(record: Record) -> list[FileEntry]:
    return [old for old, _ in record.changes.values() if old and old.content]


def _next_in(folder: Path) -> Path:
    last = max((int(path.stem) for path in folder.glob("[0-9]*")), default=0)
    return folder / f"{last + 1:012}"


def _save(path: Path, paths: dict[str, Any], **more: Any) -> None:
    write_private(path, json.dumps({"format": FORMAT, "paths": paths, **more}).encode())


def _load(path: Path) -> dict[str, Any]:
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):  # A power cut can leave a new file empty.
        return {"paths": {}}
    if stored["format"] > FORMAT:
        raise MidstreamError(f"A newer Midstream wrote {path}. Upgrade Midstream.")
    return stored


def _load_tree(path: Path) -> Tree:
    return {name: FileEntry(*entry) for name, entry in _load(path)["paths"].items()}


def _load_record(path: Path) -> Record:
    """Format 1 has only the paths."""
    stored = _load(path)
    pairs, task = stored["paths"].items(), stored.get("task")
    changes = {
        name: (old and FileEntry(*old), new and FileEntry(*new)) for name, (old, new) in pairs
    }
    period = tuple(stored.get("period", (0, 0)))
    return Record(changes, task and TaskRef(*task), stored.get("unscanned", {}), period)
