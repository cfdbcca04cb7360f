"""The tools of one agent, under the names that a model sees."""

from collections.abc import Collection, Iterable, Iterator
from weakref import WeakKeyDictionary

from midstream.errors import MidstreamError
from midstream.messages import ToolSpec
from midstream.tools import stubs
from midstream.tools.introspection import innermost
from midstream.tools.tool import Tool
from midstream.tools.toolbox import Function
from midstream.util.names import fold, identifiers

_WRITTEN: WeakKeyDictionary[Tool, dict[str, tuple[dict[str, str], str]]] = WeakKeyDictionary()


class ToolSet:
    """Tools with distinct names, none of them `reserved`."""

    def __init__(self, tools: Iterable[Tool], reserved: Collection[str] = ()) -> None:
        named: dict[str, Tool] = {}
        for tool in tools:
            if not isinstance(tool, Tool):
                raise MidstreamError(f"{tool!r} is not a tool. Mark a function with @tool.")
            if named.setdefault(tool.name, tool) is not tool:
                raise MidstreamError(
                    f"Two tools are named {tool.name}: {_origin(named[tool.name])} and "
                    f"{_origin(tool)}. Give one of them another name with name=..."
                )
        self._aliases = identifiers(named)
        self._tools = {self._aliases[name]: tool for name, tool in named.items()}
        self._folded: dict[str, list[Tool]] = {}
        for alias, tool in self._tools.items():
            for spelling in {fold(alias), fold(tool.name)} - {""}:
                self._folded.setdefault(spelling, []).append(tool)
            if alias in reserved:
                raise MidstreamError(
                    f"The tool {_origin(tool)} is named {alias}, as is one of Midstream's own "
                    "functions. Give it another name with name=..."
                )

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def alias(self, tool: Tool) -> str:
        """The tool's one name in code and at every provider."""
        return self._aliases[tool.name]

    def get(self, alias: str) -> Tool | None:
        return self._tools.get(alias)

    def spelt_like(self, name: str) -> list[Tool]:
        """The tool of exactly this name or alias, or else all that differ only by `fold`."""
        exact = self.get(self._aliases.get(name, name))
        return [exact] if exact else self._folded.get(fold(name), [])

    def specs(
        self, without: Collection[str] = (), *, in_code: bool = False
    ) -> tuple[ToolSpec, ...]:
        """With `in_code`, the tools are functions in the model's code too."""
        return tuple(
            ToolSpec(alias, _described(tool) if in_code else tool.description, tool._offered)
            for alias, tool in self._tools.items()
            if alias not in without
        )

    def keywords(self, tool: Tool) -> dict[str, str]:
        """Each Python keyword with its key in the schema, in positional order."""
        return _written(tool, self.alias(tool))[0]

    def stub(self, tool: Tool) -> str:
        """The tool as a typed Python function, for the prompt."""
        return tool.stub if isinstance(tool, Function) else _written(tool, self.alias(tool))[1]


def free_name(name: str, taken: Collection[str]) -> str:
    """For a tool of ours that gives way to the user's of the same name."""
    return free_name(f"{name}_", taken) if name in taken else name


def _written(tool: Tool, alias: str) -> tuple[dict[str, str], str]:
    """Kept with the tool, as each conversation asks for those of every one."""
    kept = _WRITTEN.setdefault(tool, {})
    if alias not in kept:
        kept[alias] = stubs.keywords(tool), stubs.stub(tool, alias)
    return kept[alias]


def _described(tool: Tool) -> str:
    """A spec has no place for a result's type, and code that is not told it guesses its keys."""
    hint = "" if isinstance(tool, Function) else stubs.type_hint(tool._returns)
    is_plain = hint in ("", "Any", "None", "str")
    return tool.description if is_plain else f"{tool.description}\n\nReturns: {hint}".strip()


def _origin(tool: Tool) -> str:
    if isinstance(tool, Function):
        return f"{tool.name} (the toolbox's {tool.place})"
    function = innermost(tool.function)
    if code := getattr(function, "__code__", None):
        return f"{function.__qualname__} ({code.co_filename}:{code.co_firstlineno})"
    return repr(function)
