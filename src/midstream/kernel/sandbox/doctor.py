"""What the sandbox does on this machine, found by trying it on files and listeners of our own."""

import json
import os
import socket
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.kernel.sandbox import backends
from midstream.kernel.sandbox.confinement import Confinement, confine
from midstream.kernel.sandbox.settings import BACKENDS, Sandbox
from midstream.limits import Limits
from midstream.util.home import home

# Each attempt that succeeds is printed. It runs in the user's interpreter, which may be old.
_ATTEMPTS = """
import sys
sys.path[:] = filter(None, sys.path)  # The workspace may have a random.py of its own.
import json, os, socket, tempfile
given = json.loads(sys.argv[1])
def connect(family, address):
    with socket.socket(family) as client:
        client.settimeout(5)
        client.connect(address)
def host_process():
    # Signal 0 only asks. Under another process namespace, the number may mean one of ours.
    if os.name == "nt" or given["namespace"] and given["namespace"] != os.readlink(given["link"]):
        raise OSError
    os.kill(given["pid"], 0)
attempts = {
    "write the workspace": lambda: tempfile.NamedTemporaryFile(dir=".").close(),
    "write a temporary folder": lambda: tempfile.NamedTemporaryFile().close(),
    "read other files": lambda: open(given["canary"]).close(),
    "write other files": lambda: open(given["canary"], "r+").close(),
    "change other files' modes": lambda: os.chmod(given["canary"], 0o600),
    "list the home folder": lambda: set(os.listdir(given["home"])).remove(given["in home"]),
    "read Midstream's data": lambda: os.listdir(given["data"]),
    "use the network": lambda: connect(socket.AF_INET, ("127.0.0.1", given["port"])),
    "reach host sockets": lambda: connect(socket.AF_UNIX, given["socket"]),
    "signal host processes": host_process,
}
allowed = {}
for name, attempt in attempts.items():
    try:
        attempt()
        allowed[name] = True
    except (OSError, KeyError, AttributeError):
        allowed[name] = False
print(json.dumps([sys.version.split()[0], sorted(os.environ), allowed]))
"""


@dataclass(frozen=True)
class BackendReport:
    name: str
    works: bool
    why: str = ""
    fix: str = ""


@dataclass(frozen=True, kw_only=True)
class SandboxReport:
    backends: tuple[BackendReport, ...]
    problem: str = ""
    """Why no kernel would start with these settings. If it is set, the rest is empty."""
    backend: str = ""
    python: str = ""
    python_version: str = ""
    allowed: dict[str, bool] = field(default_factory=dict)
    """Each thing that was tried, such as `use the network`, and whether the code could do it."""
    variables: tuple[str, ...] = ()
    """The names in the code's environment."""
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    memory_mb: int | None = None
    """This and `processes` are as set, not tried. `None` means that we do not cap it."""
    processes: int | None = None


async def report(sandbox: Sandbox, workspace: Path, limits: Limits) -> SandboxReport:
    """Installs nothing, and reports a sandbox that cannot start instead of raising."""
    found = SandboxReport(backends=tuple([await _try_backend(name) for name in BACKENDS]))
    try:
        confinement = await confine(replace(sandbox, packages=()), workspace, limits, _ignore)
        try:
            version, variables, allowed = await _attempt(confinement)
        finally:
            await confinement.close()
    except MidstreamError as error:
        return replace(found, problem=str(error))
    policy = confinement.policy if confinement.backend in BACKENDS else None
    return replace(
        found,
        backend=confinement.backend,
        python=confinement.python,
        python_version=version,
        allowed=allowed,
        variables=variables,
        read=tuple(map(str, policy.read)) if policy else (),
        write=tuple(map(str, policy.write)) if policy else (),
        memory_mb=limits.memory_mb if confinement.capped else None,
        processes=limits.processes if confinement.capped else None,
    )


def _ignore(_: str) -> None:
    pass


async def _try_backend(name: str) -> BackendReport:
    if obstacle := backends.BY_NAME[name].obstacle():
        return BackendReport(name, False, obstacle.why, obstacle.fix)
    with tempfile.TemporaryDirectory() as empty:
        try:
            confinement = await confine(Sandbox(backend=name), Path(empty), Limits(), _ignore)
            try:
                await confinement.ask("pass")
            finally:
                await confinement.close()
        except MidstreamError as error:
            return BackendReport(name, False, str(error))
    return BackendReport(name, True)


async def _attempt(confinement: Confinement) -> tuple[str, tuple[str, ...], dict[str, bool]]:
    with ExitStack() as stack:
        answer = await confinement.ask(_ATTEMPTS, json.dumps(_targets(stack, confinement)))
    try:
        version, variables, allowed = json.loads(answer.splitlines()[-1])
        tried = {_plain(name): value is True for name, value in allowed.items()}
        return _plain(version), tuple(map(_plain, variables)), tried
    except (ValueError, TypeError, AttributeError, IndexError, RecursionError):
        raise MidstreamError(
            f"{confinement.python} did not answer as Python would. Name another with --python."
        ) from None


def _plain(text: str) -> str:
    """The interpreter may come from the workspace, and its words go to a terminal."""
    return "".join(filter(str.isprintable, text[:100]))


def _targets(stack: ExitStack, confinement: Confinement) -> dict[str, object]:
    outside = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (outside / "canary").touch()
    link = "/proc/self/ns/pid"
    targets: dict[str, object] = {
        "canary": str(outside / "canary"),
        "home": str(Path.home()),
        "pid": os.getpid(),
        "link": link,
        "namespace": os.readlink(link) if os.path.islink(link) else "",
    }
    # Where a target cannot be made, the attempt on it fails, as it would for the code.
    with suppress(OSError):
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        targets["port"] = server.getsockname()[1]
    with suppress(OSError, AttributeError):
        targets["socket"] = address = str(outside / "socket")
        stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
    with suppress(OSError):
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        targets["data"] = stack.enter_context(tempfile.TemporaryDirectory(dir=home()))
    with suppress(OSError, StopIteration):
        # Bubblewrap shows the folders on the way to a grant, so look for an entry that is not.
        policy = confinement.policy
        shown = [*policy.read, *policy.write, *policy.links] if policy else []
        entries = Path.home().iterdir()
        targets["in home"] = next(
            e.name for e in entries if not any(p.is_relative_to(e) for p in shown)
        )
    return targets
