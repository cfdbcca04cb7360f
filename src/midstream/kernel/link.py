"""The host's end of one supervisor process: starts it, and trades lines with it."""

import asyncio
import json
import marshal
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any, Self

from midstream.errors import MidstreamError
from midstream.kernel import frames
from midstream.kernel.frames import Frame, InvalidFrame
from midstream.kernel.sandbox import Confinement
from midstream.kernel.tasks import start_soon
from midstream.limits import Limits

WORKER = Path(__file__).with_name("worker")
AT_START = (
    "supervisor",
    "pipes",
    "output",
    "channel",
    "runner",
    "plain",
    "standby",
    "descriptors",
    "exiting",
    "cells",
    "environment",
    "proxies",
    "reloading",
    "network",
    # The first task's end needs these.
    "saving",
    "pickling",
    "transfer",
    "exact",
    "tables",
    "background",
    # The first read-only call needs these.
    "lookahead",
    "reading",
    "forecast",
    "forecastable",
    "values",
    "table_views",
    "toolbox",
)
SAVE_BYTES = 96_000_000
"""The most that saved variables come to, in base64."""
START_SECONDS = 120
"""A launcher may have an image to fetch."""
SILENCE_SECONDS = 5


class WorkerDied(Exception):
    """The worker died before it replied."""


@cache
def sources() -> dict[str, str]:
    """The worker's modules, and cloudpickle's for an interpreter that lacks it."""
    spec = find_spec("cloudpickle")
    assert spec and spec.origin
    folders = {"midstream_worker": WORKER, "cloudpickle": Path(spec.origin).parent}
    return {
        f"{package}.{path.stem}".removesuffix(".__init__"): path.read_text("utf-8")
        for package, folder in folders.items()
        for path in folder.glob("*.py")
    }


@cache
def compiled() -> dict[str, str]:
    """Our own cached bytecode of what every start needs, for a kernel in the same Python."""
    paths = {f"midstream_worker.{name}": str(WORKER / f"{name}.py") for name in AT_START}
    codes = {name: SourceFileLoader(name, path).get_code(name) for name, path in paths.items()}
    return {name: marshal.dumps(code).hex() for name, code in codes.items()}


def _message(type: str, **fields: Any) -> bytes:
    return b"send " + json.dumps({"type": type, **fields}).encode()


def ending(code: int | None) -> str:
    if code is None or code >= 0:
        return f"The interpreter exited with code {code}."
    with suppress(ValueError):
        name = signal.Signals(-code).name
        return f"The interpreter {'was killed' if name == 'SIGKILL' else 'crashed'} ({name})."
    return f"The interpreter was stopped by signal {-code}."


