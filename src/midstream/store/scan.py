"""Records what a workspace holds, and keeps copies of its files, within fixed bounds."""

import hashlib
import os
import stat
import time
from collections import deque
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from midstream.errors import MidstreamError
from midstream.store import git
from midstream.util.files import FileError, opened_folder, read_in
from midstream.util.home import home
from midstream.util.private import write_private

LARGEST_FILE = 10_000_000
MOST_BYTES = 200_000_000
MOST_ENTRIES = 20_000
MOST_REPOSITORIES = 20
CACHES = {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"}
_SKIPPED = {
    ".git",
    ".hg",
    ".svn",
    ".jj",
    ".venv",
    "node_modules",
    ".cache",
    ".tox",
    ".nox",
    *CACHES,
}
_SKIP_MARKERS = {"pyvenv.cfg", "CACHEDIR.TAG"}


class FileEntry(NamedTuple):
    """The state of one path. A `ref` is a git ref, whether or not it has a file of its own."""

    kind: Literal["file", "link", "folder", "ref"]
    content: str | None
    """A file's hash, a link's or ref's target, or "" for a folder. `None` if it is not covered."""
    mode: int = 0
    size: int = 0
    modified: int = 0
    changed: int = 0
    inode: int = 0
    settled: bool = True
    """False if the file was so new that another write could leave its times the same."""
    staged: str = ""
    """For git's index, a hash of what it stages."""

    @property
    def is_unscanned(self) -> bool:
        return self.kind == "folder" and self.content is None


Tree = dict[str, FileEntry]
"""By path. The workspace itself is ""."""


def same(one: FileEntry | None, other: FileEntry | None) -> bool:
    if not (one and other) or one.kind != other.kind:
        return one is other
    if one.kind == "folder":
        return True
    if one.staged and other.staged:
        return one.staged == other.staged
    if one.content is None or other.content is None:
        return one[2:5] == other[2:5] and one.inode == other.inode
    return (one.content, one.mode) == (other.content, other.mode)


def is_skipped(path: str) -> bool:
    return path.rpartition("/")[2].casefold() in _SKIPPED and not git.split(path)


def sees(tree: Tree, path: str) -> bool:
    """Whether the tree shows if `path` exists, which it cannot in a folder that it left out."""
    if path in tree:
        return True
    while path not in tree:
        path = path.rpartition("/")[0]
    return tree[path].kind != "folder" or tree[path].content is not None


class Scan:
    """Reads a workspace into `tree`, and copies new content into the folder `objects`.

    Shallow folders come first, so the bounds leave out the deepest and fullest.
    """

    def __init__(self, workspace: Path, objects: Path, earlier: Tree) -> None:
        self.tree: Tree = {"": FileEntry("folder", None)}
        self.overflowed = False
        self._workspace, self._objects, self._earlier = workspace, objects, earlier
        self._repositories: list[str] = []
        self._bytes = 0
        self._began = time.time_ns()
        self._folders = deque([""])
        ours = home().resolve()
        while self._folders:
            path = self._folders.popleft()
            if path and workspace / path == ours:
                del self.tree[path]
            elif workspace / path != ours:
                with ExitStack() as stack:
                    self._add_folder(path, self._list(workspace, path, stack))
        for path in self._repositories[:MOST_REPOSITORIES]:
            self._add_repository(path)

    def _list(self, workspace: Path, path: str, stack: ExitStack) -> tuple[int, list[str]] | None:
        room = MOST_ENTRIES - len(self.tree)
        try:
            folder = stack.enter_context(opened_folder(workspace, path.split("/") if path else ()))
            with os.scandir(folder) as listing:
                names = sorted(entry.name for entry in islice(listing, room + 1))
        except OSError as error:
            if not path:
                raise MidstreamError(f"Cannot list {workspace}: {error.strerror}.") from error
            return None
        self.overflowed |= len(names) > room
        skipped = len(names) > room or (path and _SKIP_MARKERS.intersection(names))
        return None if skipped else (folder, names)

    def _add_folder(self, path: str, listing: tuple[int, list[str]] | None) -> None:
        if not listing:
            return
        folder, names = listing
        self.tree[path] = FileEntry("folder", "", self.tree[path].mode)
        for name in names:
            inner = f"{path}/{name}" if path else name
            if entry := self._entry(folder, name, inner):
                self.tree[inner] = entry
                if name == ".git":
                    self._repositories.append(inner)

    def _add_repository(self, path: str) -> None:
        if not (refs := git.Repository(self._workspace, path).refs()):
            return
        self.tree.update(
            (f"{path}/{name}", FileEntry("ref", value)) for name, value in refs.items()
        )
        self._bytes = 0  # The index is kept even when the files have used up their bound.
        with suppress(OSError), opened_folder(self._workspace, path.split("/")) as folder:
            index = self._entry(folder, "index", f"{path}/index")
            if index and index.kind == "file":
                if index.content and not index.staged:
                    data = (self._objects / index.content).read_bytes()
                    index = index._replace(staged=git.staged_digest(data))
                self.tree[f"{path}/index"] = index

    def _entry(self, folder: int, name: str, path: str) -> FileEntry | None:
        try:
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if stat.S_ISLNK(status.st_mode):
                return FileEntry(
                    "link", os.readlink(name, dir_fd=folder), changed=status.st_ctime_ns
                )
        except FileNotFoundError:
            return None
        except OSError:
            return FileEntry("file", None)
        mode, changed = status.st_mode & 0o777, status.st_ctime_ns
        if (skipped := name.casefold() in _SKIPPED) or stat.S_ISDIR(status.st_mode):
            if not skipped:
                self._folders.append(path)
            return FileEntry("folder", None, mode, 0, status.st_mtime_ns, inode=status.st_ino)
        facts = mode, status.st_size, status.st_mtime_ns, changed, status.st_ino
        if status.st_size > LARGEST_FILE or not stat.S_ISREG(status.st_mode):
            return FileEntry("file", None, *facts)
        if self._bytes + status.st_size > MOST_BYTES:
            self.overflowed = True
            return FileEntry("file", None, *facts)
        self._bytes += status.st_size
        earlier = self._earlier.get(path)
        if earlier and earlier.content and earlier.settled and earlier[2:7] == facts:
            return earlier
        # Some file systems keep whole seconds only.
        tick = 50_000_000 if changed % 1_000_000_000 else 2_000_000_000
        return FileEntry("file", self._keep(folder, name), *facts, changed + tick < self._began)

    def _keep(self, folder: int, name: str) -> str | None:
        data = None
        with suppress(OSError, FileError):
            data = read_in(folder, name, LARGEST_FILE)
        if data is None:
            return None
        digest = hashlib.sha256(data).hexdigest()
        if not (self._objects / digest).exists():
            write_private(self._objects / digest, data)
        return digest
