"""An agent runtime that runs the model's code while the reply still streams."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from midstream.agent import Agent
    from midstream.errors import MidstreamError
    from midstream.kernel.sandbox import Sandbox
    from midstream.limits import Limits
    from midstream.tools.context import Abort, Context
    from midstream.tools.tool import Tool, tool

__all__ = ["Abort", "Agent", "Context", "Limits", "MidstreamError", "Sandbox", "Tool", "tool"]

# Imported on first use, so that `midstream --help` need not load the runtime.
_HOMES = {
    "Abort": "tools.context",
    "Agent": "agent",
    "Context": "tools.context",
    "Limits": "limits",
    "MidstreamError": "errors",
    "Sandbox": "kernel.sandbox",
    "Tool": "tools.tool",
    "tool": "tools.tool",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'midstream' has no attribute {name!r}")
        return getattr(import_module(f"midstream.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
