"""Makes every attempt that a results folder still lacks."""

import asyncio
import os
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from midstream.agent import Agent
from midstream.environment import Environment
from midstream.envs.kinds import load_env
from midstream.errors import MidstreamError
from midstream.evals.attempts import Attempt, make_attempt
from midstream.evals.report import Report
from midstream.evals.results import ATTEMPTS, REPORT, Results, open_results
from midstream.evals.setups import Setup, digest
from midstream.evals.tasks import Task, read_tasks, refuse_repeated_ids
from midstream.runtime.settings import walk_agents
from midstream.util.threads import wait_for

OnAttempt = Callable[[Attempt], object]
Perform = Callable[[Task, Attempt], Awaitable[Attempt]]

FAULTS_IN_A_ROW = 5
"""After these, something is down or set up wrongly, and going on would only repeat it."""


def evaluate(
    agent: Agent,
    tasks: str | os.PathLike[str] | Iterable[Task],
    *,
    against: Agent | None = None,
    repeats: int = 1,
    workers: int = 1,
    out: str | os.PathLike[str] | None = None,
    on_attempt: OnAttempt | None = None,
) -> Report:
    """Give the agent each task in a fresh workspace, and judge it. It works in a notebook too.

    Args:
        tasks: A path for `read_tasks`, or the tasks themselves.
        against: A second agent, to compare pair by pair. It is the report's `b`.
        repeats: Attempts at each task.
        workers: Attempts at once.
        out: A folder that keeps each attempt as it ends. What it holds is not done again.
        on_attempt: Called with each attempt as it ends.
    """
    setups = {"a": Setup(lambda: agent)}
    if against:
        setups["b"] = Setup(lambda: against)
    listed = read_tasks(tasks) if isinstance(tasks, str | os.PathLike) else list(tasks)
    evaluation = Evaluation(setups, listed, repeats)
    with ExitStack() as stack:
        if out is not None:
            stack.enter_context(evaluation.kept_in(Path(out).expanduser()))
        wait_for(evaluation.run(workers, on_attempt))
        return evaluation.report()


class Evaluation:
    """Checks all that it can before the first request."""

    def __init__(self, setups: Mapping[str, Setup], tasks: list[Task], repeats: int) -> None:
        _refuse_unless_counted("repeats", repeats)
        if not tasks:
            raise MidstreamError("There are no tasks to attempt.")
        refuse_repeated_ids(tasks)
        for setup in setups.values():
            setup.refuse_reach({path for task in tasks for path in task.sources})
            _refuse_unjudged(setup, tasks)
            _refuse_missing_skills(setup.agent)
        self.setups, self._tasks = setups, {task.id: task for task in tasks}
        # The set-ups take turns, so that a run stopped early leaves pairs. Each goes first on
        # every other task, so that neither always finds the server warm.
        self.planned = [
            Attempt(task=task.id, setup=side, repeat=repeat)
            for repeat in range(repeats)
            for index, task in enumerate(tasks)
            for side in sorted(setups, reverse=index % 2 == 1)
        ]
        self._made: dict[tuple[str, str, int], Attempt] = {}
        self._results: Results | None = None

    @contextmanager
    def kept_in(self, folder: Path) -> Iterator[None]:
        """Take up the attempts in the folder, and add to them."""
        for setup in self.setups.values():
            setup.refuse_reach([folder / ATTEMPTS])
        with open_results(folder) as results:
            results.claim(
                {id: _digest(task) for id, task in self._tasks.items()},
                {side: setup.fingerprint() for side, setup in self.setups.items()},
            )
            self._results, self._made = results, {each.key: each for each in results.attempts}
            try:
                yield
            finally:
                results.write(REPORT, self.report().to_dict())

    def remaining(self) -> list[Attempt]:
        """Earlier faults come last, so that a few lasting ones cannot hold up the rest."""
        fresh = [each for each in self.planned if each.key not in self._made]
        tried = (each for each in self.planned if each.key in self._made)
        return fresh + [each for each in tried if self._made[each.key].is_fault]

    def report(self) -> Report:
        made = tuple(self._made[each.key] for each in self.planned if each.key in self._made)
        return Report(made, len(self.remaining()))

    async def run(
        self, workers: int, on_attempt: OnAttempt | None, perform: Perform | None = None
    ) -> None:
        _refuse_unless_counted("workers", workers)
        everyone = [each for setup in self.setups.values() for each in walk_agents(setup.agent)]
        if workers > 1 and any(isinstance(each.env, Environment) for each in everyone):
            raise MidstreamError(
                "Workers cannot share a world. As env, give a function that makes it."
            )
        queue, faults = deque(self.remaining()), 0

        async def work() -> None:
            nonlocal faults
            while queue and faults < FAULTS_IN_A_ROW:
                planned = queue.popleft()
                attempt = await (perform or self._here)(self._tasks[planned.task], planned)
                faults = faults + 1 if attempt.is_fault else 0
                self._made[attempt.key] = attempt
                if self._results:
                    self._results.add(attempt)
                if on_attempt:
                    on_attempt(attempt)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(workers, len(queue))):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _here(self, task: Task, planned: Attempt) -> Attempt:
        return await make_attempt(self.setups[planned.setup], task, planned)


def _digest(task: Task) -> str:
    files = sorted(task.files.items())
    return digest([task.task, files, task.answer, task.checker, task.env, task.seed])


def _refuse_unless_counted(name: str, value: int) -> None:
    if type(value) is not int or value < 1:
        raise MidstreamError(f"{name} is a whole number from 1, not {value!r}.")


def _refuse_missing_skills(agent: Agent) -> None:
    """An agent takes a missing folder as empty, so a misspelt one would measure as no gain."""
    for each in walk_agents(agent):
        if each.skills and not each.skills.is_dir():
            raise MidstreamError(f"There is no folder of skills at {each.skills}. Name another.")


def _refuse_unjudged(setup: Setup, tasks: list[Task]) -> None:
    for task in tasks:
        if task.env or setup.agent.env:
            continue
        if not task.task.strip():
            raise MidstreamError(f"Task {task.id} does not say what to do. Give it a 'task'.")
        if task.answer is None and task.checker is None:
            raise MidstreamError(
                f"Task {task.id} cannot be judged. Give it an answer, checker or env."
            )
    # One of each kind shows up a missing extra or a wrong option.
    for name in {task.env.partition(":")[0]: task.env for task in tasks if task.env}.values():
        load_env(name, **setup.env_options)
