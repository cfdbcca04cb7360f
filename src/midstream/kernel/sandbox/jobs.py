"""The programs that the model's code has left running."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_OURS = ("midstream_worker", "_ms_report", "monitor.start", "--seccomp")
_LISTENING = "0A"


@dataclass(frozen=True)
class Job:
    pid: int
    """As the host numbers it."""
    command: str
    ports: tuple[int, ...]


def running_jobs(roots: Iterable[int]) -> Iterator[Job]:
    import psutil

    for root in roots:
        with suppress(psutil.Error):
            for process in psutil.Process(root).children(recursive=True):
                with suppress(psutil.Error):
                    command = " ".join(process.cmdline()).strip()
                    if command and not any(mark in command for mark in _OURS):
                        yield Job(process.pid, command[:200], _ports(process.pid))


def _ports(pid: int) -> tuple[int, ...]:
    """psutil looks in the host's network, which is not bubblewrap's."""
    found = set()
    with suppress(OSError):
        sockets = {str(each.readlink()) for each in Path(f"/proc/{pid}/fd").iterdir()}
        for table in Path(f"/proc/{pid}/net").glob("tcp*"):
            for row in map(str.split, table.read_text().splitlines()[1:]):
                if row[3] == _LISTENING and f"socket:[{row[9]}]" in sockets:
                    found.add(int(row[1].rpartition(":")[2], 16))
    return tuple(sorted(found))


def stop_job(pid: int) -> None:
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for each in (*process.children(recursive=True), process):
            with suppress(psutil.Error):
                each.kill()
