"""A sandbox that is ready to start interpreters, and to end them."""

import asyncio
import os
import sys
from asyncio.subprocess import Process
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from midstream.errors import MidstreamError, require_workspace
from midstream.guard.imports import watch
from midstream.kernel.sandbox import backends, fonts, git, landlock, launcher
from midstream.kernel.sandbox.domains import Domain
from midstream.kernel.sandbox.jobs import Job, running_jobs
from midstream.kernel.sandbox.monitor.plan import LaunchPlan
from midstream.kernel.sandbox.monitor.remove import remove_tree
from midstream.kernel.sandbox.paths import real, within
from midstream.kernel.sandbox.policy import Policy, make_policy, make_private, stamp, writable_roots
from midstream.kernel.sandbox.settings import Sandbox, granted_variables, strings
from midstream.kernel.sandbox.starting import kill_group, start, start_plan
from midstream.limits import Limits
from midstream.util.home import home
from midstream.util.private import make_private as make_private_folder
from midstream.util.private import storing

if TYPE_CHECKING:
    from midstream.kernel.sandbox.network import Network

_LAUNCHER_GRACE, _MONITOR_GRACE, _ASK_TIMEOUT, _MAX_OUTPUT = 2, 10, 60, 1 << 20


class Confinement:
    """Made by `confine`."""

    backend: str
    """`bubblewrap`, `landlock`, `seatbelt`, `launcher` or `unconfined`."""
    python: str
    policy: Policy | None = None
    """What is granted. A launcher has none, as it makes its own rules."""
    network: "Network | None" = None
    """Set if the code has a proxy."""
    why_no_proxy = "This sandbox has no proxy. Make it with ask=True, or with domains."

    def __init__(
        self, sandbox: Sandbox, workspace: Path, limits: Limits, watched: bool = True
    ) -> None:
        self._sandbox, self._workspace, self._limits = sandbox, workspace, limits
        self._processes: list[Process] = []
        self._private = make_private(sandbox, workspace)
        self._breach = self._private / "breach"
        self._closed = False
        self._end_watches: list[Callable[[], None]] = []
        if watched:
            self.watch()
        self._also_read: list[Path] = []
        self._packages: list[Path] = []
        """The folders of supplied packages, the first of which outranks the rest."""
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

    def change(self, sandbox: Sandbox) -> None:
        """Hold what starts from now on to other grants. If they are refused, nothing changes."""
        if self.backend not in backends.BY_NAME:
            raise MidstreamError(f"That has no effect on code that runs {self.backend}.")
        self.policy = self._make_policy(sandbox)
        self._sandbox = sandbox
        self.watch()

    async def has(self, package: str) -> bool:
        from midstream.kernel.sandbox import packages

        installed = (await self.ask(packages.SURVEY)).splitlines()[1:]
        return packages.is_among(packages.parse([package])[0], installed)

    async def add_package(self, package: str, notify: Callable[[str], None]) -> None:
        """Supply it to the interpreters that are running, too."""
        from midstream.kernel.sandbox import packages

        if not self._sandbox.askable:
            raise MidstreamError("This sandbox takes no more packages. Make it with ask=True.")
        survey = await self.ask(packages.SURVEY)
        if folder := await packages.supply(packages.parse([package]), survey, notify):
            packages.link_into(self._private / "added", folder, survey)

    def jobs(self) -> list[Job]:
        return list(running_jobs(each.pid for each in self._processes if each.returncode is None))

    async def stop_processes(self) -> None:
        async with self._changing:
            processes, self._processes = self._processes, []
            for process in processes:  # Before any wait, which may be cancelled.
                self._ask_to_exit(process)
            await asyncio.gather(*map(self._wait_or_kill, processes))

    async def close(self) -> None:
        self._closed = True
        try:
            await self.stop_processes()
            if self.network:
                await self.network.close()
        finally:
            self.unwatch()
            remove_tree(str(self._private))

    @property
    def temp(self) -> Path | None:
        """The code's temporary folder, unless a launcher keeps it out of our reach."""
        return self._private / "home" if self.policy else None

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
        if not sandbox.unconfined:
            git.copy_settings(self._workspace, self._private / "home")
        self._also_read = list(read)
        if sandbox.askable or self.backend == "seatbelt":
            self._make_room_for_packages()
        if (sandbox.domains or sandbox.askable) and not (sandbox.network or sandbox.unconfined):
            self._start_network()
        self.policy = self._make_policy(sandbox)
        self.python = str(self.policy.python)
        if not sandbox.unconfined:
            fonts.supply(self.policy)
        if sandbox.packages:
            from midstream.kernel.sandbox import packages

            wanted = packages.parse(strings("packages", sandbox.packages))
            if folder := await packages.supply(wanted, await self.ask(packages.SURVEY), notify):
                self._packages.insert(0, folder)
                self.policy = self._make_policy(sandbox)

    def _make_room_for_packages(self) -> None:
        """Links can be added to this folder while the code runs."""
        (added := self._private / "added" / "bin").mkdir(parents=True)
        self._packages.append(added.parent)
        with storing(home()):
            self._also_read.append(make_private_folder(home() / "packages"))
        if self.backend == "seatbelt":  # matplotlib asks it for fonts, and would wait 20 s.
            (added / "system_profiler").symlink_to("/usr/bin/false")

    def _start_network(self) -> None:
        from midstream.kernel.sandbox.network import Network

        if self.backend == "landlock" and not landlock.can_copy_sockets():
            self.why_no_proxy = (
                "Under Landlock, a proxy needs pidfd_getfd, which is forbidden here. "
                "Install bubblewrap, or pass --allow-network."
            )
            if self._sandbox.domains:
                raise MidstreamError(self.why_no_proxy)
            return
        self.network = Network(self._private, own_loopback=self.backend == "bubblewrap")
        self.network.proxy.allowed.update(
            map(Domain.parse, strings("domains", self._sandbox.domains))
        )
        self.network.start()

    def _make_policy(self, sandbox: Sandbox) -> Policy:
        policy = make_policy(
            sandbox, self._workspace, self._private, [*self._also_read, *self._packages]
        )
        if self.backend == "landlock":
            landlock.check(policy)
        env = dict(policy.env)
        for name, inner in ("PYTHONPATH", ""), ("PATH", "bin"):
            if self._packages:
                firsts = [str(folder / inner) for folder in self._packages]
                env[name] = os.pathsep.join(filter(None, [*firsts, env.get(name)]))
        if network := self.network:
            env |= network.variables()
            policy = replace(policy, proxy_port=network.port, ports=network.ports)
        return replace(policy, env=env)

    def watch(self) -> None:
        """From now on, the host distrusts what changes where the code can write."""
        sandbox = self._sandbox
        if not (sandbox.unconfined or sandbox.read_only):
            self._end_watches.append(watch(map(str, writable_roots(sandbox, self._workspace))))

    def unwatch(self) -> None:
        while self._end_watches:
            self._end_watches.pop()()

    @property
    def runs_only_trusted_files(self) -> bool:
        """Whether an interpreter's start can run nothing that sandboxed code wrote."""
        if not self.policy or self._sandbox.unconfined:
            return False
        python, writable = self.policy.python, writable_roots(self._sandbox, self._workspace)
        is_writable = any(within(real(each), writable) for each in (python, python.parent))
        return not (is_writable or self._is_redirected)

    @property
    def may_share_caches(self) -> bool:
        """Whether all that it imports belongs to its interpreter, or was supplied by us."""
        return self.backend in backends.BY_NAME and not self._is_redirected

    @property
    def _is_redirected(self) -> bool:
        names = granted_variables(self._sandbox)
        return any(name.startswith(("PYTHON", "LD_", "MPL")) for name in names)

    def stamp(self) -> object:
        """It changes if a sandbox that was made now would differ from this one."""
        return self.policy and stamp(self.policy, self._sandbox)


async def confine(
    sandbox: Sandbox,
    workspace: Path,
    limits: Limits,
    notify: Callable[[str], None],
    read: Sequence[Path] = (),
    *,
    watched: bool = True,
) -> Confinement:
    """Pick a backend and an interpreter, and supply packages. `read` adds paths of our own."""
    require_workspace(workspace)
    confinement = Confinement(sandbox, workspace.absolute(), limits, watched)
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
