"""Lets git work in the sandbox as it does for the user, without their credentials."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from midstream.guard.programs import find_program
from midstream.kernel.sandbox.paths import real, within

_KEPT = ("user.name", "user.email", "init.defaultbranch", "core.autocrlf", "pull.rebase")
_UNATTENDED = {"GIT_EDITOR": "true", "GIT_SEQUENCE_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}
_IDENTITY = [f"GIT_{who}_{what}" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")]


def variables() -> dict[str, str]:
    own = {name: os.environ[name] for name in _IDENTITY if name in os.environ}
    # git stops at a system file that exists but cannot be read.
    return {"GIT_CONFIG_NOSYSTEM": "1", "GIT_PAGER": "cat", "PAGER": "cat", **_UNATTENDED, **own}


def copy_settings(workspace: Path, home: Path) -> None:
    """Give the sandbox's `home`, which is still empty, the user's name and global ignores."""
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
    files = os.environ.get("GIT_CONFIG_GLOBAL"), Path.home() / ".gitconfig", folder / "config"
    settings = _global_settings(workspace) if any(f and os.path.isfile(f) for f in files) else {}
    lines = [
        '[{}]\n\t{} = "{}"\n'.format(
            *key.split("."), value.replace("\\", "\\\\").replace('"', '\\"')
        )
        for key in _KEPT
        if (value := settings.get(key)) and value.isprintable()
    ]
    if lines:
        (home / ".gitconfig").write_text("".join(lines), "utf-8")
    with suppress(OSError):
        named = Path(os.path.expanduser(settings.get("core.excludesfile") or folder / "ignore"))
        if named.is_absolute() and not within(named, [workspace]):
            ignores = named.read_bytes()
            (home / ".config/git").mkdir(parents=True)
            (home / ".config/git/ignore").write_bytes(ignores)


def _global_settings(workspace: Path) -> dict[str, str]:
    """It runs in the workspace, as `includeIf` may pick the name by folder. It starts no hook."""
    if not (git := find_program("git")):
        return {}
    command = [git, "--no-pager", "config", "--global", "--includes", "--list", "-z"]
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(command, cwd=workspace, capture_output=True, timeout=5).stdout
        return dict(each.partition("\n")[::2] for each in os.fsdecode(listed).split("\0"))
    return {}


def repository_outside(workspace: Path) -> tuple[list[Path], list[Path]]:
    """What git must read, and write, beyond a subfolder, a linked worktree or a submodule."""
    workspace = real(workspace)
    root = next((p for p in (workspace, *workspace.parents) if os.path.lexists(p / ".git")), None)
    if root is None or within(real(Path.home()), [root]) or os.path.islink(root / ".git"):
        return [], []
    if os.path.isdir(root / ".git"):
        return ([], []) if root == workspace else ([root], [root / ".git"])
    own = _pointer(root / ".git", "gitdir:")
    # The code may have written that file, so the folder that it names must point back.
    if not own or within(own, [root]):
        return [], []
    if _pointer(own / "gitdir") == root / ".git" and (common := _pointer(own / "commondir")):
        return [root], [common]
    return ([root], [own]) if _pointer(own / "config", "worktree =") == root else ([], [])


def _pointer(file: Path, label: str = "") -> Path | None:
    """The path that follows `label` on a line of one of git's files."""
    with suppress(OSError, ValueError):
        lines = file.read_text("utf-8").splitlines() if file.is_file() else ()
        for line in filter(lambda line: line.startswith(label), map(str.strip, lines)):
            return real(file.parent / line.removeprefix(label).strip())
    return None
