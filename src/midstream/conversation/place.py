"""Where code runs: a workspace, its sandbox, and a kernel that starts when first needed."""

from collections.abc import Callable
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.events import Event, Notice
from midstream.kernel.client import start_kernel
from midstream.kernel.protocol import Kernel
from midstream.kernel.sandbox import Sandbox
from midstream.limits import Limits


class Place:
    def __init__(self, workspace: Path, sandbox: Sandbox, limits: Limits) -> None:
        if not workspace.is_dir():
            raise MidstreamError(f"The workspace {workspace} is not a folder. Create it first.")
        self.workspace, self.sandbox, self._limits = workspace, sandbox, limits
        self.kernel: Kernel | None = None

    async def start(self, emit: Callable[[Event], None]) -> Kernel:
        if self.kernel is None:
            self.kernel = await start_kernel(
                self.workspace, self.sandbox, self._limits, lambda text: emit(Notice(text))
            )
        return self.kernel

    async def close(self) -> None:
        if self.kernel:
            await self.kernel.close()
