"""An agent runtime that runs the model's code while the reply still streams."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from midstream.agent import Agent
    from midstream.errors import MidstreamError
    from midstream.kernel.sandbox import Sandbox
    from midstream.limits import Limits
    from midstream.runtime.conversation import Conversation
    from midstream.runtime.result import Result, TaskFailed
    from midstream.runtime.settings import TEMPORARY
    from midstream.tools.approval import LATER
    from midstream.tools.context import Abort, Context
    from midstream.tools.tool import Tool, tool

__all__ = [
    "LATER",
    "TEMPORARY",
    "Abort",
    "Agent",
    "Context",
    "Conversation",
    "Limits",
    "MidstreamError",
    "Result",
    "Sandbox",
    "TaskFailed",
    "Tool",
    "tool",
]

# Imported on first use, so that `midstream --help` need not load the runtime.
_HOMES = {
    "LATER": "tools.approval",
    "TEMPORARY": "runtime.settings",
    "Conversation": "runtime.conversation",
    "Result": "runtime.result",
    "TaskFailed": "runtime.result",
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
