"""What one sandbox may reach, in terms that every backend can enforce."""

import functools
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.kernel.sandbox import git
from midstream.kernel.sandbox.interpreter import HOST_PYTHON, find_interpreter
from midstream.kernel.sandbox.paths import links_to, outermost, real, within
from midstream.kernel.sandbox.settings import Sandbox, granted_variables, strings
from midstream.kernel.sandbox.toolchains import Toolchains, find_toolchains
from midstream.util.home import home

# /etc is named piece by piece, as it holds secrets too, and root owns them.
_ETC = """
    alternatives fonts gai.conf group host.conf hosts ld.so.cache ld.so.conf ld.so.conf.d
    ld-musl-aarch64.path ld-musl-x86_64.path locale.alias localtime magic matplotlibrc mime.types
    nsswitch.conf os-release passwd protocols resolv.conf services terminfo timezone
    ca-certificates crypto-policies pki/ca-trust pki/tls/cert.pem pki/tls/certs pki/tls/openssl.cnf
    ssl/cert.pem ssl/certs ssl/openssl.cnf
"""
_LINUX = """
    /usr /bin /sbin /lib /lib32 /lib64 /nix/store /var/cache/fontconfig
    /sys/devices/system/cpu /sys/devices/system/node /sys/kernel/mm/transparent_hugepage
"""
_MACOS = """
    /usr /bin /sbin /nix/store /System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes
    /Library/Apple /Library/Developer/CommandLineTools /Library/Fonts /Library/Frameworks
    /Applications/Xcode.app /opt/homebrew/bin /opt/homebrew/Cellar /opt/homebrew/lib
    /opt/homebrew/opt /opt/homebrew/share /opt/homebrew/etc/ca-certificates
    /var/db/dyld /var/db/timezone /var/select /etc/apache2/mime.types
"""
HANDOVER = Path("/run/midstream/socket")
"""Where bubblewrap's sandbox finds the socket that leads to the proxy."""
_INNER_GIT = ("modules", "worktrees")
_RUN_BY_GIT = ("hooks", "config", "config.worktree", "commondir")
_PATH = ("/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")


@dataclass(frozen=True)
class Obstacle:
    """What keeps a backend from working."""

    why: str
    fix: str = ""


@dataclass(frozen=True)
class Policy:
    """Every path but `python` is free of links."""

    workspace: Path
    python: Path
    private: Path
    """A folder of ours. The code gets only the parts of it that a backend hands over."""
    read: tuple[Path, ...]
    write: tuple[Path, ...]
    guarded: tuple[Path, ...]
    """Parts of `write` that the host runs unasked, to keep read-only where the backend can."""
    hidden: Path | None
    """Our own data, if it lies in `read` or `write`. Grants inside it still hold."""
    links: dict[Path, str]
    """The links that lead to the grants, for a backend that builds its own file tree."""
    network: bool
    env: dict[str, str]
    proxy_port: int = 0
    """Where on its loopback the code reaches the host's proxy, if there is one."""
    ports: tuple[int, ...] = ()
    """Those that it may listen on, for a backend that must know them at its start."""


def writable_roots(sandbox: Sandbox, workspace: Path) -> list[Path]:
    """The workspace and the `write` grants, free of links."""
    grants = map(os.path.expanduser, strings("write", sandbox.write))
    return [real(workspace), *map(real, grants)]


def make_private(sandbox: Sandbox, workspace: Path) -> Path:
    """Out of the code's reach, as what lies in it decides what the next start runs and mounts."""
    reach = [] if sandbox.unconfined else writable_roots(sandbox, workspace)
    for parent in map(real, (tempfile.gettempdir(), "/tmp", "/var/tmp")):
        if not within(parent, reach):
            with suppress(OSError):
                return Path(tempfile.mkdtemp(prefix="midstream-", dir=parent))
    raise MidstreamError(
        "The sandbox needs a temporary folder that you can write and the model's code cannot. "
        "Set TMPDIR to one outside the workspace and the write grants."
    )


def make_policy(
    sandbox: Sandbox, workspace: Path, private: Path, extra: Sequence[Path] = ()
) -> Policy:
    named = {
        kind: [_existing(item) for item in strings(kind, getattr(sandbox, kind))]
        for kind in ("read", "write")
    }
    temp = private / "home"
    write = [real(workspace), temp, *map(real, named["write"])]
    data = real(home())
    if not sandbox.unconfined:
        _refuse_wide_workspace(write[0], granted=write[2:])
        _refuse_writable_links([*named["read"], *named["write"], home().absolute()], write)
    python = os.fspath(sandbox.python) if sandbox.python else None
    interpreter = find_interpreter(python, write[0], () if sandbox.unconfined else write)
    system, system_links = _system()
    wanted = [*named["read"], *(path.absolute() for path in extra)]
    toolchains = find_toolchains(system, write, data)
    wanted += toolchains.read
    read = [*filter(os.path.exists, system), *map(real, wanted), *interpreter.needs]
    links = system_links | interpreter.links
    for path in (*wanted, *named["write"], workspace.absolute()):
        links |= links_to(path)
    if data in (*read, *write) and not sandbox.unconfined:
        raise MidstreamError(
            f"{data} holds Midstream's own data, which the code may not reach. "
            "Set MIDSTREAM_HOME to another folder."
        )
    workspace = write[0]
    if sandbox.read_only:
        read, write = [*read, *write], [temp]
    writable = _roots(write, data)
    return Policy(
        workspace=workspace,
        python=interpreter.path,
        private=private,
        read=tuple(path for path in _roots(read, data) if not _covered(path, writable, data)),
        write=writable,
        guarded=_guarded(write),
        hidden=data if within(data, [*read, *write]) else None,
        links=links,
        network=sandbox.network,
        env=_environment(interpreter.path, private, toolchains, sandbox)
        | granted_variables(sandbox),
    )


