"""Keeps work safe: saved variables, the kernel's standby, and what undo needs."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.events import (
    BlockStarted,
    Event,
    Notice,
    StatementStarted,
    StepEnded,
    StepStarted,
    TaskStarted,
)
from midstream.guard.shadows import next_start_hazards
from midstream.kernel.early_imports import likely_imports
from midstream.kernel.sandbox.settings import strings
from midstream.runtime.kernels import KernelHandle
from midstream.store.log import Journal
from midstream.store.undo import Snapshot, TaskRef

# Within a task, saving variables may take about a twentieth of the time.
_SAVING_SHARE = 0.05
_SAVE_AT_MOST_EVERY = 2.0


class Checkpointer:
    """Takes checkpoints in `group` while the model thinks. With no journal, nothing is stored."""

    def __init__(
        self,
        handle: KernelHandle,
        journal: Journal | None,
        group: asyncio.TaskGroup,
        emit: Callable[[Event], None],
        *,
        undoable: bool,
    ) -> None:
        self._handle, self._journal, self._group, self._emit = handle, journal, group, emit
        self._undoable = undoable
        self._task: TaskRef | None = None
        self._snapshot: asyncio.Task[Snapshot | None] | None = None
        self._checkpoint: asyncio.Task[None] | None = None
        self._unsaved = self._ran_code = self._had_effects = False
        self._hazards: set[str] = set()
        self._too_large: set[str] = set()
        self._next_save, self._new_task = 0.0, ""

    def observe(self, event: Event) -> None:
        match event:
            case TaskStarted(roles=()):
                self._new_task = event.task
                if self._journal:
                    self._task = TaskRef(self._journal.id, self._journal.last + 1)
                    self._next_save = time.monotonic() + _SAVE_AT_MOST_EVERY
            # A step that ends so has another after it, and the fork can overlap its request.
            case StepStarted(roles=()) | StepEnded(roles=(), ending="output" | "error"):
                if self._checkpoint is None or self._checkpoint.done():
                    self._checkpoint = self._group.create_task(self._take_checkpoint())
            case BlockStarted():
                if self._handle.kernel:
                    self._handle.kernel.wake()
                self._expect_effects()
            case StatementStarted():
                self._unsaved = self._ran_code = True

    def variables_changed(self) -> None:
        self._unsaved = True

    async def before_effects(self) -> None:
        self._had_effects = True
        self._expect_effects()
        await self._wait()

    async def flush_files(self, *, stopped: bool) -> str:
        """Write out what the task's code left buffered. Returns anything that went wrong."""
        await self._wait()
        ran_code, self._ran_code = self._ran_code, False
        if ran_code and self._handle.kernel and not self._handle.never_started:
            with suppress(MidstreamError):  # Opening the next block reports a lost kernel.
                return await self._handle.kernel.flush(stop=stopped)
        return ""

    def warn_of_hazards(self) -> None:
        """Name, once each, the files that the host would run at its next start."""
        had_effects, self._had_effects = self._had_effects, False
        for hazard in next_start_hazards(self._handle.workspace) if had_effects else ():
            if hazard not in self._hazards:
                self._hazards.add(hazard)
                self._emit(Notice(hazard, "warning"))

    async def finish_snapshot(self) -> tuple[Path, ...]:
        """Record the task's changes for undo. Returns the files that it made or changed."""
        taken, self._snapshot = self._snapshot, None
        if not (taken and (snapshot := await taken)):
            return ()
        try:
            warnings = await asyncio.to_thread(snapshot.finish)
        except (MidstreamError, OSError) as error:
            warnings = [f"This task cannot be undone: {error}"]
        for warning in warnings:
            self._emit(Notice(warning, "warning"))
        return tuple(self._handle.workspace / name for name in snapshot.files)

    async def save_variables(self, *, final: bool = True) -> None:
        kernel = self._handle.kernel
        if not (self._journal and kernel and self._unsaved) or self._handle.never_started:
            return
        self._unsaved, began = not final, time.monotonic()
        try:
            saved, room = (
                await kernel.save(final=final),
                int(self._handle.spec.limits.saved_mb * 10**6),
            )
            await asyncio.to_thread(
                self._journal.save_variables, saved.data, saved.lost, saved.files, room
            )
            for name, why in saved.lost.items():
                if " MB" in why and name not in self._too_large:
                    self._too_large.add(name)
                    self._emit(
                        Notice(
                            f"{name} is not saved for a resume: {why} (Limits.saved_mb).", "warning"
                        )
                    )
        except MidstreamError as error:
            self._emit(Notice(f"The variables could not be saved: {error}", "warning"))
        pause = max(_SAVE_AT_MOST_EVERY, (time.monotonic() - began) / _SAVING_SHARE)
        self._next_save = time.monotonic() + pause

    def _expect_effects(self) -> None:
        if self._journal and self._undoable and not self._snapshot:
            self._snapshot = self._group.create_task(self._take_snapshot())

    async def _take_checkpoint(self) -> None:
        spec, task, self._new_task = self._handle.spec, self._new_task, ""
        if kernel := self._handle.kernel:
            packages = strings("packages", spec.sandbox.packages)
            if modules := task and likely_imports(task, spec.workspace, packages):
                kernel.wake()
            with suppress(MidstreamError):  # Opening the next block reports a lost kernel.
                await kernel.checkpoint()
                if modules:
                    await kernel.import_early(modules)
        if time.monotonic() > self._next_save:
            await self.save_variables(final=False)

    async def _take_snapshot(self) -> Snapshot | None:
        try:
            return await asyncio.to_thread(Snapshot.take, self._handle.workspace, self._task)
        except (MidstreamError, OSError) as error:
            self._emit(Notice(f"This task cannot be undone: {error}", "warning"))
            return None

    async def _wait(self) -> None:
        tasks = self._snapshot, self._checkpoint
        if unfinished := [task for task in tasks if task and not task.done()]:
            await asyncio.wait(unfinished)
