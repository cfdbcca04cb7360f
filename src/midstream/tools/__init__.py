"""Tools: functions, MCP servers and call repair. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["McpServer", "aanswer_calls", "answer_calls", "as_history", "load_openapi"]

if TYPE_CHECKING:
    from midstream.tools.answer import aanswer_calls, answer_calls, as_history
    from midstream.tools.mcp_server import McpServer
    from midstream.tools.openapi import load_openapi
else:

    def __getattr__(name):
        """Load on first use, since `from midstream import tool` passes through here."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = {"McpServer": "mcp_server", "load_openapi": "openapi"}.get(name, "answer")
        return getattr(import_module(f"{__name__}.{module}"), name)
