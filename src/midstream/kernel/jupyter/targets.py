"""Finds what `jupyter:NAME` and `jupyter:PATH.json` name."""

import importlib.util
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from midstream.errors import MidstreamError, missing_extra
from midstream.kernel.sandbox.paths import links_to, real, within

MAX_BYTES = 2**16
PYTHON = re.compile(r"(python|pypy)[\d.]*t?")


@dataclass(frozen=True)
class Spec:
    argv: list[str]
    """An empty first word stands for the sandbox's interpreter."""
    env: dict[str, str]
    python: str | None
    """The interpreter that it names, if it starts one directly."""
    needs: list[Path]


def require_jupyter() -> None:
    if not importlib.util.find_spec("jupyter_client"):
        raise missing_extra("A Jupyter kernel", "jupyter")


def find_spec(name: str, writable: Sequence[Path]) -> Spec:
    """A kernelspec decides what the sandbox may read, so none is taken from `writable`."""
    require_jupyter()
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_core.paths import jupyter_path

    def is_safe(path: str) -> bool:
        absolute = Path(path).absolute()
        return not any(within(step, writable) for step in (real(absolute), *links_to(absolute)))

    manager = KernelSpecManager(kernel_dirs=list(filter(is_safe, jupyter_path("kernels"))))
    folder = manager.find_kernel_specs().get(name.lower())
    if folder is None:
        raise MidstreamError(
            f"There is no kernelspec {name!r} outside the workspace. There are: "
            f"{', '.join(sorted(manager.find_kernel_specs())) or 'none'}. "
            "Add one with: python -m ipykernel install --user --name NAME"
        )
    file = os.path.join(folder, "kernel.json")
    if os.path.lexists(file) and not is_safe(file):
        raise MidstreamError(f"{file} leads to where the model's code can write. Copy it instead.")
    try:
        spec = manager.get_kernel_spec(name)
        program, *arguments = (word.replace("{resource_dir}", folder) for word in spec.argv)
    except Exception as error:
        raise MidstreamError(f"{file} is not a usable kernelspec: {error}") from None
    if spec.language.lower() not in ("python", ""):
        raise MidstreamError(f"The kernelspec {name} runs {spec.language}. Name a Python one.")
    needs = [Path(folder)] if is_safe(folder) else []
    if not PYTHON.fullmatch(os.path.basename(program)):
        return Spec([program, *arguments], spec.env, None, needs)
    # To Jupyter, a bare `python` is the one that it runs in.
    return Spec(["", *arguments], spec.env, program if os.sep in program else None, needs)


def find_connection(name: str) -> Path:
    """A bare name is looked for where Jupyter keeps them, as `--existing` does."""
    require_jupyter()
    from jupyter_core.paths import jupyter_runtime_dir

    kept = os.path.join(jupyter_runtime_dir(), name)
    return real(kept if os.sep not in name and os.path.exists(kept) else os.path.expanduser(name))


def read_connection(path: Path) -> dict[str, Any]:
    fix = "In the notebook, the cell %connect_info shows the file's name."
    if not os.path.isfile(path):
        raise MidstreamError(f"There is no connection file {path}. {fix}")
    try:
        with path.open("rb") as file:
            connection = json.loads(file.read(MAX_BYTES))
        if type(connection["shell_port"]) is type(connection["control_port"]) is int:
            return dict(connection)
    except OSError as error:
        raise MidstreamError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError, TypeError, KeyError):
        pass
    raise MidstreamError(f"{path} is not a kernel's connection file. {fix}")
