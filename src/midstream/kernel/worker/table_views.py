"""Lets a forecast read a pandas table: its columns and rows, as plain values."""

from __future__ import annotations

from typing import Any, Callable, TypeVar

from .forecastable import SCALARS, Unpredictable

T = TypeVar("T")
MAX_ROWS = 10_000


class Frame:
    """A DataFrame or a Series. It has no other behaviour, so any other use ends the forecast."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.parts: dict[Any, Any] = {}
        """What has been read, so that each forecast sees the same."""

    def column(self, name: Any) -> Frame:
        if type(name) is slice:
            return self.part(repr(name), lambda: Frame(self.value[name]))
        if self.value.ndim != 2 or type(name) is not str:
            raise Unpredictable
        return self.part(name, lambda: Frame(self.value[name]))

    def attribute(self, name: str) -> Frame:
        if hasattr(type(self.value), name):
            raise Unpredictable
        return self.column(name)

    def items(self) -> list[Any]:
        """What iterating gives."""
        return self.part(("items",), lambda: plain(list(self.head())))

    def call(self, method: str, args: list[Any], keywords: dict[str, Any]) -> Any:
        if method in ("head", "tail", "dropna", "drop_duplicates"):
            found = getattr(self.value, method)
            if keywords.get("inplace"):
                raise Unpredictable
            return self.part(
                (method, repr(args), repr(keywords)), lambda: Frame(found(*args, **keywords))
            )
        if self.value.ndim == 1 and not (args or keywords):
            if method in ("tolist", "to_list"):
                return list(self.items())
            if method == "unique":
                return self.part(("unique",), lambda: Frame(self.value.drop_duplicates()))
        if method == "itertuples" and not args and keywords.keys() <= {"index"}:
            return self.rows(keywords.get("index", True))
        if method == "iterrows" and not (args or keywords):
            return [(row.cells[0], row.without_index()) for row in self.rows(True)]
        raise Unpredictable

    def mapped(self, method: str, keywords: dict[str, Any]) -> list[Any]:
        """What `map` or `apply` gives its function, in order."""
        if self.value.ndim == 1 and not keywords and self.value.dtype.name != "category":
            return self.items()
        if self.value.ndim == 2 and method == "apply" and keywords == {"axis": 1}:
            return [row.without_index() for row in self.rows(True)]
        raise Unpredictable

    def rows(self, with_index: bool) -> list[Row]:
        def read() -> list[Row]:
            names = ["Index"] * with_index + list(self.value.columns)
            return [Row(names, cells) for cells in self.head().itertuples(with_index, None)]

        return self.part(("rows", with_index), read)

    def head(self) -> Any:
        return self.value.iloc[:MAX_ROWS]

    def part(self, key: Any, read: Callable[[], T]) -> T:
        if key not in self.parts:
            self.parts[key] = read()
        part: T = self.parts[key]
        return part


class Row:
    def __init__(self, names: list[Any], cells: tuple[Any, ...]) -> None:
        self.names, self.cells = names, cells

    def column(self, key: Any) -> Any:
        return plain([self.cells[key if type(key) is int else self.names.index(key)]])[0]

    attribute = column

    def items(self) -> list[Any]:
        return plain(list(self.cells))

    def without_index(self) -> Row:
        return Row(self.names[1:], self.cells[1:])


def plain(values: list[Any]) -> list[Any]:
    if not all(type(value) in SCALARS for value in values):
        raise Unpredictable
    return values
