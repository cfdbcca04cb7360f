"""Landlock for files, seccomp for the rest: for Linux where namespaces are forbidden."""

import errno
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.kernel.sandbox import seccomp
from midstream.kernel.sandbox.monitor.plan import LaunchPlan
from midstream.kernel.sandbox.policy import Obstacle, Policy
from midstream.kernel.sandbox.seccomp import ABSENT, AF_UNIX, ALLOW, ASK, DENY, Is, Rules, always

# The versions of Landlock's interface that brought what we use.
OLDEST, TRUNCATION, DEVICE_CONTROL, SCOPES, SOCKET_FILES = 2, 3, 5, 6, 9

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, REMOVE_FILE = 1, 1 << 1, 1 << 2, 1 << 3, 1 << 5
MAKE_CHAR, MAKE_REG, MAKE_BLOCK = 1 << 6, 1 << 8, 1 << 11
TRUNCATE, IOCTL_DEV, RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
FOR_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX
SCOPE_ABSTRACT_SOCKETS, SCOPE_SIGNALS = 1, 2


def abi() -> int:
    """The version of Landlock in this kernel, or 0."""
    from midstream.kernel.sandbox.monitor import linux

    try:
        return linux.landlock_abi()
    except OSError:
        return 0


def obstacle() -> Obstacle | None:
    if problem := seccomp.obstacle():
        return problem
    if abi() < OLDEST:
        return Obstacle(
            "this kernel's Landlock is off or too old",
            "use Linux 5.19 or later, with landlock in its lsm= boot option",
        )
    if _listener_is_taken():
        return Obstacle(
            "another program holds the one seccomp listener, as WSL2's mirrored networking does",
            "install the package bubblewrap, which needs none",
        )
    return None


@functools.cache
def _listener_is_taken() -> bool:
    """Tried on a thread of its own, as a filter holds only for the thread that installs it."""
    from midstream.kernel.sandbox.monitor import linux

    def attempt() -> bool:
        try:
            linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
            os.close(linux.install_filter(seccomp.numbers()["seccomp"], seccomp.compile_rules({})))
        except OSError as error:
            return error.errno == errno.EBUSY
        return False

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(attempt).result()


def check(policy: Policy) -> None:
    if policy.hidden:
        raise MidstreamError(
            f"Midstream's own data, {policy.hidden}, lies in a folder that the code can reach, and "
            "Landlock cannot hide it. Set MIDSTREAM_HOME to a folder elsewhere, or grant less."
        )


def prepare(plan: LaunchPlan, policy: Policy) -> None:
    version = abi()
    handled = TRUNCATE - 1
    for since, right in (
        (TRUNCATION, TRUNCATE),
        (DEVICE_CONTROL, IOCTL_DEV),
        (SOCKET_FILES, RESOLVE_UNIX),
    ):
        handled |= right if version >= since else 0
    scoped = SCOPE_ABSTRACT_SOCKETS | SCOPE_SIGNALS if version >= SCOPES else 0
    rules = [
        (str(path), rights & handled & (handled if path.is_dir() else FOR_FILES))
        for path, rights in _rights(policy)
    ]
    plan.landlock = (handled, scoped, rules)
    numbers = seccomp.numbers()
    plan.seccomp = (
        numbers["seccomp"],
        seccomp.compile_rules(_filter(version, policy.network, bool(policy.proxy_port))),
    )
    plan.calls = {number: name for name, number in numbers.items()}
    plan.writable = [str(path) for path in policy.write]
    plan.proxy_port = policy.proxy_port


