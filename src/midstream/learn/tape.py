"""Answers a function's calls from a recorded run, and keeps count of how they compare."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from midstream.learn.plan import Input, Plan, inputs_of, perform
from midstream.learn.runs import Call, Run, canonical

HORIZON = 500
"""How many recorded calls ahead a function's call is looked for."""


class Recording:
    """Runs, and the tools that are known only to read. Any other is taken to have effects."""

    def __init__(self, runs: Sequence[Run], reads: Collection[str]) -> None:
        self.runs, self.reads = runs, reads
        examples = {c.tool: c for run in runs for c in reversed(run.calls) if not c.failed}
        self.stand_ins = {
            tool: Call(tool, {}, 0, 0, _blank(c.data)) for tool, c in examples.items()
        }
        """For calls that were never made: a real result's shape, with none of its values."""


class Tape:
    """One use of a function, in place of the recorded call at `start`.

    A read matches the same call before the next one with effects. A call with effects matches
    only the very next call, and only if the person said nothing in between.
    """

    def __init__(
        self, recording: Recording, run: Run, start: int, taken: Collection[int] = ()
    ) -> None:
        self.run, self.start = run, start
        self.matched: list[int] = []
        """The places of the recorded calls that the function has made."""
        self.extra_reads = self.extra_effects = 0
        self._recording, self._taken, self._after = recording, taken, start

    @property
    def saved(self) -> int:
        return len(self.matched) - 1

    def ahead(self) -> Iterator[int]:
        """The recorded calls that are left, up to and with the next that has effects."""
        calls, matched = self.run.calls, set(self.matched)
        for at in range(self._after, min(self._after + HORIZON, len(calls))):
            if at not in matched and at not in self._taken:
                yield at
                if calls[at].tool not in self._recording.reads:
                    return

    def inputs(self, plan: Plan) -> dict[Input, Any] | None:
        """What the model would pass, if it knew all of it before the first call."""
        first = self.run.calls[self.start]
        keys = {key for key, _ in plan[0].arguments}
        if first.failed or first.tool != plan[0].tool or first.arguments.keys() != keys:
            return None
        found = {}
        for each in inputs_of(plan):
            later = self.run.calls[self.start : self.start + HORIZON]
            call = next((call for call in later if call.tool == plan[each.step].tool), None)
            if not call or each.key not in call.arguments:
                return None
            found[each] = call.arguments[each.key]
            if each.step and not self.run.was_said(found[each], first):
                return None
        return found

    def follow(self, plan: Plan, inputs: dict[Input, Any]) -> list[Any] | None:
        """Each step's result, or `None` where the plan's function would raise."""
        try:
            return perform(plan, inputs, lambda tool, arguments: self.play(tool, arguments).data)
        except LookupError:
            return None

    def play(self, tool: str, arguments: dict[str, Any]) -> Call:
        """The recorded call, or a stand-in. Raises `LookupError` if the recorded one failed."""
        calls, key = self.run.calls, (tool, canonical(arguments))
        reads = tool in self._recording.reads
        for at in self.ahead():
            if calls[at].key == key and (reads or calls[at].turn == calls[self.start].turn):
                self.matched.append(at)
                self._after = self._after if reads else at + 1
                if calls[at].failed:
                    raise LookupError(f"{tool} failed when it was recorded")
                return calls[at]
            if not reads:
                break
        self.extra_reads += reads
        self.extra_effects += not reads
        return self._recording.stand_ins.get(tool) or Call(tool, {}, 0, 0)


def _blank(value: Any, depth: int = 0) -> Any:
    if isinstance(value, dict | list) and depth > 32:
        return None
    if isinstance(value, dict):
        return {key: _blank(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list):
        return [_blank(each, depth + 1) for each in value]
    return "\0"
