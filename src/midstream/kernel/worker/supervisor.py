"""The sandbox's first process. It runs none of the model's code, so it outlives any worker.

Each line from the host is a verb and its argument. Each line to the host is `S` and a frame of
our own, or `W` and whatever the worker sent.
"""

from __future__ import annotations

import json
import os
import select
import signal
import sys
from contextlib import suppress

from .output import Throttle
from .pipes import CHUNK, Pipe, lines, write_all

PR_SET_CHILD_SUBREAPER = 36
network = sys.modules.get(f"{__package__}.network")
"""The bootstrap loads it if the sandbox has a proxy."""


class Supervisor:
    def __init__(self, call_bytes: int, frame_bytes: int, output_bytes: int) -> None:
        self.call_bytes, self.frame_bytes = call_bytes, frame_bytes
        # Every worker inherits these, so a standby needs no channel of its own.
        self.commands, self.frames, self.output, self.wake = Pipe(), Pipe(), Pipe(), Pipe()
        self.signals = Pipe()
        self.from_host, self.from_worker, self.to_worker = bytearray(), bytearray(), bytearray()
        self.throttle = Throttle(output_bytes, lambda text: self.tell(type="output", text=text))
        self.worker = self.standby = 0
        self.group = 0
        """The process group of the worker, and of what it has started since its checkpoint."""
        self.groups: set[int] = set()
        self.older: set[int] = set()
        """The processes that were there at the checkpoint."""

    def serve(self) -> None:
        with suppress(PermissionError):  # It leads its session, and so its group, already.
            os.setpgid(0, 0)
        os.set_blocking(self.commands.writer, False)
        os.set_blocking(self.signals.writer, False)
        signal.set_wakeup_fd(self.signals.writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        signal.signal(signal.SIGALRM, lambda *_: sys.exit())
        self.fork_worker()
        self.tell(type="ready", adopts=adopt_orphans())
        sources = [0, self.frames.reader, self.output.reader, self.signals.reader]
        if network:
            sources.append(network.control.fileno())
        while True:
            sinks = [self.commands.writer] if self.to_worker else []
            ready = select.select(sources, sinks, [], self.throttle.delay())[0]
            if self.output.reader in ready:
                self.throttle.add(self.output.take())
            if self.frames.reader in ready:
                self.relay(os.read(self.frames.reader, CHUNK))
            if self.signals.reader in ready:
                self.reap()
            if network and network.control.fileno() in ready and not network.answer():
                sources.remove(network.control.fileno())
            if 0 in ready:
                for line in lines(self.from_host, os.read(0, CHUNK) or sys.exit()):
                    self.handle_command(line)
            if self.to_worker:
                with suppress(BlockingIOError):
                    del self.to_worker[: os.write(self.commands.writer, self.to_worker)]
            self.throttle.tick()

    def handle_command(self, line: bytes) -> None:
        verb, _, argument = line.partition(b" ")
        if verb == b"send" and self.worker:
            self.to_worker += argument + b"\n"
        elif verb == b"interrupt" and self.worker:
            send_signal(-self.group, signal.SIGINT)
        elif verb == b"kill" and self.worker:
            send_signal(self.worker, signal.SIGKILL)
        elif verb == b"standby" and self.worker:
            self.standby = int(argument)
            self.group = self.standby or self.group
            self.groups = {g for g in (*self.groups, self.group) if send_signal(-g, 0)}
            self.older = descendants(os.getpid())
        elif verb == b"expire":
            signal.alarm(int(argument))
        elif verb == b"revive" and self.standby:
            self.worker, self.standby = self.standby, 0
            self.group = self.worker
            os.write(self.wake.writer, b"!")
        elif verb == b"revive":
            self.fork_worker()

    def relay(self, data: bytes) -> None:
        for line in lines(self.from_worker, data):
            # What the code printed before this frame must reach the host before it.
            self.throttle.add(self.output.take())
            self.throttle.flush(last=line.startswith(b'{"type": "reply"'))
            write_all(1, b"W" + line[: self.frame_bytes] + b"\n")
        if len(self.from_worker) > self.frame_bytes:
            self.from_worker.clear()
            write_all(1, b"W\n")

    def reap(self) -> None:
        self.signals.take()
        ended = {}
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                ended[child[0]] = os.waitstatus_to_exitcode(child[1])
        if self.worker in ended:
            self.clean_up_dead_worker(ended[self.worker])

    def clean_up_dead_worker(self, code: int) -> None:
        """Clear up after a worker. The host answers with `revive` once it has caught up."""
        self.worker = 0
        if self.standby and is_living_child(self.standby):
            stop({self.group}, spare=self.older)
        else:
            self.standby = 0
            stop(self.groups, spare=set())
        self.relay(self.frames.take())
        self.commands.take()
        self.to_worker.clear()
        self.from_worker.clear()
        self.throttle.add(self.output.take())
        self.throttle.flush(last=True)
        self.tell(type="died", code=code, standby=bool(self.standby))

    def fork_worker(self) -> None:
        self.worker = self.group = os.fork()
        if self.worker:
            self.groups.add(self.group)
            return
        try:
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGALRM):
                signal.signal(number, signal.SIG_DFL)
            os.setpgid(0, 0)
            nothing = Pipe()
            os.dup2(nothing.reader, 0)
            os.dup2(self.output.writer, 1)
            os.dup2(self.output.writer, 2)
            for pipe in (nothing, self.signals, self.output):
                os.close(pipe.reader)
                os.close(pipe.writer)
            for end in (self.commands.writer, self.frames.reader, self.wake.writer):
                os.close(end)
            if network:
                network.control.close()
            from .channel import Channel
            from .runner import Runner

            channel = Channel(self.commands.reader, self.frames.writer, self.call_bytes)
            Runner(channel, self.wake.reader).serve()
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(1)

    def tell(self, **frame: object) -> None:
        write_all(1, b"S" + json.dumps(frame).encode() + b"\n")


def send_signal(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except OSError:
        return False
    return True


def is_living_child(pid: int) -> bool:
    try:
        return not os.waitpid(pid, os.WNOHANG)[0]
    except ChildProcessError:
        return False


def descendants(pid: int) -> set[int]:
    """Empty where the sandbox hides /proc, and process groups are all that there is to go by."""
    found: set[int] = set()
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children") as file:
                children = [int(child) for child in file.read().split()]
            found.update(children, *map(descendants, children))
    return found


def stop(groups: set[int], spare: set[int]) -> None:
    """Kill these process groups, and the processes that left them, apart from `spare`."""
    for group in groups:
        send_signal(-group, signal.SIGKILL)
    seen = set(spare)
    while fresh := descendants(os.getpid()) - seen:
        for pid in fresh:
            send_signal(pid, signal.SIGKILL)
        seen |= fresh


def adopt_orphans() -> bool:
    """Become the parent of a standby whose worker dies. Only Linux can."""
    with suppress(ImportError, OSError):
        import ctypes

        if sys.platform == "linux":
            return not ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    return False


def main(**sizes: int) -> None:
    supervisor = Supervisor(**sizes)
    try:
        supervisor.serve()
    except (SystemExit, BrokenPipeError):
        pass
    finally:
        if supervisor.worker:
            send_signal(supervisor.worker, signal.SIGKILL)
        stop(supervisor.groups, spare=set())
        supervisor.throttle.discard(keep=0)
    os._exit(0)