def stamp(policy: Policy, sandbox: Sandbox) -> object:
    """What a policy depends on that may change within a minute, found faster than the policy."""

    def identity(path: Path | str) -> object:
        with suppress(OSError):
            return (status := os.stat(os.path.expanduser(path))).st_dev, status.st_ino
        return None

    guarded = _guarded(writable_roots(sandbox, policy.workspace))
    named = [*strings("read", sandbox.read), *strings("write", sandbox.write)]
    paths: list[Path | str] = [policy.workspace, policy.workspace / ".venv", *guarded, *named]
    sites = policy.python.parent.parent.glob("lib/python3*/site-packages")
    changed = [each.stat().st_mtime_ns for each in sites]
    return dict(os.environ), guarded, list(map(identity, paths)), changed


@functools.cache
def _system() -> tuple[tuple[Path, ...], dict[Path, str]]:
    names = (_MACOS if sys.platform == "darwin" else _LINUX).split()
    names += [f"/etc/{name}" for name in _ETC.split()]
    if os.path.isdir("/etc"):  # Debian's interpreters and Java keep parts of themselves here.
        names += [f"/etc/{n}" for n in os.listdir("/etc") if n.startswith(("python3", "java-"))]
    paths = [Path(name) for name in names if os.path.exists(name)]
    links = {link: text for path in paths for link, text in links_to(path).items()}
    return outermost(map(real, paths)), links


def _existing(name: str) -> Path:
    path = Path(os.path.expanduser(name)).absolute()
    if not os.path.exists(path):
        raise MidstreamError(f"The sandbox cannot grant {path}: there is no such file or folder.")
    return path


def _refuse_wide_workspace(workspace: Path, granted: Sequence[Path]) -> None:
    if within(real(Path.home()), [workspace]) and not within(workspace, granted):
        raise MidstreamError(
            f"The workspace {workspace} would open your whole home folder, keys included, to the "
            "model's code. Work in a folder of its own (--workspace), or grant it by name: "
            f"Sandbox(write={str(workspace)!r})."
        )


def _refuse_writable_links(paths: Sequence[Path], write: Sequence[Path]) -> None:
    """Code from an earlier task may have put a link where a granted folder was."""
    for path in paths:
        for link in links_to(path):
            others = [root for root in write if root != real(path)]
            if within(link, write) and not within(real(path), others):
                raise MidstreamError(
                    f"{link} is a link that the model's code could have changed. "
                    f"If you trust it, name its target instead: {real(path)}"
                )


def _roots(paths: Sequence[Path], data: Path) -> tuple[Path, ...]:
    """Drop each grant that another covers. One around our data does not cover those inside it."""
    inside = {path for path in paths if within(path, [data])}
    return outermost(path for path in paths if path not in inside) + outermost(inside)


def _covered(path: Path, roots: Sequence[Path], data: Path) -> bool:
    return any(within(path, [r]) and within(r, [data]) == within(path, [data]) for r in roots)


def _guarded(write: Sequence[Path]) -> tuple[Path, ...]:
    folders = [root if os.path.isfile(root / "HEAD") else root / ".git" for root in write]
    folders += [
        each for folder in folders for kind in _INNER_GIT for each in folder.glob(f"{kind}/*")
    ]
    run = [folder / name for folder in folders for name in _RUN_BY_GIT]
    run += [root / ".git" for root in write if os.path.isfile(root / ".git")]
    ours = [real(sys.prefix), HOST_PYTHON.parent.parent, real(Path(__file__).parents[2])]
    return outermost(
        path
        for path in (*run, *ours)
        if within(path, write) and path not in write and os.path.exists(path) and real(path) == path
    )


def _environment(
    python: Path, private: Path, toolchains: Toolchains, sandbox: Sandbox
) -> dict[str, str]:
    temp, venv = private / "home", python.parent.parent
    if sys.platform == "win32":
        system = {name: os.environ[name] for name in ("SYSTEMROOT", "PATH", "PATHEXT", "COMSPEC")}
        return system | dict.fromkeys(("HOME", "USERPROFILE", "TEMP", "TMP"), str(temp))
    folders = os.get_exec_path() if sandbox.unconfined else toolchains.path
    folders = [str(python.parent), *folders, *filter(os.path.isdir, _PATH)]
    env = {
        "PATH": os.pathsep.join(dict.fromkeys(folders)),
        "HOME": str(Path.home() if sandbox.unconfined else temp),
        "TMPDIR": str(temp),
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        # A cache is trusted by its source's size and second, which a quick edit may not change.
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    for name, mark in ("VIRTUAL_ENV", "pyvenv.cfg"), ("CONDA_PREFIX", "conda-meta"):
        env |= {name: str(venv)} if os.path.exists(venv / mark) else {}
    if not (sandbox.network or sandbox.unconfined):  # They would retry for a minute.
        env |= {"npm_config_fetch_retries": "0", "PIP_RETRIES": "0"}
    if sys.platform == "darwin":  # Apple's own tools ignore TMPDIR, and add this to the usual one.
        env["DIRHELPER_USER_DIR_SUFFIX"] = f"{private.name}/{temp.name}"
    return env | git.variables() | toolchains.env
