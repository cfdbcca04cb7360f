"""A sandbox that is ready to start interpreters."""

import asyncio
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from midstream.kernel.sandbox import bubblewrap
from midstream.kernel.sandbox.policy import Policy, make_policy
from midstream.kernel.sandbox.settings import Sandbox
from midstream.limits import Limits


class Confinement:
    def __init__(self, policy: Policy) -> None:
        self.backend = "bubblewrap"
        self.python = str(policy.python)
        self.breach: str | None = None
        self._policy = policy
        self._processes: list[asyncio.subprocess.Process] = []

    async def spawn(self, arguments: Sequence[str]) -> asyncio.subprocess.Process:
        pipe = asyncio.subprocess.PIPE
        command = ["bwrap", *bubblewrap.options(self._policy), self.python, *arguments]
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=pipe, env={}, start_new_session=True
        )
        self._processes.append(process)
        return process

    async def close(self) -> None:
        for process in self._processes:
            if process.returncode is None:
                process.kill()
                await process.wait()
        shutil.rmtree(self._policy.private, ignore_errors=True)


async def confine(
    sandbox: Sandbox,
    workspace: Path,
    limits: Limits,
    notify: Callable[[str], None],
    read: Sequence[Path] = (),
) -> Confinement:
    private = Path(tempfile.mkdtemp(prefix="midstream-")).resolve()
    (private / "home").mkdir()
    return Confinement(make_policy(sandbox, workspace, private, read))