def _rights(policy: Policy) -> list[tuple[Path, int]]:
    use = READ_FILE | WRITE_FILE | TRUNCATE
    devices = [Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom")]
    rights = [
        *((path, EXECUTE | READ_FILE | READ_DIR) for path in policy.read),
        *((path, ~(MAKE_CHAR | MAKE_BLOCK)) for path in policy.write),
        *((path, use) for path in devices),
        # Landlock itself keeps other processes' memory, environment and open files closed.
        (Path("/proc"), READ_FILE | READ_DIR),
        (Path("/sys/fs/cgroup"), READ_FILE | READ_DIR),  # joblib counts its processors here.
        # The C library keeps semaphores here, and multiprocessing needs them. It cannot be listed.
        (Path("/dev/shm").resolve(), use | MAKE_REG | REMOVE_FILE),
    ]
    return [(path, granted) for path, granted in rights if path.exists()]


def _filter(version: int, network: bool, proxied: bool = False) -> Rules:
    rules = seccomp.common_rules(internet=network)
    for more in (
        _files(version),
        _processes(version),
        _sockets(version),
        _loopback() if proxied else {},
    ):
        for name, clauses in more.items():
            rules[name] = [*clauses, *rules.get(name, [])]
    return rules


def _files(version: int) -> Rules:
    """Landlock leaves a file's mode, owner, times and attributes open."""
    # FS_IOC_SETFLAGS, FS_IOC_SETVERSION, FS_IOC_FSSETXATTR, FS_IOC_ENABLE_VERITY and the one
    # that sets an encryption policy: each changes a file that is open only for reading.
    changes = (0x40086602, 0x40087602, 0x401C5820, 0x40806685, 0x800C6613)
    rules = {
        **always(ASK, "chmod fchmod fchmodat chown fchown lchown fchownat utimensat"),
        **always(ASK, "setxattr fsetxattr lsetxattr removexattr fremovexattr lremovexattr"),
        **always(ABSENT, "fchmodat2 utime utimes futimesat"),
        **always(DENY, "inotify_add_watch fanotify_init"),  # They would tell names anywhere.
        "ioctl": [([Is(1, request)], DENY) for request in changes],
    }
    if version < TRUNCATION:
        rules |= always(ASK, "truncate") | always(ABSENT, "openat2")
        for name, flags in (("open", 1), ("openat", 2)):
            unwritten = (Is(flags, os.O_TRUNC | mode, os.O_TRUNC | 3) for mode in (0, 3))
            rules[name] = [([test], DENY) for test in unwritten]
    return rules


def _processes(version: int) -> Rules:
    """The host's processes share our numbers, and our System V objects and queues."""
    rules = always(DENY, "shmget shmat shmctl semget semop semtimedop semctl")
    rules |= always(DENY, "msgget msgsnd msgrcv msgctl mq_open mq_unlink")
    about_self: list[seccomp.Clause] = [([Is(0, 0)], ALLOW), ([], ASK)]
    for name in ("affinity", "attr", "param", "scheduler"):
        rules[f"sched_set{name}"] = about_self
    rules["prlimit64"] = about_self
    for name, one_process in (("setpriority", 0), ("ioprio_set", 1)):
        kind = Is(0, one_process)
        rules[name] = [([kind, Is(1, 0)], ALLOW), ([kind], ASK), ([], DENY)]
    if version < SCOPES:
        rules |= always(ASK, "tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo")
        rules |= always(ABSENT, "pidfd_send_signal") | {"kill": about_self}
        # Naming a file's owner has it sent SIGIO: F_SETOWN, F_SETOWN_EX, FIOSETOWN, SIOCSPGRP.
        rules["fcntl"] = [([Is(1, command)], DENY) for command in (8, 15)]
        rules["ioctl"] = [([Is(1, request)], DENY) for request in (0x8901, 0x8902)]
    return rules


def _sockets(version: int) -> Rules:
    if version >= SOCKET_FILES:
        return {}
    unix, stream, packets = Is(0, AF_UNIX), Is(1, 1, 0xF), Is(1, 5, 0xF)
    # A datagram socket needs no `connect`: each message can name its own address.
    connected = [([unix, stream], ALLOW), ([unix, packets], ALLOW), ([unix], DENY)]
    if can_copy_sockets():
        return {"socket": connected, "socketpair": connected, **always(ASK, "connect")}
    return {"socket": [([unix], DENY)], "socketpair": connected}


def _loopback() -> Rules:
    """Plain TCP over IPv4, with the monitor judging where it connects and listens."""
    stream, fast_open = Is(1, 1, 0xF), 0x20000000
    tcp = [([Is(0, seccomp.AF_INET), stream, Is(2, protocol)], ALLOW) for protocol in (0, 6)]
    rules: Rules = {"socket": list(tcp), **always(ASK, "connect listen")}
    for name, flags in ("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3):
        rules[name] = [([Is(flags, fast_open, fast_open)], DENY)]  # It connects as it sends.
    return rules


def can_copy_sockets() -> bool:
    """Whether the monitor can connect a socket for the code. Docker's own filter forbids that."""
    from midstream.kernel.sandbox.monitor import linux

    try:
        with open(os.devnull) as file:
            os.close(linux.copy_descriptor(os.getpid(), file.fileno()))
    except OSError:
        return False
    return True
