"""Linux namespaces: a file tree that holds only the grants, with its own processes and network."""

import functools
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from midstream.kernel.sandbox import landlock, seccomp
from midstream.kernel.sandbox.monitor.plan import LaunchPlan
from midstream.kernel.sandbox.paths import within
from midstream.kernel.sandbox.policy import HANDOVER, Obstacle, Policy

ISOLATE = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
TMP = Path("/tmp")

Mounts = dict[Path, list[str]]
"""The options that make each path of the sandbox's tree."""


def obstacle() -> Obstacle | None:
    if problem := seccomp.obstacle():
        return problem
    if not (program := _program()):
        return Obstacle("bwrap is not installed", "install the package bubblewrap")
    return _trial(program)


def prepare(plan: LaunchPlan, policy: Policy) -> None:
    mounts = _mounts(policy)
    if os.stat(os.devnull).st_uid == os.geteuid():  # As their owner, it could change their modes.
        copies = _device_copies(policy.private)
        mounts |= copies
        plan.freeze_devices = not copies and _may_mount()
    options = b"".join(os.fsencode(word) + b"\0" for word in _options(policy, mounts))
    rules = seccomp.compile_rules(seccomp.common_rules(internet=True))
    plan.bubblewrap = (str(_program()), options, rules)
    plan.env = {}  # A granted variable must not act on bwrap itself.
    if policy.network and landlock.abi() >= landlock.SCOPES:
        plan.landlock = (0, landlock.SCOPE_ABSTRACT_SOCKETS, [])  # They come with the network.


def _program() -> str | None:
    """Never from a venv or a relative folder on PATH, where the code may have put its own."""
    folders = [
        folder
        for folder in os.get_exec_path()
        if os.path.isabs(folder) and not os.path.exists(os.path.join(folder, "..", "pyvenv.cfg"))
    ]
    folders.sort(key=lambda folder: folder not in ("/usr/bin", "/usr/local/bin", "/bin"))
    return shutil.which("bwrap", path=os.pathsep.join(folders))


@functools.cache
def _trial(program: str) -> Obstacle | None:
    tree = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    command = [program, *ISOLATE, *tree, "/bin/sh", "-c", ":"]
    try:
        trial = subprocess.run(command, input=b"", capture_output=True, env={}, timeout=20)
        if trial.returncode == 0:
            return None
        why = trial.stderr.decode(errors="replace").strip() or "bwrap failed"
    except (OSError, subprocess.TimeoutExpired) as error:
        why = str(error)
    return Obstacle(why, "allow user namespaces for bwrap (on Ubuntu, in an AppArmor profile)")


def _device_copies(private: Path) -> Mounts:
    """The quick way to protect the devices. It needs a file system that allows them."""
    mounts = {}
    try:
        folder = Path(tempfile.mkdtemp(dir=private))  # An earlier start may be mounting its own.
        for name in ("null", "zero", "full", "random", "urandom", "tty"):
            device, copy = os.stat(f"/dev/{name}"), folder / name
            os.mknod(copy, device.st_mode, device.st_rdev)
            mounts[Path("/dev", name)] = ["--dev-bind", str(copy)]
        (folder / "null").read_bytes()
    except OSError:
        return {}
    return mounts


def _may_mount() -> bool:
    sys_admin = 1 << 21
    with suppress(OSError):
        status = Path("/proc/self/status").read_bytes()
        return bool(int(status.partition(b"\nCapEff:")[2].split()[0], 16) & sys_admin)
    return False


def _options(policy: Policy, mounts: Mounts) -> list[str]:
    words = [*ISOLATE, *(["--share-net"] if policy.network else [])]
    for path in sorted(mounts, key=lambda path: path.parts):
        words += [*mounts[path], str(path)]
    for path, (kind, *_) in mounts.items():
        if kind in ("--tmpfs", "--dev", "--proc"):
            words += ["--remount-ro", str(path)]
    if Path("/") not in mounts:
        words += ["--remount-ro", "/"]
    for name, value in policy.env.items():
        words += ["--setenv", name, value]
    return [*words, "--chdir", str(policy.workspace)]


def _mounts(policy: Policy) -> Mounts:
    grants = (*policy.read, *policy.write)
    links = {link: text for link, text in policy.links.items() if not within(link, grants)}
    mounts = {Path("/proc"): ["--proc"], Path("/dev"): ["--dev"]}
    # Code expects to write these. On disk, they cannot be used to pass the cap on memory.
    for shared in (TMP, Path("/dev/shm")):
        if not within(shared, grants):
            (own := policy.private / shared.name).mkdir(exist_ok=True)
            mounts[shared] = ["--bind", str(own)]
            # The way to a grant is read-only, so a write beside it fails instead of vanishing.
            for path in (*grants, *links):
                if shared in path.parent.parents:
                    mounts[shared / path.relative_to(shared).parts[0]] = ["--tmpfs"]
    mounts |= {link: ["--symlink", text] for link, text in links.items()}
    if policy.proxy_port:
        mounts[HANDOVER.parent] = ["--ro-bind", str(policy.private / "network")]
    hidden = [policy.hidden] if policy.hidden else []
    # A mount cannot be renamed, so these keep what is guarded or hidden from being swapped.
    for path in (*policy.guarded, *hidden):
        mounts |= {up: ["--bind", str(up)] for up in path.parents if within(up, policy.write)}
    for path in policy.write:
        mounts[path] = ["--dev-bind" if within(path, [Path("/dev")]) else "--bind", str(path)]
    mounts |= {path: ["--ro-bind", str(path)] for path in (*policy.read, *policy.guarded)}
    for path in hidden:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        mounts[path] = ["--tmpfs"]
    return mounts
