"""Starts a plan's command and its monitor."""

import asyncio
import os
import signal
import sys
import tempfile
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from midstream.errors import MidstreamError
from midstream.kernel.sandbox.interpreter import HOST_PYTHON
from midstream.kernel.sandbox.monitor.plan import LaunchPlan
from midstream.kernel.sandbox.paths import real

_DESCRIPTORS = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"
# Under uvloop a child inherits every file that allows it, such as a server's listening socket.
_MONITOR = (
    f"import os, sys; os.closerange(3, max(map(int, os.listdir({_DESCRIPTORS!r}))) + 1); "
    "sys.path.append(sys.argv.pop()); from monitor.start import main; main()"
)
_HERE = str(real(__file__).parent)


async def start(command: list[str], cwd: str | Path, env: dict[str, str], **more: Any) -> Process:
    """In a session of its own, so that a terminal's Ctrl-C misses it."""
    options = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "start_new_session": True, **more}
    if sys.platform == "win32":
        options["creationflags"] = 0x200  # A new process group.
    try:
        return await asyncio.create_subprocess_exec(*command, cwd=cwd, env=env, **options)
    except OSError as error:
        raise MidstreamError(f"Could not start {command[0]}: {error.strerror}.") from error


async def start_plan(plan: LaunchPlan, started: list[Process]) -> Process:
    """Returns the process that has the command's pipes. Each is added to `started` at once."""
    closes_files = isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop)
    if plan.bubblewrap and closes_files and not (plan.freeze_devices or plan.landlock):
        return await _start_beside_monitor(plan, started)
    started.append(monitor := await _start_monitor(plan))
    # The monitor must be asked: killed outright, it could not take the orphans with it.
    monitor.kill = lambda: _terminate(monitor)  # type: ignore[method-assign]
    return monitor


def _terminate(process: Process) -> None:
    """`Process.terminate` reaps one that has just ended, and asyncio then prints a warning."""
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGTERM)


def kill_group(process: Process) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGKILL)


async def _start_monitor(plan: LaunchPlan, **streams: int) -> Process:
    descriptor, path = tempfile.mkstemp(dir=plan.private)
    os.close(descriptor)
    plan.save(path)
    env = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    command = [str(HOST_PYTHON), "-I", "-S", "-c", _MONITOR, path, _HERE]
    return await start(command, "/", env, **streams)


async def _start_beside_monitor(plan: LaunchPlan, started: list[Process]) -> Process:
    """Bubblewrap keeps its own processes together, so it need not wait for a monitor to start."""
    from midstream.kernel.sandbox.monitor.rlimits import set_limits

    with ExitStack() as ours:
        (held, release), (ended, alive) = os.pipe(), os.pipe()
        options, rules = plan.bubblewrap_files()
        for descriptor in (held, release, ended, alive, options, rules):
            ours.callback(os.close, descriptor)
        # It reads this empty list of options before it forks, so it waits there for its limits.
        waits = ["--args", str(held), "--sync-fd", str(alive)]
        command = plan.bubblewrap_command(options, rules)
        command[1:1] = waits
        process = await start(command, plan.cwd, {}, pass_fds=(held, alive, options, rules))
        started.append(process)
        process.kill = process.terminate = lambda: kill_group(process)  # type: ignore[method-assign]
        try:
            # It may have failed at once, or be setuid. The monitor holds the caps regardless.
            with suppress(ProcessLookupError, PermissionError):
                set_limits(plan, process.pid)
            plan.started = process.pid
            started.append(await _start_monitor(plan, stdin=ended, stdout=DEVNULL, stderr=DEVNULL))
        except BaseException:
            process.kill()
            raise
    return process
