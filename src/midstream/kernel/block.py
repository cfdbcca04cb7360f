"""The host's side of one block: its statements, their calls, and stopping them."""

import asyncio
import contextvars
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from midstream.errors import MidstreamError
from midstream.kernel.frames import Frame, InvalidFrame
from midstream.kernel.languages import preparer
from midstream.kernel.link import SupervisorLink, WorkerDied
from midstream.kernel.protocol import (
    Binding,
    Exact,
    Halt,
    Host,
    HostCall,
    Raise,
    Source,
    StatementOutcome,
)
from midstream.kernel.tasks import start_soon
from midstream.kernel.transfer import Transfer
from midstream.kernel.worker.proxies import EXACT
from midstream.live import shown
from midstream.reply.pieces import Language

SIGNALS = 4
SIGNAL_SECONDS = 0.5
"""A statement is killed once it has ignored this many signals, this far apart."""
MAX_CALLS_IN_FLIGHT = 4096
CLOSED = {"kinds": ["RuntimeError"], "message": "The block that made this call has ended."}


class BlockOwner(Protocol):
    """What a block needs of its kernel."""

    running: list["PythonBlock"]
    """The blocks that have a statement on the stack, outermost first."""
    transfer: Transfer

    def starting(self, block: "PythonBlock") -> None: ...

    def closed(self, block: "PythonBlock") -> None: ...


