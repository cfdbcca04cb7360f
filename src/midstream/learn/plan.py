"""A sequence of calls with the data flow between them, as data."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

EACH = None
"""In a path: every item of the list."""
Path = tuple[str | int | None, ...]


@dataclass(frozen=True)
class Input:
    """A parameter of the function, named after the first step that takes it."""

    step: int
    key: str


@dataclass(frozen=True)
class Constant:
    json: str


@dataclass(frozen=True)
class Field:
    """A part of an earlier step's result. That of a step which fans out is a list."""

    step: int
    path: Path

    @property
    def loops(self) -> tuple["Field", ...]:
        """The lists that it goes through, outermost first."""
        ends = [at for at, part in enumerate(self.path) if part is EACH]
        return tuple(Field(self.step, self.path[:end]) for end in ends)


Source = Input | Constant | Field


@dataclass(frozen=True)
class Step:
    tool: str
    arguments: tuple[tuple[str, Source], ...]

    @property
    def fields(self) -> list[Field]:
        return [source for _, source in self.arguments if isinstance(source, Field)]

    @property
    def loops(self) -> tuple[Field, ...]:
        return max((each.loops for each in self.fields), key=len, default=())

    @property
    def is_one_fan_out(self) -> bool:
        """Whether its arguments go through the same lists, and not through a product of two."""
        return all(each.loops == self.loops[: len(each.loops)] for each in self.fields)


Plan = tuple[Step, ...]


def inputs_of(plan: Plan) -> list[Input]:
    sources = (source for step in plan for _, source in step.arguments)
    return list(dict.fromkeys(each for each in sources if isinstance(each, Input)))


def calls_of(step: Step, inputs: dict[Input, Any], results: Sequence[Any]) -> list[dict[str, Any]]:
    """The arguments of each of its calls. Raises `LookupError` if a result lacks a part."""

    def value(source: Source, items: tuple[int, ...]) -> Any:
        if isinstance(source, Input):
            return inputs[source]
        if isinstance(source, Constant):
            return json.loads(source.json)
        found, chosen = results[source.step], iter(items)
        for part in source.path:
            if not isinstance(found, dict if isinstance(part, str) else list):
                raise LookupError(part)
            found = found[next(chosen) if part is EACH else part]  # type: ignore[index]
        return found

    def rows(items: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        if len(items) == len(loops):
            yield items
            return
        listed = value(loops[len(items)], items)
        if not isinstance(listed, list):
            raise LookupError(loops[len(items)])
        for index in range(len(listed)):
            yield from rows((*items, index))

    loops = step.loops
    return [{key: value(source, row) for key, source in step.arguments} for row in rows(())]


def perform(
    plan: Plan, inputs: dict[Input, Any], call: Callable[[str, dict[str, Any]], Any]
) -> list[Any]:
    """Each step's result, as `call` gives them."""
    results: list[Any] = []
    for step in plan:
        made = [call(step.tool, arguments) for arguments in calls_of(step, inputs, results)]
        results.append(made if step.loops else made[0])
    return results
