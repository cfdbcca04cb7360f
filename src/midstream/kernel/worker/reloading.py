"""Makes an import of a workspace module give its new code, after an edit."""

from __future__ import annotations

import os
import re
import sys

IMPORTED = re.compile(r"\b(?:from|import)\s+([\w., ]+)")
versions: dict[str, tuple[str, tuple[int, ...]]] = {}
"""By module, in the order that they finished loading: its file, and that file's version then."""


def version(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_size, status.st_ino


def note_new_modules(workspace: str) -> None:
    for name, module in list(sys.modules.items()):
        path = vars(module).get("__file__") if type(module) is type(sys) else None
        if name in versions or not (isinstance(path, str) and path.startswith(workspace + os.sep)):
            continue
        if path.endswith(".py") and "-packages" not in path:
            versions[name] = path, version(path)


def reload_changed(statement: str) -> None:
    """Reload the first changed module, and each that loaded after it and so may import it."""
    named = {word for found in IMPORTED.findall(statement) for word in re.findall(r"\w+", found)}
    if named.isdisjoint(name.partition(".")[0] for name in versions):
        return
    import importlib

    names = [name for name in versions if name in sys.modules and version(versions[name][0])]
    changed = (
        at for at, name in enumerate(names) if version(versions[name][0]) != versions[name][1]
    )
    stale = names[next(changed, len(names)) :]
    for name in stale:
        versions[name] = versions[name][0], ()  # If one fails, the rest stay due.
    for name in stale:
        importlib.reload(sys.modules[name])
        versions[name] = versions[name][0], version(versions[name][0])
