"""Reverses a recorded set of changes in a workspace, without destroying any file's content."""

import errno
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.store import git
from midstream.store.changes import Changes, moves_in
from midstream.store.history import UndoHistory
from midstream.store.scan import FileEntry, Tree, same, sees
from midstream.store.trash import Trash
from midstream.util.files import FileError, opened_folder, write_in

_IN_THE_WAY = (errno.ENOTEMPTY, errno.EEXIST, errno.ELOOP, errno.ENOTDIR, errno.EISDIR)


@dataclass(slots=True)
class Report:
    """What an undo or redo did, as paths in the workspace. It is false if it had no task."""

    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    left_alone: list[str] = field(default_factory=list)
    """Changed again since the task."""
    not_covered: list[str] = field(default_factory=list)
    """Changed by the task, with no copy kept."""
    unscanned: list[str] = field(default_factory=list)
    """Folders that undo does not look into, and that the task may have changed."""
    too_old: bool = False
    """Whether a rewind reached tasks whose records have been dropped."""
    moved: dict[str, str] = field(default_factory=dict, compare=False)
    """The restored paths that were put back by renaming a removed one, which is the value."""
    trash: list[Path] = field(default_factory=list, compare=False)
    """The folders that hold the files which were removed or overwritten."""

    @property
    def is_complete(self) -> bool:
        return not (self.left_alone or self.not_covered or self.unscanned or self.too_old)

    def __bool__(self) -> bool:
        return bool(self.restored or self.removed or not self.is_complete)


