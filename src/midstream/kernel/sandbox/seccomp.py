"""System call filters for Linux: the rules that both backends share, and their compiler."""

import errno
import os
import struct
import sys
from typing import NamedTuple

from midstream.kernel.sandbox.policy import Obstacle

# Each machine's mark in a filter's input, in the order of the table's columns.
MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_NUMBERS = """
    add_key 248 217  bpf 321 280  chmod 90 -  chown 92 -  clone 56 220  clone3 435 435
    listen 50 201  sendmmsg 307 269  sendmsg 46 211  sendto 44 206
    connect 42 203  fanotify_init 300 262  fchmod 91 52  fchmodat 268 53  fchmodat2 452 452
    fchown 93 55  fchownat 260 54  fcntl 72 25  fremovexattr 199 16  fsetxattr 190 7
    futimesat 261 -  inotify_add_watch 254 27  io_uring_setup 425 425  ioctl 16 29
    ioprio_set 251 30  keyctl 250 219  kill 62 129  lchown 94 -  lremovexattr 198 15
    lsetxattr 189 6  mq_open 240 180  mq_unlink 241 181  msgctl 71 187  msgget 68 186
    msgrcv 70 188  msgsnd 69 189  open 2 -  openat 257 56  openat2 437 437
    perf_event_open 298 241  pidfd_send_signal 424 424  prlimit64 302 261  removexattr 197 14
    request_key 249 218  rt_sigqueueinfo 129 138  rt_tgsigqueueinfo 297 240
    sched_setaffinity 203 122  sched_setattr 314 274  sched_setparam 142 118
    sched_setscheduler 144 119  seccomp 317 277  semctl 66 191  semget 64 190  semop 65 193
    semtimedop 220 192  setns 308 268  setpriority 141 140  setxattr 188 5  shmat 30 196
    shmctl 31 195  shmget 29 194  socket 41 198  socketpair 53 199  syslog 103 116
    tgkill 234 131  tkill 200 130  truncate 76 45  unshare 272 97  userfaultfd 323 282
    utime 132 -  utimensat 280 88  utimes 235 -
"""
# From setxattrat on, calls are too new for any program to need. x32's numbers lie above too.
FIRST_UNKNOWN = 463

ALLOW, ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
DENY, ABSENT = _FAIL | errno.EPERM, _FAIL | 38  # ENOSYS makes programs fall back on older calls.

AF_UNIX, AF_INET, AF_INET6, AF_NETLINK = 1, 2, 10, 16


class Is(NamedTuple):
    """A test of the low 32 bits of an argument."""

    position: int
    value: int
    mask: int = 0xFFFFFFFF


# For each call: the first clause whose tests all pass gives the verdict. If none does, it runs.
Clause = tuple[list[Is], int]
Rules = dict[str, list[Clause]]


def obstacle() -> Obstacle | None:
    if sys.platform != "linux":
        return Obstacle("it needs Linux")
    if os.uname().machine not in MACHINES or sys.maxsize < 2**32:
        return Obstacle("it needs a 64-bit Python on x86_64 or aarch64")
    return None


def numbers(machine: str | None = None) -> dict[str, int]:
    words = _NUMBERS.split()
    column = words[1 + list(MACHINES).index(machine or os.uname().machine) :: 3]
    return {name: int(n) for name, n in zip(words[::3], column, strict=True) if n != "-"}


def always(verdict: int, names: str) -> Rules:
    return {name: [([], verdict)] for name in names.split()}


def common_rules(internet: bool) -> Rules:
    """Close what no namespace covers, and the parts of the kernel that attacks favour."""
    new_user, push_input, console = 0x10000000, 0x5412, 0x541C
    families = [[Is(0, AF_UNIX)]]
    if internet:  # Name look-ups ask netlink's routing part for the machine's addresses.
        families += [[Is(0, AF_INET)], [Is(0, AF_INET6)], [Is(0, AF_NETLINK), Is(2, 0)]]
    # ZeroMQ, and so Jupyter, aborts if netlink is refused in any other words.
    refusals = [([Is(0, AF_NETLINK), Is(2, 0)], _FAIL | errno.EOPNOTSUPP), ([], DENY)]
    sockets = [*((tests, ALLOW) for tests in families), *refusals]
    return {
        **always(DENY, "add_key request_key keyctl bpf perf_event_open userfaultfd syslog setns"),
        **always(ABSENT, "io_uring_setup clone3"),  # A filter cannot see what these are asked.
        "clone": [([Is(0, new_user, new_user)], DENY)],
        "unshare": [([Is(0, new_user, new_user)], DENY)],
        "ioctl": [([Is(1, push_input)], DENY), ([Is(1, console)], DENY)],
        "socket": sockets,
        "socketpair": sockets,
    }


_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_Instruction = tuple[int, int, int, int]  # Operation, skip if true, skip if false, operand.


def compile_rules(rules: Rules, machine: str | None = None) -> bytes:
    """A classic BPF program over `struct seccomp_data`."""
    machine = machine or os.uname().machine
    program: list[_Instruction] = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 1, 0, MACHINES[machine]),
        (_RETURN, 0, 0, ABSENT),  # A 32-bit call, whose number means something else.
        (_LOAD, 0, 0, 0),
        (_IF_AT_LEAST, 0, 1, FIRST_UNKNOWN),
        (_RETURN, 0, 0, ABSENT),
    ]
    for name, number in numbers(machine).items():
        if name in rules:
            body = [step for clause in [*rules[name], ([], ALLOW)] for step in _clause(*clause)]
            program += [(_IF_EQUAL, 0, len(body), number), *body]
    program.append((_RETURN, 0, 0, ALLOW))
    return b"".join(struct.pack("<HBBI", *instruction) for instruction in program)


def _clause(tests: list[Is], verdict: int) -> list[_Instruction]:
    steps = [(_RETURN, 0, 0, verdict)]
    for position, value, mask in tests:
        load = (_LOAD, 0, 0, 16 + 8 * position)
        steps = [load, (_AND, 0, 0, mask), (_IF_EQUAL, 0, len(steps), value), *steps]
    return steps
