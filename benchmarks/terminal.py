"""The real `midstream` command in a pseudo-terminal: how soon a key cuts, and how it keeps up.

The model is a scripted server on loopback. Times run from the write of a key to the terminal, so
they include the wait that tells Esc from the start of a longer sequence.

Run: python -m benchmarks.terminal [--lines N] [--cuts N]
"""

import argparse
import codecs
import fcntl
import os
import re
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median, quantiles
from typing import Self

from midstream.events import StatementStarted
from midstream.store.log import Log
from tests.support.loopback import Exchange, Loopback

RATE = 500
ESC, BACKSPACE = "\x1b", "\x7f"
# No reply holds these, so seeing one proves that its key was drawn.
PROBES = "αβγδεζηθικλμνξοπρστυφχψω"
REPLIES: dict[str, tuple[str, Callable[[int], str]]] = {
    "prose": ("", lambda n: f"- **Item {n}** is `fine` here.\n"),
    "statements": ("```python\n", lambda n: f"v{n % 50} = {n} * 2\n"),
    "one statement": ("```python\nrows = [\n", lambda n: f'    ("row", {n}),\n'),
}
_STYLE = re.compile(r"\x1b\[[\d;]*m")


class Terminal:
    """The command on a terminal of its own, with all that it has written there."""

    def __init__(self, server: Loopback, folder: Path, *flags: str, **variables: str) -> None:
        self._keys, inner = os.openpty()
        fcntl.ioctl(inner, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        unset = ("TMUX", "NO_COLOR", "ESCDELAY", "COLUMNS", "LINES")
        kept = {name: value for name, value in os.environ.items() if name not in unset}
        model = ["--model", "openai-chat:toy", "--base-url", server.url]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "midstream", *model, *flags],
            stdin=inner,
            stdout=inner,
            stderr=inner,
            cwd=folder,
            env=kept | {"TERM": "xterm-256color", "OPENAI_API_KEY": "none"} | variables,
            start_new_session=True,
        )
        os.close(inner)
        self.chunks: list[tuple[float, str]] = []
        self._news = threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            self._reader.join(5)
            os.close(self._keys)

    @property
    def written(self) -> str:
        return "".join(text for _, text in self.chunks)

    def press(self, keys: str) -> float:
        now = time.time()
        os.write(self._keys, keys.encode())
        return now

    def sees(self, text: str, since: float = 0, patience: float = 90) -> float:
        """Waits for the text to be drawn, and returns when that was."""
        at, seen = len(self.chunks), ""
        while at and self.chunks[at - 1][0] >= since:
            at -= 1
        deadline = time.monotonic() + patience
        while True:
            with self._news:
                while at == len(self.chunks) and self._reader.is_alive():
                    if time.monotonic() > deadline:
                        break
                    self._news.wait(1)
            if at == len(self.chunks) or time.monotonic() > deadline:
                raise TimeoutError(f"{text!r} never came. The last output: {seen[-2000:]!r}")
            when, chunk = self.chunks[at]
            at, seen = at + 1, seen[-2000:] + chunk
            if text in _STYLE.sub("", seen):
                return when

    def cpu_seconds(self) -> float:
        with suppress(FileNotFoundError):
            fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
            return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        return float("nan")

    def _read(self) -> None:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        with suppress(OSError):
            while data := os.read(self._keys, 65536):
                with self._news:
                    self.chunks.append((time.time(), decode(data)))
                    self._news.notify_all()


def ask(terminal: Terminal, server: Loopback, reply: str, tokens: int) -> Exchange:
    """Give a task, and wait until that many tokens of its reply have been sent."""
    number = len(server.requests)
    server.replies.append(reply)
    terminal.press("go\r")
    deadline = time.monotonic() + 90
    while len(server.requests) == number or server.requests[number].tokens_sent < tokens:
        assert time.monotonic() < deadline, "The reply never got going."
        time.sleep(0.005)
    return server.requests[number]


def cut(terminal: Terminal, exchange: Exchange) -> tuple[float, float]:
    """When the key was pressed, and when the server saw the stream close."""
    pressed = terminal.press(ESC)
    exchange.wait()
    closed = time.time()
    assert exchange.hung_up
    terminal.sees("send a correction", pressed)
    return pressed, closed


