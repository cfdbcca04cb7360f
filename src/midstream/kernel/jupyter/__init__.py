"""Jupyter as a second Python backend. See docs/jupyter.md."""

import os
from collections.abc import Callable
from pathlib import Path

from midstream.kernel.protocol import Kernel
from midstream.kernel.sandbox import Sandbox
from midstream.limits import Limits

PREFIX = "jupyter:"


def is_jupyter(kernel: str) -> bool:
    return kernel.startswith(PREFIX) and bool(kernel.removeprefix(PREFIX).strip())


def connection_file(kernel: str) -> Path | None:
    """The file that `jupyter:PATH.json` names. `None` for any other kernel."""
    name = kernel.removeprefix(PREFIX).strip()
    if not (is_jupyter(kernel) and name.lower().endswith(".json")):
        return None
    from midstream.kernel.jupyter.targets import find_connection

    return find_connection(name)


def anchored(kernel: str, folder: Path) -> str:
    """With a relative path starting at `folder`, unless it is a bare name that is not there."""
    name = kernel.removeprefix(PREFIX).strip()
    path = folder / os.path.expanduser(name)
    is_path = name.lower().endswith(".json") and (os.sep in name or os.path.exists(path))
    return f"{PREFIX}{path}" if is_jupyter(kernel) and is_path else kernel


async def start_jupyter(
    kernel: str, workspace: Path, sandbox: Sandbox, limits: Limits, notify: Callable[[str], None]
) -> Kernel:
    from midstream.kernel.jupyter.attached import attach
    from midstream.kernel.jupyter.started import start_kernelspec

    if file := connection_file(kernel):
        return await attach(file, workspace, sandbox, limits, notify)
    name = kernel.removeprefix(PREFIX).strip()
    return await start_kernelspec(name, workspace, sandbox, limits, notify)
