"""What a conversation holds while it is open: its journal, models, worlds and MCP servers."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from midstream.errors import MidstreamError
from midstream.models.protocol import Model
from midstream.runtime.builtins import EDIT_FILE, FINAL_ANSWER, RUN_CODE
from midstream.runtime.environment import World
from midstream.runtime.settings import servers, walk_agents
from midstream.store.log import Journal, Log
from midstream.tools.tool import Tool

if TYPE_CHECKING:
    from midstream.agent import Agent

_leases: Counter[tuple[int, asyncio.AbstractEventLoop]] = Counter()


def open_journal(workspace: Path, log: bool, resume: str | bool) -> Journal | None:
    if not log:
        if resume:
            raise MidstreamError("A conversation cannot be resumed with the log turned off.")
        return None
    store = Log()
    if not resume:
        return store.create(workspace)
    id = store.latest(workspace) if resume is True else resume
    if id is None:
        raise MidstreamError(f"There is no conversation to continue in {workspace}.")
    return store.open(id)


@asynccontextmanager
async def lease_models(agent: "Agent", model: Model) -> AsyncIterator[None]:
    """Close each model's connections once no conversation on this event loop needs them."""
    loop = asyncio.get_running_loop()
    models = {
        (id(each), loop): each for each in (model, *(a.model for a in walk_agents(agent))) if each
    }
    _leases.update(models.keys())
    try:
        yield
    finally:
        _leases.subtract(models.keys())
        for key in [key for key in models if not _leases[key]]:
            del _leases[key]
            if close := getattr(models[key], "aclose", None):
                await close()


def hold_worlds(agent: "Agent", stack: AsyncExitStack, seed: int | None) -> dict["Agent", World]:
    """Each agent's world. Agents that were given the same `env` share one."""
    held: dict[int, World] = {}
    for each in walk_agents(agent):
        if each.env is not None and id(each.env) not in held:
            held[id(each.env)] = world = World(each.env, seed)
            stack.push_async_callback(world.close)
    return {each: held[id(each.env)] for each in walk_agents(agent) if each.env is not None}


async def connect_servers(
    agent: "Agent", stack: AsyncExitStack, notify: Callable[[str], None]
) -> dict["Agent", Sequence[Tool]]:
    """Each agent's MCP tools. Agents that list the same servers share the connections."""
    users = [each for each in walk_agents(agent) if servers(each)]
    if not users:
        return {}
    from midstream.tools.mcp import connect

    own = [each for user in users for each in user.tools if each not in servers(user)]
    taken = {FINAL_ANSWER, RUN_CODE.name, EDIT_FILE.name, *(each.name for each in own)}
    connected: dict[tuple[int, ...], Sequence[Tool]] = {}
    tools = {}
    for user in users:
        key = tuple(map(id, servers(user)))
        if key not in connected:
            connected[key] = await stack.enter_async_context(connect(servers(user), notify, taken))
        tools[user] = connected[key]
    return tools
