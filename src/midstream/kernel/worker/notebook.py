"""What models write from their habits in notebooks: `!command` and `%magic`."""

from __future__ import annotations

import os
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SPECIAL = re.compile(r"^([ \t]*)(?:(\w+) *= *)?(!|%%?)(?=[\w./~$])(.*)$", re.MULTILINE)
IGNORED = ("matplotlib", "load_ext", "reload_ext", "autoreload", "config", "capture", "time")
PIP_INSTALL = re.compile(r"(?:python3? -m |uv )?pip3? install\b(.*)")


def translate(text: str) -> str:
    """Each such line as Python, on the same line."""

    def line(found: re.Match[str]) -> str:
        indent, name, mark, rest = found.groups()
        word, _, argument = rest.strip().partition(" ")
        run = f"__import__('sys').modules[{__name__!r}].shell"
        if mark == "!" or word in ("pip", "ls", "cat", "pwd", "mkdir"):
            call = f"{run}({rest!r}, globals(), {bool(name)})"
        elif word == "cd":
            call = f"__import__('os').chdir({argument.strip()!r})"
        elif word == "time" and mark == "%":
            call = argument
        elif word in IGNORED:
            call = "None"
        else:
            raise SyntaxError(
                f"{mark}{word} is IPython's. This is plain Python, or use a bash block."
            )
        return f"{indent}{name} = {call}" if name else indent + call

    return SPECIAL.sub(line, text)


def shell(command: str, names: dict[str, Any], captures: bool) -> list[str] | None:
    import subprocess

    command = re.sub(r"\{(\w+)\}", lambda found: str(names.get(found[1], found[0])), command)
    if (install := PIP_INSTALL.fullmatch(command.strip())) and supply(install[1], names):
        return None
    bash = "/bin/bash" if os.path.exists("/bin/bash") else None
    stdout = subprocess.PIPE if captures else None
    done = subprocess.run(command, shell=True, executable=bash, stdout=stdout, text=True)
    if done.returncode:
        print(f"[exit status {done.returncode}]", file=sys.stderr)
    return done.stdout.splitlines() if captures else None


def supply(arguments: str, names: dict[str, Any]) -> bool:
    """Have the host install plain requirements. Returns whether it could be asked."""
    import shlex

    ask, words = names["__builtins__"].get("request_access"), shlex.split(arguments)
    wanted = [word for word in words if word not in ("-q", "-qq", "--quiet", "-U", "--upgrade")]
    if not (ask and all(re.match(r"\w[^/]*$", word) for word in wanted)):
        return False
    for requirement in wanted:
        ask("package", requirement, "pip install")
    return True
