"""A folder of functions that run in the sandbox. The host parses them, and never runs them."""

import ast
import builtins
import os
import symtable
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from midstream.errors import MidstreamError
from midstream.tools.annotations import parameters_of
from midstream.tools.stubs import definition
from midstream.tools.tool import Tool
from midstream.util.files import FileError, explained
from midstream.util.folder import Folder
from midstream.util.names import identifier

MAX_FILES = 1000
MAX_FILE_BYTES = 256 * 2**10
MAX_BYTES = 4 * 2**20
MAX_STUB_CHARS = 4000
PROVIDED = frozenset({"as_data", "final_answer", "__name__", *vars(builtins)})
"""The names that a file can use, beside the tools."""


@dataclass(frozen=True)
class File:
    name: str
    text: str
    hides: tuple[str, ...]


def _runs_in_the_sandbox(**_: Any) -> None:
    raise TypeError("A toolbox function can only be called from Python, in the sandbox.")


class Function(Tool):
    """A toolbox's public function. `needs` are the names that it expects to be given."""

    def __init__(self, node: ast.FunctionDef, file: File, needs: set[str]) -> None:
        about = ast.get_docstring(node) or ""
        super().__init__(
            _runs_in_the_sandbox, name=node.name, description=about, parameters=parameters_of(node)
        )
        self.file, self.needs, self.place = file, needs, f"{file.name}, line {node.lineno}"
        self._positional = [each.arg for each in node.args.posonlyargs]
        returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
        self.stub = definition(f"def {node.name}({ast.unparse(node.args)}){returns}", about)

    def statement(self, arguments: dict[str, Any]) -> str:
        """The code that calls it with JSON arguments, which its schema has passed."""
        leading = [repr(arguments[name]) for name in self._positional if name in arguments]
        named = [f"{k}={v!r}" for k, v in arguments.items() if k not in self._positional]
        return f"{self.name}({', '.join(leading + named)})"


def read_toolbox(folder: Path, workspace: Path) -> list[Function]:
    """The public functions of the folder's `.py` files."""
    if not folder.is_dir():
        raise MidstreamError(
            f"The toolbox {folder} is not a folder. Create it, or run `midstream learn tools`."
        )
    functions: dict[str, Function] = {}
    try:
        for name, data in _files(Folder(folder, workspace)):
            for function in parse_file(name, data):
                if (first := functions.setdefault(function.name, function)) is not function:
                    raise MidstreamError(
                        f"{function.place}: {function.name} is also defined in {first.place}. "
                        "Rename one of them."
                    )
    except MidstreamError as error:
        raise MidstreamError(f"In the toolbox {folder}: {error}") from None
    return list(functions.values())


def usable(
    functions: Sequence[Function], tools: Collection[str], notify: Callable[[str], None]
) -> list[Function]:
    """The functions that can work with these tools. Each other is named through `notify`."""
    kept = list(functions)
    for function in kept:
        if function.name in tools:
            raise MidstreamError(
                f"In the toolbox: {function.place}: {function.name} is a tool's name. Rename it."
            )
    while True:
        known = {*PROVIDED, *tools, *(function.name for function in kept)}
        lacking = [function for function in kept if not function.needs <= known]
        if not lacking:
            return kept
        for function in lacking:
            kept.remove(function)
            notify(
                f"The toolbox function {function.name} ({function.place}) is left out, as this "
                f"agent has no tool named {', '.join(sorted(function.needs - known))}."
            )


def hidden_by(tools: Sequence[Tool]) -> set[str]:
    """The tools that the toolbox functions among `tools` keep out of a model's sight."""
    functions = [each for each in tools if isinstance(each, Function)]
    return {name for each in functions for name in each.file.hides} - {f.name for f in functions}