class PythonBlock:
    def __init__(
        self,
        id: int,
        owner: BlockOwner,
        link: SupervisorLink,
        language: Language,
        bindings: Sequence[Binding],
        host: Host,
    ) -> None:
        self.id, self.host = id, host
        self._owner, self._link = owner, link
        self._prepare = preparer(language, [binding.name for binding in bindings])
        self._overlapping = {binding.name for binding in bindings if binding.overlaps}
        self._bindings = {binding.name: binding for binding in bindings}
        self.statement = ""
        """The one that is running or ran last."""
        self.death: asyncio.Future[StatementOutcome] | None = None
        self._statements = {""}
        self._reply: asyncio.Future[Frame] | None = None
        self._context = contextvars.copy_context()
        self._pending: dict[int, asyncio.Task[None]] = {}
        self._guesses: dict[int, HostCall] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._made: list[HostCall] = []
        self._interrupted = self._signalling = self._closed = False
        self._settled = False
        """Whether the worker said that finishing would show nothing, which spares a round trip."""
        self._fault: Exception | None = None

    def expect(self, source: Source) -> None:
        if self._overlapping and not (self.death or self._closed):
            self._statements.add(source.id)
            self._link.send("expect", block=self.id, statement=source.id, text=source.text)

    async def run(self, source: Source) -> StatementOutcome:
        self.statement = source.id
        self._statements.add(source.id)
        text = self._prepare(source.text)
        return await self._execute("run", statement=source.id, text=text, line=source.line)

    async def finish(self) -> StatementOutcome:
        if self._settled and not (self.death or self._fault):
            return StatementOutcome("done")
        return await self._execute("finish")

    def interrupt(self) -> None:
        running = self._owner.running
        if self not in running or self._interrupted:
            return
        self._interrupted = True
        for inner in reversed(running[running.index(self) + 1 :]):
            inner.interrupt()
        self._signal_until_stopped(now=True)
        self._drop_calls({"stop": "interrupt"})

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            self.interrupt()
            if self._reply and not self._reply.done():
                await asyncio.wait([self._reply])
        finally:
            self._drop_calls(CLOSED)
            if not self.death:
                self._link.send("close", block=self.id)
            self._owner.closed(self)
        if self._tasks:  # So that what they record on cancellation comes before what follows.
            await asyncio.wait(self._tasks, timeout=SIGNALS * SIGNAL_SECONDS)

    def die(self, recovery: asyncio.Future[StatementOutcome]) -> None:
        self.death = self.death or recovery
        self._drop_calls(CLOSED)

    def deliver(self, action: Callable[[Host, str], None]) -> None:
        """Give the host output. A fault of its own comes out of `run`."""
        try:
            action(self.host, self.statement)
        except Exception as error:
            self._fail(error)

    def receive(self, frame: Frame) -> None:
        id = frame["id"]
        if frame["type"] == "call":
            self._start(id, frame)
        elif frame["type"] == "take" and id in self._guesses:
            self._made.append(self._guesses.pop(id))
        elif frame["type"] == "cancel":
            self._guesses.pop(id, None)
            if id in self._pending:
                self._pending.pop(id).cancel()

    async def _execute(self, command: str, **fields: Any) -> StatementOutcome:
        if not self.death and any(outer._interrupted for outer in self._owner.running):
            return StatementOutcome("interrupted")
        frame = None
        if not self.death:
            self._interrupted = self._signalling = False
            self._context = contextvars.copy_context()
            self._owner.starting(self)
            self._reply = self._link.request(command, block=self.id, **fields)
            try:
                frame = await asyncio.shield(self._reply)
            except WorkerDied:
                pass
            except asyncio.CancelledError:
                self.interrupt()
                raise
        calls, self._made = tuple(self._made), []
        if self._fault:
            fault, self._fault = self._fault, None
            raise fault
        if frame is None:
            assert self.death
            return replace(await asyncio.shield(self.death), calls=calls)
        self._settled = frame.get("settled") is True
        if self._interrupted and frame["status"] != "halted":
            return StatementOutcome("interrupted", frame["error"], {}, calls, frame["recovery"])
        return StatementOutcome(
            frame["status"], frame["error"], frame["shapes"], calls, frame["recovery"]
        )

    def _signal_until_stopped(self, now: bool) -> None:
        """Signal the running statement until it ends, and in the end kill it."""
        reply = self._reply

        def signal(left: int, now: bool) -> None:
            if reply is None or reply.done():
                return
            if not left:
                self._link.kill("The code would not stop when interrupted, so it was killed.")
                return
            if now and self._owner.running[-1:] == [self]:
                self._link.tell("interrupt")
            reply.get_loop().call_later(SIGNAL_SECONDS, signal, left - now, True)

        if not self._signalling:
            self._signalling = True
            signal(SIGNALS, now)

    def _start(self, id: int, frame: Frame) -> None:
        early = frame["early"]
        if (
            id in self._pending
            or frame["statement"] not in self._statements
            or (early and frame["name"] not in self._overlapping)
            or len(self._pending) + len(self._guesses) >= MAX_CALLS_IN_FLIGHT
        ):
            raise InvalidFrame
        if self._interrupted:
            self._answer(id, {"stop": "interrupt"})
            return
        reentrant = frame["reentrant"] and not early and self in self._owner.running
        call = HostCall(frame["name"], frame["arguments"], frame["statement"], early, reentrant)
        if early:
            self._guesses[id] = call
        else:
            self._made.append(call)
        task = start_soon(self._call(id, call), context=self._context.copy())
        self._pending[id] = task
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _call(self, id: int, call: HostCall) -> None:
        answer: dict[str, Any]
        try:
            if EXACT in call.arguments:
                await asyncio.to_thread(self._unpack, call)
            answer = {"value": (value := await self.host.call(call))}
            if isinstance(value, Exact):
                answer = {"exact": await asyncio.to_thread(self._pack, call, value)}
        except Raise as error:
            answer = {"kinds": error.kinds, "message": error.message, "details": error.details}
        except Halt:
            answer = {"stop": "halt"}
        except asyncio.CancelledError:
            answer = {"kinds": ["RuntimeError"], "message": f"{call.name}() was cancelled."}
        except Exception as error:
            self._fail(error)
            answer = {"stop": "interrupt"}
        if self._pending.pop(id, None):
            self._answer(id, answer)
            if "stop" in answer and not call.early:
                self._signal_until_stopped(now=False)

    def _unpack(self, call: HostCall) -> None:
        keys, binding = call.arguments.pop(EXACT), self._bindings.get(call.name)
        forms = dict(binding.exact) if binding else {}
        for key in [key for key in call.arguments if isinstance(keys, list) and key in keys]:
            try:
                call.exact[key] = self._owner.transfer.unpack(
                    call.arguments[key], forms.get(key, "")
                )
            except MidstreamError as error:
                raise Raise(["TypeError"], f"{call.name}() cannot take {key!r}. {error}") from None
            call.arguments[key] = shown(call.exact[key])

    def _pack(self, call: HostCall, result: Exact) -> Any:
        try:
            return self._owner.transfer.pack(result.value)
        except MidstreamError as error:
            raise Raise(
                ["TypeError"], f"{call.name} ran, but its result is lost. {error}"
            ) from None

    def _answer(self, id: int, answer: dict[str, Any]) -> None:
        if self.death:
            return
        try:
            self._link.send("answer", id=id, **answer)
        except (TypeError, ValueError, RecursionError) as error:
            self._answer(
                id, {"kinds": ["TypeError"], "message": f"The result is not JSON: {error}"}
            )

    def _drop_calls(self, answer: dict[str, Any]) -> None:
        pending, self._pending = self._pending, {}
        for id, task in pending.items():
            task.cancel()
            self._answer(id, answer)

    def _fail(self, error: Exception) -> None:
        self._fault = self._fault or error
        self.interrupt()
