"""Imports packages before any code runs, so that the code's own imports take no time."""

from __future__ import annotations

import glob
import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from typing import Any

from .bytecode import BytecodeCache
from .environment import WORKSPACE

MOST_ENTRIES = 2000


def warm(modules: list[str], bytecode: str) -> dict[str, Any]:
    """Returns those that were imported, and the list of fonts and the bytecode if they are new."""
    whole_path, had_fonts, imported = list(sys.path), font_lists(), []
    sys.path[:] = [entry for entry in whole_path if entry != WORKSPACE]
    try:
        with BytecodeCache(bytecode) as cache:
            for name in () if shadows_a_package() else modules:
                with suppress(Exception):  # The code's own import will raise it again.
                    import_module(name)
                    imported.append(name)
    finally:
        sys.path.insert(whole_path.index(WORKSPACE), WORKSPACE)
    reply = {"imported": imported, "bytecode": cache.save(), "name": "", "fonts": ""}
    for path in () if had_fonts else font_lists():
        with open(path, encoding="utf-8") as file:
            reply.update(name=os.path.basename(path), fonts=file.read())
    return reply


def font_lists() -> list[str]:
    home = glob.escape(os.path.expanduser("~"))
    places = (".cache/matplotlib", ".matplotlib")
    return [path for each in places for path in glob.glob(f"{home}/{each}/fontlist-*.json")]


def shadows_a_package() -> bool:
    """If so, the code's import would find the workspace's module, and ours must not."""
    entries = os.listdir(WORKSPACE)
    names = (
        entry.partition(".")[0]
        for entry in entries
        if entry.endswith((".py", ".so")) or os.path.isfile(f"{WORKSPACE}/{entry}/__init__.py")
    )
    return len(entries) > MOST_ENTRIES or any(map(PathFinder.find_spec, filter(None, names)))
