"""The host's way to workspace files, which sandboxed code may be changing at the same moment.

A path is resolved first, and then opened a name at a time with no link followed. So a link that
is swapped in between makes the operation fail, and cannot lead it out.
"""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from midstream.errors import MidstreamError

_FICLONE = 0x40049409


class FileError(MidstreamError):
    """`cause` is `path-outside-workspace`, `protected-path`, `invalid-path`, `not-found`,
    `not-a-file`, `hard-link`, `too-large` or `inaccessible`."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def locate(workspace: Path, path: str) -> str:
    """Where a path leads, relative to the workspace. Links that stay inside are followed."""
    root = Path(os.path.realpath(workspace))
    try:
        target = Path(os.path.realpath(root / path))
    except (ValueError, OSError, RecursionError):
        raise FileError("invalid-path", f"{path!r} is not a usable path.") from None
    if not target.is_relative_to(root) or path.startswith("~/"):
        raise FileError("path-outside-workspace", f"{path} is outside the workspace.")
    relative = target.relative_to(root)
    if any(name.casefold() == ".git" for name in relative.parts):
        raise FileError("protected-path", f"{path} belongs to git, and is left to git.")
    if not relative.parts:
        raise FileError("not-a-file", f"{path!r} is the workspace itself. Name a file in it.")
    return relative.as_posix()


def read_file(workspace: Path, path: str, limit: int) -> bytes:
    """The content of a regular file of at most `limit` bytes."""
    *parents, name = locate(workspace, path).split("/")
    with explained(path), opened_folder(workspace, parents) as folder:
        return read_in(folder, name, limit)


def write_file(workspace: Path, path: str, data: bytes) -> None:
    """Replaces or creates a file atomically, with its folders. Permissions are kept."""
    *parents, name = locate(workspace, path).split("/")
    with explained(path), opened_folder(workspace, parents, create=True) as folder:
        write_in(folder, name, data)


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turns the system's errors into `FileError`."""
    try:
        yield
    except FileNotFoundError:
        raise FileError("not-found", f"{path} does not exist.") from None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR):
            raise FileError("not-a-file", f"A link or a file is in the way of {path}.") from None
        raise FileError("inaccessible", f"Cannot use {path}: {error.strerror}.") from None


@contextmanager
def opened_folder(workspace: Path, names: Sequence[str], create: bool = False) -> Iterator[int]:
    """A descriptor of the folder that plain `names` lead to, through no link."""
    if os.open not in os.supports_dir_fd:
        raise OSError(errno.ENOTSUP, "safe file access needs Linux, macOS or WSL")
    folder = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in names:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def read_in(folder: int, name: str, limit: int) -> bytes:
    # Without O_NONBLOCK, opening a FIFO would wait for a writer.
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        status = os.fstat(descriptor)
        _require_regular(status, name)
        if status.st_nlink > 1:
            raise FileError("hard-link", f"{name} is a hard link, perhaps to a file elsewhere.")
        if status.st_size > limit:
            raise FileError("too-large", f"{name} is over the limit of {limit:,} bytes.")
        with open(descriptor, "rb", closefd=False) as file:
            return file.read(status.st_size)
    finally:
        os.close(descriptor)


def write_in(folder: int, name: str, data: bytes, mode: int | None = None) -> None:
    """Renames a new file into place, so nothing is ever written through a link of either kind."""
    old = None
    with suppress(FileNotFoundError):
        old = os.stat(name, dir_fd=folder, follow_symlinks=False)
        _require_regular(old, name)
        mode = old.st_mode if mode is None else mode
    draft = f".midstream-{os.urandom(8).hex()}"
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(draft, flags, 0o666 if mode is None else 0o600, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if old:
                with suppress(OSError):
                    os.fchown(descriptor, old.st_uid, old.st_gid)
            if mode is not None:
                os.fchmod(descriptor, mode & 0o777)
            os.fsync(descriptor)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise


def _require_regular(status: os.stat_result, name: str) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise FileError("not-a-file", f"{name} is not a regular file.")


def copy_content(source: BinaryIO, copy: BinaryIO) -> None:
    """The two share their blocks where the file system can do that."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.ioctl(copy, _FICLONE, source.fileno())
            return
    shutil.copyfileobj(source, copy, 2**20)
