"""Learns from each finished task: what its uses say of a function, and what it has in common."""

import asyncio
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from midstream.reuse.drafts import Draft, parts, whole_task, wording
from midstream.reuse.library import FAILURES_IN_A_ROW, IDLE_TASKS, MOST_RUNS, Ledger, Library
from midstream.reuse.lifting import Program, lift, names_in
from midstream.reuse.proof import Prover
from midstream.reuse.runs import PastRun, RunRef, read_run
from midstream.store.log import Log

_MOST_PARTNERS = 4
_MOST_PARTS = 3
_ON_TRIAL = "on_trial_"


@dataclass(frozen=True)
class _Lifted:
    ref: RunRef
    run: PastRun
    program: Program

    @property
    def tools(self) -> list[str]:
        return sorted({each.tool for each in self.run.calls})

    @property
    def wording(self) -> str:
        return wording(self.run.task, self.program.values)


@dataclass(kw_only=True)
class Learner:
    library: Library
    log: Log
    prover: Prover
    tools: Mapping[str, bool]
    """Each function that code can call, and whether it has effects."""
    tell: Callable[[str], None]

    async def learn_from(self, ref: RunRef) -> None:
        new = await asyncio.to_thread(self._read, ref)
        used, retired = await self.library.change(lambda ledger: self._count_uses(ledger, new))
        for text in retired:
            self.tell(text)
        if used or not (new.run.went_well and new.program.statements):
            return
        if await self._is_known(new):
            return
        runs = (await self.library.change(lambda ledger: ledger.runs))[::-1]
        alike = [ref for ref, tools in runs if tools == new.tools]
        others = [
            ref for ref, tools in runs if ref not in alike and len({*tools} & {*new.tools}) > 1
        ]
        for partner in await self._partners(others):
            await self._learn_part(new, partner)
        for partner in await self._partners(alike):
            if await self._learn_whole(new, partner) or await self._learn_whole(partner, new):
                return

        def remember(ledger: Ledger) -> None:
            ledger.runs = [*ledger.runs, (ref, new.tools)][-MOST_RUNS:]

        await self.library.change(remember)

    def _read(self, ref: RunRef) -> _Lifted:
        run = read_run(self.log, ref)
        return _Lifted(ref, run, lift(run))

    async def _partners(self, refs: list[RunRef]) -> list[_Lifted]:
        found = [await asyncio.to_thread(self._read, ref) for ref in refs[:_MOST_PARTNERS]]
        return [each for each in found if each.run.went_well]

    def _count_uses(self, ledger: Ledger, new: _Lifted) -> tuple[bool, list[str]]:
        """Returns whether one function did the whole task, and what to say of those retired."""
        ledger.tasks += 1
        run, did_it, retired = new.run, False, []
        used = {name for each in new.program.statements for name in names_in(each)}
        for name, record in list(ledger.records.items()):
            uses = [x.status for x in run.statements if re.search(rf"\b{name}\(", x.source)]
            if "done" in uses and run.went_well:
                record.uses, record.failures, record.last_use = record.uses + 1, 0, ledger.tasks
                is_alone = not (used - {name}) & self.tools.keys()
                did_it |= is_alone and not record.is_part
                if is_alone or record.is_part:
                    record.suits(new.wording)
            elif "failed" in uses or ("done" in uses and run.objected):
                record.failures += 1
            fails = record.failures >= FAILURES_IN_A_ROW
            is_idle = ledger.tasks - record.last_use > IDLE_TASKS
            if (fails or is_idle) and self.library.retire(ledger, name, for_good=fails):
                why = "kept failing" if fails else "went unused"
                retired.append(f"Retired {name}, which {why}.")
        return did_it, retired

    async def _is_known(self, new: _Lifted) -> bool:
        """Whether a function would have done this task. If so, it gains the task's wording."""
        records, functions = await self.library.change(
            lambda ledger: (ledger.records, self.library.functions(ledger))
        )
        for name, (function, _) in functions.items():
            values = _values_for(function.parameters.get("properties", {}), new.program)
            if records[name].is_part or records[name].tools != new.tools or values is None:
                continue
            code = function.file.text
            if await self.prover.reproduces(name, code, values, new.run, is_part=False):

                def note(ledger: Ledger, name: str = name) -> None:
                    if record := ledger.records.get(name):
                        record.suits(new.wording)

                await self.library.change(note)
                return True
        return False

    async def _learn_whole(self, source: _Lifted, other: _Lifted) -> bool:
        draft = whole_task(source.run.task, source.program, self.tools)
        if not (draft and await self._holds_for(draft, source, other)):
            return False
        await self._keep(draft, source, other)

        def forget(ledger: Ledger) -> None:
            ledger.runs = [each for each in ledger.runs if each[0] not in (source.ref, other.ref)]

        await self.library.change(forget)
        return True

    async def _learn_part(self, source: _Lifted, other: _Lifted) -> None:
        """The longest part that the two share, unless a part with those tools is known."""
        records = await self.library.change(lambda ledger: ledger.records.values())
        known = [{*each.tools} for each in records if each.is_part]
        shared = [x for x in parts(source.program, self.tools) if x.tools <= {*other.tools}]
        for draft in shared[:_MOST_PARTS]:
            if draft.tools in known:
                return
            if await self._holds_for(draft, source, other):
                await self._keep(draft, source, other)
                return

    async def _holds_for(self, draft: Draft, source: _Lifted, other: _Lifted) -> bool:
        """It must reproduce its own run, and another with other values."""
        theirs = _values_for(draft.values, other.program)
        if theirs is None or (theirs and theirs == draft.values):
            return False
        code, is_part = draft.code(_ON_TRIAL), draft.is_part
        for values, run in (theirs, other.run), (draft.values, source.run):
            if not await self.prover.reproduces(_ON_TRIAL, code, values, run, is_part=is_part):
                return False
        return True

    async def _keep(self, draft: Draft, *runs: _Lifted) -> None:
        wordings = list(dict.fromkeys(each.wording for each in runs))
        waits = any(self.tools[name] for name in draft.tools)
        if file := await self.library.change(
            lambda ledger: self.library.add(ledger, draft, wordings, {*self.tools}, waits=waits)
        ):
            self.tell(f"Learned {file}." + " It has effects, so it waits for your yes." * waits)


def _values_for(parameters: Mapping[str, Any], program: Program) -> dict[str, Any] | None:
    """What this program's task would pass. A name that had to be numbered counts as the same."""

    def stem(name: str) -> str:
        return re.sub(r"_\d+$", "", name)

    left, found = list(program.values.items()), {}
    for name in parameters:
        if not (match := next((each for each in left if stem(each[0]) == stem(name)), None)):
            return None
        left.remove(match)
        found[name] = match[1]
    return found
