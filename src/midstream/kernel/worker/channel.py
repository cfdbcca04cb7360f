"""The worker's line to the host."""

from __future__ import annotations

import os
import select
import threading
from collections import deque
from itertools import count
from json import dumps, loads

from .pipes import CHUNK, lines, write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


class PendingCall:
    """A tool call that the host has been sent."""

    def __init__(self, id: int) -> None:
        self.id = id
        self.answer: dict[str, Any] = {}
        self.line = b""
        """The answer as it came, from which look-ahead reads a copy of its own."""


class Channel:
    """Whichever thread is waiting reads for all. A reader thread would make forking unsafe."""

    def __init__(self, reader: int, writer: int, call_bytes: int) -> None:
        self.reader, self.writer, self.call_bytes = reader, writer, call_bytes
        self.commands: deque[dict[str, Any]] = deque()
        self.calls: dict[int, PendingCall] = {}
        self.answers = 0
        self._ids = count()
        self._buffer = bytearray()
        self._writing = threading.Lock()
        self._turn = threading.Condition()
        self._reading = False

    def send(self, **frame: object) -> None:
        data = dumps(frame).encode()
        if len(data) > self.call_bytes and frame["type"] != "reply":
            raise ValueError(
                f"{len(data) / 1e6:.1f} MB is too much to send out of the sandbox. Use a file."
            )
        with self._writing:
            write_all(self.writer, data + b"\n")

    def start(self, **details: object) -> PendingCall:
        call = PendingCall(next(self._ids))
        self.calls[call.id] = call
        try:
            self.send(type="call", id=call.id, **details)
        except ValueError:
            del self.calls[call.id]
            raise
        return call

    def cancel(self, call: PendingCall) -> None:
        self.calls.pop(call.id, None)
        self.send(type="cancel", id=call.id)

    def wait(self, ready: Callable[[], object]) -> None:
        with self._turn:
            while not ready():
                if self._reading:
                    self._turn.wait()
                else:
                    self._read()

    def poll(self) -> None:
        """Take in what has arrived, without waiting."""
        with self._turn:
            if not self._reading and select.select([self.reader], [], [], 0)[0]:
                self._read()

    def forget(self) -> None:
        """Drop what was meant for the worker of which this process is a copy."""
        self.commands.clear()
        self.calls.clear()
        self._buffer.clear()

    def hang_up(self) -> bytes:
        """The host has gone."""
        os._exit(0)

    def _read(self) -> None:
        self._reading = True
        self._turn.release()
        try:
            data = os.read(self.reader, CHUNK) or self.hang_up()
        finally:
            self._turn.acquire()
            self._reading = False
            self._turn.notify_all()
        for line in lines(self._buffer, data):
            message = loads(line)
            if message["type"] != "answer":
                self.commands.append(message)
            elif call := self.calls.pop(message["id"], None):
                call.line, call.answer = line, message
                self.answers += 1
