"""What a conversation holds while it is open, and its agent and roles share."""

import asyncio
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from midstream.events import Notice
from midstream.kernel.pool import new_temporary_folder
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
from midstream.tools.toolbox import Function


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


def temporary_workspace(stack: AsyncExitStack, folder: Path | None = None) -> Path:
    folder = folder or new_temporary_folder()
    stack.push_async_callback(asyncio.to_thread, shutil.rmtree, folder, ignore_errors=True)
    return folder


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
