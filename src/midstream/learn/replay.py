"""Proves functions: runs them in the sandbox, and answers their calls from a recording."""

import asyncio
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from midstream import Sandbox
from midstream.kernel.client import start_kernel
from midstream.kernel.protocol import Binding, Block, HostCall, Raise, Source
from midstream.learn.runs import Run, canonical
from midstream.learn.source import Written
from midstream.learn.tape import Recording, Tape
from midstream.limits import Limits
from midstream.messages import Image

SANDBOXED = 100
"""Once a function's code has run this often, its plan stands in for it, which is far quicker."""

_GIVE, _RETURNED = "-give", "-returned"
"""Host calls of our own, under names that no tool can have."""


@dataclass
class Tally:
    """How one function did, used in place of every recorded call like its first."""

    function: Written
    uses: list[Tape] = field(default_factory=list)
    failures: list[Tape] = field(default_factory=list)
    """The uses in which it raised, or did not return what its calls gave."""
    error: str = ""

    @property
    def support(self) -> int:
        return sum(tape.saved > 0 for tape in self.uses)

    @property
    def calls_saved(self) -> int:
        return sum(tape.saved for tape in self.uses)

    @property
    def extra_reads(self) -> int:
        return sum(tape.extra_reads for tape in self.uses + self.failures)

    @property
    def extra_effects(self) -> int:
        return sum(tape.extra_effects for tape in self.uses + self.failures)

    @property
    def covered(self) -> Counter[str]:
        """How many of each tool's recorded calls it made."""
        return Counter(tape.run.calls[at].tool for tape in self.uses for at in tape.matched)


def tool_steps(runs: Sequence[Run], uses: Sequence[Tape] = ()) -> int:
    """The replies that still call a tool, once these uses have made their later calls."""
    gone = {(id(tape.run), at) for tape in uses for at in tape.matched[1:]}
    return sum(
        len({call.step for at, call in enumerate(run.calls) if (id(run), at) not in gone})
        for run in runs
    )


async def replay(
    functions: Sequence[Written], recording: Recording, sandbox: Sandbox, limits: Limits
) -> list[Tally]:
    """At each recorded call that is still to be made, use the first function that fits."""
    tallies = [Tally(function) for function in functions]
    if not tallies:
        return []
    by_first: dict[str, list[Tally]] = {}
    for tally in tallies:
        by_first.setdefault(tally.function.plan[0].tool, []).append(tally)
    with tempfile.TemporaryDirectory(prefix="midstream-replay-") as workspace:
        kernel = await start_kernel(Path(workspace), sandbox, limits, lambda _: None)
        try:
            player = _Player(limits.timeout)
            block = await kernel.open("python", _bindings(functions), player)
            for run in recording.runs:
                taken: set[int] = set()
                for at, call in enumerate(run.calls):
                    if at not in taken and (fitting := by_first.get(call.tool)):
                        taken |= await player.use(block, fitting, Tape(recording, run, at, taken))
            await block.close()
        finally:
            await kernel.close()
    return tallies


def _bindings(functions: Sequence[Written]) -> list[Binding]:
    tools = {step.tool for function in functions for step in function.plan}
    return [
        *(Binding(name, ()) for name in (*tools, _GIVE, _RETURNED)),
        *(Binding(each.name, (), file=(f"{each.name}.py", each.code)) for each in functions),
    ]


class _Player:
    """The kernel's host. It holds no real tool."""

    _tape: Tape

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._inputs: dict[str, Any] = {}
        self._returned: Any = None

    async def use(self, block: Block, tallies: Sequence[Tally], tape: Tape) -> set[int]:
        """Returns the places of the recorded calls that a function has now made."""
        for tally in tallies:
            function = tally.function
            if (inputs := tape.inputs(function.plan)) is None:
                continue
            if len(tally.uses) >= SANDBOXED:
                works = tape.follow(function.plan, inputs) is not None
                (tally.uses if works else tally.failures).append(tape)
                return set(tape.matched) if works else set()
            self._tape = tape
            self._inputs = {function.parameters[each]: value for each, value in inputs.items()}
            give, returned = (f"__builtins__[{name!r}]" for name in (_GIVE, _RETURNED))
            code = f"{returned}(value={function.name}(**{give}()))"
            timer = asyncio.get_running_loop().call_later(self._seconds, block.interrupt)
            outcome = await block.run(Source("replay", code))
            timer.cancel()
            if outcome.status == "done" and self._returned_all():
                tally.uses.append(tape)
                return set(tape.matched)
            tally.failures.append(tape)
            tally.error = outcome.error or "It did not return the results of its calls."
            break
        return set()

    async def call(self, call: HostCall) -> Any:
        if call.name == _GIVE:
            return self._inputs
        if call.name == _RETURNED:
            self._returned = call.arguments["value"]
            return None
        try:
            return self._tape.play(call.name, call.arguments).result
        except LookupError as error:
            raise Raise(["RuntimeError"], str(error)) from None

    def output(self, statement: str, text: str) -> None: ...

    def table(self, statement: str, preview: dict[str, Any]) -> None:
        pass

    def image(self, statement: str, image: Image, path: str | None) -> None: ...

    def _returned_all(self) -> bool:
        tape, values = self._tape, list(self._returned.values())
        items = (item for value in values if isinstance(value, list) for item in value)
        given = set(map(canonical, [*values, *items]))
        made = (tape.run.calls[at] for at in tape.matched)
        return tape.matched[:1] == [tape.start] and all(
            canonical(call.result) in given or canonical(call.data) in given for call in made
        )
