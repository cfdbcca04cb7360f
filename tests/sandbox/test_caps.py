"""Caps on memory and processes, and endings. Every offender here stops by itself, and soon."""

import fcntl
import signal
import subprocess
import sys

import pytest

from midstream.kernel.sandbox import bubblewrap
from midstream.kernel.sandbox.monitor import processes
from tests.sandbox.machine import eventually

# Shared memory is not covered by resource limits, so this is for the monitor to stop.
HOG = """
import mmap, os, time
def hog(megabytes, linger=0):
    if (pid := os.fork()) == 0:
        held = mmap.mmap(-1, megabytes << 20)
        for page in range(0, len(held), 4096):
            held[page] = 1
        time.sleep(linger)
        os._exit(0)
    return pid
def end():
    return os.waitstatus_to_exitcode(os.wait()[1])
"""

# A daemon in a session of its own. Its lock shows from outside whether it lives.
DAEMON = """
import fcntl, os, time
ready, tell = os.pipe()
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        os.closerange(0, 3)
        fcntl.flock(os.open("lock", os.O_RDWR), fcntl.LOCK_EX)
        os.write(tell, b".")
        time.sleep(150)
    os._exit(0)
os.read(ready, 1)
"""


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.mark.skipif(sys.platform != "linux", reason="macOS ignores the limit on data")
def test_one_large_allocation_fails_and_kills_nothing(machine):
    code = "try:\n    print(len(bytes(300 << 20)) > 0)\nexcept MemoryError:\n    print('refused')"
    assert machine.output(code, limits={"memory_mb": 100}) == "refused"
    assert machine.output(code) == "True"


def test_memory_is_capped_in_total_and_only_an_offender_dies(machine):
    outcome = machine.run(
        HOG + "hog(60, 100); hog(60, 100); print(end())", limits={"memory_mb": 100}
    )
    assert (outcome.out, outcome.code) == ("-9\n", 0)
    assert outcome.breach == "The sandbox passed its memory limit of 100 MB."


@pytest.mark.skipif(sys.platform != "linux", reason="ps cannot tell what is shared")
def test_pages_shared_with_a_fork_count_once(machine):
    code = HOG + "held = b'x' * (60 << 20); hog(1, 0.3); hog(1, 0.3); print(end(), end())"
    outcome = machine.run(code, limits={"memory_mb": 110})
    assert (outcome.out, outcome.breach) == ("0 0\n", None)


def test_address_space_is_not_capped(machine):
    code = "import mmap; mmap.mmap(-1, 64 << 30, mmap.MAP_PRIVATE, prot=0)"  # As V8 reserves it.
    assert machine.run(code, limits={"memory_mb": 100}).code == 0


def test_too_many_processes_are_killed_and_the_kernel_is_spared(machine):
    code = """
import os, subprocess, time
# The kernel is three. With fewer, a child would pass for one of them until its exec.
kernel = [os.fork() or time.sleep(150) or os._exit(0) for _ in range(2)]
children = [subprocess.Popen(["sleep", "150"], start_new_session=True) for _ in range(6)]
print({child.wait() for child in children}, {os.waitpid(pid, os.WNOHANG) for pid in kernel})
"""
    outcome = machine.run(code, limits={"processes": 8})
    assert (outcome.out, outcome.code) == ("{-9} {(0, 0)}\n", 0)
    assert outcome.breach == "The sandbox passed its limit of 8 processes."


def test_the_cap_counts_neither_threads_nor_processes_outside(machine):
    code = """
import subprocess, threading, time
for _ in range(10):
    threading.Thread(target=time.sleep, args=[0.3]).start()
print(subprocess.call(["sleep", "0.3"]))
"""
    outcome = machine.run(code, limits={"processes": 2})
    assert (outcome.out, outcome.breach) == ("0\n", None)


def test_the_exit_status_is_the_interpreters(machine):
    assert machine.run("raise SystemExit(3)").code == 3
    assert machine.run("import ctypes; ctypes.string_at(0)").code in (
        -signal.SIGSEGV,
        128 + signal.SIGSEGV,
    )


def test_nothing_outlives_the_first_process(machine):
    lock = machine.file(machine.workspace / "lock")
    machine.output(
        DAEMON + "os.makedirs(os.environ['HOME'] + '/a/b'); os.chmod(os.environ['HOME'] + '/a', 0)"
    )
    eventually(lambda: not is_locked(lock))  # A namespace is emptied just after its end is told.
    assert list(machine.temp.iterdir()) == []


def test_nothing_outlives_a_killed_host(machine):
    lock = machine.file(machine.workspace / "lock")
    with machine.start(DAEMON + "open('started', 'w'); time.sleep(150)") as host:
        eventually((machine.workspace / "started").exists)
        assert is_locked(lock) and list(machine.temp.iterdir())
        host.kill()
    eventually(lambda: not is_locked(lock) and not list(machine.temp.iterdir()))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux shows another's processor time.")
def test_a_sleeping_sandbox_is_not_weighed_again_until_it_runs(monkeypatch):
    monkeypatch.setattr(processes, "MAX_IDLE", 3600)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        family = processes.ProcessTree(child.pid, reaper=child.pid, is_bubblewrap=False)
        eventually(lambda: not family.may_have_run())
        child.stdin.write(b"up\n")
        child.stdin.flush()
        assert child.stdout.readline() == b"up\n"
        eventually(family.may_have_run)


def test_under_bubblewrap_the_machine_is_searched_only_for_someone_missing(monkeypatch):
    if sys.platform != "linux" or bubblewrap.obstacle():
        pytest.skip("Bubblewrap does not work here.")
    tree = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    command = ["bwrap", *bubblewrap.ISOLATE, *tree, "/bin/sh"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE),  # An unrelated process must not count.
    ):

        def run(line):
            child.stdin.write(line + b"; echo\n")
            child.stdin.flush()
            child.stdout.readline()

        run(b":")
        family = processes.ProcessTree(child.pid, reaper=child.pid, is_bubblewrap=True)
        first = [each.pid for each in family.living()]
        assert len(first) == 3
        with monkeypatch.context() as patched:
            patched.setattr(family, "_search", None)
            subprocess.run(["true"])
            assert [each.pid for each in family.living()] == first
        run(b"(setsid sleep 60 & sleep 60 &)")
        later = [each.pid for each in family.living()]
        assert later[:3] == first and len(later) == 5
        child.kill()
