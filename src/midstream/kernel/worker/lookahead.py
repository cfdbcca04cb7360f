"""Starts read-only calls before the code reaches them, and hands them over when it does.

The forecast covers only code that is certain to run next and that has no effects. So a call that
it starts is made for real before anything could change its result.
"""

from __future__ import annotations

import sys
from json import dumps, loads

from .channel import Channel, PendingCall
from .proxies import bind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ast import Module
    from typing import Any, Callable

    from .values import NamespaceCopy

    Key = tuple[str, str, str]
    """A statement's id, a tool's name, and its arguments as JSON."""

MAX_IN_FLIGHT = 16
MAX_UNTAKEN = 64
MAX_STATEMENTS = 64
"""In one forecast. Going through all that are queued, at each, would take quadratic time."""
MAX_CALLS = 1000
"""Real calls in one statement, after which it goes on without look-ahead."""
MAX_STEPS = 500_000
"""Spent on forecasts while one statement runs."""
MAX_FORECAST_STEPS = 50_000
"""Spent on one of them, for which a result may have to wait."""
MAX_VALUE_BYTES = 1_000_000
"""Arguments or a result that a forecast works with."""


class LookAhead:
    def __init__(
        self, channel: Channel, block: int, namespace: dict[str, Any], tools: dict[str, Any]
    ) -> None:
        self.channel, self.block, self.namespace = channel, block, namespace
        self.tools = {k: v for k, v in tools.items() if v.binding["overlaps"] or v.binding["file"]}
        """What a forecast looks through: calls that may start early, and toolbox functions."""
        self.queue: dict[str, str] = {}
        """The text of the running statement and of those after it, by id."""
        self.trees: dict[str, Module] = {}
        self.calls: dict[Key, list[PendingCall]] = {}
        """The n-th call in a list serves the n-th time that its statement asks the same."""
        self.taken: dict[Key, int] = {}
        self.untaken: set[PendingCall] = set()
        self.wanted: list[tuple[Key, int]] = []
        self.awaited: list[PendingCall] = []
        """The calls whose results would take the forecast further."""
        self.blind = self.stale = False
        self.snapshot: NamespaceCopy | None = None
        self.foreseen: set[str] = set()
        """The queued statements whose calls are all known, which need no further forecast."""
        self.coasting = False
        """Whether the running statement is one of those."""
        self.running = ""
        self.steps = self.made = 0

    def expect(self, statement: str, text: str) -> None:
        self.queue[statement] = text
        self.stale = True

    def begin(self, statement: str, text: str) -> None:
        if (
            next(iter(self.queue), statement) != statement
            or self.queue.get(statement, text) != text
        ):
            self.drop()
            self.queue.pop(statement, None)
            self.trees.clear()
        self.queue = {statement: text, **self.queue}
        self.running, self.steps, self.made, self.stale = statement, MAX_STEPS, 0, True
        self.coasting = statement in self.foreseen and len(self.foreseen) > MAX_IN_FLIGHT
        if not self.coasting and self.names_a_tool(text) and sys.stdout is sys.__stdout__:
            from .values import NamespaceCopy

            if tree := self.tree(statement):
                self.snapshot = NamespaceCopy(self.namespace, tree)

    def end(self, failed: bool) -> None:
        self.drop(None if failed else self.running)
        self.queue.pop(self.running, None)
        self.trees.pop(self.running, None)

    def drop(self, statement: str | None = None) -> None:
        """Stop forecasting, and cancel the guesses for one statement or for all."""
        self.snapshot, self.coasting, self.awaited = None, False, []
        self.foreseen = self.foreseen - {statement} if statement else set()
        self.wanted = [each for each in self.wanted if each[0][0] in self.foreseen]
        for key in [key for key in self.calls if statement in (None, key[0])]:
            self.taken.pop(key, None)
            for call in self.untaken.intersection(self.calls.pop(key)):
                self.untaken.remove(call)
                self.channel.cancel(call)

    def take(
        self, name: str, arguments: dict[str, Any], start: Callable[[], PendingCall]
    ) -> PendingCall:
        """The early call that matches a real one, or else the real one, started now."""
        self.made += 1
        if name not in self.tools or self.made > MAX_CALLS:
            self.drop()
        if self.snapshot is None and not self.coasting:
            return start()
        key = (self.running, name, dumps(arguments))
        calls, index = self.calls.setdefault(key, []), self.taken.get(key, 0)
        if index < len(calls):
            self.untaken.remove(calls[index])
            self.channel.send(type="take", id=calls[index].id)
        else:
            calls.append(start())
        self.taken[key] = index + 1
        return calls[index]

    def advance(self) -> None:
        """Called while a real call waits, whenever something has arrived."""
        if self.snapshot and (self.stale or any(call.answer for call in self.awaited)):
            self.forecast(self.snapshot)
        while self.wanted:
            key, index = self.wanted[0]
            calls = self.calls.setdefault(key, [])
            if index >= len(calls):
                if len(self.channel.calls) >= MAX_IN_FLIGHT or len(self.untaken) >= MAX_UNTAKEN:
                    return
                calls.append(self.guess(*key))
            del self.wanted[0]
            if self.blind:
                self.awaited.append(calls[index])

    def guess(self, statement: str, name: str, arguments: str) -> PendingCall:
        call = self.channel.start(
            block=self.block,
            statement=statement,
            name=name,
            arguments=loads(arguments),
            early=True,
            reentrant=False,
        )
        self.untaken.add(call)
        return call

    def forecast(self, snapshot: NamespaceCopy) -> None:
        from .forecast import Forecast
        from .forecastable import Unpredictable
        from .values import UNKNOWN

        counts: dict[Key, int] = {}
        wanted: list[tuple[Key, int]] = []

        def call(name: str, args: list[Any], keywords: dict[str, Any]) -> Any:
            key = (statement, name, dumps(bind(self.tools[name].binding, args, keywords)))
            index = counts[key] = counts.get(key, -1) + 1
            made = self.calls.get(key, [])[index : index + 1]
            if len(key[2]) > MAX_VALUE_BYTES or len(wanted) > MAX_CALLS:
                raise Unpredictable
            if not made or not made[0].answer:
                wanted.append((key, index))
                return UNKNOWN
            if "value" not in made[0].answer:
                raise Unpredictable
            if len(made[0].line) > MAX_VALUE_BYTES:
                return UNKNOWN
            forecast.spend(len(made[0].line) // 200)
            return loads(made[0].line)["value"]

        steps = min(self.steps, MAX_FORECAST_STEPS)
        forecast = Forecast(snapshot, self.tools, call, steps)
        statements = list(self.queue)
        while statements and not self.names_a_tool(self.queue[statements[-1]]):
            statements.pop()
        try:
            self.foreseen.clear()
            for statement in statements[:MAX_STATEMENTS]:
                tree = self.tree(statement)
                if tree is None:
                    break
                forecast.execute_all(tree.body)
                if not forecast.blind:
                    self.foreseen.add(statement)
        except Exception:
            pass  # It is a barrier, or an error that the real code will meet too.
        self.steps, self.stale = self.steps - steps + forecast.steps, False
        if self.steps > 0 or wanted:
            self.wanted, self.awaited, self.blind = wanted, [], forecast.blind

    def names_a_tool(self, text: str) -> bool:
        return any(name in text for name in self.tools)

    def tree(self, statement: str) -> Module | None:
        from .reading import FILENAME, parse

        if statement not in self.trees:
            try:
                tree = parse(self.queue[statement])
                compile(tree, FILENAME, "exec")  # Some errors are found only now.
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                return None
            self.trees[statement] = tree
        return self.trees[statement]
