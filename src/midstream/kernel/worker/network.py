"""Passes sockets of the sandbox's own network out to the host. See sandbox/network.py."""

from __future__ import annotations

import _socket  # A tenth of the cost of `socket`.
import sys
from contextlib import suppress

control: _socket.socket | None = None


def hand_over(setting: str) -> None:
    """Give the host a listener, on which it then serves its proxy."""
    global control
    port, _, path = setting.partition(":")
    control, listener = _socket.socket(_socket.AF_UNIX), _socket.socket()
    control.connect(path)
    listener.bind(("127.0.0.1", int(port)))
    listener.listen(128)
    send(listener)


def answer() -> bool:
    """Send the host a new socket, to reach a server in here. Returns whether to go on."""
    assert control
    with suppress(OSError):
        if not (family := control.recv(1)):
            return False
        try:
            send(_socket.socket(_socket.AF_INET6 if family == b"6" else _socket.AF_INET))
        except OSError:
            control.send(b".")
        return True
    return False


def send(socket: _socket.socket) -> None:
    assert control
    rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, socket.fileno().to_bytes(4, sys.byteorder)
    control.sendmsg([b"."], [rights])
    socket.close()
