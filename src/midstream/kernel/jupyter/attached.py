"""A running notebook's kernel, which is its owner's: it is never killed, saved or rolled back."""

import asyncio
import os
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from midstream.errors import MidstreamError
from midstream.kernel import recovery
from midstream.kernel.client import PythonKernel, connected
from midstream.kernel.frames import Frame
from midstream.kernel.jupyter.relayed import relay_setup
from midstream.kernel.jupyter.targets import read_connection
from midstream.kernel.link import SupervisorLink
from midstream.kernel.manual import read_manual
from midstream.kernel.protocol import Article, Binding, Block, Host, Saved, Source, StatementOutcome
from midstream.kernel.sandbox import Confinement, Sandbox, confine
from midstream.kernel.sandbox.paths import real
from midstream.limits import Limits
from midstream.reply.pieces import Language
from midstream.store.variables import Opener

PATIENCE_SECONDS = 3
"""How long a busy kernel is waited for in silence."""
BUSY = "The notebook's kernel is busy with a cell. Code will wait for its turn."
NO_TURN = "It never started: the notebook's kernel was busy with another cell."
STUCK = StatementOutcome(
    "died",
    "The code would not stop, or wrote to our own channel, so we let go of the notebook's kernel.",
    recovery="The code may still be running there, and only the notebook's owner can restart the"
    " kernel. Nothing was rolled back.",
)
GONE = StatementOutcome(
    "died",
    "The connection to the notebook's kernel was lost: it died, or was restarted or shut down.",
    recovery="If its owner has restarted it, all variables and imports are gone."
    " Tool calls and changes to files stand.",
)


async def attach(
    file: Path, workspace: Path, sandbox: Sandbox, limits: Limits, notify: Callable[[str], None]
) -> PythonKernel:
    if not sandbox.unconfined:
        raise MidstreamError(
            "A running Jupyter kernel is outside the sandbox, so the model's code would have all"
            " of its access. To allow that, pass --unconfined, or Sandbox(unconfined=True)."
        )
    # Only the relay runs here.
    ours = Sandbox(unconfined=True, python=sys.executable, env="PYTHONPATH")
    confinement = await confine(ours, workspace, replace(limits, memory_mb=2**20), notify)
    return await connected(AttachedKernel(confinement, limits, file, real(workspace), notify))


class AttachedLink(SupervisorLink):
    async def _greet(self) -> None:
        """The relay has found the kernel alive. It may not be free for a long time."""
        if self.lost:
            await super()._greet()

    def _refusal(self, confinement: Confinement, why: str) -> str:
        return f"Could not attach to the Jupyter kernel. {why}"

    async def refusal(self, confinement: Confinement) -> MidstreamError:
        await asyncio.wait(self._tasks, timeout=1)
        return MidstreamError(self._refusal(confinement, self._last_error_line()))


