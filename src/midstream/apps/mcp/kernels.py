"""The kernels that clients run code in, each under a name."""

import asyncio
import re
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from midstream import Conversation
from midstream.agent import Agent
from midstream.apps.settings import Settings
from midstream.apps.setup import set_up
from midstream.apps.stdio import warn
from midstream.errors import MidstreamError
from midstream.events import ApprovalRequested, Event, Notice
from midstream.tools.mcp_server import McpServer
from midstream.tools.tool import Tool

Ask = Callable[[ApprovalRequested], Awaitable[bool | str]]

MAX_KERNELS = 32
IDLE_SECONDS = 3600
_NAME = re.compile(r"[\w.-]{0,64}", re.ASCII)


class Kernel:
    """A conversation that serves one call at a time."""

    def __init__(self, agent: Agent, resume: str | bool) -> None:
        self.users = 0
        """The calls that run in it or wait for it."""
        self.last_used = time.monotonic()
        self.chat = agent.conversation(resume=resume, approve=self._ask, on_event=_log_notice)
        self._resources = AsyncExitStack()
        self.opening = asyncio.create_task(self._resources.enter_async_context(self.chat))
        self._turn = asyncio.Lock()
        self._asker: Ask | None = None

    @asynccontextmanager
    async def held(self, asker: Ask) -> AsyncIterator[Conversation]:
        self.users += 1
        try:
            await asyncio.shield(self.opening)
            async with self._turn:
                self._asker = asker
                yield self.chat
        finally:
            self.users -= 1
            self.last_used = time.monotonic()

    async def close(self) -> None:
        await asyncio.wait([self.opening])
        await self._resources.aclose()

    async def _ask(self, request: ApprovalRequested) -> bool | str:
        assert self._asker
        return await self._asker(request)


class Kernels:
    """The one named "" opens with the server, and lasts as long."""

    def __init__(self, settings: Settings) -> None:
        setup = set_up(settings)
        self.agent, self.has_model = setup.agent, setup.model_was_named
        self.agent.tools = [each for each in self.agent.tools if not _is_this_server(each)]
        if not self.has_model:
            _leave_out_borrowers(self.agent)
            if not self.agent.code:
                raise MidstreamError(
                    "With --no-code there is only the agent to offer. Add --model."
                )
            if self.agent.env is not None:
                raise MidstreamError("Only the agent is shown an --env, not run_code. Add --model.")
            if self.agent.skills:
                warn("Only the agent's tasks get skills, so these are not used. Add --model.")
        self._resume = setup.resume
        self._kernels: dict[str, Kernel] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        self._kernels[""] = first = Kernel(self.agent, self._resume)
        await first.opening

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self._kernels.values()), *self._closing)

    @property
    def tools(self) -> tuple[Tool, ...]:
        return self._kernels[""].chat.tools

    def get(self, name: str) -> Kernel:
        if not _NAME.fullmatch(name):
            raise MidstreamError("A kernel's name has up to 64 letters, digits, and . _ or -.")
        kernel = self._kernels.get(name)
        if kernel and not (kernel.opening.done() and kernel.opening.exception()):
            return kernel
        if not kernel and len(self._kernels) >= MAX_KERNELS:
            self._make_room()
        self._kernels[name] = Kernel(self.agent, resume=False)
        return self._kernels[name]

    def _make_room(self) -> None:
        cutoff = time.monotonic() - IDLE_SECONDS
        idle = {
            name: kernel.last_used
            for name, kernel in self._kernels.items()
            if name and not kernel.users and kernel.last_used <= cutoff
        }
        if not idle:
            raise MidstreamError(
                f"All {MAX_KERNELS} kernels were used in the last hour. Share one, or try later."
            )
        closing = asyncio.create_task(self._kernels.pop(min(idle, key=idle.__getitem__)).close())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)


def _is_this_server(member: object) -> bool:
    """`--mcp` may name the client's own file, which lists us. We would start ourselves for ever."""
    ours = sys.argv[1:]
    return isinstance(member, McpServer) and bool(ours) and list(member.args[-len(ours) :]) == ours


def _leave_out_borrowers(agent: Agent) -> None:
    """A role with no model of its own would load the default one."""
    borrowers = [each for each in agent.tools if isinstance(each, Agent) and each.model is None]
    for role in borrowers:
        warn(f"The role {role.name} is left out, as it has no model. Add --model.")
    agent.tools = [each for each in agent.tools if each not in borrowers]


def _log_notice(event: Event) -> None:
    if isinstance(event, Notice):
        warn(event.text)
