"""Recorded runs, reduced to what mining needs, and how to get them from our own log."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from midstream import events as e
from midstream.util.names import identifier, identifiers

canonical = json.JSONEncoder(sort_keys=True).encode
"""Text that is equal only for equal JSON values, so `True` is not `1`."""


@dataclass
class Call:
    """`tool` and the keys of `arguments` are spelled as code spells them."""

    tool: str
    arguments: dict[str, Any]
    step: int
    """Which of the model's replies made it."""
    turn: int
    """How many messages the person had sent."""
    result: Any = None
    failed: bool = True
    """Also if no whole result was recorded."""

    @cached_property
    def key(self) -> tuple[str, str]:
        return self.tool, canonical(self.arguments)

    @cached_property
    def data(self) -> Any:
        """The result, parsed if it is the JSON text of a list or an object."""
        if isinstance(self.result, str) and self.result.lstrip()[:1] in ("[", "{"):
            with suppress(ValueError, RecursionError):
                return json.loads(self.result)
        return self.result


@lru_cache(4096)
def _spelled(tool: str, *keys: str) -> tuple[str, list[str]]:
    return identifier(tool), list(identifiers(keys).values())


@dataclass
class Run:
    calls: list[Call] = field(default_factory=list)
    said: list[str] = field(default_factory=list)
    """The person's messages."""

    def add(self, tool: str, arguments: dict[str, Any], step: int) -> Call:
        name, words = _spelled(tool, *arguments)
        spelled = dict(zip(words, arguments.values(), strict=True))
        self.calls.append(Call(name, spelled, step, len(self.said)))
        return self.calls[-1]

    def was_said(self, value: Any, before: Call) -> bool:
        """Whether the person had spelled the value out, as whole words."""
        if isinstance(value, list):
            return bool(value) and all(self.was_said(each, before) for each in value)
        if type(value) not in (str, int, float) or value == "":
            return False
        words = str(value).casefold()
        return any(
            words in text and re.search(rf"(?<!\w){re.escape(words)}(?!\w)", text)
            for text in map(str.casefold, self.said[: before.turn])
        )


def from_events(conversations: Iterable[Iterable[e.Event]]) -> tuple[list[Run], set[str]]:
    """A run for each conversation and each call of a role, and the tools that only read."""
    runs: list[Run] = []
    reads: set[str] = set()
    others: set[str] = set()
    for events in conversations:
        by_role: defaultdict[str | None, Run] = defaultdict(Run)
        steps: defaultdict[str | None, int] = defaultdict(int)
        started: dict[str, Call] = {}
        for event in events:
            run = by_role[event.parent]
            match event:
                case e.TaskStarted(task):
                    run.said.append(task)
                    steps[event.parent] += 1
                case e.StepStarted():
                    steps[event.parent] += 1
                case e.FileEdited() if not run.calls or run.calls[-1].tool != "edit_file":
                    run.add("edit_file", {}, steps[event.parent])
                case e.ApprovalRequested(_, tool):
                    others.add(identifier(tool))
                case e.CallStarted(id, tool, arguments, read_only):
                    started[id] = run.add(tool, arguments, steps[event.parent])
                    (reads if read_only else others).add(identifier(tool))
                case e.CallEnded(id, "done", result) if id in started:
                    with suppress(ValueError, RecursionError):  # A long result is stored clipped.
                        started[id].result, started[id].failed = json.loads(result), False
        runs += [run for run in by_role.values() if run.calls]
    return runs, reads - others
