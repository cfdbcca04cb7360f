"""Spare kernels, started ahead for a program that opens one conversation after another.

A spare has run no code, so nothing can pass through it from one conversation to the next.
"""

import asyncio
import contextvars
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from midstream.errors import MidstreamError
from midstream.kernel import languages
from midstream.kernel.client import PythonKernel, begin_kernel, start_link
from midstream.kernel.link import SupervisorLink
from midstream.kernel.sandbox import Confinement, Sandbox, confine
from midstream.kernel.sandbox.settings import granted_variables
from midstream.kernel.tasks import start_soon
from midstream.limits import Limits

IDLE_SECONDS = 30
_USUAL_SPARES = 4
_MOST_REMEMBERED = 64
_REFILL_SECONDS = 0.5
"""After a kernel's first use. By then, its task is most likely waiting for the model."""
_GRACE_SECONDS = 5


class _Kind(NamedTuple):
    """What a spare must share with the kernel that it stands in for."""

    loop: int
    workspace: Path | None
    """`None` for a temporary one."""
    settings: str


def _kind(workspace: Path | None, sandbox: Sandbox, limits: Limits) -> _Kind:
    settings = repr((sandbox, granted_variables(sandbox), limits, os.getpid()))
    return _Kind(id(asyncio.get_running_loop()), workspace, settings)


class _Spare:
    """Its task starts it, and ends it unless it is taken in time."""

    def __init__(
        self,
        kind: _Kind,
        sandbox: Sandbox,
        limits: Limits,
        started: tuple[Confinement, SupervisorLink] | None = None,
    ) -> None:
        self.kind, self.workspace = kind, kind.workspace or new_temporary_folder()
        self._confinement = started[0] if started else None
        self._link = started[1] if started else None
        self._since, self._ready, self._leave = time.monotonic(), asyncio.Event(), asyncio.Event()
        self._stamp: object = self._confinement and self._confinement.stamp()
        _spares[kind] = self
        # An empty context keeps it from holding on to a conversation's data.
        self._task = start_soon(self._keep(sandbox, limits), contextvars.Context())

    async def take(self) -> tuple[Confinement, SupervisorLink] | None:
        """`None` if it failed, has expired, or was made under other circumstances."""
        del _spares[self.kind]
        try:
            await self._ready.wait()
            confinement, link = self._confinement, self._link
            is_fresh = time.monotonic() - self._since < IDLE_SECONDS and link and not link.lost
            if not (confinement and link and is_fresh and confinement.stamp() == self._stamp):
                return None
            self._confinement = self._link = None
            link.tell("expire 0")
            confinement.watch()
            return confinement, link
        finally:
            self._leave.set()

    async def end(self) -> None:
        self._leave.set()
        await self._task

    async def _keep(self, sandbox: Sandbox, limits: Limits) -> None:
        try:
            with suppress(MidstreamError, OSError, TimeoutError):
                if not self._confinement:
                    parts = sandbox, self.workspace, limits, lambda _: None, languages.grants()
                    self._confinement = await confine(*parts, watched=False)
                    self._stamp = self._confinement.stamp()
                    if not self._confinement.runs_only_trusted_files:
                        return
                    self._link = await start_link(self._confinement, limits)
                    self._link.send("load_saver")
                assert self._link
                # Between two calls of `run`, the event loop stands still and cannot end it.
                self._link.tell(f"expire {IDLE_SECONDS + _GRACE_SECONDS}")
                self._ready.set()
                await asyncio.wait_for(self._leave.wait(), IDLE_SECONDS)
        finally:
            await self._close()

    async def _close(self) -> None:
        if _spares.get(self.kind) is self:
            del _spares[self.kind]
        confinement, link, self._confinement = self._confinement, self._link, None
        self._ready.set()
        try:
            if link:
                await link.close()
        finally:
            if confinement:
                await confinement.close()
            if self.kind.workspace is None:
                shutil.rmtree(self.workspace, ignore_errors=True)


_spares: dict[_Kind, _Spare] = {}
_seen: dict[_Kind, bool] = {}


def _most_spares() -> int:
    given = os.environ.get("MIDSTREAM_SPARE_KERNELS", "").strip() or str(_USUAL_SPARES)
    if not given.isdecimal():
        raise MidstreamError(f"MIDSTREAM_SPARE_KERNELS must be a count from 0, not {given!r}.")
    return int(given)


async def close_spares() -> None:
    """End this event loop's spares now."""
    loop = id(asyncio.get_running_loop())
    await asyncio.gather(*(x.end() for kind, x in list(_spares.items()) if kind.loop == loop))


def new_temporary_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix="midstream-workspace-")).resolve()


def claim_temporary_folder(sandbox: Sandbox, limits: Limits) -> Path:
    """An empty folder for the caller to delete, in which a spare may be waiting."""
    if not (spare := _spares.pop(_kind(None, sandbox, limits), None)):
        return new_temporary_folder()
    spare.kind = spare.kind._replace(workspace=spare.workspace)
    _spares[spare.kind] = spare
    return spare.workspace


async def lease_kernel(
    workspace: Path,
    sandbox: Sandbox,
    limits: Limits,
    notify: Callable[[str], None],
    *,
    temporary: bool,
) -> PythonKernel:
    """As `begin_kernel`. From the second of a kind on, another is started for the next."""
    most, spare = _most_spares(), _spares.get(_kind(workspace, sandbox, limits))
    if started := spare and await spare.take():
        kernel = PythonKernel(started[0], limits, started[1])
    else:
        kernel = await begin_kernel(workspace, sandbox, limits, notify)
    kind = _kind(None if temporary else workspace, sandbox, limits)
    is_repeat = _seen.pop(kind, False)
    _seen[kind] = True  # Added last, so the kind that was used longest ago is forgotten first.
    if len(_seen) > _MOST_REMEMBERED:
        del _seen[next(iter(_seen))]
    confinement = kernel.confinement
    if is_repeat and confinement.runs_only_trusted_files and not confinement.network:
        _replace_after_use(kernel, partial(_Spare, kind, sandbox, limits), kind, most)
    return kernel


def _replace_after_use(
    kernel: PythonKernel, make: Callable[..., _Spare], kind: _Kind, most: int
) -> None:
    timer: asyncio.TimerHandle | None = None

    def has_room() -> bool:
        return kind not in _spares and sum(x.loop == kind.loop for x in list(_spares)) < most

    def refill() -> None:
        if has_room():
            with suppress(OSError):
                make()

    def on_first_use() -> None:
        nonlocal timer
        timer = asyncio.get_running_loop().call_later(_REFILL_SECONDS, refill)

    def on_close() -> None:
        if timer:
            timer.cancel()
        if kind.workspace and has_room() and (started := kernel.give_up()):
            started[0].unwatch()
            make(started)
        elif kernel.used:
            refill()

    kernel.on_first_use, kernel.on_close = on_first_use, on_close
