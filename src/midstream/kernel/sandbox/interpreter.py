"""Which interpreter runs the code, and what it must read, found from the layout of its files."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.kernel.sandbox.paths import links_to, real, within

IN_VENV = "Scripts/python.exe" if os.name == "nt" else "bin/python"

# Outside any venv, and fixed now: ours may lie in a workspace, where its links can be changed.
HOST_PYTHON = real(getattr(sys, "_base_executable", sys.executable))


@dataclass(frozen=True)
class Interpreter:
    path: Path
    needs: tuple[Path, ...]
    """What it reads to start and to import. No link in these is to be followed."""
    links: dict[Path, str]
    """The links by which it finds them."""


def find_interpreter(named: str | None, workspace: Path, writable: Sequence[Path]) -> Interpreter:
    """Whatever lies in `writable` may have been written by the model, and is never run here."""
    path = _choose(named, workspace)
    if not within(real(path), writable) and not _via_writable_link(path, writable):
        path = _behind_shim(path)
    venv = path.parent.parent
    needs, links, programs = [], links_to(path), [real(path)]
    if (venv / "pyvenv.cfg").is_file():
        if not within(real(venv), writable) and _via_writable_link(venv, writable):
            raise MidstreamError(
                f"{venv} is a link out of the workspace, which the sandbox does not follow. "
                f"If you trust it, name its target: --python {real(venv) / IN_VENV}"
            )
        needs += [real(venv) / name for name in ("pyvenv.cfg", "bin", "lib", "lib64", "share")]
        if home := _home_of(venv):
            links |= links_to(home)
            programs += [real(home / name) for name in ("python3", "python")]
    for program in dict.fromkeys(programs):
        needs += _installation(program)
    if not _via_writable_link(path, writable):
        needs.append(real(path))
    return Interpreter(
        path, tuple(p for p in set(needs) if os.path.exists(p) and real(p) == p), links
    )


def _choose(named: str | None, workspace: Path) -> Path:
    if named is None:
        path = workspace / ".venv" / IN_VENV
        if not os.path.lexists(path):
            return Path(sys.executable)
        if not os.path.isfile(path):
            raise MidstreamError(
                f"{path} leads nowhere. Make the .venv again, or name an interpreter with --python."
            )
        return path
    given = os.path.expanduser(named)
    found = shutil.which(os.path.join(given, IN_VENV)) or shutil.which(given)
    if not found:
        raise MidstreamError(
            f"There is no interpreter at {named!r}. Give --python a program or a venv's folder."
        )
    return Path(os.path.abspath(found))


def _via_writable_link(path: Path, writable: Sequence[Path]) -> bool:
    return any(within(link, writable) for link in links_to(path))


def _behind_shim(path: Path) -> Path:
    """pyenv and asdf put scripts on PATH, which need the home folder to find the real program."""
    if path.parent.name != "shims":
        return path
    question = [str(path), "-I", "-S", "-c", "import sys; print(sys.executable)"]
    answer = subprocess.run(question, capture_output=True, text=True, cwd=path.anchor)
    if answer.returncode:
        raise MidstreamError(f"{path} does not start. Give --python the interpreter's own path.")
    return Path(answer.stdout.strip())


def _home_of(venv: Path) -> Path | None:
    try:
        with open(venv / "pyvenv.cfg", encoding="utf-8-sig", errors="replace") as file:
            lines = file.read(65_536).splitlines()
    except OSError as error:
        raise MidstreamError(
            f"{venv / 'pyvenv.cfg'} cannot be read: {error.strerror}. "
            "Make the venv again, or name another interpreter with --python."
        ) from None
    for line in lines:
        key, _, value = line.partition("=")
        if key.strip().lower() == "home" and "\0" not in value and os.path.isabs(value.strip()):
            return Path(value.strip())
    return None


def _installation(program: Path) -> list[Path]:
    """The parts of the Python installation that holds this program, if one does.

    Never the whole prefix, which may be `~` or `~/.local`, and only with a standard library in
    it: so a forged link or pyvenv.cfg can point at nothing but another Python.
    """
    prefix = program.parent.parent
    if not program.name.startswith(("python", "pypy")) or not os.path.isfile(program):
        return []
    libraries = [
        prefix / name for name in ("lib", "lib64") if any(prefix.glob(f"{name}/py*/os.py"))
    ]
    if not libraries:
        return []
    if (prefix / "conda-meta").is_dir():
        return [prefix / name for name in ("bin", "lib", "share", "ssl", "etc/fonts")]
    if prefix.parent.parent.name == "Python.framework":
        return [prefix]
    shared = prefix.name == ".local" or prefix == real(Path.home())
    if shared:
        return [program, *(part for lib in libraries for part in lib.glob("*python3*"))]
    return [program.parent, *libraries, prefix / "lib"]