def summary(seconds: list[float]) -> str:
    most = quantiles(seconds, n=20, method="inclusive")[-1]
    return (
        f"median {median(seconds) * 1e3:.0f}, p95 {most * 1e3:.0f}, "
        f"worst {max(seconds) * 1e3:.0f} ms (n={len(seconds)})"
    )


def measure_cuts(folder: Path, count: int) -> None:
    """Half the cuts meet a statement that is running, and half a flow of quick ones."""
    flow = "".join(f"v = {n}\n" for n in range(3000))
    replies = [f"```python\nimport time\ntime.sleep(60)\n{flow}", f"```python\n{flow}"]
    with Loopback(rate=RATE) as server, Terminal(server, folder) as terminal:
        terminal.sees("/help")
        cuts = []
        for n in range(count):
            exchange = ask(terminal, server, replies[n % 2], 200 + 7 * (n % 10))
            cuts.append(cut(terminal, exchange))
    events = [event for _, event in Log().events(Log().latest(folder) or "")]
    starts = [event.time for event in events if isinstance(event, StatementStarted)]
    tasks = [*(event.time for event in events if event.type == "task_started"), time.time()]
    late = sum(
        closed < t < end for (_, closed), end in zip(cuts, tasks[1:], strict=True) for t in starts
    )
    print(f"Esc to closed stream: {summary([closed - pressed for pressed, closed in cuts])}")
    print(f"  statements that started after it closed: {late}, of {len(starts)} in all")


def key_latency(terminal: Terminal, number: int) -> float:
    probe = PROBES[number % len(PROBES)]
    pressed = terminal.press(probe)
    latency = terminal.sees(probe, pressed) - pressed
    terminal.press(BACKSPACE)
    time.sleep(0.1)
    return latency


def measure_reply(folder: Path, kind: str, lines: int) -> None:
    opening, line = REPLIES[kind]
    body = opening + "".join(map(line, range(lines)))
    tokens = len(body) // 4
    # It goes on in marked lines, so that there is still a stream to cut.
    reply = body + line(0).replace("\n", "  # marker\n") * 5000
    with Loopback(rate=RATE) as server, Terminal(server, folder) as terminal:
        terminal.sees("/help")
        idle = [key_latency(terminal, n) for n in range(20)]
        exchange = ask(terminal, server, reply, 50)
        medians = []
        print(f"{lines:,} lines of {kind}, {tokens / RATE:.0f} s\n  key, idle:  {summary(idle)}")
        for name, start, stop in (("early", 0, 0.2), ("late", 0.78, 0.98)):
            while exchange.tokens_sent < start * tokens:
                time.sleep(0.05)
            began, cpu, latencies = time.time(), terminal.cpu_seconds(), []
            while exchange.tokens_sent < stop * tokens or len(latencies) < 2:
                latencies.append(key_latency(terminal, len(latencies)))
            share = (terminal.cpu_seconds() - cpu) / (time.time() - began)
            medians.append(median(latencies))
            print(f"  key, {name + ':':<6} {summary(latencies)}, at {share:.0%} of a core")
        while exchange.tokens_sent < tokens + len(line(0)) // 4 + 3:
            time.sleep(0.002)
        sent = time.time()
        behind = max(0, terminal.sees("marker", began) - sent)
        pressed, closed = cut(terminal, exchange)
    print(
        f"  late / early: {medians[1] / medians[0]:.2f}; the last line was drawn "
        f"{behind * 1e3:.0f} ms after it was sent; Esc then took {(closed - pressed) * 1e3:.0f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=5000)
    parser.add_argument("--cuts", type=int, default=40)
    arguments = parser.parse_args()
    print(f"{RATE} tokens a second, 120 by 40, load average {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder:
        os.environ["MIDSTREAM_HOME"] = home
        measure_cuts(Path(folder), arguments.cuts)
        for kind in REPLIES:
            measure_reply(Path(folder), kind, arguments.lines)


if __name__ == "__main__":
    main()
