"""Takes standard input and output for a protocol, out of reach of tools and their children."""

import asyncio
import os
import signal
import stat
import sys
from asyncio import StreamReader, StreamReaderProtocol, StreamWriter
from contextlib import suppress

from midstream.apps.printable import printable
from midstream.errors import MidstreamError

MAX_MESSAGE_BYTES = 64 * 2**20

INTERRUPTED = 130
"""The exit status after Ctrl-C, as shells report it."""


async def claim_stdio(advice: str) -> tuple[StreamReader, StreamWriter]:
    """From now on, whatever else is printed goes to stderr, and whatever else reads gets nothing.

    SIGINT and SIGTERM end the input, so that they shut us down as a client's leaving does.
    `advice` is for a person who ran the command by hand.
    """
    if not all(map(_is_pipe, (0, 1))):
        raise MidstreamError(f"Standard input and output must be pipes. {advice}")
    incoming, outgoing = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    loop, reader = asyncio.get_running_loop(), StreamReader(MAX_MESSAGE_BYTES)
    source, _ = await loop.connect_read_pipe(lambda: StreamReaderProtocol(reader), incoming)
    flow = StreamReaderProtocol(StreamReader())  # only for its flow control
    sink, _ = await loop.connect_write_pipe(lambda: flow, outgoing)

    def leave(number: int) -> None:
        loop.remove_signal_handler(number)  # A second signal ends the process.
        source.close()

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, leave, number)
    return reader, StreamWriter(sink, flow, None, loop)


def warn(text: str) -> None:
    """Clients keep our stderr as a log, or close it."""
    with suppress(OSError):
        print(f"midstream: {printable(text)}", file=sys.stderr)


def has_input() -> bool:
    """Whether a pipe or a file on standard input holds bytes that nobody has read."""
    try:
        import fcntl
        import termios

        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except (ImportError, OSError):
        return False


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
