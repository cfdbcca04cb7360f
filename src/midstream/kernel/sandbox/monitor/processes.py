"""The sandbox's processes: from /proc on Linux, from `ps` elsewhere."""

import os
import sys
import time

PAGE = os.sysconf("SC_PAGE_SIZE")
MAX_IDLE = 5.0  # Then look anyway, for a process whose parent ended as we looked.


class ProcessInfo:
    def __init__(self, pid: int, parent: int, group: int, alive: bool, resident: int) -> None:
        self.pid, self.parent, self.group = pid, parent, group
        self.alive, self.resident = alive, resident


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:  # It has ended.
        return b""


def look_up(pid: int) -> ProcessInfo | None:
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields:
        return None
    alive = fields[0] != b"Z" or int(fields[17]) > 1  # Threads can outlive the first.
    return ProcessInfo(pid, int(fields[1]), int(fields[2]), alive, int(fields[21]) * PAGE)


def all_pids(proc: str = "/proc") -> list[int]:
    return [int(name) for name in os.listdir(proc) if name.isdigit()]


def descends(pid: int, ancestors: set[int]) -> bool:
    """Whether a process or thread descends from one of these."""
    while process := look_up(pid):
        if (pid := process.parent) in ancestors:
            return True
    return False


def share_of_memory(pid: int) -> int:
    """Bytes that it holds, with shared pages split among their holders, and without file cache."""
    if sys.platform != "linux":
        return sys.maxsize  # Unknown: its resident size stands.
    kinds = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")
    lines = _read(f"/proc/{pid}/smaps_rollup").splitlines()
    if any(line.startswith(kinds[0]) for line in lines):
        return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(kinds))
    return process.resident if (process := look_up(pid)) else 0  # It has hidden itself, or ended.


def command_of(process: ProcessInfo) -> bytes:
    return _read(f"/proc/{process.pid}/cmdline")


def _session(pid: int) -> int:
    try:
        return os.getsid(pid)
    except OSError:
        return 0


class ProcessTree:
    """Finds new descendants without reading about every process on the machine each time."""

    def __init__(self, child: int, *, reaper: int, is_bubblewrap: bool) -> None:
        """The reaper inherits the tree's orphans, so all of its children count as members."""
        self._child, self._reaper, self._is_bubblewrap = child, reaper, is_bubblewrap
        self._members = [child]  # Oldest first.
        self._unrelated = {0}
        self._newest = b""
        self._cpu_times: list[int] = []
        self._last_active = 0.0

    def may_have_run(self) -> bool:
        """Whether any may have run since the last asking. Those that have not cannot have grown."""
        if sys.platform != "linux":
            return True
        try:  # This is the clock that clock_getcpuclockid() names.
            spent = [time.clock_gettime_ns(~pid << 3 | 2) for pid in self._members]
        except OSError:
            return True
        if spent == self._cpu_times and time.monotonic() < self._last_active + MAX_IDLE:
            return False
        self._cpu_times, self._last_active = spent, time.monotonic()
        return True

    def living(self) -> list[ProcessInfo]:
        if sys.platform != "linux":
            return self._from_ps()
        expected = self._count_inside()  # First, so that no member can end and hide a newcomer.
        found = self._look_up_members()
        if len(found) < expected if expected else self._any_began():
            self._search(expected)
            found = self._look_up_members()
        return [process for process in found if process.alive]

    def _count_inside(self) -> int:
        """From the sandbox's own /proc, as its first process sees it. 0 if it is not known."""
        if not self._is_bubblewrap or len(self._members) < 2:
            return 0
        try:
            inside = all_pids(f"/proc/{self._members[1]}/root/proc")
        except OSError:
            return 0
        return len(inside) + 1 if inside else 0

    def _any_began(self) -> bool:
        """Anywhere on the machine, since the last asking."""
        before, self._newest = self._newest, _read("/proc/loadavg").rpartition(b" ")[2]
        return self._newest != before or not before

    def _look_up_members(self) -> list[ProcessInfo]:
        found = [process for pid in self._members if (process := look_up(pid))]
        self._members = [process.pid for process in found]
        return found

    def _search(self, expected: int) -> None:
        """Given a number to expect, it tries the newest first, and stops when nobody is missing."""
        pids, known = all_pids(), len(self._members)
        self._unrelated &= {0, *pids}
        unknown = sorted(set(pids) - self._unrelated - set(self._members))
        while expected and unknown and len(self._members) < expected:
            self._adopt([unknown.pop()])
        if not expected:
            self._adopt(unknown)
        self._members[known:] = sorted(self._members[known:])

    def _adopt(self, unknown: list[int]) -> None:
        ours = {self._reaper, *self._members}
        for process in filter(None, map(look_up, unknown)):
            if process.parent in ours:
                ours.add(process.pid)
                self._members.append(process.pid)
            elif process.parent in self._unrelated:
                self._unrelated.add(process.pid)
            elif descends(process.pid, ours):  # Numbers wrap round, so it may precede its parent.
                self._members.append(process.pid)
            elif look_up(process.parent):
                self._unrelated.add(process.pid)

    def _from_ps(self) -> list[ProcessInfo]:
        """With no subreaper, an orphan is known by its session, or by having been seen before."""
        import subprocess

        command = ["/bin/ps", "-A", "-o", "pid=,ppid=,pgid=,rss=,state="]
        rows = map(bytes.split, subprocess.run(command, capture_output=True).stdout.splitlines())
        everyone = {
            int(pid): ProcessInfo(int(pid), int(up), int(group), state[:1] != b"Z", int(kib) << 10)
            for pid, up, group, kib, state in rows
        }
        members = dict.fromkeys(pid for pid in self._members if pid in everyone)
        for pid, process in sorted(everyone.items()):
            if process.parent in members or _session(pid) == self._child:
                members[pid] = None
        self._members = list(members)
        return [everyone[pid] for pid in members if everyone[pid].alive]