class Reversal:
    """Puts each path of `changes` back to its old entry, unless it has changed again since.

    What it removes or overwrites goes to `trash`. Old content comes from the history's copies, or
    from `source` when an undo is being redone.
    """

    def __init__(self, history: UndoHistory, now: Tree, trash: Trash, source: Trash | None) -> None:
        self._history, self._now, self._trash, self._source = history, now, trash, source
        self._report = Report()

    def run(self, changes: Changes) -> Report:
        files: Changes = {}
        repositories: dict[str, Changes] = defaultdict(dict)
        for path, pair in sorted(changes.items()):
            inside = git.split(path)
            (repositories[inside[0]] if inside else files)[path] = pair
        self._reverse_files(files)
        for repository, refs in repositories.items():
            self._reverse_refs(repository, refs)
        if self._trash.is_used:
            self._report.trash.append(self._trash.files)
        return self._report

    def _reverse_files(self, changes: Changes) -> None:
        report = self._report
        due, moves = self._plan(changes)
        parked: dict[str, str] = {}
        try:
            # Moved files wait under spare names, as two of them may have swapped places.
            for path, source in moves.items():
                with _unless_in_the_way(source):
                    spare = f".midstream-{os.urandom(8).hex()}"
                    self._rename(source, spare)
                    parked[path] = spare
            vacated = {moves[path] for path in parked}
            # Contents go before their folders, and come back after them.
            for path, (old, new) in reversed(due.items()):
                with _unless_in_the_way(path):
                    overwritten = old and new and old.kind == new.kind == "file"
                    if new and path not in vacated and (path in moves or not overwritten):
                        self._remove(path, new)
                    if not old:
                        report.removed.insert(0, path)
            for path, (old, _) in due.items():
                with _unless_in_the_way(path):
                    if old and path in parked:
                        self._rename(parked[path], path, old)
                        del parked[path]
                        report.moved[path] = moves[path]
                    elif old and path not in moves:
                        self._restore(path, old)
                    else:
                        continue
                    report.restored.append(path)
        finally:
            for path, spare in parked.items():
                with suppress(ValueError):
                    report.removed.remove(moves[path])
                self._unpark(spare, moves[path])
        done = {*report.removed, *report.restored}
        report.left_alone += [path for path in due if path not in done]

    def _plan(self, changes: Changes) -> tuple[Changes, dict[str, str]]:
        """The changes that can be reversed, and those of them that are renames."""
        report, now = self._report, self._now
        due: Changes = {}
        for path, (old, new) in changes.items():
            if not sees(now, path):
                report.not_covered.append(path)
            elif same(now.get(path), old):
                continue
            elif same(now.get(path), new):
                due[path] = old, new
            else:
                report.left_alone.append(path)
        moves = moves_in(changes)
        # A file that cannot go back to its old path stays where it is.
        while stuck := [new for old, new in moves.items() if new in due and old not in due]:
            for path in stuck:
                del due[path]
            report.left_alone += stuck
        moves = {old: new for old, new in moves.items() if old in due and new in due}
        for path, (old, _) in list(due.items()):
            if old and path not in moves and not self._has_copy(path, old):
                del due[path]
                report.not_covered.append(path)
        return due, moves

    def _reverse_refs(self, path: str, changes: Changes) -> None:
        """A repository's refs and index only make sense together, so all go back or none does."""
        report, repository = self._report, git.Repository(self._history.workspace, path)
        due = {}
        for ref, (old, new) in changes.items():
            if not git.can_restore(ref[len(path) + 1 :]):
                report.not_covered.append(ref)
            elif not same(self._now.get(ref), old):
                due[ref] = old, new
        if not all(same(self._now.get(ref), new) for ref, (_, new) in due.items()):
            report.left_alone += due
            return
        contents = {ref: self._git_content(repository, old) for ref, (old, _) in due.items() if old}
        if None in contents.values():
            report.not_covered += due
            return
        for ref in sorted(due, key=lambda ref: ref in contents):
            try:
                if data := contents.get(ref):
                    repository.write(ref[len(path) + 1 :], data)
                else:
                    repository.delete(ref[len(path) + 1 :])
            except (OSError, FileError) as error:
                raise _stopped(ref, error) from error
            (report.restored if ref in contents else report.removed).append(ref)

    def _git_content(self, repository: git.Repository, entry: FileEntry) -> bytes | None:
        if entry.kind != "ref":
            return self._history.content(entry)
        value = entry.content or ""
        return os.fsencode(value + "\n") if repository.has_target(value) else None

    def _has_copy(self, path: str, entry: FileEntry) -> bool:
        if entry.kind != "file":
            return entry.content is not None
        if self._source:
            return self._source.holds(path)
        return self._history.content(entry) is not None

    def _remove(self, path: str, entry: FileEntry) -> None:
        with self._parent(path) as (folder, name):
            self._trash.keep(folder, name, path)
            (os.rmdir if entry.kind == "folder" else os.unlink)(name, dir_fd=folder)

    def _restore(self, path: str, entry: FileEntry) -> None:
        with self._parent(path, create=True) as (folder, name):
            if entry.kind == "folder":
                with suppress(FileExistsError):
                    os.mkdir(name, entry.mode | 0o700, dir_fd=folder)
                os.close(os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder))
            elif entry.kind == "link":
                os.symlink(entry.content or "", name, dir_fd=folder)
            else:
                with suppress(FileNotFoundError):
                    self._trash.keep(folder, name, path)
                if self._source:
                    self._source.put_back(path, folder, name)
                elif (data := self._history.content(entry)) is not None:
                    write_in(folder, name, data, entry.mode)

    def _rename(self, source: str, path: str, entry: FileEntry | None = None) -> None:
        with self._parent(source) as (a, old), self._parent(path, create=True) as (b, new):
            with suppress(FileNotFoundError):
                os.stat(new, dir_fd=b, follow_symlinks=False)
                raise FileExistsError(errno.EEXIST, "it exists")
            os.rename(old, new, src_dir_fd=a, dst_dir_fd=b)
            if entry and entry.kind == "file":
                with suppress(OSError):
                    _set_mode(b, new, entry.mode)

    def _unpark(self, spare: str, path: str) -> None:
        try:
            self._rename(spare, path)
        except OSError:
            self._report.left_alone.append(spare)

    @contextmanager
    def _parent(self, path: str, create: bool = False) -> Iterator[tuple[int, str]]:
        *parents, name = path.split("/")
        with opened_folder(self._history.workspace, parents, create) as folder:
            yield folder, name


def _set_mode(folder: int, name: str, mode: int) -> None:
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        status = os.fstat(descriptor)
        if status.st_mode & 0o777 != mode and status.st_nlink == 1:
            os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)


@contextmanager
def _unless_in_the_way(path: str) -> Iterator[None]:
    try:
        yield
    except FileError:
        pass
    except OSError as error:
        if error.errno not in _IN_THE_WAY:
            raise _stopped(path, error) from error


def _stopped(path: str, error: Exception) -> MidstreamError:
    reason = getattr(error, "strerror", None) or error
    return MidstreamError(f"Stopped at {path}: {reason}. Fix that, and try again.")
