"""Keeps work safe: the log, saved variables, the kernel's standby, and what undo needs."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from midstream.errors import MidstreamError
from midstream.events import BlockStarted, Event, Notice, StepEnded, StepStarted
from midstream.kernel.tasks import start_soon
from midstream.runtime.kernels import Place
from midstream.store.log import Journal
from midstream.store.undo import Snapshot

# Within a task, saving variables may take about a twentieth of the time.
_SAVING_SHARE = 0.05
_SAVE_AT_MOST_EVERY = 2.0
_GATHER_SECONDS = 0.002


class Keeper:
    """Does its chores while the model is thinking. With no journal, nothing is stored."""

    def __init__(
        self, place: Place, journal: Journal | None, emit: Callable[[Event], None]
    ) -> None:
        self._place, self._journal, self._emit = place, journal, emit
        self._snapshot: asyncio.Task[Snapshot | None] | None = None
        self._chores: asyncio.Task[None] | None = None
        self._committing: asyncio.TimerHandle | None = None
        self._unsaved = False
        self._next_save = 0.0

    def task_started(self) -> None:
        self._next_save = time.monotonic() + _SAVE_AT_MOST_EVERY

    def notice(self, event: Event) -> None:
        match event:
            # A step that ends so has another after it, and the fork can overlap its request.
            case StepStarted(roles=()) | StepEnded(roles=(), ending="output" | "error"):
                if self._chores is None or self._chores.done():
                    self._chores = start_soon(self._do_chores())
            case BlockStarted():
                self._expect_effects()
        if self._journal and self._journal.is_due and not self._committing:
            self._committing = asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._commit)

    def _commit(self) -> None:
        self._committing = None
        if self._journal and self._journal.is_due:
            with suppress(MidstreamError):  # The writes stay queued, and the next commit says why.
                self._journal.flush()

    def _expect_effects(self) -> None:
        if self._journal and not self._snapshot:
            self._snapshot = start_soon(self._take_snapshot())

    async def before_effects(self) -> None:
        self._expect_effects()
        await self._wait()
        self._unsaved = True

    async def task_ended(self) -> None:
        await self._wait()
        taken, self._snapshot = self._snapshot, None
        if taken and (snapshot := taken.result()):
            try:
                warnings = await asyncio.to_thread(snapshot.finish)
            except (MidstreamError, OSError) as error:
                warnings = [f"This task cannot be undone: {error}"]
            for warning in warnings:
                self._emit(Notice(warning, "warning"))

    async def save_variables(self) -> None:
        if (
            not (self._journal and self._place.kernel and self._unsaved)
            or self._place.never_started
        ):
            return
        self._unsaved, began = False, time.monotonic()
        try:
            saved = await self._place.kernel.save()
            await asyncio.to_thread(self._journal.save_variables, saved.data, saved.lost)
        except MidstreamError as error:
            self._emit(Notice(f"The variables could not be saved: {error}", "warning"))
        pause = max(_SAVE_AT_MOST_EVERY, (time.monotonic() - began) / _SAVING_SHARE)
        self._next_save = time.monotonic() + pause

    async def _do_chores(self) -> None:
        if self._place.kernel:
            with suppress(MidstreamError):  # opening the next block reports a lost kernel
                await self._place.kernel.checkpoint()
        if time.monotonic() > self._next_save:
            await self.save_variables()

    async def _take_snapshot(self) -> Snapshot | None:
        try:
            return await asyncio.to_thread(Snapshot.take, self._place.workspace)
        except (MidstreamError, OSError) as error:
            self._emit(Notice(f"This task cannot be undone: {error}", "warning"))
            return None

    async def _wait(self) -> None:
        if unfinished := [
            task for task in (self._snapshot, self._chores) if task and not task.done()
        ]:
            await asyncio.wait(unfinished)
