"""Attaches learning to an agent: notes each finished task, and offers functions to the next."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.events import ApprovalAnswered, Event, Notice
from midstream.ids import new_id
from midstream.kernel.protocol import Binding
from midstream.reuse.choosing import suited, usage
from midstream.reuse.learner import Learner
from midstream.reuse.library import MOST_RUNS, Ledger, Library, digest
from midstream.reuse.proof import Prover
from midstream.reuse.runs import RunRef
from midstream.runtime.builtins import KEEP_FUNCTION
from midstream.runtime.kernels import KernelSpec
from midstream.runtime.settings import AgentSettings
from midstream.store.log import Log
from midstream.tools.executor import Deferred, Denied, ToolExecutor
from midstream.tools.toolbox import Function
from midstream.tools.toolset import ToolSet
from midstream.util.home import home
from midstream.util.names import identifier
from midstream.util.private import make_private, storing
from midstream.util.templates import template

_MOST_AT_ONCE = 5
"""Finished tasks to learn from before a new one starts."""


class Learning:
    """Learning waits for the next task's start, so that a person can first mark a bad one."""

    def __init__(
        self, agent: AgentSettings, spec: KernelSpec, emit: Callable[[Event], None]
    ) -> None:
        self._library = Library(_folder(agent, spec), spec.workspace)
        self._store, self._spec, self._emit = agent.store, spec, emit
        self._warned = ""
        self.functions: list[Function] = []
        """Those that code may call."""
        self._offered: dict[str, str] = {}
        """Those that suit this task, each with its usage."""

    async def note(self, ref: RunRef) -> None:
        def add(ledger: Ledger) -> None:
            ledger.unread = [*ledger.unread, ref][-MOST_RUNS:]

        with self._failing_softly():
            await self._library.change(add)

    async def load(self) -> bool:
        """Read the folder. Returns whether `functions` has changed."""
        before = [each.file for each in self.functions]
        with self._failing_softly():
            known = await self._library.change(self._library.functions)
            self.functions = [function for function, is_accepted in known.values() if is_accepted]
        return before != [each.file for each in self.functions]

    async def before_task(
        self, task: str, tools: ToolSet, bindings: Sequence[Binding], asker: ToolExecutor | None
    ) -> None:
        """Learn from the tasks that have ended, and choose what to offer this one."""
        self._offered = {}
        with self._failing_softly():
            await self._catch_up(tools, bindings)
            await self._choose(task, asker)

    def offer(self, tools: ToolSet, told: str) -> str:
        """What to add to the task. It leaves out what the model has been `told` already."""
        shown = (x for name, x in self._offered.items() if isinstance(tools.get(name), Function))
        new = "\n".join(each for each in shown if each not in told)
        return new and f"\n\n{template('learned')}\n{new}"

    async def _catch_up(self, tools: ToolSet, bindings: Sequence[Binding]) -> None:
        def claim(ledger: Ledger) -> list[RunRef]:
            taken, ledger.unread = ledger.unread[:_MOST_AT_ONCE], ledger.unread[_MOST_AT_ONCE:]
            return taken

        spec = self._spec
        learner = Learner(
            library=self._library,
            log=Log(self._store),
            prover=Prover(bindings, spec.workspace, spec.sandbox, spec.limits),
            tools=_effects(tools),
            tell=lambda text: self._emit(Notice(text)),
        )
        try:
            for ref in await self._library.change(claim):
                await learner.learn_from(ref)
        finally:
            await learner.prover.close()

    async def _choose(self, task: str, asker: ToolExecutor | None) -> None:
        library = self._library
        known, records = await library.change(lambda x: (library.functions(x), x.records))
        accepted = {name for name, (_, is_accepted) in known.items() if is_accepted}
        at_hand = (name for name in known if asker or name in accepted)
        chosen = suited(task, {name: records[name] for name in at_hand})
        self._offered = {name: usage(task, known[name][0], records[name]) for name in chosen}
        for name in (each for each in chosen if each not in accepted):
            assert asker
            await self._ask_about(known[name][0], asker)

    async def _ask_about(self, function: Function, asker: ToolExecutor) -> None:
        library, shown = self._library, {"name": function.name, "code": function.file.text}
        try:
            await asker.require_approval(id := new_id(), KEEP_FUNCTION, shown)
        except Deferred:  # The task need not wait for this.
            self._emit(ApprovalAnswered(id, False, cancelled=True))
        except Denied:
            await library.change(lambda x: library.retire(x, function.name, for_good=True))
        else:
            await library.change(lambda _: library.accept(function))

    @contextmanager
    def _failing_softly(self) -> Iterator[None]:
        """The task goes on without learning, and the person is told once."""
        try:
            yield
        except MidstreamError as error:
            if str(error) != self._warned:
                self._warned = str(error)
                self._emit(Notice(f"Learning is left out. {error}", "warning"))


def _folder(agent: AgentSettings, spec: KernelSpec) -> Path:
    if isinstance(agent.learn, Path):
        return agent.learn
    place = digest("" if agent.temporary else str(spec.workspace))
    with storing(home()):
        return make_private(make_private(home()) / "learned") / f"{identifier(agent.name)}-{place}"


def _effects(tools: ToolSet) -> dict[str, bool]:
    """Whether each has effects. A toolbox function has those of the tools that it calls."""
    named = {tools.alias(each): each for each in tools}
    found = {name: not (x.read_only or isinstance(x, Function)) for name, x in named.items()}
    needs = {name: each.needs for name, each in named.items() if isinstance(each, Function)}
    while more := [name for name in needs if not found[name] and any(map(found.get, needs[name]))]:
        found |= dict.fromkeys(more, True)
    return found
