"""What one agent's steps can reach."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex
from typing import Any, Literal

from midstream.events import ApprovalRequested, Event
from midstream.kernel.protocol import Binding, Kernel
from midstream.limits import Limits
from midstream.runtime.environment import World
from midstream.tools.tool import Tool
from midstream.tools.toolset import ToolSet

ProtocolName = Literal["fence", "native"]


@dataclass(frozen=True, kw_only=True)
class Scope:
    protocol: ProtocolName
    callable: ToolSet
    """The functions that code may call."""
    offered: ToolSet
    """The tools that native calls may name."""
    bindings: Sequence[Binding]
    limits: Limits
    workspace: Path
    kernel: Kernel | None
    emit: Callable[[Event], None]
    needs_approval: Callable[[Tool], bool]
    ask: Callable[[ApprovalRequested], Awaitable[tuple[bool, str]]]
    before_effects: Callable[[], Coroutine[Any, Any, None]]
    """Awaited before anything that may change the workspace."""
    world: World | None = None
    memory: "Memory" = field(default_factory=lambda: Memory())


@dataclass
class Memory:
    """What a step needs to know of earlier steps in its task."""

    attempts: set[int] = field(default_factory=set)
    """A hash of each block that ran, with its output or its failing."""
    broken_off: list[str] = field(default_factory=list)
    """The statements that ran in a block whose stream then broke off."""


@dataclass(frozen=True)
class Caller:
    """What our own tools, roles among them, know of the call that they serve."""

    id: str
    scope: Scope
    shares_kernel: bool


caller: ContextVar[Caller] = ContextVar("caller")


class RoleTool(Tool):
    """Another agent, as a tool. Its time is its own, and it must be cut before its caller is."""

    own_kernel = False


def new_id() -> str:
    return token_hex(6)
