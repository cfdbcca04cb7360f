"""Writes a plan as Python. A log supplies only cleaned identifiers, and literals by `repr`."""

import json
import re
import textwrap
from collections.abc import Collection, Iterable
from copy import copy
from dataclasses import dataclass
from typing import Any

from midstream.learn.mining import Trial
from midstream.learn.plan import EACH, Constant, Field, Input, Plan, Source, Step, inputs_of
from midstream.learn.runs import canonical
from midstream.tools.toolbox import PROVIDED
from midstream.util.names import identifier

_WIDTH = 88
READING = re.compile(
    r"^(?:get|fetch|list|read|load|find|look_?up|retrieve|search|show)_(?=[A-Za-z])"
)
"""How the name of a tool that only reads often starts."""


@dataclass(frozen=True)
class Written:
    plan: Plan
    name: str
    parameters: dict[Input, str]
    code: str


def write(trials: Iterable[Trial], reads: Collection[str], tools: Collection[str]) -> list[Written]:
    """A function for each plan, under a name that neither a tool nor another of them has."""
    names = _Names([*PROVIDED, *tools])
    return [_Writer(each, reads).function(names.fresh(_name(each.plan, reads))) for each in trials]


def _name(plan: Plan, reads: Collection[str]) -> str:
    """A name tells of each effect."""
    parts = (
        f"with_{READING.sub('', step.tool)}" if step.tool in reads else f"and_{step.tool}"
        for step in plan[1:]
    )
    return "_".join([plan[0].tool, *dict.fromkeys(parts)]).lstrip("_")


class _Names:
    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {"as_data", *taken}

    def fresh(self, *wishes: str) -> str:
        numbered = (f"{wishes[-1]}_{number}" for number in range(2, len(self._taken) + 3))
        name = next(n for n in map(identifier, (*wishes, *numbered)) if n not in self._taken)
        self._taken = self._taken | {name}
        return name


class _Writer:
    def __init__(self, trial: Trial, reads: Collection[str]) -> None:
        self._plan, self._uses, self._reads = trial.plan, trial.uses, reads
        self._names = _Names([step.tool for step in trial.plan])
        self._inputs = {each: self._names.fresh(each.key) for each in inputs_of(trial.plan)}
        self._results = [self._result_name(step) for step in trial.plan]
        self._items: dict[Field, str] = {}

    def function(self, name: str) -> Written:
        lines = [_wrapped(f"def {name}(", self._parameters(), ") -> dict:", 0), self._docstring()]
        lines += [self._assignment(number, step) for number, step in enumerate(self._plan)]
        pairs = [f'"{each}": {each}' for each in self._results]
        lines.append(_wrapped("return {", pairs, "}", 4))
        return Written(self._plan, name, self._inputs, "\n".join(lines) + "\n")

    def _result_name(self, step: Step) -> str:
        noun, plural = READING.sub("", step.tool), "s" * bool(step.loops)
        if noun == step.tool:
            return self._names.fresh(f"{noun}_result{plural}")
        return self._names.fresh(noun.removesuffix(plural) + plural, f"{noun}_result{plural}")

    def _parameters(self) -> list[str]:
        values = {each: [use.inputs[each] for use in self._uses] for each in self._inputs}
        varies = {each: len(set(map(canonical, seen))) > 1 for each, seen in values.items()}
        plain, defaulted = [], []
        for each, name in self._inputs.items():
            typed, first = f"{name}: {_hint(values[each])}", values[each][0]
            usual = not varies[each] and any(varies.values()) and len(canonical(first)) <= 40
            if usual and first != "[redacted]":
                defaulted.append(f"{typed} = {_literal(first)}")
            else:
                plain.append(typed)
        return plain + defaulted

    def _docstring(self) -> str:
        calls = ", then ".join(step.tool + self._over(step) for step in self._plan)
        effects = dict.fromkeys(step.tool for step in self._plan if step.tool not in self._reads)
        keys = (
            f'"{name}"' + " (a list)" * bool(step.loops)
            for name, step in zip(self._results, self._plan, strict=True)
        )
        about = f"Call {calls}. Returns their results as {', '.join(keys)}."
        if effects:
            about += f" It has effects, through {', '.join(effects)}."
        indent = {"initial_indent": "    ", "subsequent_indent": "    "}
        text = textwrap.fill(f'"""{about}', _WIDTH - 3, break_long_words=False, **indent)  # type: ignore[arg-type]
        return text + ('\n    """' if "\n" in text else '"""')

    def _over(self, step: Step) -> str:
        return f" for each of the {self._list_name(step.loops[-1])}" if step.loops else ""

    def _list_name(self, listed: Field) -> str:
        keys = [part for part in listed.path if isinstance(part, str)]
        return identifier(keys[-1][:24]) if keys else self._results[listed.step]

    def _assignment(self, number: int, step: Step) -> str:
        names = copy(self._names)  # A comprehension's variables are its own.
        for listed in step.loops:
            singular = re.sub(r"(?<=[^s])s$", "", re.sub("ies$", "y", self._list_name(listed)))
            self._items[listed] = names.fresh(singular, f"each_{singular}")
        arguments = [f"{key}={self._expression(source)}" for key, source in step.arguments]
        opening, closing = f"{step.tool}(", ")"
        if self._is_text(number):
            opening, closing = f"as_data({opening}", "))"
        target = f"{self._results[number]} = "
        if not step.loops:
            return _wrapped(target + opening, arguments, closing, 4)
        loops = [f"for {self._items[each]} in {self._expression(each)}" for each in step.loops]
        line = f"    {target}[{opening}{', '.join(arguments)}{closing} {' '.join(loops)}]"
        if len(line) <= _WIDTH:
            return line
        inner = [_wrapped(opening, arguments, closing, 8), *(" " * 8 + each for each in loops)]
        return "\n".join([f"    {target}[", *inner, "    ]"])

    def _is_text(self, number: int) -> bool:
        """Whether a later step reaches into a result that was recorded as JSON text."""
        fields = (each for step in self._plan for each in step.fields if each.step == number)
        calls = (use.tape.run.calls[at] for use in self._uses for at in use.tape.matched)
        tool = self._plan[number].tool
        return any(fields) and any(c.tool == tool and c.data is not c.result for c in calls)

    def _expression(self, source: Source) -> str:
        if isinstance(source, Input):
            return self._inputs[source]
        if isinstance(source, Constant):
            return _literal(json.loads(source.json))
        text = self._results[source.step]
        for at, part in enumerate(source.path):
            listed = Field(source.step, source.path[:at])
            text = self._items[listed] if part is EACH else f"{text}[{_literal(part)}]"
        return text


def _wrapped(opening: str, items: list[str], closing: str, indent: int) -> str:
    margin = " " * indent
    line = f"{margin}{opening}{', '.join(items)}{closing}"
    if len(line) <= _WIDTH:
        return line
    return "\n".join(
        [margin + opening, *(f"{margin}    {each}," for each in items), margin + closing]
    )


def _literal(value: Any) -> str:
    text = repr(value)
    unquoted = isinstance(value, str) and '"' not in value and "'" not in value
    return f'"{text[1:-1]}"' if unquoted else text


def _hint(values: list[Any]) -> str:
    kinds = {"None" if value is None else type(value).__name__ for value in values}
    kinds -= {"int"} if "float" in kinds else set()
    if kinds == {"list"} and (items := [item for value in values for item in value]):
        return f"list[{_hint(items)}]"
    return " | ".join(sorted(kinds, reverse=True))
