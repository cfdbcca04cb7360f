"""Shares the bytecode of packages that were installed without any, as uv leaves them.

Only a kernel that has run no code gives it, and each sandbox gets a copy. The host never opens it.
"""

import os
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from midstream.kernel.sandbox.policy import Policy
from midstream.store.variables import Opener
from midstream.util.home import home
from midstream.util.private import make_private, write_private

MOST_BYTES = 128 * 2**20
_KEPT_SECONDS = 30 * 24 * 3600


def find(policy: Policy) -> dict[str, Opener]:
    """The interpreter's cache, if it has one, under a name for its copy."""
    with suppress(OSError):
        (path := _path(policy)).stat()
        return {os.urandom(16).hex(): lambda: path.open("rb")}
    return {}


def keep(policy: Policy, data: bytes) -> None:
    path = _path(policy)
    for other in make_private(path.parent).iterdir():
        if time.time() - other.stat().st_mtime > _KEPT_SECONDS:
            other.unlink()
    write_private(path, data)


def _path(policy: Policy) -> Path:
    """A workspace's own interpreter may lie, but only to its own users, until it is made anew."""
    identity = policy.python, policy.python.lstat().st_ctime_ns
    return home() / "bytecode" / sha256(repr(identity).encode()).hexdigest()[:16]
