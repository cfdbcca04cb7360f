"""An agent's settings, as the runtime reads them, and the tree of roles that they describe."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Any, ClassVar, Final, Literal, TypeVar

from midstream.environment import Environment
from midstream.kernel.sandbox.settings import Sandbox, strings
from midstream.limits import Limits
from midstream.models.protocol import Model
from midstream.tools.approval import Approve
from midstream.tools.context import Context
from midstream.tools.mcp_server import McpServer
from midstream.tools.tool import Tool

ProtocolName = Literal["fence", "native"]
Instructions = str | Callable[..., str | Awaitable[str]]
Check = Callable[..., str | bool | Awaitable[str | bool | None] | None]


@dataclass(frozen=True)
class ToolCall:
    """A call, as `around_call` sees it."""

    tool: str
    arguments: dict[str, Any]
    """Validated, as the function gets them."""
    read_only: bool
    context: Context


AroundCall = Callable[[ToolCall, Callable[[], Awaitable[Any]]], Awaitable[Any]]


class Temporary(Enum):
    TEMPORARY = "temporary"

    def __repr__(self) -> str:
        return "TEMPORARY"


TEMPORARY: Final = Temporary.TEMPORARY
"""As `workspace=`: each conversation gets an empty folder, which is deleted when it closes."""


@dataclass(init=False, repr=False, eq=False, match_args=False)
class AgentSettings:
    """The attributes of an `Agent`, which checks and documents them."""

    model: Model | None
    name: str
    description: str
    instructions: Instructions
    tools: list[Any]
    """Each is a `Tool`, an `Agent` or an `McpServer`."""
    toolbox: Path | None
    skills: Path | None
    docs: tuple[Any, ...]
    embeddings: str | None
    reranker: str | None
    learn: bool | Path
    env: Environment | Callable[[], Environment] | None
    protocol: ProtocolName | None
    output: Any
    workspace: Path | None
    temporary: bool
    """Whether the workspace was given as `TEMPORARY`."""
    sandbox: Sandbox | None
    limits: Limits
    kernel: str
    code: bool
    read_only: bool
    ask: tuple[str, ...]
    approve: Approve | None
    check: Check | None
    around_call: AroundCall | None
    aids: frozenset[str]
    log: bool
    store: str | None
    _acts: ClassVar[bool] = True
    """Whether it gets its environment's actions. If not, it only observes."""


A = TypeVar("A", bound=AgentSettings)


def roles(agent: AgentSettings) -> list[AgentSettings]:
    return [each for each in agent.tools if isinstance(each, AgentSettings)]


def servers(agent: AgentSettings) -> list[McpServer]:
    return [each for each in agent.tools if isinstance(each, McpServer)]


def walk_agents(agent: A) -> list[A]:
    """The agent and every role that it can reach, once each."""
    found: list[Any] = [agent]
    for member in found:
        found += [role for role in dict.fromkeys(roles(member)) if role not in found]
    return found


def sandbox_for(agent: AgentSettings, inherited: Sandbox | None = None) -> Sandbox:
    """A role's own sandbox cannot lift its caller's `read_only`."""
    sandbox = agent.sandbox or inherited or Sandbox()
    read_only = agent.read_only or (inherited and inherited.read_only)
    return replace(sandbox, read_only=True) if read_only else sandbox


def only_reads(agent: AgentSettings) -> bool:
    """Whether a call of this role can have no effect, and so may start early."""
    return agent.read_only and not any(
        each.env or each.ask or servers(each) or not all(map(_is_harmless, each.tools))
        for each in walk_agents(agent)
    )


def _is_harmless(tool: object) -> bool:
    return not isinstance(tool, Tool) or (tool.read_only and not tool.approve)


def with_skills_readable(sandbox: Sandbox, agent: AgentSettings) -> Sandbox:
    """A skill may come with scripts and references for code to open."""
    folders = [each.skills for each in walk_agents(agent) if each.skills and each.skills.is_dir()]
    if not folders or sandbox.launcher:
        return sandbox
    return replace(sandbox, read=[*strings("read", sandbox.read), *folders])


def needs_own_kernel(role: AgentSettings) -> bool:
    """A kernel has one workspace and one sandbox, so a role that names either needs its own."""
    names_either = role.workspace or role.temporary or role.sandbox or role.read_only
    return role.kernel != "shared" or bool(names_either)
