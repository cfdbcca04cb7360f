"""An agent's roles, and theirs in turn."""

from dataclasses import replace
from typing import TYPE_CHECKING

from midstream.kernel.sandbox.settings import Sandbox, strings
from midstream.tools.mcp_server import McpServer
from midstream.tools.tool import Tool

if TYPE_CHECKING:
    from midstream.agent import Agent


def roles(agent: "Agent") -> list["Agent"]:
    return [each for each in agent.tools if not isinstance(each, Tool | McpServer)]


def servers(agent: "Agent") -> list[McpServer]:
    return [each for each in agent.tools if isinstance(each, McpServer)]


def walk_agents(agent: "Agent") -> list["Agent"]:
    """The agent and every role that it can reach, once each."""
    found = [agent]
    for member in found:
        found += [role for role in dict.fromkeys(roles(member)) if role not in found]
    return found


def with_skills_readable(sandbox: Sandbox, agent: "Agent") -> Sandbox:
    """A skill may come with scripts and references for code to open."""
    folders = [each.skills for each in walk_agents(agent) if each.skills and each.skills.is_dir()]
    if not folders or sandbox.launcher:
        return sandbox
    return replace(sandbox, read=[*strings("read", sandbox.read), *folders])


def needs_own_kernel(role: "Agent") -> bool:
    """A kernel has one workspace and one sandbox, so a role that names either needs its own."""
    return role.kernel != "shared" or role.workspace is not None or role.sandbox is not None
