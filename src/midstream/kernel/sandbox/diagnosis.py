"""Recognises an error that the sandbox caused. It goes by the policy, and reads no file."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from midstream.kernel.sandbox.paths import links_to, within
from midstream.kernel.sandbox.policy import Policy

_NO_NETWORK = re.compile(
    r"Temporary failure in name resolution|Name or service not known|EAI_AGAIN|ENOTFOUND"
    r"|Network is unreachable|Could not resolve host|nodename nor servname|dns error"
)
_CANNOT_WRITE = r"Read-only file system|EROFS|Permission denied|EACCES|Operation not permitted"
_FILE_ERROR = re.compile(
    rf"^.{{0,300}}(?:{_CANNOT_WRITE}|No such file|ENOENT|Cannot open).{{0,300}}$", re.M
)
_QUOTED = re.compile(r"['‘\"]([^'’\"\n]{1,300})['’\"]|(?:: |^)([^\s:'\"]{1,300})(?=: )")
_NO_MODULE = re.compile(r"No module named '(\w+)|optional dependency '(\w+)|`Import (\w+)` failed")
_NO_LISTENING = re.compile(r"listen EPERM|\.listen\(.*\n(?:.*\n)?PermissionError")
_ALWAYS_THERE = [Path("/dev"), Path("/proc")]


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    flag: str = ""
    """The command's flag that would lift it."""
    request: str = ""
    """The first arguments of the `request_access` call that would."""


def diagnose(text: str, policy: Policy, backend: str) -> Diagnosis | None:
    """`text` is a failed statement's error, after its output."""
    text = text[-4_000:]
    if missing := _NO_MODULE.search(text):
        name = next(filter(None, missing.groups()))
        cause = f"The sandbox's Python has no {name}."
        return Diagnosis(cause, f"--with {name}", '"package", "ITS PIP NAME"')
    if backend == "unconfined":
        return None
    if not policy.network and _NO_NETWORK.search(text):
        if policy.proxy_port:
            return Diagnosis("The sandbox's only way out is the HTTP proxy in $HTTPS_PROXY.")
        return Diagnosis("The sandbox has no network.", "--allow-domain NAME")
    if _NO_LISTENING.search(text):
        return Diagnosis("The sandbox may not listen on that port.", request='"port", NUMBER')
    if "not a git repository" in text and _is_in_a_repository(policy.workspace):
        return Diagnosis("The repository lies outside the sandbox.", "--allow-write REPOSITORY")
    if "could not write config file" in text or "could not lock config file" in text:
        return Diagnosis("The sandbox protects git's config. Use `git -c KEY=VALUE` instead.")
    for line in reversed(_FILE_ERROR.findall(text)):
        for name in filter(
            None, (each for pair in reversed(_QUOTED.findall(line)) for each in pair)
        ):
            if found := _about_a_file(name, line, policy, backend):
                return found
    return None


def _about_a_file(name: str, line: str, policy: Policy, backend: str) -> Diagnosis | None:
    path = Path(os.path.normpath(policy.workspace / name))
    for link, target in links_to(path).items() if within(path, [policy.workspace]) else ():
        if within(link, [policy.workspace]):
            path = Path(os.path.normpath(link.parent / target))
            break
    own_tmp = backend == "bubblewrap" and path.parent == Path("/tmp")
    if own_tmp or within(path, [*policy.write, *_ALWAYS_THERE]):
        return None
    is_write = re.search(_CANNOT_WRITE, line)
    if within(path, [policy.workspace]):
        return Diagnosis("The workspace is read-only now.") if is_write else None
    if path.parent == Path("/tmp") and is_write:
        return Diagnosis("This sandbox has no /tmp. Use $TMPDIR, as Python's tempfile does.")
    if not within(path, [*policy.read, *policy.links]):
        cause = f"{path} lies outside what the sandbox can reach."
        return Diagnosis(cause, f"--allow-read {path}", f'"read", "{path}"')
    if is_write:
        cause = f"The sandbox can only read {path}."
        return Diagnosis(cause, f"--allow-write {path.parent}", f'"write", "{path.parent}"')
    return None


def _is_in_a_repository(workspace: Path) -> bool:
    above = (os.path.lexists(each / ".git") for each in workspace.parents)
    return os.path.isfile(workspace / ".git") or any(above)