class SupervisorLink:
    """`on_death` is told the cause, and whether a standby survives."""

    def __init__(
        self,
        process: asyncio.subprocess.Process,
        call_bytes: int,
        on_frame: Callable[[Frame], None],
        on_death: Callable[[str, bool], None],
    ) -> None:
        self._process, self._call_bytes = process, call_bytes
        self._on_frame, self._on_death = on_frame, on_death
        self._requests: dict[int, tuple[str, asyncio.Future[Frame]]] = {}
        self._ids = count()
        self._killing: tuple[str, asyncio.TimerHandle] | None = None
        self._errors = b""
        self._unsent: list[bytes] = []
        self._ready = asyncio.Event()
        self.adopts = False
        """Whether the supervisor can promote a standby."""
        self.lost = False
        self._tasks = [start_soon(self._read()), start_soon(self._read_errors())]

    @classmethod
    async def start(
        cls,
        confinement: Confinement,
        limits: Limits,
        on_frame: Callable[[Frame], None],
        on_death: Callable[[str, bool], None],
        **changes: Any,
    ) -> Self:
        """`changes` to the set-up can name another `main` module, and give it arguments."""
        # A user site in the sandbox's home would let its code into a kernel that shares caches.
        own_site = ["-s"] * confinement.may_share_caches
        process = await confinement.spawn(
            ["-u", *own_site, "-c", sources()["midstream_worker.bootstrap"]]
        )
        call_bytes = int(min(max(limits.tool_result_mb + 1, 16), 2000) * 2**20)
        link = cls(process, call_bytes, on_frame, lambda *_: None)
        setup = {
            "main": "supervisor",
            "transfer": None,
            "sources": sources(),
            "compiled": {sys.version: compiled()},
            "call_bytes": call_bytes,
            "frame_bytes": max(call_bytes, SAVE_BYTES),
            "output_bytes": int(min(max(4 * (limits.output_chars or 2**16), 2**16), 2**22)),
        }
        link._write(json.dumps(setup | changes).encode())
        try:
            async with asyncio.timeout(START_SECONDS):
                await link._ready.wait()  # The bootstrap would read on past its own line.
                await link._greet()
        except (WorkerDied, TimeoutError):
            await asyncio.wait(link._tasks, timeout=1)
            await link.close()
            raise MidstreamError(link._refusal(confinement, link._last_error_line())) from None
        except BaseException:
            await link.close()
            raise
        link._on_death = on_death
        return link

    def hand_over(
        self, on_frame: Callable[[Frame], None], on_death: Callable[[str, bool], None]
    ) -> None:
        self._on_frame, self._on_death = on_frame, on_death

    def tell(self, verb: str) -> None:
        """Send the supervisor a command."""
        self._write(verb.encode())

    def send(self, type: str, **fields: Any) -> None:
        """Send the worker a message that needs no reply. It goes with any that follow at once."""
        line = _message(type, **fields)
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent += line, b"\n"

    def request(self, type: str, **fields: Any) -> asyncio.Future[Frame]:
        reply: asyncio.Future[Frame] = asyncio.get_running_loop().create_future()
        reply.add_done_callback(lambda _: reply.cancelled() or reply.exception())
        if self.lost:
            reply.set_exception(WorkerDied())
        else:
            request = next(self._ids)
            self._requests[request] = (type, reply)
            self._write(_message(type, request=request, **fields))
        return reply

    def kill(self, cause: str) -> None:
        """Have the worker killed, and believe nothing more that it says."""
        if not (self._killing or self.lost):
            timer = asyncio.get_running_loop().call_later(SILENCE_SECONDS, self._lose, cause)
            self._killing = (cause, timer)
            self.tell("kill")

    async def close(self) -> None:
        self._on_death = lambda *_: None
        self._lose("")
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def _greet(self) -> None:
        await self.request("ping")

    def _last_error_line(self) -> str:
        return self._errors.decode(errors="replace").strip().split("\n")[-1][:300] or "no answer"

    def _refusal(self, confinement: Confinement, why: str) -> str:
        fix = "It needs Python 3.9 or newer on Linux or macOS. Name one with --python."
        if confinement.backend == "launcher":
            fix = "Check that the launcher runs it, and keeps its standard input open."
        return f"The kernel did not start in {confinement.python}: {why!r}. {fix}"

    def _write(self, line: bytes) -> None:
        self._unsent += line, b"\n"
        self._flush()

    def _flush(self) -> None:
        """Each write wakes two processes, so several messages share one."""
        assert self._process.stdin
        data, self._unsent = b"".join(self._unsent), []
        if data and not (self.lost or self._process.stdin.is_closing()):
            self._process.stdin.write(data)

    async def _read_errors(self) -> None:
        assert self._process.stderr
        while data := await self._process.stderr.read(2**16):
            self._errors = (self._errors + data)[-2000:]

    async def _read(self) -> None:
        assert self._process.stdout
        buffer = bytearray()
        try:
            while not self.lost and (data := await self._process.stdout.read(2**20)):
                buffer += data
                if b"\n" in data:
                    *lines, buffer[:] = bytes(buffer).split(b"\n")
                    for line in lines:
                        self._take(line)
                elif len(buffer) > max(self._call_bytes, SAVE_BYTES) + 1:
                    raise InvalidFrame
        except InvalidFrame:
            self._lose("The kernel sent data that made no sense, and was stopped.")
        finally:
            self._lose("The kernel's process ended.")

    def _take(self, line: bytes) -> None:
        if self.lost:
            return
        if line[:1] == b"S" and len(line) <= 2 * self._call_bytes:
            self._from_supervisor(frames.read(line[1:], frames.SUPERVISOR))
        elif line[:1] != b"W":
            raise InvalidFrame
        elif not self._killing:
            try:
                self._from_worker(line[1:])
            except InvalidFrame:
                self.kill("The code wrote to the kernel's own channel, so it was stopped.")

    def _from_supervisor(self, frame: Frame) -> None:
        if frame["type"] == "ready":
            self.adopts = frame["adopts"]
            self._ready.set()
        elif frame["type"] == "died":
            self._end(ending(frame["code"]), frame["standby"])
        else:
            self._errors = frame["text"][-2000:].encode()
            self._on_frame(frame)

    def _from_worker(self, line: bytes) -> None:
        if len(line) > self._call_bytes and all(
            r[0] not in ("save", "get") for r in self._requests.values()
        ):
            raise InvalidFrame
        frame = frames.read(line, frames.WORKER)
        if frame["type"] != "reply":
            self._on_frame(frame)
            return
        if frame["request"] not in self._requests:
            raise InvalidFrame
        command, reply = self._requests[frame["request"]]
        frames.check_reply(frame, command)
        del self._requests[frame["request"]]
        self._on_frame(frame | {"command": command})
        if not reply.done():
            reply.set_result(frame)

    def _lose(self, cause: str) -> None:
        if self.lost:
            return
        self.lost = True
        self._ready.set()
        assert self._process.stdin
        self._process.stdin.close()
        if cause:
            with suppress(ProcessLookupError):
                self._process.kill()
        self._end(cause, False)

    def _end(self, cause: str, standby: bool) -> None:
        if self._killing:
            (cause, timer), self._killing = self._killing, None
            timer.cancel()
        requests, self._requests = self._requests, {}
        self._on_death(cause, standby)
        for _, reply in requests.values():
            if not reply.done():
                reply.set_exception(WorkerDied())
