"""A conversation's saved variables, as files: the latest, and those from before each recent task.

variables/ID             the latest: a line of JSON, and then the kernel's own data
variables/ID.earlier/N   an earlier one, saved after event N
variables/ID.files/NAME  a large variable, which any of those may name
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

from midstream.errors import MidstreamError
from midstream.store.ids import file_name
from midstream.util.private import make_private, storing, write_private

Opener = Callable[[], BinaryIO]

MOST_VERSIONS = 20
CHUNK = 2**20


class SavedVariables(NamedTuple):
    data: bytes
    """Made by sandboxed code: open it only in a sandbox."""
    lost: dict[str, str]
    sequence: int
    """That of the last event logged before they were saved."""
    files: Mapping[str, Opener] = {}


class VariableStore(Protocol):
    def save(self, saved: SavedVariables, keep_before: int, most_bytes: int) -> None:
        """The former copy is kept too if it is from before event `keep_before`.

        A save may have `most_bytes` in files, and so may all the earlier ones together.
        """

    def read(self, before: int | None = None) -> SavedVariables | None: ...


class VariableFiles:
    def __init__(self, folder: Path, id: str) -> None:
        self._home, self._latest = folder, folder / "variables" / file_name(id)
        self._earlier, self._files = map(self._latest.with_suffix, (".earlier", ".files"))

    def save(self, saved: SavedVariables, keep_before: int, most_bytes: int) -> None:
        with storing(self._home):
            make_private(self._latest.parent)
            room = most_bytes
            for name, open_file in saved.files.items():
                if not (self._files / name).exists():
                    self._copy(open_file, make_private(self._files) / name, room)
                room -= (self._files / name).stat().st_size
            former = _header(self._latest)
            if former and former["sequence"] < keep_before:
                with suppress(FileExistsError):
                    os.link(self._latest, make_private(self._earlier) / str(former["sequence"]))
            header = {"lost": saved.lost, "sequence": saved.sequence, "files": [*saved.files]}
            write_private(self._latest, json.dumps(header).encode(), b"\n", saved.data)
            self._prune(set(saved.files), most_bytes)

    def read(self, before: int | None = None) -> SavedVariables | None:
        with storing(self._home):
            for path in (self._latest, *(self._versions() if before else ())):
                with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
                    header = json.loads(file.readline())
                    if before is None or header["sequence"] < before:
                        names = header.get("files", ())
                        files = {name: partial(_open, self._files / name) for name in names}
                        return SavedVariables(
                            file.read(), header["lost"], header["sequence"], files
                        )
        return None

    def delete(self) -> None:
        self._latest.unlink(missing_ok=True)
        for folder in (self._earlier, self._files):
            shutil.rmtree(folder, ignore_errors=True)

    def _versions(self) -> list[Path]:
        return sorted(self._earlier.glob("[0-9]*"), key=lambda path: -int(path.name))

    def _copy(self, open_file: Opener, path: Path, room: int) -> None:
        draft = path.with_suffix(".draft")
        with open_file() as source, draft.open("wb") as copy:
            for chunk in chunks(source, room):
                copy.write(chunk)
        draft.rename(path)

    def _prune(self, needed: set[str], room: int) -> None:
        for number, path in enumerate(self._versions()):
            names = set((_header(path) or {}).get("files", ())) - needed
            sizes = (each.stat().st_size for each in (path, *map(self._files.joinpath, names)))
            room -= sum(sizes) if room >= 0 else 0
            if number < MOST_VERSIONS and room >= 0:
                needed |= names
            else:
                path.unlink()
        for path in self._files.glob("*"):
            if path.name not in needed:
                path.unlink()


def chunks(source: BinaryIO, room: int) -> Iterator[bytes]:
    while chunk := source.read(CHUNK):
        if (room := room - len(chunk)) < 0:
            raise MidstreamError("They are over Limits.saved_mb.")
        yield chunk


def _open(path: Path) -> BinaryIO:
    return path.open("rb")


def _header(path: Path) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
        return dict(json.loads(file.readline()))
    return None
