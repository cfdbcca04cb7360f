"""Knows which files sandboxed code may have written, and keeps this process from importing them.

Such a file lies in a folder that a sandbox could write, and its ctime, which no process can set,
falls in a time when that sandbox was open. It uses the standard library alone, as the Python
programs that the host starts load it too.
"""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from importlib import machinery
from typing import Any

_MOST_PERIODS = 100
_FOLDERS_BETWEEN_SWEEPS = 1_000

periods: dict[str, list[list[float]]] = {}
"""For each folder, the start and end of each time when a sandbox could write it."""
_packages: dict[str, dict[str, int]] = {}
"""For each import path in such a folder, the inode of each folder that it held at first."""


def watch(folders: Iterable[str]) -> Callable[[], None]:
    """Distrust what changes in these folders, from now until the returned function is called."""
    period = [time.time(), math.inf]
    for folder in folders:
        add_period(folder, period)

    def end() -> None:
        period[1] = min(period[1], time.time())

    return end


def add_period(folder: str, period: list[float]) -> None:
    _install()
    if folder not in periods and len(periods) % _FOLDERS_BETWEEN_SWEEPS == 0:
        for gone in [each for each in list(periods) if not os.path.exists(each)]:
            periods.pop(gone, None)
    known = periods.setdefault(folder, [])
    if all(end < math.inf for _, end in known):  # Until now, only the user could change it.
        for entry in import_paths_in(folder):
            with suppress(OSError), os.scandir(entry) as found:
                fresh = {each.name: each.inode() for each in found if each.is_dir()}
                _packages[entry] = {**fresh, **_packages.get(entry, {})}
    known.append(period)
    if len(known) > _MOST_PERIODS and max(known[0][1], known[1][1]) < math.inf:
        known[:2] = [[known[0][0], max(known[0][1], known[1][1])]]


def import_paths_in(folder: str) -> list[str]:
    entries = dict.fromkeys(os.path.realpath(each) for each in sys.path if isinstance(each, str))
    return [entry for entry in entries if folder in _lineage(entry)]


def is_untrusted(path: str) -> bool:
    """Whether sandboxed code may have made or changed this file, or redirected the way to it."""
    given, real = os.path.abspath(path), os.path.realpath(path)
    if _changed(real):
        return True
    for each in _lineage(given) if given != real else ():
        folder, name = os.path.split(each)
        if os.path.islink(each) and _changed(os.path.join(os.path.realpath(folder), name)):
            return True
    return any(map(_is_renamed_package, _lineage(real)[1:]))


def _lineage(path: str) -> list[str]:
    """The path and each folder above it."""
    found = [path]
    while (parent := os.path.dirname(found[-1])) != found[-1]:
        found.append(parent)
    return found


def _changed(path: str) -> bool:
    times = [period for each in _lineage(path) for period in periods.get(each, ())]
    try:
        changed = os.lstat(path).st_ctime if times else 0
    except OSError:
        return False
    return any(start <= changed <= end for start, end in times)


def _is_renamed_package(folder: str) -> bool:
    """Renaming a folder leaves the ctimes of its files as they were."""
    entry, name = os.path.split(folder)
    if entry not in _packages or name == "__pycache__" or not _changed(folder):
        return False
    return _packages[entry].get(name) != os.lstat(folder).st_ino


def _refuse(path: str) -> None:
    if is_untrusted(path):
        raise ImportError(
            f"{path} changed while the model's code could write it, so it is not imported. "
            "Check it and restart, or give the agent a workspace of its own.",
            path=path,
        )


class _Finder:
    """Passes over an untrusted file, so that the module that it would shadow is still found."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: Any = None) -> Any:
        entries = list(sys.path if path is None else path)
        exposed = [each for each in entries if _is_exposed(each)]
        shadowing = [each for each in exposed if _offers_untrusted(name, each)]
        others = [each for each in entries if each not in shadowing]
        return machinery.PathFinder.find_spec(name, others, target) if shadowing else None


def _is_exposed(entry: object) -> bool:
    if not isinstance(entry, str):
        return False
    path = os.path.abspath(entry)
    if path not in _real_lineages:
        _real_lineages[path] = _lineage(os.path.realpath(path))
    return any(each in periods for each in _real_lineages[path])


_real_lineages: dict[str, list[str]] = {}


def _offers_untrusted(name: str, entry: str) -> bool:
    spec = machinery.PathFinder.find_spec(name, [entry])
    return bool(spec and spec.origin and is_untrusted(spec.origin))


def _install() -> None:
    """The loaders do the refusing, as an import by file name asks no finder."""
    if _Finder in sys.meta_path:
        return
    import zipimport

    finders: list[Any] = sys.meta_path
    at = finders.index(machinery.PathFinder) if machinery.PathFinder in finders else 0
    finders.insert(at, _Finder)
    _check_first(machinery.SourceFileLoader, "get_data", _check_source)
    _check_first(machinery.SourcelessFileLoader, "get_code", lambda it, _: _refuse(it.path))
    _check_first(machinery.ExtensionFileLoader, "create_module", lambda it, _: _refuse(it.path))
    _check_first(zipimport.zipimporter, "get_code", lambda it, _: _refuse(it.archive))


def _check_source(loader: machinery.SourceFileLoader, path: str) -> None:
    if os.fspath(path).endswith(".pyc"):
        _refuse(loader.path)
        if is_untrusted(path):
            raise FileNotFoundError(path)  # The source is then compiled afresh.
    elif path == loader.path:
        _refuse(path)


def _check_first(kind: type, method: str, check: Callable[[Any, Any], None]) -> None:
    original = getattr(kind, method)

    def checked(self: Any, argument: Any) -> Any:
        check(self, argument)
        return original(self, argument)

    setattr(kind, method, checked)
