"""Connects a sandbox to the host's proxy, and the host to the sandbox's own servers.

Bubblewrap's sandbox has a network of its own. So the kernel's first process makes sockets there,
and passes them out over a Unix socket. The other backends share the host's loopback.
"""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from midstream.errors import MidstreamError
from midstream.kernel.sandbox.policy import HANDOVER
from midstream.kernel.sandbox.proxy import Proxy, Streams, splice

_PROXY_PORT_INSIDE = 43128
_MOST_CONNECTIONS = 256
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Network:
    def __init__(self, private: Path, *, own_loopback: bool) -> None:
        self.proxy, self.port = Proxy(), _PROXY_PORT_INSIDE
        self._folder, self._own_loopback = private / "network", own_loopback
        self._tasks: set[asyncio.Task[None]] = set()
        self._ports: dict[int, asyncio.Task[None] | None] = {}
        self._control: socket.socket | None = None
        self._turn, self._room = asyncio.Lock(), asyncio.Semaphore(_MOST_CONNECTIONS)

    def start(self) -> None:
        self._folder.mkdir()
        self._write_ports()
        if not self._own_loopback:
            listener = socket.create_server(("127.0.0.1", 0))
            self.port = listener.getsockname()[1]
            self._listen(listener, self.proxy.serve)
            return
        listener, folder = socket.socket(socket.AF_UNIX), os.open(self._folder, os.O_PATH)
        listener.bind(f"/proc/self/fd/{folder}/{HANDOVER.name}")  # Its real path may be too long.
        os.close(folder)
        listener.listen()
        self._spawn(self._take_handovers(listener), listener)

    def variables(self) -> dict[str, str]:
        url = f"http://sandbox:{self.proxy.password}@127.0.0.1:{self.port}"
        named = {each.host for each in self.proxy.allowed}
        direct = ",".join(each for each in _LOOPBACK if each not in named)
        found = {"http_proxy": url, "https_proxy": url, "no_proxy": direct}
        found |= {name.upper(): value for name, value in found.items()}
        handover = {"MIDSTREAM_NETWORK": f"{self.port}:{HANDOVER}"} if self._own_loopback else {}
        return found | handover | {"NODE_USE_ENV_PROXY": "1"}

    def open_port(self, port: int) -> int:
        """Let this machine reach a port of the sandbox's. Returns the number to use outside."""
        self.close_port(port)
        self._ports[port] = None
        self._write_ports()
        if not self._own_loopback:
            return port
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError:
            listener = socket.create_server(("127.0.0.1", 0))
        self._ports[port] = self._listen(listener, partial(self._forward, port))
        return int(listener.getsockname()[1])

    def close_port(self, port: int) -> None:
        if task := self._ports.pop(port, None):
            task.cancel()
        self._write_ports()

    @property
    def ports(self) -> tuple[int, ...]:
        return tuple(self._ports)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._control:
            self._control.close()

    def _write_ports(self) -> None:
        """Landlock's monitor reads this when the code begins to listen."""
        (self._folder / "ports").write_text(" ".join(map(str, self._ports)))

    def _spawn(
        self, work: Coroutine[Any, Any, None], owned: socket.socket | None = None
    ) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        if owned:
            owned.setblocking(False)
            task.add_done_callback(lambda _: owned.close())
        return task

    def _listen(
        self, listener: socket.socket, serve: Callable[[Streams], Awaitable[None]]
    ) -> asyncio.Task[None]:
        async def handle(connection: socket.socket) -> None:
            with suppress(OSError):
                await serve(await asyncio.open_connection(sock=connection))

        async def accept() -> None:
            with suppress(OSError):
                while True:
                    await self._room.acquire()  # Many connections would use up the host's files.
                    self._room.release()
                    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                    await self._room.acquire()
                    self._spawn(handle(connection)).add_done_callback(
                        lambda _: self._room.release()
                    )

        listener.setblocking(False)
        return self._spawn(accept(), listener)

    async def _take_handovers(self, listener: socket.socket) -> None:
        """Each start of the kernel has a new network, and hands over a listener in it."""
        serving: asyncio.Task[None] | None = None
        while True:
            control, _ = await asyncio.get_running_loop().sock_accept(listener)
            async with self._turn:
                if self._control:
                    self._control.close()
                self._control = control
                with suppress(OSError, MidstreamError):
                    inside = await _receive_socket(control)
                    if serving:
                        serving.cancel()
                    serving = self._listen(inside, self.proxy.serve)

    async def _forward(self, port: int, client: Streams) -> None:
        try:
            for family, address in (b"4", "127.0.0.1"), (b"6", "::1"):
                with suppress(OSError, MidstreamError), await self._socket_inside(family) as inside:
                    await asyncio.get_running_loop().sock_connect(inside, (address, port))
                    await splice(client, await asyncio.open_connection(sock=inside.dup()))
                    return
        finally:
            client[1].close()

    async def _socket_inside(self, family: bytes) -> socket.socket:
        async with self._turn:
            if not self._control:
                raise MidstreamError("The kernel has not started.")
            self._control.send(family)
            return await _receive_socket(self._control)


async def _receive_socket(control: socket.socket) -> socket.socket:
    """The sender is untrusted, so anything but a TCP socket is refused."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(control, readable.set)
    try:
        await asyncio.wait_for(readable.wait(), 5)
    finally:
        loop.remove_reader(control)
    for descriptor in socket.recv_fds(control, 1, 1, socket.MSG_DONTWAIT)[1]:
        try:
            os.set_inheritable(descriptor, False)
            with socket.socket(fileno=os.dup(descriptor)) as found:
                if (
                    found.family in (socket.AF_INET, socket.AF_INET6)
                    and found.type == socket.SOCK_STREAM
                ):
                    found.setblocking(False)
                    return found.dup()
        finally:
            os.close(descriptor)
    raise MidstreamError("The kernel sent no socket.")
