"""Workflow memory over a stream of tasks: solve one, judge it, induce from it, and go on."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.evals.attempts import Attempt, make_attempt
from midstream.evals.setups import Setup
from midstream.evals.tasks import Task
from midstream.learn.episodes import logged_episodes
from midstream.learn.scratch import alone_in, key_of, load_state, save_state
from midstream.learn.workflows import Memory

_FILE = ".tasks-done.json"


@dataclass(frozen=True)
class Learned:
    attempt: Attempt
    """Its `success` is the true reward, which the memory sees only if that is its judge."""
    verdict: bool | None
    written: Sequence[Path]


class Online:
    """The skills' folder notes which tasks are done, so it can be stopped and resumed."""

    def __init__(self, memory: Memory, setup: Setup) -> None:
        if not setup.agent.log:
            raise MidstreamError("Workflows are learned from the log. Leave out --no-log.")
        self._memory, self._setup = memory, setup
        self._done: list[str] = load_state(memory.folder, memory.workspace, _FILE, list) or []

    def left(self, tasks: Sequence[Task]) -> list[Task]:
        done = set(self._done)
        return [task for key, task in {key_of(t): t for t in tasks}.items() if key not in done]

    async def run(self, tasks: Sequence[Task]) -> AsyncIterator[Learned]:
        memory = self._memory
        self._setup.refuse_reach({path for task in tasks for path in task.sources})
        with alone_in(memory.folder):
            for task in self.left(tasks):
                learned = await self._learn_from(task)
                self._done.append(key_of(task))
                save_state(memory.folder, memory.workspace, _FILE, self._done)
                yield learned

    async def _learn_from(self, task: Task) -> Learned:
        attempt = await make_attempt(self._setup, task, Attempt(task=task.id, setup="a", repeat=0))
        if attempt.is_fault:
            raise MidstreamError(f"The task {task.id} could not be tried. {attempt.detail}")
        [episode] = logged_episodes(attempt.conversation, self._setup.agent.store)
        episode.reward = attempt.success
        verdict = await self._memory.succeeded(episode)
        return Learned(attempt, verdict, await self._memory.learn(episode) if verdict else [])
