"""Checks a program that the host is about to start, such as an MCP server."""

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.guard import imports

_PYTHONS = re.compile(r"(python|pypy)[\d.]*t?|uvx?|pipx|poetry|pdm|hatch")
# What a launcher reads from its folder, to decide what it runs.
_SETTINGS = {
    ("npx", "npm", "pnpm", "pnpx", "yarn", "bun", "bunx"): (
        *(".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", "package.json"),
        *("node_modules", "node_modules/.bin"),
    ),
    ("uv", "uvx", "poetry", "pdm", "hatch"): (
        *("pyproject.toml", "uv.toml", "uv.lock", ".python-version", "setup.py"),
        *(".venv/pyvenv.cfg", ".venv/bin/python"),
    ),
    ("deno",): ("deno.json", "deno.jsonc", "package.json"),
}
_CODE = (".py", ".pyz", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php", ".jar", ".dll")
_FOLDERS_PASSED = 20


def find_program(name: str) -> str | None:
    """As `shutil.which`, but it passes over a program that sandboxed code may have written."""
    found = (shutil.which(name, path=folder) for folder in os.get_exec_path())
    return next((each for each in found if each and not imports.is_untrusted(each)), None)


def guarded_environment(
    command: str, arguments: Sequence[str], cwd: str | None, env: Mapping[str, str]
) -> dict[str, str]:
    """The variables to start it with. Raises `MidstreamError` if it would run untrusted files."""
    folder = Path(cwd or "").absolute()
    named = folder / command if os.sep in command else shutil.which(command, path=env.get("PATH"))
    name = Path(command).name.removesuffix(".exe")
    files = [folder / each for each in arguments if each.endswith(_CODE)]
    files += [folder / each for names, read in _SETTINGS.items() if name in names for each in read]
    for file in filter(None, [named, *files]):
        if imports.is_untrusted(os.fspath(file)):
            raise MidstreamError(
                f"{file} changed while the model's code could write it. Check it, and restart"
            )
    if not (imports.periods and (_PYTHONS.fullmatch(name) or _is_python_script(named))):
        return dict(env)
    site = os.fspath(Path(__file__).with_name("site"))
    path = os.pathsep.join(filter(None, [site, env.get("PYTHONPATH")]))
    return {**env, "PYTHONPATH": path, "MIDSTREAM_GUARD": json.dumps(_latest_periods(folder))}


def _latest_periods(cwd: Path) -> dict[str, list[list[float]]]:
    """A variable's size is limited, so it holds the program's own folder and the latest others."""
    folders = list(imports.periods)
    kept = {*folders[-_FOLDERS_PASSED:], *filter(cwd.resolve().is_relative_to, folders)}
    return {each: imports.periods.get(each, []) for each in kept}


def _is_python_script(path: str | Path | None) -> bool:
    try:
        with open(path or "", "rb") as file:
            start = file.read(200)
    except OSError:
        return False
    return start.startswith(b"#!") and b"python" in start
