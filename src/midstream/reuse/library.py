"""The folder of learned functions, and the ledger of how each has fared.

NAME.py        a function, as in any toolbox
_NAME.py       one with effects, which waits for the person's yes
.learned.json  the ledger. It names past runs, whose content stays in the log
"""

import asyncio
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from midstream.cancellation import run_to_end
from midstream.errors import MidstreamError
from midstream.reuse.drafts import Draft
from midstream.reuse.runs import RunRef
from midstream.reuse.values import pattern_of
from midstream.tools.toolbox import MAX_FILE_BYTES, PROVIDED, Function, parse_file
from midstream.util.files import FileError
from midstream.util.folder import Folder
from midstream.util.home import home
from midstream.util.private import locked, make_private, storing

T = TypeVar("T")

MOST_FUNCTIONS = 200
MOST_RUNS = 200
IDLE_TASKS = 200
FAILURES_IN_A_ROW = 2
_FILE = ".learned.json"
_MOST_LEDGER_BYTES = 16 * 2**20
_MOST_WORDINGS = 8


@dataclass
class Record:
    """What is known of one function."""

    file_digest: str
    """If its file no longer has this, the person has edited it, and it is never retired."""
    body_digest: str
    tools: list[str]
    patterns: dict[str, list[str]]
    """For each parameter, what its value looked like."""
    is_part: bool
    has_effects: bool
    wordings: list[str]
    """Of the tasks that it has suited. Later tasks are matched against these."""
    last_use: int
    uses: int = 0
    failures: int = 0
    """Since its last good use."""

    def suits(self, wording: str) -> None:
        first, *later = dict.fromkeys([*self.wordings, wording])
        self.wordings = [first, *later[1 - _MOST_WORDINGS :]]


@dataclass
class Ledger:
    tasks: int = 0
    unread: list[RunRef] = field(default_factory=list)
    runs: list[tuple[RunRef, list[str]]] = field(default_factory=list)
    """Those that went well and that no function explains, each with the tools that it called."""
    records: dict[str, Record] = field(default_factory=dict)
    unwanted: list[str] = field(default_factory=list)
    """The bodies of the functions that failed or were refused, so that they do not come back."""


class Library:
    """Many conversations and processes may share one. Use its methods within `change`."""

    def __init__(self, folder: Path, workspace: Path) -> None:
        self.path, self._folder = folder, Folder(folder, workspace)

    async def change(self, work: Callable[[Ledger], T]) -> T:
        """Do some work on a thread, with the ledger locked, and save what it changed."""
        return await run_to_end(asyncio.to_thread(self._change, work))

    def _change(self, work: Callable[[Ledger], T]) -> T:
        with storing(home()):
            locks = make_private(make_private(home()) / "locks")
        with locked(locks / f"learned-{digest(os.path.realpath(self.path))}"):
            before = self._read(_FILE, _MOST_LEDGER_BYTES)
            result = work(ledger := self._parsed(before) if before else Ledger())
            if (after := json.dumps({"format": 1, **asdict(ledger)}).encode()) != before:
                self._folder.write(_FILE, after)
        return result

    def functions(self, ledger: Ledger) -> dict[str, tuple[Function, bool]]:
        """Each, and whether it may be used. One whose file the person deleted is forgotten."""
        found: dict[str, tuple[Function, bool]] = {}
        for name in list(ledger.records):
            accepted = self._read(f"{name}.py")
            if not (data := accepted or self._read(f"_{name}.py")):
                self.retire(ledger, name, for_good=True)
                continue
            try:
                functions = parse_file(f"{name}.py", data)
            except MidstreamError as error:
                raise MidstreamError(f"In {self.path}: {error}") from None
            found |= {x.name: (x, bool(accepted)) for x in functions if x.name == name}
        return found

    def add(
        self, ledger: Ledger, draft: Draft, wordings: list[str], taken: set[str], *, waits: bool
    ) -> Path | None:
        """Returns its file, unless it is there already, is unwanted, or finds no room."""
        body, known = digest(draft.body), ledger.records.values()
        if body in (*ledger.unwanted, *(x.body_digest for x in known)):
            return None
        if len(known) >= MOST_FUNCTIONS:
            return None
        name = self._free_name(draft.name, {*taken, *ledger.records, *PROVIDED})
        code, file = draft.code(name), f"{'_' * waits}{name}.py"
        self._folder.write(file, code.encode())
        ledger.records[name] = Record(
            file_digest=digest(code),
            body_digest=body,
            tools=sorted(draft.tools),
            patterns={key: pattern_of(value) for key, value in draft.values.items()},
            is_part=draft.is_part,
            has_effects=waits,
            wordings=wordings,
            last_use=ledger.tasks,
        )
        return self.path / file

    def accept(self, function: Function) -> None:
        self._folder.write(f"{function.name}.py", function.file.text.encode())
        with suppress(FileError):  # Another conversation had the same answer.
            self._folder.remove(f"_{function.name}.py")

    def retire(self, ledger: Ledger, name: str, *, for_good: bool) -> bool:
        """Returns whether it went, with the functions that call it."""
        files = {file: data for file in (f"{name}.py", f"_{name}.py") if (data := self._read(file))}
        record = ledger.records.get(name)
        if not record or any(digest(x) != record.file_digest for x in files.values()):
            return False
        del ledger.records[name]
        ledger.unwanted += [record.body_digest] * for_good
        for file in files:
            self._folder.remove(file)
        for caller in [other for other, each in ledger.records.items() if name in each.tools]:
            self.retire(ledger, caller, for_good=False)
        return True

    def _free_name(self, wish: str, taken: set[str]) -> str:
        name, number = wish, 1
        while name in taken or self._read(f"{name}.py") or self._read(f"_{name}.py"):
            name = f"{wish[:60]}_{(number := number + 1)}"
        return name

    def _read(self, name: str, limit: int = MAX_FILE_BYTES) -> bytes:
        try:
            return self._folder.read(name, limit)
        except FileError as error:
            if error.cause == "not-found":
                return b""
            raise MidstreamError(f"In {self.path}: {error}") from None

    def _parsed(self, data: bytes) -> Ledger:
        try:
            stored = json.loads(data.decode("utf-8-sig"))
            if stored["format"] != 1:
                raise MidstreamError(f"{self.path} is from a newer Midstream. Upgrade this one.")
            return Ledger(
                int(stored["tasks"]),
                [RunRef(*each) for each in stored["unread"]],
                [(RunRef(*ref), list(tools)) for ref, tools in stored["runs"]],
                {name: Record(**each) for name, each in stored["records"].items()},
                list(stored["unwanted"]),
            )
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise MidstreamError(f"{self.path / _FILE} is damaged. Delete it.") from None


def digest(content: str | bytes) -> str:
    data = content if isinstance(content, bytes) else content.encode(errors="replace")
    return sha256(data).hexdigest()[:16]
