"""The host's side of shell, JavaScript and TypeScript blocks. See docs/languages.md."""

import json
import os
import shutil
import site
import sys
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Any

from midstream.errors import MidstreamError, missing_extra
from midstream.reply.pieces import Language

SOURCES = Path(__file__).with_name("worker") / "languages"


@cache
def find_deno() -> Path | None:
    """The one that pip installed beside us, or else one on PATH. Every kernel's start asks."""
    folders = [f"{prefix}/bin" for prefix in (sys.prefix, site.USER_BASE) if prefix]
    folders += filter(os.path.isabs, os.get_exec_path())
    found = shutil.which("deno", path=os.pathsep.join(folders))
    program = Path(os.path.realpath(found)) if found else None
    # The sandbox may read it, so a link that the code has planted must lead to nothing else.
    return program if program and program.name == "deno" else None


def grants() -> list[Path]:
    return [deno] if (deno := find_deno()) else []


def runs_javascript() -> bool:
    from importlib.util import find_spec

    grammars = ("tree_sitter_javascript", "tree_sitter_typescript")
    return bool(find_deno()) and all(map(find_spec, grammars))


@cache
def _source(name: str) -> str:
    return (SOURCES / name).read_text("utf-8")


def foreign(language: Language) -> dict[str, Any]:
    """What the worker needs to open a block: modules, a class in the last, and its options."""
    if language == "shell":
        modules = {name: _source(f"{name}.py") for name in ("child", "shell")}
        return {"modules": modules, "name": "ShellBlock"}
    if language not in ("javascript", "typescript"):
        raise MidstreamError(f"This kernel runs Python, shell and JavaScript, not {language}.")
    from midstream.reply.syntax import grammar

    absent = missing_extra("JavaScript or TypeScript", "js")
    if not grammar(language):
        raise absent
    return {
        "modules": {name: _source(f"{name}.py") for name in ("child", "deno")},
        "name": "DenoBlock",
        "driver": _source("driver.js"),
        "program": str(find_deno() or "deno"),
        "absent": str(absent),
    }


def preparer(language: Language, tools: Collection[str]) -> Callable[[str], str]:
    """Turns a statement into the text that the worker is sent."""
    if language in ("python", "shell"):
        return str
    from midstream.kernel.rewrite import rewrite

    return lambda text: json.dumps(rewrite(language, text, tools))


def lost(used: Collection[Language], standby: bool) -> str:
    """What the worker's death has done to the other languages."""
    said = []
    if "shell" in used:
        said.append(
            "A new shell has the folder, variables and functions from before the block."
            if standby
            else "The shell's folder, variables and functions are gone."
        )
    if "javascript" in used or "typescript" in used:
        said.append("JavaScript's variables are gone.")
    return " ".join(said)
