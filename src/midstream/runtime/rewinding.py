"""Takes a conversation back to before a task, or copies it: history, variables and files."""

import asyncio
import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.events import CallEnded, CallStarted, Rewound, TaskStarted
from midstream.kernel.client import PythonKernel
from midstream.messages import Message
from midstream.runtime.agent_run import AgentRun
from midstream.runtime.builtins import EDIT_FILE
from midstream.runtime.feedback import signature
from midstream.runtime.resume import ResumeState
from midstream.store import undo
from midstream.store.log import Journal, Log
from midstream.text import clip, join
from midstream.tools.executor import NOT_MADE
from midstream.util.files import copy_content
from midstream.util.plural import counted


@dataclass
class Turn:
    """A task that the model was given, and how the conversation stood before it."""

    sequence: int
    task: str
    messages: tuple[Message, ...]
    had_variables: bool
    calls: dict[str, str] = field(default_factory=dict)
    """By id: the calls with effects from here to the next turn."""


def turns_of(log: Log, id: str) -> list[Turn]:
    """Those that no rewind has taken back, oldest first."""
    past, turns, roles = ResumeState(), list[Turn](), set[str | None]()
    for number, event in log.events(id):
        match event:
            case TaskStarted(roles=()) if event.model:
                turns.append(
                    Turn(number, event.task, tuple(past.messages), bool(past.last_statement))
                )
            case TaskStarted():
                roles.add(event.parent)
            case Rewound(to):
                turns = [each for each in turns if each.sequence < to]
            case CallStarted(call, tool, arguments, read_only=False) if (
                turns and tool != EDIT_FILE.name
            ):
                turns[-1].calls[call] = signature(tool, arguments)
            case CallEnded(call, _, result) if turns and (result == NOT_MADE or call in roles):
                turns[-1].calls.pop(call, None)
        past.observe(number, event)
    return turns


async def rewind(run: AgentRun, log: Log, journal: Journal, tasks: int) -> Rewound:
    turns = await asyncio.to_thread(turns_of, log, journal.id)
    if not 0 < tasks <= len(turns):
        raise MidstreamError(
            f"This conversation has {counted(len(turns), 'task')} to go back over."
        )
    turn, kernel, notes = turns[-tasks], run.handle.kernel, []
    if kernel and (run.handle.notebook or not isinstance(kernel, PythonKernel)):
        raise MidstreamError("A notebook's variables are its owner's, so they cannot be rewound.")
    since = undo.TaskRef(journal.id, turn.sequence)
    report = await asyncio.to_thread(undo.rewind, run.handle.workspace, since)
    if stay := [*report.left_alone, *report.not_covered, *report.unscanned]:
        notes.append(f"These could not be put back: {clip(', '.join(stay), 1_000)}.")
    if report.too_old:
        notes.append("Some changes to files are too old to put back.")
    if isinstance(kernel, PythonKernel):
        saved = await asyncio.to_thread(journal.variables, turn.sequence)
        lost = await kernel.replace_variables(*((saved.data, saved.files) if saved else (b"", {})))
        if lost := (saved.lost if saved else {}) | lost:
            notes.append(f"These variables could not be brought back: {', '.join(lost)}.")
        elif turn.had_variables and not saved:
            notes.append("The variables from then are no longer kept, so there are none.")
    if calls := [call for each in turns[-tasks:] for call in each.calls.values()]:
        notes.append(f"These calls were made since, and stand: {clip(', '.join(calls), 4_000)}.")
    event = Rewound(turn.sequence, turn.task, turn.messages, join(*notes))
    run.history.go_back(turn.messages)
    await run.shared.bus.commit(event)
    if notes:
        run.history.tell(join("The user took back some later tasks of this conversation.", *notes))
    return event


def copy_workspace(source: Path, target: Path) -> None:
    """Links are copied as links. Files share their blocks where the file system can do that."""
    if target.is_relative_to(source) or (target.exists() and any(target.iterdir())):
        raise MidstreamError(f"A fork needs an empty folder outside the workspace, not {target}.")
    target.mkdir(parents=True, exist_ok=True)
    # By descriptor, as a background job of the code's could swap a folder for a link meanwhile.
    for folder, inner, files, opened in os.fwalk(source):
        there = target / os.path.relpath(folder, source)
        for name in (*inner, *files):
            with suppress(FileNotFoundError):
                _copy_entry(opened, name, there / name)


def _copy_entry(folder: int, name: str, target: Path) -> None:
    status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    if stat.S_ISLNK(status.st_mode):
        target.symlink_to(os.readlink(name, dir_fd=folder))
    elif stat.S_ISDIR(status.st_mode):
        target.mkdir(status.st_mode & 0o777 | 0o700)
    elif stat.S_ISREG(status.st_mode):
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        with open(descriptor, "rb") as original, target.open("xb") as copy:
            copy_content(original, copy)
        target.chmod(status.st_mode & 0o777)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
