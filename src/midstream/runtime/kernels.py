"""Where code runs: a workspace, its sandbox, and a kernel that starts when first needed."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from midstream.errors import MidstreamError, require_workspace
from midstream.kernel.jupyter import connection_file, is_jupyter, start_jupyter
from midstream.kernel.pool import lease_kernel
from midstream.kernel.protocol import Kernel
from midstream.kernel.sandbox import Sandbox
from midstream.limits import Limits

_VARIABLES_LISTED = 60


@dataclass(frozen=True)
class KernelSpec:
    """All that is needed to start a kernel. `kind` is an agent's `kernel` setting."""

    workspace: Path
    sandbox: Sandbox
    limits: Limits
    kind: str
    temporary: bool = False
    """Whether the workspace is an empty folder that was made for it."""


Notify = Callable[[str], None]
KernelFactory = Callable[[KernelSpec, Notify], Awaitable[tuple[Kernel, asyncio.Task[None] | None]]]
"""Gives a kernel and, if it is still coming up, the task that starts it."""


async def new_kernel(spec: KernelSpec, notify: Notify) -> tuple[Kernel, asyncio.Task[None] | None]:
    settings = spec.workspace, spec.sandbox, spec.limits, notify
    if is_jupyter(spec.kind):
        return await start_jupyter(spec.kind, *settings), None
    kernel = await lease_kernel(*settings, temporary=spec.temporary)
    return kernel, kernel.first_start


class KernelHandle:
    """Owns one kernel, from before it starts until it is closed."""

    def __init__(self, spec: KernelSpec, factory: KernelFactory, notify: Notify) -> None:
        require_workspace(spec.workspace)
        self.spec, self.workspace = spec, spec.workspace
        self.kernel: Kernel | None = None
        self.starting: asyncio.Task[None] | None = None
        self.notebook = connection_file(spec.kind)
        self._factory, self.notify = factory, notify
        self._told: dict[str, str] = {}

    def another(self, spec: KernelSpec) -> "KernelHandle":
        return KernelHandle(spec, self._factory, self.notify)

    async def begin(self) -> Kernel:
        """Returns once the sandbox is chosen. The kernel may be asleep until it is needed."""
        if self.kernel is None:
            self.kernel, self.starting = await self._factory(self.spec, self.notify)
        return self.kernel

    async def start(self) -> Kernel:
        kernel = await self.begin()
        kernel.wake()
        if self.starting:
            await asyncio.shield(self.starting)
        return kernel

    async def beside_start(
        self, work: Awaitable[None], fail: Callable[[BaseException], None]
    ) -> None:
        """Await work while the kernel comes up. If that goes wrong, `fail` is told at once."""

        def check(start: asyncio.Task[None]) -> None:
            if not start.cancelled() and (error := start.exception()):
                fail(error)

        if starting := self.starting:
            starting.add_done_callback(check)
        await work
        if starting and self.kernel and not self.kernel.asleep:
            await asyncio.wait([starting])
            check(starting)

    @property
    def never_started(self) -> bool:
        start = self.starting
        return bool(start and (not start.done() or start.cancelled() or start.exception()))

    def is_attached_to(self, notebook: Path | None) -> bool:
        return notebook is not None and notebook == self.notebook

    async def news(self) -> str:
        """What to add to a task, if a notebook's owner has changed its variables."""
        if self.notebook and self.kernel:
            with suppress(MidstreamError):  # Opening the next block reports a lost kernel.
                if (found := await self.kernel.variables()) != self._told:
                    self._told = found
                    listed = describe_variables(found)
                    return f"\n\nYou share the user's notebook, which holds:\n{listed}"
        return ""

    async def close(self) -> None:
        if self.kernel:
            await self.kernel.close()


def describe_variables(variables: dict[str, str]) -> str:
    newest = list(variables.items())[-_VARIABLES_LISTED:]
    lines = [f"{name}: {shape}" for name, shape in newest]
    if hidden := len(variables) - len(newest):
        lines.append(f"and {hidden} more, which dir() lists")
    return "\n".join(lines) or "(none)"