class AttachedKernel(PythonKernel):
    _link: AttachedLink

    def __init__(
        self,
        confinement: Confinement,
        limits: Limits,
        file: Path,
        workspace: Path,
        notify: Callable[[str], None],
    ) -> None:
        super().__init__(confinement, limits)
        self._file, self._workspace, self._notify = file, workspace, notify
        self._state = -1  # It is not empty at first, so a loss is always worth telling.
        self._shapes: dict[str, str] = {}
        self._told_busy = False

    async def connect(self) -> None:
        connection = read_connection(self._file)
        setup = {"connection": connection, "lineage": lineage(), "workspace": str(self._workspace)}
        self._link = await AttachedLink.start(
            self.confinement, self._limits, self._receive, self._died, **relay_setup(), **setup
        )
        self._told_busy = False
        greeting = self._link.request("ping")
        greeting.add_done_callback(self._compare_folders)
        if await self._in_time(greeting) and greeting.exception():
            raise await self._link.refusal(self.confinement)

    async def open(self, language: Language, bindings: Sequence[Binding], host: Host) -> Block:
        block = await super().open(language, bindings, host)
        return WaitingBlock(block, self._link.request("ping"), self._in_time)

    async def checkpoint(self) -> None:
        pass

    async def flush(self, stop: bool = False) -> str:
        """While a long cell runs, it is left to happen after that."""
        await self._recovered()
        reply = self._link.request("flush", stop=stop)
        await asyncio.wait([reply], timeout=PATIENCE_SECONDS)
        return reply.result()["recovery"] if reply.done() and not reply.exception() else ""

    async def _exit(self) -> None:
        """The notebook's kernel goes on."""

    async def variables(self) -> dict[str, str]:
        """While a long cell runs, those that were last seen."""
        await self._recovered()
        reply = self._link.request("variables")
        if await self._in_time(reply):
            self._shapes = {} if reply.exception() else reply.result()["shapes"]
        return dict(self._shapes)

    async def manual(self, package: str, notify: Callable[[str], None]) -> list[Article]:
        """Our own interpreter only runs the relay. The packages are in the notebook's."""
        await self._recovered()
        greeting = self._link.request("ping")
        await self._in_time(greeting)
        await asyncio.wait([greeting])
        if greeting.exception():
            raise MidstreamError(GONE.error)
        theirs = Sandbox(unconfined=True, python=str(greeting.result().get("python")))
        confinement = await confine(theirs, self._workspace, self._limits, notify)
        try:
            return await read_manual(confinement, package, notify)
        finally:
            await confinement.close()

    async def save(self, *, final: bool = True) -> Saved:
        return Saved(b"", {})

    async def load(self, data: bytes, files: Mapping[str, Opener] = {}) -> dict[str, str]:
        why = "saved ones are never loaded over a notebook's"
        return {"earlier variables": why} if data else {}

    async def _in_time(self, reply: asyncio.Future[Frame]) -> bool:
        await asyncio.wait([reply], timeout=PATIENCE_SECONDS)
        if not (reply.done() or self._told_busy):
            self._notify(BUSY)
        self._told_busy = not reply.done()
        return reply.done()

    def _compare_folders(self, greeting: asyncio.Future[Frame]) -> None:
        folder = None if greeting.exception() else greeting.result().get("folder")
        if isinstance(folder, str) and folder != str(self._workspace):
            self._notify(
                f"The notebook's code runs in {folder[:300]!r}, but edits and figures go to the"
                f" workspace, {str(self._workspace)!r}. Use --workspace to make them the same."
            )

    def _died(self, cause: str, has_standby: bool) -> None:
        """The relay says that there is a standby when it lets go of a kernel that lives on."""
        if not (self._recovery and not self._recovery.done()):
            self._loss = STUCK if has_standby else GONE
        super()._died(cause, False)

    async def _recover(
        self, cause: str, standby: recovery.StandbyHandle | None, during: bool
    ) -> StatementOutcome:
        await self._link.close()  # The next block attaches again.
        self._shapes = {}
        before = "" if during else "This block did not run. "
        return replace(self._loss, error=before + self._loss.error)


class WaitingBlock:
    """Holds its statements back until the kernel is ours, so that no interrupt hits a cell."""

    def __init__(
        self,
        block: Block,
        turn: asyncio.Future[Frame],
        in_time: Callable[[asyncio.Future[Frame]], Coroutine[Any, Any, bool]],
    ) -> None:
        self._block, self._turn = block, turn
        self._busy_notice = asyncio.create_task(in_time(turn))
        self._given_up: asyncio.Future[None] | None = None

    def expect(self, source: Source) -> None:
        self._block.expect(source)

    async def run(self, source: Source) -> StatementOutcome:
        return await self._wait() or await self._block.run(source)

    async def finish(self) -> StatementOutcome:
        return await self._wait() or await self._block.finish()

    def interrupt(self) -> None:
        if self._given_up and not self._given_up.done():
            self._given_up.set_result(None)
        self._block.interrupt()

    async def close(self) -> None:
        self.interrupt()
        self._busy_notice.cancel()
        await self._block.close()

    async def _wait(self) -> StatementOutcome | None:
        if self._turn.done():
            return None
        self._given_up = given_up = asyncio.get_running_loop().create_future()
        either: list[asyncio.Future[Any]] = [self._turn, given_up]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return StatementOutcome("interrupted", NO_TURN) if given_up.done() else None


def lineage() -> list[int]:
    """This process and those above it, as far as the system tells."""
    pids = [os.getpid(), os.getppid()]
    with suppress(OSError):
        while pids[-1] > 1:
            status = Path(f"/proc/{pids[-1]}/stat").read_bytes()
            pids.append(int(status.rpartition(b")")[2].split()[1]))
    return pids
