"""TroVE (Wang, Fried and Neubig, 2024): grow and trim a toolbox while solving a stream of tasks.

No expected answer is looked at here: candidates are chosen by their agreement alone.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from midstream.agent import Agent
from midstream.errors import MidstreamError
from midstream.evals.setups import Setup
from midstream.evals.tasks import Task
from midstream.kernel.jupyter import connection_file
from midstream.learn.candidates import MODES, Candidate, Mode, is_borne_out, sample, vote
from midstream.learn.ledger import Ledger, Solved
from midstream.learn.scratch import alone_in, key_of

LISTED = 10
"""How many of its own functions `import` is shown."""
_THRESHOLD_BASE = 20


@dataclass(frozen=True)
class Voted:
    task: Task
    solved: Solved
    candidates: Sequence[Candidate]
    again: bool
    """Whether it was solved before, with a function that has since been dropped."""


@dataclass(frozen=True)
class Trimmed:
    dropped: Sequence[str]
    threshold: float


class Trove:
    def __init__(
        self,
        agent: Agent,
        warn: Callable[[str], None],
        *,
        samples: int,
        trim_every: int,
        workers: int = 1,
    ) -> None:
        """`samples` is the number of candidates in each mode. The agent's toolbox is grown."""
        if agent.toolbox is None:
            raise MidstreamError("Say where to keep the functions, with --toolbox DIR.")
        if agent.env is not None or connection_file(agent.kernel):
            raise MidstreamError(
                "TroVE tries each task many times, each on a kernel of its own. "
                "Leave out the environment or the notebook."
            )
        self.ledger = Ledger(agent.toolbox, agent.workspace or Path.cwd())
        self._agent, self._warn = agent, cache(warn)
        self._samples, self._trim_every = samples, trim_every
        self._turns = asyncio.Semaphore(workers)

    async def run(self, tasks: Sequence[Task]) -> AsyncIterator[Voted | Trimmed]:
        """Solve the tasks that the ledger lacks, in order. It can be stopped at any moment."""
        for task in tasks:
            if task.env or not task.task.strip():
                raise MidstreamError(f"The task {task.id} needs words, and no environment.")
        Setup(lambda: self._agent).refuse_reach({path for task in tasks for path in task.sources})
        ledger, keyed = self.ledger, {key_of(task): task for task in tasks}
        with alone_in(ledger.folder):
            while True:
                if len(ledger.solved) >= ledger.trimmed_at + self._trim_every:
                    yield self._trim()
                stale = (key for key in keyed if key in ledger.solved and ledger.is_stale(key))
                fresh = (key for key in keyed if key not in ledger.solved)
                if (key := next(stale, None) or next(fresh, None)) is None:
                    return
                yield await self._solve(key, keyed[key])

    async def candidates(self, task: Task, modes: Sequence[Mode]) -> list[Candidate]:
        """One for each of `modes`. The toolbox is left as it is."""
        initial, learned = self.ledger.initial, self.ledger.most_used(LISTED)

        async def one(mode: Mode) -> Candidate:
            async with self._turns:
                return await sample(self._agent, task, mode, initial, learned, self._warn)

        try:
            async with asyncio.TaskGroup() as group:
                started = [group.create_task(one(mode)) for mode in modes]
        except ExceptionGroup as faults:
            raise faults.exceptions[0] from None
        return [each.result() for each in started]

    async def _solve(self, key: str, task: Task) -> Voted:
        again = key in self.ledger.solved
        modes = [mode for mode in MODES if not (again and mode == "create")]
        candidates = await self.candidates(task, [m for m in modes for _ in range(self._samples)])
        self.ledger.refresh()
        solved, files = Solved(), {}
        if chosen := vote(candidates):
            winner, votes = chosen
            if is_borne_out(winner, candidates):
                files = self.ledger.with_room_for(winner.files)
            solved = Solved(
                winner.mode, winner.answer, votes, winner.program, [*files], winner.imported
            )
        self.ledger.record(key, solved, files)
        return Voted(task, solved, candidates, again)

    def _trim(self) -> Trimmed:
        self.ledger.refresh()
        threshold = math.log(len(self.ledger.solved), _THRESHOLD_BASE)
        dropped = [name for name, uses in self.ledger.uses.items() if uses < threshold]
        self.ledger.drop(dropped)
        return Trimmed(dropped, threshold)
