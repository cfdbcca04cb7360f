"""A folder that the person named, such as a toolbox, which may lie in the workspace."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from midstream.util.files import explained, locate, opened_folder, read_file, write_file


class Folder:
    """No link is followed out of it, or out of a `workspace` that holds it.

    Code can turn a folder of the workspace into a link, so there the workspace is the bound.
    """

    def __init__(self, path: Path, workspace: Path | None = None) -> None:
        self.path = path
        self._root, self._inside = path, Path()
        for parent in reversed(path.absolute().parents):
            if workspace and os.path.realpath(parent) == os.path.realpath(workspace):
                inside = path.absolute().relative_to(parent)
                if ".." not in inside.parts:
                    self._root, self._inside = workspace, inside
                    break

    def located(self, name: str = "") -> Path:
        """Where a name in it leads, or the folder itself."""
        return self._root.joinpath(*self._names_to(name))

    def read(self, name: str, limit: int) -> bytes:
        return read_file(self._root, str(self._inside / name), limit)

    def write(self, name: str, data: bytes) -> None:
        """Makes the folder, if need be."""
        with explained(str(self.path)):
            self._root.mkdir(parents=True, exist_ok=True)
        write_file(self._root, str(self._inside / name), data)

    def remove(self, name: str) -> None:
        with explained(str(self.path / name)), self.opened() as opened:
            os.unlink(name, dir_fd=opened)

    @contextmanager
    def opened(self, *below: str) -> Iterator[int]:
        """A descriptor of it, or of a folder in it. What is missing is made."""
        self._root.mkdir(parents=True, exist_ok=True)
        with opened_folder(self._root, [*self._names_to(""), *below], create=True) as opened:
            yield opened

    def _names_to(self, name: str) -> list[str]:
        inside = self._inside / name
        return locate(self._root, str(inside)).split("/") if inside.parts else []
