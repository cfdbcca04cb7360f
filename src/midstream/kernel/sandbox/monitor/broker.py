"""Answers the system calls that Landlock does not cover and seccomp cannot judge alone.

The caller can change its memory while it waits. So a call that names a file is never checked and
then let through: we open the file once, check what we opened, and do the work on that.
"""

import _socket
import _thread
import ctypes
import errno
import os
import select
import struct
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress

from . import linux
from .plan import LaunchPlan
from .processes import all_pids, descends, look_up

RECEIVE, SEND, STILL_WAITING = 0xC0502100, 0xC0182101, 0x40082102
LET_THROUGH = 1
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH = -100, 0x100, 0x1000
PATH_MAX, XATTR_SIZE_MAX, SOCKADDR_MAX = 4096, 65_536, 128
LOOPBACK = bytes([127, 0, 0, 1])
OWN_PORTS: set[int] = set()
"""Those that the code has listened on."""

# The calls that act on a process, each with the position of the argument that names it.
ABOUT_PROCESSES = {
    "kill": 0,
    "tkill": 0,
    "tgkill": 0,
    "rt_sigqueueinfo": 0,
    "rt_tgsigqueueinfo": 0,
    "prlimit64": 0,
    "sched_setaffinity": 0,
    "sched_setattr": 0,
    "sched_setparam": 0,
    "sched_setscheduler": 0,
    "setpriority": 1,
    "ioprio_set": 1,
}


def serve(plan: LaunchPlan, channel: int) -> None:
    """Take the child's seccomp listener, and answer it from a thread."""
    _, rights, _, _ = _socket.socket(fileno=channel).recvmsg(1, _socket.CMSG_SPACE(4))
    if rights:  # Otherwise the child failed, and has said why.
        _thread.start_new_thread(_listen, (plan, int.from_bytes(rights[0][2], sys.byteorder)))


def _listen(plan: LaunchPlan, listener: int) -> None:
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    while waiting.poll()[0][1] & select.POLLIN:
        notice = ctypes.create_string_buffer(80)
        with suppress(OSError):  # The caller has gone.
            linux.call("ioctl", listener, RECEIVE, notice)
            request = Syscall(plan, listener, notice.raw)
            if request.name == "connect":  # It may block for long.
                with suppress(RuntimeError):
                    _thread.start_new_thread(request.answer, ())
                    continue
            request.answer()


def _int(word: int) -> int:
    return ctypes.c_int(word).value


def _refusal(code: int = errno.EPERM) -> OSError:
    return OSError(code, os.strerror(code))


