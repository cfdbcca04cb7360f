"""Fork, confine the child, and run the command in it."""

import _signal as signal  # type: ignore[import-not-found]  # `signal` itself loads `enum`.
import os
import sys

from .plan import LaunchPlan

CANNOT_START = 126
HANDLED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)

if sys.platform == "linux":
    from . import linux
    from .rlimits import set_limits


def main() -> None:
    plan = LaunchPlan.take(sys.argv[1])
    # One that came before `watch` is ready would end us, and leave the child's orphans running.
    signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED)
    child = plan.started or _start(plan)
    from .watch import watch

    watch(plan, child, HANDLED)


def _start(plan: LaunchPlan) -> int:
    if sys.platform == "linux":
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)  # No orphan leaves our tree.
    if plan.seccomp:
        linux.drop_capabilities()  # We act for the child, so we may do no more than it could.
    channel = _channel() if plan.seccomp else None
    monitor = os.getpid()
    if (child := os.fork()) == 0:
        try:
            _become_command(plan, monitor, channel[1] if channel else None)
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
    return child


def _channel() -> tuple[int, int]:
    import _socket  # A tenth of the cost of `socket`.

    ours, theirs = _socket.socketpair()
    return ours.detach(), theirs.detach()


def _become_command(plan: LaunchPlan, monitor: int, channel: int | None) -> None:
    os.setsid()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED)
    os.chdir(plan.cwd)
    if sys.platform == "linux":
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != monitor:
            return
        _confine(plan, channel)
        set_limits(plan, 0)
    os.execve(plan.command[0], plan.command, plan.env)


def _confine(plan: LaunchPlan, channel: int | None) -> None:
    if plan.bubblewrap:
        files = plan.bubblewrap_files()
        for file in files:
            os.set_inheritable(file, True)
        plan.command = plan.bubblewrap_command(*files)
    if plan.freeze_devices:
        linux.freeze_devices()
    if plan.landlock:
        linux.restrict(*plan.landlock)
    if plan.seccomp and channel is not None:
        import _socket

        listener = linux.install_filter(*plan.seccomp).to_bytes(4, sys.byteorder)
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener)
        _socket.socket(fileno=channel).sendmsg([b"."], [rights])
