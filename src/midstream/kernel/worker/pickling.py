"""Pickles what the code has made, functions and classes included, to come back as they were."""

from __future__ import annotations

import importlib
import io
import marshal
import sys
from contextlib import suppress
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from . import cells, proxies
from .plain import is_a

FUNCTION_STATE = ("__defaults__", "__kwdefaults__", "__type_params__", "__dict__", "__doc__")
FUNCTION_NAMES = ("__name__", "__qualname__", "__module__")
caller: Any = None
"""What a loaded tool calls. It is set before each load."""


class Unfit(Exception):
    """Its message says why a value cannot be saved."""


class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)
        self.holds_code = False
        self.uses: set[str] = set()
        """The names that the pickled functions use."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:
            self.holds_code = True
            self.uses |= cells.names_in(value)
            return marshal.loads, (marshal.dumps(value),)  # cloudpickle would drop its file name.
        if binding := proxies.binding_of(value):
            return make_proxy, (binding,)
        if type(value) is FunctionType and value.__globals__ is vars(sys.modules["__main__"]):
            # cloudpickle would give it a frozen copy of the globals that it uses.
            state = {
                k: getattr(value, k) for k in FUNCTION_STATE + FUNCTION_NAMES if hasattr(value, k)
            }
            state["__annotations__"] = annotations_of(value)
            return make_function, (value.__code__, value.__closure__), state, None, None, fill
        if type(value) is CellType:
            with suppress(ValueError):
                return make_cell, (), {"cell_contents": value.cell_contents}, None, None, fill
            return make_cell, ()
        if isinstance(value, ModuleType) and sys.modules.get(value.__name__) is value:
            text = "".join(line for lines in cells.SOURCES.values() for line in lines)
            parts = [name for name in list(sys.modules) if name.startswith(value.__name__ + ".")]
            return make_module, (value.__name__, [name for name in parts if name in text])
        if isinstance(value, io.IOBase) and not isinstance(value, (io.StringIO, io.BytesIO)):
            raise Unfit("it is or holds a file object")
        newer = type(value).__name__ in ("lazy_import", "TypeAliasType", "ForwardRef")
        return (newer and reduce_newer(value)) or super().reducer_override(value)


def reduce_newer(value: Any) -> Any:
    """What the syntax of Python 3.12 and later makes, and cloudpickle gets wrong."""
    if is_a(value, "types", "LazyImportType"):
        raise Unfit("it is a lazy import that was not used yet")
    # An alias takes the module of whatever makes it, which for one that was loaded is this one.
    if is_a(value, "typing", "TypeAliasType") and value.__module__ in (
        "__main__",
        __name__,
        f"{__package__}.saving",
    ):
        return make_alias, (value.__name__, value.__value__, value.__type_params__)
    if is_a(value, "annotationlib", "ForwardRef"):  # It holds the whole namespace.
        return make_reference, (value.__forward_arg__, value.__forward_module__ or "__main__")
    return None


def annotations_of(function: FunctionType) -> dict[str, Any]:
    """From Python 3.14 they are worked out only now, and may name what does not exist."""
    try:
        return function.__annotations__
    except Exception:
        library = importlib.import_module("annotationlib")
        return dict(library.get_annotations(function, format=library.Format.STRING))


def make_alias(name: str, value: object, parameters: tuple[object, ...]) -> object:
    return importlib.import_module("typing").TypeAliasType(name, value, type_params=parameters)


def make_reference(text: str, module: str) -> object:
    return importlib.import_module("annotationlib").ForwardRef(text, module=module)


def make_proxy(binding: dict[str, Any]) -> object:
    return proxies.make(binding, caller, None)


def make_function(code: CodeType, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(sys.modules["__main__"]), None, None, closure)


def make_cell() -> CellType:
    return CellType()


def make_module(name: str, submodules: list[str]) -> ModuleType:
    for submodule in submodules:
        with suppress(ImportError):
            importlib.import_module(submodule)
    return importlib.import_module(name)


def fill(target: object, state: dict[str, Any]) -> None:
    for name, value in state.items():
        setattr(target, name, value)
