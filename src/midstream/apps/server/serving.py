"""Checks the set-up, listens, and shuts down gracefully."""

import asyncio
import gc
import signal
import socket
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import uvicorn

from midstream import Sandbox
from midstream.agent import Agent
from midstream.apps.server import addresses, guard
from midstream.apps.server.app import make_app
from midstream.apps.server.courier import Courier
from midstream.apps.server.hub import Hub
from midstream.apps.settings import Settings
from midstream.apps.setup import set_up
from midstream.apps.stdio import warn
from midstream.errors import MidstreamError
from midstream.runtime.settings import walk_agents, with_skills_readable

_PEEK = """
try:
    seen = bool(open({path!r}).read())
except OSError:
    seen = False
final_answer(seen)
"""


@dataclass(frozen=True, kw_only=True)
class Options:
    host: str
    port: int
    hosts: Sequence[str]
    origins: Sequence[str]
    max_runs: int
    max_body_mb: int
    idle_seconds: float


class Server(uvicorn.Server):
    def __init__(self, agent: Agent, options: Options, token: str) -> None:
        self.hub = Hub(agent, max_runs=options.max_runs, idle_seconds=options.idle_seconds)
        max_body_bytes = options.max_body_mb * 2**20
        self._courier = Courier(self.hub)
        app = make_app(
            self.hub,
            self._courier,
            token=token,
            hosts=addresses.hosts(options.host, options.hosts),
            origins=[addresses.origin(each) for each in options.origins],
            max_body_bytes=max_body_bytes,
        )
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_level="warning",
            access_log=False,
            server_header=False,
            ws_max_size=max_body_bytes,
            ws_per_message_deflate=False,
            timeout_keep_alive=addresses.KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=5,
        )
        super().__init__(config)
        self.listener = addresses.listen(options.host, options.port)
        self.url = addresses.url(options.host, self.listener)

    async def main_loop(self) -> None:
        async with asyncio.TaskGroup() as group:
            carrying = group.create_task(self._courier.serve())
            await super().main_loop()
            carrying.cancel()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self.hub.close()  # first, so that clients hear how their tasks ended
        await super().shutdown(sockets)
        await asyncio.to_thread(self._courier.close)


def serve(settings: Settings, options: Options) -> None:
    setup = set_up(settings)
    if setup.resume or not setup.agent.log:
        raise MidstreamError(
            "The server keeps all its conversations in the log, and its clients choose among them. "
            "Leave out --no-log, --continue and --resume."
        )
    token, is_new = guard.token()
    # Whoever has the token may be one of many users, so no folder or port can be asked for.
    sandbox = replace(setup.agent.sandbox or Sandbox(), ask=("domain", "package"))
    server = Server(setup.agent.replace(sandbox=sandbox), options, token)
    with server.listener:
        asyncio.run(_check_sandbox(setup.agent, server.hub.root))
        _allow_many_files()
        for note in setup.notes:
            warn(note)
        addresses.warn_if_exposed(server.listener)
        warn(f"Each conversation gets a folder in {server.hub.root}")
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again when it is done
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        print(f"Serving at {server.url}" + (f"/#token={token}" if is_new else ""), flush=True)
        gc.freeze()  # so that no collection stalls the streams to walk what was imported
        gc.set_threshold(10_000)
        server.run([server.listener])


async def _check_sandbox(agent: Agent, root: Path) -> None:
    """Start one kernel, to fail now if none can, and see whether it can read another's files."""
    try:
        root.mkdir(exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".check-", dir=root)
    except OSError as error:
        raise MidstreamError(
            f"Cannot write to {root}: {error.strerror}. Name a folder that exists with --workspace."
        ) from None
    with scratch as name:
        if not any(each.code for each in walk_agents(agent)):
            return
        own, other = Path(name, "own"), Path(name, "other")
        own.mkdir()
        other.write_text("private")
        sandbox = with_skills_readable(agent.sandbox or Sandbox(), agent)
        trial = Agent(agent.model, workspace=own, sandbox=sandbox, log=False)
        async with trial.conversation() as chat:
            async for _ in chat.execute(_PEEK.format(path=str(other))):
                pass
    if chat.result and chat.result.answer is True:
        if not sandbox.unconfined:
            raise MidstreamError(
                f"The sandbox can read all of {root}, so conversations would see each other's "
                "files. Choose a --workspace outside what it is granted."
            )
        warn("There is no sandbox, so conversations can read each other's files, and yours.")


def _allow_many_files() -> None:
    """Each conversation holds about ten descriptors, and the usual limit is 256 or 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_000 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
