"""Keeps the files that one undo or redo removes or overwrites."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from midstream.util.private import make_private

TRASH_DAYS = 30


class Trash:
    """`files/` holds them under their workspace paths, and `redo` says how to put them back."""

    def __init__(self, folder: Path) -> None:
        self.files = folder / "files"
        self.record = folder / "redo"
        self.is_used = False

    def keep(self, folder: int, name: str, path: str) -> None:
        """Call it before the file `name` in `folder` is unlinked or replaced."""
        if stat.S_ISREG(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
            make_private(self.record.parent)
            (self.files / path).parent.mkdir(0o700, parents=True, exist_ok=True)
            _link_or_copy(folder, name, None, str(self.files / path))
            self.is_used = True

    def holds(self, path: str) -> bool:
        return (self.files / path).is_file()

    def put_back(self, path: str, folder: int, name: str) -> None:
        draft = f".midstream-{os.urandom(8).hex()}"
        _link_or_copy(None, str(self.files / path), folder, draft)
        try:
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise
        (self.files / path).unlink()


def _link_or_copy(folder: int | None, name: str, to_folder: int | None, to_name: str) -> None:
    """A hard link takes no time or space, but cannot reach another file system."""
    with suppress(OSError):
        os.link(name, to_name, src_dir_fd=folder, dst_dir_fd=to_folder, follow_symlinks=False)
        return
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as a:
        status = os.fstat(a.fileno())
        descriptor = os.open(to_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=to_folder)
        try:
            with open(descriptor, "wb") as b:
                shutil.copyfileobj(a, b)
                b.flush()
                os.fchmod(descriptor, status.st_mode & 0o777)
                os.utime(descriptor, ns=(status.st_atime_ns, status.st_mtime_ns))
                os.fsync(descriptor)
        except BaseException:
            os.unlink(to_name, dir_fd=to_folder)
            raise
