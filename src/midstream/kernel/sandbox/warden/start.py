"""Fork, confine the child, and run the command in it."""

import os
import resource
import sys

from .plan import Plan

SIGKILL = 9
CANNOT_START = 126

if sys.platform == "linux":
    from . import linux


def main() -> None:
    plan = Plan.take(sys.argv[1])
    if sys.platform == "linux":
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)  # No orphan leaves our tree.
    if plan.seccomp:
        linux.drop_capabilities()  # We act for the child, so we may do no more than it could.
    channel = _channel() if plan.seccomp else None
    warden = os.getpid()
    if (child := os.fork()) == 0:
        try:
            _become_command(plan, warden, channel[1] if channel else None)
        except BaseException as error:
            print(f"The sandbox could not start {plan.command[0]}: {error}", file=sys.stderr)
        os._exit(CANNOT_START)
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):  # The pipes must close when the child closes them.
        os.dup2(nothing, stream)
    if channel:
        from .broker import serve

        os.close(channel[1])
        serve(plan, channel[0])
    from .watch import watch

    watch(plan, child)


def _channel() -> tuple[int, int]:
    import _socket  # A tenth of the cost of `socket`.

    ours, theirs = _socket.socketpair()
    return ours.detach(), theirs.detach()


def _become_command(plan: Plan, warden: int, channel: int | None) -> None:
    os.setsid()
    os.chdir(plan.cwd)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        linux.prctl(linux.PR_SET_PDEATHSIG, SIGKILL)
        if os.getppid() != warden:
            return
        _confine(plan, channel)
        _limit(plan)
    os.execve(plan.command[0], plan.command, plan.env)


def _confine(plan: Plan, channel: int | None) -> None:
    for number, content in enumerate(plan.files, start=3):
        file = os.memfd_create("plan")
        os.pwrite(file, content, 0)
        os.set_inheritable(os.dup2(file, number), True)
    if plan.freeze_devices:
        linux.freeze_devices()
    if plan.landlock:
        linux.restrict(*plan.landlock)
    if plan.seccomp and channel is not None:
        import _socket

        listener = linux.install_filter(*plan.seccomp).to_bytes(4, sys.byteorder)
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener)
        _socket.socket(fileno=channel).sendmsg([b"."], [rights])


def _limit(plan: Plan) -> None:
    """The watch holds the caps. These make most offenders fail before it has to kill them."""
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (_below(plan.memory_mb << 20, hard), hard))
    # This one counts threads, and the user's other processes, so it is only a far backstop.
    with open("/proc/loadavg", "rb") as file:
        running = int(file.read().split()[3].partition(b"/")[2])
    _, hard = resource.getrlimit(resource.RLIMIT_NPROC)
    tasks = _below(running + 8192 + plan.processes, hard)
    resource.setrlimit(resource.RLIMIT_NPROC, (tasks, tasks))


def _below(wanted: int, hard: int) -> int:
    return min(wanted, sys.maxsize if hard == resource.RLIM_INFINITY else hard)
