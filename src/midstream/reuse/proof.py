"""Proves a function against a past run: it runs in a sandbox, and the log answers its calls."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from midstream.kernel.client import start_kernel
from midstream.kernel.protocol import Binding, HostCall, Kernel, Raise, Source
from midstream.kernel.sandbox import Sandbox
from midstream.limits import Limits
from midstream.messages import Image
from midstream.reuse.lifting import spelling
from midstream.reuse.runs import UNKNOWN, PastCall, PastRun, call_source

_SECONDS = 10
_RETURNED = "-returned"
"""A host call of our own, under a name that no tool can have."""


class Prover:
    """Its kernel starts at the first proof. It has no network, and cannot write the workspace."""

    def __init__(
        self, bindings: Sequence[Binding], workspace: Path, sandbox: Sandbox, limits: Limits
    ) -> None:
        self._bindings = [replace(x, overlaps=False) for x in bindings if x.name != "final_answer"]
        own = Sandbox() if sandbox.launcher else sandbox
        self._sandbox = Sandbox(
            python=own.python, packages=own.packages, read=own.read, read_only=True
        )
        self._workspace, self._limits = workspace, limits
        self._kernel: Kernel | None = None

    async def reproduces(
        self, name: str, code: str, values: dict[str, Any], run: PastRun, *, is_part: bool
    ) -> bool:
        """Whether it makes only the run's calls and, unless it is a part, does all of its work."""
        if not self._kernel:
            parts = self._workspace, self._sandbox, self._limits
            self._kernel = await start_kernel(*parts, lambda _: None)
        bindings = [each for each in self._bindings if each.name != name]
        bindings += [Binding(name, (), file=(f"{name}.py", code)), Binding(_RETURNED, ())]
        block = await self._kernel.open("python", bindings, tape := _Tape(run.calls))
        timer = asyncio.get_running_loop().call_later(_SECONDS, block.interrupt)
        try:
            source = f"__builtins__[{_RETURNED!r}](value={call_source(name, values)})"
            outcome = await block.run(Source("proof", source))
        finally:
            timer.cancel()
            await block.close()
        if outcome.status != "done" or tape.strayed:
            return False
        if is_part or any(each.has_effects for each in run.calls):
            return is_part or not tape.effects
        return _is_the_answer(tape.returned, run.answer)

    async def close(self) -> None:
        if self._kernel:
            await self._kernel.close()


def _is_the_answer(value: Any, answer: Any) -> bool:
    """An answer in words need only hold the value."""
    is_plain = type(value) in (str, int, float) and value != ""
    return value == answer or bool(
        is_plain and isinstance(answer, str) and spelling(value).search(answer)
    )


class _Tape:
    """The kernel's host. It holds no real tool."""

    def __init__(self, calls: Sequence[PastCall]) -> None:
        self._left = list(calls)
        self.strayed = False
        self.returned: Any = None

    @property
    def effects(self) -> list[PastCall]:
        """Those that are still to be made, in order."""
        return [each for each in self._left if each.has_effects]

    async def call(self, call: HostCall) -> Any:
        """A read matches one before the next effect, as an effect may change what it returns."""
        if call.name == _RETURNED:
            self.returned = call.arguments["value"]
            return None
        for place, past in enumerate(self._left):
            is_same = (past.tool, _key(past.arguments)) == (call.name, _key(call.arguments))
            if is_same and past.result is not UNKNOWN:
                self._left = self._left[place + 1 :] if past.has_effects else self._left
                return past.result
            if past.has_effects:
                break
        self.strayed = True
        raise Raise(["RuntimeError"], "The run made no such call.")

    def output(self, statement: str, text: str) -> None:
        pass

    def table(self, statement: str, preview: dict[str, Any]) -> None:
        pass

    def image(self, statement: str, image: Image, path: str | None) -> None:
        pass


def _key(arguments: dict[str, Any]) -> str:
    return json.dumps(arguments, sort_keys=True)
