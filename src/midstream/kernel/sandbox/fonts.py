"""Shares Matplotlib's list of fonts, which each sandbox would otherwise build again.

Only a kernel that has run no code gives one, and each sandbox gets a copy of its own.
"""

import re
import sys
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from midstream.kernel.sandbox.policy import Policy
from midstream.util.home import home
from midstream.util.private import make_private, write_private

_IN_HOME = ".matplotlib" if sys.platform == "darwin" else ".cache/matplotlib"
_NAME = re.compile(r"fontlist-v[\w.]{1,20}\.json")
_FRESH_SECONDS = 24 * 3600
"""So that a newly installed font is found."""


def supply(policy: Policy) -> None:
    """Call it before the code can change its home."""
    with suppress(OSError):
        for path in _folder(policy).glob("fontlist-*"):
            if time.time() - path.stat().st_mtime < _FRESH_SECONDS:
                (folder := policy.private / "home" / _IN_HOME).mkdir(parents=True, exist_ok=True)
                (folder / path.name).write_bytes(path.read_bytes())


def keep(policy: Policy, name: str, text: str) -> None:
    if _NAME.fullmatch(name):
        with suppress(OSError):
            write_private(make_private(_folder(policy)) / name, text.encode())


def _folder(policy: Policy) -> Path:
    """A workspace's own interpreter may lie, but only to those that use that interpreter."""
    return home() / "fonts" / sha256(bytes(policy.python)).hexdigest()[:16]
