"""A supervisor whose worker is a guest in a Jupyter kernel.

Jupyter's protocol only gets the guest in, and gives it turns. Commands, frames and output go
through named pipes, because a busy kernel takes no request, and a role's code runs in a busy one.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from queue import Empty
from string import Template
from typing import Any, NoReturn

from midstream.kernel.worker.pipes import Pipe
from midstream.kernel.worker.supervisor import Supervisor, send_signal, stop

POLL_SECONDS = 0.1
ANSWER_SECONDS = 8
CHANNELS = ("shell", "iopub", "stdin", "control", "hb")
ARRIVE = """
import sys
sys.path.append(folder)
try:
    __import__(package + ".guest").guest.arrive(folder, **settings)
finally:
    sys.path.remove(folder)
    sys.path_importer_cache.pop(folder, None)
"""
# The guest may have left by the time that a request's turn comes.
VISIT = "getattr(__import__('sys').modules.get('{}.guest'), 'visit', bool)({})"


class NamedPipe(Pipe):
    def __init__(self, path: Path) -> None:
        os.mkfifo(path, 0o600)
        self.reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.writer = os.open(path, os.O_WRONLY)


class Relay(Supervisor):
    package = "midstream_worker"
    client: Any

    def __init__(self, modules: dict[str, str], workspace: str, **sizes: int) -> None:
        super().__init__(**sizes)
        self.workspace, self.modules = workspace, modules
        self.folder = Path(tempfile.mkdtemp())
        self.commands, self.frames, self.output, self.wake = (
            NamedPipe(self.folder / name) for name in ("commands", "frames", "output", "lifeline")
        )

    def connect(self, connection: dict[str, Any]) -> None:
        from jupyter_client.blocking.client import BlockingKernelClient

        self.client = BlockingKernelClient()
        self.client.load_connection_info(connection)
        self.client.start_channels(iopub=False, stdin=False, hb=False)

    def send_guest(self, owned: bool) -> int:
        """Returns the kernel's process id."""
        for module, text in self.modules.items():
            package, _, name = module.replace("midstream_worker", self.package).partition(".")
            (self.folder / package).mkdir(exist_ok=True)
            (self.folder / package / f"{name or '__init__'}.py").write_text(text, "utf-8")
        settings = {"workspace": self.workspace, "call_bytes": self.call_bytes, "owned": owned}
        names = {"folder": str(self.folder), "package": self.package, "settings": settings}
        reply = self.execute(f"__import__('builtins').exec({ARRIVE!r}, {names!r})")
        if reply["status"] != "ok":
            self.turned_away(f"{reply.get('ename')}: {reply.get('evalue')}")
        pid, space = (self.folder / "guest").read_text().split()
        if space != process_space():
            self.turned_away("its processes cannot be seen from here")
        return int(pid)

    def execute(self, code: str) -> dict[str, Any]:
        """Run code that leaves no trace in the notebook's history, and wait for its end."""
        while True:
            self.client.execute(code, silent=True, store_history=False, allow_stdin=False)
            reply: dict[str, Any] = self.next_reply()["content"]
            if reply["status"] != "aborted":  # A cell that fails drops the requests behind it.
                return reply

    def next_reply(self) -> Any:
        while True:
            with suppress(Empty):
                return self.client.shell_channel.get_msg(timeout=POLL_SECONDS)
            self.check_pulse()

    def check_pulse(self) -> None:
        raise NotImplementedError

    def turned_away(self, why: str) -> NoReturn:
        give_up(why)


class Starter(Relay):
    """Starts a kernelspec, and starts it again when it dies."""

    def __init__(self, argv: list[str], env: dict[str, str], **more: Any) -> None:
        super().__init__(**more)
        self.argv = [argv[0] or sys.executable, *argv[1:]]
        self.env = {**os.environ, "PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        self.env.update(
            {name: Template(text).safe_substitute(os.environ) for name, text in env.items()}
        )
        self.log = self.folder / "log"

    def fork_worker(self) -> None:
        # Unix sockets, as the sandbox may have no network. Old ones would reach nobody.
        sockets = Path(tempfile.mkdtemp(prefix=""))  # A socket's path must be short.
        connection = {
            "transport": "ipc",
            "ip": str(sockets / "k"),
            "key": os.urandom(16).hex(),
            **{f"{name}_port": port for port, name in enumerate(CHANNELS, 1)},
        }
        (file := sockets / "connection.json").write_text(json.dumps(connection))
        argv = [word.replace("{connection_file}", str(file)) for word in self.argv]
        streams = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, str(self.log), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        self.worker = self.group = os.posix_spawnp(
            argv[0], argv, self.env, file_actions=streams, setpgroup=0
        )
        self.groups.add(self.group)
        if hasattr(self, "client"):
            self.client.stop_channels()
        self.connect(connection)
        self.send_guest(owned=True)
        self.client.execute(VISIT.format(self.package, sys.maxsize), silent=True, allow_stdin=False)

    def check_pulse(self) -> None:
        if os.waitpid(self.worker, os.WNOHANG)[0]:
            give_up(self.log.read_text(errors="replace").strip() or "it exited at once")


