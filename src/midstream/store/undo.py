"""Takes back a task's changes to workspace files, whatever made them. See docs/edits.md."""

import math
import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from midstream.errors import MidstreamError
from midstream.store import git, scan
from midstream.store.changes import Changes, changed_within, changes_between, moves_in
from midstream.store.history import HEARTBEAT, Record, TaskRef, UndoHistory
from midstream.store.restore import Report, Reversal
from midstream.store.scan import Tree
from midstream.util.private import try_lock

__all__ = ["Report", "Snapshot", "TaskRef", "originals", "redo", "rewind", "undo"]

_MOST_NAMED = 5


class Snapshot:
    """The workspace before a task. `finish` compares it with the workspace afterwards."""

    def __init__(self, history: UndoHistory, task: TaskRef | None) -> None:
        self.files: list[str] = []
        """The files that the task created or changed, once it has finished."""
        self._history = history
        self._before = history.scan()
        history.settle_killed(self._before.tree)
        self._task = history.begin(task)
        self._lock = try_lock(self._task)
        self._stop = weakref.finalize(self, _heartbeat.paths.discard, self._task)
        _heartbeat.add(self._task)

    @classmethod
    def take(cls, workspace: Path, task: TaskRef | None = None) -> "Snapshot":
        """`task` lets `rewind` find it."""
        history = UndoHistory(workspace)
        with history.held():
            return cls(history, task)

    def finish(self) -> list[str]:
        """Records what the task changed, and returns warnings for the person."""
        if not (lock := self._lock):
            return []
        try:
            with self._history.held():
                after = self._history.scan()
                self._stop()  # Now, as the next task may get the same path.
                changes = changes_between(self._before.tree, after.tree)
                self._history.end(self._task, self._before.tree, after.tree, changes)
        except MidstreamError as error:
            return [f"Undo may not cover this task. {error}"]
        finally:
            self._stop()
            self._lock = None
            lock.close()
        self.files = sorted(
            path
            for path, (_, new) in changes.items()
            if new and new.kind == "file" and not git.split(path)
        )
        warnings = []
        if lost := _without_copies(changes):
            more = f" and {len(lost) - _MOST_NAMED} more" if len(lost) > _MOST_NAMED else ""
            warnings.append(
                f"Undo cannot take back the changes to {', '.join(lost[:_MOST_NAMED])}{more}. It "
                f"keeps readable files of up to {scan.LARGEST_FILE / 1e6:g} MB, and no hard links."
            )
        if self._before.overflowed or after.overflowed:
            warnings.append(
                f"Undo covers only part of this workspace: {scan.MOST_ENTRIES:,} files and "
                f"{scan.MOST_BYTES / 1e6:g} MB, nearest the top. A smaller one is covered whole."
            )
        return warnings


class _Heartbeat:
    """Keeps files' times near the present, so that they tell when this process was killed."""

    def __init__(self) -> None:
        self.paths: set[Path] = set()
        self._mutex = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, path: Path) -> None:
        with self._mutex:
            self.paths.add(path)
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._beat, daemon=True)
                self._thread.start()

    def _beat(self) -> None:
        while True:
            time.sleep(HEARTBEAT)
            with self._mutex:
                if not (paths := list(self.paths)):
                    self._thread = None
                    return
            for path in paths:
                with suppress(OSError):
                    os.utime(path)


_heartbeat = _Heartbeat()


def undo(workspace: Path) -> Report:
    """Takes back the latest task that changed something. Call it again for the one before."""
    with _idle_history(workspace) as (history, now):
        for path, record in history.finished():
            report, now = _take_back(history, path, record, now)
            if report:
                return report
    return Report()


def redo(workspace: Path) -> Report:
    """Reverses the latest undo, and makes its task one that can be undone again."""
    with _idle_history(workspace) as (history, now):
        for source, record in history.undone():
            try:
                report = Reversal(history, now, history.new_trash(), source).run(record.changes)
            finally:
                if changes := _since(now, history.scan().tree, record):
                    history.add(Record(changes, record.task, {}))
            history.forget(source.record)
            return report
    return Report()


def rewind(workspace: Path, since: TaskRef) -> Report:
    """Takes back a conversation's tasks, from its latest down to and including `since`.

    What other conversations or people have changed since is left alone.
    """
    with _idle_history(workspace) as (history, now):
        total = Report(too_old=history.has_dropped(since))
        for path, record in history.finished():
            task = record.task
            if task and task.conversation == since.conversation and task.sequence >= since.sequence:
                report, now = _take_back(history, path, record, now)
                _merge(total, report)
    return total


def originals(workspace: Path, conversation: str) -> dict[str, bytes | Literal["not kept"] | None]:
    """Each file that a conversation's finished tasks changed, as it was before. `None` if new."""
    history = UndoHistory(workspace)
    with history.held():
        first = {
            path: old if old and old.kind == "file" else None
            for _, record in history.finished()
            if record.task and record.task.conversation == conversation
            for path, (old, new) in record.changes.items()
            if not git.split(path) and any(each and each.kind == "file" for each in (old, new))
        }
        contents = {path: history.content(old) for path, old in first.items() if old}
    return dict.fromkeys(sorted(first)) | {
        path: "not kept" if data is None else data for path, data in contents.items()
    }


@contextmanager
def _idle_history(workspace: Path) -> Iterator[tuple[UndoHistory, Tree]]:
    history = UndoHistory(workspace)
    with history.held():
        now = history.scan().tree
        if history.settle_killed(now):
            raise MidstreamError("A task is running in this workspace. Let it end, and then retry.")
        yield history, now


def _take_back(history: UndoHistory, path: Path, record: Record, now: Tree) -> tuple[Report, Tree]:
    """Returns what was done, and the workspace's new state."""
    start, end = record.period
    # A later change hides an earlier one's time. A task is passed over only if it surely did
    # nothing, or else the person would lose the work of the task before it.
    until = end if record.changes else math.inf
    unscanned = [
        folder or "."
        for folder, came_or_went in sorted(record.unscanned.items())
        if came_or_went or changed_within(history.workspace, folder, start, until)
    ]
    trash, after = history.new_trash(), now
    try:
        report = Reversal(history, now, trash, None).run(record.changes)
    finally:
        if record.changes:
            after = history.scan().tree
            if changes := _since(now, after, record):
                history.add(Record(changes, record.task, {}), trash.record)
    history.forget(path)
    report.unscanned = unscanned
    return report, after


def _since(before: Tree, after: Tree, record: Record) -> Changes:
    """What reversing a record changed."""
    return {p: pair for p, pair in changes_between(before, after).items() if p in record.changes}


def _merge(total: Report, earlier: Report) -> None:
    """Adds an earlier task's report, which has the last word on the paths that it touched."""
    touched = {*earlier.restored, *earlier.removed}
    total.restored = sorted({*total.restored} - touched | {*earlier.restored})
    total.removed = sorted({*total.removed} - touched | {*earlier.removed})
    total.left_alone = sorted({*total.left_alone, *earlier.left_alone})
    total.not_covered = sorted({*total.not_covered, *earlier.not_covered})
    total.unscanned = sorted({*total.unscanned, *earlier.unscanned})
    total.moved = {p: total.moved[p] for p in total.moved.keys() - touched} | earlier.moved
    total.trash += earlier.trash


def _without_copies(changes: Changes) -> list[str]:
    moved = moves_in(changes)
    return sorted(
        path
        for path, (old, _) in changes.items()
        if old and old.content is None and path not in moved
    )
