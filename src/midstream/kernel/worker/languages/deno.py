"""JavaScript and TypeScript: drives `driver.js` in Deno, and makes its tool calls in order."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections import deque
from itertools import count
from typing import TYPE_CHECKING, Any

from ..pipes import lines
from .child import Child, Interrupts, failed

if TYPE_CHECKING:
    from ..channel import PendingCall
    from ..runner import OpenBlock, Runner

MAX_IN_FLIGHT = 16
GONE = "JavaScript's variables are gone, and its background work has stopped."
IDS = count(1)


class Deno:
    """Deno cannot use descriptors that it inherits, so it opens files that are then unlinked."""

    latest: Deno | None = None

    def __init__(self, program: str, driver: str) -> None:
        self.folder = tempfile.mkdtemp()
        paths = [os.path.join(self.folder, name) for name in ("commands", "reports", "stops")]
        try:
            os.mkfifo(paths[0])
            os.mkfifo(paths[1])
            self.stops = open(paths[2], "ab", 0)  # noqa: SIM115
            """Grows at each interrupt, which busy code can see without an event loop."""
            writer, reader = (os.open(path, os.O_RDWR) for path in paths[:2])
            self.child = Child(
                [program, "eval", "--quiet", "--no-lock", "--ext=js", driver, *paths],
                reader,
                writer,
                stdin=subprocess.DEVNULL,
                env={**os.environ, "NO_COLOR": "1", "DENO_NO_UPDATE_CHECK": "1"},
            )
        except OSError:
            shutil.rmtree(self.folder)
            raise
        self.buffer = bytearray()
        self.inboxes: dict[int, deque[dict[str, Any]]] = {}
        """For each statement on the stack, innermost last."""
        self.ready = self.mourned = False

    def send(self, **message: object) -> None:
        try:
            text = json.dumps(message, allow_nan=False)
        except ValueError:
            text = json.dumps(json.loads(json.dumps(message), parse_constant=lambda _: None))
        self.child.unsent += text.encode() + b"\n"

    def exchange(self, *others: int) -> None:
        self.child.exchange(*others)
        data, self.child.received = bytes(self.child.received), bytearray()
        for message in map(json.loads, lines(self.buffer, data)):
            if message["type"] == "ready":
                self.ready = True
                shutil.rmtree(self.folder, ignore_errors=True)
            elif message["run"] in self.inboxes:
                self.inboxes[message["run"]].append(message)
            elif message["type"] == "call":
                why = f"{message['name']}() was called after its statement had ended. Await it."
                self.send(type="answer", id=message["id"], kinds=["Error"], message=why)

    def close(self) -> None:
        self.child.signal(signal.SIGKILL)
        self.child.close()
        self.stops.close()
        shutil.rmtree(self.folder, ignore_errors=True)


class DenoBlock:
    """One JavaScript or TypeScript block. The host has rewritten its statements."""

    def __init__(
        self, runner: Runner, block: OpenBlock, driver: str, program: str, absent: str
    ) -> None:
        self.runner, self.block = runner, block
        self.driver, self.program, self.absent = driver, program, absent
        self.bindings = {name: vars(proxy)["binding"] for name, proxy in block.tools.items()}

    def run(self, text: str, line: int) -> dict[str, Any]:
        return self.attempt(type="run", line=line, **json.loads(text))

    def finish(self) -> dict[str, Any]:
        return self.attempt(type="finish")

    def attempt(self, **command: object) -> dict[str, Any]:
        deno = Deno.latest
        if deno and deno.child.ended and not deno.inboxes:
            deno.close()
            Deno.latest = None
            if not deno.mourned and deno.child.parent == os.getpid():
                return failed(f"Deno {deno.child.ending} before this could run.", GONE)
        with Interrupts(self.runner) as interrupts:
            if not Deno.latest:
                # Behind a launcher, the host's paths mean nothing.
                if not (program := shutil.which(self.program) or shutil.which("deno")):
                    return failed(self.absent)
                try:
                    Deno.latest = Deno(program, self.driver)
                except OSError as error:
                    return failed(f"Deno did not start: {error}")
            tools = {name: item["parameters"] for name, item in self.bindings.items()}
            return DenoStatement(self, Deno.latest, interrupts).run(tools=tools, **command)


class DenoStatement:
    """Read-only calls overlap. Any other waits for those before it, and holds up those after."""

    def __init__(self, foreign: DenoBlock, deno: Deno, interrupts: Interrupts) -> None:
        self.id, self.foreign, self.deno, self.interrupts = next(IDS), foreign, deno, interrupts
        self.runner, self.block = foreign.runner, foreign.block
        self.queued: deque[dict[str, Any]] = deque()
        self.reading: dict[int, PendingCall] = {}
        self.stopped = self.halted = False
        self.unheard = 0
        """Errors that Deno has yet to act on. One may end the statement, so no call starts."""

    def run(self, **command: object) -> dict[str, Any]:
        deno = self.deno
        deno.inboxes[self.id] = deque()
        deno.send(run=self.id, block=self.block.id, stops=deno.stops.tell(), **command)
        try:
            outcome = self.wait()
        finally:
            del deno.inboxes[self.id]
            for call in self.reading.values():
                self.runner.channel.cancel(call)
        return {**outcome, "status": "halted"} if self.halted else outcome

    def wait(self) -> dict[str, Any]:
        deno, channel, inbox = self.deno, self.runner.channel, self.deno.inboxes[self.id]
        while True:
            ended = deno.child.ended
            if ended or not inbox:
                deno.exchange(channel.reader)
            while inbox:
                if (message := inbox.popleft())["type"] == "ended":
                    return {name: message[name] for name in ("status", "error", "shapes")}
                if message["type"] == "heard":
                    self.unheard -= 1
                else:
                    self.queued.append(message)
            if ended:
                return self.mourn()
            channel.poll()
            while channel.commands:
                self.runner.handle_command()
            self.interrupts.listen()
            if not self.interrupts.at:
                self.make_calls()
            if self.interrupts.overdue:
                deno.child.kill()
            elif self.interrupts.at and not self.stopped:
                self.stopped = True
                deno.stops.write(b"!")
                deno.send(type="stop", run=self.id)

    def mourn(self) -> dict[str, Any]:
        self.deno.mourned = True
        if self.interrupts.at:
            return failed("", f"The code would not stop, so Deno was killed. {GONE}")
        if not self.deno.ready:
            return failed(f"Deno {self.deno.child.ending} as it started. It is tested at 2.9.")
        return failed(f"Deno {self.deno.child.ending}.", GONE)

    def make_calls(self) -> None:
        for id, call in list(self.reading.items()):
            if call.answer:
                self.answer(id, self.reading.pop(id).answer)
        while self.queued and not (self.unheard or self.interrupts.at):
            id, name, arguments = (self.queued[0][key] for key in ("id", "name", "arguments"))
            overlaps = self.foreign.bindings.get(name, {}).get("overlaps")
            if len(self.reading) >= (MAX_IN_FLIGHT if overlaps else 1):
                return
            self.queued.popleft()
            try:
                if overlaps:
                    self.reading[id] = self.start(name, arguments)
                else:
                    self.answer(id, self.runner.ask(self.block, name, arguments, True))
                    self.interrupts.listen()
                    return  # Send this result before the next call blocks.
            except ValueError as error:  # It is too large.
                self.answer(id, {"kinds": ["RangeError"], "message": str(error)})

    def start(self, name: str, arguments: dict[str, Any]) -> PendingCall:
        return self.runner.channel.start(
            block=self.block.id,
            statement=self.block.statement,
            name=name,
            arguments=arguments,
            early=False,
            reentrant=False,
        )

    def answer(self, id: int, answer: dict[str, Any]) -> None:
        if "stop" in answer:
            self.halted = self.halted or answer["stop"] == "halt"
            self.interrupts.note()
        elif "exact" in answer:
            why = "It returned a table or bytes, which only Python can take."
            self.answer(id, {"kinds": ["TypeError"], "message": why})
        else:
            if "kinds" in answer:
                answer = {**answer, "kinds": [kind.rpartition(":")[2] for kind in answer["kinds"]]}
            self.unheard += "kinds" in answer
            self.deno.send(**{**answer, "type": "answer", "id": id})
