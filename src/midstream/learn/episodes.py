"""One task from start to end: what was asked, each action with its reason, and how it came out."""

from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from midstream import events as e
from midstream.store.log import Log
from midstream.util.names import identifier


@dataclass
class Action:
    """A statement, an edit, or a direct call spelled as code."""

    code: str
    reason: str = ""
    """What the model wrote before it."""
    language: str = "python"
    ran: bool = False
    """Whether it ran to its end, with no error."""
    seen: str = ""
    """What it printed or returned, and then what the environment showed."""
    arguments: list[tuple[str, Any]] = field(default_factory=list)
    """Those of the tools that it called, by name."""


@dataclass
class Episode:
    task: str
    scope: str = ""
    """The environment's name."""
    start: str = ""
    """What the environment showed first."""
    actions: list[Action] = field(default_factory=list)
    answer: Any = None
    answered: bool = False
    said: list[str] = field(default_factory=list)
    """The person's later messages."""
    mark: bool | None = None
    """The person's verdict."""
    reward: bool | None = None
    """The true reward: an environment's verdict, or an expected answer's."""


def as_call(tool: str, arguments: dict[str, Any], reason: str) -> Action:
    named = [(identifier(name), value) for name, value in arguments.items()]
    listed = ", ".join(f"{name}={value!r}" for name, value in named)
    return Action(f"{identifier(tool)}({listed})", reason, arguments=named)


class Recorder:
    """Takes a conversation's events, and keeps an episode for each task that a model was given.

    A role's work is the one call that its caller made.
    """

    def __init__(self) -> None:
        self.episodes: list[Episode] = []
        self._episode = Episode("")
        self._actions: dict[str, Action] = {}
        self._language, self._code = "python", ""
        self._words = ""

    def __call__(self, event: e.Event) -> None:
        if event.roles:
            return
        episode = self._episode
        match event:
            case e.TaskStarted(task, model):
                self._episode, self._words = Episode(task), ""
                self.episodes += [self._episode] * bool(model)
            case e.Observed(text) if episode.actions:
                episode.actions[-1].seen += f"\n{text}"
            case e.Observed(text):
                episode.start = text
            case e.Scored(environment, success):
                episode.scope, episode.reward = environment, success
            case e.TaskEnded(status, answer):
                episode.answer, episode.answered = answer, status == "answered"
            case e.TaskMarked(good) if self.episodes:
                self.episodes[-1].mark = good
            case _:
                self._follow(event)

    def _follow(self, event: e.Event) -> None:
        actions = self._actions
        match event:
            case e.StepStarted():
                self._words = ""
            case e.TextWritten(text):
                self._words += text
            case e.BlockStarted(_, language):
                self._language, self._code = language, ""
            case e.CodeWritten(_, text):
                self._code += text
            case e.StatementQueued(id, _, line, source):
                reason = " ".join([self._words.strip(), *_comments(self._code, line)]).strip()
                actions[id] = self._add(Action(source, reason, self._language))
            case e.FileEdited(path):
                self._add(Action(f"Edit {path}", self._words, "text", ran=True))
            case e.CallStarted(id, tool, arguments, _, None) if tool != "edit_file":
                actions[id] = self._add(as_call(tool, arguments, self._words))
            case e.CallStarted(_, _, arguments, _, statement) if statement in actions:
                actions[statement].arguments += arguments.items()
            case e.OutputWritten(id, text) if id in actions:
                actions[id].seen += text
            case e.StatementEnded(id, status, text) | e.CallEnded(id, status, text) if (
                id in actions
            ):
                actions[id].ran = status == "done"
                actions[id].seen += text

    def _add(self, action: Action) -> Action:
        self._episode.actions.append(action)
        self._words = ""
        return action


def _comments(block: str, line: int) -> list[str]:
    """Those just above a line."""
    above = map(str.strip, reversed(block.split("\n")[: line - 1]))
    found = takewhile(lambda text: not text or text.startswith(("#", "//")), above)
    return [text.lstrip("#/ ") for text in found if text][::-1]


def logged_episodes(conversation: str, store: str | Path | None = None) -> list[Episode]:
    recorder = Recorder()
    for _, event in Log(store).events(conversation):
        recorder(event)
    return recorder.episodes
