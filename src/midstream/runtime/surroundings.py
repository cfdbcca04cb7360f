"""Tells a capable model where it is: the folder, system, interpreter, repository and sandbox."""

import os
import platform
import re
from contextlib import suppress
from datetime import date
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.kernel.client import PythonKernel
from midstream.kernel.sandbox.wording import describe
from midstream.runtime.kernels import KernelHandle
from midstream.text import join

_MAIN_PACKAGES = """
    numpy pandas polars pyarrow duckdb scipy scikit_learn statsmodels matplotlib seaborn plotly
    openpyxl pillow requests httpx beautifulsoup4 sqlalchemy torch django flask fastapi pytest
"""
# It runs in the sandbox, as git starts programs that a repository's config names.
_GIT_STATUS = """
import subprocess
command = ["git", "--no-optional-locks", "status", "--short", "--branch"]
print(subprocess.run(command, capture_output=True, text=True, timeout=5).stdout[:100_000])
"""
_CHANGES_LISTED = 15


async def describe_surroundings(handle: KernelHandle, *, can_ask: bool) -> str:
    """Call it once for a conversation, so that the prompt's prefix stays the same."""
    system = "macOS" if platform.system() == "Darwin" else platform.system()
    facts = [f"Folder: {handle.workspace}", f"System: {system}", f"Date: {date.today()}"]
    kernel = handle.kernel
    if not isinstance(kernel, PythonKernel) or handle.notebook:
        return join(*facts)
    if policy := kernel.confinement.policy:
        facts += _python(policy.python)
        if any(
            os.path.lexists(each / ".git") for each in (handle.workspace, *handle.workspace.parents)
        ):
            with suppress(MidstreamError):
                facts.append(_git(await kernel.confinement.ask(_GIT_STATUS)))
    return f"{join(*facts)}\n\n{describe(handle.spec.sandbox, can_ask, kernel.backend)}"


def _python(program: Path) -> list[str]:
    folders = sorted(program.parent.parent.glob("lib/python3.*/site-packages"))
    found = {}
    with suppress(OSError):
        for name in os.listdir(folders[-1]) if folders else ():
            if match := re.fullmatch(r"(\w+)-(\d[\w.]{0,12}).*\.dist-info", name):
                found[match[1].lower()] = match[2]
    main = [f"{name} {found[name]}" for name in _MAIN_PACKAGES.split() if name in found]
    version = folders[-1].parent.name.removeprefix("python") if folders else "3"
    return [f"Python {version}: {program}", f"Packages include: {', '.join(main)}" * bool(main)]


def _git(status: str) -> str:
    head, *changes = status.strip().splitlines() or [""]
    if not head.startswith("## "):
        return ""
    more = len(changes) - _CHANGES_LISTED
    listed = [each[:200] for each in changes[:_CHANGES_LISTED]] + [f"and {more} more"] * (more > 0)
    state = "with these changes:" if changes else "clean"
    return join(f"Git, when this conversation opened: {head[3:200]}, {state}", *listed)
