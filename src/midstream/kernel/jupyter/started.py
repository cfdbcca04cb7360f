"""A kernelspec, started inside the sandbox."""

import asyncio
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from midstream.kernel import languages
from midstream.kernel.client import PythonKernel, connected
from midstream.kernel.jupyter.relayed import relay_setup
from midstream.kernel.jupyter.targets import Spec, find_spec
from midstream.kernel.link import SupervisorLink
from midstream.kernel.sandbox import Confinement, Sandbox, confine
from midstream.kernel.sandbox.policy import writable_roots
from midstream.limits import Limits


async def start_kernelspec(
    name: str, workspace: Path, sandbox: Sandbox, limits: Limits, notify: Callable[[str], None]
) -> PythonKernel:
    spec = await asyncio.to_thread(find_spec, name, writable_roots(sandbox, workspace))
    if not (sandbox.python or sandbox.launcher):
        sandbox = replace(sandbox, python=spec.python or sys.executable)
    confinement = await confine(
        sandbox, workspace, limits, notify, [*spec.needs, *languages.grants()]
    )
    return await connected(StartedKernel(confinement, limits, spec))


class StartedLink(SupervisorLink):
    def _refusal(self, confinement: Confinement, why: str) -> str:
        fix = f"It needs ipykernel, in {confinement.python}."
        if confinement.backend != "unconfined":
            fix += (
                " If the sandbox is what stops it, grant its files with --allow-read,"
                " or run it with no sandbox: --unconfined."
            )
        return f"The Jupyter kernel did not start: {why!r}. {fix}"


class StartedKernel(PythonKernel):
    def __init__(self, confinement: Confinement, limits: Limits, spec: Spec) -> None:
        super().__init__(confinement, limits)
        self._setup = relay_setup() | {"argv": spec.argv, "env": spec.env, "workspace": ""}

    async def connect(self) -> None:
        self._link = await StartedLink.start(
            self.confinement, self._limits, self._receive, self._died, **self._setup
        )

    async def _fork(self) -> None:
        self._obstacle = "a Jupyter kernel cannot be forked"
