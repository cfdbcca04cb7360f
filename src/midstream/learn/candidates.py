"""TroVE's samples: one try at a task in one mode, on a kernel and in a folder of its own."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from glob import escape
from typing import Any, Literal

from midstream import Conversation, Sandbox
from midstream.agent import Agent
from midstream.errors import MidstreamError
from midstream.evals.answers import canonical
from midstream.evals.tasks import Task
from midstream.evals.workspace import folder_with
from midstream.events import Event, Notice, StepEnded
from midstream.kernel.sandbox.settings import strings
from midstream.learn.episodes import Episode, Recorder
from midstream.learn.programs import Program
from midstream.messages import Usage
from midstream.tools.toolbox import Function
from midstream.util.names import identifier
from midstream.util.templates import template

Mode = Literal["import", "create", "skip"]
MODES: tuple[Mode, ...] = ("import", "create", "skip")

_REFUSAL = "It has effects or needs approval, so it cannot be used for this task."
_LOAD = (  # Each file has a namespace of its own, as it will in an agent's toolbox.
    "{name} = (lambda own: exec({text!r}, own) or own[{name!r}])"
    "({{'__name__': '__main__', '__builtins__': __builtins__}})"
)


@dataclass(frozen=True)
class Candidate:
    mode: Mode
    usage: Usage
    answer: Any = None
    """`None` if it failed to run."""
    program: str = ""
    depth: int = 0
    files: dict[str, str] = field(default_factory=dict)
    """The functions that it offers to the toolbox, by name."""
    imported: list[str] = field(default_factory=list)


def vote(candidates: Sequence[Candidate]) -> tuple[Candidate, int] | None:
    """The simplest program among those with the commonest answer, and that answer's votes."""
    keyed = [(each, canonical(each.answer)) for each in candidates if each.answer is not None]
    votes = Counter(key for _, key in keyed)
    tallied = ((each, votes[key]) for each, key in keyed)
    return min(tallied, key=lambda pair: (-pair[1], pair[0].depth), default=None)


def is_borne_out(winner: Candidate, candidates: Sequence[Candidate]) -> bool:
    """Whether another mode has its answer too. Samples of one mode tend to share a mistake."""
    others = (x.answer for x in candidates if x.mode != winner.mode and x.answer is not None)
    return canonical(winner.answer) in map(canonical, others)


async def sample(
    agent: Agent,
    task: Task,
    mode: Mode,
    initial: Sequence[Function],
    learned: Sequence[Function],
    warn: Callable[[str], None],
) -> Candidate:
    """Every mode has the `initial` functions, and only `import` has the `learned` ones."""
    recorder, endings = Recorder(), []

    def follow(event: Event) -> None:
        recorder(event)
        if isinstance(event, StepEnded):
            endings.append(event.ending)
        elif isinstance(event, Notice) and event.level == "warning":
            warn(event.text)

    offered = learned if mode == "import" else ()
    initial_files = {each.file.name: each.file.text for each in initial}
    with folder_with(task.files) as workspace, folder_with(initial_files) as toolbox:
        sandbox = _writing_nowhere_else(agent.sandbox or Sandbox())
        alone = agent.replace(workspace=workspace, toolbox=toolbox, log=False, sandbox=sandbox)
        async with alone.conversation(approve=lambda _: _REFUSAL, on_event=follow) as chat:
            _refuse_effects(chat, warn)
            await _load(chat, offered)
            async for _ in chat.send(_message(task.task, mode, offered)):
                pass
            tools = [identifier(each.name) for each in chat.tools]
    assert chat.result
    if chat.result.status == "failed":
        raise MidstreamError(chat.result.detail)
    [episode] = recorder.episodes
    program = Program(a.code for a in episode.actions if a.ran and a.language == "python")
    files = program.functions(tools) if mode == "create" else {}
    return Candidate(
        mode,
        chat.result.usage,
        _answer(episode, endings[-1] if endings else ""),
        program.text,
        program.depth(without=files),
        files,
        program.uses(each.name for each in offered),
    )


def _writing_nowhere_else(sandbox: Sandbox) -> Sandbox:
    """A folder that all could write would let candidates see each other's files."""
    readable = [*strings("read", sandbox.read), *strings("write", sandbox.write)]
    return replace(sandbox, read=readable, write=())


def _refuse_effects(chat: Conversation, warn: Callable[[str], None]) -> None:
    tools = (each for each in chat.tools if not isinstance(each, Function))
    if names := [each.name for each in tools if each.approve or not each.read_only]:
        chat.ask += map(escape, names)
        warn(f"Each task is tried many times, so these are refused: {', '.join(names)}.")


async def _load(chat: Conversation, functions: Sequence[Function]) -> None:
    """They stay out of the system prompt, so that all modes share its cache."""
    if functions:
        code = "\n".join(_LOAD.format(name=each.name, text=each.file.text) for each in functions)
        async for _ in chat.execute(code, remember=False):
            pass
        if chat.result and chat.result.status != "answered":
            last = chat.result.detail.strip()[-500:]
            raise MidstreamError(f"A function of the toolbox no longer loads. Delete it.\n{last}")


def _message(task: str, mode: Mode, functions: Sequence[Function]) -> str:
    if mode == "create":
        return f"{task}\n\n{template('trove_create', 'learn')}"
    if functions:
        stubs = "\n".join(each.stub.removeprefix("def ") for each in functions)
        # With the functions after the task, a small model writes them out again.
        return template("trove_import", "learn").format(stubs=stubs, task=task)
    return f"{task}\n\n{template('trove_skip', 'learn')}"


def _answer(episode: Episode, ending: str) -> Any:
    """What it answered or, if it had no step left to do so, the last line that it printed."""
    if not (episode.actions and episode.actions[-1].ran):
        return None
    if episode.answered:
        return episode.answer
    printed = "".join(each.seen for each in episode.actions).strip()
    return printed.rpartition("\n")[2] or None if ending == "output" else None
