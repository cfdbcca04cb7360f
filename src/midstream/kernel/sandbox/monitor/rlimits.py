"""Linux's resource limits. The watch holds the caps; these make most offenders fail first."""

import resource
import sys

from .plan import LaunchPlan


def set_limits(plan: LaunchPlan, pid: int) -> None:
    resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.prlimit(pid, resource.RLIMIT_DATA, (_below(plan.memory_mb << 20, hard), hard))
    # This one counts threads, and the user's other processes, so it is only a far backstop.
    with open("/proc/loadavg", "rb") as file:
        running = int(file.read().split()[3].partition(b"/")[2])
    _, hard = resource.getrlimit(resource.RLIMIT_NPROC)
    tasks = _below(running + 8192 + plan.processes, hard)
    resource.prlimit(pid, resource.RLIMIT_NPROC, (tasks, tasks))


def _below(wanted: int, hard: int) -> int:
    return min(wanted, sys.maxsize if hard == resource.RLIM_INFINITY else hard)
