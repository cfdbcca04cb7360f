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
from midstream.store.files import FileError, opened_folder, read_in
from midstream.store.home import home
from midstream.store.private import write_private

LARGEST_FILE = 10_000_000
MOST_BYTES = 200_000_000
MOST_ENTRIES = 20_000
_SKIPPED = {
    *(".git", ".hg", ".svn", ".jj", ".venv", "node_modules", "__pycache__", ".cache"),
    *(".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox"),
}
_SKIP_MARKERS = {"pyvenv.cfg", "CACHEDIR.TAG"}


class Entry(NamedTuple):
    kind: Literal["file", "link", "folder"]
    content: str | None
    """A file's hash, a link's target, or "" for a folder. `None` if it is not covered."""
    mode: int = 0
    size: int = 0
    modified: int = 0
    changed: int = 0
    inode: int = 0
    settled: bool = True
    """False if the file was so new that another write could leave its times the same."""


Tree = dict[str, Entry]
"""By path. The workspace itself is ""."""


def same(one: Entry | None, other: Entry | None) -> bool:
    if not (one and other) or one.kind != other.kind:
        return one is other
    if one.kind == "folder":
        return True
    if one.content is None or other.content is None:
        return one[2:5] == other[2:5] and one.inode == other.inode
    return (one.content, one.mode) == (other.content, other.mode)


def sees(tree: Tree, path: str) -> bool:
    """Whether the tree shows if `path` exists, which it cannot in a folder that it left out."""
    if path in tree:
        return True
    while path not in tree:
        path = path.rpartition("/")[0]
    return tree[path].kind != "folder" or tree[path].content is not None


class Scan:
    """Shallow folders come first, so the bounds leave out the deepest and fullest."""

    def __init__(self, workspace: Path, objects: Path, earlier: Tree) -> None:
        self.tree: Tree = {"": Entry("folder", None)}
        self.overflowed = False
        self._objects, self._earlier = objects, earlier
        self._bytes = 0
        self._began = time.time_ns()
        self._folders = deque([""])
        ours = home().resolve()
        while self._folders:
            path = self._folders.popleft()
            if workspace / path != ours:
                with ExitStack() as stack:
                    self._add_folder(path, self._list(workspace, path, stack))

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
        self.tree[path] = self.tree[path]._replace(content="")
        for name in names:
            if name.casefold() not in _SKIPPED:
                inner = f"{path}/{name}" if path else name
                if entry := self._entry(folder, name, inner):
                    self.tree[inner] = entry

    def _entry(self, folder: int, name: str, path: str) -> Entry | None:
        try:
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if stat.S_ISLNK(status.st_mode):
                return Entry("link", os.readlink(name, dir_fd=folder), changed=status.st_ctime_ns)
        except FileNotFoundError:
            return None
        except OSError:
            return Entry("file", None)
        mode, changed = status.st_mode & 0o777, status.st_ctime_ns
        if stat.S_ISDIR(status.st_mode):
            self._folders.append(path)
            return Entry("folder", None, mode)
        facts = mode, status.st_size, status.st_mtime_ns, changed, status.st_ino
        if status.st_size > LARGEST_FILE or not stat.S_ISREG(status.st_mode):
            return Entry("file", None, *facts)
        if self._bytes + status.st_size > MOST_BYTES:
            self.overflowed = True
            return Entry("file", None, *facts)
        self._bytes += status.st_size
        earlier = self._earlier.get(path)
        if earlier and earlier.content and earlier.settled and earlier[2:7] == facts:
            return earlier
        # Some file systems keep whole seconds only.
        tick = 50_000_000 if changed % 1_000_000_000 else 2_000_000_000
        return Entry("file", self._keep(folder, name), *facts, changed + tick < self._began)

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
