"""Tools: functions, MCP servers and call repair. Only the names in `__all__` are public."""

from midstream.tools.answer import aanswer_calls, answer_calls, as_history
from midstream.tools.mcp_server import McpServer

__all__ = ["McpServer", "aanswer_calls", "answer_calls", "as_history"]
