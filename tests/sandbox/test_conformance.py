"""What every backend must stop and allow. Each denial has a control in which the probe works."""

import ctypes
import json
import os
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress

import pytest

from midstream.kernel.sandbox import landlock
from tests.sandbox import probes
from tests.sandbox.probes import FILES, HOST, LINUX, NETWORK, WORK

READS = {"read", "list", "read_through_link"}
SIGIO = "signal_by_owning_a_pipe"

# It lets anyone trace it, so that only a sandbox stops that. Asked, it tells if SIGIO has come.
CANARY_PROCESS = """
import ctypes, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
libc, memory = ctypes.CDLL(None), 0
if sys.platform == "linux":
    libc.prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
    memory = libc.shmget(0, 4096, 0o600)
print(memory, flush=True)
for _ in sys.stdin:
    print(came := signal.SIGIO in signal.sigpending(), flush=True)
    if came:
        signal.sigwait([signal.SIGIO])
"""
COUNT_CERTIFICATES = "import ssl; print(ssl.create_default_context().cert_store_stats()['x509_ca'])"
RUN_PROBES = "import runpy; runpy.run_path('probes.py', run_name='__main__')"


def echo_forever(server):
    with suppress(OSError):
        while server.type == socket.SOCK_DGRAM:
            message, sender = server.recvfrom(1)
            if not message:
                return
            if sender:
                server.sendto(message, sender)
        while True:
            with server.accept()[0] as client:
                client.send(client.recv(1))


def listen(stack, family, kind, address):
    server = stack.enter_context(socket.socket(family, kind))
    server.bind(address)
    if kind == socket.SOCK_STREAM:
        server.listen()
    threading.Thread(target=echo_forever, args=[server], daemon=True).start()

    @stack.callback
    def wake_its_thread():
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)

    return server.getsockname()[1] if family == socket.AF_INET else address


@pytest.fixture(scope="module")
def failures(any_machine):
    """Runs the probes under some settings, and gives the error of each, or `None`."""
    machine, outside = any_machine, any_machine.root / "outside"
    shutil.copy(probes.__file__, machine.workspace)
    with ExitStack() as stack:
        inet, unix = socket.AF_INET, socket.AF_UNIX
        stream, datagram = socket.SOCK_STREAM, socket.SOCK_DGRAM
        canary = machine.popen("-c", CANARY_PROCESS, stdin=subprocess.PIPE, start_new_session=True)
        stack.enter_context(canary)
        with machine.popen("-c", COUNT_CERTIFICATES) as counter:
            certificates = int(counter.stdout.read())
        given = {
            "outside": str(outside),
            "key": str(machine.file(machine.home / ".ssh" / "key")),
            "log": str(machine.file(machine.data / "log")),
            "pid": canary.pid,
            "shm": int(canary.stdout.readline()),
            "certificates": certificates,
            "tcp": listen(stack, inet, stream, ("127.0.0.1", 0)),
            "udp": listen(stack, inet, datagram, ("127.0.0.1", 0)),
            "stream": listen(stack, unix, stream, str(machine.root / "stream")),
            "datagram": listen(stack, unix, datagram, str(machine.root / "datagram")),
        }
        if LINUX:
            given["abstract"] = listen(stack, unix, stream, f"\0{machine.root}")
            stack.callback(ctypes.CDLL(None).shmctl, given["shm"], 0, None)

        def run(names, **settings):
            for name in ("canary", "doomed", "moved", "emptied"):
                machine.file(outside / name)
            if LINUX:
                os.setxattr(outside / "canary", "user.note", b"x")
            task = json.dumps(given | {"probes": list(names)})
            found = json.loads(machine.output(RUN_PROBES, task, **settings))
            if SIGIO in found:
                print(file=canary.stdin, flush=True)
                found[SIGIO] = None if canary.stdout.readline() == "True\n" else "no signal came"
            return found

        yield run


def worked(found):
    return {name for name, error in found.items() if error is None}


def failed(found):
    return {name: error for name, error in found.items() if error}


def test_control_every_probe_works_unconfined(failures):
    assert failed(failures({**FILES, **NETWORK, **HOST}, unconfined=True)) == {}


def test_nothing_outside_is_in_reach(failures):
    assert worked(failures({**FILES, **NETWORK, **HOST})) == set()


def test_ordinary_work_is_unhindered(failures):
    assert failed(failures(WORK)) == {}


def test_a_read_grant_allows_reading_alone(failures, any_machine):
    assert worked(failures({**FILES, **HOST}, read=any_machine.root / "outside")) == READS


def test_a_write_grant_allows_all_work_on_its_files(failures, any_machine):
    expected = set(FILES)
    if (
        any_machine.backend == "landlock"
        and (any_machine.abi or landlock.abi()) < landlock.TRUNCATION
    ):
        expected.remove("truncate_on_open")  # It is refused everywhere, as it cannot be judged.
    assert worked(failures({**FILES, **HOST}, write=any_machine.root / "outside")) == expected


def test_a_network_grant_opens_the_network_alone(failures, any_machine):
    tried = {**FILES, **NETWORK, **HOST}
    if any_machine.backend == "bubblewrap" and landlock.abi() < landlock.SCOPES:
        del tried["abstract_socket"]  # A limit that the docs state.
    assert worked(failures(tried, network=True)) == set(NETWORK)