class Syscall:
    """One system call, waiting for its answer."""

    def __init__(self, plan: LaunchPlan, listener: int, notice: bytes) -> None:
        self._id, self._thread, _, number, _, _, *words = struct.unpack("QIIiIQ6Q", notice)
        self.name, self._words = plan.calls[number], words
        self._listener, self._writable, self._plan = listener, plan.writable, plan
        self._opened = ExitStack()

    def answer(self) -> None:
        error = flags = 0
        try:
            with self._opened:
                if self.name == "connect":
                    self._connect(*self._words[:3])
                elif self.name == "listen":
                    self._begin_listening(*self._words[:2])
                elif self.name in ABOUT_PROCESSES:
                    self._check_process()
                    flags = LET_THROUGH  # Safe here: it is judged on registers alone.
                else:
                    self._change_file()
        except OSError as failure:
            error = failure.errno or errno.EPERM
        except (ValueError, OverflowError):
            error = errno.EINVAL
        with suppress(OSError):
            reply = struct.pack("QqiI", self._id, 0, -error, flags)
            linux.call("ioctl", self._listener, SEND, reply)

    def _check_process(self) -> None:
        pid = _int(self._words[ABOUT_PROCESSES[self.name]])
        if pid == -1:
            raise _refusal()
        if pid < 0:  # A group lies within one session, and the sandbox has its own sessions.
            members = (p.pid for each in all_pids() if (p := look_up(each)) and p.group == -pid)
            pid = next(members, 0)
        if not descends(pid, {os.getpid()}):
            raise _refusal(errno.EPERM if look_up(pid) else errno.ESRCH)

    def _change_file(self) -> None:
        name, (a, b, c, d, e, _) = self.name, self._words
        if name == "fchmodat":
            os.chmod(self._file(a, b), c & 0o7777)
        elif name == "fchownat":
            os.chown(self._file(a, b, e), _int(c), _int(d))
        elif name == "utimensat":
            path = self._file(a, b, d) if b else self._file(a)
            linux.call("utimensat", AT_FDCWD, path, self._bytes(c, 32) if c else None, 0)
        else:  # Each of the rest comes plain, with `f` for a descriptor, and with `l` for a link.
            follow = AT_SYMLINK_NOFOLLOW if name[0] == "l" else 0
            path = self._file(a) if name[0] == "f" else self._file(AT_FDCWD, a, follow)
            changes: dict[str, Callable[[], object]] = {
                "chmod": lambda: os.chmod(path, b & 0o7777),
                "chown": lambda: os.chown(path, _int(b), _int(c)),
                "truncate": lambda: os.truncate(path, b),
                "setxattr": lambda: os.setxattr(path, self._text(b), self._bytes(c, d), _int(e)),
                "removexattr": lambda: os.removexattr(path, self._text(b)),
            }
            changes[name.lstrip("fl")]()

    def _connect(self, descriptor: int, pointer: int, size: int) -> None:
        if not 2 <= _int(size) <= SOCKADDR_MAX:
            raise _refusal(errno.EINVAL)
        address = self._bytes(pointer, _int(size))
        if int.from_bytes(address[:2], sys.byteorder) == _socket.AF_UNIX:
            if not (path := address[2:].partition(b"\0")[0]):  # An abstract name.
                raise _refusal()
            address = address[:2] + self._writable_path(self._open(AT_FDCWD, path, 0)) + b"\0"
        elif self._plan.proxy_port:
            is_ipv4 = int.from_bytes(address[:2], sys.byteorder) == _socket.AF_INET
            port = int.from_bytes(address[2:4], "big")
            if not (
                is_ipv4 and address[4:8] == LOOPBACK and port in (self._plan.proxy_port, *OWN_PORTS)
            ):
                raise _refusal(errno.ENETUNREACH)
        linux.call("connect", self._socket(descriptor), address, len(address))

    def _begin_listening(self, descriptor: int, backlog: int) -> None:
        """A TCP server needs a grant of its port, and then hears only this machine."""
        socket = _socket.socket(fileno=os.dup(self._socket(descriptor)))
        self._opened.callback(socket.close)
        if socket.family == _socket.AF_UNIX:
            linux.call("listen", socket.fileno(), _int(backlog))
            return
        port = socket.getsockname()[1]
        with open(f"{self._plan.private}/network/ports") as granted:
            if str(port) not in granted.read().split():
                raise _refusal()
        if (
            socket.getsockopt(_socket.SOL_SOCKET, _socket.SO_BINDTODEVICE, 16).rstrip(b"\0")
            != b"lo"
        ):
            socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_BINDTODEVICE, b"lo")
        linux.call("listen", socket.fileno(), _int(backlog))
        OWN_PORTS.add(port)

    def _socket(self, descriptor: int) -> int:
        """Our own descriptor of the caller's socket."""
        with open(f"/proc/{self._thread}/status", "rb") as status:
            pid = int(status.read().partition(b"\nTgid:")[2].partition(b"\n")[0])
        socket = self._keep(linux.copy_descriptor(pid, _int(descriptor)))
        self._confirm_caller()
        return socket

    def _file(self, folder: int, pointer: int | None = None, flags: int = 0) -> bytes:
        """A path of ours to the very file that the caller named, if it may change that file."""
        path = b"" if pointer is None else self._text(pointer)
        if pointer is not None and not path and not flags & AT_EMPTY_PATH:
            raise _refusal(errno.ENOENT)
        return self._writable_path(self._open(_int(folder), path, flags))

    def _open(self, folder: int, path: bytes, flags: int) -> int:
        theirs = b"/proc/%d/" % self._thread
        for own in (b"/proc/self/", b"/proc/thread-self/"):
            if path.startswith(own):
                path = theirs + path.removeprefix(own)
        start = None
        if not path.startswith(b"/"):
            name = b"cwd" if folder == AT_FDCWD else b"fd/%d" % folder
            start = self._keep(os.open(theirs + name, os.O_PATH))
            if not path:
                return start
        follow = os.O_NOFOLLOW if flags & AT_SYMLINK_NOFOLLOW else 0
        return self._keep(os.open(path, os.O_PATH | follow, dir_fd=start))

    def _writable_path(self, opened: int) -> bytes:
        handle = f"/proc/self/fd/{opened}"
        where, file = os.readlink(handle), os.fstat(opened)
        inside = any(f"{where}/".startswith(root.rstrip("/") + "/") for root in self._writable)
        # The name alone could belong to another mount namespace.
        if not inside or (file.st_nlink and not os.path.samestat(file, os.lstat(where))):
            raise _refusal()
        self._confirm_caller()
        return handle.encode()

    def _confirm_caller(self) -> None:
        """Its number may have passed to another process while we read from /proc."""
        linux.call("ioctl", self._listener, STILL_WAITING, linux.longs(self._id))

    def _memory(self, pointer: int, size: int) -> bytes:
        memory = self._keep(os.open(f"/proc/{self._thread}/mem", os.O_RDONLY))
        try:
            return os.pread(memory, size, pointer)
        except OSError:
            raise _refusal(errno.EFAULT) from None

    def _bytes(self, pointer: int, size: int) -> bytes:
        if size > XATTR_SIZE_MAX:
            raise _refusal(errno.E2BIG)
        if len(content := self._memory(pointer, size)) < size:
            raise _refusal(errno.EFAULT)
        return content

    def _text(self, pointer: int) -> bytes:
        text, ended, _ = self._memory(pointer, PATH_MAX).partition(b"\0")
        if not ended:
            raise _refusal(errno.ENAMETOOLONG)
        return text

    def _keep(self, descriptor: int) -> int:
        self._opened.callback(os.close, descriptor)
        return descriptor
