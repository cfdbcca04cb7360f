"""What the host tells the monitor."""

import marshal
import os


class LaunchPlan:
    """Not a dataclass, as importing that module would double the monitor's start."""

    command: list[str]
    env: dict[str, str]
    cwd: str
    host: int
    """The process whose end is the sandbox's end."""
    private: str
    """The folder to remove if the host cannot."""
    breach: str
    """The file in which to say that something was killed, and why."""
    memory_mb: int
    processes: int
    bubblewrap: tuple[str, bytes, bytes] | None = None
    """The program that wraps the command, its options and its seccomp filter."""
    started: int = 0
    """The command's process, if the host has started it. Then stdin closes when it ends."""
    freeze_devices: bool = False
    landlock: tuple[int, int, list[tuple[str, int]]] | None = None
    """The arguments of `linux.restrict`."""
    seccomp: tuple[int, bytes] | None = None
    """The arguments of `linux.install_filter`. The monitor answers that filter's questions."""
    calls: dict[int, str]
    """With `seccomp`: the name of each system call."""
    writable: list[str]
    """With `seccomp`: where the answer is yes."""
    proxy_port: int = 0
    """With `seccomp`: if set, the code may connect only to this port, and to its own."""

    def bubblewrap_files(self) -> tuple[int, int]:
        """Options go by descriptor, so that no granted value shows in `ps`."""
        assert self.bubblewrap
        return self._unnamed_file(self.bubblewrap[1]), self._unnamed_file(self.bubblewrap[2])

    def bubblewrap_command(self, options: int, rules: int) -> list[str]:
        assert self.bubblewrap
        files = ["--args", str(options), "--seccomp", str(rules)]
        return [self.bubblewrap[0], *files, "--", *self.command]

    def save(self, path: str) -> None:
        with open(path, "wb") as file:
            marshal.dump(vars(self), file)

    @classmethod
    def take(cls, path: str) -> "LaunchPlan":
        """Read a plan and remove it, as its environment may hold secrets."""
        plan = cls()
        with open(path, "rb") as file:
            vars(plan).update(marshal.loads(file.read()))
        os.unlink(path)
        return plan

    def _unnamed_file(self, content: bytes) -> int:
        """Conda's Python has no `os.memfd_create`, and `tempfile` is slow to import."""
        path = os.path.join(self.private, os.urandom(8).hex())
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        os.unlink(path)
        with open(descriptor, "wb", closefd=False) as file:  # It writes all, or raises.
            file.write(content)
        os.lseek(descriptor, 0, os.SEEK_SET)
        return descriptor
