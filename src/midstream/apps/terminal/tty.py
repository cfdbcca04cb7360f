"""The terminal itself: kept for the chat alone, and read so that Esc is not held back."""

import asyncio
import codecs
import os
import select
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import TextIOWrapper
from typing import Any

from textual import constants, events
from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver

_ESCAPE = "\x1b"
# How long the rest of a key's sequence may take to follow its escape. Textual's default is 0.1.
_ESCAPE_SECONDS = constants.ESCAPE_DELAY if "ESCDELAY" in os.environ else 0.008


def driver_for(keys: int, screen: TextIOWrapper, cut: Callable[[], None]) -> type[LinuxDriver]:
    """Esc calls `cut` at once, ahead of its turn among the app's messages."""

    class Driver(LinuxDriver):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            self.fileno, self._file, self.input_tty = keys, screen, True

        def _get_terminal_size(self) -> tuple[int, int]:
            columns, lines = os.get_terminal_size(screen.fileno())
            return columns or 80, lines or 24

        def run_input_thread(self) -> None:
            """Textual's own notices a lone escape only at its next poll, up to 0.1 s later."""
            parser = XTermParser()
            decode = codecs.getincrementaldecoder("utf-8")("replace").decode
            while not self.exit_event.is_set():
                text = ""
                while _is_readable(keys, _ESCAPE_SECONDS if text else 0.1):
                    if not (data := _read(keys)):  # the terminal has gone
                        self._loop.call_soon_threadsafe(self._app.exit)
                        return
                    text += decode(data)
                    if not text.endswith(_ESCAPE):
                        break
                whole = text.rstrip(_ESCAPE).replace(_ESCAPE + "\r", "\n")  # Alt+Enter
                for message in (*(parser.feed(whole) if whole else ()), *parser.tick()):
                    self.process_message(message)
                if text.endswith(_ESCAPE):
                    self._loop.call_soon_threadsafe(cut)
                    self.process_message(events.Key("escape", _ESCAPE))

    return Driver


def _is_readable(descriptor: int, seconds: float) -> bool:
    return bool(select.select([descriptor], [], [], seconds)[0])


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 65536)
    except OSError:
        return b""


@contextmanager
def reserved(on_output: Callable[[str], None]) -> Iterator[tuple[int, TextIOWrapper]]:
    """Yields the terminal's keys and screen, and points the standard descriptors elsewhere.

    So a tool, or a program that it starts, can neither take keys nor write over the screen. What
    they print goes to `on_output`, on the running event loop.
    """
    loop, (reader, writer) = asyncio.get_running_loop(), os.pipe()

    def relay() -> None:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        with suppress(RuntimeError):  # a tool's child process may outlive the loop
            while data := _read(reader):
                loop.call_soon_threadsafe(on_output, decode(data))
        os.close(reader)

    threading.Thread(target=relay, daemon=True).start()
    sys.stdout.flush()
    with ExitStack() as stack:
        nothing = os.open(os.devnull, os.O_RDONLY)
        originals = [os.dup(standard) for standard in range(3)]
        for standard, substitute in enumerate((nothing, writer, writer)):
            stack.callback(os.close, originals[standard])
            stack.callback(os.dup2, originals[standard], standard)
            os.dup2(substitute, standard)
        os.close(nothing)
        os.close(writer)
        stack.callback(sys.stdout.flush)
        with open(originals[1], "w", encoding="utf-8", errors="replace", closefd=False) as screen:
            yield originals[0], screen
