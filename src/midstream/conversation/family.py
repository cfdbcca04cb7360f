"""An agent's roles, and theirs in turn."""

from typing import TYPE_CHECKING

from midstream.tools.mcp_server import McpServer
from midstream.tools.tool import Tool

if TYPE_CHECKING:
    from midstream.agent import Agent


def roles(agent: "Agent") -> list["Agent"]:
    return [each for each in agent.tools if not isinstance(each, Tool | McpServer)]


def servers(agent: "Agent") -> list[McpServer]:
    return [each for each in agent.tools if isinstance(each, McpServer)]


def family(agent: "Agent") -> list["Agent"]:
    """The agent and every role that it can reach, once each."""
    found = [agent]
    for member in found:
        found += [role for role in dict.fromkeys(roles(member)) if role not in found]
    return found


def keeps_to_itself(role: "Agent") -> bool:
    """A kernel has one workspace and one sandbox, so a role that names either needs its own."""
    return role.kernel != "shared" or role.workspace is not None or role.sandbox is not None