class Attacher(Relay):
    """Borrows a running kernel, a block at a time. It never kills it: it only goes away."""

    def __init__(self, connection: dict[str, Any], lineage: list[int], **more: Any) -> None:
        super().__init__(**more)
        self.package = f"midstream_guest_{os.urandom(4).hex()}"  # There may be other guests.
        self.sent = 0
        self.wanted = threading.Event()
        self.connect(connection)
        facts = self.survey()
        if facts["language_info"]["name"] != "python":
            give_up("It does not run Python.")
        if facts.get("hostname", socket.gethostname()) != socket.gethostname():
            self.turned_away(f"its machine is {facts['hostname']}")
        self.pid: int = facts.get("pid", 0)
        if self.pid in lineage:
            give_up(
                "It is the kernel that runs this program, and would wait for itself."
                " Run Midstream from a terminal or from another notebook."
            )

    def survey(self) -> dict[str, Any]:
        """The control channel answers even while a cell runs. Not every kernel tells its usage."""
        control = self.client.control_channel
        for request in ("usage_request", "kernel_info_request"):
            control.send(self.client.session.msg(request))
        facts: dict[str, Any] = {}
        try:
            while "language_info" not in facts:
                facts.update(control.get_msg(timeout=ANSWER_SECONDS)["content"])
        except Empty:
            give_up(
                "It does not answer. Is the notebook still running?"
                " The cell %connect_info shows its connection file."
            )
        return facts

    def fork_worker(self) -> None:
        self.worker = -1  # True, and no process of ours.
        threading.Thread(target=self.take_turns, daemon=True).start()

    def handle_command(self, line: bytes) -> None:
        if line.startswith(b"send "):
            super().handle_command(line)
            self.sent += not line.startswith(b'send {"type": "answer"')
            self.wanted.set()
        elif line == b"interrupt":
            # As Jupyter does. A signal of our own cannot come late, and hit the next cell.
            if not send_signal(-self.pid, signal.SIGINT):
                send_signal(self.pid, signal.SIGINT)
        elif line == b"kill":
            self.tell(type="died", code=0, standby=True)
            sys.exit()

    def take_turns(self) -> None:
        try:
            self.pid = self.send_guest(owned=False)
            while True:
                self.check_pulse()
                if self.wanted.wait(POLL_SECONDS):
                    self.wanted.clear()
                    reply = self.execute(VISIT.format(self.package, self.sent))
                    if reply.get("ename") == "KeyboardInterrupt":  # It was meant for a cell.
                        self.wanted.set()
                    elif reply["status"] != "ok":
                        give_up(f"{reply.get('ename')}: {reply.get('evalue')}")
        except Exception as error:
            give_up(repr(error))

    def check_pulse(self) -> None:
        if self.pid and not is_running(self.pid):
            give_up("It has ended.")

    def turned_away(self, why: str) -> NoReturn:
        give_up(f"It must run on this machine, as you, and not in another container: {why!r}.")


def is_running(pid: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    return send_signal(pid, 0)


def process_space() -> str:
    """Two processes mean the same by a process id only if this is the same for both."""
    with suppress(OSError):
        return os.readlink("/proc/self/ns/pid")
    return "unknown"


def give_up(why: str) -> NoReturn:
    print(why, file=sys.stderr, flush=True)
    os._exit(1)


def main(**settings: Any) -> None:
    relay = Attacher(**settings) if "connection" in settings else Starter(**settings)
    try:
        with suppress(SystemExit, BrokenPipeError):
            relay.serve()
    finally:
        stop(relay.groups, spare=set())
    os._exit(0)
