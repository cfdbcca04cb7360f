"""Paces what the code prints, so that a flood never leaves the sandbox."""

from __future__ import annotations

import codecs
import os
from contextlib import suppress
from time import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import BinaryIO, Callable

BATCH_SECONDS = 0.02
SAMPLE_SECONDS = 0.25
SAMPLE_BYTES = 1024
SPILL_BYTES = 64_000_000
SPILL_FILES = 3


class Throttle:
    """One statement's output: the first `size` bytes, then a trickle, and the last `size` bytes."""

    def __init__(self, size: int, emit: Callable[[str], None]) -> None:
        self.size, self.emit = size, emit
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.held = bytearray()
        self.files: list[str] = []
        self.spill: BinaryIO | None = None
        self.restart()

    def restart(self) -> None:
        self.head = bytearray()
        self.total = self.gap = self.left_out = self.spilled = 0
        self.due = 0.0
        if self.spill:
            self.spill.close()
        self.spill = None

    def add(self, data: bytes) -> None:
        room = self.size - len(self.head)
        if 0 < room <= len(data):
            self.head += data[:room]
            self.held += data[:room]
            self.total += room
            self.release(len(self.held))
            self.start_spill()
            data = data[room:]
        elif room:
            self.head += data
        self.total += len(data)
        self.held += data
        self.keep(data)
        excess = max(len(self.held) - self.size, 0)
        del self.held[:excess]
        self.gap += excess

    def delay(self) -> float | None:
        return max(self.due - monotonic(), 0) if self.held else None

    def tick(self) -> None:
        if self.held and monotonic() >= self.due:
            flooding = self.total >= self.size
            self.release(SAMPLE_BYTES if flooding else self.size)
            self.due = monotonic() + (SAMPLE_SECONDS if flooding else BATCH_SECONDS)

    def flush(self, last: bool) -> None:
        self.release(self.size)
        if not last:
            return
        if self.left_out:
            note = f"[{self.left_out:,} of {self.total:,} bytes of output were left out."
            if self.spilled:
                part = "All" if self.spilled == self.total else f"The first {self.spilled:,}"
                note += f" {part} are in {self.files[-1]}"
            self.emit(f"\n{note}]\n")
        self.restart()

    def release(self, count: int) -> None:
        text = f"\n[... {self.gap:,} bytes ...]\n" if self.gap else ""
        text += self.decoder.decode(self.held[:count])
        del self.held[:count]
        self.left_out += self.gap
        self.gap = 0
        if text:
            self.emit(text)

    def start_spill(self) -> None:
        self.discard(keep=SPILL_FILES - 1)
        path = os.path.join(os.environ.get("TMPDIR", "/tmp"), f"output-{os.urandom(4).hex()}.txt")
        with suppress(OSError):
            self.spill = open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb", 0)  # noqa: SIM115
            self.files.append(path)
        self.keep(bytes(self.head))

    def keep(self, data: bytes) -> None:
        # After one short write, as on a full disk, more would leave a hole in the file.
        if self.spill and self.spilled + len(data) == self.total:
            with suppress(OSError):
                self.spilled += self.spill.write(data[: SPILL_BYTES - self.spilled])

    def discard(self, keep: int) -> None:
        while len(self.files) > keep:
            with suppress(OSError):
                os.remove(self.files.pop(0))
