"""What a conversation holds while it is open, and its agent and roles share."""

import asyncio
import shutil
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from midstream.events import Notice
from midstream.models.protocol import Model
from midstream.runtime.builtins import EDIT_FILE, FINAL_ANSWER, RUN_CODE
from midstream.runtime.bus import EventBus
from midstream.runtime.checkpoints import Checkpointer
from midstream.runtime.detached import DetachedCalls
from midstream.runtime.environment import EnvironmentSession
from midstream.runtime.kernels import KernelHandle
from midstream.runtime.permissions import Permissions
from midstream.runtime.settings import AgentSettings, servers, walk_agents
from midstream.search.docs import read_docs
from midstream.search.index import Entry
from midstream.search.skills import Skills
from midstream.tools.approval import Approve
from midstream.tools.executor import CallHook
from midstream.tools.mcp import ServerTools, connect
from midstream.tools.threads import is_lasting
from midstream.tools.toolbox import Function

_leases: Counter[tuple[int, asyncio.AbstractEventLoop]] = Counter()


@dataclass(kw_only=True)
class SharedResources:
    """Opened once for a conversation. The mappings have an entry for each agent that needs one."""

    id: str
    bus: EventBus
    checkpointer: Checkpointer
    permissions: Permissions
    """Those of the conversation's own kernel."""
    deps: Any
    approve: Approve | None
    ask: list[str]
    hooks: Sequence[CallHook]
    news: list[str]
    detached: DetachedCalls
    mcp_tools: Mapping[AgentSettings, ServerTools]
    toolboxes: Mapping[AgentSettings, Sequence[Function]]
    environments: Mapping[AgentSettings, EnvironmentSession]
    skills: Mapping[AgentSettings, Skills]
    docs: dict[AgentSettings, Sequence[Entry]] = field(default_factory=dict)

    def warn(self, text: str) -> None:
        self.bus.emit(Notice(text, "warning"))

    async def read_docs(self, agent: AgentSettings, handle: KernelHandle) -> None:
        if agent.docs and agent not in self.docs:
            found = await read_docs(agent.docs, handle.workspace, handle.start, self.bus.emit)
            self.docs[agent] = found


def temporary_workspace(stack: AsyncExitStack) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="midstream-workspace-")).resolve()
    stack.push_async_callback(asyncio.to_thread, shutil.rmtree, folder, ignore_errors=True)
    return folder


@asynccontextmanager
async def lease_models(agent: AgentSettings, model: Model) -> AsyncIterator[None]:
    """Close each model's connections once no conversation on this event loop needs them.

    Sync runs share a loop, so a hosted model keeps its connections from one to the next.
    """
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
            stays_open = is_lasting(loop) and getattr(models[key], "hosted", False)
            if not stays_open and (close := getattr(models[key], "aclose", None)):
                await close()


def hold_environments(
    agent: AgentSettings, stack: AsyncExitStack, seed: int | None
) -> dict[AgentSettings, EnvironmentSession]:
    """Agents that were given the same `env` share one session."""
    held: dict[int, EnvironmentSession] = {}
    for each in walk_agents(agent):
        if each.env is not None and id(each.env) not in held:
            held[id(each.env)] = session = EnvironmentSession(each.env, seed)
            stack.push_async_callback(session.close)
    return {each: held[id(each.env)] for each in walk_agents(agent) if each.env is not None}


async def connect_servers(
    agent: AgentSettings, stack: AsyncExitStack, notify: Callable[[str], None]
) -> dict[AgentSettings, ServerTools]:
    """Each agent's MCP tools. Agents that list the same servers share the connections."""
    users = [each for each in walk_agents(agent) if servers(each)]
    if not users:
        return {}
    own = [each for user in users for each in user.tools if each not in servers(user)]
    taken = {FINAL_ANSWER, RUN_CODE.name, EDIT_FILE.name, *(each.name for each in own)}
    connected: dict[tuple[int, ...], ServerTools] = {}
    tools = {}
    for user in users:
        key = tuple(map(id, servers(user)))
        if key not in connected:
            connected[key] = await stack.enter_async_context(connect(servers(user), notify, taken))
        tools[user] = connected[key]
    return tools
