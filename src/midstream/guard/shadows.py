"""Finds what a task has left in the workspace that the program would run at its next start."""

import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder, all_suffixes
from pathlib import Path

from midstream.guard.imports import import_paths_in, is_untrusted

_SUFFIXES = tuple(all_suffixes())


def next_start_hazards(workspace: Path) -> list[str]:
    """A sentence for each untrusted file that would shadow a module, or is part of the program."""
    folder = os.path.realpath(workspace)
    exposed = import_paths_in(folder)
    others = [each for each in sys.path if os.path.realpath(each) not in exposed]
    found = {}
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.startswith(folder + os.sep) and is_untrusted(file):
            found[file] = "has changed, and this program runs it"
    for entry in exposed:
        with suppress(OSError):
            for name in os.listdir(entry):
                module_name, file = name.partition(".")[0], os.path.join(entry, name)
                if not name.endswith(_SUFFIXES):
                    module_name, file = name, os.path.join(file, "__init__.py")
                if module_name.isidentifier() and _shadows(file, module_name, others):
                    found[file] = f"would be imported in place of the module {module_name}"
    return [
        f"{os.path.relpath(file, folder)} {what}, outside the sandbox, at the next start. "
        "Check it or remove it before then."
        for file, what in found.items()
    ]


def _shadows(file: str, name: str, path: list[str]) -> bool:
    if not (os.path.exists(file) and is_untrusted(file)):
        return False
    return name in sys.stdlib_module_names or PathFinder.find_spec(name, path) is not None
