"""What the sandbox may reach, as it changes in the middle of a conversation."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from midstream.errors import MidstreamError
from midstream.events import AccessGranted, Event, Notice, TaskEnded, TaskStarted
from midstream.kernel.client import PythonKernel
from midstream.kernel.sandbox.diagnosis import diagnose
from midstream.kernel.sandbox.domains import Domain
from midstream.kernel.sandbox.grants import REQUEST_ACCESS, Grant, granted_by
from midstream.kernel.sandbox.jobs import Job, stop_job
from midstream.kernel.sandbox.settings import Sandbox, strings
from midstream.runtime.kernels import KernelHandle
from midstream.tools.approval import Allow
from midstream.util.home import home
from midstream.util.private import make_private, storing, write_private

if TYPE_CHECKING:
    from midstream.kernel.sandbox.network import Network

Asker = Callable[[Grant, str], Awaitable[Allow | None]]
_FROM_NEXT_BLOCK = (
    "That applies from the next block on. Variables are kept, and background jobs end."
)


class Permissions:
    """One kernel's grants. A folder applies from the next block, and any other at once."""

    def __init__(
        self, handle: KernelHandle, emit: Callable[[Event], None], news: list[str]
    ) -> None:
        self._handle, self._emit, self._news = handle, emit, news
        self.grants: dict[Grant, Allow | None] = dict.fromkeys(granted_by(handle.spec.sandbox))
        """Each with how long it lasts, or `None` if it comes from the settings."""
        self._logged: dict[Grant, None] = {}
        self._refused: set[str] = set()
        self._asker: Asker | None = None
        self._turn = asyncio.Lock()

    @property
    def read_only(self) -> bool:
        return self._handle.spec.sandbox.read_only

    @property
    def python(self) -> str:
        """The interpreter that runs the code, if it is known."""
        kernel = self._handle.kernel
        return kernel.confinement.python if isinstance(kernel, PythonKernel) else ""

    @property
    def earlier(self) -> list[Grant]:
        """What this conversation had before it was resumed, and has no longer."""
        return [each for each in self._logged if each not in self.grants]

    async def allow(self, grant: Grant | str, lasts: Allow = Allow.CONVERSATION) -> str:
        """Grant `pypi.org`, `/data`, `write /out`, `package pandas` or `port 3000`."""
        grant = Grant.parse(grant) if isinstance(grant, str) else grant
        said = await self._apply(grant, lasts)
        self._news.append(f"The user has changed the sandbox. {said}")
        return said

    async def revoke(self, grant: Grant | str) -> str:
        """Take a grant back. Says what changed."""
        grant = Grant.parse(grant) if isinstance(grant, str) else grant
        if grant not in self.grants:
            raise MidstreamError(f"The sandbox has no grant to {grant}.")
        if self.grants.pop(grant) is Allow.ALWAYS:
            self._remember(grant, keep=False)
        if grant.kind == "package":
            return f"{grant.target} stays until this conversation is closed."
        self._withdraw(grant)
        self._news.append(said := f"The sandbox may no longer {grant}.")
        return said

    async def set_read_only(self, read_only: bool) -> str:
        """Have the sandbox keep the workspace from being written, or stop doing so."""
        if read_only != self.read_only:
            self._reconfine(replace(self._handle.spec.sandbox, read_only=read_only))
            self._news.append(f"The workspace is now {'read-only' if read_only else 'writable'}.")
        return "The workspace is read-only." if read_only else "The workspace can be changed."

    def jobs(self) -> list[Job]:
        return self._kernel.confinement.jobs()

    def stop_job(self, pid: int) -> None:
        if not (job := next((each for each in self.jobs() if each.pid == pid), None)):
            raise MidstreamError(f"The sandbox has no job {pid}.")
        stop_job(pid)
        self._news.append(f"The user stopped the background job: {job.command}")

    async def start(self) -> None:
        """Take charge of the proxy, and give what the user has allowed here for good."""
        kernel = self._handle.kernel
        if isinstance(kernel, PythonKernel) and (network := kernel.confinement.network):
            network.proxy.consider, network.proxy.on_refused = self._consider, self._report_refusal
        for grant in self._remembered() if self._handle.spec.sandbox.ask is True else ():
            try:
                await self._apply(grant, Allow.ALWAYS, quietly=True)
            except MidstreamError as error:
                self._emit(Notice(f"The sandbox may not {grant}, as it could before. {error}"))

    def observe(self, event: Event) -> None:
        """Given each event, logged or live."""
        match event:
            case AccessGranted(kind, target):
                with suppress(MidstreamError):
                    self._logged[Grant.parse(f"{kind} {target}")] = None
            case TaskStarted(roles=()):
                self._refused.clear()
            case TaskEnded(roles=()):
                for grant in [each for each, lasts in self.grants.items() if lasts is Allow.ONCE]:
                    del self.grants[grant]
                    self._withdraw(grant)

    def log_grants(self) -> None:
        """So that a resume can offer those of the flags too."""
        for grant in list(self.grants) if self._handle.spec.sandbox.ask else ():
            if grant not in self._logged and self.grants[grant] is not Allow.ONCE:
                self._emit(AccessGranted(grant.kind, grant.target))

    @contextmanager
    def asking(self, asker: Asker) -> Iterator[None]:
        """While a statement runs, this is who asks the person."""
        before, self._asker = self._asker, asker
        try:
            yield
        finally:
            self._asker = before

    async def request(self, grant: Grant, reason: str) -> str | None:
        """Ask the person, unless they have answered in this task. `None` is a no."""
        async with self._turn:
            if grant in self.grants:
                return ""
            may_ask = grant.kind in self._handle.spec.sandbox.askable and not grant.is_private
            if not (may_ask and self._asker) or str(grant) in self._refused:
                return None
            if grant.kind == "package" and await self._kernel.confinement.has(grant.target):
                return ""
            if lasts := await self._asker(grant, reason):
                return await self._apply(grant, lasts)
            self._refused.add(str(grant))
            return None

    def explain(self, failure: str, can_ask: bool) -> str:
        """For the model, if the sandbox caused this failure. The person is told too."""
        kernel = self._handle.kernel
        if not (isinstance(kernel, PythonKernel) and (policy := kernel.confinement.policy)):
            return ""
        if not (found := diagnose(failure, policy, kernel.backend)):
            return ""
        if found.request and can_ask:
            return f"{found.cause} To ask the user: {REQUEST_ACCESS}({found.request}, reason)."
        if found.flag:
            self._emit(Notice(f"{found.cause} To allow it: {found.flag}"))
        return found.cause

    @property
    def _kernel(self) -> PythonKernel:
        kernel = self._handle.kernel
        if not isinstance(kernel, PythonKernel) or self._handle.notebook:
            raise MidstreamError("This conversation's code does not run in Midstream's sandbox.")
        return kernel

    @property
    def _network(self) -> "Network":
        if not (network := self._kernel.confinement.network):
            raise MidstreamError(self._kernel.confinement.why_no_proxy)
        return network

    async def _apply(self, grant: Grant, lasts: Allow, *, quietly: bool = False) -> str:
        sandbox, said = self._handle.spec.sandbox, f"The sandbox may now {grant}."
        if grant.kind == "package":
            notify = self._handle.notify
            await self._kernel.confinement.add_package(grant.target, notify)
            said = f"{grant.target} can now be imported."
        elif grant.kind in ("read", "write"):
            paths = [*strings(grant.kind, getattr(sandbox, grant.kind)), grant.target]
            self._reconfine(replace(sandbox, **{grant.kind: paths}))  # type: ignore[arg-type]
            said += f" {_FROM_NEXT_BLOCK}"
        elif sandbox.network or sandbox.unconfined:
            said = "The sandbox already has all of the network."
        elif grant.kind == "domain":
            self._network.proxy.allowed.add(Domain.parse(grant.target))
        else:
            outside = self._network.open_port(int(grant.target))
            said = f"Port {grant.target} of the sandbox is at http://localhost:{outside}"
            if self._kernel.backend == "seatbelt":
                self._reconfine(sandbox)
                said += f" {_FROM_NEXT_BLOCK}"
        # Only the proxy can take a grant back without a restart.
        self.grants[grant] = (
            Allow.CONVERSATION if lasts is Allow.ONCE and grant.kind != "domain" else lasts
        )
        if not quietly:
            if lasts is Allow.ALWAYS:
                self._remember(grant, keep=True)
            self.log_grants()
        return said

    def _withdraw(self, grant: Grant) -> None:
        sandbox, network = self._handle.spec.sandbox, self._kernel.confinement.network
        if grant.kind in ("read", "write"):
            paths = [each.target for each in self.grants if each.kind == grant.kind]
            self._reconfine(replace(sandbox, **{grant.kind: paths}))  # type: ignore[arg-type]
        elif network and grant.kind == "domain":
            network.proxy.allowed.discard(Domain.parse(grant.target))
        elif network:
            network.close_port(int(grant.target))

    def _reconfine(self, sandbox: Sandbox) -> None:
        self._kernel.reconfine(sandbox)
        self._handle.spec = replace(self._handle.spec, sandbox=sandbox)

    async def _consider(self, domain: Domain) -> None:
        usual = domain.port in (80, 443)
        with suppress(MidstreamError):
            await self.request(Grant("domain", domain.host if usual else str(domain)), "")

    def _report_refusal(self, domain: Domain) -> None:
        name = domain.host if domain.port in (80, 443) else str(domain)
        if name not in self._refused:
            self._refused.add(name)
            said = f"The sandbox refused a connection to {name}."
            self._news.append(f"{said} Only the user can allow it. The network itself is fine.")
            self._emit(Notice(f"{said} To allow it: --allow-domain {name}", "warning"))

    def _remembered(self) -> list[Grant]:
        return [Grant(*each) for each in _read_lasting().get(str(self._handle.workspace), ())]  # type: ignore[arg-type]

    def _remember(self, grant: Grant, *, keep: bool) -> None:
        kept = [each for each in self._remembered() if each != grant] + [grant] * keep
        lasting = _read_lasting() | {
            str(self._handle.workspace): [[g.kind, g.target] for g in kept]
        }
        with storing(home()):
            make_private(home())
            write_private(_lasting_file(), json.dumps(lasting, indent=1).encode())


def _lasting_file() -> Path:
    return home() / "grants.json"


def _read_lasting() -> dict[str, list[list[str]]]:
    """By workspace: the grants that the user has made for good."""
    try:
        return dict(json.loads(_lasting_file().read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise MidstreamError(
            f"{_lasting_file()} cannot be read: {error}. Fix or delete it."
        ) from None