def parse_file(name: str, data: bytes) -> list[Function]:
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        with warnings.catch_warnings(action="ignore"):
            tree, scope = ast.parse(text), symtable.symtable(text, name, "exec")
        file = File(name, text, _hides(name, tree))
        starred = any(isinstance(each, ast.alias) and each.name == "*" for each in ast.walk(tree))
        return [
            Function(node, file, set() if starred else _needs(node.name, scope))
            for node in _public(name, tree)
        ]
    except UnicodeDecodeError:
        raise MidstreamError(f"{name} is not UTF-8. Save it as UTF-8.") from None
    except SyntaxError as error:
        raise MidstreamError(f"{name}, line {error.lineno or 1}: {error.msg}.") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise MidstreamError(f"{name} cannot be parsed: {error}") from None


def _files(folder: Folder) -> Iterator[tuple[str, bytes]]:
    with explained(str(folder.path)):
        listed = os.listdir(folder.located())
    names = sorted(name for name in listed if name.lower().endswith(".py") and name[0] not in "._")
    if len(names) > MAX_FILES:
        raise MidstreamError(f"there are over {MAX_FILES:,} files. Remove some.")
    size = 0
    for name in names:
        try:
            data = folder.read(name, MAX_FILE_BYTES)
        except FileError as error:
            if error.cause == "path-outside-workspace":
                raise MidstreamError(f"{name} is a link that leads out. Copy it in.") from None
            raise
        if (size := size + len(data)) > MAX_BYTES:
            raise MidstreamError(f"the files are over {MAX_BYTES >> 20} MiB in all. Remove some.")
        yield name, data


def _public(file: str, tree: ast.Module) -> Iterator[ast.FunctionDef]:
    for node in tree.body:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) or node.name[0] == "_":
            continue
        where = f"{file}, line {node.lineno}"
        if isinstance(node, ast.AsyncFunctionDef):
            raise MidstreamError(f"{where}: drop `async`. Tools are plain functions here.")
        if identifier(node.name) != node.name:
            raise MidstreamError(f"{where}: a name has up to 64 ASCII letters, digits and _.")
        shown = [ast.unparse(part) for part in (node.args, node.returns) if part]
        if sum(map(len, shown)) + len(ast.get_docstring(node) or "") > MAX_STUB_CHARS:
            raise MidstreamError(
                f"{where}: the signature and docstring of {node.name} go into the prompt, and "
                f"are over {MAX_STUB_CHARS:,} characters. Shorten them."
            )
        yield node


def _hides(file: str, tree: ast.Module) -> tuple[str, ...]:
    for node in tree.body:
        match node:
            case (
                ast.Assign(targets=[ast.Name(id="HIDES")], value=value)
                | ast.AnnAssign(target=ast.Name(id="HIDES"), value=ast.expr() as value)
            ):
                listed = (
                    value.elts if isinstance(value, ast.List | ast.Tuple | ast.Set) else [value]
                )
                names = [each.value for each in listed if isinstance(each, ast.Constant)]
                if len(names) < len(listed) or not all(isinstance(each, str) for each in names):
                    raise MidstreamError(
                        f"{file}, line {node.lineno}: write HIDES as a list of names, in quotes."
                    )
                return tuple(identifier(str(name)) for name in names)
    return ()


def _needs(function: str, module: symtable.SymbolTable) -> set[str]:
    """The global names that it uses, itself or through the file's others, and the file lacks."""
    own = {each.get_name() for each in module.get_symbols() if each.is_local()}
    defined = {table.get_name(): table for table in module.get_children()}
    used, tables = {function}, [defined[function]]
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            name = symbol.get_name()
            # In a function named `top`, as the module's table is, locals claim to be global too.
            outer = symbol.is_declared_global() or (symbol.is_global() and not symbol.is_local())
            if outer and name not in used:
                used.add(name)
                tables += [defined[name]] if name in defined else []
                own |= {name} if symbol.is_declared_global() else set()
    return used - own - {"__conditional_annotations__"}  # Python 3.14 makes that one up.
