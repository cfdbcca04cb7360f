"""Where code runs: a workspace, its sandbox, and a kernel that starts when first needed."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from midstream.errors import MidstreamError, require_workspace
from midstream.events import Event, Notice
from midstream.kernel.client import begin_kernel, start_kernel
from midstream.kernel.jupyter import connection_file, is_jupyter, start_jupyter
from midstream.kernel.protocol import Kernel
from midstream.kernel.sandbox import Sandbox
from midstream.limits import Limits
from midstream.runtime.prompt import describe_variables


class Place:
    def __init__(self, workspace: Path, sandbox: Sandbox, limits: Limits, kind: str) -> None:
        require_workspace(workspace)
        self.workspace, self.sandbox, self._limits = workspace, sandbox, limits
        self.kernel: Kernel | None = None
        self.starting: asyncio.Task[None] | None = None
        """What `begin` left under way."""
        self.kind = kind
        """An agent's `kernel`."""
        self.notebook = connection_file(kind)
        self._seen: dict[str, str] = {}
        self._told: dict[str, str] = {}

    async def start(self, emit: Callable[[Event], None]) -> Kernel:
        if self.kernel is None:
            start = partial(start_jupyter, self.kind) if is_jupyter(self.kind) else start_kernel
            self.kernel = await start(
                self.workspace, self.sandbox, self._limits, lambda text: emit(Notice(text))
            )
        return self.kernel

    async def begin(self, emit: Callable[[Event], None]) -> None:
        """Like `start`, but our own kernel comes up while the model is asked."""
        if is_jupyter(self.kind):
            await self.start(emit)
            return
        self.kernel = kernel = await begin_kernel(
            self.workspace, self.sandbox, self._limits, lambda text: emit(Notice(text))
        )
        self.starting = kernel.first_start

    @property
    def never_started(self) -> bool:
        start = self.starting
        return bool(start and (not start.done() or start.cancelled() or start.exception()))

    def is_attached_to(self, notebook: Path | None) -> bool:
        return notebook is not None and notebook == self.notebook

    async def look_around(self) -> None:
        """A notebook's owner changes its variables between tasks."""
        if self.notebook and self.kernel:
            with suppress(MidstreamError):  # Opening the next block reports a lost kernel.
                self._seen = await self.kernel.variables()

    def news(self) -> str:
        """What to add to a task, if the notebook's variables are not as the model was last told."""
        if self._seen == self._told:
            return ""
        self._told = self._seen
        return f"\n\nYou share the user's notebook, which holds:\n{describe_variables(self._seen)}"

    async def close(self) -> None:
        if self.kernel:
            await self.kernel.close()
