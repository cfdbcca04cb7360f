"""Toolbox files. Each runs in a namespace of its own, when one of its functions is first called."""

from __future__ import annotations

import ast
import json
import sys
from threading import RLock
from types import ModuleType
from typing import Any

from . import cells

FILES: dict[str, ToolboxModule] = {}
"""By a name that changes with the text."""


def as_data(result: Any) -> Any:
    """A tool's result, parsed if it is JSON text."""
    try:
        return json.loads(result) if isinstance(result, str) else result
    except ValueError:
        raise ValueError(f"The tool returned no JSON, but this: {result}") from None


class ToolboxModule:
    def __init__(self, name: str, text: str, builtins: dict[str, Any]) -> None:
        self.name, self.text, self.builtins = name, text, builtins
        self.namespace: dict[str, Any] = {}
        self.definitions: dict[str, ast.FunctionDef] = {}
        """Once it has run: the functions that a forecast can follow."""
        self.lock = RLock()

    def load(self) -> dict[str, Any]:
        with self.lock:
            if not self.namespace:
                self.run()
        return self.namespace

    def run(self) -> None:
        cells.remember(self.name, [line + "\n" for line in self.text.split("\n")])
        tree = cells.parse(self.text, self.name)
        # Only while it runs, for dataclasses. What it defines is then pickled by value.
        module = sys.modules["__toolbox__"] = ModuleType("__toolbox__")
        vars(module).update(__builtins__=self.builtins, as_data=as_data)
        try:
            exec(compile(tree, self.name, "exec", cells.FUTURES, dont_inherit=True), vars(module))
        finally:
            sys.modules.pop("__toolbox__", None)
        self.namespace = vars(module)
        plain = (node for node in tree.body if isinstance(node, ast.FunctionDef))
        self.definitions = {node.name: node for node in plain if not node.decorator_list}


def receive(texts: dict[str, str], builtins: dict[str, Any]) -> None:
    for name, text in texts.items():
        FILES.setdefault(name, ToolboxModule(name, text, builtins))


def function(binding: dict[str, Any]) -> Any:
    if binding["file"] not in FILES:
        raise RuntimeError(
            f"The toolbox has changed since this copy of {binding['name']} was made."
        )
    return FILES[binding["file"]].load()[binding["name"]]
