"""The worker, as a guest in an IPython kernel. It runs during visits, each of which is a cell."""

from __future__ import annotations

import builtins
import gc
import os
import re
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from midstream.kernel.jupyter.remote import displays, patches
from midstream.kernel.jupyter.remote.relay import process_space
from midstream.kernel.worker import environment
from midstream.kernel.worker.cells import parse
from midstream.kernel.worker.channel import Channel
from midstream.kernel.worker.runner import OpenBlock, Runner

MAGIC = re.compile(r"^[ \t]*(?:[\w, ]+=[ \t]*)?[%!]", re.MULTILINE)
FAREWELL_SIGNALS = 4
guest: Guest


class GuestChannel(Channel):
    def hang_up(self) -> bytes:
        raise BrokenPipeError("Midstream has left this kernel.")


class Guest(Runner):
    def __init__(self, folder: Path, call_bytes: int, owned: bool) -> None:
        self.owned, self.handled = owned, 0
        self.present = threading.Lock()
        """Held during a visit."""
        self.signalling = threading.Lock()
        """Keeps a visit from ending while a signal is sent, which would then hit a cell."""
        self.pipes = ExitStack()
        commands, lifeline = (self.open(folder / n, os.O_RDONLY) for n in ("commands", "lifeline"))
        frames, output = (self.open(folder / n, os.O_WRONLY) for n in ("frames", "output"))
        self.streams = patches.Streams(output)
        super().__init__(GuestChannel(commands, frames, call_bytes), lifeline)

    def open(self, path: Path, mode: int) -> int:
        descriptor = os.open(path, mode | os.O_NONBLOCK)  # The other end may be gone already.
        self.pipes.callback(os.close, descriptor)
        os.set_blocking(descriptor, True)
        return descriptor

    def set_up(self) -> None:
        self.shell = sys.modules["IPython"].get_ipython()
        self.namespace = self.shell.user_ns
        threading.Thread(target=self.leave_with_host, name="midstream", daemon=True).start()

    def visit(self, commands: int) -> None:
        """Handle commands until this many commands are done, and no block is open."""
        with self.present, ExitStack() as undo, suppress(BrokenPipeError):
            if self.channel.reader < 0 or self.handled >= commands:
                return
            undo.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
            signal.signal(signal.SIGINT, self.on_interrupt)
            self.lend_builtins(undo)
            self.streams.borrow(undo)
            patches.borrow_event_loop(undo)
            patches.replace(undo, self.shell, "ask_exit", sys.exit)  # `exit()` would shut it down.
            patches.replace(undo, self.shell, "system", self.shell.system_raw)  # Needs no terminal.
            displays.borrow(undo, self.shell, self.show_image)
            try:
                while self.blocks or self.handled < commands:
                    self.channel.wait(lambda: self.channel.commands)
                    self.handle_command()
            finally:
                with self.signalling:
                    self.blocks.clear()
                    self.enter(None)

    def lend_builtins(self, undo: ExitStack) -> None:
        """Tools go in a copy of the built-ins, which libraries and the owner's code never see."""
        self.builtins.update(vars(builtins), input=patches.no_input)
        undo.callback(self.builtins.update, input=builtins.input)
        undo.callback(self.namespace.update, __builtins__=self.namespace["__builtins__"])
        self.namespace["__builtins__"] = self.builtins

    def leave_with_host(self) -> None:
        """However the host ends, stop its statement and leave nothing of ours behind."""
        os.read(self.wake, 1)
        for _ in range(FAREWELL_SIGNALS):
            with self.signalling:
                if self.blocks:
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            if self.present.acquire(timeout=0.5):
                self.present.release()
                break
        with self.present:
            self.channel.reader = self.channel.writer = -1
            self.pipes.close()
            self.stashed.clear()
            release()

    def handle_command(self) -> None:
        self.handled += 1
        super().handle_command()

    def variables(self) -> dict[str, Any]:
        """Without IPython's own, such as `In` and `_3`."""
        hidden = self.shell.user_ns_hidden
        items = super().variables().items()
        return {k: v for k, v in items if k not in hidden or hidden[k] is not v}

    def threads(self) -> list[threading.Thread]:
        """Without the kernel's own, and those of the notebook's owner."""
        return list(self.streams.threads)

    def do_ping(self) -> dict[str, Any]:
        return {"folder": os.getcwd(), "python": sys.executable}

    def do_run(self, block: int, statement: str, text: str, line: int) -> dict[str, Any]:
        if MAGIC.search(text) and not self.blocks[block].foreign:
            try:
                parse(text)
            except (SyntaxError, ValueError):
                with suppress(Exception):
                    line += len(text) - len(text.lstrip("\n"))
                    text = self.shell.transform_cell(text)
        return super().do_run(block, statement, text, line)

    def do_finish(self, block: int) -> dict[str, Any]:
        if self.blocks[block].foreign:
            return super().do_finish(block)
        cell = self.blocks[block].cell

        def show() -> None:
            value, cell.value = cell.value, None
            if value is not None:
                displays.show_value(value, self.shell, self.show_image)
            cell.show()

        return self.attempt(self.blocks[block], "", show)

    def attempt(self, block: OpenBlock, text: str, action: Callable[[], None]) -> dict[str, Any]:
        try:
            return super().attempt(block, text, action)
        finally:
            patches.flush_c_streams()

    def die_if_full(self) -> None:
        if self.owned:
            super().die_if_full()


def release() -> None:
    """End our shell, Deno and event loops, and forget our modules."""
    if languages := sys.modules.get(f"{__package__}.languages.child"):
        for child in gc.get_referrers(languages.Child):
            if type(child) is languages.Child and not child.ended:
                child.kill()
    for loop in getattr(sys.modules.get(f"{__package__}.awaiting"), "LOOPS", ()):
        loop.close()
    for name in [name for name in list(sys.modules) if name.partition(".")[0] == __package__]:
        del sys.modules[name]


def arrive(folder: str, workspace: str, call_bytes: int, owned: bool) -> None:
    global guest
    environment.WORKSPACE = workspace or os.getcwd()
    try:
        if owned:
            __import__("cloudpickle")  # While ours can be found, if the kernel has none.
        Path(folder, "guest").write_text(f"{os.getpid()} {process_space()}")
        guest = Guest(Path(folder), call_bytes, owned)
    except BaseException:
        release()
        raise


def visit(commands: int) -> None:
    guest.visit(commands)
