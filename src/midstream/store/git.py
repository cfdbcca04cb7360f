"""Reads and writes a repository's refs as plain files. See gitrepository-layout(5).

Sandboxed code can change a repository, and git runs programs that a repository names. So the host
never starts git here, and follows no link.
"""

import hashlib
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from midstream.util.files import FileError, opened_folder, read_in

MOST_REFS = 10_000
_LARGEST_PACKED_REFS = 50_000_000
_LARGEST_PACK_INDEX = 500_000_000
_HEADS = ("HEAD", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_OBJECT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# Remote-tracking refs mirror another repository, which undo does not change.
_TRACKED = re.compile(r"refs(?!/remotes/)(/[^/.\x00-\x20][^/\x00-\x20]*)+(?<!\.lock)")


def split(path: str) -> tuple[str, str] | None:
    """The `.git` folder that a workspace path lies in, and the rest of the path."""
    before, found, name = f"/{path}".partition("/.git/")
    return (f"{before}/.git"[1:], name) if found else None


def can_restore(name: str) -> bool:
    """Other refs, such as the stash, have a meaning only together with their reflog."""
    return name in (*_HEADS, "index") or name.startswith(("refs/heads/", "refs/tags/"))


class Repository:
    """A `.git` folder, given by its path in the workspace."""

    def __init__(self, workspace: Path, path: str) -> None:
        self._workspace, self._path = workspace, path

    def refs(self) -> dict[str, str]:
        """HEAD and the refs, by name. It is empty if they cannot all be read."""
        try:
            with self._opened() as folder:
                if "reftable" in os.listdir(folder):
                    return {}
                lines = (line.partition(" ") for line in self._packed_refs().splitlines())
                refs = {name: value for value, _, name in lines if _TRACKED.fullmatch(name)}
                for name in _HEADS:
                    with suppress(FileNotFoundError):
                        refs[name] = os.fsdecode(read_in(folder, name, 4096)).strip()
                for parent, _, names, inner in os.fwalk("refs", dir_fd=folder):
                    for name in names:
                        if _TRACKED.fullmatch(ref := f"{parent}/{name}") and len(refs) <= MOST_REFS:
                            refs[ref] = os.fsdecode(read_in(inner, name, 4096)).strip()
        except (OSError, FileError, RecursionError):
            return {}
        return refs if "HEAD" in refs and len(refs) <= MOST_REFS else {}

    def has_target(self, value: str) -> bool:
        """False if a ref with this value would name an object that `git gc` has removed."""
        if not _OBJECT.fullmatch(value):
            return True
        for folder, name in (value[:2], value[2:]), ("info", "alternates"):
            with suppress(OSError), self._opened("objects", folder) as opened:
                os.stat(name, dir_fd=opened, follow_symlinks=False)
                return True
        with suppress(OSError, FileError), self._opened("objects", "pack") as packs:
            return any(
                bytes.fromhex(value) in read_in(packs, name, _LARGEST_PACK_INDEX)
                for name in os.listdir(packs)
                if name.endswith(".idx")
            )
        return False

    def write(self, name: str, data: bytes) -> None:
        """Replaces a ref or the index under git's own lock, which is a file beside it."""
        *parents, leaf = name.split("/")
        with self._opened(*parents, create=True) as folder:
            with suppress(OSError):
                os.rmdir(leaf, dir_fd=folder)  # Deleting the branch a/b can leave a folder a.
            lock = f"{leaf}.lock"
            descriptor = os.open(lock, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
            try:
                with open(descriptor, "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(descriptor)
                os.rename(lock, leaf, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                os.unlink(lock, dir_fd=folder)
                raise

    def delete(self, name: str) -> None:
        packed = self._packed_refs()
        # The line of an annotated tag is followed by one that starts with a caret.
        rest = re.sub(rf"(?m)^\w+ {re.escape(name)}\n(\^\w+\n)?", "", packed)
        if rest != packed:
            self.write("packed-refs", os.fsencode(rest))
        *parents, leaf = name.split("/")
        with suppress(FileNotFoundError), self._opened(*parents) as folder:
            os.unlink(leaf, dir_fd=folder)

    def _packed_refs(self) -> str:
        with suppress(FileNotFoundError), self._opened() as folder:
            return os.fsdecode(read_in(folder, "packed-refs", _LARGEST_PACKED_REFS))
        return ""

    @contextmanager
    def _opened(self, *names: str, create: bool = False) -> Iterator[int]:
        with opened_folder(self._workspace, [*self._path.split("/"), *names], create) as folder:
            yield folder


def staged_digest(index: bytes) -> str:
    """A hash of what an index stages, or "" if it cannot be parsed. See gitformat-index(5).

    It leaves out the files' times, which even `git status` rewrites.
    """
    id_size = 32 if index[-32:] == hashlib.sha256(index[:-32]).digest() else 20
    digest, start = hashlib.sha256(), 12
    try:
        version, count = struct.unpack_from(">II", index, 4)
        for _ in range(count):
            [flags] = struct.unpack_from(">H", index, start + 40 + id_size)
            name = start + 42 + id_size + (2 if flags & 0x4000 else 0)
            while version == 4 and index[name] & 0x80:  # A varint comes before each name.
                name += 1
            end = index.index(0, name + (version == 4)) + 1
            digest.update(index[start + 24 : start + 28] + index[start + 40 : end])
            start = end if version == 4 else end + (start - end) % 8
    except (struct.error, ValueError, IndexError):
        return ""
    return digest.hexdigest()
