"""Hold the sandbox to its caps until it or the host ends, then leave nothing running."""

import os
import select
import signal
import sys
import time
from contextlib import suppress

from .plan import LaunchPlan
from .processes import ProcessInfo, ProcessTree, command_of, share_of_memory

TICK = 0.05 if sys.platform == "linux" else 0.5
IDLE_TICK = 0.2  # A server may keep a hundred idle sandboxes, and each waking costs.
KERNEL = 3  # Its supervisor, worker and standby, which are forks of one command.


def watch(plan: LaunchPlan, child: int, blocked: tuple[int, ...]) -> None:
    """Never returns: this process ends as the child did."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in blocked:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, blocked)
    tree = ProcessTree(child, reaper=os.getpid(), is_bubblewrap=bool(plan.bubblewrap))
    due, code = time.monotonic() + TICK, None
    sources, ready = [woken, 0] if plan.started else [woken], list[int]()
    try:
        while os.getppid() == plan.host and (plan.started or (code := _reap(child)) is None):
            ready, _, _ = select.select(sources, [], [], max(0, due - time.monotonic()))
            if 0 in ready or (ready and set(os.read(woken, 4096)) - {signal.SIGCHLD}):
                break
            if (began := time.monotonic()) >= due:
                if active := tree.may_have_run():
                    _enforce_caps(plan, tree)
                # Weighing gigabytes takes a while: never spend more than half a core on it.
                pause = max(TICK if active else IDLE_TICK, min(time.monotonic() - began, 0.5))
                due = time.monotonic() + pause
    finally:
        _end_all(tree, spared=child if 0 in ready else 0)  # It has an exit code to pass on.
    if _is_dying(plan.host) or os.getppid() != plan.host:
        from .remove import remove_tree

        remove_tree(plan.private)
    _exit_as(-signal.SIGKILL if code is None else code)


def _is_dying(host: int) -> bool:
    """Bubblewrap goes with the host's thread that started it, before we become an orphan."""
    try:
        with open(f"/proc/{host}/status") as file:
            status = dict(line.partition(":")[::2] for line in file)
    except OSError:
        return False
    killed = int(status.get("ShdPnd", "0"), 16) >> (signal.SIGKILL - 1) & 1
    return bool(killed) or status["State"].split()[0] in ("Z", "X")


def _reap(child: int) -> int | None:
    """Collect whatever has ended. Returns the child's exit code if it has."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == child:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def _enforce_caps(plan: LaunchPlan, tree: ProcessTree) -> None:
    everyone = tree.living()
    wrappers = 2 if plan.bubblewrap else 0
    inside = everyone[wrappers:]
    if len(inside) > plan.processes:
        _record_breach(plan, f"The sandbox passed its limit of {plan.processes} processes.")
        # All but the kernel go, since any that were spared could breed again.
        command = command_of(inside[0])
        kernel = [p for p in inside if command_of(p) == command][: min(KERNEL, plan.processes)]
        _kill_all_but(tree, {p.pid for p in (*everyone[:wrappers], *kernel)})
    elif sum(process.resident for process in inside) > plan.memory_mb << 20:
        _kill_largest(plan, inside)


def _kill_largest(plan: LaunchPlan, processes: list[ProcessInfo]) -> None:
    cap = plan.memory_mb << 20
    shares = {process.pid: process.resident for process in processes}
    for _ in range(2):  # A fork that ends while we weigh has its pages counted twice.
        shares = {pid: min(share, share_of_memory(pid)) for pid, share in shares.items()}
        if sum(shares.values()) <= cap:
            return
    _record_breach(plan, f"The sandbox passed its memory limit of {plan.memory_mb} MB.")
    while sum(shares.values()) > cap:
        largest = max(shares, key=shares.__getitem__)
        _send(largest, signal.SIGKILL)
        del shares[largest]


def _kill_all_but(tree: ProcessTree, spared: set[int]) -> None:
    """Stop them first, so that none is replaced while the rest are being killed."""
    stopped: set[int] = set()
    for _ in range(10):  # One of the spared may be the breeder.
        if not (fresh := {process.pid for process in tree.living()} - spared - stopped):
            break
        for pid in fresh:
            _send(pid, signal.SIGSTOP)
        stopped |= fresh
    for pid in stopped:
        _send(pid, signal.SIGKILL)


def _end_all(tree: ProcessTree, spared: int) -> None:
    deadline = time.monotonic() + 5  # One that waits on a dead disk will die when it wakes.
    while time.monotonic() < deadline:
        living = [process for process in tree.living() if process.pid != spared]
        for process in living:
            _kill_with_group(process)
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            if not living:
                return
        time.sleep(0.001)


def _kill_with_group(process: ProcessInfo) -> None:
    if process.group not in (0, os.getpgrp()):
        _send(-process.group, signal.SIGKILL)
    _send(process.pid, signal.SIGKILL)


def _send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def _record_breach(plan: LaunchPlan, breach: str) -> None:
    with suppress(OSError):  # A full disk must not spare the offender.
        with open(plan.breach + ".new", "w") as file:
            file.write(breach)
        os.replace(plan.breach + ".new", plan.breach)


def _exit_as(code: int) -> None:
    if code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code not in (signal.SIGKILL, signal.SIGSTOP):
            signal.signal(-code, signal.SIG_DFL)
        if -code not in (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
            os.kill(os.getpid(), -code)
    os._exit(code if code >= 0 else 128 - code)
