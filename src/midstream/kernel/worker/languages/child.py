"""A lasting child process, and the waiting that its statements share."""

from __future__ import annotations

import os
import select
import signal
import subprocess
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

from ..environment import WORKSPACE
from ..pipes import CHUNK
from ..supervisor import send_signal

if TYPE_CHECKING:
    from ..runner import Runner

TICK_SECONDS = 0.05
GRACE_SECONDS = 0.9
"""For an interrupted child to answer. It must be killed before the host kills the worker."""


class Child:
    """It has a process group of its own, so that only its own statements' interrupts reach it."""

    def __init__(self, command: list[str], reader: int, writer: int, **options: Any) -> None:
        self.reader, self.writer = reader, writer
        self.received, self.unsent = bytearray(), bytearray()
        self.parent = os.getpid()
        os.set_blocking(writer, False)
        try:
            self.process = subprocess.Popen(
                command, cwd=WORKSPACE, start_new_session=True, **options
            )
        except OSError:
            self.close()
            raise

    @property
    def ended(self) -> bool:
        """A standby that has taken over has lost its pipes to the child."""
        return self.parent != os.getpid() or self.process.poll() is not None

    @property
    def ending(self) -> str:
        code = self.process.returncode
        return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"

    def exchange(self, *others: int) -> None:
        """Write and read what can be, waiting a moment for that or for `others`."""
        sinks = [self.writer] if self.unsent else []
        readable, writable, _ = select.select([self.reader, *others], sinks, [], TICK_SECONDS)
        if writable:
            with suppress(BlockingIOError, BrokenPipeError):
                del self.unsent[: os.write(self.writer, self.unsent)]
        if self.reader in readable:
            self.received += (data := os.read(self.reader, CHUNK))
            if not data:
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(TICK_SECONDS)

    def signal(self, number: int) -> None:
        send_signal(-self.process.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.wait()

    def close(self) -> None:
        for descriptor in (self.reader, self.writer):
            with suppress(OSError):
                os.close(descriptor)
        self.reader = self.writer = -1

    __del__ = close  # A notebook's kernel outlives us, and the child ends when its pipes do.


class Interrupts:
    """Notes an interrupt instead of raising it, so that no message is left half sent."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.at: float | None = None

    def __enter__(self) -> Interrupts:
        self.listen()
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGINT, self.runner.on_interrupt)

    def listen(self) -> None:
        signal.signal(signal.SIGINT, self.note)

    def note(self, *_: object) -> None:
        self.at = self.at or monotonic()

    @property
    def overdue(self) -> bool:
        return self.at is not None and monotonic() > self.at + GRACE_SECONDS


def failed(error: str, recovery: str = "", **more: object) -> dict[str, Any]:
    return {"status": "failed", "error": error, "recovery": recovery, **more}
