"""The Linux calls that the standard library lacks."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long

# These numbers are the same on every architecture.
PIDFD_OPEN, PIDFD_GETFD = 434, 438
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38


def call(function: str, *arguments: object) -> int:
    """Call the C library, raising `OSError` on failure."""
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(libc, function)(*words)
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def longs(*values: int) -> bytes:
    return b"".join(value.to_bytes(8, "little") for value in values)


def landlock_abi() -> int:
    return call("syscall", CREATE_RULESET, None, 0, 1)


def restrict(handled: int, scoped: int, rules: list[tuple[str, int]]) -> None:
    """Enter a Landlock domain in which the `handled` rights hold only under the rules' paths."""
    attributes = longs(handled, 0, scoped)
    ruleset = call("syscall", CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in rules:
        opened = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        call("syscall", ADD_RULE, ruleset, 1, longs(rights, opened), 0)
        os.close(opened)
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    call("syscall", RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def install_filter(seccomp: int, program: bytes) -> int:
    """Install a seccomp filter. Returns the descriptor on which its questions arrive."""
    set_mode_filter, new_listener, wait_killable = 1, 1 << 3, 1 << 5
    code = ctypes.create_string_buffer(program)
    header = longs(len(program) // 8, ctypes.addressof(code))
    return call("syscall", seccomp, set_mode_filter, new_listener | wait_killable, header)


def drop_capabilities() -> None:
    """For good: with no new privileges, not even root gets them back by running a program."""
    version_3 = 0x20080522
    call("capset", longs(version_3), bytes(24))
    prctl(PR_SET_NO_NEW_PRIVS, 1)


def freeze_devices() -> None:
    """Make /dev read-only for this process: root owns the nodes, and could change their modes."""
    new_mounts, read_only, no_suid, remount, bind = 0x20000, 1, 2, 32, 4096
    recursive, follower = 16384, 1 << 19
    call("unshare", new_mounts)
    call("mount", None, b"/", None, recursive | follower, None)
    call("mount", None, b"/dev", None, remount | bind | read_only | no_suid, None)


def copy_descriptor(pid: int, descriptor: int) -> int:
    """A copy of another process's open file."""
    process = call("syscall", PIDFD_OPEN, pid, 0)
    try:
        return call("syscall", PIDFD_GETFD, process, descriptor, 0)
    finally:
        os.close(process)
