"""A sandbox that is ready to start interpreters, and to end them."""

import asyncio
import os
import sys
from asyncio.subprocess import Process
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from midstream.errors import MidstreamError, require_workspace
from midstream.guard.imports import watch
from midstream.kernel.sandbox import backends, landlock, launcher
from midstream.kernel.sandbox.monitor.plan import LaunchPlan
from midstream.kernel.sandbox.monitor.remove import remove_tree
from midstream.kernel.sandbox.policy import Policy, make_policy, make_private, writable_roots
from midstream.kernel.sandbox.settings import Sandbox, strings
from midstream.kernel.sandbox.starting import kill_group, start, start_plan
from midstream.limits import Limits

_LAUNCHER_GRACE, _MONITOR_GRACE, _ASK_TIMEOUT, _MAX_OUTPUT = 2, 10, 60, 1 << 20


class Confinement:
    """Made by `confine`."""

    backend: str
    """`bubblewrap`, `landlock`, `seatbelt`, `launcher` or `unconfined`."""
    python: str
    policy: Policy | None = None
    """What is granted. A launcher has none, as it makes its own rules."""

    def __init__(self, sandbox: Sandbox, workspace: Path, limits: Limits) -> None:
        self._sandbox, self._workspace, self._limits = sandbox, workspace, limits
        self._processes: list[Process] = []
        self._private = make_private(sandbox, workspace)
        self._breach = self._private / "breach"
        self._closed = False
        trusted = sandbox.unconfined or sandbox.read_only
        self._end_watch = watch(() if trusted else map(str, writable_roots(sandbox, workspace)))
        self._changing = asyncio.Lock()
        """Held while processes start or end, so that `close` misses none."""

    @property
    def breach(self) -> str | None:
        """Which cap something was last killed for passing. `spawn` clears it; so does `= None`."""
        return self._breach.read_text() if os.access(self._breach, os.F_OK) else None

    @breach.setter
    def breach(self, _: None) -> None:
        self._breach.unlink(missing_ok=True)

    async def spawn(self, arguments: Sequence[str]) -> Process:
        """Run `python *arguments`. When it ends or is killed, so does all that it started."""
        async with self._changing:
            if self._closed:
                raise MidstreamError("This sandbox is closed.")
            self.breach = None
            command = [self.python, *arguments]
            if self.policy is None:
                command = [*launcher.command(self._sandbox, self._workspace), *command]
                env = launcher.environment(self._sandbox)
            elif self.capped:
                return await start_plan(self._plan(command, self.policy), self._processes)
            else:
                env = self.policy.env
            self._processes.append(process := await start(command, self._workspace, env))
            return process

    async def ask(self, program: str, *arguments: str) -> str:
        """What a short program prints. The interpreter may be a fake, so nothing is unbounded."""
        process = await self.spawn(["-c", program, *arguments])
        assert process.stdin and process.stdout and process.stderr
        process.stdin.close()
        try:
            async with asyncio.timeout(_ASK_TIMEOUT):
                output, errors = await asyncio.gather(_head(process.stdout), _head(process.stderr))
                if await process.wait() == 0:
                    return output
        except TimeoutError:
            errors = "it gave no answer"
        why = errors.strip().rpartition("\n")[2][:300]
        raise MidstreamError(
            f"{self.python} does not run in the sandbox: {why!r}. Name another with --python."
        )

    async def close(self) -> None:
        self._closed = True
        try:
            async with self._changing:
                processes, self._processes = self._processes, []
                for process in processes:  # Before any wait, which may be cancelled.
                    self._ask_to_exit(process)
                await asyncio.gather(*map(self._wait_or_kill, processes))
        finally:
            self._end_watch()
            remove_tree(str(self._private))

    @property
    def capped(self) -> bool:
        """Whether a monitor holds it to the limits on memory and processes."""
        return self.policy is not None and sys.platform != "win32"

    def _plan(self, command: list[str], policy: Policy) -> LaunchPlan:
        plan = LaunchPlan()
        plan.command, plan.env, plan.cwd = command, policy.env, str(policy.workspace)
        plan.host, plan.private, plan.breach = os.getpid(), str(self._private), str(self._breach)
        plan.memory_mb = int(min(self._limits.memory_mb, 2**40))
        plan.processes = int(min(self._limits.processes, 2**30))
        if self.backend in backends.BY_NAME:
            backends.BY_NAME[self.backend].prepare(plan, policy)
        return plan

    def _ask_to_exit(self, process: Process) -> None:
        if self.capped and process.stdin and process.returncode is None:
            process.kill()  # A monitor that runs beside it has no pipes, and follows by itself.
        # `wait` also waits for the pipes, which a reader may have left full. A launcher is ended
        # by closing its input too: killing Docker's client would leave the container running.
        for pipe in filter(None, map(_transport(process).get_pipe_transport, range(3))):
            pipe.close()

    async def _wait_or_kill(self, process: Process) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_MONITOR_GRACE if self.capped else _LAUNCHER_GRACE):
                await process.wait()
        kill_group(process)
        await process.wait()
        _transport(process).close()

    async def _prepare(self, notify: Callable[[str], None], read: Sequence[Path]) -> None:
        sandbox = self._sandbox
        if sandbox.launcher:
            launcher.command(sandbox, self._workspace)
            self.backend, self.python = "launcher", os.fspath(sandbox.python or "python3")
            return
        self.backend = "unconfined" if sandbox.unconfined else backends.choose(sandbox.backend)
        (self._private / "home").mkdir()
        self.policy = make_policy(sandbox, self._workspace, self._private, read)
        self.python = str(self.policy.python)
        if self.backend == "landlock":
            landlock.check(self.policy)
        if sandbox.packages:
            from midstream.kernel.sandbox import packages

            wanted = packages.parse(strings("packages", sandbox.packages))
            if folder := await packages.supply(wanted, await self.ask(packages.SURVEY), notify):
                policy = make_policy(sandbox, self._workspace, self._private, [*read, folder])
                env = policy.env | packages.search_paths(folder, policy.env)
                self.policy = replace(policy, env=env)


async def confine(
    sandbox: Sandbox,
    workspace: Path,
    limits: Limits,
    notify: Callable[[str], None],
    read: Sequence[Path] = (),
) -> Confinement:
    """Pick a backend and an interpreter, and supply packages. `read` adds paths of our own."""
    require_workspace(workspace)
    confinement = Confinement(sandbox, workspace.absolute(), limits)
    try:
        await confinement._prepare(notify, read)
    except BaseException:
        await confinement.close()
        raise
    return confinement


def _transport(process: Process) -> asyncio.SubprocessTransport:
    """A `Process` has no public way to close the pipes that it reads."""
    return process._transport  # type: ignore[attr-defined, no-any-return]


async def _head(stream: asyncio.StreamReader) -> str:
    try:
        content = await stream.readexactly(_MAX_OUTPUT)
    except asyncio.IncompleteReadError as ended:
        content = ended.partial
    return content.decode(errors="replace")
