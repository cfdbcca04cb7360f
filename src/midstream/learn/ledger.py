"""What TroVE knows of a toolbox: the functions that it wrote, their uses, and the tasks done."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from midstream.learn.scratch import load_state, save_state
from midstream.tools.toolbox import MAX_BYTES, MAX_FILE_BYTES, MAX_FILES, Function, read_toolbox
from midstream.util.folder import Folder

_FILE = ".trove.json"


@dataclass(frozen=True)
class Solved:
    """The winner of a task's vote. With no `mode`, no candidate ran to an answer."""

    mode: str | None = None
    answer: Any = None
    votes: int = 0
    program: str = ""
    created: list[str] = field(default_factory=list)
    imported: list[str] = field(default_factory=list)


@dataclass
class _Learned:
    text: str
    uses: int = 1


class Ledger:
    """It lies in the toolbox. A function is TroVE's only while its file is as TroVE wrote it."""

    def __init__(self, folder: Path, workspace: Path) -> None:
        self.folder, self._workspace = folder, workspace
        self.trimmed_at = 0
        self.solved: dict[str, Solved] = {}
        self._learned: dict[str, _Learned] = {}
        load_state(folder, workspace, _FILE, self._restore)
        self.functions: list[Function] = []
        self.refresh()

    def refresh(self) -> None:
        """Notice what the person has added, edited, deleted or built on."""
        exists = self.folder.exists()
        self.functions = read_toolbox(self.folder, self._workspace) if exists else []
        present = {(each.name, each.file.name, each.file.text) for each in self.functions}
        own = {n for n, each in self._learned.items() if (n, f"{n}.py", each.text) in present}
        own -= {name for each in self.functions if each.name not in own for name in each.needs}
        self._learned = {name: each for name, each in self._learned.items() if name in own}

    @property
    def uses(self) -> dict[str, int]:
        """Of TroVE's own functions."""
        return {name: each.uses for name, each in self._learned.items()}

    @property
    def initial(self) -> list[Function]:
        """The functions that were written by hand or mined."""
        return [each for each in self.functions if each.name not in self._learned]

    def most_used(self, limit: int) -> list[Function]:
        """Of equals, the newest come first, or they would never get a use."""
        by_name = {each.name: each for each in self.functions}
        ranked = sorted(self._learned, key=lambda name: self._learned[name].uses)[::-1]
        return [by_name[name] for name in ranked[:limit]]

    def with_room_for(self, files: dict[str, str]) -> dict[str, str]:
        """Those whose names are free, and which leave the toolbox within its limits."""
        present = {each.file.name: each.file.text for each in self.functions}
        taken = {each.name.lower() for each in self.functions}
        size, kept = sum(len(text.encode()) for text in present.values()), {}
        for name, text in files.items():
            more = len(text.encode())
            fits = more <= min(MAX_FILE_BYTES, MAX_BYTES - size) and len(taken) < MAX_FILES
            if fits and name.lower() not in taken and not (self.folder / f"{name}.py").exists():
                taken.add(name.lower())
                size, kept[name] = size + more, text
        return kept

    def record(self, key: str, solved: Solved, files: dict[str, str]) -> None:
        self.solved[key] = solved
        self._learned |= {name: _Learned(text) for name, text in files.items()}
        for name in self._learned.keys() & solved.imported:
            self._learned[name].uses += 1
        self._save()  # First, as a file that it did not list would pass for hand-written.
        for name, text in files.items():
            Folder(self.folder, self._workspace).write(f"{name}.py", text.encode())
        self.refresh()

    def drop(self, names: Iterable[str]) -> None:
        for name in names:
            Folder(self.folder, self._workspace).remove(f"{name}.py")
        self.refresh()
        self.trimmed_at = len(self.solved)
        self._save()

    def is_stale(self, key: str) -> bool:
        """Whether the task's program used a function that is gone."""
        solved = self.solved[key]
        used = {*solved.created, *solved.imported}
        return bool(used) and not used <= {each.name for each in self.functions}

    def _restore(self, stored: dict[str, Any]) -> None:
        self.trimmed_at = int(stored["trimmed_at"])
        self.solved = {key: Solved(**each) for key, each in stored["solved"].items()}
        self._learned = {name: _Learned(**each) for name, each in stored["learned"].items()}

    def _save(self) -> None:
        stored = {
            "trimmed_at": self.trimmed_at,
            "learned": {name: asdict(each) for name, each in self._learned.items()},
            "solved": {key: vars(each) for key, each in self.solved.items()},
        }
        save_state(self.folder, self._workspace, _FILE, stored)
