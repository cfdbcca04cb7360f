"""macOS: a profile for sandbox-exec that denies whatever it does not name."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from midstream.kernel.sandbox.monitor.plan import LaunchPlan
from midstream.kernel.sandbox.paths import within
from midstream.kernel.sandbox.policy import Obstacle, Policy

PROGRAM = "/usr/bin/sandbox-exec"

# A later rule outranks an earlier one.
_BASE = """(version 1)
(deny default)
(deny process-info*)
(allow process-exec process-fork)
(allow process-info* (target same-sandbox))
(allow signal (target same-sandbox))
(allow sysctl-read
  (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name-prefix "kern.sysv.sem") (sysctl-name-prefix "kern.proc.pid.")
  (sysctl-name-prefix "kern.proc.pgrp.")
  (sysctl-name "kern.argmax" "kern.boottime" "kern.hostname" "kern.maxfilesperproc"
    "kern.maxproc" "kern.ngroups" "kern.secure_kernel" "kern.usrstack64" "kern.version"
    "sysctl.proc_cputype" "sysctl.proc_translated" "vm.loadavg"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.bsd.dirhelper") (global-name "com.apple.PowerManagement.control"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow pseudo-tty)
(allow file-read* file-write* file-ioctl (literal "/dev/ptmx")
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow ipc-posix-sem)
(allow ipc-posix-shm (ipc-posix-name-prefix "/psm_") (ipc-posix-name-prefix "/__KMP_"))
(allow system-socket (socket-domain AF_UNIX))
(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero")
  (subpath "/dev/fd"))"""

_NETWORK = """(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (control-name "com.apple.netsrc")
  (literal "/private/var/run/mDNSResponder"))
(allow sysctl-read (sysctl-name-prefix "net.routetable."))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.networkd") (global-name "com.apple.trustd.agent"))"""


def obstacle() -> Obstacle | None:
    if sys.platform != "darwin":
        return Obstacle("it needs macOS")
    return None if os.path.exists(PROGRAM) else Obstacle(f"{PROGRAM} is missing")


def prepare(plan: LaunchPlan, policy: Policy) -> None:
    text, parameters = profile(policy)
    definitions = [f"-D{name}={path}" for name, path in parameters.items()]
    plan.command = [PROGRAM, "-p", text, *definitions, "--", *plan.command]


def profile(policy: Policy) -> tuple[str, dict[str, Path]]:
    """The profile and its parameters. Paths are parameters, so none can be read as a rule."""
    parameters: dict[str, Path] = {}
    lines = [_BASE, *([_NETWORK] if policy.network else [])]

    if policy.proxy_port:
        lines.append("(allow system-socket (socket-domain AF_INET) (socket-domain AF_INET6))")
        for port in (policy.proxy_port, *policy.ports):
            lines.append(f'(allow network-outbound (remote ip "localhost:{port}"))')
        for port in policy.ports:
            lines.append(f'(allow network-bind network-inbound (local ip "localhost:{port}"))')

    def rule(head: str, paths: Iterable[Path], form: str = "(subpath {})") -> None:
        for path in paths:
            parameters[name := f"P{len(parameters)}"] = path
            lines.append(f"({head} " + form.format(f'(param "{name}")') + ")")

    def grant(read: list[Path], write: list[Path]) -> None:
        rule("allow file-read* file-map-executable", [*read, *write])
        rule("allow file-write*", write)
        rule("allow network-bind network-inbound", write, "(local unix-socket (subpath {}))")
        rule("allow network-outbound", write, "(remote unix-socket (subpath {}))")

    hidden = [policy.hidden] if policy.hidden else []
    for inside in (False, True):
        grant(
            *([p for p in ps if within(p, hidden) == inside] for ps in (policy.read, policy.write))
        )
        if not inside:
            rule("deny file-read* file-write*", hidden)
            rule("allow file-read-metadata", hidden)
    rule("deny file-write*", policy.guarded)
    # Renaming a folder above them would move them out from under those rules.
    above = {up for path in (*hidden, *policy.guarded) for up in path.parents}
    rule(
        "deny file-write-unlink",
        sorted(p for p in above if within(p, policy.write)),
        "(literal {})",
    )
    return "\n".join(lines), parameters
