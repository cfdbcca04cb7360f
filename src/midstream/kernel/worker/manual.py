"""Reads an installed package's documentation, in a process of its own, and prints it as JSON."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

MAX_ENTRIES = 50_000
NOT_API = {"test", "tests", "conftest", "setup", "vendor", "vendored", "extern", "externals"}


def main(question: str, name: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    for descriptor in (1, 2):  # Importing may print.
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    sys.dont_write_bytecode = True
    try:
        modules = modules_of(name)
        answer = version(modules) if question == "version" else entries(modules)
    except BaseException as error:
        answer = {"error": f"{type(error).__name__}: {error}"}
    json.dump(answer, answers)
    answers.flush()
    os._exit(0)  # A package may have started threads.


def modules_of(name: str) -> list[str]:
    """What to import for a module's name, or a distribution's, such as scikit-learn."""
    top = name.partition(".")[0]
    if find_spec(top):
        return [name]
    # Only then, so that the workspace's files have no part in what is kept of other packages.
    if (spec := PathFinder.find_spec(top, [os.getcwd()])) and spec.origin:
        sys.path.append(os.getcwd())
        return [name]
    from importlib.metadata import PackageNotFoundError, files

    with suppress(PackageNotFoundError):
        tops = {path.parts[0].partition(".")[0] for path in files(name) or ()}
        if found := sorted(top for top in tops if is_public(top) and find_spec(top)):
            return found
    raise ModuleNotFoundError(f"No module named {top!r}")


def version(modules: list[str]) -> dict[str, Any]:
    """From the files, with nothing imported: a number would miss an edit to a package."""
    facts: list[object] = [sys.version]
    for module in modules:
        spec: Any = find_spec(module.partition(".")[0])
        paths = [spec.origin or ""]
        for root in spec.submodule_search_locations or ():
            paths += [os.path.join(at, file) for at, _, files in os.walk(root) for file in files]
        for path in sorted(path for path in paths if path.endswith((".py", ".so"))):
            with suppress(OSError):
                status = os.stat(path)
                facts.append((path, status.st_size, status.st_mtime_ns))
    return {"version": hashlib.sha256(ascii(facts).encode()).hexdigest()}


def entries(modules: list[str]) -> dict[str, Any]:
    from tempfile import gettempdir

    from .apis import signature, summary

    os.chdir(gettempdir())  # Importing may write files.
    found = []
    for name, value in PackageWalker(modules).everything():
        with suppress(Exception):
            if any(said := [summary(value), signature(value)]):
                found.append([name.removeprefix("builtins."), *said])
        if len(found) == MAX_ENTRIES:
            break
    return {"entries": found}


def is_public(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and name[0] != "_" and name not in NOT_API


class PackageWalker:
    """Breadth first, so that each thing is found under its shortest name."""

    def __init__(self, names: list[str]) -> None:
        self.modules = [(name, import_module(name)) for name in names]
        self.packages = {name.partition(".")[0] for name in names}
        self.classes: list[tuple[str, type]] = []
        self.seen: dict[int, object] = {id(module): module for _, module in self.modules}

    def everything(self) -> Iterator[tuple[str, Any]]:
        for path, module in self.modules:
            for name, value in self.of_module(path, module):
                if self.is_new(f"{path}.{name}", value) and callable(value):
                    yield f"{path}.{name}", value
        for path, kind in self.classes:
            for name, value in self.of_class(kind):
                # A class with no name of its own is an accessor, such as pandas' `Series.str`.
                is_accessor = isinstance(value, type) and id(value) not in self.seen
                if is_accessor and id(kind) in self.seen and self.owns(value):
                    self.classes.append((f"{path}.{name}", value))
                yield f"{path}.{name}", value

    def is_new(self, path: str, value: Any) -> bool:
        if id(value) in self.seen:
            return False
        self.seen[id(value)] = value
        if isinstance(value, ModuleType):
            self.modules.append((path, value))
        elif isinstance(value, type):
            self.classes.append((path, value))
        return True

    def owns(self, value: Any) -> bool:
        """The standard library's `csv` takes its functions from `_csv`."""
        home = str(getattr(value, "__module__", ""))
        return home.partition(".")[0].lstrip("_") in self.packages

    def is_at_home(self, value: Any, module: ModuleType) -> bool:
        """Whether it is on offer there, and not just imported for the module's own use."""
        home = str(getattr(value, "__module__", ""))
        gathers = hasattr(module, "__path__") or "._" in f".{home}"
        return home == module.__name__ or (gathers and self.owns(value))

    def of_module(self, path: str, module: ModuleType) -> list[tuple[str, Any]]:
        from pkgutil import iter_modules

        listed = list(filter(is_public, getattr(module, "__all__", ())))
        inner = [each.name for each in iter_modules(getattr(module, "__path__", ()))]
        # A package that lists some of its modules keeps the others to itself.
        inner = [name for name in inner if name in listed] or list(filter(is_public, inner))
        found = []
        for name in dict.fromkeys([*(listed or filter(is_public, dir(module))), *inner]):
            with suppress(BaseException):  # Importing may do anything, and even exit.
                if name in inner and not hasattr(module, name):
                    import_module(f"{path}.{name}")
                value = getattr(module, name)
                if isinstance(value, ModuleType):
                    if sys.modules.get(f"{path}.{name}") is value:
                        found.append((name, value))
                elif name in listed or self.is_at_home(value, module):
                    found.append((name, value))
        return found

    def of_class(self, kind: type) -> Iterator[tuple[str, Any]]:
        """Its members, with those that it takes from bases that have no public name."""
        bases = [base for base in kind.__mro__[1:] if id(base) not in self.seen and self.owns(base)]
        for name in sorted({name for each in (kind, *bases) for name in vars(each)}):
            with suppress(Exception):
                value = getattr(kind, name)
                is_api = callable(value) or hasattr(type(value), "__get__")
                if is_api and not name.startswith("_"):
                    yield name, value
