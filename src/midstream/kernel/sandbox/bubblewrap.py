"""Linux namespaces: a file tree that holds only the grants, with its own processes and network."""

from pathlib import Path

from midstream.kernel.sandbox.paths import within
from midstream.kernel.sandbox.policy import Policy

ISOLATE = ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
TMP = Path("/tmp")


def options(policy: Policy) -> list[str]:
    words = [*ISOLATE, *(["--share-net"] if policy.network else [])]
    mounts = _mounts(policy)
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


def _mounts(policy: Policy) -> dict[Path, list[str]]:
    """How to make each path of the sandbox's tree."""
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
