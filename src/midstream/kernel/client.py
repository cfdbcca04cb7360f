"""The Python kernel as the host sees it. See docs/kernel.md."""

import asyncio
import base64
import binascii
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any
from zlib import crc32

from midstream.errors import MidstreamError
from midstream.kernel import languages, recovery
from midstream.kernel.block import CLOSED, PythonBlock
from midstream.kernel.early_imports import changes_imports, is_imported_by
from midstream.kernel.frames import PNG, Frame, InvalidFrame, check_table
from midstream.kernel.link import SupervisorLink, WorkerDied
from midstream.kernel.manual import read_manual
from midstream.kernel.protocol import (
    Article,
    Binding,
    Block,
    Host,
    Inspection,
    Kernel,
    Saved,
    StatementOutcome,
    WrongName,
)
from midstream.kernel.sandbox import Confinement, Sandbox, bytecode, confine, fonts
from midstream.kernel.sandbox.policy import Policy
from midstream.kernel.tasks import start_soon
from midstream.kernel.transfer import FOLDER, Transfer
from midstream.limits import Limits
from midstream.messages import Image
from midstream.reply.pieces import Language
from midstream.store.variables import Opener

HOUSEKEEPING_SECONDS = 120
"""For a request that runs no statement, and so has no timeout of the loop's."""
EXIT_SECONDS = 5
"""For the worker to join its threads, run its exit handlers and close its files."""
HELD_CHARS = 2**16
EVERYTHING = "all variables"


async def start_kernel(
    workspace: Path, sandbox: Sandbox, limits: Limits, notify: Callable[[str], None]
) -> Kernel:
    """Start a confined interpreter. `notify` is told of slow steps, such as an installation."""
    return await connected(await begin_kernel(workspace, sandbox, limits, notify))


async def begin_kernel(
    workspace: Path, sandbox: Sandbox, limits: Limits, notify: Callable[[str], None]
) -> "PythonKernel":
    """The same, but it only chooses the sandbox. The process starts at `wake`, or at first use."""
    confinement = await confine(sandbox, workspace, limits, notify, languages.grants())
    return PythonKernel(confinement, limits)


async def connected(kernel: "PythonKernel") -> "PythonKernel":
    kernel.wake()
    try:
        await kernel.first_start
    except BaseException:
        await kernel.close()
        raise
    return kernel


def _ignore(*_: object) -> None:
    pass


async def start_link(
    confinement: Confinement,
    limits: Limits,
    on_frame: Callable[[Frame], None] = _ignore,
    on_death: Callable[[str, bool], None] = _ignore,
) -> SupervisorLink:
    transfer = confinement.temp and str(confinement.temp / FOLDER)
    return await SupervisorLink.start(confinement, limits, on_frame, on_death, transfer=transfer)


