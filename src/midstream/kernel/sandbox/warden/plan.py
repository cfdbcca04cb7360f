"""What the host tells the warden."""

import marshal
import os


class Plan:
    """Not a dataclass, as importing that module would double the warden's start."""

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
    wrappers: int = 0
    """How many of the first processes are the backend's own."""
    files: tuple[bytes, ...] = ()
    """What the command finds open at descriptors 3, 4 and so on."""
    freeze_devices: bool = False
    landlock: tuple[int, int, list[tuple[str, int]]] | None = None
    """The arguments of `linux.restrict`."""
    seccomp: tuple[int, bytes] | None = None
    """The arguments of `linux.install_filter`. The warden answers that filter's questions."""
    calls: dict[int, str]
    """With `seccomp`: the name of each system call."""
    writable: list[str]
    """With `seccomp`: where the answer is yes."""

    def save(self, path: str) -> None:
        with open(path, "wb") as file:
            marshal.dump(vars(self), file)

    @classmethod
    def take(cls, path: str) -> "Plan":
        """Read a plan and remove it, as its environment may hold secrets."""
        plan = cls()
        with open(path, "rb") as file:
            vars(plan).update(marshal.loads(file.read()))
        os.unlink(path)
        return plan