class PythonKernel:
    _link: SupervisorLink

    def __init__(
        self, confinement: Confinement, limits: Limits, link: SupervisorLink | None = None
    ) -> None:
        self.backend = confinement.backend
        self.confinement, self._limits = confinement, limits
        # A Jupyter kernel runs apart from the process that we start, and is not told the folder.
        self._temp = confinement.temp if type(self) is PythonKernel else None
        self.transfer = Transfer(self._temp, int(limits.table_mb * 2**20))
        self._blocks: dict[int, PythonBlock] = {}
        self.running: list[PythonBlock] = []
        self._latest: PythonBlock | None = None
        self._ids, self._stashes = count(1), count(1)
        self._held = ""
        """What background work printed while no block was open."""
        self._housekeeping = asyncio.Lock()
        self._closed = self._closing = self._reconfined = False
        self._languages: set[Language] = set()
        """Those that this worker has run."""
        self._toolsets: dict[tuple[Binding, ...], int] = {}
        """The sets of tools that this worker has been sent, each with its number."""
        # A state is a number that changes whenever the namespace may have.
        self._state = self._state_before_block = 0
        self._checkpointed: int | None = None
        self._standby: recovery.StandbyHandle | None = None
        self._obstacle, self._saved_in_full = "", True
        self._saved, self._saved_state = Saved(b"", {}), 0
        self._recovery: asyncio.Task[StatementOutcome] | None = None
        self._unreported_loss: asyncio.Task[StatementOutcome] | None = None
        """A loss between blocks, which the next block reports instead of running."""
        self._early: list[str] = []
        """The modules that were imported ahead, and that the code has not imported yet."""
        self.used = self._given_up = False
        self._ran_code = False
        """Whether anything but the interpreter's own packages has run in this sandbox."""
        self._awake = asyncio.Event()
        self.on_first_use: Callable[[], None] = _ignore
        self.on_close: Callable[[], None] = _ignore
        if link:
            self._link = link
            link.hand_over(self._receive, self._died)
            self.wake()
        self.first_start = start_soon(self._begin())

    async def _begin(self) -> None:
        await self._awake.wait()
        if not hasattr(self, "_link"):
            await self.connect()

    def wake(self) -> None:
        self._awake.set()

    @property
    def asleep(self) -> bool:
        return not self._awake.is_set()

    def give_up(self) -> tuple[Confinement, SupervisorLink] | None:
        """Its sandbox and process, for another kernel, if it was never used. Close it next."""
        if self.used or self._recovery or not hasattr(self, "_link") or self._link.lost:
            return None
        self._given_up = True
        self._link.hand_over(_ignore, _ignore)
        return self.confinement, self._link

    def _use(self) -> None:
        self.wake()
        if not self.used:
            self.used = True
            self.on_first_use()

    async def import_early(self, modules: Sequence[str]) -> None:
        if self._state or self._blocks or self._early or not self._temp:
            return
        policy = self.confinement.policy
        assert policy
        async with self._housekeeping:
            cached = bytecode.find(policy) if self.confinement.may_share_caches else {}
            await asyncio.to_thread(self.transfer.supply, cached)
            reply = await self._look("warm", modules=modules, bytecode=next(iter(cached), ""))
            self._early = [each for each in modules if each in reply.get("imported", ())]
            if reply and self.confinement.may_share_caches and not self._ran_code:
                await asyncio.to_thread(self._share_caches, policy, reply)

    def _share_caches(self, policy: Policy, reply: Frame) -> None:
        fonts.keep(policy, reply["name"], reply["fonts"])
        if reply["bytecode"]:
            with suppress(MidstreamError, OSError):
                made = self.transfer.take({"file": reply["bytecode"]}, bytecode.MOST_BYTES)
                bytecode.keep(policy, made)

    def must_restart_for(self, statement: str) -> bool:
        if not self._early:
            return False
        # A restart would lose a shell's state, and a caller's block.
        can_restart = self._languages <= {"python"} and len(self._blocks) < 2 and not self.running
        if changes_imports(statement) and can_restart:
            self._early, self._reconfined = [], True
            return True
        self._early = [each for each in self._early if not is_imported_by(each, statement)]
        return False

    async def connect(self) -> None:
        self._link = await start_link(self.confinement, self._limits, self._receive, self._died)

    async def open(self, language: Language, bindings: Sequence[Binding], host: Host) -> Block:
        self._use()
        self._ran_code = True
        foreign = {} if language == "python" else languages.foreign(language)
        if self._reconfined and not self._blocks:
            await self._restart()
        await self.checkpoint()
        await self._recovered()
        if not self._blocks:
            self._state_before_block = self._state
        block = PythonBlock(next(self._ids), self, self._link, language, bindings, host)
        block.death, self._unreported_loss = self._unreported_loss, None
        if not block.death:
            self._blocks[block.id] = block
            self._languages.add(language)
            tools = tuple(item for item in bindings if not (foreign and item.file))
            toolset = self._toolsets.setdefault(tools, block.id)
            described = _described(tools) if toolset == block.id else None
            self._link.send("open", block=block.id, toolset=toolset, described=described, **foreign)
        return block

    def reconfine(self, sandbox: Sandbox) -> None:
        """Run the next block under other grants, in a new process with the same variables."""
        if self._closing:
            raise MidstreamError("This kernel is closed.")
        self._use()
        self.confinement.change(sandbox)
        self._reconfined = True

    async def _restart(self) -> None:
        saved, jobs = await self.save(), self.confinement.jobs()
        lost = saved.lost | await self.replace_variables(saved.data, saved.files)
        gone = [*(f"{name} ({why})" for name, why in lost.items()), *(job.command for job in jobs)]
        if gone:
            self._held += f"[The sandbox restarted, and lost: {'; '.join(gone)}]\n"

    async def replace_variables(
        self, data: bytes, files: Mapping[str, Opener] = {}
    ) -> dict[str, str]:
        """Start afresh with saved variables. Returns those that could not be loaded."""
        async with self._housekeeping:
            await self._recovered()
            self._closed = True  # Its exit is no death to recover from.
            try:
                await self._exit()
                await self._link.close()
            finally:
                self._closed = self._closing
            await self.confinement.stop_processes()
            self._reconfined, self._standby, self._checkpointed = False, None, None
            self._toolsets, self._languages, self._state, self._early = {}, set(), 0, []
            self._saved, self._saved_state = Saved(b"", {}), 0
            await self.connect()
        return await self.load(data, files)

    async def checkpoint(self) -> None:
        if self._blocks or self.asleep:  # A role's block falls with its caller's.
            return
        async with self._housekeeping:
            for _ in range(2):  # The worker may turn out to have died since the last block.
                await self._recovered()
                if self._blocks or self._checkpointed == self._state:
                    return
                with suppress(WorkerDied):
                    await self._fork()
                    if not self._standby:
                        await self._save(final=False)
                    self._checkpointed = self._state

    async def flush(self, stop: bool = False) -> str:
        if not self._state or self._blocks:  # Nothing has run, or a caller's block still does.
            return ""
        async with self._housekeeping:
            await self._recovered()
            try:
                note: str = (await self._ask("flush", stop=stop))["recovery"]
            except WorkerDied:
                return "The interpreter died while its open files were being flushed."
            self._checkpointed = None  # The standby's copies of the buffers are out of date.
            return note

    async def variables(self) -> dict[str, str]:
        for _ in range(2):
            await self._recovered()
            with suppress(WorkerDied):
                return dict((await self._ask("variables"))["shapes"])
        return {}

    async def values(self, names: Sequence[str]) -> dict[str, str]:
        return dict((await self._look("values", names=names)).get("shapes", {}))

    async def preview(self, paths: Sequence[str], task: str) -> dict[str, str]:
        return dict((await self._look("preview", paths=paths, task=task)).get("shapes", {}))

    async def inspect(self, statement: str) -> Inspection:
        reply = await self._look("inspect", text=statement)
        match reply.get("faults"):
            case [[int(start), str(kind), str(written), list(real)]] if 0 < start <= len(statement):
                wrong = WrongName(start, kind, written, [x for x in real if isinstance(x, str)])
                return Inspection(wrong, reply["harmless"])
        return Inspection(None, reply.get("harmless", False))

    async def _look(self, command: str, **fields: Any) -> Frame:
        """For what is only a help. If the kernel is lost, the next statement reports it."""
        with suppress(MidstreamError):
            return await self._ask_once(command, **fields)
        return {}

    async def stash(self, text: str) -> str:
        await self._recovered()
        self._use()
        key = next(self._stashes)
        self._link.send("stash", key=key, text=text)
        self._checkpointed = None
        return f"_output[{key}]"

    async def manual(self, package: str, notify: Callable[[str], None]) -> list[Article]:
        self._use()
        self._ran_code = True
        await self._recovered()  # An interpreter that cannot start is the fault to report.
        return await read_manual(self.confinement, package, notify)

    async def put(self, values: Mapping[str, Any], *, rename: bool = False) -> dict[str, str]:
        packed = {}
        for name, value in values.items():
            try:
                packed[name] = await asyncio.to_thread(self.transfer.pack, value)
            except MidstreamError as error:
                raise MidstreamError(f"The variable {name}: {error}") from None
        reply = await self._ask_once("put", values=packed, rename=rename)
        self._state = next(self._ids)
        for name, why in reply["lost"].items():
            hint = " Add pyarrow to the sandbox's packages." * ("pyarrow" in why)
            raise MidstreamError(f"The kernel cannot take the variable {name}: {why}.{hint}")
        return dict(reply["shapes"])

    async def get(self, name: str, rows: int = 0) -> Any:
        reply = await self._ask_once("get", name=name, rows=rows)
        if not reply["packed"]:
            raise MidstreamError(f"Cannot get {name!r}: {reply['error']}")
        return await asyncio.to_thread(self.transfer.unpack, reply["packed"][0])

    async def _ask_once(self, command: str, **fields: Any) -> Frame:
        self._use()
        await self._recovered()
        try:
            return await self._ask(command, **fields)
        except WorkerDied:
            raise MidstreamError("The interpreter died while a variable was crossing.") from None

    async def save(self, *, final: bool = True) -> Saved:
        if self._saved_state != self._state:
            await self.checkpoint()  # Pickling runs the code's own methods, which may crash.
        async with self._housekeeping:
            await self._recovered()
            try:
                await self._save(final=final)
            except WorkerDied:
                why = "the interpreter died while saving them, so an older copy stands"
                return Saved(self._saved.data, {EVERYTHING: why}, self._saved.files)
            return self._saved

    async def load(self, data: bytes, files: Mapping[str, Opener] = {}) -> dict[str, str]:
        if not data:
            return {}
        self._use()
        self._ran_code = True
        await asyncio.to_thread(self.transfer.supply, files)
        if self._state:
            await self.checkpoint()
        async with self._housekeeping:
            await self._recovered()
            try:
                lost = await self._load(data)
            except WorkerDied:
                return {EVERYTHING: "the interpreter died while loading them"}
            fresh, self._state = self._state == 0, next(self._ids)
            if fresh:
                self._saved, self._saved_state = (
                    Saved(data, lost, self._openers(files)),
                    self._state,
                )
            return lost

    async def close(self) -> None:
        on_close, self.on_close = self.on_close, _ignore
        on_close()
        self._closed = self._closing = True
        if self._given_up:
            return
        closed: asyncio.Future[StatementOutcome] = asyncio.get_running_loop().create_future()
        closed.set_result(StatementOutcome("died", "The kernel was closed."))
        for block in self._blocks.values():
            block.die(closed)
        self.first_start.cancel()
        try:
            await asyncio.gather(self.first_start, return_exceptions=True)
            if self._recovery:
                await asyncio.wait([self._recovery])
            if hasattr(self, "_link"):
                try:
                    await self._exit()
                finally:
                    await self._link.close()
        finally:
            await self.confinement.close()

    async def _exit(self) -> None:
        if self._state and not self.running:
            await asyncio.wait([self._link.request("exit")], timeout=EXIT_SECONDS)

    def starting(self, block: PythonBlock) -> None:
        self._state = next(self._ids)
        self.running.append(block)
        self._latest = block
        if self._held:
            held, self._held = self._held, ""
            self._print(held)

    def closed(self, block: PythonBlock) -> None:
        self._blocks.pop(block.id, None)
        if self._latest is block:
            self._latest = None

    def _receive(self, frame: Frame) -> None:
        if frame["type"] == "output":
            self._print(frame["text"])
        elif frame["type"] == "image":
            self._show(frame["data"], frame["path"])
        elif frame["type"] == "table":
            check_table(frame)
            if block := self._audience():
                block.deliver(lambda host, statement: host.table(statement, frame))
        elif frame["type"] == "reply":
            self._replied(frame)
        elif frame["type"] != "call":
            for block in self._blocks.values():
                block.receive(frame)
        elif frame["block"] in self._blocks:
            self._blocks[frame["block"]].receive(frame)
        else:
            self._link.send("answer", id=frame["id"], **CLOSED)

    def _replied(self, frame: Frame) -> None:
        """What must happen before the next frame is read, or even if the asker was cancelled."""
        if frame["command"] in ("run", "finish") and self.running:
            if breach := self.confinement.breach:
                self.confinement.breach = None
                self._print(f"\n[{breach} A process was killed.]\n")
            self.running.pop()
        elif frame["command"] == "checkpoint":
            self._link.tell(f"standby {frame['standby']}")
            self._obstacle = frame["obstacle"]
            self._standby = None
            if frame["standby"]:
                self._standby = recovery.StandbyHandle(self._state, frame["connections"])

    def _audience(self) -> PythonBlock | None:
        return self.running[-1] if self.running else self._latest

    def _print(self, text: str) -> None:
        if block := self._audience():
            block.deliver(lambda host, statement: host.output(statement, text))
        else:
            self._held = (self._held + text)[-HELD_CHARS:]

    def _show(self, data: str, path: str | None) -> None:
        if not data.startswith(PNG) or not (path is None or is_inside(path)):
            raise InvalidFrame
        decode(data)
        if block := self._audience():
            image = Image("image/png", data)
            block.deliver(lambda host, statement: host.image(statement, image, path))

    async def _ask(self, command: str, **fields: Any) -> Frame:
        link = self._link
        reply = link.request(command, **fields)
        while not (await asyncio.wait([reply], timeout=HOUSEKEEPING_SECONDS))[0]:
            if not self.running:
                link.kill("The interpreter stopped answering, so it was killed.")
        return reply.result()

    async def _fork(self) -> None:
        if self._link.adopts:
            await self._ask("checkpoint")
        else:
            self._obstacle = "this system cannot hand over to a forked process"

    def _openers(self, names: Iterable[object]) -> dict[str, Opener]:
        if not all(isinstance(name, str) and name.isalnum() for name in names):
            raise InvalidFrame
        return {str(name): partial(self.transfer.open, str(name)) for name in names}

    async def _save(self, *, final: bool) -> None:
        if self._saved_state != self._state or (final and not self._saved_in_full):
            state, limit = self._state, int(self._limits.saved_mb * 10**6)
            frame = await self._ask("save", limit=limit, final=final)
            self._saved_in_full = final
            try:
                self._saved = Saved(
                    decode(frame["data"]), frame["lost"], self._openers(frame["files"])
                )
            except InvalidFrame:
                raise WorkerDied from None
            self._saved_state = state

    async def _load(self, data: bytes) -> dict[str, str]:
        return dict((await self._ask("load", data=base64.b64encode(data).decode()))["lost"])

    async def _recovered(self) -> None:
        if not self.first_start.done():
            self.wake()
            await asyncio.wait([self.first_start])
        while self._recovery and not self._closed:
            task = self._recovery
            await asyncio.wait([task])
            if self._recovery is task:
                self._recovery = None
                task.result()
        if self._closed:
            raise MidstreamError("This kernel is closed.")
        self.first_start.result()
        if self._link.lost:  # An earlier restart failed.
            await self.connect()

    def _died(self, cause: str, has_standby: bool) -> None:
        if self._closed:
            return
        cause = " ".join(filter(None, [cause, self.confinement.breach]))
        self.confinement.breach = None
        standby = self._standby if has_standby else None
        used, self._languages = self._languages, self._languages & {"shell"} if standby else set()
        cause = f"{cause} {languages.lost(used, bool(standby))}".rstrip()
        blocks = list(self._blocks.values())
        self._standby = self._checkpointed = self._latest = None
        self._blocks, self._toolsets, self.running = {}, {}, []
        self._link.tell("revive")
        if self._recovery and not self._recovery.done():
            return  # It was loading, and will see the death for itself.
        self._recovery = start_soon(self._recover(cause, standby, bool(blocks)))
        for block in blocks:
            block.die(self._recovery)
        kept = standby.state if standby else None if self._state else 0
        if not blocks and kept != self._state:
            self._unreported_loss = self._recovery

    async def _recover(
        self, cause: str, standby: recovery.StandbyHandle | None, during: bool
    ) -> StatementOutcome:
        block = "this block" if during else "the previous block"
        if not during:
            cause = f"Before this block could run, the kernel died. {cause}"
        if standby:
            with suppress(WorkerDied):
                closed = (await self._ask("closed_files"))["lost"]
                self._state = standby.state
                return StatementOutcome(
                    "died", cause, recovery=recovery.from_standby(standby, block, closed)
                )
        times = {self._state_before_block: f"before {block}", self._state: "just before it died"}
        when = times.get(self._saved_state, "earlier: what later blocks changed is gone")
        obstacle = "" if self._link.lost else self._obstacle
        self._state = 0
        if self._link.lost:
            await self._link.close()
            await self.connect()
        with suppress(WorkerDied):
            if self._saved.data:
                lost = self._saved.lost | await self._load(self._saved.data)
                self._state = self._saved_state
                return StatementOutcome(
                    "died", cause, recovery=recovery.from_saved(when, lost, obstacle)
                )
        self._saved, self._saved_state = Saved(b"", {}), 0
        return StatementOutcome("died", cause, recovery=recovery.NOTHING)


def _described(bindings: Sequence[Binding]) -> dict[str, Any]:
    """Each toolbox file is sent once, under a name that tells it from another of the same."""
    files = dict.fromkeys(item.file for item in bindings if item.file)
    names = {file: f"<toolbox {crc32(file[1].encode()):08x} {file[0]}>" for file in files}
    return {
        "bindings": [asdict(item) | {"file": item.file and names[item.file]} for item in bindings],
        "toolbox": {name: text for (_, text), name in names.items()},
    }


def is_inside(path: str) -> bool:
    """Whether a path from the kernel is printable, and relative to the workspace as written."""
    pure = PurePosixPath(path)
    return len(path) < 4096 and path.isprintable() and not (pure.root or ".." in pure.parts)


def decode(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (binascii.Error, ValueError):
        raise InvalidFrame from None
